"""Reading the state of a result directory of format version 1 or 2, which had no history."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import numpy as np
from msgspec.structs import replace as replace_part

from medseg_cli.core.errors import InputError
from medseg_cli.core.identity import ImageIdentity, identify_pixels
from medseg_cli.core.image import Grid
from medseg_cli.core.orientation import AxisOrientation
from medseg_cli.history.actions import build_changes
from medseg_cli.history.archive import ARCHIVE_DIRECTORY
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.revisions import Key, Value
from medseg_cli.history.views import hash_files
from medseg_cli.io import tables
from medseg_cli.io.cases import STATE_DIRECTORY, Source, find_series, normalize_stem
from medseg_cli.io.images import read_image, read_volume_grid, to_volume_grid
from medseg_cli.results.corrections import import_correction
from medseg_cli.results.manifest import ChecksumManifest
from medseg_cli.results.origins import OriginIndex, read_origin_index, try_hash_files
from medseg_cli.results.records import RunRecord, SourceRecord, read_record
from medseg_cli.storage import hdf5
from medseg_cli.storage.schemas.result import Case, PredictionOrigin

_EXPORTS = ("coco", "labelme", "slicer", "stl")


@dataclass(frozen=True)
class _Identity:
    pixel_digest: str = ""


@dataclass(frozen=True)
class _Grid:
    shape: tuple[int, ...]
    index_to_world: list[list[float]]
    spacing_source: str | None


@dataclass(frozen=True)
class _UserFile:
    checksum: str
    role: str


@dataclass(frozen=True)
class Version2Record:
    source: SourceRecord | None = None
    identity: _Identity = _Identity()
    volume_grid: _Grid | None = None
    origin: PredictionOrigin = field(default_factory=PredictionOrigin)
    failure: str = ""
    user_files: dict[str, _UserFile] = field(default_factory=dict)


def get_record_directory(directory: Path) -> Path:
    return directory / STATE_DIRECTORY / "cases"


def read_case_record(directory: Path, case_id: str) -> Version2Record:
    """Version 1 has no record per case. Its paths are in the origins, and its stale cases in `summary.csv`."""
    with suppress(InputError):
        if record := read_record(get_record_directory(directory) / case_id, Version2Record):
            return record
    if not (directory / "cases" / f"{case_id}.h5").exists():
        return Version2Record()
    index, stale_ids = _read_shared_state(directory, (directory / "cases").stat().st_mtime_ns)
    record = Version2Record(origin=PredictionOrigin("stale" if case_id in stale_ids else ""))
    if not (index and (input_file := index.origins.get(normalize_stem(case_id)))):
        return record
    series = find_series(path) if (path := directory / input_file.path).is_dir() else None
    source = Source(case_id, path, series.slices if series else (), image_side=input_file.image_side)
    return replace(record, source=SourceRecord.from_source(source, directory))


def derive_run_record(directory: Path) -> RunRecord:
    index = read_origin_index(directory)
    exports = _EXPORTS if any(directory.glob("cases/[!.]*.h5")) else ()  # the store keeps those with a directory
    return RunRecord(index.command, exports=exports) if index else RunRecord(exports=exports)


def complete_prediction(directory: Path, case_id: str, stored: Case, provenance: hdf5.Provenance) -> Case:
    """Add what version 3 stores. If the image is gone, its old digest is the key until `import_earlier_keys`."""
    record, inputs = read_case_record(directory, case_id), provenance.inputs
    side, pixel_digest = inputs.get("side", ""), record.identity.pixel_digest
    identity = _create_stored_identity(pixel_digest or inputs["image"], stored.grid.shape, side)
    identity, volume_grid = replace(identity, pixel_digest=pixel_digest), to_volume_grid(stored.grid)
    if record.source:
        with suppress(InputError):
            image = read_image(source := record.source.resolve_source(directory))
            actual = identify_pixels(image.pixels, side)
            if actual.pixel_digest == pixel_digest or try_hash_files(source) == inputs["image"]:
                identity, volume_grid = actual, read_volume_grid(source)
                if image.grid.ndim == 2 and image.grid.spacing_source and stored.grid.spacing_source != "--spacing":
                    # Earlier versions read neither a magnification nor a TIFF's calibration.
                    stored, record = replace(stored, grid=image.grid), replace(record, volume_grid=None)
    if grid := record.volume_grid:
        volume_grid = Grid(grid.shape, np.array(grid.index_to_world), grid.spacing_source)
    origin = replace(record.origin, is_guided="landmarks" in inputs)
    return replace(stored, identity=identity, volume_grid=volume_grid, origin=origin)


def read_written_files(directory: Path, case_id: str, *, has_previews: bool) -> dict[str, str]:
    """Return the checksums of the case's files that an earlier version wrote. Version 1 recorded none for previews."""
    recorded = ChecksumManifest(directory, f"cases/{case_id}").read_checksums()
    written = {name: value for name, value in hash_files(directory, recorded).items() if value in recorded[name]}
    previews = [f"previews/{case_id}.{suffix}" for suffix in ("jpg", "svg", "json")]
    return written | hash_files(directory, (name for name in previews if has_previews and name not in recorded))


def read_unrelated_files(directory: Path, case_id: str) -> dict[str, str]:
    user_files = read_case_record(directory, case_id).user_files
    return {name: file.checksum for name, file in user_files.items() if file.role == "unrelated"}


def freeze_corrected_case(case: CaseHistory) -> None:
    """An edit of a file that had no history fixed the whole annotation. The other parts stay too, but as unchecked."""
    if edits := [revision for revision in case.unsaved_revisions if revision.action == "edit"]:
        values = {key: part for key, part in case.parts.items() if key not in case.history.parts}
        origin = datetime.fromisoformat(edits[-1].time).timestamp(), edits[-1].author
        case.add_revision("import", build_changes(case, values), origin=origin)


def import_earlier_keys(case: CaseHistory, file_digest: str) -> None:
    """Import the work that was stored under the image's old digests while the image was unavailable."""
    identity, repository = case.identity, case.repository
    for digest in (identity.pixel_digest, file_digest):
        earlier_identity = _create_stored_identity(digest, identity.orientation.array_shape, identity.image_side)
        key = earlier_identity.key
        if (path := repository.directory.parent / ARCHIVE_DIRECTORY / "corrections" / f"{key}.h5").exists():
            import_correction(case, path, file_digest)
        if repository.get_image_directory(key).exists() and not case.history.has_source(key):
            earlier = CaseHistory(repository, earlier_identity)
            encoded = case.codec.encode_annotation(earlier.build_annotation(earlier.parts, {}))
            values: dict[Key, Value] = dict(earlier.history.values)
            values |= {
                name: replace_part(part, geometry=encoded[name].geometry) for name, part in earlier.parts.items()
            }
            case.add_revision("import", build_changes(case, values), parents=(), source=key)


def _create_stored_identity(digest: str, shape: tuple[int, ...], side: str) -> ImageIdentity:
    orientation = AxisOrientation(shape, tuple(range(len(shape))), (False,) * len(shape))
    return ImageIdentity(digest + side, orientation, image_side=side)


@lru_cache(maxsize=1)
def _read_shared_state(directory: Path, _modification_time: int) -> tuple[OriginIndex | None, set[str]]:
    """Return the origins and the stale case ids. The cache avoids reading both files once for every case."""
    path = directory / "summary.csv"
    rows = tables.read_rows(path) if path.exists() else []
    return read_origin_index(directory), {row[0] for row in rows if row[1:2] == ["stale"]}
