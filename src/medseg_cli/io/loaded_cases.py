"""Read the annotation of a case without its pixels, alone or on one grid with its ground truth."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import Annotation
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import format_size, wrap_read_errors
from medseg_cli.io import merging, points
from medseg_cli.io.annotations import TABLE_SUFFIXES, is_mask, read_files
from medseg_cli.io.cases import Source, get_stem
from medseg_cli.io.formats import morphometrics
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.images import apply_spacing, read_volume_grid, squeeze_grid, to_volume_grid
from medseg_cli.io.layout import AnnotatedCase
from medseg_cli.io.spacing import SpacingOption
from medseg_cli.storage import hdf5


@dataclass(frozen=True, eq=False)
class LoadedCase:
    stem: str
    annotation: Annotation
    grid: Grid
    truncated_names: frozenset[str] = frozenset()  # of structures and landmarks
    image_side: str = ""
    source: Source | None = None


@dataclass(frozen=True, eq=False)
class AnnotationPair:
    grid: Grid
    prediction: Annotation
    ground_truth: Annotation
    truncated_names: frozenset[str]  # in the prediction


def read_case(case: AnnotatedCase | LoadedCase, geometry: ImageGeometry | None = None) -> LoadedCase:
    """Read the files of `case`, by default on its own geometry. Of its image, only the header is read."""
    if isinstance(case, LoadedCase):
        return case
    geometry = replace(geometry or _read_geometry([case]), stem=case.stem)
    annotation, grid = read_files(case.files, geometry), geometry.calibrated_grid
    for path in case.files:
        if path.suffix.lower() == ".tps" and grid.ndim == 2:
            with wrap_read_errors(path, "an annotation"):
                grid = morphometrics.apply_tps_scale(path, geometry)
    return LoadedCase(case.stem, annotation, grid)


def read_pair(
    prediction: AnnotatedCase | LoadedCase | None, ground_truth: AnnotatedCase | LoadedCase
) -> AnnotationPair:
    """If `prediction` is None, the returned prediction is empty."""
    geometry = _read_geometry(list(filter(None, (ground_truth, prediction))))
    expected = read_case(ground_truth, geometry)
    actual = read_case(prediction, geometry) if prediction else LoadedCase("", Annotation(), expected.grid)
    path = ground_truth.files[0] if isinstance(ground_truth, AnnotatedCase) else Path(ground_truth.stem)
    with wrap_read_errors(path, "the ground truth of this result"):
        if actual.grid.shape != expected.grid.shape:
            expected_size, actual_size = format_size(expected.grid.shape), format_size(actual.grid.shape)
            raise ValueError(f"the ground truth is {expected_size} but the result is {actual_size}")
        labels = merging.unify_label_ids(merging.restore_unnamed_ids(expected.annotation, actual.annotation))
        files = [file for case in (ground_truth, prediction) if isinstance(case, AnnotatedCase) for file in case.files]
        stems = [ground_truth.stem, *map(get_stem, files)]
        landmarks = merging.unify_landmark_order([expected.annotation.landmarks, actual.annotation.landmarks], stems)
    is_overridden = actual.grid.spacing_source == "--spacing"
    grid = expected.grid if expected.grid.spacing_source and not is_overridden else actual.grid
    true, predicted = map(Annotation, labels, landmarks, strict=True)
    return AnnotationPair(grid, predicted, true, actual.truncated_names)


def assume_spacing(grid: Grid, case_id: str, option: SpacingOption | None, image_side: str = "") -> Grid:
    """Give `grid` the spacing that `option` lists for the case or its image, else the default if it has none."""
    stems = case_id, case_id.removesuffix(f"_{image_side}") if image_side else case_id
    if not (option and (spacing := option.get_override(*stems) or option.default)):
        return grid
    if option.default and grid.spacing_source:
        if not np.allclose(grid.spacing[::-1][: len(spacing)], spacing[: grid.ndim]):
            option.warn_unaffected(case_id)
        return grid
    try:
        return squeeze_grid(apply_spacing(to_volume_grid(grid), spacing))
    except ValueError as error:
        raise InputError(f"{case_id}: {error}") from None


def _read_geometry(cases: list[AnnotatedCase | LoadedCase]) -> ImageGeometry:
    for case in cases:
        if isinstance(case, AnnotatedCase) and case.source:
            return ImageGeometry.from_source(case.source)
    source = next((case.source for case in cases if case.source and case.source.files[0].exists()), None)
    return ImageGeometry(cases[0].stem, _derive_volume_grid(cases), source=source)


def _derive_volume_grid(all_cases: list[AnnotatedCase | LoadedCase]) -> Grid:
    """Without an image, use the first available of: a result, a mask, the extent of the points."""
    cases = [case for case in all_cases if isinstance(case, AnnotatedCase)]
    for result in all_cases:
        if isinstance(result, LoadedCase):
            return to_volume_grid(result.grid)
        if result.case_file:
            return to_volume_grid(hdf5.load_member(result.case_file, "grid"))
    files = [path for case in cases for path in case.files]
    for path in files:
        if is_mask(path):
            return read_volume_grid(Source.from_file(path))
    for path in files:
        if path.suffix.lower() in TABLE_SUFFIXES:
            with wrap_read_errors(path, "an annotation"):
                return to_volume_grid(_build_bounding_grid(points.read_point_table(path).coordinates[:, ::-1]))
    raise InputError(f"{files[0]}: its coordinates need the image; put that beside the file or in images/")


def _build_bounding_grid(coordinates: np.ndarray) -> Grid:
    """A grid of unit spacing that contains `coordinates`: pixels in 2D, millimetres in 3D."""
    coordinates, ndim = np.nan_to_num(coordinates), coordinates.shape[1]
    origin = coordinates.min(axis=0) if ndim == 3 else np.zeros(2)
    shape = tuple(max(2, int(length) + 2) for length in coordinates.max(axis=0) - origin)
    return Grid(shape, affine.build_matrix(np.eye(ndim), origin), "landmarks" if ndim == 3 else None)
