"""The frames of a case's DICOM files. Their geometry is that of the attributes, not of the calibrated grid."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from medseg_cli.io.cases import Source
from medseg_cli.io.formats import dicom
from medseg_cli.io.formats.dicom_headers import (
    Vector,
    get_functional_group,
    parse_numbers,
    read_dataset,
    read_dicom_header,
)

_AXIAL_ORIENTATION = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


@dataclass(frozen=True, eq=False)
class StackGeometry:
    """In LPS millimetres. `is_stated` is False if the source lacks a position or orientation and a default is used."""

    positions: np.ndarray  # of each frame's first pixel
    orientation: Vector
    pixel_spacing: Vector  # between rows, between columns
    slice_spacing: float
    slice_thickness: float
    is_stated: bool


@dataclass(frozen=True, eq=False)
class SourceFrames:
    """A series in the order of its positions, or the frames of one file in their stored order."""

    datasets: list[Dataset]  # one per frame, without pixels
    slice_coordinates: np.ndarray  # of each frame, along the first axis of the case's volume grid
    geometry: StackGeometry | None

    @property
    def is_multi_frame(self) -> bool:
        return len(self.datasets) > 1 and self.datasets[0] is self.datasets[1]

    def select_slices(self, array: np.ndarray) -> np.ndarray:
        """Return the slice of `array` nearest to each frame. An uneven series was resampled when it was read."""
        return array.reshape(-1, *array.shape[-2:])[np.rint(self.slice_coordinates).astype(int)]

    def convert_to_lps(self, point: np.ndarray) -> np.ndarray:
        """Convert indices of the volume grid to the source's patient coordinates."""
        assert self.geometry
        first, last = self.geometry.positions[[self.slice_coordinates.argmin(), self.slice_coordinates.argmax()]]
        row_direction, column_direction = np.reshape(self.geometry.orientation, (2, 3))
        y, x = point[1:] * self.geometry.pixel_spacing
        slice_step = (last - first) / self.slice_coordinates.max()
        return first + point[0] * slice_step + x * row_direction + y * column_direction


def read_source_frames(source: Source, slice_count: int) -> SourceFrames:
    """`slice_count` is that of the case's volume grid."""
    paths = dicom.sort_slices(source.slices) if source.slices else [source.path]
    headers = [read_dicom_header(path) for path in paths]
    datasets = [read_dataset(path, include_pixels=False) for path in paths] * headers[0].shape[0]
    first, frame_count = headers[0], len(datasets)
    orientation = first.orientations[0] or (0.0,) * 6
    has_orientation = bool(np.cross(orientation[:3], orientation[3:]).any())
    orientation = orientation if has_orientation else _AXIAL_ORIENTATION
    normal = np.cross(orientation[:3], orientation[3:])
    normal /= np.linalg.norm(normal)
    stated_positions = [position for header in headers for position in header.positions]
    has_positions = len(stated_positions) == frame_count and all(stated_positions)
    coordinates = np.arange(frame_count, dtype=float)
    if has_positions:
        positions = np.array(stated_positions)
    else:
        positions = np.outer(coordinates * (first.frame_spacing or 0), normal) + (first.positions[0] or (0, 0, 0))
    depths = positions @ normal
    if has_positions and frame_count > 1:
        coordinates = (depths - depths.min()) / np.ptp(depths) * (slice_count - 1)

    is_stated = has_orientation and bool(first.positions[0])
    pixel_spacing = _parse_pixel_spacing(datasets[0])
    if not (pixel_spacing and (np.ptp(depths) if frame_count > 1 else is_stated)):
        return SourceFrames(datasets, coordinates, None)
    thickness = max(first.slice_thickness or 0, 0)
    spacing = _compute_slice_spacing(depths, coordinates) if frame_count > 1 else thickness or min(pixel_spacing)
    geometry = StackGeometry(positions, orientation, pixel_spacing, spacing, thickness or spacing, is_stated)
    return SourceFrames(datasets, coordinates, geometry)


def _parse_pixel_spacing(dataset: Dataset) -> Vector | None:
    items = (get_functional_group(dataset, "PixelMeasuresSequence", 0), dataset)
    spacings = (parse_numbers(item, keyword, 2) for keyword in ("PixelSpacing", "ImagerPixelSpacing") for item in items)
    return next((spacing for spacing in spacings if spacing and min(spacing) > 0), None)


def _compute_slice_spacing(depths: np.ndarray, slice_coordinates: np.ndarray) -> float:
    """The mean gap, which averages out rounded positions. For an uneven series the smallest, so no frames merge."""
    gaps = np.diff(np.sort(depths))
    is_uniform = np.array_equal(np.sort(np.rint(slice_coordinates)), np.arange(len(depths)))
    return float(gaps.mean() if is_uniform else gaps.min())
