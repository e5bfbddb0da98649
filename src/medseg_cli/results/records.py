"""The state files in `.medseg/`: input paths, and caches from which tables are written without opening HDF5 files."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from medseg_cli.core import atomic
from medseg_cli.core.identity import ImageIdentity
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.core.result import Pose
from medseg_cli.core.review import Assessment, ReviewState
from medseg_cli.core.settings import Settings
from medseg_cli.io.cases import Source
from medseg_cli.storage.schemas.result import PredictionOrigin

_TIMESTAMP_RESOLUTION_NS = 2 * 10**9  # of the coarsest file systems

type RegionRow = tuple[int | str | float | None, ...]  # a row of measurements.csv, without its case


@dataclass(frozen=True)
class RunRecord:
    """The parameters of the latest run."""

    command: str = "medseg transfer"
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    exports: tuple[str, ...] = ()
    atlas_key: str = ""  # a prediction with another key is stale
    arguments: tuple[bytes, ...] = ()  # of the command, excluding its output, exports and settings
    model_path: Path | None = None  # relative to the result directory
    atlas_names: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SourceRecord:
    """A source with paths relative to the result directory, so that a study can be moved as a whole."""

    relative_source: Source
    result_directory: Path  # at the time of writing, in case the result directory is moved alone

    @classmethod
    def from_source(cls, source: Source, directory: Path) -> Self:
        path, *slices = (get_relative_path(path, directory) for path in (source.path, *source.slices))
        return cls(replace(source, path=path, slices=tuple(slices)), directory)

    def resolve_source(self, directory: Path) -> Source:
        source = self.relative_source
        if not os.path.exists(os.path.normpath(directory / source.path)):  # noqa: PTH110 (never raises)
            directory = self.result_directory
        path, *slices = (Path(os.path.normpath(directory / path)) for path in (source.path, *source.slices))
        return replace(source, path=path, slices=tuple(slices))


@dataclass(frozen=True)
class PredictionRecord:
    """What `cases/<case>.h5` held when it had the size and modification time `file_version`."""

    identity: ImageIdentity
    file_digest: str  # of the image
    origin: PredictionOrigin
    provenance_digest: str = ""
    file_version: tuple[int, int] | None = None


@dataclass(frozen=True)
class CaseTableData:
    """What the tables need from a case. It is valid while `inputs_digest` and the `checksums` of its files are."""

    assessment: Assessment
    pose: Pose | None
    review_state: ReviewState
    revision: str
    atlas_names: dict[int, str]
    region_rows: tuple[RegionRow, ...]
    problems: tuple[str, ...]
    edited_files: tuple[str, ...]
    inputs_digest: str = ""
    checksums: dict[str, str] = field(default_factory=dict)  # of the editable files
    file_names: tuple[str, ...] = ()  # of all views
    lacks_image_files: bool = False  # the image was unavailable when they were written


@dataclass(frozen=True)
class CaseRecord:
    source: SourceRecord | None = None
    failure: str = ""
    prediction: PredictionRecord | None = None  # the last one, even if a failure has removed it
    table_data: CaseTableData | None = None  # None until all of the case's files are written


def read_record[Record](path: Path, record_type: type[Record]) -> Record | None:
    if not path.exists():
        return None
    with wrap_read_errors(path, "a medseg state file"):
        return msgspec.msgpack.decode(path.read_bytes(), type=record_type, dec_hook=_decode_path)


def write_record(path: Path, record: object) -> None:
    data = msgspec.msgpack.encode(record, enc_hook=_encode_value)
    if not path.exists() or path.read_bytes() != data:
        atomic.write_bytes(path, data)


def read_signature(paths: Iterable[str | Path]) -> int | None:
    """Hash the status of the existing files. None if one changed so recently that its times may yet miss a change."""
    latest_trusted_ns, values = time.time_ns() - _TIMESTAMP_RESOLUTION_NS, []
    for path in paths:
        try:
            file_stat = os.stat(path)  # noqa: PTH116 (several times faster)
        except OSError:
            continue
        if file_stat.st_ctime_ns > latest_trusted_ns:
            return None
        values.append((file_stat.st_ctime_ns, file_stat.st_ino, file_stat.st_size))
    return hash(tuple(values)) if values else None


def get_relative_path(path: Path, directory: Path) -> Path:
    """Return `path` relative to the resolved `directory`. A link to a file keeps its name."""
    return Path(os.path.relpath(path.parent.resolve() / path.name, directory))


def escape_text(text: str | Path) -> str:
    """Escape the bytes of a file name that are not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")


def _encode_value(value: Path | np.generic) -> object:
    return os.fsencode(value) if isinstance(value, Path) else value.item()


def _decode_path(_: type, value: bytes) -> Path:
    return Path(os.fsdecode(value))
