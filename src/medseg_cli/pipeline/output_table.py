"""A table at a path that the user chose, which is never replaced at the cost of what a person typed into it."""

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from medseg_cli.core import atomic
from medseg_cli.core.errors import UsageError


@dataclass(frozen=True)
class OutputTable:
    """A hidden file beside `path` lists the checksum of every version that was written there."""

    path: Path
    header_pattern: bytes  # a regular expression for the first line of every table of this kind

    def check_replaceable(self) -> None:
        """Raise if the file is not a table of this kind, or is known to have been edited."""
        self._read_unverified_content()

    def write_text(self, text: str) -> None:
        """Replace the file. One without checksums, as from medseg 0.2, is first copied unless `text` has its lines."""
        data = text.encode(errors="replace")
        with atomic.replace_atomically(self.path) as partial_path:
            previous_data = self._read_unverified_content()
            if not set(previous_data.splitlines()) <= set(data.splitlines()):
                backup_path = self.path.with_name(f"{self.path.name}.{_hash_content(previous_data)[:8]}.bak")
                atomic.write_bytes(backup_path, previous_data)
                has_same_columns = previous_data.splitlines()[0] == data.splitlines()[0]
                level = logging.INFO if has_same_columns else logging.WARNING
                logging.getLogger(__name__).log(level, "%s: the previous table is kept as %s", self.path, backup_path)
            # Recorded before the rename, so that either version is replaceable after an interruption.
            checksums = self._read_checksums() | {_hash_content(data), _hash_content(previous_data)}
            atomic.write_text(self._checksum_path, "".join(f"{checksum}\n" for checksum in sorted(checksums)))
            partial_path.write_bytes(data)

    @property
    def _checksum_path(self) -> Path:
        return self.path.with_name(f".{self.path.name}.checksums")

    def _read_checksums(self) -> set[str]:
        return set(self._checksum_path.read_text(errors="replace").split()) if self._checksum_path.is_file() else set()

    def _read_unverified_content(self) -> bytes:
        """Return the file's content, or nothing if it is absent or a recorded version."""
        data, checksums = self.path.read_bytes() if self.path.is_file() else b"", self._read_checksums()
        is_recorded = _hash_content(data) in checksums
        if data and checksums and not is_recorded:
            raise UsageError(
                f"{self.path}: was edited, so this command did not write it; move it, or choose another output"
            )
        if data and not re.fullmatch(self.header_pattern, data.partition(b"\n")[0]):
            raise UsageError(f"{self.path}: this command did not write it; move it, or choose another output")
        return b"" if is_recorded else data


def _hash_content(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
