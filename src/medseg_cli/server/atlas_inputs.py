"""The cases of `medseg annotate`: the images of the atlas, and those inputs that are not in it yet."""

import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from medseg_cli.core.errors import InputError
from medseg_cli.core.identity import identify_pixels
from medseg_cli.history.atlas import EDITOR_DIRECTORY
from medseg_cli.io.cases import Source, normalize_stem
from medseg_cli.io.images import read_image, read_volume_grid
from medseg_cli.pipeline.child import open_fork_safe_executor
from medseg_cli.results.records import read_record, read_signature, write_record


def merge_sources(directory: Path, atlas_sources: dict[str, Source], inputs: Sequence[Source]) -> dict[str, Source]:
    """Return all sources by case id. An input with the pixels of an atlas image is that case, whatever its name.

    Any other input whose stem is in use gets a numeric suffix.
    """
    sources = {normalize_stem(case_id): source for case_id, source in atlas_sources.items()}
    keys = _read_keys(directory, list(atlas_sources.values()), inputs) if atlas_sources else {}
    atlas_keys = {keys[source] for source in atlas_sources.values()} - {""}
    for source in inputs:
        if keys.get(source) not in atlas_keys:
            case_ids = itertools.chain([source.stem], (f"{source.stem}_{number}" for number in itertools.count(2)))
            case_id = next(case_id for case_id in case_ids if normalize_stem(case_id) not in sources)
            sources[normalize_stem(case_id)] = replace(source, stem=case_id)
    return {source.stem: source for _, source in sorted(sources.items())}


def _read_keys(directory: Path, atlas_sources: Sequence[Source], inputs: Sequence[Source]) -> dict[Source, str]:
    """Only an image of the size of an atlas image is decoded, and its key is cached. The others have an empty key."""
    cache_path, cached_keys = directory / EDITOR_DIRECTORY / "image_keys", dict[int, str]()
    with suppress(InputError):
        cached_keys = read_record(cache_path, dict[int, str]) or {}
    sizes = {tuple(sorted(read_volume_grid(source).shape)) for source in atlas_sources}

    def read_key(source: Source) -> str:
        with suppress(InputError):  # reported when the case is opened
            if (signature := read_signature(source.list_data_files())) in cached_keys:
                return cached_keys[signature]
            if tuple(sorted(read_volume_grid(source).shape)) in sizes:
                key = identify_pixels(read_image(source).pixels).key
                cached_keys.update({signature: key} if signature else {})
                return key
        return ""

    with open_fork_safe_executor(os.process_cpu_count() or 1) as executor:
        keys = dict(zip(sources := [*atlas_sources, *inputs], executor.map(read_key, sources), strict=True))
    write_record(cache_path, cached_keys)
    return keys
