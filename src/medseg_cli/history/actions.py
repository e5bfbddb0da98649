"""What a person can do to a case. Each action appends one revision."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.errors import InputError
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.revisions import (
    PART_KINDS,
    REVIEW,
    Change,
    History,
    Key,
    Part,
    Revision,
    Value,
    is_same_geometry,
)

INITIAL_REVISION = "0"  # the state before the first revision
_UNDOABLE_ACTIONS = ("edit", "predict", "undo")
_BORDER_MARGIN_FRACTION = 0.01  # of the image's shortest side; a structure this near the border may be cut by it


@dataclass(frozen=True)
class Draft:
    """The assessment of a part whose geometry a prediction gave, and that no person has checked."""

    confidence: float | None = None
    is_truncated: bool = False


class RevisionConflictError(InputError):
    """The case has changed since the caller loaded it."""


def record_edit(case: CaseHistory, annotation: Annotation, drafts: Mapping[Key, Draft] | None = None) -> None:
    """Make `annotation` the current one. A part that returns to an earlier geometry returns to that state too."""
    _check_annotation(annotation, case.identity.orientation.array_shape)
    edited = {key: Part(None, label=part.label) for key, part in case.parts.items()}
    edited |= case.codec.encode_annotation(annotation)
    if not (values := build_part_values(case, edited, drafts or {})):
        return
    revisions = _list_undoable_revisions(case.history)
    restored = dict(_find_undone_values(case.history, revisions, {key: edited[key] for key in values}))
    values |= restored
    is_edited = any(key not in restored and key not in (drafts or {}) for key in values)
    for key, part in case.parts.items():  # a predicted structure that a recorded one had trimmed stays as it is shown
        if key not in values and key not in case.history.parts and part != case.predicted_parts[key]:
            values[key] = part
    changes = build_changes(case, values)
    review = _find_undone_review(case.history, revisions, values, "" if is_edited else case.review)
    if review != case.review and (review or case.review == "rejected"):
        changes.append(Change(REVIEW, review or None))
    case.add_revision("edit" if is_edited else "undo" if restored else "predict", changes)


def build_part_values(case: CaseHistory, edited: Mapping[Key, Part], drafts: Mapping[Key, Draft]) -> dict[Key, Value]:
    """Return the new register value of each part of `edited` whose geometry differs from the current one."""
    codec, absent = case.codec, Part(None)
    changed = {
        key: part
        for key, part in edited.items()
        if not is_same_geometry(part.geometry, case.parts.get(key, absent).geometry)
    }
    masks = {key: part.geometry for key, part in (case.parts | changed).items() if key[0] == "structure"}
    values: dict[Key, Value] = {}
    for key, part in changed.items():
        old = case.parts.get(key, absent)
        value = Part(part.geometry, "edited", label=old.label or part.label)
        if key in masks:
            other_masks = [mask for other_key, mask in masks.items() if other_key != key]
            value = replace(value, may_overlap=codec.subtract_masks(part.geometry, other_masks) != part.geometry)
            value = replace(value, is_truncated=_is_truncated(case, old, part))
            gainers = [masks[other_key] for other_key in changed if other_key in masks and other_key != key]
            if part.geometry and gainers and codec.subtract_masks(old.geometry, gainers) == part.geometry:
                value = replace(old, geometry=part.geometry)  # only trimmed by a neighbour, and so not checked
        if draft := drafts.get(key):
            value = replace(value, state="predicted", confidence=draft.confidence, is_truncated=draft.is_truncated)
        values[key] = value if part.geometry or key in case.predicted_parts else None
    return values


def build_changes(case: CaseHistory, values: Mapping[Key, Value]) -> list[Change]:
    return [
        Change(key, value, case.parts[key].geometry if key in case.parts else None) for key, value in values.items()
    ]


def record_review(case: CaseHistory, review: str) -> None:
    """Accept every part as it is shown, reject the case, or with an empty `review` withdraw either. Edits stay."""
    values: dict[Key, Value] = {}
    if review == "accepted":
        values = {key: case.history.get_value(key) for key in case.history.conflicts if key[0] in PART_KINDS}
        masks = {key: part.geometry for key, part in case.parts.items() if key[0] == "structure"}
        for key, part in case.parts.items():
            if part.state == "predicted":
                others = (mask for other_key, mask in masks.items() if other_key != key)
                may_overlap = key in masks and case.codec.subtract_masks(part.geometry, others) != part.geometry
                values[key] = replace(part, state="accepted", may_overlap=may_overlap)
    else:
        accepted_keys = [key for key, part in case.history.parts.items() if part.state == "accepted"]
        values = {key: _find_unaccepted_value(case.history, key) for key in accepted_keys}
    if values or review != case.review or REVIEW in case.history.conflicts:
        action = {"accepted": "accept", "rejected": "reject", "": "unreview"}[review]
        case.add_revision(action, [*build_changes(case, values), Change(REVIEW, review or None)])


def record_restore(case: CaseHistory, revision_id: str) -> None:
    """Return to the state after `revision_id`. Cells that were empty then keep their present content."""
    history = case.history
    if revision_id in (rename.id for rename in history.renames):
        stored = case.repository.list_revisions(case.identity.key)
        earlier = history.select_ancestors(item.id for item in stored if revision_id not in item.renames)
    elif revision_id == INITIAL_REVISION or revision_id in history.previous_values:
        earlier = history.select_ancestors([revision_id])
    else:
        raise InputError(f"the case has no revision {revision_id!r}; `medseg history` lists its revisions")
    keys = [*earlier.values, *(key for key in (*history.values, *history.conflicts) if key[0] != "cell")]
    values = {
        key: earlier.get_value(key)
        for key in keys
        if earlier.get_value(key) != history.get_value(key) or key in history.conflicts
    }
    case.add_revision("restore", build_changes(case, values))


def _check_annotation(annotation: Annotation, shape: tuple[int, ...]) -> None:
    labels, landmarks = annotation.labels, annotation.landmarks
    if labels and labels.ids.shape != shape:
        raise InputError(f"the labels have shape {labels.ids.shape}, but the image has shape {shape}")
    if landmarks and landmarks.points.shape != (expected_shape := (len(landmarks.names), len(shape))):
        raise InputError(f"the landmarks have shape {landmarks.points.shape}, expected {expected_shape}")


def _is_truncated(case: CaseHistory, old: Part, new: Part) -> bool:
    """An edit truncates a structure by extending it to the border, and completes one by moving it away."""
    old_distances, distances = map(case.codec.compute_border_distances, (old.geometry, new.geometry))
    if not (old.geometry and new.geometry):
        return False
    margin = _BORDER_MARGIN_FRACTION * min(case.identity.orientation.shape)
    is_still_truncated = old.is_truncated and distances.min() <= max(old_distances.min(), margin)
    return bool(is_still_truncated or ((distances == 0) & (old_distances > 0)).any())


def _list_undoable_revisions(history: History) -> list[Revision]:
    """The edits since the last review, restore or import, latest first."""
    revisions = []
    for revision in reversed(history.revisions):
        if revision.action in _UNDOABLE_ACTIONS:
            revisions.append(revision)
        elif revision.action != "cells":
            break
    return revisions


def _find_undone_values(
    history: History, revisions: list[Revision], parts: Mapping[Key, Part]
) -> Iterator[tuple[Key, Value]]:
    """Yield the earlier value of each of `parts` whose geometry one of `revisions` replaced. The latest comes last."""
    for revision in reversed(revisions):
        for change in revision.changes:
            if change.key in parts and is_same_geometry(change.replaced, parts[change.key].geometry):
                yield change.key, history.previous_values[revision.id][change.key]


def _find_undone_review(history: History, revisions: list[Revision], values: Mapping[Key, Value], default: str) -> str:
    """Return the review of the latest state that has the checked parts which `values` lead to."""

    def select_checked(state: Mapping[Key, Value]) -> dict[Key, Value]:
        return {key: value for key, value in state.items() if isinstance(value, Part) and value.state != "predicted"}

    state: dict[Key, Value] = dict(history.values)
    expected = select_checked({**state, **values})
    for previous_values in ({}, *(history.previous_values[revision.id] for revision in revisions)):
        state |= previous_values
        if select_checked(state) == expected:
            return str(state.get(REVIEW) or "")
    return default


def _find_unaccepted_value(history: History, key: Key) -> Value:
    """Return what the part was before it was accepted."""
    for revision in reversed(history.revisions):
        if revision.action == "accept" and key in (previous := history.previous_values[revision.id]):
            value = previous[key]
            if not isinstance(value, Part) or value.state != "accepted":
                return value
    return None
