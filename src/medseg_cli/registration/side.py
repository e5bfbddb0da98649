"""Deciding between a pose and its mirror image, from what the files state and from the content.

A wrong decision swaps left and right, and the deformable registration does not notice.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from medseg_cli.core.patient import PatientOrientation, predict_axis_map
from medseg_cli.registration.affine_fit import ENERGY_TOLERANCE, AffineFit
from medseg_cli.registration.embedding_pose import PoseEstimate
from medseg_cli.registration.image_pyramid import AffineInitialization, ImagePyramid
from medseg_cli.registration.pose_search import PoseSearch
from medseg_cli.registration.reflection import CONSISTENCY_EXPONENT
from medseg_cli.registration.symmetry import Symmetry

# The evidence for a pose over its mirror image: the log ratio of the fits' energies, plus these terms.
TOKEN_WEIGHT = 4.0  # of the gain in token similarity
ASYMMETRY_WEIGHT = 0.15  # of the correlation between the asymmetries of the image and of a lateralised template
MIN_EVIDENCE = 0.03  # contradicts a statement or the usual display; chests give 0.1 to 0.2 for their true side
DECISIVE_EVIDENCE = 0.12  # needs no other support; a symmetric anatomy seldom gives more by chance
MAX_UPRIGHT_DEGREES = 45.0
# The evidence for a reflected volume: the ratio of the fits' costs, times that of their inverse consistencies.
MIN_VOLUME_EVIDENCE = 1.2  # gives a review
DECISIVE_VOLUME_EVIDENCE = 1.55  # hippocampi of the other side give over 2; symmetric skulls up to 1.3

_CONTRADICTS_DISPLAY = "it looks like a mirror image; check left and right"
_CONTRADICTS_HEADER = "its content contradicts its stated orientation or side; check left and right"
_IS_AMBIGUOUS = "neither its header nor its content tells left from right; check the sides"

type PoseEvaluator = Callable[[ImagePyramid, AffineInitialization], PoseEstimate]


class SideResolver:
    """`evaluate_pose` refines a pose, and gives its token similarity if there is an encoder."""

    def __init__(
        self, search: PoseSearch, template: PatientOrientation, symmetry: Symmetry, evaluate_pose: PoseEvaluator
    ) -> None:
        self._search, self._evaluate_pose, self._is_lateralised = search, evaluate_pose, symmetry == "lateralised"
        has_both_sides = symmetry in ("paired", "lateralised")
        # A film of both sides may be tagged with the side of interest.
        self._template = replace(template, laterality="") if has_both_sides else template
        self._is_symmetric = has_both_sides or (search.is_template_symmetric and search.mirror != "allow")
        self._may_have_both_sides = self._is_symmetric and symmetry == "unknown"

    def resolve_side(self, image: ImagePyramid, stated: PatientOrientation, estimate: PoseEstimate) -> PoseEstimate:
        """Return `estimate` or its mirror image, with a reason for review unless the sources of evidence agree."""
        search = self._search
        expects_flip = self._compare_with_statements(image, stated, estimate.initialization)
        pose = search.compute_pose(estimate.initialization, image.grid)
        if expects_flip is None and search.mirror == "allow":
            return estimate
        is_unexplained = expects_flip is None and abs(pose.rotation_degrees) > MAX_UPRIGHT_DEGREES
        flipped, reason = None, None
        if self._is_lateralised:
            flipped, reason = self._resolve_lateralised(image, estimate, expects_flip, is_unexplained)
        elif self._is_symmetric:  # the content cannot tell the sides apart
            flipped = self._compare_with_flip(image, estimate)[0] if expects_flip else None
            is_other_side = {self._template.laterality, stated.laterality} == {"left", "right"}
            reason = _IS_AMBIGUOUS if is_unexplained or (is_other_side and self._may_have_both_sides) else None
        elif expects_flip or is_unexplained:
            flipped, evidence = self._compare_with_flip(image, estimate)
            if evidence < -DECISIVE_EVIDENCE:  # the other side of a pair, unless both files state everything
                is_complete = all(item.axes and item.laterality for item in (self._template, stated))
                flipped, reason = None, _CONTRADICTS_HEADER if expects_flip and is_complete else None
            elif is_unexplained:
                flipped, reason = None, _IS_AMBIGUOUS
            elif evidence < -MIN_EVIDENCE:
                reason = _CONTRADICTS_HEADER
        if flipped and search.mirror == "never":
            flipped, reason = None, _CONTRADICTS_DISPLAY
        return replace(flipped or estimate, review_reason=estimate.review_reason or reason)

    def _resolve_lateralised(
        self, image: ImagePyramid, estimate: PoseEstimate, expects_flip: bool | None, is_unexplained: bool
    ) -> tuple[PoseEstimate | None, str | None]:
        """Return the mirror image if it is right. An upright one is only flagged, because it may be situs inversus."""
        flipped, evidence = self._compare_with_flip(image, estimate, is_optional=not (expects_flip or is_unexplained))
        if is_unexplained:
            return flipped if evidence > 0 else None, _IS_AMBIGUOUS if abs(evidence) < DECISIVE_EVIDENCE else None
        if expects_flip:
            return flipped, _CONTRADICTS_HEADER if evidence < -MIN_EVIDENCE else None
        reason = _CONTRADICTS_DISPLAY if expects_flip is None else _CONTRADICTS_HEADER
        return None, reason if evidence > MIN_EVIDENCE else None

    def _compare_with_statements(
        self, image: ImagePyramid, stated: PatientOrientation, initialization: AffineInitialization
    ) -> bool | None:
        """Whether the statements imply the mirror image of the pose. None if they imply neither that nor the pose."""
        if (axis_map := predict_axis_map(self._template, stated)) is None:
            return None
        linear = initialization.to_image[:2, :2] * image.grid.spacing[:, None]
        expects_flip = bool(np.linalg.det(axis_map) * np.linalg.det(linear) < 0)
        left, _, right = np.linalg.svd(linear * (1, -1 if expects_flip else 1))
        cosine = np.trace(axis_map.T @ left @ right) / 2
        return expects_flip if cosine > np.cos(np.radians(MAX_UPRIGHT_DEGREES)) else None

    def _compare_with_flip(
        self, image: ImagePyramid, estimate: PoseEstimate, *, is_optional: bool = False
    ) -> tuple[PoseEstimate, float]:
        """Return the mirror image and the evidence for it. If `is_optional`, a clearly worse one is not refined."""
        fitter = self._search.fitter
        fit = fitter.fit_twice(image, estimate.initialization)
        flipped_fit = fitter.fit_twice(image, fitter.flip_axes(fit.initialization))
        evidence = float(np.log((fit.energy + ENERGY_TOLERANCE) / (flipped_fit.energy + ENERGY_TOLERANCE)))
        if self._is_lateralised:
            asymmetry = fitter.compute_difference(image, flipped_fit.initialization, fit.initialization)
            norm = np.linalg.norm(asymmetry) * np.linalg.norm(self._template_asymmetry)
            evidence += ASYMMETRY_WEIGHT * float((asymmetry * self._template_asymmetry).sum() / (norm or 1))
        if is_optional and evidence < -MIN_EVIDENCE:
            return estimate, evidence
        flipped = self._evaluate_pose(image, flipped_fit.initialization)
        if flipped.tokens:
            evidence += TOKEN_WEIGHT * (flipped.similarity - self._evaluate_pose(image, fit.initialization).similarity)
        return flipped, evidence

    @cached_property
    def _template_asymmetry(self) -> np.ndarray:
        """The template minus its mirror image. In a chest, that is mostly the heart."""
        fitter, template = self._search.fitter, self._search.template
        identity = AffineInitialization(fitter.space.to_template)
        flipped = fitter.fit_twice(template, fitter.flip_axes(identity)).initialization
        return fitter.compute_difference(template, identity, flipped)


def resolve_volume_side(
    search: PoseSearch, image: ImagePyramid, lateralities: tuple[str, str]
) -> tuple[AffineFit, str | None]:
    """Return the fit of a volume, and a reason for review. `lateralities` are those of the template and the image.

    A volume's grid states its handedness, so a reflected fit means the other side of a pair.
    """
    fit = search.search_poses(image, search.allow_reflection)
    is_mirrored = search.compute_pose(fit.initialization, image.grid).mirrored
    if all(lateralities):
        return fit, _CONTRADICTS_HEADER if is_mirrored != (lateralities[0] != lateralities[1]) else None
    if not is_mirrored or search.mirror == "allow":
        return fit, None
    unreflected = search.search_poses(image, allow_reflection=False)
    consistency, other_consistency = (search.reflection_test.measure_consistency(image, f) for f in (fit, unreflected))
    cost_ratio = unreflected.cost / (fit.cost + ENERGY_TOLERANCE)
    evidence = cost_ratio * (consistency / other_consistency) ** CONSISTENCY_EXPONENT
    if evidence > DECISIVE_VOLUME_EVIDENCE:
        return fit, None
    return unreflected, _CONTRADICTS_DISPLAY if evidence > MIN_VOLUME_EVIDENCE else None
