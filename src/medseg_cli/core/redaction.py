"""Removing directories, whose names may identify patients, from the text of output files."""

import re
from pathlib import Path

_LEADING_DIRECTORY = re.compile(r"(?:(?!: ).)*/(?=[^/]+: )")  # of an error message, `PATH: cause`
_ABSOLUTE_DIRECTORY = re.compile(r"""(?<![^\s'"(])/(?=\S)(?:(?![:;] | ['"]?/).)*/""")


def remove_directories(message: str, *directories: Path) -> str:
    """Reduce the paths in an error `message` to file names.

    That covers its leading path, absolute paths, and paths in `directories`. Names may contain spaces.
    """
    for directory in sorted(directories, key=lambda path: len(path.parts), reverse=True):
        message = _remove_prefix(message, f"{directory}/")
    if leading := _LEADING_DIRECTORY.match(message):
        message = _remove_prefix(message, leading[0])
    return _ABSOLUTE_DIRECTORY.sub("", message)


def _remove_prefix(message: str, prefix: str) -> str:
    """Remove `prefix` from each path that starts with it, together with any subdirectories."""
    return re.sub(rf"""(?<![^\s'"(]){re.escape(prefix)}(?:[^\s/]+/)*""", "", message)
