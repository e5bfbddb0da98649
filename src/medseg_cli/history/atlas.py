"""An atlas directory with a history. Its annotation files show only the parts that a person has checked."""

import fcntl
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from medseg_cli.core import atomic
from medseg_cli.core.annotation import Annotation
from medseg_cli.core.errors import InputError
from medseg_cli.core.identity import ImageIdentity, identify_pixels
from medseg_cli.history.actions import build_changes, build_part_values
from medseg_cli.history.archive import archive_file, hash_bytes, hash_file, read_file_origin
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.geometry import assign_label_ids
from medseg_cli.history.repository import Output, Repository, list_visible_names
from medseg_cli.history.revisions import Key, Rename, assign_id, format_time, get_author, rename_key
from medseg_cli.history.views import CaseViews, list_layout_files
from medseg_cli.io import masks, merging
from medseg_cli.io.annotations import read_files
from medseg_cli.io.atlas import encode_annotation
from medseg_cli.io.cases import Source, find_cases
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.images import encode_image, read_image
from medseg_cli.io.layout import find_annotated_cases

EDITOR_DIRECTORY = ".editor"
_NAMES_FILE = f"labels/{masks.NAMES_FILE}"


@dataclass(frozen=True, eq=False)
class AtlasCase:
    """`foreign_files` hold an annotation in another format, such as labelme JSON. That case is read-only."""

    source: Source
    geometry: ImageGeometry
    history: CaseHistory
    views: CaseViews
    foreign_files: tuple[Path, ...] = ()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, which is created if it does not exist."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class AtlasStore:
    """Threads and processes may share an atlas. A case has no stored history until the editor first changes it."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.repository = directory, Repository(directory)
        self._state_directory = directory / EDITOR_DIRECTORY / "written"
        self._images: dict[tuple[Source, int], tuple[ImageIdentity, ImageGeometry]] = {}
        self._cases: dict[str, tuple[object, AtlasCase]] = {}
        cases = find_annotated_cases(directory).values() if self.find_sources() else ()
        self._foreign_files = {
            case.stem: case.files
            for case in cases
            if case.source and not set(case.files) <= set(self._list_layout_paths(case.stem))
        }

    def find_sources(self) -> dict[str, Source]:
        """The images in the atlas, by case id."""
        directory = self.directory / "images"
        return {source.stem: source for source in find_cases([directory])} if list_visible_names(directory) else {}

    def load_case(self, source: Source) -> AtlasCase:
        """Return the case with the edits that wait in its files. The caller must not modify it."""
        with self._lock_atlas():
            return self._load_cached_case(source)

    def list_cases(self) -> list[AtlasCase]:
        with self._lock_atlas():
            return [self._load_cached_case(source) for source in self.find_sources().values()]

    def read_label_names(self) -> dict[int, str]:
        names = masks.read_names(self.directory / _NAMES_FILE)
        return {int(key): name for key, name in names.items() if key.isdecimal()}

    def modify_case(self, source: Source, modify_history: Callable[[CaseHistory], None]) -> AtlasCase:
        """Append a revision. An image enters `images/` with its first, as pixels and geometry without tags."""
        with self._lock_atlas():
            self._import_names()
            case = self._load_case(source)
            _check_writable(case)
            modify_history(case.history)
            if case.history.history.revisions:
                if case.history.identity.key not in (
                    self._identify_image(item)[0].key for item in self.find_sources().values()
                ):
                    suffix, data = encode_image(read_image(source))
                    atomic.write_bytes(self.directory / "images" / f"{source.stem}{suffix}", data)
                case.views.save_history()
                self._write_views()
            return self._load_cached_case(source)

    def rename_part(self, kind: Literal["structure", "landmark"], name: str, new_name: str) -> None:
        """Rename the part in every case, because templates are matched by name."""
        with self._lock_atlas():
            self._import_names()
            for case in map(self._load_case, self.find_sources().values()):
                if (kind, name) in case.history.parts:
                    _check_writable(case)
                    case.views.save_history()
            self._save_rename(kind, {name: new_name}, (time.time(), get_author()))
            self._write_views()

    def update_files(self) -> None:
        """Record the edits of files, and complete the views after a merge or an interruption."""
        if self.repository.directory.is_dir():
            with self._lock_atlas():
                self._import_names()
                self._write_views()

    def _lock_atlas(self) -> AbstractContextManager[None]:
        """Locking creates no file, so a read-only atlas can be read."""
        return lock_directory(self.directory)

    # Reading

    def _load_cached_case(self, source: Source) -> AtlasCase:
        identity, _ = self._identify_image(source)
        names = [*list_layout_files(self.directory, source.stem), _NAMES_FILE]
        version = (
            identity,
            [hash_file(path) for path in self._foreign_files.get(source.stem, ()) if path.is_file()],
            {name: hash_file(self.directory / name) for name in names},
            list_visible_names(self.repository.get_revision_directory(identity.key)),
            len(self.repository.list_outputs(source.stem)),
            self.repository.list_renames(),
            self._read_marker(source.stem),
        )
        if source.stem not in self._cases or self._cases[source.stem][0] != version:
            self._cases[source.stem] = version, self._load_case(source)
        return self._cases[source.stem][1]

    def _identify_image(self, source: Source) -> tuple[ImageIdentity, ImageGeometry]:
        version = source, source.files[0].stat().st_ctime_ns
        if version not in self._images:
            identity = identify_pixels(read_image(source).pixels)
            self._images[version] = identity, ImageGeometry.from_source(source)
        return self._images[version]

    def _load_case(self, source: Source) -> AtlasCase:
        identity, geometry = self._identify_image(source)
        history = CaseHistory(self.repository, identity)
        views = CaseViews(self.directory, geometry, history, list_layout_files(self.directory, source.stem))
        case = AtlasCase(source, geometry, history, views, self._foreign_files.get(source.stem, ()))
        if views.current_output and not case.foreign_files:
            self._import_deletions(case)
            views.import_edits(list(views.checksums))
        elif case.foreign_files or any(not views.is_known(*item) for item in views.checksums.items()):
            self._import_annotation(case)
        return case

    def _import_annotation(self, case: AtlasCase) -> None:
        """Import the files that were there before the editor first changed the case."""
        paths = [path for path in case.foreign_files or self._list_layout_paths(case.source.stem) if path.exists()]
        annotation, history = read_files(paths, case.geometry), case.history
        [labels] = merging.unify_label_ids([annotation], masks.read_names(self.directory / _NAMES_FILE))
        parts = history.codec.encode_annotation(Annotation(labels, annotation.landmarks))
        if paths:
            changes = build_changes(history, build_part_values(history, parts, {}))
            history.add_revision("import", changes, parents=(), origin=read_file_origin(paths[0]))
        label_ids = {name: part.label for (kind, name), part in parts.items() if kind == "structure"}
        case.views.add_output(case.views.describe_output(parts, label_ids, user_files=dict(case.views.checksums)))

    def _import_deletions(self, case: AtlasCase) -> None:
        """Deleting a file removes its parts. Deleting its whole directory does not."""
        output, history = case.views.current_output, case.history
        if not output or self._read_marker(case.source.stem) != output.id:
            return
        paths = [self.directory / name for name in output.files | output.user_files if name not in case.views.checksums]
        directories = {path.parent.name for path in paths if path.parent.is_dir() and path.parents[1] == self.directory}
        keys: list[Key] = [("structure", name) for name in output.structures if "labels" in directories]
        keys += [("landmark", name) for name in output.landmarks if "landmarks" in directories]
        if keys:
            values = dict.fromkeys(rename_key(key, history.history.renames, output.renames) for key in keys)
            origin = read_file_origin(paths[0].parent if paths[0].parent.exists() else self.directory)
            if not history.history.has_source(source := f"deletion {output.id} {sorted(directories)}"):
                changes = build_changes(history, values)
                history.add_revision("edit", changes, parents=output.heads, origin=origin, source=source)

    def _list_layout_paths(self, case_id: str) -> list[Path]:
        names = ("labels/{}.png", "labels/{}.nii.gz", "masks/{}", "landmarks/{}.csv")
        return [self.directory / name.format(case_id) for name in names]

    def _read_marker(self, case_id: str) -> str:
        """The id of the last output of which all files were written."""
        return path.read_text() if (path := self._state_directory / case_id).exists() else ""

    # Names

    def _import_names(self) -> None:
        """A name that a person has changed in names.csv is a rename."""
        checksum = hash_file(path := self.directory / _NAMES_FILE)
        if checksum and not self.repository.has_written(_NAMES_FILE, checksum):
            written, listed = self._read_written_names(), self.read_label_names()
            if names := {name: listed[label] for label, name in written.items() if listed.get(label, name) != name}:
                name_counts = Counter(names.get(name, name) for name in set(written.values()))
                if repeated_name := next((name for name, count in name_counts.items() if count > 1), None):
                    raise InputError(f"{path}: several ids have the name {repeated_name!r}; give each its own name")
                self._save_rename("structure", names, read_file_origin(path))

    def _read_written_names(self) -> dict[int, str]:
        """The names by id that the label files on disk use, after all renames."""
        renames, names = self.repository.list_renames(), {}
        for source in self.find_sources().values():
            if self.repository.list_outputs(source.stem) and (
                output := self._load_cached_case(source).views.current_output
            ):
                for name, label in output.label_ids.items():
                    names[label] = rename_key(("structure", name), renames, output.renames)[1]
        return names

    def _save_rename(
        self, kind: Literal["structure", "landmark"], names: dict[str, str], origin: tuple[float, str]
    ) -> None:
        """A deleted part that had one of the new names stays separate, and so restorable."""
        renames = self.repository.list_renames()
        keys = {
            key for image in self.repository.list_image_keys() for key in self.repository.load_history(image).part_keys
        }
        taken_names = [name for name in names.values() if (kind, name) in keys and name not in names]
        names = names | {name: f"{name} (deleted {len(renames) + 1})" for name in taken_names}
        rename = Rename(time=format_time(origin[0]), author=origin[1], kind=kind, names=names)
        self.repository.save_rename(assign_id(rename, (item.id for item in renames), "r"))

    def _assign_names(self, cases: list[AtlasCase]) -> dict[int, str]:
        """Return the table of the present structures, and of the listed names that no case has ever had."""
        listed, renames = self.read_label_names(), self.repository.list_renames()
        parts = {key: part for case in cases for key, part in case.history.checked_parts.items()}
        known_names = {key[1] for case in cases for key in case.history.history.part_keys if key[0] == "structure"}
        known_names |= {name for rename in renames if rename.kind == "structure" for name in rename.names}
        names = {label: name for label, name in listed.items() if name not in known_names}
        preferred = [(label, name) for label, name in listed.items() if not renames]
        # The files of a case without a stored history are not rewritten, so their ids come first.
        for case in sorted(cases, key=self._has_stored_history):
            if output := case.views.current_output:
                for name, label in output.label_ids.items():
                    preferred.append((label, rename_key(("structure", name), renames, output.renames)[1]))
        for label, name in preferred:
            if ("structure", name) in parts and label not in names and name not in names.values():
                names[label] = name
        return {label: name for name, label in assign_label_ids(parts, names).items()}

    # Writing

    def _has_stored_history(self, case: AtlasCase) -> bool:
        return not case.foreign_files and self.repository.get_revision_directory(case.history.identity.key).is_dir()

    def _write_views(self) -> None:
        cases = [self._load_cached_case(source) for source in self.find_sources().values()]
        names = self._assign_names(cases)
        label_ids = {name: label for label, name in names.items()}
        for case in filter(self._has_stored_history, cases):
            parts = case.history.checked_parts
            output, current = case.views.describe_output(parts, label_ids), case.views.current_output
            if not (
                current
                and self._is_complete(case, current)
                and replace(current, id="", files={}, user_files={}) == output
            ):
                self._write_case(self._load_case(case.source), names)
        self._write_names(names)

    def _is_complete(self, case: AtlasCase, output: Output) -> bool:
        return (
            self._read_marker(case.source.stem) == output.id
            and case.views.checksums == output.files | output.user_files
        )

    def _write_case(self, case: AtlasCase, names: dict[int, str]) -> None:
        parts, marker_path = case.history.checked_parts, self._state_directory / case.source.stem
        files = encode_annotation(case.source.stem, case.history.build_annotation(parts, names), case.geometry.grid)
        output = case.views.describe_output(parts, {name: label for label, name in names.items()})
        case.views.save_history()
        marker_path.unlink(missing_ok=True)
        atomic.write_text(marker_path, case.views.write_files(files, output).id)

    def _write_names(self, names: dict[int, str]) -> None:
        """A person's version is logged too, so that copying it back later is no rename."""
        checksum = hash_file(path := self.directory / _NAMES_FILE)
        if checksum and not self.repository.has_written(_NAMES_FILE, checksum):
            self.repository.mark_written(_NAMES_FILE, archive_file(self.directory, _NAMES_FILE))
        if names != self.read_label_names():
            self.repository.mark_written(_NAMES_FILE, hash_bytes(data := masks.format_names(names).encode()))
            atomic.write_bytes(path, data)


def _check_writable(case: AtlasCase) -> None:
    if case.foreign_files:
        raise InputError(f"{case.foreign_files[0]}: is read-only in the editor")
