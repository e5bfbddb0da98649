"""Which cases `medseg export` writes, and why it leaves out the others."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from medseg_cli.core.review import CaseSummary
from medseg_cli.exports.registry import ExportFormat
from medseg_cli.results.store import ResultStore

_PART_KINDS = {"labels": ("structure",), "landmarks": ("landmark",), None: ("structure", "landmark")}


@dataclass(frozen=True)
class Selection:
    case_ids: list[str]
    exclusions: dict[str, str]  # the reason, by case id

    def describe_exclusions(self) -> str:
        return ", ".join(
            f"{count} with {reason}" for reason, count in sorted(Counter(self.exclusions.values()).items())
        )


@dataclass(frozen=True)
class CaseFilter:
    """The values of `--status` and `--review-state`. Each is empty if the option is not given."""

    export_format: ExportFormat
    statuses: Collection[str]
    review_states: Collection[str]

    def select_cases(self, store: ResultStore, summaries: Sequence[CaseSummary]) -> Selection:
        reasons = {summary.case: self._get_exclusion_reason(store, summary) for summary in summaries}
        return Selection(
            [case_id for case_id, reason in reasons.items() if not reason],
            {case_id: reason for case_id, reason in reasons.items() if reason},
        )

    def _get_exclusion_reason(self, store: ResultStore, summary: CaseSummary) -> str | None:
        status = "other-anatomy" if summary.is_usable and summary.is_other_anatomy else summary.status
        if status not in (self.statuses or (("ok",) if self.export_format.is_final else ("ok", "review"))):
            return f"status {status}"
        if self.review_states and (state := self._get_review_state(store, summary)) not in self.review_states:
            return f"review state {state}"
        return None

    def _get_review_state(self, store: ResultStore, summary: CaseSummary) -> str:
        """A case is `corrected` only if a person has checked every part that the format holds."""
        if summary.review_state != "corrected":
            return summary.review_state or "unreviewed"
        case, kinds = store.load_case(summary.case), _PART_KINDS[self.export_format.required_part]
        unchecked_keys = case.history.parts.keys() - case.history.checked_parts.keys()
        is_partial = any(key[0] in kinds and not case.is_template_part(key) for key in unchecked_keys)
        return "partly-corrected" if is_partial else "corrected"
