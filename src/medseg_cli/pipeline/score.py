"""Score a result directory against a ground truth directory, one case at a time."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from medseg_cli.core.annotation import LabelMap
from medseg_cli.core.atomic import write_text
from medseg_cli.core.errors import InputError
from medseg_cli.io.cases import normalize_stem
from medseg_cli.io.loaded_cases import AnnotationPair, assume_spacing, read_pair
from medseg_cli.measurements.definitions import Definitions
from medseg_cli.measurements.evaluation import evaluate_definitions, list_names
from medseg_cli.metrics.agreement import MeasurementScore
from medseg_cli.metrics.labels import score_labels
from medseg_cli.metrics.points import score_landmarks
from medseg_cli.metrics.scores import CaseScore
from medseg_cli.pipeline.dataset import Dataset, format_case_ids
from medseg_cli.pipeline.workers import Workers
from medseg_cli.reporting.preview import render_truth_overlay
from medseg_cli.reporting.preview_files import get_preview_path, load_details


@dataclass(frozen=True)
class ScoringOptions:
    spacing: str | None = None  # the value of --spacing, for images of unknown spacing
    only_found: bool = False  # skip cases without a prediction
    report: bool = False  # write ground truth overlays and report.html
    definitions: Definitions | None = None
    use_corrections: bool = False  # score the current annotations instead of the predictions


@dataclass(frozen=True)
class ScoringRun:
    cases: list[CaseScore]
    errors: list[str]  # one per unreadable file
    digests: dict[str, str]  # of the result and of the ground truth
    unscored_ids: frozenset[str]  # templates, which are not misses
    notes: list[str]  # what was scored against what


@dataclass(frozen=True)
class _CaseOutcome:
    score: CaseScore | None  # None if the ground truth is unreadable, or the case has no independent prediction
    error: str | None = None
    has_labels: bool = False  # in the prediction
    has_landmarks: bool = False
    true_names: frozenset[tuple[str, str]] = frozenset()


def score_datasets(result: Dataset, truth: Dataset, options: ScoringOptions, workers: Workers) -> ScoringRun:
    """Score every case of `truth` but the templates. A case without a usable prediction counts as missed.

    Labels are not scored if no prediction has any, and likewise landmarks.
    """
    notes = _select_truth(truth) if truth.store else []
    pairs, outcomes = _match_cases(result, truth, options), []
    with workers.open_thread_map() as parallel_map, workers.open_progress_bar(len(pairs), "score") as advance:
        for outcome in parallel_map(partial(_score_case, result, truth, options), pairs.values(), pairs):
            outcomes.append(outcome)
            advance()
    cases = [outcome.score for outcome in outcomes if outcome.score]
    if not any(outcome.has_labels for outcome in outcomes):
        cases = [replace(case, labels=None) for case in cases]
    if not any(outcome.has_landmarks for outcome in outcomes):
        cases = [replace(case, landmarks=None) for case in cases]
    errors = [outcome.error for outcome in outcomes if outcome.error]
    dependent_ids = [
        case_id
        for case_id, outcome in zip(pairs.values(), outcomes, strict=True)
        if case_id and not (outcome.score or outcome.error)
    ]
    if dependent_ids and not cases:
        raise InputError(
            f"{result.path}: every prediction used its case's own annotation; add --corrected to score those"
        )
    if not any(case.labels or case.landmarks for case in cases):
        raise InputError(errors[0] if errors else f"{result.path}: shares no labels or landmarks with {truth.path}")
    if options.definitions:
        options.definitions.check_names(name for outcome in outcomes for name in outcome.true_names)
    digests = {"result": result.hash_cases(list(filter(None, pairs.values()))), "truth": truth.hash_cases(pairs)}
    if result.store:
        scored_ids = [case.name for case in cases if not case.missing]
        notes += _describe_result(result, scored_ids, dependent_ids, options.use_corrections)
    unscored_ids = {summary.case for summary in result.summaries.values() if summary.review_state == "template"}
    return ScoringRun(cases, errors, digests, frozenset(unscored_ids.union(dependent_ids)), notes)


def _select_truth(truth: Dataset) -> list[str]:
    """Restrict a result directory to what may serve as ground truth, and return notes that describe it."""
    truth.restrict_to_checked_parts()
    if truth.is_checked_only:
        states = truth.describe_review_states(truth.usable_ids)
        return [f"{truth.path}: the ground truth is the edited and accepted parts of its reviewed cases ({states})"]
    notes = [f"{truth.path}: has no reviewed case, so the ground truth is its unchecked predictions"]
    if case_ids := truth.exclude_other_anatomy():
        notes.append(f"{truth.path}: left out, as they may show another anatomy: {format_case_ids(case_ids)}")
    return notes


def _describe_result(
    result: Dataset, scored_ids: Sequence[str], dependent_ids: Sequence[str], use_corrections: bool
) -> list[str]:
    notes, states = [], result.describe_review_states(scored_ids)
    if use_corrections:
        notes.append(f"scored the current annotations, corrections included ({states})")
    elif any(result.summaries[case_id].review_state for case_id in scored_ids):
        notes.append(f"scored the predictions as they were before any review ({states}); see --corrected")
    case_lists = {
        "not scored, as their predictions used their own annotations": dependent_ids,
        "scored, although another case has their pixels": [
            case_id for case_id in scored_ids if result.summaries[case_id].status == "duplicate"
        ],
        "scored, although they may show another anatomy": [
            case_id for case_id in scored_ids if result.summaries[case_id].is_other_anatomy
        ],
    }
    notes += [f"{title}: {format_case_ids(case_ids)}" for title, case_ids in case_lists.items() if case_ids]
    return [f"{result.path}: {note}" for note in notes]


def _match_cases(result: Dataset, truth: Dataset, options: ScoringOptions) -> dict[str, str | None]:
    """The id of the prediction, or None, by ground truth id.

    If `result` is the file of one case, only that case is scored; two such files are paired regardless of their names.
    """
    if result.path.is_file() and truth.path.is_file() and len(result.summaries) == len(truth.summaries) == 1:
        return dict(zip(truth.summaries, result.summaries, strict=True))
    by_stem = {normalize_stem(case_id): summary for case_id, summary in result.summaries.items()}
    summaries = {case_id: by_stem.get(normalize_stem(case_id)) for case_id in truth.usable_ids}
    if not any(summaries.values()):
        example = next(iter(summaries or truth.summaries))
        raise InputError(f"{result.path}: no case matches one of {truth.path}, such as {example}; stems must match")
    pairs: dict[str, str | None] = {}
    excluded = Counter[str]()
    for case_id, summary in summaries.items():
        if summary and summary.review_state == "template":
            excluded["template"] += 1
        elif summary and summary.status in ("ok", "review", "duplicate", *["rejected"] * (not options.use_corrections)):
            pairs[case_id] = summary.case
        else:
            excluded.update([summary.status] if summary else [])
            pairs[case_id] = None
    matched: dict[str, str | None] = {case_id: prediction for case_id, prediction in pairs.items() if prediction}
    counts = ", ".join(f"{count} {status}" for status, count in excluded.items())
    if not matched:
        raise InputError(f"{result.path}: has no prediction to score; its matching cases are {counts}")
    if options.only_found and excluded.keys() - {"template"}:
        logging.getLogger(__name__).warning("%s: cases not scored: %s", result.path, counts)
    return matched if options.only_found or (result.path.is_file() and len(matched) == 1) else pairs


def _score_case(
    result: Dataset, truth: Dataset, options: ScoringOptions, prediction_id: str | None, truth_id: str
) -> _CaseOutcome:
    try:
        open_case, prediction = result.open_case if options.use_corrections else result.open_prediction, None
        if prediction_id and not (prediction := open_case(prediction_id)):
            return _CaseOutcome(None)
        pair = read_pair(prediction, truth.open_case(truth_id))
    except InputError as error:
        outcome = _score_case(result, truth, options, None, truth_id) if prediction_id else _CaseOutcome(None)
        return replace(outcome, error=str(error))
    actual, expected = pair.prediction, pair.ground_truth
    if prediction_id and options.report and (details := load_details(result.path, prediction_id)):
        overlay = render_truth_overlay(expected, pair.grid, details)
        write_text(result.path / get_preview_path(prediction_id, "truth"), overlay)
    grid = assume_spacing(pair.grid, truth_id, truth.spacing)
    labels = actual.labels
    if truth.is_checked_only and labels and expected.labels:  # a structure that nobody checked is not spurious
        labels = _select_structures(labels, expected.labels.names)
    score = CaseScore(
        prediction_id or truth_id,
        grid.unit,
        score_labels(labels, expected.labels, grid) if expected.labels else None,
        score_landmarks(actual.landmarks, expected.landmarks, grid) if expected.landmarks else None,
        prediction_id is None,
        _score_measurements(options.definitions, replace(pair, grid=grid)) if options.definitions else None,
    )
    return _CaseOutcome(score, None, actual.labels is not None, actual.landmarks is not None, list_names(expected))


def _select_structures(labels: LabelMap, names: dict[int, str]) -> LabelMap:
    return LabelMap.from_layers([layer * np.isin(layer, list(names)) for layer in labels.layers], names)


def _score_measurements(definitions: Definitions, pair: AnnotationPair) -> MeasurementScore:
    prediction = evaluate_definitions(definitions, pair.prediction, pair.grid, pair.truncated_names)
    return MeasurementScore.from_measurements(
        prediction, evaluate_definitions(definitions, pair.ground_truth, pair.grid)
    )
