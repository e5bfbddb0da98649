"""Reading and writing HDF5 files of every kind. docs/storage.md specifies the layouts."""

import importlib
import io
import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import msgspec

from medseg_cli import __version__
from medseg_cli.core import atomic
from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.core.settings import Settings, remove_paths
from medseg_cli.storage.codecs import Tree
from medseg_cli.storage.versions import Schema

SUFFIXES: tuple[str, ...] = (".h5", ".hdf5")
KINDS = ("atlas", "features", "flow", "landmarks", "result", "sam", "scores", "shape", "sweep")


@dataclass(frozen=True)
class Provenance:
    """What a file was computed from.

    `settings` is any JSON-encodable value, and is read back as plain JSON. `inputs` holds content hashes by role.
    """

    settings: Any
    inputs: dict[str, str]

    def __post_init__(self) -> None:
        if isinstance(self.settings, Settings):
            object.__setattr__(self, "settings", remove_paths(self.settings))


def get_schema(kind: str) -> Schema:
    """Schemas are imported on demand, because those of models import their numerical code."""
    if kind not in KINDS:
        raise ValueError(f"kind {kind!r} is unknown; upgrade medseg")
    return importlib.import_module(f"medseg_cli.storage.schemas.{kind}").SCHEMA


def save_file(path: Path, kind: str, value: Any, provenance: Provenance) -> None:
    """Write `value` atomically, in the current version of `kind`."""
    check_replaceable(path, kind)
    with atomic.replace_atomically(path) as partial_path, _open_unlocked(partial_path, "w") as file:
        _write_root(file, kind, value, provenance)


def encode_file(kind: str, value: Any, provenance: Provenance) -> bytes:
    """Return the content that `save_file` writes."""
    with h5py.File(stream := io.BytesIO(), "w") as file:
        _write_root(file, kind, value, provenance)
    return stream.getvalue()


def load_file[T](path: Path, kind: str, value_type: type[T]) -> T:
    """Read a file of any version of `kind`, whose schema must produce `value_type`."""
    return load_with_provenance(path, kind, value_type)[0]


def load_with_provenance[T](path: Path, kind: str, value_type: type[T]) -> tuple[T, Provenance]:
    with open_file(path, kind) as file:
        value = get_schema(kind).root.read(read_tree(file))
        assert isinstance(value, value_type)
        return value, _decode_provenance(file)


def load_member(path: Path, member_path: str) -> Any:
    """Read one member, such as `image/grid`, by its name in the current version."""
    with open_file(path) as file:
        return get_schema(file.attrs["kind"]).root.read_member(read_tree(file), member_path)


def read_kind(path: Path) -> str | None:
    """Return the kind of a medseg file, or None if `path` is not HDF5."""
    if not path.is_file() or not (path.suffix.lower() in SUFFIXES or h5py.is_hdf5(path)):
        return None
    with open_file(path) as file:
        return file.attrs["kind"]


def read_provenance(path: Path) -> Provenance:
    with open_file(path) as file:
        return _decode_provenance(file)


def is_current(path: Path, provenance: Provenance) -> bool:
    """Whether this version of medseg wrote `path` with `provenance`."""
    expected = Provenance(json.loads(msgspec.json.encode(provenance.settings)), provenance.inputs)
    try:
        with open_file(path) as file:
            return file.attrs["medseg_version"] == __version__ and _decode_provenance(file) == expected
    except InputError:
        return False


def check_replaceable(path: Path, kind: str) -> None:
    """Raise if `path` is a valid HDF5 file of another program, another kind or a newer version."""
    with suppress(OSError), _open_unlocked(path, "r") as file:  # a missing or corrupt file is replaceable
        if not _is_medseg_file(file):
            raise UsageError(f"{path}: medseg did not write it; move it, or choose another output")
        if (stored_kind := file.attrs["kind"]) != kind:
            raise UsageError(f"{path}: has kind {stored_kind!r}, not {kind!r}; choose another output")
        if file.attrs["format_version"] > get_schema(kind).version:
            raise UsageError(f"{path}: a newer medseg wrote it; upgrade, or choose another output")


@contextmanager
def open_file(path: Path, kind: str | None = None) -> Iterator[h5py.File]:
    """Open and validate a medseg file."""
    with wrap_read_errors(path, f"a medseg {kind or 'HDF5'} file"):
        if path.stat().st_size == 0 or not h5py.is_hdf5(path):
            raise ValueError("the file is empty or not HDF5")
        with _open_unlocked(path, "r") as file:
            if not _is_medseg_file(file):
                raise ValueError("medseg did not write it")
            if kind not in (None, file.attrs["kind"]):
                raise ValueError(f"wrong kind, {file.attrs['kind']!r}")
            if (version := file.attrs["format_version"]) > (supported := get_schema(file.attrs["kind"]).version):
                raise ValueError(f"format {version} is from a newer medseg (supported: {supported}); upgrade medseg")
            for member_path, link_type in _list_links(file):
                if link_type != h5py.h5l.TYPE_HARD:
                    raise ValueError(f"{member_path!r} is a link, and links are not followed")
            yield file


def read_tree(file: h5py.File) -> Tree:
    """Return the members of an open file, migrated to the current version. Datasets stay unread."""
    groups: dict[str, Tree] = {"": dict(file.attrs)}
    for member_path, _ in _list_links(file):
        parent_path, name = posixpath.split(member_path)
        if isinstance(node := file[member_path], h5py.Group):
            node = groups[member_path] = dict(node.attrs)
        groups[parent_path][name] = node
    get_schema(file.attrs["kind"]).migrate_tree(groups[""], file.attrs["format_version"])
    return groups[""]


@contextmanager
def _open_unlocked(path: Path, mode: Literal["r", "w"]) -> Iterator[h5py.File]:
    """Open through a file object, which HDF5 never locks. Files are replaced and never modified, so need no lock.

    `locking=False` would be overridden by HDF5_USE_FILE_LOCKING, and conflict with another handle in this process.
    """
    with path.open("rb" if mode == "r" else "w+b") as stream, h5py.File(stream, mode) as file:
        yield file


def _write_root(file: h5py.File, kind: str, value: Any, provenance: Provenance) -> None:
    schema = get_schema(kind)
    file.attrs.update(
        kind=kind,
        format_version=schema.version,
        medseg_version=__version__,
        settings=msgspec.json.encode(provenance.settings).decode(),
        inputs=json.dumps(provenance.inputs, sort_keys=True),
    )
    schema.root.write(file, "/", value)


def _list_links(file: h5py.File) -> list[tuple[str, int]]:
    """Return every member's path and link type, parents first. `File.visititems_links` is many times slower."""
    links: list[tuple[str, int]] = []
    file.id.links.visit(lambda name, info: links.append((name.decode(), info.type)), info=True)
    return links


def _is_medseg_file(file: h5py.File) -> bool:
    return "kind" in file.attrs and "format_version" in file.attrs


def _decode_provenance(file: h5py.File) -> Provenance:
    return Provenance(json.loads(file.attrs["settings"]), json.loads(file.attrs["inputs"]))
