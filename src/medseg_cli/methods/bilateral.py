"""Radiographs that show a pair, such as both hands. Each side of the image is a separate case."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from medseg_cli.core import affine
from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks, Template
from medseg_cli.core.image import Image
from medseg_cli.core.result import Result
from medseg_cli.core.review import blank_missing_landmarks
from medseg_cli.methods.protocol import Predictor, Priors

IMAGE_SIDES = ("left", "right")
_MAX_OFFSET = 0.25  # of the dividing column from the centre, as a fraction of the width
_OFFSET_WEIGHT = 8.0  # of the squared offset, against a column's relative standard deviation
_SAMPLED_ROW_COUNT = 256


def find_dividing_column(pixels: np.ndarray) -> int:
    """Return the column near the centre along which the intensity varies least, which is a gap in either polarity."""
    height, width = pixels.shape
    deviations = pixels[:: max(1, height // _SAMPLED_ROW_COUNT)].std(axis=0, dtype=np.float32)
    deviations = ndimage.gaussian_filter1d(deviations, width / 100)
    offsets = (np.arange(width) + 0.5) / width - 0.5
    costs = deviations / (np.percentile(deviations, 75) or 1) + _OFFSET_WEIGHT * offsets**2
    return max(1, int(np.where(np.abs(offsets) <= _MAX_OFFSET, costs, np.inf).argmin()))


def crop_image(image: Image, side: str) -> Image:
    """Return one side of a 2D image. An empty `side` selects the whole image."""
    return _crop_columns(image, _get_columns(image, side)) if side and image.grid.ndim == 2 else image


def create_template(name: str, image: Image, annotation: Annotation, side: str) -> Template:
    """Return the template that an annotation on the whole image's grid gives for `side`."""
    labels, landmarks = annotation.labels, annotation.landmarks
    if side:
        columns = _get_columns(image, side)
        image = _crop_columns(image, columns)
        labels = labels and LabelMap.from_layers([layer[:, columns].copy() for layer in labels.layers], labels.names)
        landmarks = _crop_landmarks(landmarks, columns, image)
    return Template(name, image, labels, landmarks if landmarks and np.isfinite(landmarks.points).any() else None)


def restrict_to_side(predictor: Predictor, side: str) -> Predictor:
    """Return a predictor that sees only `side` of an image. Its priors and results are on the whole image's grid."""
    return partial(_predict_side, predictor, side) if side else predictor


def _predict_side(predictor: Predictor, side: str, image: Image, priors: Priors) -> Result:
    columns = _get_columns(image, side)
    cropped = _crop_columns(image, columns)
    hints, guide = (_crop_landmarks(points, columns, cropped) for points in (priors.hints, priors.guide_landmarks))
    result = predictor(cropped, replace(priors, hints=hints, guide_landmarks=guide))
    labels, landmarks, warp = result.labels, result.landmarks, result.image_to_template
    padding = ((0, 0), (columns.start, image.grid.shape[1] - columns.stop))
    offset = np.array([0, columns.start])
    return replace(
        result,
        labels=labels and LabelMap.from_layers([np.pad(layer, padding) for layer in labels.layers], labels.names),
        landmarks=landmarks and Landmarks(landmarks.names, landmarks.points + offset),
        landmark_missing=blank_missing_landmarks(result, cropped.grid.shape).landmark_missing,
        image_to_template=warp and warp.compose_affine(affine.build_matrix(np.eye(2), -offset), np.eye(3)),
    )


def _get_columns(image: Image, side: str) -> slice:
    column = find_dividing_column(image.pixels)
    return slice(0, column) if side == "left" else slice(column, image.grid.shape[1])


def _crop_columns(image: Image, columns: slice) -> Image:
    pixels = np.ascontiguousarray(image.pixels[:, columns])
    orientation = image.orientation.select_image_side("right" if columns.start else "left")
    return Image(pixels, replace(image.grid, shape=pixels.shape), orientation=orientation)


def _crop_landmarks(landmarks: Landmarks | None, columns: slice, cropped: Image) -> Landmarks | None:
    if landmarks is None:
        return None
    points = landmarks.points - np.array([0, columns.start])
    return Landmarks(landmarks.names, points).blank_points(~affine.is_inside(points, cropped.grid.shape))
