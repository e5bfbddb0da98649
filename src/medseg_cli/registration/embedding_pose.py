"""Pose search with the encoder. Patch matching finds an upright image; the exhaustive search handles the others.

The encoder is not invariant to rotation, reflection or polarity, so competing poses are compared after the image has
been resampled in each of them.
"""

from dataclasses import dataclass, replace

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.image import Grid, Image
from medseg_cli.core.patient import UNKNOWN_ORIENTATION, PatientOrientation
from medseg_cli.core.settings.transfer import Mirror
from medseg_cli.encoder.session import Encoder
from medseg_cli.registration.affine_fit import ENERGY_TOLERANCE
from medseg_cli.registration.embedding import Embedding, choose_patch_shape, embed_image, embed_region
from medseg_cli.registration.image_pyramid import AffineInitialization, ImagePyramid
from medseg_cli.registration.patch_matching import PatchMatcher
from medseg_cli.registration.pose_proposals import suppress_duplicates
from medseg_cli.registration.pose_search import PoseSearch
from medseg_cli.registration.reference_space import ReferenceSpace

MAX_UPRIGHT_DEGREES = 15.0
MAX_DECISIVE_DEGREES = 8.0  # tokens of a more rotated image may match the neighbour of a repeated structure
MAX_PATCH_SIZE_RATIO = 1.3  # within which the whole image's embedding stands for that of its ROI
REGION_MARGIN_FRACTION = 0.06  # of `roi_size`
TIGHT_FIELD_ZOOM = 1.25  # widens the embedded region where the template has no margin, for a spread finger or limb
DECISIVE_ENERGY_RATIO = 1.15  # of the inverted and the 180-degree fit to the upright one
DECISIVE_REFLECTION_RATIO = 1.08  # of the reflected fit to the upright one
ATYPICAL_PENALTY = 0.03  # subtracted from the similarity for inversion, and for a rotation above 45 degrees
# Gains in cosine similarity of the reflected pose over the best other one:
DECISIVE_REFLECTION_GAIN = 0.06  # accepted
MIN_REFLECTION_GAIN = 0.03  # accepted, with a review unless the gradient descriptors' test agrees
SIMILARITY_OFFSET = 0.11  # brings the cosine to the scale of `RegistrationResult.similarity`
SECOND_INSTANCE_RATIO = 0.78  # of the first instance's similarity


@dataclass(frozen=True, eq=False)
class PoseEstimate:
    initialization: AffineInitialization
    similarity: float
    tokens: Embedding | None = None  # in reference coordinates
    review_reason: str | None = None
    orientation: PatientOrientation = UNKNOWN_ORIENTATION  # what the image stated


def embed_template(encoder: Encoder, template: Image, space: ReferenceSpace) -> tuple[Embedding, Embedding]:
    """The embeddings of the whole template and of its ROI, which are one if the ROI fills most of it."""
    overview = embed_image(encoder, template).change_coordinates(space.to_template)
    roi_points = space.control_points[space.roi_weights > 0.5]
    corners = affine.transform_points(
        np.linalg.inv(template.grid.index_to_world @ space.to_template), template.grid.corners
    )
    start = np.maximum(roi_points.min(axis=0) - REGION_MARGIN_FRACTION * space.roi_size, corners.min(axis=0))
    stop = np.minimum(roi_points.max(axis=0) + REGION_MARGIN_FRACTION * space.roi_size, corners.max(axis=0))
    shape = choose_patch_shape(stop - start, 0.6 * abs(np.linalg.det(space.to_template)) ** -0.5)
    scale = shape / (stop - start)
    if overview.patch_size * np.sqrt(scale.prod()) < MAX_PATCH_SIZE_RATIO:
        return overview, overview
    to_patches = affine.build_matrix(np.diag(scale), -start * scale - 0.5)
    region = embed_region(encoder, ImagePyramid(template), AffineInitialization(space.to_template), to_patches, shape)
    return overview, region.change_coordinates(space.to_template)


class EmbeddingPoseSearch:
    """`overview` and `region` are those of `embed_template`."""

    def __init__(
        self, encoder: Encoder, search: PoseSearch, overview: Embedding, region: Embedding, mirror: Mirror
    ) -> None:
        self.encoder, self._search, self._region, self._mirror = encoder, search, region, mirror
        self._space = space = search.fitter.space
        self._zoom = TIGHT_FIELD_ZOOM if np.array_equal(overview.to_patches, region.to_patches) else 1.0
        self._overview_matcher, self._region_matcher = PatchMatcher(space, overview), PatchMatcher(space, region)

    def estimate_pose(self, image: ImagePyramid, overview: Embedding) -> PoseEstimate:
        """`overview` is the embedding of the whole of `image`, in its indices."""
        matcher, targets = self._overview_matcher, overview.patch_centres.reshape(-1, 2)
        similarities = matcher.compute_similarities(overview)
        # Among repeated structures RANSAC may settle on a neighbour, so the template's own layout competes with it.
        centred = matcher.refine_pose(similarities, targets, image.grid, self._search.align_centres(image.grid))
        match = max(matcher.search_pose(similarities, targets, image.grid), centred, key=lambda m: m.similarity)
        upright, similarity = AffineInitialization(match.to_image), match.similarity
        alternatives, passes_reflection_test = self._propose_alternatives(image, upright)
        candidates = suppress_duplicates([upright, *alternatives], self._space, 1 + len(alternatives))
        if len(candidates) == 1:
            estimate = self.evaluate_pose(image, upright, overview)
        else:
            estimate = self._select_pose(image, candidates, passes_reflection_test)
            similarity = max(similarity, 0.9 * (estimate.similarity - SIMILARITY_OFFSET))
        to_image = estimate.initialization.to_image
        if self._has_second_instance(overview, image.grid, to_image, similarity):
            return replace(estimate, review_reason="it shows the anatomy twice; use --bilateral for a case per side")
        return estimate

    def evaluate_pose(
        self, image: ImagePyramid, initialization: AffineInitialization, overview: Embedding | None = None
    ) -> PoseEstimate:
        """Embed the ROI in the pose `initialization`, unless `overview` serves for it, and refine the pose."""
        embedding = overview
        if embedding is None or not self._is_like_region(embedding, initialization, image.grid):
            shape = self._region.values.shape[:2]
            zoom = affine.build_matrix(np.eye(2) / self._zoom, np.subtract(shape, 1) / 2 * (1 - 1 / self._zoom))
            embedding = embed_region(self.encoder, image, initialization, zoom @ self._region.to_patches, shape)
        similarities, targets = (
            self._region_matcher.compute_similarities(embedding),
            embedding.patch_centres.reshape(-1, 2),
        )
        similarities *= affine.is_inside(targets, image.grid.shape)
        match = self._region_matcher.refine_pose(similarities, targets, image.grid, initialization.to_image)
        return PoseEstimate(
            replace(initialization, to_image=match.to_image),
            match.similarity + SIMILARITY_OFFSET,
            embedding.change_coordinates(match.to_image),
        )

    def _is_like_region(self, overview: Embedding, initialization: AffineInitialization, grid: Grid) -> bool:
        pose = self._search.compute_pose(initialization, grid)
        ratio = overview.change_coordinates(initialization.to_image).patch_size / self._region.patch_size
        is_upright = abs(pose.rotation_degrees) < MAX_UPRIGHT_DEGREES and not (pose.mirrored or pose.inverted)
        return is_upright and 1 / MAX_PATCH_SIZE_RATIO < ratio < MAX_PATCH_SIZE_RATIO

    def _propose_alternatives(
        self, image: ImagePyramid, upright: AffineInitialization
    ) -> tuple[list[AffineInitialization], bool]:
        """The other poses that gradient descriptors find plausible, and whether they accept a reflected one."""
        search, fitter = self._search, self._search.fitter
        fit = fitter.fit_once(image, upright)
        start, energy = fit.initialization, fit.energy + ENERGY_TOLERANCE
        baselines = replace(start, inverted=True), fitter.flip_axes(start, (0, 1))
        is_upright = abs(search.compute_pose(upright, image.grid).rotation_degrees) < MAX_DECISIVE_DEGREES
        is_decisive = is_upright and all(
            fitter.fit_once(image, pose).energy > DECISIVE_ENERGY_RATIO * energy for pose in baselines
        )
        flipped = fitter.fit_twice(image, fitter.flip_axes(start)) if search.allow_reflection else None
        if is_decisive and not (flipped and flipped.energy < DECISIVE_REFLECTION_RATIO * energy):
            return [], False
        best = search.search_poses(image, search.allow_reflection)
        if not search.compute_pose(best.initialization, image.grid).mirrored:
            alternatives = [flipped] if flipped and flipped.energy < min(best.energy, fit.energy) else []
            return [alternative.initialization for alternative in (best, *alternatives)], False
        unreflected = search.search_poses(image, allow_reflection=False)
        is_accepted = search.reflection_test.accept_reflection(image, best, unreflected)
        return [best.initialization, unreflected.initialization], is_accepted

    def _select_pose(
        self, image: ImagePyramid, candidates: list[AffineInitialization], passes_reflection_test: bool
    ) -> PoseEstimate:
        ranked = []
        for candidate in candidates:
            estimate, pose = self.evaluate_pose(image, candidate), self._search.compute_pose(candidate, image.grid)
            penalty = ATYPICAL_PENALTY * (pose.inverted + (abs(pose.rotation_degrees) > 45))
            ranked.append((estimate.similarity - penalty, pose.mirrored, estimate))
        ranked.sort(key=lambda entry: -entry[0])
        best_score, is_mirrored, best = ranked[0]
        score, _, unreflected = next(entry for entry in ranked if not entry[1])
        gain = best_score - score
        if not is_mirrored or self._mirror == "allow" or gain >= DECISIVE_REFLECTION_GAIN or passes_reflection_test:
            return best
        if gain < MIN_REFLECTION_GAIN:
            return unreflected
        return replace(best, review_reason="it was mirrored on weak evidence; check left and right")

    def _has_second_instance(self, overview: Embedding, grid: Grid, to_image: np.ndarray, similarity: float) -> bool:
        """Whether the template also matches, at a like scale, beyond its own field of view at `to_image`.

        A match within it, such as the next metacarpal or the other hip of a pelvis, is in the template too.
        """
        space, matcher, targets = self._space, self._overview_matcher, overview.patch_centres.reshape(-1, 2)
        to_template = space.to_template @ np.linalg.inv(to_image)

        def is_beyond_template(points: np.ndarray) -> np.ndarray:
            return ~affine.is_inside(affine.transform_points(to_template, points), self._search.template_grid.shape)

        is_outside = is_beyond_template(targets)
        if is_outside.mean() < 0.3:
            return False
        similarities = matcher.compute_similarities(overview) * is_outside
        roi_points = space.control_points[::2, ::2][space.roi_weights[::2, ::2] > 0.9]
        for reflected in (False, True):
            match = matcher.search_pose(similarities, targets, grid, reflected=reflected)
            points = affine.transform_points(match.to_image, roi_points)
            is_separate = np.mean(affine.is_inside(points, grid.shape) * is_beyond_template(points)) > 0.7
            has_like_area = 0.4 < abs(np.linalg.det(match.to_image) / np.linalg.det(to_image)) < 2.5
            if is_separate and has_like_area and match.similarity > SECOND_INSTANCE_RATIO * similarity:
                return True
        return False
