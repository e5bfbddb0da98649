"""The current state of a case, as a function of its revisions and its latest prediction."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace as replace_fields
from functools import partial

import numpy as np
from msgspec.structs import replace

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.digest import compute_digest
from medseg_cli.core.identity import ImageIdentity
from medseg_cli.core.result import Result
from medseg_cli.core.review import ReviewState
from medseg_cli.history.geometry import GeometryCodec, assign_label_ids
from medseg_cli.history.repository import Repository
from medseg_cli.history.revisions import (
    REVIEW,
    Change,
    History,
    Key,
    Part,
    Revision,
    assign_id,
    format_time,
    get_author,
    is_same_geometry,
)


class CaseHistory:
    """New revisions stay in memory until `save_revisions`. `parts` holds the current annotation."""

    def __init__(self, repository: Repository, identity: ImageIdentity) -> None:
        self.repository, self.identity = repository, identity
        self.codec = GeometryCodec(identity.orientation, partial(repository.read_mask, identity.key))
        self.history = repository.load_history(identity.key)
        self.unsaved_revisions: list[Revision] = []
        self.set_prediction(None)

    def set_prediction(self, prediction: Result | None, independent: Result | None = None) -> None:
        """If `prediction` learned from this case's own parts, they fall back to `independent`, which did not."""
        self.prediction = prediction
        self.predicted_parts = self.codec.encode_result(prediction) if prediction else {}
        fallback_parts = self.codec.encode_result(independent) if independent else {}
        own_keys = [
            key for key, part in self.predicted_parts.items() if independent and self.history.was_checked(key, part)
        ]
        self.is_self_trained = bool(own_keys)
        for key in own_keys:
            if key in fallback_parts:
                self.predicted_parts[key] = fallback_parts[key]
            else:
                del self.predicted_parts[key]
        self.parts = self._compose_parts()

    # State

    @property
    def review(self) -> str:
        return str(self.history.values.get(REVIEW, ""))

    @property
    def review_state(self) -> ReviewState:
        states = {part.state for part in self.parts.values()}
        if self.review == "rejected":
            return "rejected"
        return "corrected" if "edited" in states else "accepted" if states == {"accepted"} else ""

    @property
    def checked_parts(self) -> dict[Key, Part]:
        """The parts that a person has edited or accepted, without conflict. Only they are template truth."""
        if self.review == "rejected" or REVIEW in self.history.conflicts:
            return {}
        return {
            key: part
            for key, part in self.parts.items()
            if part.state != "predicted" and key not in self.history.conflicts
        }

    @property
    def conflict_message(self) -> str:
        names = ["the review" if key == REVIEW else key[1] for key in self.history.conflicts if key[0] != "cell"]
        return f"concurrent changes of {', '.join(names)}; accept, edit or restore the case" if names else ""

    @property
    def geometry_digest(self) -> str:
        """Changes whenever the current annotation does."""
        geometries = sorted((key, part.geometry) for key, part in self.parts.items())
        return compute_digest((self.identity.key, self.identity.orientation, geometries))[:16]

    def shows_annotation(self, annotation: Annotation) -> bool:
        parts, absent = self.codec.encode_annotation(annotation), Part(None)
        pairs = ((parts.get(key, absent), self.parts.get(key, absent)) for key in parts | self.parts)
        return all(is_same_geometry(first.geometry, second.geometry) for first, second in pairs)

    def build_annotation(self, parts: Mapping[Key, Part], names: Mapping[int, str]) -> Annotation:
        """Decode some of `self.parts`, with the ids in `names`."""
        return self.codec.decode_parts(parts, assign_label_ids(self.parts, names))

    def build_checked_annotation(self, names: Mapping[int, str]) -> Annotation:
        """Return the template truth. If it has any landmark, the unchecked ones are blank."""
        checked = self.checked_parts
        parts = {key: part for key, part in checked.items() if key[0] == "structure"}
        if any(key[0] == "landmark" and part.geometry for key, part in checked.items()):
            parts |= {key: checked.get(key, Part(None)) for key in self.parts if key[0] == "landmark"}
        return self.build_annotation(parts, names)

    def build_result(self, names: Mapping[int, str]) -> Result:
        """Return the current annotation with the ids in `names`. A part that a person has checked has confidence 1."""
        prediction = self.prediction or Result(0.0)
        has_same_ids = not prediction.labels or prediction.labels.names.items() <= names.items()
        if not (self.history.parts or self.is_self_trained) and has_same_ids:
            return prediction
        annotation, ids = self.build_annotation(self.parts, names), assign_label_ids(self.parts, names)
        confidences = {key: _get_confidence(part) for key, part in self.parts.items()}
        structures = {ids[key[1]]: key for key in self.parts if key[0] == "structure"}
        landmark_keys = [key for key in self.parts if key[0] == "landmark"]
        is_missing = np.array([self.parts[key].geometry is None for key in landmark_keys], bool)
        result = replace_fields(
            prediction,
            labels=annotation.labels,
            structure_confidence={label: confidences[key] for label, key in sorted(structures.items())},
            truncated_ids=tuple(label for label, key in sorted(structures.items()) if self.parts[key].is_truncated),
            landmarks=annotation.landmarks,
            landmark_confidence=~is_missing * [confidences[key] for key in landmark_keys] if landmark_keys else None,
            landmark_missing=is_missing if landmark_keys else None,
        )
        if all(part.state != "predicted" for part in self.parts.values()):
            return replace_fields(result, confidence=1.0, review_reason=None, is_other_anatomy=False)
        if (self.history.parts or self.is_self_trained) and not prediction.is_other_anatomy:
            found = [confidences[key] for key, part in self.parts.items() if key[0] == "structure" or part.geometry]
            return replace_fields(result, confidence=float(np.mean(found or [0])))
        return result

    def _compose_parts(self) -> dict[Key, Part]:
        """The recorded parts, and the predicted ones for the rest. An accepted case gains no part."""
        recorded = self.history.parts
        if self.review == "accepted":
            return {key: recorded[key] for key in self.predicted_parts | recorded if key in recorded}
        parts = self.predicted_parts | recorded
        if self.prediction and self.prediction.labels and not self.prediction.labels.overlap_layers:
            # A prediction that is newer than an edit does not know of it.
            masks = [part.geometry for part in recorded.values() if part.label and not part.may_overlap]
            for key, part in self.predicted_parts.items() if masks else ():
                if key[0] == "structure" and key not in recorded:
                    parts[key] = replace(part, geometry=self.codec.subtract_masks(part.geometry, masks))
        return parts

    # Recording

    def add_revision(
        self,
        action: str,
        changes: Iterable[Change],
        *,
        parents: Iterable[str] | None = None,
        origin: tuple[float, str] | None = None,
        source: str = "",
    ) -> None:
        """`origin` is the time and author of an import. `parents` default to the present state."""
        if changes := tuple(changes):
            revision = create_revision(self.history, action, changes, parents=parents, origin=origin, source=source)
            self.unsaved_revisions.append(revision)
            self.history = History([*self.history.revisions, revision], self.history.renames)
            self.parts = self._compose_parts()

    def save_revisions(self) -> None:
        for revision in self.unsaved_revisions:
            for change in revision.changes:
                for digest in (change.replaced, isinstance(change.value, Part) and change.value.geometry):
                    if isinstance(digest, str):
                        self.repository.save_mask(self.identity.key, digest, self.codec.get_runs(digest))
            self.repository.save_revision(self.identity.key, revision)
        self.unsaved_revisions = []


def create_revision(
    history: History,
    action: str,
    changes: Iterable[Change],
    *,
    parents: Iterable[str] | None = None,
    origin: tuple[float, str] | None = None,
    source: str = "",
) -> Revision:
    timestamp, author = origin or (time.time(), get_author())
    revision = Revision(
        time=format_time(timestamp),
        author=author,
        action=action,
        parents=history.heads if parents is None else tuple(parents),
        renames=tuple(rename.id for rename in history.renames),
        source=source,
        changes=tuple(changes),
    )
    return assign_id(revision, revision.parents)


def _get_confidence(part: Part) -> float:
    return (part.confidence or 0.0) if part.state == "predicted" else 1.0
