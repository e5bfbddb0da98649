"""One ROI set per case, for ImageJ's ROI Manager."""

import io
import re
import zipfile
from collections.abc import Iterator

import numpy as np
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi
from skimage.measure import find_contours

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.exports.case import ExportCase
from medseg_cli.exports.registry import Files
from medseg_cli.io.formats import exif, outlines, raster

_MOVE_TO, _LINE_TO, _CLOSE = 0, 1, 4  # java.awt.geom.PathIterator


def encode_case(case: ExportCase) -> Files:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for roi in _build_rois(_convert_to_stored_pixels(case)):
            member_stem = re.sub(r"[/\\:]", "_", roi.name)  # the ROI Manager lists this name
            while f"{member_stem}.roi" in archive.NameToInfo:
                member_stem += "_"
            archive.writestr(zipfile.ZipInfo(f"{member_stem}.roi"), roi.tobytes(), zipfile.ZIP_DEFLATED)
    return {f"{case.case_id}.zip": buffer.getvalue()}


def _convert_to_stored_pixels(case: ExportCase) -> Annotation:
    """ImageJ does not apply the EXIF or TIFF orientation, which only the input file states."""
    if not case.source or (case.source.path.suffix.lower() == ".png" and not case.source.path.exists()):
        return case.annotation
    with wrap_read_errors(case.source.path, "the image of the ROIs"):
        orientation = exif.invert_orientation(exif.read_orientation(case.source.path))
    return exif.orient_annotation(case.annotation, orientation, case.geometry.grid.shape)


def _build_rois(annotation: Annotation) -> Iterator[ImagejRoi]:
    if labels := annotation.labels:
        for label, mask, origin in outlines.iter_cropped_masks(labels):
            roi = _build_area_roi([polygon + origin[::-1] for polygon in _trace_pixel_edges(mask)])
            roi.name, roi.stroke_color = labels.names[label], b"\xff" + raster.get_palette_colour(label)
            yield roi
    if landmarks := annotation.landmarks:
        for name, point in zip(landmarks.names, landmarks.points, strict=True):
            if np.isfinite(point).all():
                roi = ImagejRoi.frompoints([point[::-1].astype(float)], name=name)
                roi.roitype, roi.options = ROI_TYPE.POINT, ROI_OPTIONS.SUB_PIXEL_RESOLUTION
                yield roi


def _build_area_roi(polygons: list[np.ndarray]) -> ImagejRoi:
    """Several polygons form a composite ROI, which ImageJ fills by the even-odd rule."""
    if len(polygons) == 1:
        roi = ImagejRoi.frompoints(polygons[0])
        roi.roitype = ROI_TYPE.TRACED
    else:
        path = []
        for first, *others in (polygon.tolist() for polygon in polygons):
            path += [_MOVE_TO, *first, *(value for vertex in others for value in (_LINE_TO, *vertex)), _CLOSE]
        roi = ImagejRoi(roitype=ROI_TYPE.RECT, multi_coordinates=np.array(path, np.float32), shape_roi_size=len(path))
    vertices = np.vstack(polygons)
    roi.left, roi.top = vertices.min(axis=0).tolist()
    roi.right, roi.bottom = vertices.max(axis=0).tolist()
    return roi


def _trace_pixel_edges(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield polygons of x, y pixel corners, which cover the same pixels under any rasterisation rule."""
    for midpoints in find_contours(np.pad(mask, 1), 0.5):
        start, end = midpoints[:-1], midpoints[1:]
        is_corner = (start != end).all(axis=1)
        yield (np.where(start % 1, start, end)[is_corner, ::-1] - 0.5).astype(int)
