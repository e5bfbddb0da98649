"""What a file states about how the patient lies in its image."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

type Laterality = Literal["", "left", "right"]

FRONTAL_DISPLAY = "FL"  # the usual display of a frontal radiograph: feet down, the patient's left on the right
_DIRECTIONS = dict(zip("LPHRAF", np.r_[np.eye(3), -np.eye(3)], strict=True))  # in LPS
_SIDES: dict[str, Laterality] = {"L": "left", "R": "right"}


@dataclass(frozen=True)
class PatientOrientation:
    """Each field is empty if the file does not state it.

    `axes` holds, for each array axis of a 2D image, the patient direction in which its index grows: a letter of
    `LRAPHF`. A volume has none, because its grid gives them. `laterality` is the side of a paired anatomy.
    """

    axes: str = ""
    laterality: Laterality = ""

    def __bool__(self) -> bool:
        return bool(self.axes or self.laterality)

    def select_image_side(self, image_side: str) -> Self:
        """Return the orientation of the left or right half of a 2D image that shows a pair."""
        letter = self.axes[1:] if image_side == "right" else self.axes[1:].translate(str.maketrans("LR", "RL"))
        return replace(self, laterality=_SIDES.get(letter, ""))


UNKNOWN_ORIENTATION = PatientOrientation()


def predict_axis_map(template: PatientOrientation, image: PatientOrientation) -> np.ndarray | None:
    """Return the signed permutation from the template's axes to the image's that the two statements imply, if any.

    The other side of a pair is the mirror image in the patient's midplane. Unstated axes are `FRONTAL_DISPLAY`.
    """
    has_lateralities = bool(template.laterality and image.laterality)
    if not (template.axes or image.axes or has_lateralities):
        return None
    source, target = (
        np.array([_DIRECTIONS[letter] for letter in item.axes or FRONTAL_DISPLAY]) for item in (template, image)
    )
    if has_lateralities and template.laterality != image.laterality:
        source = source * (-1, 1, 1)
    axis_map = target @ source.T
    return axis_map if np.linalg.det(axis_map) else None
