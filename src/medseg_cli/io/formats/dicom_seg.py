"""DICOM Segmentations, through highdicom: binary, fractional and label-map. Section numbers refer to PS3.3."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import Annotation
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import MAX_STRUCTURES, check_count, check_shape
from medseg_cli.io.cases import Source
from medseg_cli.io.formats import dicom, segmentations
from medseg_cli.io.formats.dicom_headers import (
    get_functional_group,
    parse_numbers,
    read_dataset,
    read_dicom_header,
    translate_parser_errors,
)
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.formats.header import read_prefix
from medseg_cli.io.formats.naming import normalize_name
from medseg_cli.io.formats.structures import build_annotation

_SOP_CLASS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.66\.[47](?!\.)")  # Segmentation, Label Map Segmentation
_PREFIX_BYTES = 1024  # contain the SOP class, with or without file meta information
_PLANE_TOLERANCE_VOXELS = 0.25

warnings.filterwarnings("ignore", module=r"highdicom\.")  # they concern unused attributes, and quote patient names


@dataclass(frozen=True, eq=False)
class _Planes:
    """The image's frames as stored. Those of an uneven series lie between the slices of its resampled volume."""

    origins: np.ndarray  # of shape (planes, 3), in the volume's indices
    indices: dict[tuple[str, int], int]  # by SOP Instance UID and frame number; empty unless the image is DICOM
    has_positions: bool


def is_segmentation(path: Path) -> bool:
    try:
        has_class = path.is_file() and _SOP_CLASS.search(read_prefix(path, _PREFIX_BYTES))
    except OSError:
        return False
    return bool(has_class) and dicom.is_dicom(path) and not dicom.is_image_object(path)


def read_referenced_uids(path: Path) -> set[str]:
    """Return the SOP Instance UIDs of the images that a segmentation is derived from."""
    with translate_parser_errors():
        return _get_referenced_uids(read_dataset(path, include_pixels=False))


def read_instance_uids(source: Source) -> list[str]:
    """Return the SOP Instance UID of each file. Empty unless the image is DICOM."""
    datasets = (read_dataset(path, include_pixels=False) for path in source.files if dicom.is_dicom(path))
    with translate_parser_errors():
        return [str(dataset.get("SOPInstanceUID", "")) for dataset in datasets]


def read_annotation(path: Path, geometry: ImageGeometry) -> Annotation:
    """A fractional segment covers the pixels that have at least half its maximum value."""
    import highdicom

    from medseg_cli.io.formats.dicom_codecs import select_plugin

    dataset, source = read_dataset(path, include_pixels=True), geometry.source
    select_plugin(dataset.file_meta.TransferSyntaxUID)  # registers the decoder
    check_shape((dataset.Rows, dataset.Columns))
    check_count(len(dataset.SegmentSequence), MAX_STRUCTURES, "segments")
    if source and dicom.is_dicom(source.files[0]):
        geometry = ImageGeometry.from_source(source)  # a result's grid may have another spacing
        planes = _read_planes(source, geometry.volume_grid)
        _check_identity(dataset, source, {uid for uid, _ in planes.indices})
    else:
        grid = geometry.volume_grid
        planes = _Planes(np.outer(range(grid.shape[0]), (1.0, 0, 0)), {}, has_positions=geometry.grid.ndim == 3)
    try:
        with translate_parser_errors():
            segmentation = highdicom.seg.Segmentation.from_dataset(dataset, copy=False)
            read_mask = _create_mask_reader(segmentation, geometry, planes)
            numbers_by_name = _group_segments(segmentation)
            structures = (
                (name, np.flatnonzero(np.any([read_mask(number) for number in numbers], axis=0)))
                for name, numbers in numbers_by_name.items()
            )
            file_ids = {name: numbers[0] for name, numbers in numbers_by_name.items()}
            return build_annotation(structures, geometry.grid.shape, file_ids)
    except RuntimeError as error:
        raise ValueError(f"the segmentation is invalid ({' '.join(str(error).split())})") from None


def _get_referenced_uids(dataset: Any) -> set[str]:
    """The frames' own references take precedence, since the series-level list may include unrelated instances."""
    frame_indices = range(int(dataset.get("NumberOfFrames") or 1))
    items = [item for index in frame_indices for item in _list_source_items(dataset, index)] or [
        item
        for series in dataset.get("ReferencedSeriesSequence") or ()
        for item in series.get("ReferencedInstanceSequence") or ()
    ]
    return {str(item.ReferencedSOPInstanceUID) for item in items if item.get("ReferencedSOPInstanceUID")}


def _list_source_items(dataset: Any, frame_index: int) -> Sequence[Any]:
    return get_functional_group(dataset, "DerivationImageSequence", frame_index).get("SourceImageSequence") or ()


def _check_identity(dataset: Any, source: Source, instance_uids: set[str]) -> None:
    if referenced_uids := _get_referenced_uids(dataset):
        is_match, cause = bool(referenced_uids & instance_uids), "references no instance"
    else:
        image = read_dataset(source.files[0], include_pixels=False)
        uids = (item.get("FrameOfReferenceUID") for item in (dataset, image))
        is_match, cause = len(set(filter(None, uids))) < 2, "does not have the frame of reference"
    if not is_match:
        raise ValueError(f"the segmentation {cause} of {source.path.name}; give the image that it was drawn on")


def _read_planes(source: Source, grid: Grid) -> _Planes:
    headers = [read_dicom_header(path) for path in source.files]
    keys = [
        (uid, number)
        for uid, header in zip(read_instance_uids(source), headers, strict=True)
        for number in range(1, header.shape[0] + 1)
    ]
    positions = [position for header in headers for position in header.positions if position]
    has_positions = len(positions) == len(keys) and bool(grid.spacing_source) and not headers[0].is_projection
    origins = np.outer(range(len(keys)), (1.0, 0, 0))
    if len(positions) == len(keys) > 1 and grid.spacing_source:
        origins = affine.transform_points(np.linalg.inv(grid.index_to_world), np.array(positions)[:, ::-1])
    elif len(positions) == len(keys) > 1:  # without a pixel spacing, the grid keeps only the order of the positions
        normal = np.cross(*np.reshape(headers[0].orientations[0] or (1, 0, 0, 0, 1, 0), (2, 3)))
        depths = np.array(positions) @ normal
        origins[:, 0] = (depths - depths.min()) / np.ptp(depths) * (grid.shape[0] - 1)
    return _Planes(origins, {key: index for index, key in enumerate(keys)}, has_positions)


def _group_segments(segmentation: Any) -> dict[str, list[int]]:
    """Return the segment numbers by name. Modifiers, such as the side, distinguish segments that share a label."""
    items = [segmentation.get_segment_description(number) for number in segmentation.segment_numbers if number]
    labels = [normalize_name(item.SegmentLabel) or f"segment {item.SegmentNumber}" for item in items]
    label_counts, numbers_by_name = Counter(labels), defaultdict(list)
    for item, label in zip(items, labels, strict=True):
        modifiers = [
            modifier.CodeMeaning
            for keyword, modifier_keyword in (
                ("SegmentedPropertyTypeCodeSequence", "SegmentedPropertyTypeModifierCodeSequence"),
                ("AnatomicRegionSequence", "AnatomicRegionModifierSequence"),
            )
            for code in item.get(keyword) or ()
            for modifier in code.get(modifier_keyword) or ()
        ]
        name = " ".join(dict.fromkeys([label, *modifiers])) if label_counts[label] > 1 else label
        numbers_by_name[normalize_name(name)].append(int(item.SegmentNumber))
    return numbers_by_name


def _create_mask_reader(segmentation: Any, geometry: ImageGeometry, planes: _Planes) -> Callable[[int], np.ndarray]:
    """Return a function from a segment number to its mask on the image's volume grid."""
    grid, frame_indices = geometry.volume_grid, range(segmentation.number_of_frames)
    frame_shape = (segmentation.Rows, segmentation.Columns)
    matrices = [_get_frame_to_world(segmentation, index) for index in frame_indices]
    world_matrices = [matrix for matrix in matrices if matrix is not None]
    if planes.has_positions and len(world_matrices) == len(matrices):
        frames_to_image = np.linalg.inv(grid.index_to_world)[:3] @ np.array(world_matrices)
        locations = _locate_by_position(frames_to_image, frame_shape, planes)
        if not planes.indices:
            _check_same_lattice(frames_to_image)
        if locations is None or _is_coarser(segmentation, locations, planes, grid):
            return lambda number: _resample_segment(segmentation, number, grid)
    elif frame_shape != grid.shape[1:]:
        size, image_size = (f"{shape[-1]} x {shape[-2]}" for shape in (frame_shape, grid.shape))
        raise ValueError(f"the frames are {size} but those of the image are {image_size}; annotate the original image")
    else:
        locations = dict(_locate_by_reference(segmentation, planes))
    depths = planes.origins[:, 0]
    nearest_planes = np.abs(np.arange(grid.shape[0])[:, None] - depths).argmin(axis=1)
    is_label_map = segmentation.SegmentationType == "LABELMAP"
    threshold = segmentation.MaximumFractionalValue / 2 if segmentation.SegmentationType == "FRACTIONAL" else 1

    def read_mask(number: int) -> np.ndarray:
        mask = np.zeros(grid.shape, bool)
        for index, (plane_index, frame_to_plane) in locations.items():
            segment = get_functional_group(segmentation, "SegmentIdentificationSequence", index)
            if is_label_map or segment.ReferencedSegmentNumber == number:
                values = segmentation.get_stored_frame(index, as_index=True)
                frame = values == number if is_label_map else values >= threshold
                mask[depths[nearest_planes] == depths[plane_index]] |= _resample_frame(frame, frame_to_plane, grid)
        return mask

    return read_mask


def _get_frame_to_world(dataset: Any, frame_index: int) -> np.ndarray | None:
    """Return the 4 x 3 matrix from a frame's homogeneous (row, column) to world coordinates (C.7.6.2.1.1)."""
    position, orientation, spacing = (
        parse_numbers(get_functional_group(dataset, group, frame_index), keyword, count)
        for group, keyword, count in (
            ("PlanePositionSequence", "ImagePositionPatient", 3),
            ("PlaneOrientationSequence", "ImageOrientationPatient", 6),
            ("PixelMeasuresSequence", "PixelSpacing", 2),
        )
    )
    if not (position and orientation and spacing):
        return None
    steps = np.reshape(orientation, (2, 3))[::-1].T * spacing
    return np.vstack([np.column_stack([steps, position])[::-1], (0, 0, 1)])


type _Location = tuple[int, np.ndarray]  # a plane's index, and the 3 x 3 matrix from the frame's indices to the plane's


def _locate_by_position(
    frames_to_image: np.ndarray, frame_shape: tuple[int, int], planes: _Planes
) -> dict[int, _Location] | None:
    """Return the locations by frame index, or None unless every frame lies in one of `planes`."""
    locations = {}
    for index, matrix in enumerate(frames_to_image):
        plane_index = int(np.abs(planes.origins[:, 0] - matrix[0, 2]).argmin())
        offset = matrix[:, 2] - planes.origins[plane_index]
        if abs(offset[0]) + np.abs(matrix[0, :2]) @ frame_shape > _PLANE_TOLERANCE_VOXELS:
            return None
        locations[index] = plane_index, affine.build_matrix(matrix[1:, :2], offset[1:])
    return locations


def _locate_by_reference(dataset: Any, planes: _Planes) -> Iterator[tuple[int, _Location]]:
    """Locate frames without positions by their source frames. Those of other instances are skipped."""
    is_unambiguous = len(planes.origins) == 1 and len(_get_referenced_uids(dataset)) <= 1
    for index in range(dataset.number_of_frames):
        items = _list_source_items(dataset, index)
        if any(item.get("SpatialLocationsPreserved") in ("NO", "REORIENTED_ONLY") for item in items):
            raise ValueError(f"frame {index + 1} has no position, and its pixels are not those of its source image")
        if is_unambiguous:
            yield index, (0, np.eye(3))
        elif len(items) != 1 or not planes.indices:
            raise ValueError(f"frame {index + 1} cannot be located on the image; give the DICOM files it was drawn on")
        else:
            key = items[0].ReferencedSOPInstanceUID, int(items[0].get("ReferencedFrameNumber") or 1)
            if key in planes.indices:
                yield index, (planes.indices[key], np.eye(3))


def _check_same_lattice(frames_to_image: np.ndarray) -> None:
    """Without DICOM instances, coinciding voxels are the only evidence that the segmentation belongs to the image."""
    steps, origins = frames_to_image[..., :2], frames_to_image[..., 2]
    has_unit_steps = np.allclose(np.sort(np.abs(steps), axis=1), [[0], [0], [1]], atol=1e-3)
    if not (has_unit_steps and np.abs(origins - origins.round()).max() <= _PLANE_TOLERANCE_VOXELS):
        raise ValueError("the segmentation's voxels are not those of the image; give the DICOM files it was drawn on")


def _is_coarser(dataset: Any, locations: dict[int, _Location], planes: _Planes, grid: Grid) -> bool:
    """Return whether the frames are thicker slices, as opposed to the image's slices with empty ones omitted."""
    measures = get_functional_group(dataset, "PixelMeasuresSequence", 0)
    (spacing_mm,) = parse_numbers(measures, "SpacingBetweenSlices", 1) or (0,)
    depths = np.unique(planes.origins[:, 0])
    used_depths = np.unique([planes.origins[plane_index, 0] for plane_index, _ in locations.values()])
    if len(used_depths) < 2 or np.diff(depths.searchsorted(used_depths)).min() < 2:
        return False
    return bool(np.isclose(np.diff(used_depths).min() * grid.spacing[0], abs(spacing_mm), rtol=0.01))


def _resample_frame(frame: np.ndarray, frame_to_plane: np.ndarray, grid: Grid) -> np.ndarray:
    if frame.shape == grid.shape[1:] and np.allclose(frame_to_plane, np.eye(3), rtol=0, atol=1e-4):
        return frame
    frame_to_volume = np.eye(4)
    frame_to_volume[1:, 1:] = frame_to_plane
    frame_grid = Grid((1, *frame.shape), frame_to_volume, None)
    return _resample_mask(frame[None], frame_grid, Grid.from_shape((1, *grid.shape[1:])))[0]


def _resample_segment(segmentation: Any, number: int, grid: Grid) -> np.ndarray:
    """Read a segment whose frames form a volume with other slices than the image's."""
    if not (volume_geometry := segmentation.get_volume_geometry()):
        raise ValueError("the frames neither lie on the image's slices nor form a volume; resample the segmentation")
    check_shape(volume_geometry.spatial_shape)
    volume = segmentation.get_volume(segment_numbers=[number])
    mask = volume.array[..., 0] >= 0.5
    return _resample_mask(mask, Grid(mask.shape, volume.affine[[2, 1, 0, 3]], None), grid)


def _resample_mask(mask: np.ndarray, mask_grid: Grid, grid: Grid) -> np.ndarray:
    segmentations.check_inside_image(mask, mask_grid, grid)
    return segmentations.resample_layer(mask.view(np.uint8), mask_grid, grid) > 0
