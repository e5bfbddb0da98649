"""DICOM files and series as images. pydicom is imported only when a DICOM file is parsed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from medseg_cli.core.image import Grid
from medseg_cli.core.limits import check_shape
from medseg_cli.core.patient import PatientOrientation
from medseg_cli.io.formats.dicom_headers import DicomHeader, read_dicom_header
from medseg_cli.io.formats.dicom_pixels import read_frames
from medseg_cli.io.formats.header import ImageHeader, build_grid, get_slice_axes, read_prefix

SUFFIXES = (".dcm", ".dicom", ".ima")
_FIRST_TAGS = {bytes([8, 0, element, 0]) for element in (0x00, 0x05, 0x08, 0x16)} | {b"\2\0\0\0"}  # with no preamble
_ORIENTATION_TOLERANCE = 0.01  # between the direction cosines of the slices of one volume
_POSITION_TOLERANCE_SLICES = 0.25  # between a slice and its position in a uniform stack, to allow for rounding
_MISSING_SLICE_RATIO = 1.5  # of a gap to the larger of its adjacent gaps


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    prefix = read_prefix(path, 132)
    return prefix[128:] == b"DICM" or prefix[:4] in _FIRST_TAGS


def is_image_object(path: Path) -> bool:
    """An unreadable file counts as an image, so that it is reported as a failed case."""
    return not (header := _try_read_header(path)) or header.is_image


def group_slices(paths: Iterable[Path]) -> Iterator[tuple[str, tuple[Path, ...]]]:
    """Yield the series number and the files of each stack of parallel cross-sections in one directory."""
    stacks_by_series: defaultdict[tuple, list[dict[Path, DicomHeader]]] = defaultdict(list)
    for path in paths:
        header = _try_read_header(path)
        if header and header.shape[0] == 1 and not header.is_projection and all(header.positions + header.orientations):
            stacks = stacks_by_series[path.parent.resolve(), header.series_uid, header.series_number, header.shape]
            stack = next((stack for stack in stacks if _are_parallel([next(iter(stack.values())), header])), None)
            if stack is None:
                stacks.append(stack := {})
            stack[path] = header
    for (_, _, series_number, _), stacks in stacks_by_series.items():
        for stack in stacks:
            if len({header.positions for header in stack.values()}) > 1:
                yield series_number, tuple(stack)


def sort_slices(paths: Sequence[Path]) -> list[Path]:
    """Return the files of a series in the order of the volume's first axis, without copies of a slice."""
    headers = [read_dicom_header(path) for path in paths]
    depths = np.array([header.positions[0] for header in headers]) @ _get_axes(headers[0])[:, 2]
    order = np.argsort(depths, kind="stable")
    return [paths[order[0]]] + [
        paths[index]
        for previous, index in pairwise(order)
        if headers[previous].positions != headers[index].positions
        or not np.array_equal(read_frames([paths[previous]]), read_frames([paths[index]]))
    ]


def read_header(path: Path) -> ImageHeader:
    header = read_dicom_header(path)
    if not header.is_image:
        raise ValueError("the DICOM object is not an image, but a report, segmentation, dose or similar")
    frame_count = header.shape[0]
    if frame_count > 1 and len(header.positions) > 1 and all(header.positions):
        return _build_stack_header([path], [header], [f"frame {number}" for number in range(1, frame_count + 1)])
    if frame_count > 1 and (header.is_time_series or header.is_projection):
        raise ValueError(f"the {frame_count} frames are a cine sequence, not a volume; export one frame")
    axes, spacing_source = _get_axes(header), header.spacing_source
    if frame_count > 1 and spacing_source:
        axes[:, 2] *= header.frame_spacing or header.slice_thickness or header.spacing[1]
        if not header.frame_spacing:  # a thickness is not a spacing, so only the proportions are kept
            axes, spacing_source = axes / header.spacing[1], None
    grid = build_grid(header.shape[::-1], axes, np.array(header.positions[0] or (0, 0, 0)), spacing_source)
    orientation = PatientOrientation(_get_patient_axes(header, grid), header.laterality)
    calibrated_grid = None
    if header.magnification and frame_count == 1:
        factor, source = header.magnification
        calibrated_grid = Grid(grid.shape, grid.index_to_world / (1, factor, factor, 1), source)
    return ImageHeader(
        grid,
        lambda: read_frames([path])[..., None],
        orientation=orientation,
        calibrated_grid=calibrated_grid,
        imagej_spacing=header.spacing[::-1] if spacing_source else None,
    )


def read_series_header(paths: Sequence[Path]) -> ImageHeader:
    paths = sort_slices(paths)
    return _build_stack_header(paths, [read_dicom_header(path) for path in paths], [path.name for path in paths])


def _try_read_header(path: Path) -> DicomHeader | None:
    try:
        return read_dicom_header(path)
    except OSError, ValueError, TypeError, AttributeError, LookupError:
        return None


def _are_parallel(headers: Iterable[DicomHeader]) -> bool:
    orientations = [orientation or (0,) * 6 for header in headers for orientation in header.orientations]
    return len(set(orientations)) == 1 or np.ptp(orientations, axis=0).max() <= _ORIENTATION_TOLERANCE


def _get_patient_axes(header: DicomHeader, grid: Grid) -> str:
    """Image Orientation (Patient) is no attribute of a radiograph, where an axial one is a converter's default."""
    if header.shape[0] > 1 or not header.is_biped:
        return ""
    has_plane = np.cross(*np.reshape(header.orientations[0] or (0.0,) * 6, (2, 3))).any()
    plane_axes = get_slice_axes(grid) if has_plane else ""
    return header.patient_axes or ("" if header.is_projection and set(plane_axes) <= set("LRAP") else plane_axes)


def _get_axes(header: DicomHeader) -> np.ndarray:
    """Return, as columns, the steps between columns and between rows, and the unit normal."""
    directions = np.reshape(header.orientations[0] or (0.0,) * 6, (2, 3))
    directions = directions if np.cross(*directions).any() else np.eye(3)[:2]
    axes = np.column_stack([*directions, np.cross(*directions)])
    return axes / np.linalg.norm(axes, axis=0) * (*header.spacing[::-1], 1)


def _build_stack_header(paths: Sequence[Path], headers: Sequence[DicomHeader], names: Sequence[str]) -> ImageHeader:
    """Order the frames of `paths` by position. A tilted gantry gives a sheared grid."""
    first, axes = headers[0], _get_axes(headers[0])
    check_shape((len(names), *first.shape[1:]))
    if np.ptp([header.spacing for header in headers], axis=0).max() > 1e-3 * max(first.spacing):
        raise ValueError("the slices differ in pixel spacing; keep one reconstruction per directory")
    if len(headers) == 1 and not _are_parallel(headers):
        raise ValueError("the frames differ in orientation; export one stack")
    positions = np.array([position for header in headers for position in header.positions])
    order = np.argsort(positions @ axes[:, 2], kind="stable")
    positions, names = positions[order], [names[index] for index in order]
    depths = (positions - positions[0]) @ axes[:, 2]
    slice_count, is_uniform = _count_uniform_slices(depths, names)
    extent = positions[-1] - positions[0]
    offsets = np.linalg.norm(positions - positions[0] - np.outer(depths / depths[-1], extent), axis=1)
    if offsets.max() > max(*first.spacing, _POSITION_TOLERANCE_SLICES * depths[-1] / (len(depths) - 1)):
        raise ValueError(
            f"{names[offsets.argmax()]} lies {offsets.max():.3g} mm off the stack's axis; export one stack"
        )
    axes[:, 2] = extent / (slice_count - 1)
    grid = build_grid((*first.shape[:0:-1], slice_count), axes, positions[0], first.spacing_source)
    if not first.spacing_source:  # positions in mm cannot be combined with in-plane steps in pixels
        axes[:, 2] /= np.linalg.norm(axes[:, 2])
        grid = build_grid(grid.shape[::-1], axes, np.zeros(3), None)

    def read_pixels() -> np.ndarray:
        frames = read_frames(paths) if len(paths) > 1 else read_frames(paths)[order]
        return (frames if is_uniform else _resample_slices(frames, depths, slice_count))[..., None]

    lateralities = {header.laterality for header in headers if header.laterality}
    laterality = lateralities.pop() if len(lateralities) == 1 else ""
    return ImageHeader(grid, read_pixels, orientation=PatientOrientation(laterality=laterality))


def _count_uniform_slices(depths: np.ndarray, names: Sequence[str]) -> tuple[int, bool]:
    """Return the slice count of a uniform grid over `depths`, and whether the slices already lie on it."""
    gaps = np.diff(depths)
    if gaps.min() < 1e-4:
        first, second = names[int(gaps.argmin()) :][:2]
        raise ValueError(f"{first} and {second} have the same position; keep one phase or echo of the series")
    if np.abs(depths - np.linspace(0, depths[-1], len(depths))).max() <= _POSITION_TOLERANCE_SLICES * gaps.mean():
        return len(depths), True
    adjacent_gaps = np.maximum(np.r_[0, gaps[:-1]], np.r_[gaps[1:], 0])
    if (ratios := gaps / adjacent_gaps).max() > _MISSING_SLICE_RATIO:
        raise ValueError(
            f"slices lie {gaps.min():.3g} to {gaps.max():.3g} mm apart; is one missing after {names[ratios.argmax()]}?"
        )
    return round(depths[-1] / np.maximum(gaps[:-1], gaps[1:]).min()) + 1, False


def _resample_slices(frames: np.ndarray, depths: np.ndarray, slice_count: int) -> np.ndarray:
    """Interpolate linearly along the first axis, onto `slice_count` uniform depths."""
    indices = np.interp(np.linspace(0, depths[-1], slice_count), depths, np.arange(len(depths)))
    volume = np.empty((slice_count, *frames.shape[1:]), np.float32)
    for plane, index in zip(volume, indices.tolist(), strict=True):
        lower = min(int(index), len(frames) - 2)
        plane[:] = frames[lower] * (lower + 1 - index) + frames[lower + 1] * (index - lower)
    return volume
