"""Label fusion by locally weighted voting: a template's weight grows with its local similarity to the image."""

from collections.abc import Sequence

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import Template
from medseg_cli.core.resampling import gaussian_blur, sample_labels
from medseg_cli.registration.image_pyramid import ImagePyramid
from medseg_cli.registration.model import RegistrationResult
from medseg_cli.registration.refinement import warp_normalized_image

MAX_TEMPLATE_COUNT = 10  # the most similar templates vote, plus any needed to cover every structure
PATCH_SIGMA = {2: 6.0, 3: 1.5}  # of the local mean squared difference, in pixels


class LabelFusion:
    """Fuses the templates that have labels. Class index `k` stands for the structure id `ids[k]`."""

    def __init__(self, templates: Sequence[Template], registrations: Sequence[RegistrationResult]) -> None:
        """`registrations` starts with those of `templates`."""
        labelled = {k: template.labels for k, template in enumerate(templates) if template.labels is not None}
        self._label_maps = label_maps = list(labelled.values())
        self.names = dict(sorted((id_, name) for labels in label_maps for id_, name in labels.names.items() if id_))
        self.ids = np.array([0, *self.names], np.result_type(*(labels.ids.dtype for labels in label_maps)))
        self._warps = [registrations[k].reference_to_image for k in labelled]
        self._has_class = np.array([np.isin(self.ids, list(labels.names)) for labels in label_maps])
        self.template_counts = np.r_[len(label_maps), self._has_class[:, 1:].sum(axis=0)]  # that annotate each class
        self._warped_images = [
            warp_normalized_image(ImagePyramid(templates[k].image), registrations[k]) for k in labelled if len(self) > 1
        ]

    def __len__(self) -> int:
        return len(self._label_maps)

    def fuse_unweighted(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The majority class and its vote margin, from 0 to 1, at reference `coordinates` of shape `(n, ndim)`."""
        return self._fuse_labels(coordinates, np.arange(len(self)), np.ones((len(self), len(coordinates)), np.float32))

    def fuse_weighted(
        self, coordinates: np.ndarray, image: ImagePyramid, registration: RegistrationResult
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `fuse_unweighted`, with the templates selected and locally weighted by their similarity to `image`."""
        if len(self) == 1:
            return self.fuse_unweighted(coordinates)
        space, pixels = registration.space, warp_normalized_image(image, registration)
        errors = [gaussian_blur((pixels - template) ** 2, PATCH_SIGMA[space.ndim]) for template in self._warped_images]
        ranked = np.argsort([space.compute_roi_mean(space.sample_field(e, space.control_points)) for e in errors])
        best_per_class = ranked[self._has_class[ranked].argmax(axis=0)]
        selected = np.union1d(ranked[:MAX_TEMPLATE_COUNT], best_per_class)
        weights = np.stack([(space.sample_field(errors[index], coordinates) + 0.02) ** -2 for index in selected])
        return self._fuse_labels(coordinates, selected, weights)

    def _fuse_labels(
        self, coordinates: np.ndarray, selected: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        votes, inside = map(np.stack, zip(*(self._propagate_labels(k, coordinates) for k in selected), strict=True))
        if len(votes) == 1:
            return votes[0], inside[0].astype(np.float32)
        return count_votes(votes, weights * inside, self._has_class[selected])

    def _propagate_labels(self, index: int, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The classes of template `index` at `coordinates`, and which of them are inside its field of view."""
        ids, points = self._label_maps[index].ids, self._warps[index](coordinates)
        inside = affine.is_inside(points, ids.shape)
        return (np.searchsorted(self.ids, sample_labels(ids, points)) * inside).astype(np.uint16), inside


def count_votes(votes: np.ndarray, weights: np.ndarray, has_class: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The winning class and its margin at each point. `votes` and `weights` have shape `(templates, points)`.

    A structure's vote fraction counts only the templates that annotate it, as `has_class` `(templates, classes)`
    says. Background receives the remaining fraction.
    """
    winner, max_fraction, foreground = np.zeros_like(votes[0]), np.zeros_like(weights[0]), np.zeros_like(weights[0])
    for candidate in votes:
        agrees = votes == candidate
        fraction = (weights * agrees).sum(axis=0) / ((weights * has_class[:, candidate]).sum(axis=0) + 1e-9)
        fraction *= candidate > 0
        foreground += fraction / agrees.sum(axis=0)
        winner, max_fraction = np.where(fraction > max_fraction, candidate, winner), np.maximum(fraction, max_fraction)
    background = np.maximum(1 - foreground, 0)
    margin = np.clip(2 * np.maximum(max_fraction, background) - 1, 0, 1)
    return np.where(max_fraction >= background, winner, 0), margin
