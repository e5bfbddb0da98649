"""`medseg shape`: collect corresponding points from a directory, analyse them, and write the outputs."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.core.settings import Settings
from medseg_cli.io.groups import read_groups
from medseg_cli.io.loaded_cases import LoadedCase
from medseg_cli.landmarks.shape import compute_rms_radius
from medseg_cli.measurements.definitions import describe_unknown
from medseg_cli.measurements.errors import UndefinedError
from medseg_cli.measurements.evaluation import get_landmark, get_structure
from medseg_cli.measurements.pixel_set import PixelSet
from medseg_cli.morphometrics.analysis import MIN_CASES, ShapeAnalysis, analyse_shapes, superimpose_shapes
from medseg_cli.morphometrics.group_test import compare_groups
from medseg_cli.morphometrics.outlines import MIN_COMPONENT_FRACTION, sample_outline, sample_semilandmarks
from medseg_cli.morphometrics.semilandmarks import SemilandmarkTemplate
from medseg_cli.pipeline.dataset import Dataset, format_case_ids
from medseg_cli.pipeline.workers import Workers
from medseg_cli.reporting import shape_files, shape_plots
from medseg_cli.reporting.plots import encode_figure
from medseg_cli.results.manifest import ChecksumManifest
from medseg_cli.storage import hdf5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShapeOptions:
    landmarks: Sequence[str] = ()
    structures: Sequence[str] = ()
    use_outlines: bool = False  # even if the cases have landmarks
    semilandmark_count: int = 100  # per structure
    allow_reflection: bool = True
    groups_path: Path | None = None
    permutation_count: int = 9999


@dataclass(frozen=True)
class _CaseParts:
    """The world coordinates of each usable landmark or outline, and the reason why any other is not usable."""

    unit: str
    are_outlines: bool
    points: dict[str, np.ndarray] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)


def run_shape_analysis(
    dataset: Dataset, output_directory: Path, options: ShapeOptions, settings: Settings, workers: Workers
) -> None:
    dataset.check_output(output_directory)
    hdf5.check_replaceable(output_directory / "shape.h5", "shape")
    if case_ids := dataset.exclude_other_anatomy():
        _log.warning("%s: left out, as they may show another anatomy: %s", dataset.path, format_case_ids(case_ids))
    groups = _read_groups(options.groups_path, dataset) if options.groups_path else {}
    cases, names = _select_cases(dataset, dataset.map_cases(partial(_extract_parts, options), workers), options)
    if dataset.store:
        _log.warning("%s: analysing %d cases: %s", dataset.path, len(cases), dataset.describe_review_states(cases))
    if next(iter(cases.values())).are_outlines:
        coordinates, curve_indices = _fit_semilandmarks(dataset, cases, names, options, workers)
        names = [f"{name}_{index + 1}" for name in names for index in range(options.semilandmark_count)]
    else:
        coordinates = np.array([[case.points[name] for name in names] for case in cases.values()])
        curve_indices = np.full(len(names), -1)
    case_groups = [groups.get(case_id, "") for case_id in cases]
    analysis = analyse_shapes(
        list(cases), coordinates, names, curve_indices, case_groups, allow_reflection=options.allow_reflection
    )
    files = _encode_files(analysis, dataset, {case_id: case.unit for case_id, case in cases.items()})
    if options.groups_path:
        with wrap_read_errors(options.groups_path, "a table of groups"):
            test = compare_groups(analysis.aligned, analysis.groups, options.permutation_count)
        files["group_test.csv"] = shape_files.format_group_test(test).encode()
    _write_files(output_directory, files)
    provenance = hdf5.Provenance(settings, {"annotations": dataset.hash_cases(list(cases))})
    hdf5.save_file(output_directory / "shape.h5", "shape", analysis, provenance)


def _read_groups(path: Path, dataset: Dataset) -> dict[str, str]:
    groups = read_groups(path, dataset.summaries)
    if ungrouped := [case_id for case_id in dataset.usable_ids if not groups.get(case_id)]:
        _log.warning("%s: %d cases have no group and are not tested, such as %s", path, len(ungrouped), ungrouped[0])
    return groups


def _extract_parts(options: ShapeOptions, case: LoadedCase) -> _CaseParts:
    labels, landmarks = case.annotation.labels, case.annotation.landmarks
    are_outlines = bool(options.use_outlines or options.structures or not (landmarks or options.landmarks))
    parts = _CaseParts(case.grid.unit, are_outlines)
    structure_names = list(labels.names.values()) if labels else []
    for name in structure_names if are_outlines else landmarks.names if landmarks else ():
        try:
            if not are_outlines:
                parts.points[name] = get_landmark(case.annotation, case.grid, (name,), case.truncated_names).position
            elif options.structures and name not in options.structures:
                parts.reasons[name] = "not selected"
            else:
                parts.points[name] = sample_outline(_get_complete_structure(case, name))
        except UndefinedError as error:
            parts.reasons[name] = str(error)
    return parts


def _get_complete_structure(case: LoadedCase, name: str) -> PixelSet:
    structure = get_structure(
        case.annotation, case.grid, (name,), case.truncated_names, min_component=MIN_COMPONENT_FRACTION
    )
    structure.check_complete()
    return structure


def _select_cases(
    dataset: Dataset, cases: dict[str, _CaseParts], options: ShapeOptions
) -> tuple[dict[str, _CaseParts], list[str]]:
    """Choose the parts, by default those that most cases have, and the cases that have them all."""
    are_outlines = all(case.are_outlines for case in cases.values())
    kind = "structure" if are_outlines else "landmark"
    candidates = {case_id: case for case_id, case in cases.items() if case.are_outlines == are_outlines}
    counts = Counter(name for case in candidates.values() for name in case.points)
    counts.update(dict.fromkeys((name for case in candidates.values() for name in case.reasons), 0))
    if not (names := list(dict.fromkeys(options.structures or options.landmarks))):
        names = [name for name, count in counts.items() if 2 * count > len(candidates)]
        if omitted := [name for name in counts if name not in names]:
            _log.warning("%ss omitted, as most cases lack or truncate them: %s", kind, ", ".join(omitted))
    if unknown := [name for name in names if name not in counts]:
        raise UsageError(f"{dataset.path}: {describe_unknown(kind, unknown[0], counts)}")
    if len(names) < (minimum := 1 if are_outlines else 3):
        raise InputError(f"{dataset.path}: {len(names)} {kind}s are usable; shape analysis needs {minimum}")
    selected = {}
    for case_id, case in cases.items():
        absent = [name for name in names if case_id not in candidates or name not in case.points]
        reasons = [case.reasons.get(name, f"{name} is missing") for name in absent]
        if not reasons and not np.ptp(np.vstack([case.points[name] for name in names]), axis=0).any():
            reasons = ["all points coincide"]
        if reasons:
            dataset.summaries[case_id] = replace(dataset.summaries[case_id], message="; ".join(reasons[:3]))
        else:
            selected[case_id] = case
    if len(selected) < MIN_CASES:
        raise InputError(f"{dataset.path}: {len(selected)} cases have every {kind}; shape analysis needs {MIN_CASES}")
    if len({case.points[names[0]].shape[-1] for case in selected.values()}) > 1:
        raise InputError(f"{dataset.path}: has both 2D and 3D cases; analyse them separately")
    if excluded_count := len(dataset.summaries) - len(selected):
        _log.warning("%s: %d cases are not analysed; see excluded.csv", dataset.path, excluded_count)
    return selected, names


def _fit_semilandmarks(
    dataset: Dataset, cases: dict[str, _CaseParts], names: list[str], options: ShapeOptions, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the case of median size to all cases, then their mean. Also returns each point's curve index."""
    outlines = {case_id: [case.points[name] for name in names] for case_id, case in cases.items()}
    by_size = sorted(outlines, key=lambda case_id: compute_rms_radius(np.concatenate(outlines[case_id])))
    reference_case = dataset.load_case(by_size[len(by_size) // 2])
    structures = (_get_complete_structure(reference_case, name) for name in names)
    samples = (sample_semilandmarks(structure, options.semilandmark_count) for structure in structures)
    reference, curves = map(np.array, zip(*samples, strict=True))
    curve_indices = np.where(curves < 0, -1, curves + (curves.max() + 1) * np.arange(len(names))[:, None])
    shape = (len(cases), -1, reference.shape[-1])
    with workers.open_thread_map("semilandmarks") as parallel_map:
        template = SemilandmarkTemplate(reference, allow_reflection=options.allow_reflection)
        fitted = np.array(list(parallel_map(template.fit_outlines, outlines.values())))
        mean = superimpose_shapes(fitted.reshape(shape), allow_reflection=options.allow_reflection)[0].mean(axis=0)
        template = SemilandmarkTemplate(mean.reshape(reference.shape), allow_reflection=options.allow_reflection)
        fitted = np.array(list(parallel_map(template.fit_outlines, outlines.values(), fitted)))
    return fitted.reshape(shape), curve_indices.ravel()


def _encode_files(analysis: ShapeAnalysis, dataset: Dataset, units: dict[str, str]) -> dict[str, bytes]:
    summaries = list(dataset.summaries.values())
    texts = {
        "scores.csv": shape_files.format_scores(analysis, summaries, units),
        "coordinates.csv": shape_files.format_coordinates(analysis),
        "variance.csv": shape_files.format_variances(analysis),
        "excluded.csv": shape_files.format_excluded(analysis, summaries),
        "landmarks.tps": shape_files.format_tps(analysis),
    }
    figures = {"scores.png": shape_plots.draw_scores(analysis), "modes.png": shape_plots.draw_modes(analysis)}
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    return files | {name: encode_figure(figure, "png") for name, figure in figures.items()}


def _write_files(directory: Path, files: dict[str, bytes]) -> None:
    """Refuse to replace a foreign file, and archive an output of an earlier run that the user has changed."""
    manifest = ChecksumManifest(directory, "shape")
    modified = manifest.find_modified_files(files)
    if foreign := sorted(modified.keys() - manifest.read_checksums().keys()):
        raise UsageError(f"{directory / foreign[0]}: this command did not write it; move it, or choose another output")
    manifest.adopt_files(modified, archive=True)
    manifest.write_files(files)
