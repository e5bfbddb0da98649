"""Annotations as the page exchanges them: a list of parts, in display orientation."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks
from medseg_cli.core.result import Result
from medseg_cli.core.runs import decode_runs, encode_runs
from medseg_cli.history.case import CaseHistory
from medseg_cli.measurements.evaluation import get_truncated_names
from medseg_cli.reporting import colours
from medseg_cli.server.orientation import DisplayOrientation

type Point = tuple[float, float, float]
PartKind = Literal["structure", "landmark"]
PartName = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"\A(?!.*[\x00-\x1f])\S+( \S+)*\Z")]


class _Part(Struct, tag_field="kind", tag=str.lower, kw_only=True, omit_defaults=True):
    name: str
    color: str | None = None
    confidence: float | None = None
    is_uncertain: bool = False
    is_truncated: bool = False
    is_pinned: bool = False  # edited or accepted by a person, so re-registration keeps it
    has_conflict: bool = False


class Structure(_Part):
    runs: list[int]


class Landmark(_Part):
    point: Point | None


type Part = Structure | Landmark


def get_part_key(part: Part) -> tuple[PartKind, str]:
    return "structure" if isinstance(part, Structure) else "landmark", part.name


def get_geometry(part: Part) -> list[int] | Point | None:
    """The runs or the point. It is falsy if the part is absent."""
    return part.runs if isinstance(part, Structure) else part.point


def encode_annotation(annotation: Annotation, orientation: DisplayOrientation) -> list[Part]:
    parts: list[Part] = []
    if labels := annotation.labels:
        runs = {
            label: label_runs.tolist()
            for layer in labels.layers
            for label, label_runs in encode_runs(orientation.orient_array(layer)).items()
        }
        parts += [
            Structure(runs.get(label, []), name=name, color=colours.get_label_hex(label))
            for label, name in labels.names.items()
        ]
    if landmarks := annotation.landmarks:
        points = orientation.orient_points(landmarks.points).tolist()
        parts += [
            Landmark(None if math.isnan(sum(point)) else tuple(point), name=name, color=colours.LANDMARK)
            for name, point in zip(landmarks.names, points, strict=True)
        ]
    return parts


def encode_prediction(result: Result, orientation: DisplayOrientation, review_threshold: float) -> list[Part]:
    """The parts of `result` with their confidences."""
    confidences = [result.structure_confidence.get(label) for label in (result.labels.names if result.labels else ())]
    confidences += [] if result.landmark_confidence is None else result.landmark_confidence.tolist()
    parts = encode_annotation(Annotation(result.labels, result.landmarks), orientation)
    truncated_names = get_truncated_names(result)
    for part, confidence in zip(parts, confidences, strict=False):
        if confidence is not None:
            part.confidence = float(confidence)
            part.is_truncated = isinstance(part, Structure) and part.name in truncated_names
            part.is_uncertain = part.confidence < review_threshold or part.name in truncated_names
    return parts


def mark_states(parts: list[Part], case: CaseHistory, review_threshold: float) -> list[Part]:
    """Pin the parts that a person has checked, and give the others their assessment."""
    for part in parts:
        state, part.has_conflict = case.parts[key := get_part_key(part)], key in case.history.conflicts
        part.is_pinned, part.is_uncertain = state.state != "predicted", part.has_conflict
        if not part.is_pinned:
            part.confidence, part.is_truncated = state.confidence, state.is_truncated
            is_missing = isinstance(part, Landmark) and not part.point
            part.is_uncertain |= (state.confidence or 0) < review_threshold or state.is_truncated or is_missing
    return parts


def decode_labels(parts: Sequence[Part], orientation: DisplayOrientation, names: dict[int, str]) -> LabelMap | None:
    """The structures among `parts`. They keep their ids in `names`; new ones get higher ids."""
    structures = [part for part in parts if isinstance(part, Structure)]
    if not structures:
        return None
    new_names = [structure.name for structure in structures if structure.name not in names.values()]
    names = names | dict(enumerate(new_names, max(names, default=0) + 1))
    ids = {name: label for label, name in names.items()}
    flat_indices = {ids[structure.name]: decode_runs(structure.runs) for structure in structures}
    labels = LabelMap.from_pixel_indices(flat_indices, orientation.shape, names)
    return LabelMap.from_layers([orientation.restore_array(layer) for layer in labels.layers], names)


def decode_landmarks(parts: Sequence[Part], orientation: DisplayOrientation) -> Landmarks | None:
    points = {part.name: part.point or (math.nan,) * 3 for part in parts if isinstance(part, Landmark)}
    return Landmarks(tuple(points), orientation.restore_points(np.array([*points.values()], float))) if points else None
