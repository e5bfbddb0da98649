"""The files that show one case. Those that a person has edited are imported; all are rewritten from the history."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from medseg_cli.core import atomic
from medseg_cli.core.errors import InputError
from medseg_cli.history.actions import build_changes, build_part_values
from medseg_cli.history.archive import archive_file, hash_bytes, hash_file, read_file_origin
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.file_edits import EditedFile
from medseg_cli.history.repository import Output, list_visible_names
from medseg_cli.history.revisions import REVIEW, Change, Key, Part, assign_id
from medseg_cli.io import masks
from medseg_cli.io.formats.geometry import ImageGeometry

_MASK_SUFFIXES = (".png", ".nii.gz")


def list_layout_files(directory: Path, case_id: str) -> list[str]:
    """Return the paths, relative to `directory`, that may hold a case's annotation in the shared layout."""
    mask_names = list_visible_names(directory / "masks" / case_id)
    return [
        *(f"masks/{case_id}/{name}" for name in mask_names if name.endswith(_MASK_SUFFIXES)),
        *(f"labels/{case_id}{suffix}" for suffix in (*_MASK_SUFFIXES, f".{masks.NAMES_FILE}")),
        f"landmarks/{case_id}.csv",
    ]


def hash_files(directory: Path, names: Iterable[str]) -> dict[str, str]:
    """Return the checksums of those of `names` that exist."""
    return {name: checksum for name in names if (checksum := hash_file(directory / name))}


class CaseViews:
    """`editable_names` are the files through which a person can change the case. The caller holds the case's lock."""

    def __init__(self, directory: Path, geometry: ImageGeometry, case: CaseHistory, editable_names: Iterable[str]):
        self.directory, self.case_id, self._geometry, self._case = directory, geometry.stem, geometry, case
        self.checksums = hash_files(directory, editable_names)
        self.problems: dict[str, str] = {}  # by name, of the files that are neither imported nor replaced
        self.outputs = case.repository.list_outputs(self.case_id)
        self._unsaved_outputs: list[Output] = []
        self._names_table = f"labels/{self.case_id}.{masks.NAMES_FILE}"

    @property
    def current_output(self) -> Output | None:
        """The output on disk. After a merge or an interruption, that is not the latest."""
        outputs = [output for output in reversed(self.outputs) if output.image_key == self._case.identity.key]
        return max(outputs, key=self._count_present_files, default=None)

    @property
    def imported_names(self) -> tuple[str, ...]:
        """The files on disk that have changed the case."""
        return tuple(name for name in self.checksums if self._case.history.has_source(self._get_source(name)))

    def is_known(self, name: str, checksum: str) -> bool:
        """Whether this content of `name` has ever been a view of the case id."""
        return any(checksum in (output.files.get(name), output.user_files.get(name)) for output in self.outputs)

    def describe_output(self, parts: Mapping[Key, Part], label_ids: Mapping[str, int], **files: Any) -> Output:
        """Describe files that show `parts`."""
        codec, history = self._case.codec, self._case.history
        structures = {name: part.geometry for (kind, name), part in parts.items() if kind == "structure"}
        visible = codec.flatten_masks(structures)
        return Output(
            image_key=self._case.identity.key,
            orientation=self._case.identity.orientation,
            heads=history.heads,
            renames=tuple(rename.id for rename in history.renames),
            structures=structures,
            visible_structures={name: mask for name, mask in visible.items() if mask != structures[name]},
            label_ids={name: label_ids[name] for name in structures},
            landmarks={name: part.geometry for (kind, name), part in parts.items() if kind == "landmark"},
            **files,
        )

    def add_output(self, output: Output) -> Output:
        """Declare the files of `output` to be views. `save_history` stores it."""
        if (current := self.current_output) and replace(current, id="") == output:
            return current
        self.outputs.append(output := assign_id(output, (item.id for item in self.outputs)))
        self._unsaved_outputs.append(output)
        return output

    def save_history(self) -> None:
        self._case.save_revisions()
        for output in self._unsaved_outputs:
            self._case.repository.save_output(self.case_id, output)
        self._unsaved_outputs = []

    # Importing

    def import_edits(self, names: Iterable[str]) -> None:
        """Add a revision for each of `names` with new content. It follows the output that the file came from."""
        if not (current := self.current_output):
            return
        own_names = self._read_own_names()
        for name in names:
            if not (checksum := self.checksums.get(name)) or name == self._names_table:
                continue
            if current.unrelated_files.get(name) == checksum:
                if not self._shows_output(name, current):
                    self.problems[name] = f"{name} was not made for this result; move it"
                continue
            is_renamed = bool(own_names) and name.startswith("labels/")
            if is_renamed or not (
                self.is_known(name, checksum) or self._case.history.has_source(self._get_source(name))
            ):
                try:
                    self._import_file(name, current, own_names)
                except InputError as error:
                    self.problems[name] = str(error)

    def _import_file(self, name: str, current: Output, own_names: Mapping[str, str]) -> None:
        case, file = self._case, EditedFile(self.directory, name, self._geometry, self._case, own_names)
        edit = file.find_edit([current, *reversed(self.outputs)])
        if edit.changed_parts and edit.base.image_key != case.identity.key:
            raise InputError(f"{name} was made for an image that had this name before; move it")
        values = build_part_values(case, file.complete_parts(edit), {})
        changes, base_history = build_changes(case, values), case.history.select_ancestors(edit.base.heads)
        if changes and base_history.get_value(REVIEW) == "rejected":
            changes.append(Change(REVIEW, None))
        origin = read_file_origin(self.directory / name)
        case.add_revision("edit", changes, parents=edit.base.heads, origin=origin, source=self._get_source(name))

    def _get_source(self, name: str) -> str:
        return f"{name.replace(f'/{self.case_id}', '/*', 1)} {self.checksums[name]}"

    def _read_own_names(self) -> dict[str, str]:
        """Return the names that a person has given to the ids of this case alone."""
        checksum = self.checksums.get(self._names_table)
        try:
            is_new = checksum and not self.is_known(self._names_table, checksum)
            return masks.read_names(self.directory / self._names_table) if is_new else {}
        except InputError as error:
            self.problems[self._names_table] = str(error)
            return {}

    # Writing

    def write_files(self, files: Mapping[str, bytes], output: Output, retained_names: Collection[str] = ()) -> Output:
        """Make the views consist of `files`, which show `output`, and of `retained_names`. Return the stored output.

        A person's annotation file is archived, and stays while it shows the same annotation. The output is
        stored first, so that no file of an interrupted call is mistaken for an edit.
        """
        previous = self.current_output or output
        written = {item for earlier in self.outputs for item in earlier.files.items()}
        checksums = {name: hash_bytes(data) for name, data in files.items()}
        names = {*files, *self.checksums, *(name for name, _ in written)} - {*retained_names, *self.problems}
        on_disk = hash_files(self.directory, names)
        foreign = {name: value for name, value in on_disk.items() if (name, value) not in written}
        foreign = {name: value for name, value in foreign.items() if value != checksums.get(name)}
        imported = {name: value for name, value in foreign.items() if value == self.checksums.get(name)}
        user_files = {name: value for name, value in imported.items() if self._shows_output(name, output)}
        unrelated_files = {name: value for name, value in previous.unrelated_files.items() if name in self.problems}
        output = self.add_output(
            replace(output, files=checksums, user_files=user_files, unrelated_files=unrelated_files)
        )
        self.save_history()
        for name in imported:
            archive_file(self.directory, name)
        for name in sorted(names - user_files.keys() - (foreign.keys() - imported.keys())):
            if name not in files:
                (self.directory / name).unlink(missing_ok=True)
            elif on_disk.get(name) != checksums[name]:
                atomic.write_bytes(self.directory / name, files[name])
        self.checksums = {name: value for name, value in self.checksums.items() if name in self.problems}
        self.checksums |= {name: value for name, value in (checksums | user_files).items() if name not in self.problems}
        with suppress(OSError):
            (self.directory / "masks" / self.case_id).rmdir()
        return output

    def remove_files(self) -> None:
        """Delete the views, after archiving those that a person wrote. Unrelated files stay."""
        unrelated_files = current.unrelated_files if (current := self.current_output) else {}
        self.problems = {name: text for name, text in self.problems.items() if name in unrelated_files}
        self.write_files({}, self.describe_output({}, {}))

    def _shows_output(self, name: str, output: Output) -> bool:
        if name == self._names_table or name.endswith(".h5") or not (output.structures or output.landmarks):
            return False
        with suppress(InputError):
            edit = EditedFile(self.directory, name, self._geometry, self._case, {}).compare_with(output)
            return bool(edit.match_count) and not edit.changed_parts
        return False

    def _count_present_files(self, output: Output) -> int:
        return len(self.checksums.items() & (output.files | output.user_files | output.unrelated_files).items())
