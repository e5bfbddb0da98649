"""Assigning case ids, so that one file stays one case and a later run cannot give its id to another image."""

import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.identity import identify_pixels
from medseg_cli.history.repository import list_visible_names
from medseg_cli.io.cases import STATE_DIRECTORY, Source, get_stem, normalize_stem
from medseg_cli.io.images import read_image
from medseg_cli.results.locks import acquire_lock
from medseg_cli.results.records import read_record, read_signature, write_record
from medseg_cli.storage import hdf5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """The input that holds a case id."""

    path: Path  # relative to the output directory
    digest: str
    case_id: str = ""  # empty in version 0.1, which stored only the normalised id
    slice_names: tuple[Path, ...] = ()  # distinguish the DICOM series of one directory
    image_side: str = ""
    signature: int | None = None  # of the files when they had `digest`


@dataclass(frozen=True)
class OriginIndex:
    command: str
    origins: dict[str, Origin]  # by normalised case id, oldest first


def read_origin_index(directory: Path) -> OriginIndex | None:
    return read_record(directory / STATE_DIRECTORY / "origins", OriginIndex)


def assign_case_ids(
    sources: Sequence[Source], directory: Path, command: str, get_image_key: Callable[[str], str | None] | None = None
) -> dict[Source, str | None]:
    """Return the sources with their case ids as stems, each with its file digest, or None if it cannot be opened.

    A known file keeps its id. A new file whose stem belongs to another image is prefixed with its directory's name.
    `get_image_key` returns the key of a case's image, by which it is recognised after its file is gone.
    """
    if directory.is_file() or (directory.suffix.lower() in hdf5.SUFFIXES and not directory.is_dir()):
        raise UsageError(f"{directory}: `{command}` writes a directory, not one file; give a directory name")
    resolved = directory.resolve()
    previous_index, resolve_path = read_origin_index(directory), cache(Path.resolve)
    digests = {item.signature: item.digest for item in (previous_index.origins.values() if previous_index else ())}
    new_origins = {source: _create_origin(source, resolved, digests, resolve_path) for source in sources}
    with acquire_lock(directory, "origins"):
        index = read_origin_index(directory) or OriginIndex(command, {})
        names = (*list_visible_names(directory), *list_visible_names(directory / "cases"))
        stored_ids = {normalize_stem(name[:-3]): name[:-3] for name in names if name.endswith(".h5")}
        if index.command != command and stored_ids:
            raise UsageError(f"{directory}: holds the output of `{index.command}`; choose another directory")
        origins = {
            key: origin if origin.case_id else replace(origin, case_id=stored_ids.get(key, ""))
            for key, origin in index.origins.items()
        }
        case_ids = _match_known_files(new_origins, origins)
        assigned = {normalize_stem(case_id) for case_id in case_ids.values()}
        stems = {normalize_stem(source.stem) for source in sources if source not in case_ids}
        for source, origin in new_origins.items():
            if source not in case_ids:
                case_ids[source] = next(
                    case_id
                    for case_id in _generate_case_ids(source)
                    if (key := normalize_stem(case_id)) not in assigned
                    and (case_id == source.stem or key not in stems)
                    and _can_reuse_id(origins.get(key), key in stored_ids, source, origin, resolved, get_image_key)
                )
                assigned.add(normalize_stem(case_ids[source]))
            if case_ids[source] != source.stem:
                _log.info("%s: is case %s", source.path, case_ids[source])
            if origin.digest:
                origins[normalize_stem(case_ids[source])] = replace(origin, case_id=case_ids[source])
        write_record(directory / STATE_DIRECTORY / "origins", OriginIndex(command, origins))
    return {replace(source, stem=case_ids[source]): origin.digest or None for source, origin in new_origins.items()}


def try_hash_files(source: Source) -> str | None:
    try:
        return source.hash_files()
    except InputError:
        return None


def _create_origin(
    source: Source, directory: Path, digests: dict[int | None, str], resolve_path: Callable[[Path], Path]
) -> Origin:
    """`digests` holds the file digests of an earlier run by signature, so that an unchanged file is not read."""
    signature = None
    with suppress(InputError):
        signature = read_signature(source.list_data_files())
    digest = (signature and digests.get(signature)) or try_hash_files(source) or ""
    path = Path(os.path.relpath(resolve_path(source.path.parent) / source.path.name, directory))
    return Origin(path, digest, "", tuple(Path(path.name) for path in source.slices), source.image_side, signature)


def _match_known_files(new_origins: dict[Source, Origin], origins: dict[str, Origin]) -> dict[Source, str]:
    """Return the ids of the sources whose path is in the index. Each id is used once."""
    by_path = defaultdict(list)
    for origin in origins.values():
        if origin.case_id:
            by_path[origin.path, origin.image_side].append(origin)
    case_ids = {}
    for source, new in new_origins.items():
        for known in by_path[new.path, new.image_side]:
            if not source.slices or known.digest == new.digest or set(known.slice_names) & set(new.slice_names):
                by_path[new.path, new.image_side].remove(known)
                case_ids[source] = known.case_id
                break
    return case_ids


def _generate_case_ids(source: Source) -> Iterator[str]:
    yield source.stem
    yield (prefixed := f"{get_stem(source.path.absolute().parent.resolve())}_{source.stem}".lstrip("."))
    yield from (f"{prefixed}_{number}" for number in itertools.count(2))


def _can_reuse_id(
    owner: Origin | None,
    has_result: bool,
    source: Source,
    origin: Origin,
    directory: Path,
    get_image_key: Callable[[str], str | None] | None,
) -> bool:
    """Whether the id's owner is the same file, modified or moved; has the same pixels; or is gone without a result."""
    if owner is None or not origin.digest or owner.path == origin.path or owner.digest == origin.digest:
        return True
    owner_key = _try_identify_image(directory / owner.path, owner.image_side)
    if owner_key or (has_result and get_image_key and (owner_key := get_image_key(owner.case_id))):
        return owner_key == _try_identify_image(source, source.image_side)
    return not has_result


def _try_identify_image(source: Source | Path, image_side: str) -> str | None:
    try:
        return identify_pixels(read_image(source).pixels, image_side).key
    except InputError:
        return None
