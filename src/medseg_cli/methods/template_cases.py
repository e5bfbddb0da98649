"""Inputs that are also templates. Their annotation replaces the prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from medseg_cli.core.annotation import LabelMap, Landmarks, Template
from medseg_cli.core.image import Image
from medseg_cli.core.result import Result


def apply_template_annotation(result: Result, image: Image, templates: Sequence[Template]) -> Result:
    """If `image` is a template, keep only the predicted structures and landmarks that the template lacks."""
    template = next((template for template in templates if template.image.digest == image.digest), None)
    if template is None:
        return result
    result = _replace_landmarks(_replace_labels(result, template.labels), template.landmarks)
    landmark_confidence = () if result.landmark_confidence is None else result.landmark_confidence
    confidences = np.array([*result.structure_confidence.values(), *landmark_confidence])
    review_reason = result.review_reason if confidences.min() < 1 else None
    return replace(result, confidence=float(confidences.mean()), review_reason=review_reason, is_other_anatomy=False)


def _replace_labels(result: Result, annotated: LabelMap | None) -> Result:
    if not (annotated and (predicted := result.labels)):
        return result
    pixel_indices = {label: np.flatnonzero(annotated.get_mask(label)) for label in annotated.present_ids}
    for label in predicted.present_ids - annotated.names.keys():
        mask = predicted.get_mask(label)
        pixel_indices[label] = np.flatnonzero(mask if predicted.overlap_layers else mask & (annotated.ids == 0))
    return replace(
        result,
        labels=LabelMap.from_pixel_indices(pixel_indices, predicted.ids.shape, predicted.names),
        structure_confidence=result.structure_confidence | dict.fromkeys(annotated.names, 1.0),
        truncated_ids=tuple(label for label in result.truncated_ids if label not in annotated.names),
    )


def _replace_landmarks(result: Result, annotated: Landmarks | None) -> Result:
    if not annotated:
        return result
    assert result.landmarks and result.landmark_confidence is not None and result.landmark_missing is not None
    points = annotated.points[[annotated.names.index(name) for name in result.landmarks.names]]
    is_annotated = np.isfinite(points).all(axis=1)
    return replace(
        result,
        landmarks=Landmarks(result.landmarks.names, np.where(is_annotated[:, None], points, result.landmarks.points)),
        landmark_confidence=np.where(is_annotated, 1.0, result.landmark_confidence),
        landmark_missing=result.landmark_missing & ~is_annotated,
    )
