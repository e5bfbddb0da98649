"""Immutable revisions, and the state that a set of them defines.

A case is a set of registers: one per part, one for the review, and one per table cell. A revision writes some of them,
and supersedes the writes of its ancestors. Writes that no other supersedes are concurrent, and all stay.
"""

import getpass
import math
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from medseg_cli.core.digest import compute_digest
from medseg_cli.core.review import PartState

type Key = tuple[str, ...]  # (kind, name) of a part, `REVIEW`, or ("cell", table, column, occurrence, row)
type Geometry = str | tuple[float, ...] | None  # the digest of a mask, a point, or None if the part is absent
type Value = Part | str | None  # None if the register is unset

REVIEW = ("review",)  # its value is "accepted" or "rejected"
PART_KINDS = ("structure", "landmark")
LANDMARK_TOLERANCE_PIXELS = 0.005  # covers the rounding of coordinates in files


class Part(Struct, frozen=True, omit_defaults=True):
    """A structure or landmark, in the canonical orientation of its image."""

    geometry: Geometry
    state: PartState = "predicted"
    confidence: float | None = None  # of a predicted part
    is_truncated: bool = False
    label: int = 0  # the id that a structure prefers if the atlas lacks its name
    may_overlap: bool = False  # it overlapped another structure when it was written


class Change(Struct, frozen=True, omit_defaults=True):
    key: tuple[str, ...]
    value: Part | str | None
    replaced: Geometry = None  # what the person saw before, by which an undo is recognised


class Revision(Struct, frozen=True, kw_only=True):
    id: str = ""
    time: str
    author: str
    action: str
    parents: tuple[str, ...]
    renames: tuple[str, ...] = ()  # the ids of those that its names already reflect
    source: str = ""  # identifies imported content, so that it is imported once
    changes: tuple[Change, ...]


class Rename(Struct, frozen=True, kw_only=True):
    """A revision of all cases at once. It applies to every revision that does not list it."""

    id: str = ""
    time: str
    author: str
    kind: Literal["structure", "landmark"]
    names: dict[str, str]  # new by old, applied simultaneously


def assign_id[Item: Struct](item: Item, earlier_ids: Iterable[str], prefix: str = "") -> Item:
    """An id is a sequence number, which exceeds those of `earlier_ids`, and a hash of the content."""
    sequence_number = max(map(get_sequence_number, earlier_ids), default=0) + 1
    return replace(item, id=f"{prefix}{sequence_number}-{compute_digest(item)[:10]}")


def get_sequence_number(item_id: str) -> int:
    return int(item_id.partition("-")[0].removeprefix("r"))


def is_same_geometry(first: Geometry, second: Geometry) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return math.dist(first, second) <= LANDMARK_TOLERANCE_PIXELS
    return first == second


def get_author() -> str:
    with suppress(OSError):
        return os.environ.get("MEDSEG_AUTHOR") or getpass.getuser()
    return str(os.getuid())


def format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")


def rename_key(key: Key, renames: Iterable[Rename], known_ids: Collection[str] = ()) -> Key:
    """Apply those of `renames` that are not in `known_ids`."""
    for rename in renames:
        if key[0] == rename.kind and rename.id not in known_ids:
            key = key[0], rename.names.get(key[1], key[1])
    return key


class History:
    """The state after `revisions`, under the names that `renames` give. It depends on neither's order of arrival."""

    def __init__(self, revisions: Iterable[Revision] = (), renames: Sequence[Rename] = ()) -> None:
        self.renames = renames
        self.revisions = sorted(
            (self._rename_changes(revision) for revision in {item.id: item for item in revisions}.values()),
            key=lambda revision: (get_sequence_number(revision.id), revision.time, revision.id),
        )
        self.previous_values: dict[str, dict[Key, Value]] = {}  # by revision id, of the registers that it writes
        self._ancestors: dict[str, int] = {}  # a bit per index in `revisions`, including the revision's own
        self._writes: dict[Key, list[tuple[str, int, Value]]] = {}  # time, index and value of those not superseded
        for index, revision in enumerate(self.revisions):
            ancestors = self._ancestors[revision.id] = self._get_ancestors(revision.parents) | 1 << index
            self.previous_values[revision.id] = {change.key: self.get_value(change.key) for change in revision.changes}
            for change in revision.changes:
                concurrent = [write for write in self._writes.get(change.key, ()) if not ancestors >> write[1] & 1]
                self._writes[change.key] = sorted([*concurrent, (revision.time, index, change.value)], key=_get_order)
        self.values = {key: value for key in self._writes if (value := self.get_value(key)) is not None}
        self.parts = {key: value for key, value in self.values.items() if isinstance(value, Part)}
        self.conflicts = [key for key in self._writes if len(self.list_versions(key)) > 1]

    @property
    def heads(self) -> tuple[str, ...]:
        parents = {parent for revision in self.revisions for parent in revision.parents}
        return tuple(revision.id for revision in self.revisions if revision.id not in parents)

    @property
    def part_keys(self) -> list[Key]:
        """Every part that a revision has ever written."""
        return [key for key in self._writes if key[0] in PART_KINDS]

    def get_value(self, key: Key) -> Value:
        """Of concurrent values, the latest counts."""
        return self._writes[key][-1][2] if key in self._writes else None

    def list_versions(self, key: Key) -> list[Value]:
        """The concurrent values of a register, oldest first. Parts with the same geometry are one version."""
        values = (write[2] for write in self._writes.get(key, ()))
        return list({(value.geometry,) if isinstance(value, Part) else value: value for value in values}.values())

    def was_checked(self, key: Key, part: Part) -> bool:
        """Whether a person has ever edited or accepted the part `key` with the geometry of `part`."""
        values = (change.value for revision in self.revisions for change in revision.changes if change.key == key)
        checked = (value for value in values if isinstance(value, Part) and value.state != "predicted")
        return any(is_same_geometry(value.geometry, part.geometry) for value in checked)

    def has_source(self, source: str) -> bool:
        return any(revision.source == source for revision in self.revisions)

    def select_ancestors(self, revision_ids: Iterable[str]) -> History:
        """Return the history as it was after `revision_ids`."""
        ancestors = self._get_ancestors(revision_ids)
        return History((item for index, item in enumerate(self.revisions) if ancestors >> index & 1), self.renames)

    def _get_ancestors(self, revision_ids: Iterable[str]) -> int:
        """A revision that has not been copied yet has no ancestors."""
        ancestors = 0
        for revision_id in revision_ids:
            ancestors |= self._ancestors.get(revision_id, 0)
        return ancestors

    def _rename_changes(self, revision: Revision) -> Revision:
        if not self.renames:
            return revision
        changes = (replace(item, key=rename_key(item.key, self.renames, revision.renames)) for item in revision.changes)
        return replace(revision, changes=tuple(changes), renames=tuple(rename.id for rename in self.renames))


def _get_order(write: tuple[str, int, Value]) -> tuple[str, int]:
    return write[:2]
