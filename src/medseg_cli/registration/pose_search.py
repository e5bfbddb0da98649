"""Affine pose search: correlation proposals, pruned in three rounds of coarse SIFT flow."""

from dataclasses import replace
from itertools import product

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.image import Grid
from medseg_cli.core.result import Pose
from medseg_cli.core.settings.transfer import Mirror
from medseg_cli.registration.affine_fit import ENERGY_TOLERANCE, AffineFit, AffineFitter
from medseg_cli.registration.image_pyramid import AffineInitialization, ImagePyramid
from medseg_cli.registration.pose_proposals import PoseProposer, suppress_duplicates
from medseg_cli.registration.reference_space import ReferenceSpace
from medseg_cli.registration.reflection import REFLECTION_PENALTY, ReflectionTest

CANDIDATE_COUNTS = (16, 6, 3)  # per round
AXIS_SCALES = {2: (0.75, 1.33), 3: ()}  # anisotropic scalings of the best candidate, added in the second round
ATYPICAL_PENALTY = 1.04  # the cost factor for inverted intensities, and for a rotation above 45 degrees


class PoseSearch:
    """Estimates the affine map from the reference space to an image."""

    def __init__(self, space: ReferenceSpace, template: ImagePyramid, mirror: Mirror) -> None:
        self._space, self.template_grid, self.mirror = space, template.grid, mirror
        self.template = template
        self.fitter, self.reflection_test = AffineFitter(space, template), ReflectionTest(space, template)
        self.is_template_symmetric = space.ndim == 2 and self.reflection_test.is_template_symmetric
        self.allow_reflection = mirror == "allow" or (mirror == "auto" and not self.is_template_symmetric)
        self._proposer = PoseProposer(space, template, self.allow_reflection)

    def fit_image(self, image: ImagePyramid) -> AffineFit:
        """The best fit over all poses. With `mirror="auto"`, a reflected fit must pass the reflection test."""
        fit = self.search_poses(image, self.allow_reflection)
        if self.mirror != "auto" or not self.compute_pose(fit.initialization, image.grid).mirrored:
            return fit
        unreflected = self.search_poses(image, allow_reflection=False)
        return fit if self.reflection_test.accept_reflection(image, fit, unreflected) else unreflected

    def compute_pose(self, initialization: AffineInitialization, grid: Grid) -> Pose:
        """Decompose `initialization`. In 2D a positive rotation is anticlockwise on screen, after any reflection."""
        ndim, template_grid = grid.ndim, self.template_grid
        world_to_reference = np.linalg.inv(template_grid.index_to_world @ self._space.to_template)
        linear = (grid.index_to_world @ initialization.to_image @ world_to_reference)[:-1, :-1]
        determinant = np.linalg.det(linear)
        scale = abs(determinant) ** (1 / ndim)
        left, _, right = np.linalg.svd(linear * np.r_[np.ones(ndim - 1), np.sign(determinant)])
        rotation = left @ right
        if ndim == 2:
            angle = np.arctan2(rotation[1, 0], rotation[0, 0])
        else:
            angle = np.arccos(np.clip(np.trace(rotation) / 2 - 0.5, -1, 1))
        if grid.unit != template_grid.unit:
            scale *= (np.prod(template_grid.spacing) / np.prod(grid.spacing)) ** (1 / ndim)
        return Pose(float(np.degrees(angle)), float(scale), bool(determinant < 0), initialization.inverted)

    def search_poses(self, image: ImagePyramid, allow_reflection: bool) -> AffineFit:
        def select_best(fits: list[AffineFit], count: int) -> list[AffineInitialization]:
            return suppress_duplicates([fit.initialization for fit in fits], self._space, count, min_distance=0.1)

        centred = self.align_centres(image.grid)
        spacing = image.get_spacing(centred)
        proposals = self._proposer.propose_poses(image, spacing, CANDIDATE_COUNTS[0], allow_reflection)
        fits = self.rank_candidates(image, build_polarities(centred) + proposals)
        best = fits[0].initialization
        flipped = [self.fitter.flip_axes(best)] if self.compute_pose(best, image.grid).mirrored else []
        fits = self.rank_candidates(image, select_best(fits, CANDIDATE_COUNTS[1]) + self._scale_axes(best) + flipped)
        return self.rank_candidates(image, select_best(fits, CANDIDATE_COUNTS[2]))[0]

    def rank_candidates(self, image: ImagePyramid, candidates: list[AffineInitialization]) -> list[AffineFit]:
        def compute_cost(fit: AffineFit) -> float:
            pose = self.compute_pose(fit.initialization, image.grid)
            atypical_count = pose.inverted + (abs(pose.rotation_degrees) > 45)
            cost = fit.cost + ENERGY_TOLERANCE * (pose.mirrored + atypical_count)
            return cost * REFLECTION_PENALTY**pose.mirrored * ATYPICAL_PENALTY**atypical_count

        return sorted((self.fitter.fit_once(image, candidate) for candidate in candidates), key=compute_cost)

    def _scale_axes(self, initialization: AffineInitialization) -> list[AffineInitialization]:
        """Variants of `initialization`, scaled along one axis about either end of the ROI."""
        space, variants = self._space, []
        for axis, factor, side in product(range(space.ndim), AXIS_SCALES[space.ndim], (-1, 1)):
            linear = np.diag(np.where(np.arange(space.ndim) == axis, factor, 1))
            pivot = space.centre * (1 + 0.6 * side)
            scaling = affine.build_matrix(linear, pivot - linear @ pivot)
            variants.append(replace(initialization, to_image=initialization.to_image @ scaling))
        return variants

    def align_centres(self, grid: Grid) -> np.ndarray:
        """The map to `grid` that aligns the centres and sizes of both fields of view. 3D grids in mm keep scale 1."""
        template = self.template_grid
        ratio = np.prod(grid.shape * grid.spacing) / np.prod(template.shape * template.spacing)
        scale = 1.0 if grid.ndim == 3 and grid.unit == template.unit == "mm" else float(ratio) ** (1 / grid.ndim)
        translation = grid.corners.mean(axis=0) - scale * template.corners.mean(axis=0)
        similarity = affine.build_matrix(scale * np.eye(grid.ndim), translation)
        return np.linalg.inv(grid.index_to_world) @ similarity @ template.index_to_world @ self._space.to_template


def build_polarities(to_image: np.ndarray) -> list[AffineInitialization]:
    return [AffineInitialization(to_image), AffineInitialization(to_image, inverted=True)]
