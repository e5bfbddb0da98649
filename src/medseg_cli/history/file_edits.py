"""Reading an annotation file as a change to one of the outputs that medseg has written for its case."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.errors import InputError
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.core.orientation import AxisOrientation
from medseg_cli.core.runs import update_runs
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.repository import Output
from medseg_cli.history.revisions import Geometry, Key, Part, get_sequence_number, is_same_geometry, rename_key
from medseg_cli.io import masks
from medseg_cli.io.annotations import read_files
from medseg_cli.io.cases import get_stem, list_visible_paths
from medseg_cli.io.formats.geometry import ImageGeometry


@dataclass(frozen=True)
class FileEdit:
    """The parts in which a file differs from `base`, and the number of present parts in which it does not."""

    base: Output
    changed_parts: dict[Key, Part]
    match_count: int


class EditedFile:
    """The annotation file `name`, relative to `directory`. `own_names` are a label file's own names by id."""

    def __init__(
        self, directory: Path, name: str, geometry: ImageGeometry, case: CaseHistory, own_names: Mapping[str, str]
    ) -> None:
        self._path, self._geometry, self._case, self._own_names = directory / name, geometry, case, own_names
        self._format = name.partition("/")[0]
        self._read_parts = cache(self._read_parts_once)

    def find_edit(self, outputs: Sequence[Output]) -> FileEdit:
        """Compare with the output that the file resembles most, or with the first of several."""
        identity = self._case.identity
        edits = [
            self.compare_with(output, orientation)
            for output in outputs
            for orientation in dict.fromkeys(
                [*[identity.orientation] * (output.image_key == identity.key), output.orientation]
            )
            if orientation.array_shape == identity.orientation.array_shape
        ]
        best = max(edits, key=lambda edit: (bool(edit.match_count) and not edit.changed_parts, edit.match_count))
        for edit in edits:
            if edit.match_count == best.match_count and self._lacks_change(best, edit.base, outputs):
                best = edit
        return best

    def compare_with(self, output: Output, orientation: AxisOrientation | None = None) -> FileEdit:
        """Raise `InputError` if the file cannot be read."""
        parts = self._read_parts(orientation or output.orientation, tuple(output.label_ids.items()))
        base = self._select_geometries(output, parts)
        spellings = {(kind, name.casefold()): (kind, name) for kind, name in base.keys() - parts.keys()}
        parts = {key if key in base else spellings.get((key[0], key[1].casefold()), key): parts[key] for key in parts}
        changed_parts = {
            rename_key(key, self._case.history.renames, output.renames): part
            for key, part in (dict.fromkeys(base, Part(None)) | parts).items()
            if not is_same_geometry(part.geometry, base.get(key))
        }
        matches = (is_same_geometry(part.geometry, base.get(key)) for key, part in parts.items() if part.geometry)
        return FileEdit(output, changed_parts, sum(matches))

    def complete_parts(self, edit: FileEdit) -> dict[Key, Part]:
        """A flat label map cannot show a structure under a smaller one that overlaps it. It stays there."""
        if self._format != "labels" or not edit.base.visible_structures:
            return edit.changed_parts
        codec = self._case.codec
        current = {key: part.geometry for key, part in self._case.parts.items() if key[0] == "structure"}
        areas = {key: codec.compute_area(mask) for key, mask in current.items()}
        edited = current | {key: part.geometry for key, part in edit.changed_parts.items()}
        parts = dict(edit.changed_parts)
        for key in parts.keys() & current.keys():
            covers = [
                edited[other]
                for other, mask in current.items()
                if other != key and areas[other] <= areas[key] and codec.subtract_masks(mask, [current[key]]) != mask
            ]
            hidden = codec.subtract_masks(current[key], [codec.subtract_masks(current[key], covers)])
            whole = update_runs(codec.get_runs(edited[key]), codec.get_runs(hidden))
            parts[key] = replace(parts[key], geometry=codec.add_runs(whole))
        return parts

    def _lacks_change(self, edit: FileEdit, earlier: Output, outputs: Sequence[Output]) -> bool:
        """Whether the file holds no pixel of a change to a structure that led from `earlier` to `edit.base`.

        An undo does not count, because painting the same pixels again is usual.
        """
        codec = self._case.codec
        if earlier.image_key != edit.base.image_key or get_sequence_number(earlier.id) > get_sequence_number(
            edit.base.id
        ):
            return False
        for (_, name), part in edit.changed_parts.items():
            before, after = earlier.structures.get(name), edit.base.structures.get(name)
            older = (item for item in outputs if get_sequence_number(item.id) < get_sequence_number(earlier.id))
            if any(item.structures.get(name) == after for item in older):
                continue
            with suppress(InputError):  # the mask of a prediction that nobody changed is not stored
                added, removed = codec.subtract_masks(after, [before]), codec.subtract_masks(before, [after])
                has_none = codec.subtract_masks(added, [part.geometry]) == added
                if before != after and has_none and not codec.subtract_masks(removed, [part.geometry]):
                    return True
        return False

    def _select_geometries(self, output: Output, parts: Mapping[Key, Part]) -> dict[Key, Geometry]:
        """Return what this file would hold if medseg had written it for `output`."""
        structures = output.structures | (output.visible_structures if self._format == "labels" else {})
        geometries: dict[Key, Geometry] = {}
        if self._format in ("labels", "labelme") or self._path.suffix == ".nrrd":
            geometries |= {("structure", name): mask for name, mask in structures.items()}
        if self._path.suffix in (".csv", ".json"):
            geometries |= {("landmark", name): point for name, point in output.landmarks.items()}
        return {key: structures.get(key[1]) for key in parts} if self._format == "masks" else geometries

    def _read_parts_once(self, orientation: AxisOrientation, label_ids: tuple[tuple[str, int], ...]) -> dict[Key, Part]:
        codec, names = self._case.codec.reorient_codec(orientation), {label: name for name, label in label_ids}
        if self._format == "masks":
            with wrap_read_errors(self._path, "the mask of one structure"):
                labels = masks.read_mask(self._path, self._geometry, {}).labels
            stems = [get_stem(self._path), *map(get_stem, list_visible_paths(self._path.parent))]
            name = masks.parse_mask_file_names(stems, {str(label): name for label, name in names.items()})[0]
            return {("structure", name): Part(codec.encode_mask(labels.ids != 0) if labels else None)}
        if self._format == "labels":
            listed_names = masks.read_names(self._path.with_name(masks.NAMES_FILE))
            listed_names |= {str(label): name for label, name in names.items()} | dict(self._own_names)
            with wrap_read_errors(self._path, "a label map"):
                return codec.encode_annotation(masks.read_mask(self._path, self._geometry, listed_names))
        annotation = read_files([self._path], self._geometry)
        if landmarks := annotation.landmarks:
            landmarks = landmarks.blank_points(~self._geometry.contains_points(landmarks.points))
        return codec.encode_annotation(Annotation(annotation.labels, landmarks))
