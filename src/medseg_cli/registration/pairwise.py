"""Pairwise registration of one moving image to a template, through the intermediate images of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import Template
from medseg_cli.core.image import Image
from medseg_cli.core.settings import Settings
from medseg_cli.core.vectors import compute_norms
from medseg_cli.core.warp import Warp
from medseg_cli.encoder.session import require_encoder
from medseg_cli.registration.affine_fit import fit_regularized_affine
from medseg_cli.registration.cohort_refinement import warp_embedding
from medseg_cli.registration.consensus import (
    DisplacementEstimate,
    ImageDescriptors,
    compute_shape_distances,
    fuse_displacements,
    get_intermediate_counts,
)
from medseg_cli.registration.constraints import POINT_SIGMA_FRACTIONS, constrain_to_points
from medseg_cli.registration.embedding_pose import PoseEstimate
from medseg_cli.registration.extrapolation import extrapolate_displacement
from medseg_cli.registration.groupwise import register_groupwise
from medseg_cli.registration.image_pyramid import ImagePyramid
from medseg_cli.registration.initialization import InitializedImage, Initializer
from medseg_cli.registration.model import IntermediateImage, RegistrationModel, RegistrationResult
from medseg_cli.registration.reference_space import ReferenceSpace
from medseg_cli.registration.refinement import WarpedImage, get_refinement_stages

MAX_POSE_ERROR_FRACTION = 0.12  # of `roi_diagonal`: a pose further from the known points is replaced by theirs
CONSTRAINT_SIGMA_FRACTION = 0.05  # of `roi_diagonal`: the error at a known point at which an estimate loses weight
_CACHED_INTERMEDIATE_COUNT = 40


@dataclass(frozen=True, eq=False)
class PointConstraints:
    """Known correspondences, as arrays of shape `(n, ndim)`."""

    reference_points: np.ndarray
    image_points: np.ndarray


class PairwiseRegistration:
    """Registers images independently to `template`, the reference template of `model`. Thread-safe and picklable."""

    def __init__(self, model: RegistrationModel, template: Image, settings: Settings) -> None:
        self._model, self._arguments, learned = model, (model, template, settings), model.embedding_model
        encoder = require_encoder(learned.encoder_name, settings.encoder) if learned else None
        embeddings = (learned.template_overview, learned.template_region) if learned else None
        self._initializer = Initializer(
            model.space, template, settings.pose.mirror, model.symmetry, encoder, embeddings
        )
        self._principal = learned.principal if learned else None
        self._template = self._initializer.initialize_template(self._principal)
        self._describe = lru_cache(_CACHED_INTERMEDIATE_COUNT)(partial(_describe_intermediate, model.space))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    @classmethod
    def from_fixed_image(cls, fixed: Image, settings: Settings) -> Self:
        """Use synthetic deformations of `fixed` as the only intermediate images."""
        return cls(register_groupwise([Template("fixed", fixed)], [], settings).model, fixed, settings)

    def __call__(
        self,
        moving: Image,
        start: Warp | None = None,
        constraints: PointConstraints | None = None,
        pyramid: ImagePyramid | None = None,
    ) -> RegistrationResult:
        """`start`, from template to image indices, replaces the pose search and is fused as one more estimate.

        The result satisfies `constraints`. `pyramid` is that of `moving`, if the caller has one.
        """
        # Discrete optimisation amplifies rounding errors, so every storage order must get the same arithmetic.
        pyramid, space = pyramid or ImagePyramid(moving), self._model.space
        to_canonical, pyramid = pyramid.to_canonical, pyramid.get_canonical_view()
        if constraints:
            constraints = replace(
                constraints, image_points=affine.transform_points(to_canonical, constraints.image_points)
            )
        start_points = start.compose_affine(space.to_template, to_canonical)(space.control_points) if start else None
        pose = self._estimate_pose(moving, pyramid, start_points, constraints)
        initialized = self._initializer.initialize_image(pyramid, pose, self._template, self._principal)
        result = self._register_deformably(initialized, start_points, constraints)
        to_image = np.linalg.inv(to_canonical) @ result.initialization.to_image
        return replace(result, initialization=replace(result.initialization, to_image=to_image))

    def _estimate_pose(
        self, image: Image, pyramid: ImagePyramid, start_points: np.ndarray | None, constraints: PointConstraints | None
    ) -> PoseEstimate:
        initializer, space = self._initializer, self._model.space
        if start_points is not None:
            to_image = fit_regularized_affine(space.control_points, start_points, space.roi_weights, pyramid.grid)
            return initializer.adopt_pose(pyramid, [to_image])
        pose = initializer.estimate_pose(image, pyramid)
        if constraints and np.linalg.norm(np.ptp(constraints.reference_points, axis=0)) > space.roi_diagonal / 4:
            source, target = constraints.reference_points, constraints.image_points
            errors = compute_norms(
                affine.transform_points(np.linalg.inv(pose.initialization.to_image), target) - source
            )
            if errors.mean() > MAX_POSE_ERROR_FRACTION * space.roi_diagonal and len(source) >= space.ndim:
                return initializer.adopt_pose(pyramid, initializer.build_similarity_candidates(pyramid, source, target))
        return pose

    def _register_deformably(
        self, moving: InitializedImage, start_points: np.ndarray | None, constraints: PointConstraints | None
    ) -> RegistrationResult:
        space, learned, initialization = self._model.space, self._model.embedding_model, moving.initialization
        to_reference = np.linalg.inv(initialization.to_image)
        if constraints:
            constraints = replace(
                constraints, image_points=affine.transform_points(to_reference, constraints.image_points)
            )
        estimates = self._collect_estimates(moving, start_points)
        consensus = fuse_displacements([_weight_by_constraints(e, constraints, space) for e in estimates], space)
        field = extrapolate_displacement(consensus, moving.image, initialization, space)
        embedding = moving.project_tokens(learned.discriminant) if learned else None

        def apply_constraints(field: np.ndarray, sigma_fractions: tuple[float, ...]) -> np.ndarray:
            if not constraints:
                return field
            return constrain_to_points(
                field, space, constraints.reference_points, constraints.image_points, sigma_fractions
            )

        field = apply_constraints(field, POINT_SIGMA_FRACTIONS)
        for stage, mean in zip(get_refinement_stages(space, bool(learned)), self._model.cohort_means, strict=True):
            field, residual = WarpedImage(
                moving.image, initialization, field, stage, space, embedding
            ).register_to_mean(mean)
            field = apply_constraints(field, POINT_SIGMA_FRACTIONS[-2:])
        embedding_residual = None
        if learned and embedding:
            embedding_residual = 1 - (warp_embedding(embedding, field, space) * learned.cohort_mean).sum(axis=-1)
        return moving.build_result(replace(consensus, displacement_field=field), residual, embedding_residual)

    def _collect_estimates(
        self, moving: InitializedImage, start_points: np.ndarray | None
    ) -> list[DisplacementEstimate]:
        """Register through the mandatory intermediates, then through the others and the templates nearest in shape."""
        model, space = self._model, self._model.space
        counts = get_intermediate_counts(space.ndim, model.embedding_model is not None)

        def register_via(images: Sequence[IntermediateImage]) -> list[DisplacementEstimate]:
            return [moving.register_via(self._describe(image), image.estimate) for image in images]

        estimates = [moving.direct_estimate, *register_via(model.intermediates[1 : model.mandatory_count])]
        if start_points is not None:
            coordinates = affine.transform_points(np.linalg.inv(moving.initialization.to_image), start_points)
            weight = np.sum([estimate.consensus_weight for estimate in estimates], axis=0) / 2
            estimates.append(DisplacementEstimate(coordinates - space.control_points, weight))
        preliminary = fuse_displacements(estimates, space)
        optional = model.intermediates[model.mandatory_count :]
        for images, count in ((optional, counts.nearest), (model.templates, counts.templates)):
            distances = compute_shape_distances([preliminary], [image.estimate for image in images], space)[0]
            estimates += register_via([images[index] for index in np.argsort(distances)[:count]])
        return estimates


def _describe_intermediate(space: ReferenceSpace, image: IntermediateImage) -> ImageDescriptors:
    return ImageDescriptors(image.pixels, space, image.embedding)


def _weight_by_constraints(
    estimate: DisplacementEstimate, constraints: PointConstraints | None, space: ReferenceSpace
) -> DisplacementEstimate:
    """Reduce the weight of `estimate` around each known point that it misses."""
    if not constraints:
        return estimate
    source, sigma = constraints.reference_points, CONSTRAINT_SIGMA_FRACTION * space.roi_diagonal
    errors = compute_norms(space.build_warp(estimate.displacement_field)(source) - constraints.image_points) / sigma
    weight = estimate.consensus_weight.copy()
    for point, error in zip(source[errors > 0.3], errors[errors > 0.3], strict=True):
        proximity = np.exp(-0.5 * (compute_norms(space.control_points - point) / (3 * sigma)) ** 2)
        weight *= 1 - proximity * error**2 / (error**2 + 0.25)
    return replace(estimate, consensus_weight=weight)
