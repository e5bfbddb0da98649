"""The landmark formats of shape analysis: `.pts` and `.tps`."""

import functools
import logging
import math
import re
from pathlib import Path

import numpy as np

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import MAX_LANDMARKS, check_count, read_text
from medseg_cli.io import tables
from medseg_cli.io.formats import dicom, point_units
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.images import apply_spacing, squeeze_grid

_SPECIMEN_LINE = re.compile(r"^[ \t]*LM3?\s*=\s*(\d+)", re.IGNORECASE | re.MULTILINE)
_SCALE_LINE = re.compile(r"^[ \t]*SCALE[ \t]*=[ \t]*(\S+)", re.IGNORECASE | re.MULTILINE)
_UNIT_LINE = re.compile(r"^[ \t]*unit[ \t]*:[ \t]*(px|mm)\b", re.MULTILINE)
_IMAGE_LINE = re.compile(r"^[ \t]*IMAGE\s*=(.*)", re.IGNORECASE | re.MULTILINE)
_SCALE_UNIT_MESSAGE = "SCALE has no unit, and is read as millimetres per pixel; convert it if it is in another unit"


def read_pts(path: Path, geometry: ImageGeometry) -> Annotation:
    """Read pixel indices from 1, as in the AAM tools and iBUG, or the millimetres of BoneFinder's `x.dcm.pts`."""
    match = re.search(r"n_points\s*:\s*(\d+)[^{]{0,1000}\{([^}]*)\}", text := read_text(path))
    if not match:
        raise ValueError("expected `n_points:` followed by the points in braces")
    points = _parse_points(match[2], int(match[1]))
    if points.shape[1] == geometry.grid.ndim == 2:
        points = _convert_pts_coordinates(points, text, path, geometry)
    return Annotation(landmarks=geometry.build_landmarks([""] * len(points), points.tolist()))


def read_tps(path: Path, geometry: ImageGeometry) -> Annotation:
    """Read tpsDig's format: pixels with y upwards, and -1 -1 for a missing point. SCALE converts 3D points."""
    count, text = geometry.select_entry(_split_specimens(path))
    points = _parse_points(re.split(r"\n[^\n=]*=", text, maxsplit=1)[0], count)
    if points.shape[1] == 2:
        points[(points == -1).all(axis=1)] = np.nan
        points[:, 1] = geometry.grid.shape[0] - 1 - points[:, 1]
    elif scale := _parse_scale(text):
        _warn_once(path, _SCALE_UNIT_MESSAGE)
        points *= scale
    return Annotation(landmarks=geometry.build_landmarks([""] * count, points.tolist()))


def apply_tps_scale(path: Path, geometry: ImageGeometry) -> Grid:
    """Return the 2D image's calibrated grid, with the specimen's SCALE as the spacing if the image has none."""
    grid, scale = geometry.calibrated_grid, _parse_scale(geometry.select_entry(_split_specimens(path))[1])
    if scale and not grid.spacing_source:
        _warn_once(path, _SCALE_UNIT_MESSAGE)
        return squeeze_grid(apply_spacing(geometry.volume_grid, (scale,), "SCALE"))
    if scale and not math.isclose(scale, grid.spacing[1], rel_tol=1e-3):
        _warn_once(path, "SCALE differs from the spacing that the image stores, which is used; --spacing overrides it")
    return grid


def list_tps_image_names(path: Path) -> list[str]:
    return [name for name, (count, _) in _split_specimens(path) if count]


def _convert_pts_coordinates(points: np.ndarray, text: str, path: Path, geometry: ImageGeometry) -> np.ndarray:
    unit = match[1] if (match := _UNIT_LINE.search(text)) else ""
    if unit == "px" or not (unit or geometry.grid.spacing_source):
        return points - 1
    as_lengths = point_units.convert_to_pixels(points, geometry)
    if unit or path.stem.lower().endswith(dicom.SUFFIXES):
        return as_lengths
    return point_units.select_pixel_coordinates(points - 1, as_lengths, geometry, "add a line `unit: px` or `unit: mm`")


def _parse_scale(text: str) -> float | None:
    """A SCALE of 1 is what programs write for an uncalibrated image."""
    scale = tables.parse_number(match[1]) if (match := _SCALE_LINE.search(text)) else 1
    if not 0 < scale < math.inf:
        raise ValueError(f"SCALE={scale:g} is not a positive number; correct or remove it")
    return None if scale == 1 else scale


@functools.lru_cache(maxsize=1)
def _warn_once(path: Path, message: str) -> None:
    logging.getLogger(__name__).warning("%s: %s", path, message)


def _split_specimens(path: Path) -> list[tuple[str, tuple[int, str]]]:
    """Return `(image name, (point count, text))` for each specimen."""
    _, *parts = _SPECIMEN_LINE.split(read_text(path))
    if not parts:
        raise ValueError("no line starts with `LM=`")
    return [
        (match[1].strip() if (match := _IMAGE_LINE.search(text)) else "", (int(count), text))
        for count, text in zip(parts[::2], parts[1::2], strict=True)
    ]


def _parse_points(text: str, count: int) -> np.ndarray:
    check_count(count, MAX_LANDMARKS, "points")
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) != count or {len(line.split()) for line in lines} not in ({2}, {3}):
        raise ValueError(f"expected {count} lines of x y or x y z; got {len(lines)} lines")
    return np.array([[tables.parse_number(cell) for cell in line.split()] for line in lines])
