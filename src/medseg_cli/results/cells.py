"""Tables with the columns that people have added. Their cells are stored in the history of each row's image."""

import csv
import io
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from medseg_cli.core.calibration import CALIBRATIONS
from medseg_cli.core.errors import InputError
from medseg_cli.core.limits import read_text, wrap_read_errors
from medseg_cli.history.archive import hash_bytes, hash_file, read_file_origin
from medseg_cli.history.case import create_revision
from medseg_cli.history.repository import Repository
from medseg_cli.history.revisions import Change, History, Key
from medseg_cli.io import tables
from medseg_cli.io.cases import STATE_DIRECTORY
from medseg_cli.results.records import read_record, write_record
from medseg_cli.results.tables import has_signature, write_shared_file

type Column = tuple[str, str]  # a title, and the number of added columns before it that have the same title
type Cells = Sequence[tuple[tuple[str, ...], str]]  # a case's cells of all tables, by their keys in its history


@dataclass(frozen=True)
class CaseRows:
    """The CSV lines of one case. `names` distinguish them if there may be several."""

    case_id: str
    image_key: str
    cells: Cells
    lines: Sequence[str]
    names: Sequence[str] = ("",)


@dataclass(frozen=True)
class _WrittenTable:
    """What a table showed when medseg last wrote or imported it."""

    checksum: str = ""
    header: tuple[str, ...] = ()
    columns: tuple[tuple[str, str], ...] = ()
    image_keys: dict[str, str] = field(default_factory=dict)
    cells: dict[str, list[tuple[tuple[str, ...], str]]] = field(default_factory=dict)  # by case id
    last_edits: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)  # image and cell keys


def list_cells(history: History) -> list[tuple[Key, str]]:
    """Concurrent values of a cell are shown together."""
    keys = dict.fromkeys(key for key in (*history.values, *history.conflicts) if key[0] == "cell")
    return [(key, " | ".join(map(str, filter(None, history.list_versions(key))))) for key in keys]


class UserTable:
    """The table `name`, with rows identified by `case` and `name_column`. The caller holds the lock `tables`."""

    def __init__(self, directory: Path, name: str, name_column: str = "") -> None:
        self._directory, self._name, self._name_column = directory, name, name_column
        self._path, self._state_path = directory / name, directory / STATE_DIRECTORY / "tables" / name
        self._written, self._checksum = _WrittenTable(), hash_file(self._path)
        with suppress(InputError):
            self._written = read_record(self._state_path, _WrittenTable) or self._written

    @property
    def exists(self) -> bool:
        return self._checksum is not None

    def import_cells(self, own_titles: Collection[str], get_image_keys: Callable[[], Mapping[str, str]]) -> None:
        """Record each cell that differs from what medseg last wrote. `own_titles` are the columns that it computes."""
        repository, written = Repository(self._directory), self._written
        if not self._checksum or self._checksum == written.checksum or not has_signature(self._directory, self._name):
            return
        is_earlier_output = repository.has_written(self._name, self._checksum)
        if is_earlier_output and written.checksum:
            return
        image_keys = written.image_keys or dict(get_image_keys())
        with wrap_read_errors(self._path, "a table"):
            columns, cells = self._read_cells({*own_titles, *written.header}, image_keys)
        edits: dict[str, dict[Key, str]] = {}
        written_cells = dict(written.cells)
        for case_id, new_cells in () if is_earlier_output else cells.items():
            old_cells = dict(written.cells.get(case_id, ()))
            shown_names = {key[-1] for key in new_cells}
            new_cells = {key: "" for key in old_cells if key[-1] in shown_names} | new_cells
            if typed := {key: text for key, text in new_cells.items() if text != old_cells.get(key, "")}:
                edits[image_keys[case_id]] = typed
            written_cells[case_id] = [(key, text) for key, text in (old_cells | new_cells).items() if text]
        edits = self._drop_outdated_cells(repository, edits)
        for image_key, typed in edits.items():
            self._save_cells(repository, image_key, typed)
        last_edits = [(image_key, key) for image_key in edits for key in edits[image_key]] or written.last_edits
        self._save_state(
            _WrittenTable(self._checksum, written.header, tuple(columns), image_keys, written_cells, last_edits)
        )

    def _drop_outdated_cells(
        self, repository: Repository, edits: dict[str, dict[Key, str]]
    ) -> dict[str, dict[Key, str]]:
        """A table with new text that also reverts the whole last import is an old copy. Only its new text counts."""
        new_edits: dict[str, dict[Key, str]] = defaultdict(dict)
        for image_key, cells in edits.items():
            earlier = {(c.key, c.value) for revision in repository.list_revisions(image_key) for c in revision.changes}
            if new_cells := {key: text for key, text in cells.items() if text and (key, text) not in earlier}:
                new_edits[image_key] = new_cells
        reverted = {(image, key) for image in edits for key in edits[image] if key not in new_edits.get(image, ())}
        if not (new_edits and self._written.last_edits and reverted.issuperset(self._written.last_edits)):
            return edits
        logging.getLogger(__name__).warning("%s: was edited in an outdated copy; the newer cells stay", self._path)
        return new_edits

    def write_rows(self, header: Sequence[str], cases: Sequence[CaseRows]) -> None:
        """If a person has saved the table since `import_cells`, it stays until the next update."""
        if hash_file(self._path) != self._checksum:
            return
        cells = {case.case_id: self._select_cells(case) for case in cases if case.cells}
        added = (key[2:4] for case_cells in cells.values() for key in case_cells)
        columns: list = list(dict.fromkeys([*self._written.columns, *added]))
        lines = [tables.format_rows([header])[:-1] + _format_suffix(title for title, _ in columns)]
        empty_suffix = _format_suffix("" for _ in columns)
        for case in cases:
            if case_cells := cells.get(case.case_id):
                for name, line in zip(case.names, case.lines, strict=True):
                    texts = (case_cells.get(("cell", self._name, *column, name), "") for column in columns)
                    lines.append(line[:-1] + _format_suffix(texts))
            else:
                lines += [line[:-1] + empty_suffix for line in case.lines] if columns else case.lines
        data = "".join(lines).encode(errors="replace")
        write_shared_file(self._directory, self._name, data, is_recognized=has_signature(self._directory, self._name))
        image_keys = {case.case_id: case.image_key for case in cases}
        cell_lists = {case_id: list(case_cells.items()) for case_id, case_cells in cells.items()}
        self._save_state(
            _WrittenTable(
                hash_bytes(data), tuple(header), tuple(columns), image_keys, cell_lists, self._written.last_edits
            )
        )

    def _select_cells(self, case: CaseRows) -> dict[Key, str]:
        return {key: text for key, text in case.cells if key[1] == self._name and key[-1] in case.names}

    def _save_cells(self, repository: Repository, image_key: str, cells: Mapping[Key, str]) -> None:
        history = repository.load_history(image_key) if cells else History()
        changes = [Change(key, text or None) for key, text in cells.items() if history.list_versions(key) != [text]]
        if changes:
            origin = read_file_origin(self._path)
            repository.save_revision(image_key, create_revision(history, "cells", changes, origin=origin))

    def _save_state(self, written: _WrittenTable) -> None:
        self._written = written
        write_record(self._state_path, written)

    def _read_cells(
        self, own_titles: Collection[str], case_ids: Collection[str]
    ) -> tuple[list[Column], dict[str, dict[Key, str]]]:
        """Return the added columns, and their verbatim cells by case id. A row without any has a blank one."""
        text = read_text(self._path)
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        titles, *rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)) or [[]]
        titles += [""] * (max(map(len, rows), default=0) - len(titles))
        if "case" not in titles or (self._name_column and self._name_column not in titles):
            return list(self._written.columns), {}
        calibrations = tables.get_column(rows, titles.index("calibration")) if "calibration" in titles else ()
        if "calibration" not in self._written.header and {*calibrations} - {"", *CALIBRATIONS}:
            own_titles = {*own_titles} - {"calibration"}  # a person added it before medseg had such a column
        columns: dict[int, Column] = {}
        title_counts = Counter[str]()
        for index, title in enumerate(titles):
            if tables.unescape_cell(title) not in own_titles or titles.index(title) < index:
                columns[index] = title, str(title_counts[title])
                title_counts[title] += 1
        row_keys = [
            tuple(
                tables.unescape_cell(tables.get_cell(row, titles.index(title))) if title else ""
                for title in ("case", self._name_column)
            )
            for row in rows
        ]
        row_counts, ids_by_number = Counter(row_keys), _index_numeric_ids(case_ids)
        cells: dict[str, dict[Key, str]] = defaultdict(dict)
        for row, (id_text, name) in zip(rows, row_keys, strict=True):
            row_cells = {("", ""): ""} | {column: tables.get_cell(row, index) for index, column in columns.items()}
            matches = ids_by_number.get(_parse_numeric_id(id_text), [])
            if id_text in case_ids and (row_counts[id_text, name] == 1 or not matches):
                matches = [id_text]
            if len(matches) == 1:
                cells[matches[0]] |= {("cell", self._name, *column, name): cell for column, cell in row_cells.items()}
            elif matches and any(row_cells.values()):
                raise ValueError(f"the case {id_text!r} may be {' or '.join(matches)}; write the full id in each row")
            elif id_text and any(row_cells.values()):
                message = "%s: there is no case %r, so the added cells of its row are kept only in archive/"
                logging.getLogger(__name__).warning(message, self._path, id_text)
        return list(columns.values()), cells


def _parse_numeric_id(text: str) -> float | None:
    with suppress(ValueError):
        return None if "_" in text else float(text.replace(",", "."))
    return None


def _index_numeric_ids(case_ids: Iterable[str]) -> dict[float | None, list[str]]:
    """A spreadsheet saves the id 003 as 3, 1.10 as 1.1, and one of 12 or more digits with 6 significant digits."""
    ids_by_number: dict[float | None, list[str]] = defaultdict(list)
    for case_id in case_ids:
        if (number := _parse_numeric_id(case_id)) is not None:
            for saved_number in {number, float(f"{number:.5e}") if number >= 1e11 else number}:
                ids_by_number[saved_number].append(case_id)
    return ids_by_number


def _format_suffix(cells: Iterable[str]) -> str:
    """Format what follows medseg's columns in a line. A person's formulas stay formulas."""
    row = ["", *cells]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow(row if len(row) > 1 else [])
    return text.getvalue()
