"""The reflection test. A false reflection would silently swap left and right, so accepting one needs evidence."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from medseg_cli.registration.affine_fit import ENERGY_TOLERANCE, AffineFit, AffineFitter
from medseg_cli.registration.consensus import (
    DisplacementEstimate,
    ImageDescriptors,
    propagate_displacement,
    register_bidirectional,
)
from medseg_cli.registration.image_pyramid import AffineInitialization, ImagePyramid
from medseg_cli.registration.reference_space import ReferenceSpace

REFLECTION_PENALTY = 1.1  # the cost ratio that a reflected fit must exceed, in the ROI and on the whole template
MIN_EVIDENCE = 1.55  # the product of those two ratios and the consistency ratio; reflected hands give 1.7 or more
CONSISTENCY_EXPONENT = 0.3  # the consistency ratio varies far more than the other two
SYMMETRY_THRESHOLD = 0.5  # a template is symmetric if its reflection fits it with a larger relative margin


class ReflectionTest:
    def __init__(self, space: ReferenceSpace, template: ImagePyramid) -> None:
        self._space, self._template = space, template

    @cached_property
    def is_template_symmetric(self) -> bool:
        fitter = self._global_fitter
        fit = fitter.fit_twice(self._template, fitter.flip_axes(AffineInitialization(fitter.space.to_template)))
        return fitter.compute_relative_margin(self._template, fit) > SYMMETRY_THRESHOLD

    def accept_reflection(self, image: ImagePyramid, reflected: AffineFit, unreflected: AffineFit) -> bool:
        """The whole template must fit better too, because one half of a pelvis is a reflection of the other."""
        fitter, global_fit = self._global_fitter, self._fit_globally(image, reflected)
        flipped = fitter.fit_twice(image, fitter.flip_axes(global_fit.initialization))
        alternative_energy = min(self._fit_globally(image, unreflected).energy, flipped.energy)
        global_ratio = alternative_energy / (global_fit.energy + ENERGY_TOLERANCE)
        roi_ratio = unreflected.cost / (reflected.cost + ENERGY_TOLERANCE)
        consistency_ratio = self.measure_consistency(image, reflected) / self.measure_consistency(image, unreflected)
        evidence = global_ratio * roi_ratio * consistency_ratio**CONSISTENCY_EXPONENT
        return global_ratio > REFLECTION_PENALTY and evidence > MIN_EVIDENCE

    def _fit_globally(self, image: ImagePyramid, fit: AffineFit) -> AffineFit:
        fitter = self._global_fitter
        to_image = fit.initialization.to_image @ np.linalg.inv(self._space.to_template) @ fitter.space.to_template
        return fitter.fit_twice(image, replace(fit.initialization, to_image=to_image))

    def measure_consistency(self, image: ImagePyramid, fit: AffineFit) -> float:
        """The inverse consistency of a fine flow from the template, which resolves more detail than `fit`."""
        space = self._space
        descriptors = ImageDescriptors.from_image(image, fit.initialization, space)
        forward, backward = register_bidirectional(self._template_descriptors, descriptors, space)
        estimate = propagate_displacement(DisplacementEstimate.from_identity(space), forward, backward, space)
        return space.compute_roi_mean(estimate.consensus_weight) + 1e-9

    @cached_property
    def _global_fitter(self) -> AffineFitter:
        return AffineFitter(ReferenceSpace.from_points(self._template.grid, None), self._template)

    @cached_property
    def _template_descriptors(self) -> ImageDescriptors:
        return ImageDescriptors.from_image(self._template, AffineInitialization(self._space.to_template), self._space)
