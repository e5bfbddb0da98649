"""A cache of each case's share of the files that cover all cases. An unchanged case costs only a few `stat` calls."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from medseg_cli import __version__
from medseg_cli.core.digest import compute_digest
from medseg_cli.core.errors import InputError
from medseg_cli.core.review import CaseSummary
from medseg_cli.exports import coco
from medseg_cli.history.repository import Repository, list_visible_names
from medseg_cli.io import tables
from medseg_cli.io.cases import STATE_DIRECTORY
from medseg_cli.measurements.evaluation import evaluate_definitions, get_truncated_names
from medseg_cli.reporting.measured import MeasuredCase, format_measurement_row
from medseg_cli.reporting.page import Card, render_card
from medseg_cli.results import migration
from medseg_cli.results.case import RECORD_DIRECTORY, CaseFiles
from medseg_cli.results.cells import list_cells
from medseg_cli.results.derived_files import list_editable_files
from medseg_cli.results.locks import acquire_lock
from medseg_cli.results.measured import load_saved_definitions
from medseg_cli.results.records import (
    CaseRecord,
    PredictionRecord,
    RunRecord,
    escape_text,
    read_record,
    read_signature,
    write_record,
)
from medseg_cli.results.stored_case import build_export_case, build_stored_case
from medseg_cli.results.tables import REGION_COLUMNS, build_summary_row

_MAX_OUTDATED_FRACTION = 0.001  # recomputing this share of the entries costs less than rewriting the index


class Rendering(Struct, array_like=True, gc=False):
    """A case's lines of the tables, its card of the report, and its part of the COCO file."""

    summary_line: str
    card: Card
    measured_line: str = ""
    measured: msgspec.Raw = msgspec.Raw(b"\xc0")  # a `MeasuredCase`, or nil
    measured_values: dict[str, float] = {}
    region_lines: tuple[str, ...] = ()
    region_names: tuple[str, ...] = ()
    ndim: int = 2
    coco_fragment: bytes = b""


class Entry(Struct, array_like=True, gc=False):
    """It is valid while the files `watched_names` have `signature`."""

    summary: CaseSummary
    prediction: PredictionRecord | None
    image_key: str
    source_digest: str = ""
    is_complete: bool = False  # nothing has failed, and every view is written
    label_names: bytes = b""  # a JSON object
    cells: list[tuple[tuple[str, ...], str]] = []
    rendering: Rendering | None = None
    content_digest: str = ""
    watched_names: str = ""  # separated by null characters
    signature: int | None = None


class CaseIndex:
    def __init__(self, directory: Path, run: RunRecord) -> None:
        self._directory, self._run = directory, run
        self.definitions = load_saved_definitions(directory)
        self._path, self._subdirectories = directory / STATE_DIRECTORY / "index", set(list_visible_names(directory))
        definitions_text = self.definitions and self.definitions.text
        run_fields = run.settings, run.exports, run.atlas_key, run.atlas_names
        self._key = compute_digest((__version__, escape_text(directory), run_fields, definitions_text, REGION_COLUMNS))

    def list_entries(self, *, save_changes: bool) -> list[Entry]:
        """Return the cases by id. `save_changes` needs the lock `tables`, and updates the views and renderings.

        Of several cases with one image, all but the one with the shortest id are duplicates.
        """
        cached: dict[str, Entry] = {}
        with suppress(InputError):
            key, cached = read_record(self._path, tuple[str, dict[str, Entry]]) or ("", {})
            cached = cached if key == self._key else {}
        entries, prefix, outdated_count = {}, f"{self._directory}/", 0
        for case_id in self._list_case_ids():
            entry = cached.get(case_id)
            if not (entry and entry.signature and entry.signature == self._read_signature(entry.watched_names, prefix)):
                entry, outdated_count = self._update_entry(case_id, entry, save_changes), outdated_count + 1
            if entry:
                entries[case_id] = entry
        if save_changes and (outdated_count > _MAX_OUTDATED_FRACTION * len(entries) or len(entries) != len(cached)):
            write_record(self._path, (self._key, entries))
        originals: dict[str, str] = {}
        for case_id in sorted(entries, key=len):
            has_result = (entry := entries[case_id]).summary.status not in ("failed", "stale")
            if has_result and (original := originals.setdefault(entry.image_key, case_id)) != case_id:
                summary = replace(entry.summary, status="duplicate", message=f"has the pixels of {original}")
                rendering = self._render_summary(summary) if save_changes else None
                entries[case_id] = msgspec.structs.replace(entry, summary=summary, rendering=rendering)
        return list(entries.values())

    def _list_case_ids(self) -> list[str]:
        names = [name[:-3] for name in list_visible_names(self._directory / "cases") if name.endswith(".h5")]
        names += list_visible_names(self._directory / RECORD_DIRECTORY)
        return sorted({*names, *list_visible_names(migration.get_record_directory(self._directory))})

    def _read_signature(self, watched_names: str, prefix: str) -> int | None:
        """A file in a directory that does not exist needs no system call."""
        groups = (group.partition("\0") for group in watched_names.split("\0\0"))
        return read_signature(
            f"{prefix}{subdirectory}/{name}"
            for subdirectory, _, names in groups
            if subdirectory in self._subdirectories or subdirectory == STATE_DIRECTORY
            for name in names.split("\0")
        )

    def _list_watched_names(self, files: CaseFiles, record: CaseRecord, image_key: str) -> str:
        """Return the paths, grouped by their top directory."""
        paths = files.record_path, files.prediction_path, Repository(self._directory).get_revision_directory(image_key)
        names = {str(path.relative_to(self._directory)) for path in paths} | {f"masks/{files.case_id}"}
        names |= {*list_editable_files(self._directory, files.case_id)}
        groups: dict[str, list[str]] = {}
        for name in sorted(names.union(record.table_data.file_names if record.table_data else ())):
            subdirectory, _, remainder = name.partition("/")
            groups.setdefault(subdirectory, [subdirectory]).append(remainder)
        return "\0\0".join(map("\0".join, groups.values()))

    def _update_entry(self, case_id: str, cached: Entry | None, save_changes: bool) -> Entry | None:
        files = CaseFiles(self._directory, case_id, self._run)
        with acquire_lock(self._directory, f"cases/{case_id}", shared=not save_changes):
            record = files.read_record()
            if not (record.failure or files.prediction_path.exists()):
                return None
            watched_names, signature = "", None
            if save_changes and (files.has_prediction(record) or not files.prediction_path.exists()):
                watched_names = self._list_watched_names(files, record, files.get_history_key(record))
                signature = self._read_signature(watched_names, f"{self._directory}/")
            if (updated := files.update_record(record, save_changes=save_changes)) is not record:
                record, signature = updated, None
            entry = Entry(files.summarize_case(record), record.prediction, files.get_history_key(record))
            if not save_changes:
                return entry
            with suppress(InputError):  # the summary reports it
                entry.cells = list_cells(Repository(self._directory).load_history(entry.image_key))
            data = record.table_data
            entry.source_digest = compute_digest(ascii(files.get_source(record)))
            entry.is_complete = bool(data and not (record.failure or data.lacks_image_files))
            entry.label_names = msgspec.json.encode(data.atlas_names if data else {})
            entry.watched_names, entry.signature = watched_names, signature
            entry.content_digest = compute_digest((entry.summary, record.prediction, data))
            is_same = cached and cached.content_digest == entry.content_digest
            entry.rendering = (
                cached.rendering if cached and is_same else self._render_case(files, record, entry.summary)
            )
        return entry

    def _render_summary(self, summary: CaseSummary, measured: MeasuredCase | None = None) -> Rendering:
        line = tables.format_rows([build_summary_row(summary)])
        rendering = Rendering(line, render_card(self._directory, summary, measured))
        if self.definitions:
            rendering.measured_line = format_measurement_row(self.definitions.dimensions, summary, measured)
        if measured:
            rendering.measured = msgspec.Raw(msgspec.msgpack.encode(measured, enc_hook=lambda value: value.item()))
            rendering.measured_values = measured.get_values_by_label()
        return rendering

    def _render_case(self, files: CaseFiles, record: CaseRecord, summary: CaseSummary) -> Rendering:
        if not (summary.is_usable and record.table_data):
            return self._render_summary(summary)
        measured, coco_fragment, rows = None, b"", record.table_data.region_rows
        if self.definitions or "coco" in self._run.exports:
            case = build_stored_case(files, files.load_state())
            if self.definitions:
                values = evaluate_definitions(
                    self.definitions, case.annotation, case.grid, get_truncated_names(case.result)
                )
                measured = MeasuredCase.from_measurements(values, case.grid)
            if "coco" in self._run.exports:
                coco_fragment = coco.encode_fragment(build_export_case(case, partial(files.load_image, record)))
        rendering = self._render_summary(summary, measured)
        rendering.region_lines = tuple(tables.format_rows([(summary.case, *row)]) for row in rows)
        rendering.region_names, rendering.coco_fragment = tuple(str(row[1]) for row in rows), coco_fragment
        rendering.ndim = 3 if rows and len(rows[0]) == len(REGION_COLUMNS[3]) else 2
        return rendering
