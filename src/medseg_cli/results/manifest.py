"""Checksums that distinguish medseg's files from a user's, in outputs that have no history."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from medseg_cli.core import atomic
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.history.archive import archive_file, hash_file
from medseg_cli.io.cases import STATE_DIRECTORY


@dataclass(frozen=True)
class ChecksumManifest:
    """The checksums of a group of files as medseg wrote them, by path relative to `directory`."""

    directory: Path
    group: str

    def write_files(self, files: Mapping[str, bytes], retained: Collection[str] = ()) -> None:
        """Make the group consist of `files` and its `retained` members. A user's file is never replaced or deleted.

        While files change, the manifest lists both their old and new checksums. After a crash at any point, a file
        with any other checksum is therefore the user's.
        """
        old = self.read_checksums()
        new = {name: old[name] for name in retained if name in old}
        new |= {name: [hashlib.sha256(data).hexdigest()] for name, data in files.items()}
        if new != old:
            self._write_checksums({name: [*old.get(name, ()), *new.get(name, ())] for name in old | new})
        for name in old | new:
            path = self.directory / name
            checksum = hash_file(path)
            if checksum in new.get(name, ()) or checksum not in (None, *old.get(name, ())):
                continue
            if name in files:
                atomic.write_bytes(path, files[name])
            else:
                path.unlink(missing_ok=True)
        if new != old:
            self._write_checksums(new)

    def adopt_files(self, names: Iterable[str], *, archive: bool) -> None:
        """Let `write_files` replace the present content of these files, optionally after archiving a copy."""
        adopted = {}
        for name in names:
            path = self.directory / name
            if path.is_file():
                adopted[name] = [archive_file(self.directory, name) if archive else str(hash_file(path))]
        if adopted:
            self._write_checksums(self.read_checksums() | adopted)

    def find_modified_files(self, names: Iterable[str] | None = None) -> dict[str, str]:
        """Return the checksums of those of `names`, by default the group's files, that medseg did not write."""
        written = self.read_checksums()
        checksums = {name: hash_file(self.directory / name) for name in (written if names is None else names)}
        return {name: value for name, value in checksums.items() if value and value not in written.get(name, ())}

    def read_checksums(self) -> dict[str, list[str]]:
        if not self._path.exists():
            return {}
        with wrap_read_errors(self._path, "a checksum manifest"):
            entries = json.loads(self._path.read_bytes()).items()
            return {name: value.split() for name, value in entries if name[0] != "/" and ".." not in name.split("/")}

    def _write_checksums(self, checksums: Mapping[str, list[str]]) -> None:
        entries = {name: " ".join(values) for name, values in checksums.items()}
        atomic.write_text(self._path, json.dumps(entries, indent=0, sort_keys=True))

    @property
    def _path(self) -> Path:
        return self.directory / STATE_DIRECTORY / "written" / f"{self.group}.json"


def list_groups(directory: Path, prefix: str) -> list[str]:
    """Return each `name` for which the group `prefix/name` has a manifest."""
    return [path.stem for path in (directory / STATE_DIRECTORY / "written" / prefix).glob("*.json")]
