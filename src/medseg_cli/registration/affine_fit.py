"""Evaluation and correction of an affine initialization by a very coarse SIFT flow."""

from dataclasses import dataclass, replace

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.image import Grid
from medseg_cli.core.resampling import gaussian_blur
from medseg_cli.registration.image_pyramid import AffineInitialization, ImagePyramid, resample_image
from medseg_cli.registration.pairwise_field import SiftFlowSolver
from medseg_cli.registration.reference_space import ReferenceSpace

MAX_ROI_SIZE = {2: 128, 3: 20}  # resampled pixels across the ROI
SOLVERS = {
    2: SiftFlowSolver(downsampling_factor=2, strides=(2, 2), radii=(2, 6), regularization_weight=150),
    3: SiftFlowSolver(downsampling_factor=1, strides=(2, 2), radii=(1, 2), regularization_weight=150),
}
ANISOTROPY_EXPONENT = 0.8  # 1 keeps the fitted anisotropic scaling; 0 gives a similarity transform
BACKGROUND_WEIGHT = 0.05  # of a control point outside the ROI
INTENSITY_WEIGHT = 3000  # energy per unit of `intensity_error`
ENERGY_TOLERANCE = 15.0  # the smallest significant energy difference between near-perfect fits


@dataclass(frozen=True, eq=False)
class AffineFit:
    initialization: AffineInitialization
    energy: float  # of the coarse flow, per control point in the ROI
    intensity_error: float  # the mean absolute intensity difference, to which descriptors are invariant

    @property
    def cost(self) -> float:
        return self.energy + INTENSITY_WEIGHT * self.intensity_error


class AffineFitter:
    """Fits images to `template` within the ROI of `space`."""

    def __init__(self, space: ReferenceSpace, template: ImagePyramid) -> None:
        self.space = space
        self._solver = solver = replace(SOLVERS[space.ndim], scale=min(1.0, MAX_ROI_SIZE[space.ndim] / space.roi_size))
        self._pixels = resample_image(template, AffineInitialization(space.to_template), space, solver.scale)
        self._descriptors = solver.subsample_descriptors(solver.compute_descriptors(self._pixels))
        self._weights = space.roi_weights * space.sample_field(_measure_texture(self._pixels), space.control_points)

    def fit_once(self, image: ImagePyramid, initialization: AffineInitialization) -> AffineFit:
        """The energy of `initialization`, and its correction by one coarse flow."""
        space, solver = self.space, self._solver
        pixels = resample_image(image, initialization, space, solver.scale)
        field = solver.estimate_field(self._descriptors, solver.compute_descriptors(pixels), space)
        source = field.control_points
        target = source + field.warp.displacement
        weights = space.sample_field(self._weights, source) + BACKGROUND_WEIGHT
        image_points = affine.transform_points(initialization.to_image, target)
        errors = np.abs(space.sample_field(pixels, target) - space.sample_field(self._pixels, source))
        return AffineFit(
            replace(initialization, to_image=fit_regularized_affine(source, image_points, weights, image.grid)),
            float(np.average(field.residual + field.regularization_energy, weights=weights)),
            float(np.average(errors, weights=weights)),
        )

    def fit_twice(self, image: ImagePyramid, initialization: AffineInitialization) -> AffineFit:
        """As `fit_once`, with the energy measured after one correction."""
        return self.fit_once(image, self.fit_once(image, initialization).initialization)

    def compute_relative_margin(self, image: ImagePyramid, fit: AffineFit) -> float:
        """One minus the ratio of `fit.energy` to that of the inverted and 180-degree fits; 0.1 for other anatomy."""
        start = fit.initialization
        baselines = [replace(start, inverted=not start.inverted), self.flip_axes(start, (-2, -1))]
        return 1 - fit.energy / (float(np.mean([self.fit_once(image, other).energy for other in baselines])) or 1.0)

    def compute_difference(
        self, image: ImagePyramid, first: AffineInitialization, second: AffineInitialization
    ) -> np.ndarray:
        """The smoothed difference within the ROI between `image` in two poses."""
        space, scale = self.space, self._solver.scale
        difference = resample_image(image, first, space, scale) - resample_image(image, second, space, scale)
        roi_weights = space.sample_field(space.roi_weights, space.build_grid_points(scale))
        return gaussian_blur(difference.astype(np.float32), 3) * np.sqrt(roi_weights)

    def flip_axes(self, initialization: AffineInitialization, axes: tuple[int, ...] = (-1,)) -> AffineInitialization:
        """Reverse `axes` of the reference space; by default, left and right."""
        signs = np.ones(self.space.ndim)
        signs[list(axes)] = -1
        flip = affine.build_matrix(np.diag(signs), (1 - signs) * self.space.centre)
        return replace(initialization, to_image=initialization.to_image @ flip)


def fit_regularized_affine(source: np.ndarray, target: np.ndarray, weights: np.ndarray, grid: Grid) -> np.ndarray:
    """The least-squares affine map to `target`, indices of `grid`, shrunk towards a similarity in world space."""
    source, weights = source.reshape(-1, grid.ndim), weights.ravel()
    target = affine.transform_points(grid.index_to_world, target.reshape(-1, grid.ndim).astype(float))
    left, scales, right = np.linalg.svd(affine.fit_affine(source, target, weights)[:-1, :-1])
    scales = np.maximum(scales, 0.1 * scales[0])
    linear = left * (scales**ANISOTROPY_EXPONENT * np.prod(scales) ** ((1 - ANISOTROPY_EXPONENT) / grid.ndim)) @ right
    translation = np.average(target - source @ linear.T, axis=0, weights=weights)
    return np.linalg.inv(grid.index_to_world) @ affine.build_matrix(linear, translation)


def _measure_texture(pixels: np.ndarray) -> np.ndarray:
    """About 0 in homogeneous regions, which fit any pose, and at least 1 in textured regions."""
    magnitude = np.linalg.norm(np.gradient(gaussian_blur(pixels, 0.7)), axis=0)
    return gaussian_blur(np.minimum(magnitude / (magnitude.mean() or 1), 1.5), 2) ** 2
