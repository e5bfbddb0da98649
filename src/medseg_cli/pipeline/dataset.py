"""The annotated cases of a result directory, an atlas or a ground truth directory, behind one interface."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.review import REVIEWED_STATES, CaseSummary
from medseg_cli.history.repository import HISTORY_DIRECTORY
from medseg_cli.io.cases import RUN_FILE, Source
from medseg_cli.io.layout import AnnotatedCase, find_annotated_cases
from medseg_cli.io.loaded_cases import LoadedCase, assume_spacing, read_case
from medseg_cli.io.spacing import parse_spacing
from medseg_cli.measurements.evaluation import get_truncated_names
from medseg_cli.pipeline.guard import check_output_overlap
from medseg_cli.pipeline.workers import Failure, Workers
from medseg_cli.results.store import ResultStore

_ANNOTATION_DIRECTORIES = ("labels", "masks", "landmarks", "cases", "corrections")
_MAX_NAMED_CASES = 10
_RESERVED_NAMES = (
    *_ANNOTATION_DIRECTORIES,
    *("images", "previews", "summary.csv", "measurements.csv", "measured.csv", "atlas.h5", "model.h5"),
    *(HISTORY_DIRECTORY, RUN_FILE),
)


class Dataset:
    """A result directory gives its current annotations and statuses. Any other case has status `ok`."""

    def __init__(self, path: Path, spacing: str | None = None) -> None:
        path.stat()
        self.path, self.has_read_errors = path, False
        self.spacing = parse_spacing(spacing) if spacing else None
        is_part = path.name in _ANNOTATION_DIRECTORIES and ResultStore.is_result_directory(path.parent)
        is_result = is_part or ResultStore.is_result_directory(path)
        self.store = ResultStore(path.parent if is_part else path) if is_result else None
        self._cases = {} if self.store else find_annotated_cases(path)
        summaries = self.store.list_cases() if self.store else [CaseSummary(stem, "ok") for stem in self._cases]
        if not summaries:
            raise InputError(f"{path}: contains no annotations; expected a directory with labels/ or landmarks/")
        self.summaries = {summary.case: summary for summary in summaries}
        self._excluded_ids: set[str] = set()
        self.is_checked_only = False

    @property
    def usable_ids(self) -> list[str]:
        """The cases that are not stale, rejected, failed, duplicates or excluded."""
        return [
            case for case, summary in self.summaries.items() if summary.is_usable and case not in self._excluded_ids
        ]

    def exclude_other_anatomy(self) -> list[str]:
        """Exclude the images that may not show the atlas's anatomy, and return their ids."""
        case_ids = [case_id for case_id in self.usable_ids if self.summaries[case_id].is_other_anatomy]
        self._excluded_ids.update(case_ids)
        return case_ids

    def restrict_to_checked_parts(self) -> None:
        """If any case is reviewed, exclude the others and give only the edited and accepted parts."""
        reviewed_ids = {case for case, summary in self.summaries.items() if summary.review_state in REVIEWED_STATES}
        if reviewed_ids:
            self._excluded_ids |= self.summaries.keys() - reviewed_ids
            self.is_checked_only = True

    def describe_review_states(self, case_ids: Iterable[str]) -> str:
        """Such as "2 corrected, 1 flagged, 5 unreviewed". A flagged case is one that awaits its review."""
        summaries = (self.summaries[case_id] for case_id in case_ids)
        counts = Counter(
            item.review_state or ("flagged" if item.status == "review" else "unreviewed") for item in summaries
        )
        return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))

    def open_prediction(self, case_id: str) -> AnnotatedCase | LoadedCase | None:
        """Like `open_case`, without a person's changes. None if every prediction has used the case's own annotation."""
        if not self.store:
            return self._cases[case_id]
        if not (result := self.store.load_independent_prediction(case_id)):
            return None
        annotation, case = Annotation(result.labels, result.landmarks), self.store.load_case(case_id)
        return LoadedCase(case_id, annotation, case.grid, get_truncated_names(result), source=case.source)

    def open_case(self, case_id: str) -> AnnotatedCase | LoadedCase:
        """Files are left unread, so that the caller can choose their grid."""
        if not self.store:
            return self._cases[case_id]
        case = self.store.load_case(case_id)
        annotation = case.checked_annotation if self.is_checked_only else case.annotation
        truncated_names = get_truncated_names(case.result)
        return LoadedCase(case_id, annotation, case.grid, truncated_names, case.identity.image_side, case.source)

    def load_case(self, case_id: str) -> LoadedCase:
        case = read_case(self.open_case(case_id))
        return replace(case, grid=assume_spacing(case.grid, case_id, self.spacing, case.image_side))

    def map_cases[Value](self, function: Callable[[LoadedCase], Value], workers: Workers) -> dict[str, Value]:
        """Apply `function` to each usable case. A case that raises is logged, and its summary becomes `failed`."""
        values = {}
        for case_id, value in workers.map_isolated(
            lambda name: function(self.load_case(name)), self.usable_ids, "cases"
        ):
            if isinstance(value, Failure):
                logging.getLogger(__name__).error("%s", value.message)
                self.has_read_errors = True
                self.summaries[case_id] = CaseSummary(case_id, "failed", message=value.message)
            else:
                values[case_id] = value
        return dict(sorted(values.items()))

    def hash_cases(self, case_ids: Collection[str]) -> str:
        digests = [self.summaries[case_id].revision for case_id in case_ids] if self.store else []
        digests += (Source.from_file(path).hash_files() for path in self._list_files(case_ids) if path.is_file())
        return hashlib.sha256("".join(digests).encode()).hexdigest()

    def check_output(self, output: Path) -> None:
        """Raise if writing `output` would change the data set."""
        check_output_overlap(output, [self.path, *self._list_files(self._cases)])
        directory = self.store.directory if self.store else self.path
        if any(output.resolve().is_relative_to((directory / name).resolve()) for name in _RESERVED_NAMES):
            raise UsageError(f"{output}: the path is among the files of {self.path}; choose another output")

    def _list_files(self, case_ids: Iterable[str]) -> list[Path]:
        return [path for case_id in case_ids if case_id in self._cases for path in self._cases[case_id].files]


def format_case_ids(case_ids: Sequence[str]) -> str:
    omitted_count = len(case_ids) - _MAX_NAMED_CASES
    return ", ".join(case_ids[:_MAX_NAMED_CASES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
