"""The EXIF or TIFF orientation, which maps the stored pixels that ImageJ shows to the displayed ones."""

from pathlib import Path

import numpy as np

from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks
from medseg_cli.io.formats import raster, tiff

_INVERSES = {6: 8, 8: 6}  # the other orientations are their own inverses


def read_orientation(path: Path) -> int:
    """Return the Orientation tag, from 1 to 8. It is 1 for a file without one."""
    if not path.name.lower().endswith(raster.SUFFIXES):
        return 1
    return tiff.read_orientation(path) if tiff.is_tiff(path) else raster.read_orientation(path)


def is_transposed(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def invert_orientation(orientation: int) -> int:
    return _INVERSES.get(orientation, orientation)


def orient_annotation(annotation: Annotation, orientation: int, shape: tuple[int, ...]) -> Annotation:
    """Apply `orientation` to the annotation of a 2D image that has `shape` beforehand."""
    axes = [1, 0] if is_transposed(orientation) else [0, 1]
    is_flipped = np.array([orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)])
    labels, landmarks = annotation.labels, annotation.landmarks
    if labels:
        ids, *layers = (
            np.ascontiguousarray(np.flip(array.transpose(axes), tuple(np.flatnonzero(is_flipped).tolist())))
            for array in (labels.ids, *labels.overlap_layers)
        )
        labels = LabelMap(ids, labels.names, tuple(layers))
    if landmarks:
        points = landmarks.points[:, axes]
        landmarks = Landmarks(landmarks.names, np.where(is_flipped, np.take(shape, axes) - 1 - points, points))
    return Annotation(labels, landmarks, numbered=annotation.numbered, unnamed_ids=annotation.unnamed_ids)
