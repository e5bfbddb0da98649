"""Checksums, and the directory `archive/`, which keeps each file of a person that medseg imports or replaces."""

import hashlib
import logging
import pwd
from contextlib import suppress
from pathlib import Path

from medseg_cli.core import atomic

ARCHIVE_DIRECTORY = "archive"


def archive_file(directory: Path, name: str) -> str:
    """Copy a file to `archive/<checksum prefix>/<name>`, and return its checksum."""
    checksum = hash_bytes(data := (directory / name).read_bytes())
    if not (archived_path := directory / ARCHIVE_DIRECTORY / checksum[:12] / name).exists():
        atomic.write_bytes(archived_path, data)
        logging.getLogger(__name__).info("%s: archived as %s", directory / name, archived_path)
    return checksum


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 of a file, or None if it does not exist."""
    try:
        return hash_bytes(path.read_bytes())
    except FileNotFoundError:
        return None


def read_file_origin(path: Path) -> tuple[float, str]:
    """Return when a file was saved and who owns it. Whoever imports it may be someone else, such as cron."""
    file_stat = path.stat()
    with suppress(KeyError):
        return file_stat.st_mtime, pwd.getpwuid(file_stat.st_uid).pw_name
    return file_stat.st_mtime, str(file_stat.st_uid)
