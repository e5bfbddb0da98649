"""The step with which pairwise and groupwise registration start: pose search and direct registration."""

from dataclasses import dataclass, replace

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.image import Image
from medseg_cli.core.result import Pose
from medseg_cli.core.settings.transfer import Mirror
from medseg_cli.encoder.session import Encoder
from medseg_cli.registration.affine_fit import AffineFit
from medseg_cli.registration.consensus import (
    DisplacementEstimate,
    ImageDescriptors,
    propagate_displacement,
    register_bidirectional,
)
from medseg_cli.registration.embedding import Embedding, embed_image
from medseg_cli.registration.embedding_pose import EmbeddingPoseSearch, PoseEstimate
from medseg_cli.registration.image_pyramid import AffineInitialization, ImagePyramid
from medseg_cli.registration.model import RegistrationResult
from medseg_cli.registration.pose_search import PoseSearch, build_polarities
from medseg_cli.registration.projection import Projection
from medseg_cli.registration.reference_space import ReferenceSpace
from medseg_cli.registration.side import SideResolver, resolve_volume_side
from medseg_cli.registration.symmetry import Symmetry

TEMPLATE_WEIGHT = 2.0  # the consensus weight of a template; other intermediate images have at most 1
MAX_SIMILARITY = 2.0


@dataclass(frozen=True, eq=False)
class InitializedImage:
    """An image after affine registration."""

    space: ReferenceSpace
    image: ImagePyramid
    pose_estimate: PoseEstimate
    pose: Pose
    descriptors: ImageDescriptors
    direct_estimate: DisplacementEstimate  # from the reference template, without an intermediate image

    @property
    def initialization(self) -> AffineInitialization:
        return self.pose_estimate.initialization

    def register_via(self, descriptors: ImageDescriptors, estimate: DisplacementEstimate) -> DisplacementEstimate:
        """Estimate this image's displacement through an intermediate image with `descriptors` and `estimate`."""
        forward, backward = register_bidirectional(descriptors, self.descriptors, self.space)
        return propagate_displacement(estimate, forward, backward, self.space)

    def project_tokens(self, projection: Projection | None) -> Embedding | None:
        return _project_tokens(self.pose_estimate, projection)

    def build_result(
        self, estimate: DisplacementEstimate, residual: np.ndarray, embedding_residual: np.ndarray | None
    ) -> RegistrationResult:
        return RegistrationResult(
            self.space,
            self.initialization,
            self.pose,
            estimate.displacement_field,
            estimate.consensus_weight,
            residual,
            self.pose_estimate.similarity,
            embedding_residual,
            self.pose_estimate.review_reason,
            self.pose_estimate.orientation,
        )


class Initializer:
    """Initializes images against the reference template. With an `encoder`, `embeddings` is from `embed_template`."""

    def __init__(
        self,
        space: ReferenceSpace,
        template: Image,
        mirror: Mirror,
        symmetry: Symmetry,
        encoder: Encoder | None = None,
        embeddings: tuple[Embedding, Embedding] | None = None,
    ) -> None:
        self.space, self._template = space, ImagePyramid(template)
        self._search = PoseSearch(space, self._template, mirror)
        self._embedding_search = (
            encoder and embeddings and EmbeddingPoseSearch(encoder, self._search, *embeddings, mirror)
        )
        tokens = embeddings[1] if embeddings else None
        self._laterality = template.orientation.laterality
        self._side_resolver = SideResolver(self._search, template.orientation, symmetry, self._evaluate_pose)
        identity = AffineInitialization(space.to_template)
        self.template_pose = PoseEstimate(identity, MAX_SIMILARITY, tokens, orientation=template.orientation)

    def estimate_pose(self, image: Image, pyramid: ImagePyramid) -> PoseEstimate:
        """Search all poses. `pyramid` holds `image`, in the axis order that the result refers to."""
        if self.space.ndim == 3:
            lateralities = self._laterality, image.orientation.laterality
            fit, reason = resolve_volume_side(self._search, pyramid, lateralities)
            estimate = replace(self._measure_fit(pyramid, fit), review_reason=reason)
        else:
            if search := self._embedding_search:
                to_image = pyramid.grid.get_index_transform(image.grid)
                estimate = search.estimate_pose(
                    pyramid, embed_image(search.encoder, image).change_coordinates(to_image)
                )
            else:
                estimate = self._measure_fit(pyramid, self._search.fit_image(pyramid))
            estimate = self._side_resolver.resolve_side(pyramid, image.orientation, estimate)
        return replace(estimate, orientation=image.orientation)

    def adopt_pose(self, pyramid: ImagePyramid, candidates: list[np.ndarray]) -> PoseEstimate:
        """The best of the affine maps `candidates`, in the better polarity."""
        fit = self._search.rank_candidates(
            pyramid, [pose for matrix in candidates for pose in build_polarities(matrix)]
        )[0]
        if self._embedding_search:
            return self._embedding_search.evaluate_pose(pyramid, fit.initialization)
        return self._measure_fit(pyramid, fit)

    def _evaluate_pose(self, pyramid: ImagePyramid, initialization: AffineInitialization) -> PoseEstimate:
        if self._embedding_search:
            return self._embedding_search.evaluate_pose(pyramid, initialization)
        return self._measure_fit(pyramid, self._search.fitter.fit_once(pyramid, initialization))

    def _measure_fit(self, pyramid: ImagePyramid, fit: AffineFit) -> PoseEstimate:
        return PoseEstimate(fit.initialization, self._search.fitter.compute_relative_margin(pyramid, fit))

    def build_similarity_candidates(
        self, pyramid: ImagePyramid, source: np.ndarray, target: np.ndarray
    ) -> list[np.ndarray]:
        """Similarity transforms from the reference coordinates `source` to the image indices `target`."""
        grid, ndim = pyramid.grid, self.space.ndim
        world_points = affine.transform_points(grid.index_to_world, target)
        signs = (1.0, -1.0) if self._search.allow_reflection else (1.0,)
        flips = [affine.build_matrix(np.diag([1.0] * (ndim - 1) + [sign])) for sign in signs]
        to_world = [affine.fit_similarity(affine.transform_points(flip, source), world_points) @ flip for flip in flips]
        return [np.linalg.inv(grid.index_to_world) @ matrix for matrix in to_world]

    def initialize_template(self, projection: Projection | None) -> InitializedImage:
        estimate = DisplacementEstimate.from_identity(self.space, TEMPLATE_WEIGHT)
        return self._describe_image(self._template, self.template_pose, projection, estimate)

    def initialize_image(
        self, image: ImagePyramid, pose: PoseEstimate, template: InitializedImage, projection: Projection | None
    ) -> InitializedImage:
        """Without an encoder, the similarity is the fit's relative margin plus an inverse consistency term."""
        member = self._describe_image(image, pose, projection, template.direct_estimate)
        estimate = member.register_via(template.descriptors, template.direct_estimate)
        if not pose.tokens:
            consistency = (self.space.compute_roi_mean(estimate.consensus_weight) / TEMPLATE_WEIGHT) ** 0.5
            pose = replace(pose, similarity=pose.similarity + consistency)
        return replace(member, pose_estimate=pose, direct_estimate=estimate)

    def _describe_image(
        self, image: ImagePyramid, pose: PoseEstimate, projection: Projection | None, estimate: DisplacementEstimate
    ) -> InitializedImage:
        descriptors = ImageDescriptors.from_image(
            image, pose.initialization, self.space, _project_tokens(pose, projection)
        )
        decomposition = self._search.compute_pose(pose.initialization, image.grid)
        return InitializedImage(self.space, image, pose, decomposition, descriptors, estimate)


def _project_tokens(pose: PoseEstimate, projection: Projection | None) -> Embedding | None:
    return projection.project_to_unit_vectors(pose.tokens) if projection and pose.tokens else None
