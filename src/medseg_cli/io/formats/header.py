"""The result type of every image reader, and the functions common to the readers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import check_shape, format_size
from medseg_cli.core.patient import UNKNOWN_ORIENTATION, PatientOrientation

CORRUPT_HEADER = "the header is truncated or damaged; copy or export the file again"
CORRUPT_PIXELS = "the pixel data is truncated or damaged; copy or export the file again"
MAX_COLOUR_CHANNELS = 4
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_MILLIMETRES_PER_UNIT = {
    spelling: millimetres
    for millimetres, spellings in (
        (1e-6, ("nm", "nanometer", "nanometre")),
        (1e-3, ("um", "μm", "micron", "micrometer", "micrometre")),
        (1.0, ("mm", "millimeter", "millimetre")),
        (10.0, ("cm", "centimeter", "centimetre")),
        (25.4, ("in", "inch", "inche")),
        (1e3, ("m", "meter", "metre")),
    )
    for spelling in spellings
}


@dataclass(frozen=True, eq=False)
class ImageHeader:
    """A validated header. `grid` has three axes; `read_pixels` returns an array of shape `(*grid.shape, channels)`.

    `grid` is the one that a volume viewer shows, and to which the world coordinates of an annotation refer.
    """

    grid: Grid
    read_pixels: Callable[[], np.ndarray]
    channel_count: int = 1
    metadata: Mapping[str, str] = field(default_factory=dict)
    aligned_grid: Grid | None = None  # a NIfTI file's sform, where `grid` is its qform
    orientation: PatientOrientation = UNKNOWN_ORIENTATION
    calibrated_grid: Grid | None = None  # where the file states a magnification or a calibration that `grid` lacks
    imagej_spacing: tuple[float, ...] | None = None  # along x and y in the file's own unit, if ImageJ applies one

    def __post_init__(self) -> None:
        check_shape(self.grid.shape)
        if self.channel_count > MAX_COLOUR_CHANNELS:
            check_shape((*self.grid.shape, self.channel_count))
        matrix = self.grid.index_to_world
        if not (np.isfinite(matrix).all() and np.linalg.det(matrix)):
            raise ValueError("the header's spacing and orientation are singular or not finite")


def build_grid(size_xyz: tuple[int, ...], axes_lps: np.ndarray, origin_lps: np.ndarray, source: str | None) -> Grid:
    """Build a three-axis grid from values in x, y, z order. Each column of `axes_lps` is the step along one axis."""
    if max(size_xyz[3:], default=1) > 1:
        size = format_size(size_xyz[::-1])
        raise ValueError(f"the image has {len(size_xyz)} axes ({size}); save one volume per file")
    axes, origin = np.eye(3), np.zeros(3)
    row_count, column_count = axes_lps[:3, :3].shape
    axes[:row_count, :column_count], origin[:row_count] = axes_lps[:3, :3], origin_lps[:3]
    if column_count == 2 and (length := np.linalg.norm(normal := np.cross(axes[:, 0], axes[:, 1]))) and row_count == 3:
        axes[:, 2] = normal / length
    shape = tuple(int(length) for length in (*size_xyz, 1, 1)[2::-1])
    return Grid(shape, affine.build_matrix(axes[::-1, ::-1], origin[::-1]) + 0.0, source)


def get_slice_axes(grid: Grid) -> str:
    """Return the patient directions nearest to the two axes of a single slice, as in `PatientOrientation.axes`."""
    if grid.shape.count(1) != 1:
        return ""
    axes, signs = grid.find_nearest_axes()
    letters = {axis: pair[sign < 0] for axis, sign, pair in zip(axes, signs, ("HF", "PA", "LR"), strict=True)}
    return "".join(letters[axis] for axis in range(3) if grid.shape[axis] > 1)


def get_stated_orientation(grid: Grid) -> PatientOrientation:
    """Return the orientation of a one-slice volume, unless its transform is a writer's default.

    ITK and nibabel put an image without patient geometry in the coordinate plane that its array axes span.
    """
    is_default = any(
        length == 1 and not np.delete(grid.index_to_world[axis], axis).any() for axis, length in enumerate(grid.shape)
    )
    return PatientOrientation("" if is_default else get_slice_axes(grid))


def build_raster_header(shape: tuple[int, ...], read_pixels: Callable[[], np.ndarray]) -> ImageHeader:
    """Build the header of a single-channel 2D image of unknown spacing."""
    return ImageHeader(Grid.from_shape((1, *shape)), lambda: read_pixels()[None, ..., None])


def resolve_data_file(header_path: Path, name: str) -> Path:
    """Return the path of a detached data file. Raise ValueError unless it is one file in the header's directory."""
    name = name.strip().removeprefix("./")
    if name in ("", "-", "..") or name.startswith("LIST") or set(name) & set("/\\%"):
        raise ValueError(f"the data file is {name!r}; only one file in the header's directory is supported")
    return header_path.with_name(name)


def get_millimetres_per_unit(unit: str) -> float:
    if (millimetres := _MILLIMETRES_PER_UNIT.get(unit.strip().casefold().removesuffix("s"))) is None:
        raise ValueError(f"length unit {unit!r} is unknown; save the file in mm")
    return millimetres


def compute_luminance(channels: np.ndarray) -> np.ndarray:
    """Reduce the last axis of a grey or RGB array, ignoring alpha. Exact if the colour channels are equal."""
    if channels.shape[-1] < 3 or (channels[..., 1:3] == channels[..., :1]).all():
        return channels[..., 0]
    return channels[..., :3] @ _LUMA_WEIGHTS


def narrow_integers(pixels: np.ndarray) -> np.ndarray:
    """Convert integers to the first of `Image`'s types that holds their range."""
    if pixels.dtype in (np.uint8, np.uint16, np.int16):
        return np.ascontiguousarray(pixels)
    low, high = int(pixels.min()), int(pixels.max())
    dtypes = (dtype for dtype in (np.uint16, np.int16) if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)
    return np.ascontiguousarray(pixels, next(dtypes, np.float32))


def read_prefix(path: Path, byte_count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(byte_count)
