"""How a template's structures relate to their mirror image, which decides what can tell left from right."""

from typing import Literal

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import Template
from medseg_cli.core.resampling import sample_nearest
from medseg_cli.registration.affine_fit import AffineFitter
from medseg_cli.registration.image_pyramid import AffineInitialization, ImagePyramid
from medseg_cli.registration.reference_space import ReferenceSpace

# `unpaired`: a limb or joint. `paired`: both sides, alike, as in a pelvis. `lateralised`: both, unlike, as in a chest.
type Symmetry = Literal["unknown", "unpaired", "paired", "lateralised"]

MIN_MATCHED_FRACTION = 0.6  # of the annotated area, whose mirror image lies on the structure's partner
MIN_IMBALANCE = 0.04  # of the annotated area: the difference between the two sides


def classify_symmetry(template: Template, space: ReferenceSpace) -> Symmetry:
    """Two structures are partners if the mirror image of each lies mostly on the other."""
    if not template.labels or space.ndim != 2:
        return "unknown"
    fitter = AffineFitter(space, pyramid := ImagePyramid(template.image))
    flipped = fitter.fit_twice(pyramid, fitter.flip_axes(AffineInitialization(space.to_template))).initialization
    points = space.build_grid_points(0.5).reshape(-1, 2)
    ids, mirrored_ids = (
        sample_nearest(template.labels.ids, affine.transform_points(matrix, points))
        for matrix in (space.to_template, flipped.to_image)
    )
    masks = {label: ids == label for label in np.unique(ids[ids > 0]).tolist()}
    partners = {label: _find_mode(mirrored_ids[mask]) for label, mask in masks.items()}
    matched = {label: masks[label] for label, partner in partners.items() if partners.get(partner) == label}
    matched_area = sum(np.sum(mirrored_ids[mask] == partners[label]) for label, mask in matched.items())
    if all(partners[label] == label for label in matched) or matched_area < MIN_MATCHED_FRACTION * np.sum(ids > 0):
        return "unpaired"
    mirrored_points = affine.transform_points(np.linalg.inv(space.to_template) @ flipped.to_image, points)
    sides = np.sign(points[:, 1] - mirrored_points[:, 1])
    # The excess area on one side, of the pairs and of the single structures.
    excesses = (
        sum(sides[mask].sum() for label, mask in matched.items() if (partners[label] == label) == is_single)
        for is_single in (False, True)
    )
    return "lateralised" if sum(map(abs, excesses)) > MIN_IMBALANCE * np.sum(ids > 0) else "paired"


def _find_mode(ids: np.ndarray) -> int:
    """The most frequent structure, or 0 if there is none."""
    labels, counts = np.unique_counts(ids[ids > 0])
    return int(labels[counts.argmax()]) if len(labels) else 0
