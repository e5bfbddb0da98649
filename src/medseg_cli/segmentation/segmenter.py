"""Prediction of labels and landmarks for one image from a trained atlas."""

from dataclasses import dataclass, replace

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import LabelMap, Landmarks
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Image
from medseg_cli.core.result import Result
from medseg_cli.core.settings import Settings
from medseg_cli.core.warp import Warp
from medseg_cli.registration.image_pyramid import ImagePyramid
from medseg_cli.registration.model import MIN_SIMILARITY, RegistrationResult
from medseg_cli.registration.pairwise import PairwiseRegistration, PointConstraints
from medseg_cli.segmentation import confidence
from medseg_cli.segmentation.labelling import Labeller
from medseg_cli.segmentation.layers import split_templates
from medseg_cli.segmentation.model import Atlas


@dataclass(frozen=True, eq=False)
class Evidence:
    """The values from which a result's confidences were computed."""

    structures: dict[int, np.ndarray]  # by id
    landmarks: np.ndarray | None  # one row per landmark


class Segmenter:
    """A result depends only on the atlas, the settings and the arguments of the call. Thread-safe."""

    def __init__(self, atlas: Atlas, settings: Settings) -> None:
        self.atlas, self._has_embedding = atlas, atlas.registration_model.embedding_model is not None
        self._register = PairwiseRegistration(atlas.registration_model, atlas.templates[0].image, settings)
        self._labellers = [
            Labeller(templates, atlas.registrations, model, settings.transfer.optimiser)
            for templates, model in zip(split_templates(atlas.templates), atlas.label_models, strict=True)
        ]
        weights = [labeller.inversion_weights for labeller in self._labellers]
        self._inversion_weights = np.max(weights, axis=0) if weights else None

    def __call__(self, image: Image, start: Warp | None = None, hints: Landmarks | None = None) -> Result:
        """`start`, from the reference template's indices to the image's, initialises the registration.

        The result passes through `hints`, known positions of any of the atlas's landmarks. Without either, a training
        image reuses its groupwise registration.
        """
        return self.predict_with_evidence(image, start, hints)[0]

    def predict_with_evidence(
        self, image: Image, start: Warp | None = None, hints: Landmarks | None = None
    ) -> tuple[Result, Evidence]:
        atlas, pyramid, known_points = self.atlas, ImagePyramid(image), self._order_hints(hints)
        is_guided = start or known_points is not None
        index = atlas.digests.index(image.digest) if not is_guided and image.digest in atlas.digests else None
        if index is not None and atlas.registrations[index].orientation != image.orientation:
            index = None
        if index is None:
            registration = self._register(image, start, self._build_constraints(known_points), pyramid)
        else:
            registration = atlas.registrations[index]
        to_reference = registration.reference_to_image.inverse(self._inversion_weights)
        result = Result(
            0.0,
            confidence.get_review_reason(registration, atlas.disputed_names),
            image_to_template=to_reference.compose_affine(np.eye(image.grid.ndim + 1), registration.space.to_template),
            pose=registration.pose,
            is_other_anatomy=registration.similarity < MIN_SIMILARITY,
        )
        result, structure_evidence = self._add_labels(result, pyramid, registration, to_reference)
        result, landmark_evidence = self._add_landmarks(result, pyramid, registration, index, known_points)
        confidences = list(result.structure_confidence.values())
        if result.landmark_confidence is not None and result.landmark_missing is not None:
            confidences += result.landmark_confidence[~result.landmark_missing].tolist()
        result = replace(result, confidence=confidence.compute_case_confidence(confidences, registration.similarity))
        return result, Evidence(structure_evidence, landmark_evidence)

    def _add_labels(
        self, result: Result, image: ImagePyramid, registration: RegistrationResult, to_reference: Warp
    ) -> tuple[Result, dict[int, np.ndarray]]:
        if not (layers := [labeller(image, registration, to_reference) for labeller in self._labellers]):
            return result, {}
        names = dict(sorted(item for layer in layers for item in layer.labels.names.items()))
        dtype = np.result_type(*(layer.labels.ids for layer in layers))
        evidence = dict(sorted((item for layer in layers for item in layer.evidence.items()), key=lambda item: item[0]))
        scores = confidence.compute_structure_confidence(np.array(list(evidence.values())), self._has_embedding)
        return replace(
            result,
            labels=LabelMap.from_layers([layer.labels.ids.astype(dtype, copy=False) for layer in layers], names),
            structure_confidence=dict(zip(evidence, scores.tolist(), strict=True)),
            truncated_ids=tuple(sorted(label for layer in layers for label in layer.truncated_ids)),
        ), evidence

    def _add_landmarks(
        self,
        result: Result,
        image: ImagePyramid,
        registration: RegistrationResult,
        training_index: int | None,
        known_points: np.ndarray | None,
    ) -> tuple[Result, np.ndarray | None]:
        if not (refiner := self.atlas.landmark_refiner):
            return result, None
        points, evidence = refiner.refine_landmarks(image, registration, training_index)
        scores = confidence.compute_landmark_confidence(evidence, self._has_embedding)
        missing = refiner.find_missing_landmarks(points, evidence, scores, registration, image.grid)
        if known_points is not None:
            is_known = np.isfinite(known_points[:, 0])
            points, scores = np.where(is_known[:, None], known_points, points), np.where(is_known, 1.0, scores)
            missing = np.where(is_known, ~affine.is_inside(points, image.grid.shape), missing)
        landmarks, scores = Landmarks(refiner.names, points), np.where(missing, 0, scores)
        return replace(result, landmarks=landmarks, landmark_confidence=scores, landmark_missing=missing), evidence

    def _order_hints(self, hints: Landmarks | None) -> np.ndarray | None:
        """One row per landmark of the atlas, NaN where `hints` has none. None if `hints` has no position at all."""
        if hints is None or np.isnan(hints.points).all():
            return None
        names = self.atlas.landmark_refiner.names if self.atlas.landmark_refiner else ()
        points = dict(zip(hints.names, hints.points, strict=True))
        if points.keys().isdisjoint(names):
            raise InputError(f"no hint ({hints.names[0]}, ...) is named as a landmark of the atlas; use the same names")
        return np.array([points.get(name, np.full(hints.points.shape[1], np.nan)) for name in names])

    def _build_constraints(self, known_points: np.ndarray | None) -> PointConstraints | None:
        if known_points is None or not (refiner := self.atlas.landmark_refiner):
            return None
        is_known = np.isfinite(known_points + refiner.coordinates).all(axis=1)
        return PointConstraints(refiner.coordinates[is_known], known_points[is_known]) if is_known.any() else None
