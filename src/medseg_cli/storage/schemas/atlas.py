"""The model of the default method, `atlas.h5`."""

from dataclasses import replace
from typing import Any

import h5py

from medseg_cli.features.detectors import Detectors
from medseg_cli.registration.consensus import DisplacementEstimate
from medseg_cli.registration.embedding import Embedding
from medseg_cli.registration.image_pyramid import AffineInitialization
from medseg_cli.registration.model import (
    CohortMean,
    EmbeddingModel,
    IntermediateImage,
    RegistrationModel,
    RegistrationResult,
)
from medseg_cli.registration.projection import Projection
from medseg_cli.registration.reference_space import ReferenceSpace
from medseg_cli.segmentation.boundary_map import BoundaryDistanceMap
from medseg_cli.segmentation.landmark_refinement import LandmarkRefiner
from medseg_cli.segmentation.model import Atlas, LabelModel
from medseg_cli.segmentation.perceptron import Perceptron
from medseg_cli.storage.codecs import ARRAY, BOOL, FLOAT, INT, STRING, Items, Member, Record, Tree, make_optional
from medseg_cli.storage.schemas.common import ORIENTATION, POSE, TEMPLATE
from medseg_cli.storage.versions import Schema, apply_steps, rename_members


class _Omitted:
    """The codec of a field that is not stored."""

    def write(self, group: h5py.Group, name: str, value: Any) -> None:
        pass

    def read(self, node: Any) -> None:
        return None


class _AtlasRecord(Record):
    """All registrations share the reference space, which is stored once, in `registration_model`."""

    def read(self, node: Tree) -> Atlas:
        atlas = super().read(node)
        space = atlas.registration_model.space
        return replace(atlas, registrations=[replace(result, space=space) for result in atlas.registrations])


REFERENCE_SPACE = Record(ReferenceSpace, shape=Items(INT), to_template=ARRAY, roi_weights=ARRAY, roi_size=FLOAT)
ESTIMATE = Record(DisplacementEstimate, displacement_field=ARRAY, consensus_weight=ARRAY)
EMBEDDING = Record(Embedding, values=ARRAY, to_patches=ARRAY)
PROJECTION = Record(Projection, mean=ARRAY, matrix=ARRAY)
INTERMEDIATE = Record(IntermediateImage, pixels=ARRAY, estimate=ESTIMATE, embedding=make_optional(EMBEDDING))
EMBEDDING_MODEL = Record(
    EmbeddingModel,
    encoder_name=STRING,
    template_overview=EMBEDDING,
    template_region=EMBEDDING,
    principal=PROJECTION,
    discriminant=PROJECTION,
    cohort_mean=ARRAY,
)
REGISTRATION_MODEL = Record(
    RegistrationModel,
    space=REFERENCE_SPACE,
    intermediates=Items(INTERMEDIATE, list),
    mandatory_count=INT,
    cohort_means=Items(Record(CohortMean, descriptor_pyramid=Items(ARRAY, list), control_points=ARRAY), list),
    templates=Member(Items(INTERMEDIATE), default=()),
    embedding_model=make_optional(EMBEDDING_MODEL),
    symmetry=Member(STRING, default="unknown"),
)
REGISTRATION_RESULT = Record(
    RegistrationResult,
    space=make_optional(_Omitted()),
    initialization=Record(AffineInitialization, to_image=ARRAY, inverted=BOOL),
    pose=POSE,
    displacement_field=ARRAY,
    consensus_weight=ARRAY,
    residual=ARRAY,
    similarity=FLOAT,
    embedding_residual=make_optional(ARRAY),
    review_reason=make_optional(STRING),
    orientation=ORIENTATION,
)
LABEL_MODEL = Record(
    LabelModel,
    boundary_map=Record(BoundaryDistanceMap, label=ARRAY, adjacent_label=ARRAY, relative_distance=ARRAY, radii=ARRAY),
    classifier=Record(Perceptron, weights=Items(ARRAY, list), biases=Items(ARRAY, list)),
)
DETECTORS = Record(Detectors, spacings=ARRAY, filters=ARRAY, expected_response=ARRAY)
LANDMARK_REFINER = Record(
    LandmarkRefiner, names=Items(STRING), coordinates=ARRAY, fold_detectors=Items(DETECTORS, list), bias=ARRAY
)
ATLAS = _AtlasRecord(
    Atlas,
    templates=Items(TEMPLATE, list),
    registration_model=REGISTRATION_MODEL,
    digests=Items(STRING, list),
    registrations=Items(REGISTRATION_RESULT, list),
    label_models=Items(LABEL_MODEL, list),
    landmark_refiner=make_optional(LANDMARK_REFINER),
    disputed_names=Member(Items(STRING), default=()),
)


def _wrap_label_model(tree: Tree) -> None:
    """Version 1 has one layer of structures, or none."""
    tree["label_models"] = {"length": 1, "0": tree.pop("structures")} if "structures" in tree else {"length": 0}


DETECTORS_TO_VERSION_2 = rename_members("", steps="spacings", typical="expected_response")
TO_VERSION_2 = [
    rename_members("reference/frame", interest="roi_weights", size="roi_size"),
    rename_members("reference/bridges/*/belief", moves="displacement_field", trust="consensus_weight"),
    rename_members("reference/bridges/*", view="pixels", belief="estimate"),
    rename_members("reference/looks/*", levels="descriptor_pyramid", anchors="control_points"),
    rename_members("reference", frame="space", bridges="intermediates", always="mandatory_count", looks="cohort_means"),
    rename_members("alignments/*", placement="initialization", moves="displacement_field", trust="consensus_weight"),
    rename_members("alignments/*", mismatch="residual", likeness="similarity"),
    rename_members(
        "structures/outline", own="label", rival="adjacent_label", depth="relative_distance", radius="radii"
    ),
    rename_members("structures", outline="boundary_map", appearance="classifier"),
    apply_steps("marks/halves/*", DETECTORS_TO_VERSION_2),
    rename_members("marks", places="coordinates", halves="fold_detectors"),
    rename_members("", reference="registration_model", alignments="registrations"),
    rename_members("", marks="landmark_refiner"),
    _wrap_label_model,
]
SCHEMA = Schema(ATLAS, [TO_VERSION_2])
