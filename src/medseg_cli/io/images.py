"""Reading an image through the registry of image formats."""

import base64
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.image import Grid, Image
from medseg_cli.core.limits import check_shape, format_size, wrap_read_errors
from medseg_cli.encoder.architecture import ENCODER_NAME
from medseg_cli.io.cases import Source, find_case
from medseg_cli.io.formats import dicom, documents, nrrd, raster, tiff, volumes
from medseg_cli.io.formats.header import MAX_COLOUR_CHANNELS, ImageHeader, compute_luminance, narrow_integers
from medseg_cli.storage import hdf5

READER_VERSION = "2"  # identifies cached predictions; change it when a file reads with another grid or orientation
_MAX_MAGNITUDE = 1e15  # a larger value is a no-data sentinel, whose square would overflow float32


def read_image(source: Source | Path) -> Image:
    """Read one channel of finite pixels. A volume with one slice is a 2D image."""
    source = source if isinstance(source, Source) else find_case(source)
    with wrap_read_errors(source.path, "an image"):
        header = _read_header(source)
        grid = squeeze_grid(_calibrate_grid(header, source))
        if header.channel_count > MAX_COLOUR_CHANNELS:
            raise ValueError(f"the image has {header.channel_count} values per voxel; save one volume per file")
        pixels = _convert_pixels(compute_luminance(header.read_pixels()).reshape(grid.shape))
        if pixels.min() == pixels.max():
            raise ValueError(f"the image is blank: every pixel has the constant value {pixels.flat[0]}")
    return Image(pixels, grid, _read_embedding(source.path), header.orientation)


def _read_embedding(path: Path) -> np.ndarray | None:
    """Read the embedding in a features file, if the current encoder computed it."""
    is_current = (
        path.suffix.lower() in hdf5.SUFFIXES and hdf5.read_provenance(path).inputs.get("encoder") == ENCODER_NAME
    )
    return hdf5.load_member(path, "image/embedding") if is_current else None


def read_image_header(source: Source) -> ImageHeader:
    with wrap_read_errors(source.path, "an image"):
        return _read_header(source)


def read_volume_grid(source: Source) -> Grid:
    """Read the grid of `read_image`, but with three axes even for a 2D image."""
    with wrap_read_errors(source.path, "an image"):
        return _calibrate_grid(_read_header(source), source)


def encode_image(image: Image) -> tuple[str, bytes]:
    """Return the suffix and content of a file that holds only the pixels, grid and orientation, exactly."""
    has_default_grid = not image.grid.spacing_source and np.array_equal(image.grid.index_to_world, np.eye(3))
    if has_default_grid and not image.orientation and image.pixels.dtype in (np.uint8, np.uint16):
        return ".png", raster.encode_png(image.pixels)
    tags = {nrrd.ORIENTATION_KEY: msgspec.json.encode(image.orientation).decode()}
    if image.grid.spacing_source:
        tags[nrrd.SPACING_SOURCE_KEY] = image.grid.spacing_source
    return ".nrrd", nrrd.encode_nrrd(image.pixels, to_volume_grid(image.grid), tags)


def squeeze_grid(volume_grid: Grid) -> Grid:
    """Reduce the grid of a single slice to two axes, keeping only the spacing. Other grids are returned unchanged."""
    axes = [axis for axis, length in enumerate(volume_grid.shape) if length > 1]
    if len(axes) < 2:
        raise ValueError(f"{format_size(volume_grid.shape)} pixels are too few for an image")
    if len(axes) == 3:
        return volume_grid
    shape = tuple(volume_grid.shape[axis] for axis in axes)
    return Grid(shape, affine.build_matrix(np.diag(volume_grid.spacing[axes])), volume_grid.spacing_source)


def to_volume_grid(grid: Grid) -> Grid:
    """Extend a 2D grid to a volume of one slice. A 3D grid is returned unchanged."""
    if grid.ndim == 3:
        return grid
    index_to_world = np.eye(4)
    index_to_world[1:, 1:] = grid.index_to_world
    return Grid((1, *grid.shape), index_to_world, grid.spacing_source)


def _read_stage_header(path: Path) -> ImageHeader:
    """Read the image stored in a features or flow file."""
    with hdf5.open_file(path) as file:
        if "image" not in file:
            raise ValueError(f"kind {file.attrs['kind']!r} holds no image; give a features or flow file")
        check_shape(file["image/pixels"].shape)
    grid = to_volume_grid(hdf5.load_member(path, "image/grid"))
    return ImageHeader(
        grid,
        lambda: hdf5.load_member(path, "image/pixels").reshape(*grid.shape, 1),
        orientation=hdf5.load_member(path, "image/orientation"),
    )


def _read_embedded_header(path: Path) -> ImageHeader:
    """Read the image stored in a labelme file."""
    if not (image_data := documents.get_embedded_image(path)):
        raise ValueError("the field imageData is empty; give the image file")
    return raster.read_header(base64.b64decode(image_data))


# (predicate, header reader) pairs, tried in order. Pillow reads whatever matches none.
_READERS: tuple[tuple[Callable[[Path], bool], Callable[[Path], ImageHeader]], ...] = (
    (lambda path: path.suffix.lower() in hdf5.SUFFIXES, _read_stage_header),
    (lambda path: path.suffix.lower() == ".json", _read_embedded_header),
    (volumes.is_volume, volumes.read_header),
    (dicom.is_dicom, dicom.read_header),
    (tiff.is_tiff, tiff.read_header),
)


def _read_header(source: Source) -> ImageHeader:
    if source.slices:
        return dicom.read_series_header(source.slices)
    if source.path.stat().st_size == 0:
        raise ValueError("the file is empty")
    return next((reader for matches, reader in _READERS if matches(source.path)), raster.read_header)(source.path)


def _calibrate_grid(header: ImageHeader, source: Source) -> Grid:
    grid = header.calibrated_grid or header.grid
    if source.spacing and (source.overrides_spacing or not grid.spacing_source):
        return apply_spacing(grid, source.spacing)
    return grid


def apply_spacing(grid: Grid, spacing_xyz: tuple[float, ...], spacing_source: str = "--spacing") -> Grid:
    """One value is the spacing along x and keeps the aspect ratio. Otherwise there must be one value per axis."""
    axes = np.flatnonzero(np.greater(grid.shape, 1))
    if len(spacing_xyz) not in (1, len(axes)):
        raise ValueError(f"--spacing has {len(spacing_xyz)} values, but the image has {len(axes)} axes")
    if len(spacing_xyz) == 1 and len(axes) == 3 and grid.spacing_source not in (None, "--spacing"):
        raise ValueError("--spacing has 1 value, but the volume stores a spacing; give x, y and z to replace it")
    scale = np.ones(4)
    scale[axes] = np.array(spacing_xyz[::-1]) / grid.spacing[axes[-len(spacing_xyz) :]]
    return Grid(grid.shape, grid.index_to_world * scale, spacing_source)


def _convert_pixels(pixels: np.ndarray) -> np.ndarray:
    """Convert to one of `Image`'s types. Non-finite and sentinel values take the lowest valid value."""
    if pixels.dtype.kind in "iub":
        return narrow_integers(pixels.astype(pixels.dtype.newbyteorder("="), copy=False))
    if pixels.dtype.kind != "f":
        raise ValueError(f"pixel type {pixels.dtype} is not supported; save the magnitude")
    with np.errstate(over="ignore"):
        pixels = np.ascontiguousarray(pixels, np.float32)
    is_valid = np.abs(pixels) < _MAX_MAGNITUDE
    if is_valid.all():
        return pixels
    return np.where(is_valid, pixels, pixels[is_valid].min() if is_valid.any() else np.float32(0))
