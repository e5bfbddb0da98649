"""The prediction for one case, `cases/<stem>.h5`."""

from dataclasses import dataclass

import numpy as np

from medseg_cli.core.identity import ImageIdentity
from medseg_cli.core.image import Grid
from medseg_cli.core.result import Result
from medseg_cli.storage.codecs import (
    ARRAY,
    BOOL,
    FLOAT,
    INT,
    STRING,
    Dictionary,
    Items,
    JsonAttribute,
    Record,
    Tree,
    make_optional,
)
from medseg_cli.storage.schemas.common import GRID, LABEL_MAP, LANDMARKS, POSE, WARP
from medseg_cli.storage.versions import Schema, add_members, apply_steps


@dataclass(frozen=True)
class PredictionOrigin:
    """How a prediction was made."""

    atlas_key: str = ""  # of the templates and settings
    model_key: str = ""  # of those, the cohort and the version of medseg
    is_template: bool = False
    is_guided: bool = False  # by --landmarks or --sam
    atlas_has_overlaps: bool = False
    patient_side: str = ""  # "left" or "right", if the image's file states it


@dataclass(frozen=True, eq=False)
class Case:
    """A prediction with the grid of its image. The last three fields are None in a file of an earlier version."""

    result: Result
    grid: Grid
    exports: tuple[str, ...] = ()
    image_name: str = ""  # for the COCO export
    identity: ImageIdentity | None = None
    volume_grid: Grid | None = None
    origin: PredictionOrigin | None = None


RESULT = Record(
    Result,
    confidence=FLOAT,
    doubt=make_optional(STRING, "review_reason"),
    labels=make_optional(LABEL_MAP),
    structure_confidence=Dictionary(INT, FLOAT),
    landmarks=make_optional(LANDMARKS),
    landmark_confidence=make_optional(ARRAY),
    landmark_missing=make_optional(ARRAY),
    image_to_template=make_optional(WARP),
    pose=make_optional(POSE),
    energies=Dictionary(STRING, FLOAT),
    truncated_ids=Items(INT),
    is_other_anatomy=BOOL,
)
CASE = Record(
    Case,
    result=RESULT,
    grid=GRID,
    exports=Items(STRING),
    image_name=STRING,
    identity=make_optional(JsonAttribute(ImageIdentity)),
    volume_grid=make_optional(GRID),
    origin=make_optional(JsonAttribute(PredictionOrigin)),
)


def _mark_other_anatomy(result: Tree) -> None:
    result["is_other_anatomy"] = "may not show the atlas's anatomy" in result.get("doubt", "")


TO_VERSION_2 = [add_members("result", truncated_ids=np.empty(0, int))]
TO_VERSION_3 = [apply_steps("result", _mark_other_anatomy)]
SCHEMA = Schema(CASE, [TO_VERSION_2, TO_VERSION_3])
