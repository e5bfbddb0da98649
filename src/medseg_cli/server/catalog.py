"""The names and colours that people have declared for the parts of a workspace."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import msgspec

from medseg_cli.core import atomic
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.history.atlas import EDITOR_DIRECTORY, lock_directory
from medseg_cli.reporting import colours
from medseg_cli.server.parts import PartKind, PartName

type Colors = dict[tuple[PartKind, str], str]  # by kind and name, in display order


class CatalogEntry(msgspec.Struct):
    kind: PartKind
    name: PartName
    color: Annotated[str, msgspec.Meta(pattern=r"\A#[0-9a-f]{6}\Z")] | None = None


class Catalog:
    """The file `.editor/catalog.json` in `directory`, over `defaults`. Threads and processes may share it."""

    def __init__(self, directory: Path, defaults: Colors | None = None) -> None:
        self._path, self._defaults = directory / EDITOR_DIRECTORY / "catalog.json", defaults or {}

    def read_colors(self) -> Colors:
        if not self._path.exists():
            return self._defaults
        with wrap_read_errors(self._path, "a catalog of parts"):
            rows = msgspec.json.decode(self._path.read_bytes(), type=list[tuple[PartKind, str, str]])
        return self._defaults | {(kind, name): color for kind, name, color in rows}

    @contextmanager
    def modify_colors(self) -> Iterator[Colors]:
        """Yield the colours under a lock, and write back any change."""
        with lock_directory(self._path.parent):
            colors = dict(previous_colors := self.read_colors())
            yield colors
            if colors != previous_colors:
                atomic.write_bytes(self._path, msgspec.json.encode([(*key, color) for key, color in colors.items()]))

    def set_entry(self, entry: CatalogEntry, present_colors: Colors) -> None:
        """Declare `entry`. Without a colour it keeps that in `present_colors`, or gets the palette's next."""
        label = sum(kind == "structure" for kind, _ in present_colors) + 1
        default_color = colours.get_label_hex(label) if entry.kind == "structure" else colours.LANDMARK
        key = entry.kind, entry.name
        with self.modify_colors() as colors:
            colors[key] = entry.color or present_colors.get(key, default_color)

    def remove_entry(self, kind: PartKind, name: str) -> None:
        with self.modify_colors() as colors:
            colors.pop((kind, name), None)

    def rename_entry(self, kind: PartKind, name: str, new_name: str) -> None:
        with self.modify_colors() as colors:
            for key in list(colors):  # reinserting every key keeps the order
                colors[(kind, new_name) if key == (kind, name) else key] = colors.pop(key)
