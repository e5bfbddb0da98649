"""Edits are differences, so they apply to whatever is on disk: concurrent edits merge, and a repeat is harmless."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.limits import MAX_LANDMARKS, MAX_STRUCTURES, check_count
from medseg_cli.core.runs import check_runs, update_runs
from medseg_cli.history.actions import Draft
from medseg_cli.server.orientation import DisplayOrientation
from medseg_cli.server.parts import (
    Landmark,
    PartName,
    Point,
    Structure,
    decode_labels,
    decode_landmarks,
    encode_annotation,
)


class StructureChange(Struct, tag_field="kind", tag="structure"):
    name: PartName
    added: list[int]
    removed: list[int]
    draft: Draft | None = None  # set if no person has checked the new geometry


class LandmarkChange(Struct, tag_field="kind", tag="landmark"):
    name: PartName
    point: Point | None
    draft: Draft | None = None


class Edit(Struct):
    """`changes` in order, then `review_state`. `image_digest` and `revision` identify what the page showed."""

    image_digest: str
    revision: str
    changes: list[StructureChange | LandmarkChange]
    review_state: Literal["", "accepted", "rejected"] | None = None


def get_change_key(change: StructureChange | LandmarkChange) -> tuple[str, str]:
    return "structure" if isinstance(change, StructureChange) else "landmark", change.name


def apply_changes(
    annotation: Annotation, changes: Sequence[StructureChange | LandmarkChange], orientation: DisplayOrientation
) -> Annotation:
    """Raises `ValueError` for invalid runs or too many parts."""
    labels = annotation.labels
    changes_labels = any(isinstance(change, StructureChange) for change in changes)
    parts = encode_annotation(Annotation(labels if changes_labels else None, annotation.landmarks), orientation)
    structures = {part.name: part for part in parts if isinstance(part, Structure)}
    landmarks = {part.name: part for part in parts if isinstance(part, Landmark)}
    for change in changes:
        if isinstance(change, LandmarkChange):
            landmarks[change.name] = Landmark(change.point, name=change.name)
            continue
        for runs in (change.added, change.removed):
            check_runs(runs, math.prod(orientation.shape))
        structure = structures.setdefault(change.name, Structure([], name=change.name))
        structure.runs = update_runs(structure.runs, change.added, change.removed).tolist()
    check_count(len(structures), MAX_STRUCTURES, "structures")
    check_count(len(landmarks), MAX_LANDMARKS, "landmarks")
    if changes_labels:
        labels = decode_labels([*structures.values()], orientation, labels.names if labels else {})
    points = decode_landmarks([*landmarks.values()], orientation)
    if points:  # as in a landmark file
        points = points.blank_points(~((points.points >= -1) & (points.points <= orientation.grid.shape)).all(axis=1))
    return Annotation(labels, points)
