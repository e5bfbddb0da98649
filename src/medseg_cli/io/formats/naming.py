"""The names of structures, points and images in annotation files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path, PureWindowsPath

from medseg_cli.io.cases import get_stem

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def normalize_name(name: object) -> str:
    """Return `name` in NFC form, with control characters and whitespace runs replaced by one volume_grid."""
    text = _CONTROL_CHARACTER.sub(" ", "" if name is None else str(name))
    return " ".join(unicodedata.normalize("NFC", text).split())


def disambiguate_placeholder(name: str, used_names: Collection[str]) -> str:
    """Return the placeholder `name` of an unnamed structure: `2`, or `id 2` if `2` is in `used_names`."""
    while name in used_names:
        name = f"id {name}"
    return name


@cache  # called for every image pair of a multi-image annotation file
def parse_stem(path_text: str) -> str:
    """Return the stem of a POSIX or Windows path stored in an annotation. The path is never opened."""
    return get_stem(Path(PureWindowsPath(path_text).name))


def find_shared_point_names(images: Iterable[Iterable[tuple[object, Collection[str]]]]) -> set[str]:
    """Return the point names that two skeleton types use on one image. An image lists `(type, point names)` pairs."""
    skeleton_types = defaultdict(set)
    for image_index, skeletons in enumerate(images):
        for skeleton_type, names in skeletons:
            for name in names:
                skeleton_types[image_index, name].add(skeleton_type)
    return {name for (_, name), types in skeleton_types.items() if len(types) > 1}
