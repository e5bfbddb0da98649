"""Updating the files that cover all cases: the tables, `labels/names.csv`, the COCO file and the report."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from medseg_cli import __version__
from medseg_cli.core.errors import InputError
from medseg_cli.exports import coco
from medseg_cli.history.archive import hash_bytes, hash_file
from medseg_cli.io.cases import STATE_DIRECTORY
from medseg_cli.metrics.scores import Scores
from medseg_cli.reporting.measured import MeasuredCase, compute_histograms, list_measurement_columns
from medseg_cli.reporting.page import render_cards_page, render_report
from medseg_cli.results import tables
from medseg_cli.results.cells import CaseRows, UserTable
from medseg_cli.results.index import CaseIndex, Entry
from medseg_cli.results.records import RunRecord, read_record, write_record


class SharedFiles:
    """The caller holds the lock `tables`."""

    def __init__(self, directory: Path, run: RunRecord) -> None:
        self._directory, self._run, self._index = directory, run, CaseIndex(directory, run)
        self._summary, self._measured = UserTable(directory, "summary.csv"), UserTable(directory, "measured.csv")
        self._regions = UserTable(directory, "measurements.csv", "name")

    def import_edits(self) -> list[Entry]:
        """Record the edits of tables and annotation files, and update the views of the cases."""

        @cache
        def get_image_keys() -> dict[str, str]:
            return {entry.summary.case: entry.image_key for entry in self._index.list_entries(save_changes=True)}

        self._summary.import_cells(tables.SUMMARY_COLUMNS, get_image_keys)
        self._regions.import_cells({"case", *tables.REGION_COLUMNS[2], *tables.REGION_COLUMNS[3]}, get_image_keys)
        if definitions := self._index.definitions:
            self._measured.import_cells(list_measurement_columns(definitions.dimensions), get_image_keys)
        return self._index.list_entries(save_changes=True)

    def write_files(self, entries: Sequence[Entry], scores: Scores | None = None) -> None:
        """`entries` come from `import_edits`."""
        cases = [(entry.summary.case, entry.image_key, entry.cells) for entry in entries]
        renderings = [entry.rendering for entry in entries if entry.rendering]
        pairs = list(zip(cases, renderings, strict=True))
        name_tables = dict.fromkeys(entry.label_names for entry in entries if entry.summary.is_usable)
        if names := {key: name for text in name_tables for key, name in _decode_names(text).items()}:
            tables.write_names(self._directory, names)
        if self._regions.exists or any(item.region_lines for item in renderings):
            header = "case", *tables.REGION_COLUMNS[max((item.ndim for item in renderings), default=2)]
            rows = [CaseRows(*case, item.region_lines, item.region_names) for case, item in pairs]
            self._regions.write_rows(header, rows)
        self._summary.write_rows(tables.SUMMARY_COLUMNS, [CaseRows(*case, [item.summary_line]) for case, item in pairs])
        if definitions := self._index.definitions:
            rows = [CaseRows(*case, [item.measured_line]) for case, item in pairs]
            self._measured.write_rows(list_measurement_columns(definitions.dimensions), rows)
        if "coco" in self._run.exports:
            self._write_coco([item.coco_fragment for item in renderings if item.coco_fragment])
        if scores:
            decoded = (msgspec.msgpack.decode(item.measured, type=MeasuredCase | None) for item in renderings)
            measured = {case[0]: item for case, item in zip(cases, decoded, strict=True) if item}
            summaries = (entry.summary for entry in entries)
            page = render_report(self._directory, "medseg evaluate score", summaries, scores, measured)
        else:
            histograms = compute_histograms(item.measured_values for item in renderings)
            page = render_cards_page(self._run.command, (item.card for item in renderings), histograms)
        is_recognized = tables.has_signature(self._directory, "report.html")
        tables.write_shared_file(self._directory, "report.html", page, is_recognized=is_recognized)

    def _write_coco(self, fragments: Sequence[bytes]) -> None:
        """Join `fragments`, unless the file already holds their last join. Edits of the file are not read back."""
        name, state_path = "coco/annotations.json", self._directory / STATE_DIRECTORY / "tables" / "coco"
        digest = hashlib.sha256(__version__.encode())
        for fragment in fragments:
            digest.update(fragment)
        with suppress(InputError):
            if read_record(state_path, tuple[str, str]) == (digest.hexdigest(), hash_file(self._directory / name)):
                return
        tables.write_shared_file(self._directory, name, data := coco.join_fragments(fragments), is_recognized=False)
        write_record(state_path, (digest.hexdigest(), hash_bytes(data)))


def _decode_names(text: bytes) -> dict[int, str]:
    return msgspec.json.decode(text, type=dict[int, str])
