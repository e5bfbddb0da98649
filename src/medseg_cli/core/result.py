"""The output of a method for one image."""

from dataclasses import dataclass, field

import numpy as np

from medseg_cli.core.annotation import LabelMap, Landmarks
from medseg_cli.core.warp import Warp


@dataclass(frozen=True)
class Pose:
    """The pose of an image relative to the reference template. A 3D rotation is given by its axis-angle magnitude."""

    rotation_degrees: float = 0.0
    scale: float = 1.0
    mirrored: bool = False
    inverted: bool = False


@dataclass(frozen=True, eq=False)
class Result:
    """Predictions on the image's grid. Confidences are in 0..1 and use no ground truth.

    `review_reason` states why the case needs manual review, or is None.
    """

    confidence: float
    review_reason: str | None = None
    labels: LabelMap | None = None
    structure_confidence: dict[int, float] = field(default_factory=dict)
    landmarks: Landmarks | None = None
    landmark_confidence: np.ndarray | None = None
    landmark_missing: np.ndarray | None = None  # True where the landmark was not detected, only estimated
    image_to_template: Warp | None = None
    pose: Pose | None = None
    energies: dict[str, float] = field(default_factory=dict)
    truncated_ids: tuple[int, ...] = ()  # structures that extend beyond the image
    is_other_anatomy: bool = False  # the image probably does not show the anatomy of the atlas
