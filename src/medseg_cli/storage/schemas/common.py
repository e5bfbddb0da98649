"""Member tables that several kinds share. Renaming a member here needs a migration in each of those kinds."""

from medseg_cli.core.annotation import LabelMap, Landmarks, Template
from medseg_cli.core.image import Grid, Image
from medseg_cli.core.patient import UNKNOWN_ORIENTATION, PatientOrientation
from medseg_cli.core.result import Pose
from medseg_cli.core.warp import Warp
from medseg_cli.storage.codecs import (
    ARRAY,
    BOOL,
    FLOAT,
    INT,
    STRING,
    Dataset,
    Dictionary,
    Items,
    JsonAttribute,
    Member,
    Record,
    make_optional,
)

GRID = Record(Grid, shape=Items(INT), index_to_world=ARRAY, spacing_source=make_optional(STRING))
ORIENTATION = Member(JsonAttribute(PatientOrientation), default=UNKNOWN_ORIENTATION)
IMAGE = Record(Image, pixels=ARRAY, grid=GRID, embedding=make_optional(ARRAY), orientation=ORIENTATION)
LABEL_MAP = Record(
    LabelMap,
    ids=Dataset(compressed=True),
    names=Dictionary(INT, STRING),
    overlap_layers=Member(Items(Dataset(compressed=True)), default=()),
)
LANDMARKS = Record(Landmarks, names=Items(STRING), points=ARRAY)
TEMPLATE = Record(
    Template, name=STRING, image=IMAGE, labels=make_optional(LABEL_MAP), landmarks=make_optional(LANDMARKS)
)
POSE = Record(Pose, turn_degrees=Member(FLOAT, "rotation_degrees"), scale=FLOAT, mirrored=BOOL, inverted=BOOL)
WARP = Record(Warp, matrix=ARRAY, displacement=ARRAY, source_to_nodes=Member(ARRAY, "source_to_control_points"))
