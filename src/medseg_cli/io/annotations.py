"""Reading an image's annotation through the registry of annotation formats."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from medseg_cli.core.annotation import Annotation, Landmarks
from medseg_cli.core.errors import InputError
from medseg_cli.core.limits import format_size, wrap_read_errors
from medseg_cli.io import masks, nnunet, points
from medseg_cli.io.cases import Source, list_visible_paths
from medseg_cli.io.formats import (
    coco,
    cvat,
    dicom_seg,
    documents,
    imagej,
    labelme,
    markups,
    mit_labelme,
    morphometrics,
    nifti,
    raster,
    segmentations,
    voc,
    volumes,
)
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.formats.naming import parse_stem
from medseg_cli.storage import hdf5
from medseg_cli.storage.schemas.result import Case

MASK_SUFFIXES = (*raster.SUFFIXES, *volumes.SUFFIXES)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_UNKNOWN_FORMAT_MESSAGE = (
    "the format is unknown; give a mask, a DICOM SEG, a labelme, COCO, CVAT, ImageJ or Slicer file, "
    "or a table of points"
)


class _FileFormat(NamedTuple):
    suffixes: tuple[str, ...]
    read_annotation: Callable[[Path, ImageGeometry], Annotation]
    matches: Callable[[Path], bool] = lambda path: True


class _DocumentFormat(NamedTuple):
    """A format within JSON or XML. Its functions take the parsed document."""

    matches: Callable[[Any], bool]
    read_annotation: Callable[[Any, Path, ImageGeometry], Annotation]
    list_image_names: Callable[[Any], list[str]] = lambda document: []


def read_annotation(paths: Sequence[Path], source: Source) -> Annotation:
    """Read a template's annotation, whose landmarks must lie inside the image."""
    return read_files(paths, ImageGeometry.from_source(source), check_points=True)


def read_files(paths: Sequence[Path], geometry: ImageGeometry, *, check_points: bool = False) -> Annotation:
    """Read landmarks from all `paths`, and labels from one, or from a label file and its directory of masks."""
    annotations = {}
    for path in paths:
        with wrap_read_errors(path, "an annotation"):
            annotations[path] = annotation = (
                _read_mask_directory(path, paths, geometry) if path.is_dir() else _read_file(path, geometry)
            )
            if annotation.landmarks:
                _check_unique_names(annotation.landmarks)
                if check_points:
                    _check_inside_image(annotation.landmarks, geometry)
    label_paths = sorted((path for path in annotations if annotations[path].labels), key=Path.is_dir)
    if len(label_paths) == 2 and not label_paths[0].is_dir() and is_mask(label_paths[0]) and label_paths[1].is_dir():
        file, directory = label_paths[0], label_paths.pop()
        try:
            annotations[file] = masks.combine_label_file_and_masks(annotations[file], annotations[directory])
        except ValueError as error:
            raise InputError(f"{file} and {directory} conflict: {error}; remove the outdated one") from error
    if len(label_paths) > 1:
        raise InputError(f"{label_paths[0]} and {label_paths[1]} both hold labels for {geometry.stem}; keep one")
    landmarks = _concatenate_landmarks(annotations, geometry.stem)
    return replace(annotations[label_paths[0]] if label_paths else Annotation(), landmarks=landmarks)


def is_mask(path: Path) -> bool:
    return path.name.lower().endswith(MASK_SUFFIXES)


def list_image_stems(path: Path) -> list[str] | None:
    """Return the stems of the images that a file names. None for a JSON, XML or ZIP file that is not an annotation."""
    suffix, names = path.suffix.lower(), []
    with wrap_read_errors(path, "an annotation"):
        if suffix == ".tps":
            names = morphometrics.list_tps_image_names(path)
        elif suffix == ".zip" and not imagej.is_roi_file(path):
            return None
        elif suffix in documents.SUFFIXES:
            if not (document_format := _detect_document_format(document := documents.load_document(path))):
                return None
            names = document_format.list_image_names(document)
        return [parse_stem(name) for name in names if name]


def _read_mask_directory(directory: Path, case_paths: Sequence[Path], geometry: ImageGeometry) -> Annotation:
    """A mask that is named by an id takes its name from the table of the label file among `case_paths`."""
    names = next((masks.read_mask_names(path) for path in case_paths if is_mask(path) and not path.is_dir()), {})
    return masks.read_mask_directory([path for path in list_visible_paths(directory) if is_mask(path)], geometry, names)


def _read_file(path: Path, geometry: ImageGeometry) -> Annotation:
    path = nifti.get_header_file(path) or path
    if dicom_seg.is_segmentation(path):  # with any suffix or none
        return dicom_seg.read_annotation(path, geometry)
    for file_format in _FILE_FORMATS:
        if path.name.lower().endswith(file_format.suffixes) and file_format.matches(path):
            return file_format.read_annotation(path, geometry)
    raise ValueError(_UNKNOWN_FORMAT_MESSAGE)


def _detect_document_format(document: object) -> _DocumentFormat | None:
    return next((document_format for document_format in _DOCUMENT_FORMATS if document_format.matches(document)), None)


def _read_document(path: Path, geometry: ImageGeometry) -> Annotation:
    if not (document_format := _detect_document_format(document := documents.load_document(path))):
        raise ValueError(_UNKNOWN_FORMAT_MESSAGE)
    return document_format.read_annotation(document, path, geometry)


def _read_result_file(path: Path, geometry: ImageGeometry) -> Annotation:
    case = hdf5.load_file(path, "result", Case)
    if case.grid.shape != geometry.grid.shape:
        size, image_size = format_size(case.grid.shape), format_size(geometry.grid.shape)
        raise ValueError(f"the result is {size} but its image is {image_size}")
    return Annotation(case.result.labels, case.result.landmarks)


def _concatenate_landmarks(annotations: dict[Path, Annotation], stem: str) -> Landmarks | None:
    """Slicer saves each point list and curve to its own file. Raise InputError if two files share a name."""
    paths_by_name: dict[str, Path] = {}
    arrays = []
    for path, annotation in annotations.items():
        if landmarks := annotation.landmarks:
            if name := next((name for name in landmarks.names if name in paths_by_name), None):
                raise InputError(
                    f"{paths_by_name[name]} and {path} both hold the landmark {name!r} for {stem}; "
                    "keep one file, or give each point a unique name"
                )
            paths_by_name |= dict.fromkeys(landmarks.names, path)
            arrays.append(landmarks.points)
    return Landmarks(tuple(paths_by_name), np.concatenate(arrays)) if arrays else None


def _check_unique_names(landmarks: Landmarks) -> None:
    name, count = Counter(landmarks.names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"the name {name!r} is duplicated, on {count} points; give each point a unique name")


def _check_inside_image(landmarks: Landmarks, geometry: ImageGeometry) -> None:
    is_valid = np.isnan(landmarks.points).any(axis=1) | geometry.contains_points(landmarks.points)
    if not is_valid.all():
        index = int(is_valid.argmin())
        position = ", ".join(f"{value:.1f}" for value in landmarks.points[index, ::-1])
        remedy = "check whether the points are LPS or RAS" if geometry.grid.ndim == 3 else "move it, or leave it blank"
        raise ValueError(
            f"point {landmarks.names[index]!r} lies outside the {format_size(geometry.grid.shape)} image, "
            f"at index ({position}); {remedy}"
        )


# Both registries are tried in order.
_FILE_FORMATS = (
    _FileFormat(hdf5.SUFFIXES, _read_result_file),
    _FileFormat(MASK_SUFFIXES, segmentations.read_annotation, segmentations.is_segmentation),
    _FileFormat(MASK_SUFFIXES, nnunet.read_annotation, nnunet.is_dataset_label),
    _FileFormat((".png",), voc.read_annotation, voc.is_class_mask),
    _FileFormat(MASK_SUFFIXES, lambda path, geometry: masks.read_mask(path, geometry, masks.read_mask_names(path))),
    _FileFormat(TABLE_SUFFIXES, points.read_points),
    _FileFormat((".fcsv",), markups.read_fcsv),
    _FileFormat((".pts",), morphometrics.read_pts),
    _FileFormat((".tps",), morphometrics.read_tps),
    _FileFormat(imagej.SUFFIXES, imagej.read_annotation),
    _FileFormat(documents.SUFFIXES, _read_document),
)
_DOCUMENT_FORMATS = (
    _DocumentFormat(labelme.is_labelme, labelme.read_annotation, labelme.list_image_names),
    _DocumentFormat(coco.is_coco, coco.read_annotation, coco.list_image_names),
    _DocumentFormat(markups.is_markups, markups.read_annotation),
    _DocumentFormat(mit_labelme.is_mit_labelme, mit_labelme.read_annotation, mit_labelme.list_image_names),
    _DocumentFormat(cvat.is_cvat, cvat.read_annotation, cvat.list_image_names),
)
SUFFIXES = tuple({suffix for file_format in _FILE_FORMATS for suffix in file_format.suffixes} - set(hdf5.SUFFIXES))
