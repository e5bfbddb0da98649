"""Segmentation of one registered image: label fusion, pixel classification, MRF regularisation and confidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import LabelMap, Template
from medseg_cli.core.label_upsampling import upsample_labels
from medseg_cli.core.resampling import gaussian_blur, resize_array
from medseg_cli.core.settings.transfer import Optimiser
from medseg_cli.core.warp import Warp
from medseg_cli.registration.image_pyramid import ImagePyramid
from medseg_cli.registration.model import RegistrationResult
from medseg_cli.segmentation.appearance import FeatureExtractor, predict_log_odds
from medseg_cli.segmentation.confidence import STRUCTURE_COEFFICIENTS, build_evidence_sampler
from medseg_cli.segmentation.label_fusion import LabelFusion
from medseg_cli.segmentation.model import LabelModel
from medseg_cli.segmentation.regularization import detect_padding, remove_unsupported_components, solve_potts_mrf
from medseg_cli.segmentation.shape_prior import apply_shape_prior, measure_topologies
from medseg_cli.segmentation.structure_evidence import ReferenceShape, count_border_pixels

MAX_WORKING_SCALE = 1.25  # working pixels per reference pixel
DISTANCE_LOG_ODDS = 50.0  # prior for the fused label, per unit of relative distance and of consensus weight
MAX_CONSENSUS_WEIGHT = 0.45  # at which that prior saturates
UNANIMITY_LOG_ODDS = 1.0  # prior for a label on which several templates all agree
MAX_CLASSIFIER_LOG_ODDS = 6.0
MAX_TRUNCATED_PART_COUNT = 3  # a series of more parts under one name, such as vertebrae, has no definite end


@dataclass(frozen=True, eq=False)
class _WorkingGrid:
    """The region of an image that may contain structures, at the resolution at which it is segmented."""

    bounding_box: tuple[slice, ...]
    pixels: np.ndarray
    points: np.ndarray  # (pixels.size, ndim): image indices
    coordinates: np.ndarray  # the same points in the reference space
    scale: float  # pixels per reference pixel


@dataclass(frozen=True, eq=False)
class _LabelPrior:
    """The result of label fusion. All indices are flat indices of the working grid."""

    classes: np.ndarray  # per working pixel
    uncertain_indices: np.ndarray  # the pixels whose prior the classifier can outweigh
    pairs: np.ndarray  # per uncertain pixel: the fused class and its one alternative
    log_odds: np.ndarray  # per uncertain pixel, in favour of the fused class
    vote_margins: np.ndarray  # per uncertain pixel: 1 where the templates are unanimous


@dataclass(frozen=True, eq=False)
class LayerPrediction:
    labels: LabelMap
    evidence: dict[int, np.ndarray]  # by structure id
    truncated_ids: list[int]


class Labeller:
    """Only pixels near a boundary can change label, and each has two candidate labels."""

    def __init__(
        self,
        templates: Sequence[Template],
        registrations: Sequence[RegistrationResult],
        model: LabelModel,
        optimiser: Optimiser,
    ) -> None:
        """`templates` hold the structures of one layer."""
        self._space = space = registrations[0].space
        self._model, self._optimiser, boundaries = model, optimiser, model.boundary_map
        self._fusion = LabelFusion(templates, registrations)
        label_maps = [template.labels for template in templates if template.labels]
        self._annotated_ids = {label for labels in label_maps for label in labels.present_ids}
        self._border_ids = {label for labels in label_maps for label in count_border_pixels(labels.ids)}
        self._shapes, self._topologies = (
            ReferenceShape.from_map(boundaries, space),
            measure_topologies(boundaries.label),
        )
        support = ((boundaries.label > 0) | (boundaries.relative_distance < 1)).astype(np.float32)
        support = resize_array(support, space.roi_weights.shape)
        self._support_points = space.control_points[(gaussian_blur(support, 0.5) > 0) | ~support.any()]
        foreground = boundaries.sample_points(space.control_points, space)[0] > 0
        # Per control point, for `Warp.inverse`: where a warp folds, structures take priority over background.
        self.inversion_weights = 1 + 30 * gaussian_blur(foreground.astype(np.float32), 1)

    def __call__(
        self, image: ImagePyramid, registration: RegistrationResult, image_to_reference: Warp
    ) -> LayerPrediction:
        grid = self._build_working_grid(image, registration, image_to_reference)
        prior = self._fuse_labels(grid, image, registration)
        log_odds = self._classify_pixels(grid, prior, FeatureExtractor(image, registration))
        classes = self._regularize_labels(grid, prior, log_odds)
        ids = np.zeros(image.grid.shape, self._fusion.ids.dtype)
        ids[grid.bounding_box] = upsample_labels(self._fusion.ids[classes], ids[grid.bounding_box].shape)
        areas = np.bincount(classes.ravel(), minlength=len(self._fusion.ids)) / grid.scale**ids.ndim
        labels = LabelMap(ids, self._fusion.names)
        areas *= np.isin(self._fusion.ids, list(labels.present_ids))  # upsampling can remove a tiny structure
        evidence = self._collect_evidence(areas, prior, log_odds, registration)
        return LayerPrediction(labels, evidence, self._find_truncated(ids, registration))

    def _build_working_grid(
        self, image: ImagePyramid, registration: RegistrationResult, image_to_reference: Warp
    ) -> _WorkingGrid:
        grid, support = image.grid, registration.reference_to_image(self._support_points)
        start = np.clip(np.floor(support.min(axis=0)), 0, np.subtract(grid.shape, 1)).astype(int)
        stop = np.clip(np.ceil(support.max(axis=0)) + 1, start + 1, grid.shape).astype(int)
        scale = grid.spacing * MAX_WORKING_SCALE / image.get_spacing(registration.initialization.to_image)
        shape = np.maximum(np.ceil((stop - start) * np.minimum(scale, 1)), 2).astype(int).tolist()
        to_image = affine.build_matrix(np.eye(grid.ndim), start) @ affine.build_resize_matrix(shape, stop - start)
        points = affine.transform_points(to_image, affine.build_grid_points(shape)).reshape(-1, grid.ndim)
        pixels = image.sample_points(points, image.get_spacing(to_image)).reshape(shape)
        box, spacing = (
            tuple(map(slice, start, stop, strict=True)),
            image.get_spacing(registration.initialization.to_image),
        )
        return _WorkingGrid(box, pixels, points, image_to_reference(points), spacing / image.get_spacing(to_image))

    def _fuse_labels(self, grid: _WorkingGrid, image: ImagePyramid, registration: RegistrationResult) -> _LabelPrior:
        classes, adjacent, distance = self._model.boundary_map.sample_points(grid.coordinates, self._space)
        band = np.flatnonzero(distance < 1)
        fused, vote_margin = self._fusion.fuse_weighted(grid.coordinates[band], image, registration)
        matches_map = fused == classes[band]
        pairs = np.stack([fused, np.where(matches_map, adjacent[band], classes[band])], axis=-1)
        weight = self._space.sample_field(registration.consensus_weight, grid.coordinates[band])
        distance_term = DISTANCE_LOG_ODDS * np.minimum(weight, MAX_CONSENSUS_WEIGHT) * distance[band] * matches_map
        has_several_votes = (self._fusion.template_counts > 1)[pairs].all(axis=-1)
        log_odds = vote_margin * (distance_term + UNANIMITY_LOG_ODDS * has_several_votes)
        classes[band] = fused
        uncertain = (log_odds < MAX_CLASSIFIER_LOG_ODDS) & (pairs[:, 0] != pairs[:, 1])
        return _LabelPrior(classes, band[uncertain], pairs[uncertain], log_odds[uncertain], vote_margin[uncertain])

    def _classify_pixels(self, grid: _WorkingGrid, prior: _LabelPrior, extractor: FeatureExtractor) -> np.ndarray:
        """The classifier's log odds for the fused class at each uncertain pixel."""
        points, coordinates = grid.points[prior.uncertain_indices], grid.coordinates[prior.uncertain_indices]
        log_odds = predict_log_odds(self._model.classifier, extractor, points, coordinates, prior.pairs)
        return log_odds.clip(-MAX_CLASSIFIER_LOG_ODDS, MAX_CLASSIFIER_LOG_ODDS)

    def _regularize_labels(self, grid: _WorkingGrid, prior: _LabelPrior, log_odds: np.ndarray) -> np.ndarray:
        fused, costs = prior.classes.reshape(grid.pixels.shape), prior.log_odds + log_odds
        indices, alternatives = prior.uncertain_indices, prior.pairs[:, 1]
        classes = solve_potts_mrf(fused, indices, alternatives, costs, grid.pixels, self._optimiser)
        classes = remove_unsupported_components(classes, fused)
        classes = apply_shape_prior(classes, self._topologies, self._model.boundary_map.radii * grid.scale)
        return classes * ~detect_padding(grid.pixels)

    def _collect_evidence(
        self, areas: np.ndarray, prior: _LabelPrior, log_odds: np.ndarray, registration: RegistrationResult
    ) -> dict[int, np.ndarray]:
        """Per annotated structure: the evidence of the registration, the shape, the classifier and the templates."""
        class_count = len(self._fusion.ids)
        disagreements = np.log(1.005 - _compute_agreement(prior, log_odds, class_count))
        ambiguous = np.bincount(prior.pairs.ravel(), np.repeat(1 - prior.vote_margins, 2), class_count)
        ambiguities = np.minimum(ambiguous / np.maximum(np.bincount(prior.classes, minlength=class_count), 1), 1)
        evidence, sample_evidence = {}, build_evidence_sampler(registration)
        for index, label in enumerate(self._fusion.ids.tolist()):
            if (shape := self._shapes.get(index)) and areas[index]:
                registration_row = sample_evidence(shape.boundary).mean(axis=0)
                shape_row = shape.collect_evidence(registration, areas[index])
                inverse_root_count = self._fusion.template_counts[index] ** -0.5
                evidence[label] = np.r_[
                    registration_row, shape_row, disagreements[index], ambiguities[index], inverse_root_count
                ]
            elif label in self._annotated_ids:
                evidence[label] = np.full(len(STRUCTURE_COEFFICIENTS[True]) - 1, np.nan)  # gives confidence 0
        return evidence

    def _find_truncated(self, ids: np.ndarray, registration: RegistrationResult) -> list[int]:
        """The structures that the image border cuts off, other than those that it cuts off in a template too."""
        to_image, ndim = registration.initialization.to_image, ids.ndim
        contacts, pixel_area = count_border_pixels(ids), abs(np.linalg.det(to_image)) ** (1 / ndim - 1)
        return [
            label
            for index, shape in self._shapes.items()
            if (label := int(self._fusion.ids[index])) not in self._border_ids
            and self._topologies[index].part_count <= MAX_TRUNCATED_PART_COUNT
            and shape.is_truncated(registration, ids.shape, contacts.get(label, 0) * pixel_area)
        ]


def _compute_agreement(prior: _LabelPrior, log_odds: np.ndarray, class_count: int) -> np.ndarray:
    """Per class, the soft Dice overlap of the fused labels with the classifier's labelling of the uncertain pixels."""
    removed, added = (np.bincount(classes, 1 / (1 + np.exp(log_odds)), class_count) for classes in prior.pairs.T)
    pixel_counts = np.bincount(prior.classes, minlength=class_count)
    return 2 * (pixel_counts - removed) / np.maximum(2 * pixel_counts - removed + added, 1)
