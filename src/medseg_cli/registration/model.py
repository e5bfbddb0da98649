"""The result of any registration, and the model that groupwise registration fits for later pairwise ones."""

from dataclasses import dataclass

import numpy as np

from medseg_cli.core.patient import UNKNOWN_ORIENTATION, PatientOrientation
from medseg_cli.core.result import Pose
from medseg_cli.core.warp import Warp
from medseg_cli.registration.consensus import DisplacementEstimate
from medseg_cli.registration.embedding import Embedding
from medseg_cli.registration.image_pyramid import AffineInitialization
from medseg_cli.registration.projection import Projection
from medseg_cli.registration.reference_space import ReferenceSpace
from medseg_cli.registration.symmetry import Symmetry

MIN_SIMILARITY = 0.45  # an image with a lower `similarity` is taken to show other anatomy


@dataclass(frozen=True, eq=False)
class RegistrationResult:
    """The map from `space` to one image: `displacement_field`, then `initialization`. Arrays are per control point."""

    space: ReferenceSpace
    initialization: AffineInitialization
    pose: Pose
    displacement_field: np.ndarray  # in reference pixels
    consensus_weight: np.ndarray  # the agreement between the indirect registrations
    residual: np.ndarray  # the descriptor distance from the cohort mean
    similarity: float  # to the reference template, from about 0 to 2
    embedding_residual: np.ndarray | None = None  # the cosine distance from the cohort's mean embedding
    review_reason: str | None = None  # an ambiguity of the pose
    orientation: PatientOrientation = UNKNOWN_ORIENTATION  # what the image stated, on which the pose depends

    @property
    def reference_to_image(self) -> Warp:
        warp = self.space.build_warp(self.displacement_field)
        return warp.compose_affine(np.eye(self.space.ndim + 1), self.initialization.to_image)

    @property
    def template_to_image(self) -> Warp:
        """From the indices of the first template, the fixed image, to those of the moving image."""
        to_reference = np.linalg.inv(self.space.to_template)
        return self.reference_to_image.compose_affine(to_reference, np.eye(self.space.ndim + 1))

    @property
    def mean_consensus_weight(self) -> float:
        return self.space.compute_roi_mean(self.consensus_weight)

    @property
    def mean_residual(self) -> float:
        return self.space.compute_roi_mean(self.residual)


@dataclass(frozen=True, eq=False)
class IntermediateImage:
    """An image with a known displacement field, through which other images are registered indirectly."""

    pixels: np.ndarray  # float16, resampled into the reference space by the affine initialization
    estimate: DisplacementEstimate
    embedding: Embedding | None = None  # projected, in the same coordinates


@dataclass(frozen=True, eq=False)
class CohortMean:
    """The mean descriptors of the warped cohort at one refinement stage."""

    descriptor_pyramid: list[np.ndarray]
    control_points: np.ndarray  # the positions of the space's control points in the mean


@dataclass(frozen=True, eq=False)
class EmbeddingModel:
    """What registration has learned from the encoder's tokens. Embeddings are in reference coordinates."""

    encoder_name: str
    template_overview: Embedding  # the tokens of the whole reference template
    template_region: Embedding  # those of its ROI, on the patch grid that other images are resampled to
    principal: Projection  # for the consensus
    discriminant: Projection  # for the refinement
    cohort_mean: np.ndarray  # per control point: the mean direction of `discriminant`'s output


@dataclass(frozen=True, eq=False)
class RegistrationModel:
    space: ReferenceSpace
    intermediates: list[IntermediateImage]  # the first is the first template
    mandatory_count: int  # the leading intermediates that are used for every image
    cohort_means: list[CohortMean]  # per refinement stage
    templates: tuple[IntermediateImage, ...] = ()  # besides the reference template
    embedding_model: EmbeddingModel | None = None  # None for a model of gradient descriptors alone
    symmetry: Symmetry = "unknown"
