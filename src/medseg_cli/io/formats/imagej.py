"""ImageJ regions of interest: one `.roi` file, or the ROI Manager's `.zip`. Lines, angles and text are skipped."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import MAX_ANNOTATION_BYTES, MAX_SHAPES, check_count
from medseg_cli.io.formats import exif
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.formats.shapes import Drawing, build_unit_circle

SUFFIXES: tuple[str, ...] = (".roi", ".zip")
_SPLINE_SAMPLES_PER_EDGE = 16


def is_roi_file(path: Path) -> bool:
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return path.suffix.lower() == ".roi"
    with zipfile.ZipFile(path) as archive:
        return bool(_list_roi_members(archive))


def read_annotation(path: Path, geometry: ImageGeometry) -> Annotation:
    """ImageJ shows the pixels as stored, without their EXIF or TIFF orientation."""
    orientation = exif.read_orientation(geometry.source.path) if geometry.source else 1
    if exif.is_transposed(orientation):
        geometry = ImageGeometry(geometry.stem, Grid.from_shape((1, *geometry.grid.shape[::-1])))
    return exif.orient_annotation(_read_rois(path, geometry), orientation, geometry.grid.shape)


def _read_rois(path: Path, geometry: ImageGeometry) -> Annotation:
    """ROIs of one name form one structure. Area coordinates refer to pixel corners, and points to pixel centres."""
    from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

    drawing = Drawing(geometry, None, None)
    for file_stem, data in _read_roi_files(path):
        roi = ImagejRoi.frombytes(data)
        name = roi.name or file_stem
        if roi.roitype.name == "UNKNOWN":
            raise ValueError(f"ROI {name!r} has the unknown type {roi.roitype.value}; draw it as a polygon")
        if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
            continue
        if roi.composite:
            drawing.add_polygon(name, *roi.coordinates(multi=True))
        elif roi.roitype == ROI_TYPE.POINT:
            drawing.add_points(name, np.add(roi.coordinates(), 0.5))
        elif roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
            vertices = np.array(roi.coordinates(), float)
            drawing.add_polygon(name, _fit_spline(vertices) if roi.options & ROI_OPTIONS.SPLINE_FIT else vertices)
        elif roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
            arc_size = np.inf if roi.roitype == ROI_TYPE.OVAL else roi.rounded_rect_arc_size
            drawing.add_polygon(name, _build_rounded_rectangle(roi, arc_size))
    return drawing.to_annotation()


def _list_roi_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    members = (member for member in archive.infolist() if member.filename.lower().endswith(".roi"))
    return [member for member in members if not member.filename.startswith("__MACOSX/")]


def _read_roi_files(path: Path) -> list[tuple[str, bytes]]:
    if path.suffix.lower() == ".roi":
        check_count(path.stat().st_size, MAX_ANNOTATION_BYTES, "bytes")
        return [(path.stem, path.read_bytes())]
    try:
        with zipfile.ZipFile(path) as archive:
            members = _list_roi_members(archive)
            check_count(len(members), MAX_SHAPES, "ROIs")
            check_count(sum(member.file_size for member in members), MAX_ANNOTATION_BYTES, "bytes")
            return [(Path(member.filename).stem, archive.read(member)) for member in members]
    except zipfile.BadZipFile as error:
        raise ValueError(f"the archive is truncated or damaged ({error})") from None


def _build_rounded_rectangle(roi: Any, arc_size: float) -> np.ndarray:
    """Return the vertices of the ROI's bounding box with elliptical corners. An infinite `arc_size` gives an oval."""
    origin, size = np.array([roi.left, roi.top]), np.array([roi.right - roi.left, roi.bottom - roi.top])
    if roi.subpixelrect:
        origin, size = np.array([roi.xd, roi.yd]), np.array([roi.widthd, roi.heightd])
    circle, radii = build_unit_circle(), np.minimum(size, arc_size) / 2
    return origin + size / 2 + np.sign(circle) * (size / 2 - radii) + circle * radii


def _fit_spline(vertices: np.ndarray) -> np.ndarray:
    """Sample the closed cubic spline through `vertices`, parametrised by the square root of chord length."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([vertices, vertices[:1]])
    knots = np.r_[0, np.sqrt(np.linalg.norm(np.diff(closed, axis=0), axis=1)).clip(min=1e-3).cumsum()]
    samples = np.linspace(0, knots[-1], _SPLINE_SAMPLES_PER_EDGE * len(vertices), endpoint=False)
    return CubicSpline(knots, closed, bc_type="periodic")(samples)
