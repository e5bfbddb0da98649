"""The directory `history/`. Its files are written once and named by their content, so copies merge by union."""

import os
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from medseg_cli.core import atomic
from medseg_cli.core.digest import compute_digest
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.core.orientation import AxisOrientation
from medseg_cli.history.revisions import Geometry, History, Rename, Revision, get_sequence_number

HISTORY_DIRECTORY = "history"


class Output(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One version of a case's files, as medseg wrote them. An edited file is compared with the one it came from."""

    id: str = ""
    image_key: str
    orientation: AxisOrientation
    heads: tuple[str, ...] = ()
    renames: tuple[str, ...] = ()
    structures: dict[str, Geometry] = {}
    visible_structures: dict[str, Geometry] = {}  # what a flat label map shows of those that others cover
    label_ids: dict[str, int] = {}
    landmarks: dict[str, Geometry] = {}
    files: dict[str, str] = {}  # checksums by relative path
    user_files: dict[str, str] = {}  # of a person's files that stay, because they show this annotation
    unrelated_files: dict[str, str] = {}  # of files that predate the case


class Repository:
    def __init__(self, directory: Path) -> None:
        self.directory = directory / HISTORY_DIRECTORY

    def get_image_directory(self, image_key: str) -> Path:
        return self.directory / "images" / image_key

    def get_revision_directory(self, image_key: str) -> Path:
        return self.get_image_directory(image_key) / "revisions"

    def list_image_keys(self) -> list[str]:
        return list_visible_names(self.directory / "images")

    def list_revisions(self, image_key: str) -> list[Revision]:
        return _read_items(self.get_revision_directory(image_key), Revision)

    def load_history(self, image_key: str) -> History:
        return History(self.list_revisions(image_key), self.list_renames())

    def save_revision(self, image_key: str, revision: Revision) -> None:
        _write_item(self.get_revision_directory(image_key), revision)

    def list_renames(self) -> list[Rename]:
        return _read_items(self.directory / "renames", Rename)

    def save_rename(self, rename: Rename) -> None:
        _write_item(self.directory / "renames", rename)

    def read_mask(self, image_key: str, digest: str) -> np.ndarray:
        """A mask file holds the lengths of alternating background and foreground runs, as deflated uint32."""
        with wrap_read_errors(path := self._get_mask_path(image_key, digest), "a mask of the history"):
            return np.frombuffer(zlib.decompress(path.read_bytes()), "<u4").cumsum(dtype=np.int64)

    def save_mask(self, image_key: str, digest: str, runs: np.ndarray) -> None:
        _write_once(self._get_mask_path(image_key, digest), zlib.compress(np.diff(runs, prepend=0).astype("<u4")))

    def list_outputs(self, case_id: str) -> list[Output]:
        return _read_items(self._get_output_directory(case_id), Output)

    def save_output(self, case_id: str, output: Output) -> None:
        _write_item(self._get_output_directory(case_id), output)

    def has_written(self, name: str, checksum: str) -> bool:
        """Whether medseg has ever written this content to the file `name`, which covers all cases."""
        return (self.directory / "tables" / name / checksum).exists()

    def mark_written(self, name: str, checksum: str) -> None:
        _write_once(self.directory / "tables" / name / checksum, b"")

    def _get_mask_path(self, image_key: str, digest: str) -> Path:
        return self.get_image_directory(image_key) / "masks" / digest

    def _get_output_directory(self, case_id: str) -> Path:
        """The id is hashed, because a case's former name may be a patient's."""
        return self.directory / "outputs" / compute_digest(case_id)[:24]


def list_visible_names(directory: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(directory) if not name.startswith("."))  # noqa: PTH208 (faster)
    except FileNotFoundError, NotADirectoryError:
        return []


def _read_items[Item: (Revision, Rename, Output)](directory: Path, item_type: type[Item]) -> list[Item]:
    """Return the items in sequence. A copy that a synchronisation tool has renamed counts once."""
    names = [name for name in list_visible_names(directory) if name.endswith(".json")]
    items = {item.id: item for item in (_read_item(directory / name, item_type) for name in names)}
    return sorted(items.values(), key=lambda item: (get_sequence_number(item.id), item.id))


@lru_cache(maxsize=4096)
def _read_item(path: Path, item_type: Any) -> Any:
    with wrap_read_errors(path, "a file of the history"):
        return msgspec.json.decode(path.read_bytes(), type=item_type)


def _write_item(directory: Path, item: Revision | Rename | Output) -> None:
    _write_once(directory / f"{item.id}.json", msgspec.json.encode(item))


def _write_once(path: Path, data: bytes) -> None:
    if not path.exists():
        with atomic.replace_atomically(path) as partial_path, partial_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # unlike other outputs, this one cannot be computed again
