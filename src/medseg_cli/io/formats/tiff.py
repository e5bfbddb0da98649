"""Single-image TIFF and BigTIFF files, through tifffile."""

import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from medseg_cli.core.image import Grid
from medseg_cli.core.limits import check_shape
from medseg_cli.io.formats.header import (
    CORRUPT_HEADER,
    CORRUPT_PIXELS,
    ImageHeader,
    build_raster_header,
    compute_luminance,
    get_millimetres_per_unit,
    read_prefix,
)

type _Calibration = tuple[tuple[float, ...], tuple[str, ...], str]  # pixel sizes along x and y, their units, the source

SUFFIXES = (".tif", ".tiff")
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_PLACEHOLDER_DPI = 72  # ImageJ ignores it
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)  # tifffile converts their YCbCr to RGB

logging.getLogger("tifffile").addHandler(logging.NullHandler())
logging.getLogger("tifffile").propagate = False  # its failures are reported as exceptions


def is_tiff(path: Path) -> bool:
    return read_prefix(path, 4) in _SIGNATURES


def read_header(path: Path) -> ImageHeader:
    """The grid and the pixels have the Orientation tag applied."""
    with _open_page(path) as page:
        shape = _apply_orientation(np.broadcast_to(0, (page.imagelength, page.imagewidth)), page).shape
        xy_order = slice(None, None, -1 if page.tags.valueof("Orientation") in _TRANSPOSED_ORIENTATIONS else 1)
        sizes, units, source = _parse_ome_calibration(page) or _parse_resolution(page)
    header = build_raster_header(shape, lambda: _read_luminance(path))
    if not (sizes and all(0 < size < math.inf for size in sizes)):
        return header
    header = replace(header, imagej_spacing=sizes[xy_order])
    with suppress(ValueError):  # the unit is not a length
        spacing_xy = np.multiply(sizes, list(map(get_millimetres_per_unit, units)))[xy_order]
        header = replace(header, calibrated_grid=Grid(header.grid.shape, np.diag([1, *spacing_xy[::-1], 1]), source))
    return header


def read_orientation(path: Path) -> int:
    with _open_page(path) as page:
        return int(page.tags.valueof("Orientation", 1))


def read_mask_pixels(path: Path) -> np.ndarray:
    """As `raster.read_mask_pixels`. Stored values are ids, so neither a palette nor WhiteIsZero is applied."""
    with _open_page(path) as page:
        if page.compression in _JPEG_COMPRESSIONS:
            raise ValueError("JPEG compression alters ids; save the original mask as PNG")
        samples = _read_samples(page)
    if samples.shape[-1] < 3 or (samples.dtype != np.uint8 and (samples[..., 1:3] == samples[..., :1]).all()):
        return samples[..., 0]
    if page.photometric.name != "RGB" or samples.dtype != np.uint8:
        raise ValueError(f"a {samples.dtype} {page.photometric.name} mask is not supported; save ids or 8-bit RGB")
    return np.dstack([samples, np.full_like(samples[..., 0], 255)])[..., :4].copy()


@contextmanager
def _open_page(path: Path) -> Iterator[Any]:
    """Yield the largest page, ignoring thumbnails and pyramid levels."""
    import tifffile

    try:
        file = tifffile.TiffFile(path)
    except tifffile.TiffFileError, struct.error:
        raise ValueError(CORRUPT_HEADER) from None
    with file:
        if not len(file.pages):
            raise ValueError(CORRUPT_HEADER)
        areas = [series.keyframe.imagelength * series.keyframe.imagewidth for series in file.series]
        page = file.series[areas.index(max(areas))].keyframe
        if not (max(areas) and len(page.dataoffsets)):
            raise ValueError(CORRUPT_HEADER)
        check_shape((page.imagelength, page.imagewidth))
        check_shape(page.shape)
        sizes = [math.prod(series.shape) for series, area in zip(file.series, areas, strict=True) if area == max(areas)]
        if (page_count := sum(sizes) // (max(areas) * page.samplesperpixel)) > 1:
            raise ValueError(f"a stack of {page_count} pages is not supported; save it as NIfTI or NRRD")
        yield page


def _parse_ome_calibration(page: Any) -> _Calibration | None:
    with suppress(ElementTree.ParseError, ValueError):
        for element in ElementTree.fromstring(page.parent.ome_metadata or "").iterfind(".//{*}Pixels"):
            if (element.get("SizeX"), element.get("SizeY")) == (str(page.imagewidth), str(page.imagelength)):
                sizes = tuple(float(element.get(f"PhysicalSize{axis}", "")) for axis in "XY")
                return sizes, tuple(element.get(f"PhysicalSize{axis}Unit", "um") for axis in "XY"), "OME"
    return None


def _parse_resolution(page: Any) -> _Calibration:
    """Only ImageJ's unit makes the resolution a spacing. ImageJ also saves a print's whole dpi as the unit inch."""
    metadata = page.parent.imagej_metadata or {}
    fractions = [page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY"]
    if not all(isinstance(fraction, tuple) and len(fraction) == 2 and all(fraction) for fraction in fractions):
        return (), (), ""
    resolutions = np.array([numerator / denominator for numerator, denominator in fractions])
    sizes, unit = tuple((1 / resolutions).tolist()), str(metadata.get("unit", ""))
    if not unit or (unit.startswith("inch") and np.allclose(resolutions, resolutions.round(), rtol=1e-4)):
        return () if (resolutions == _PLACEHOLDER_DPI).all() else sizes, ("dot", "dot"), ""
    units = (unit, str(metadata.get("yunit", unit)))
    return sizes, tuple(unit.lower().replace("\\u00b5", "u") for unit in units), "ImageJ"


def _read_samples(page: Any) -> np.ndarray:
    """Return the stored values, of shape `(rows, columns, samples)`."""
    import tifffile

    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise ValueError(f"compression {name} is not supported; save the file with LZW or Deflate")
    if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
        raise ValueError(CORRUPT_PIXELS)
    try:
        samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, rows, columns, interleaved samples)
    except NotImplementedError as error:
        raise ValueError(f"this TIFF variant is not supported: {error}") from None
    except RuntimeError, tifffile.TiffFileError:
        raise ValueError(CORRUPT_PIXELS) from None
    return _apply_orientation(np.moveaxis(samples, 0, -1).reshape(*samples.shape[1:3], -1), page)


def _apply_orientation(array: np.ndarray, page: Any) -> np.ndarray:
    orientation = page.tags.valueof("Orientation", 1)
    array = array.swapaxes(0, 1) if orientation in _TRANSPOSED_ORIENTATIONS else array
    return array[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _read_luminance(path: Path) -> np.ndarray:
    with _open_page(path) as page:
        samples, colormap = _read_samples(page), page.colormap
    samples = samples * np.uint8(255) if samples.dtype == bool and colormap is None else samples
    maximum = 255 if page.bitspersample == 1 else 2**page.bitspersample - 1 if samples.dtype.kind == "u" else 0
    match getattr(page.photometric, "name", page.photometric):
        case "MINISWHITE":
            return ~samples[..., 0] if samples.dtype.kind == "i" else maximum - samples[..., 0]
        case "PALETTE":
            is_8_bit = ((colormap % 257 == 0) | (colormap % 256 == 0)).all() and colormap.max() > 255
            return compute_luminance((colormap >> 8).astype(np.uint8).T if is_8_bit else colormap.T).take(
                samples[..., 0]
            )
        case "SEPARATED" if samples.shape[-1] >= 4:
            transmittance = 1 - samples.astype(np.float32) / (maximum or 1)
            return compute_luminance(transmittance[..., :3]) * transmittance[..., 3] * (maximum or 1)
        case "YCBCR" if page.compression in _JPEG_COMPRESSIONS:
            return compute_luminance(samples)
        case "MINISBLACK" if samples.shape[-1] > 4:
            raise ValueError(f"the image has {samples.shape[-1]} values per pixel; save one channel per file")
        case "RGB" | "MINISBLACK":
            return compute_luminance(samples)
        case "YCBCR" | "CIELAB" | "ICCLAB" | "ITULAB":
            return samples[..., 0]
        case photometric:
            raise ValueError(
                f"photometric interpretation {photometric} is not supported; save the image as grey or RGB"
            )
