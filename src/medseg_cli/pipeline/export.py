"""`medseg export`: the current annotations of a result directory, in another program's format."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.review import CaseSummary
from medseg_cli.exports.case import ExportCase, ExportOptions
from medseg_cli.exports.registry import FORMATS, RESULT_FORMATS, Files, check_formats
from medseg_cli.measurements.definitions import Definitions
from medseg_cli.measurements.evaluation import list_names
from medseg_cli.pipeline.export_selection import CaseFilter
from medseg_cli.pipeline.workers import Failure, Workers
from medseg_cli.results.locks import acquire_lock
from medseg_cli.results.manifest import ChecksumManifest, list_groups
from medseg_cli.results.measured import load_saved_definitions
from medseg_cli.results.store import ResultStore

_log = logging.getLogger(__name__)
_RESERVED_DIRECTORIES = ("cases", "corrections", "history", "labels", "landmarks", "masks", "previews", *RESULT_FORMATS)


def export_results(
    result_directory: Path,
    format_name: str,
    output_directory: Path,
    case_filter: CaseFilter,
    options: ExportOptions,
    workers: Workers,
) -> list[CaseSummary]:
    """Export the cases that pass `case_filter`, remove earlier exports of the others, and return the outcomes."""
    if not ResultStore.is_result_directory(result_directory):
        raise UsageError(f"{result_directory}: is not a result directory; give the output of `medseg transfer`")
    store, export_format = ResultStore(result_directory), FORMATS[format_name]
    summaries = store.list_cases()
    _check_output_directory(output_directory, store, summaries)
    selection = case_filter.select_cases(store, summaries)
    if selection.case_ids:
        check_formats([format_name], store.load_case(selection.case_ids[0]).grid.ndim, FORMATS)
        if format_name == "dicom-sr":
            options = replace(options, definitions=_get_definitions(store, options.definitions, selection.case_ids))
    job = _ExportJob(store, format_name, output_directory, options)
    if not selection.case_ids:
        if job.list_exported_cases() or job.get_manifest(None).read_checksums():
            with acquire_lock(output_directory, "export"):
                job.remove_cases([*selection.exclusions, None])
        raise UsageError(
            f"{result_directory}: none of its {len(summaries)} cases matches --status and --review-state: "
            f"{selection.describe_exclusions()}"
        )
    with acquire_lock(output_directory, "export"):
        errors = {
            case_id: value.message
            for case_id, value in workers.map_isolated(job.export_case, selection.case_ids, "export")
            if isinstance(value, Failure)
        }
        if not export_format.is_dataset:
            job.remove_cases([*selection.exclusions, *(errors if export_format.is_final else ())])
        elif case_ids := [case_id for case_id in selection.case_ids if case_id not in errors]:
            job.export_dataset(case_ids)
        else:
            job.remove_cases([*job.list_exported_cases(), None])
    if selection.exclusions:
        _log.warning(
            "left out %d of %d cases: %s", len(selection.exclusions), len(summaries), selection.describe_exclusions()
        )
    return [
        CaseSummary(case, "failed" if case in errors else "exported", message=errors.get(case, ""))
        for case in selection.case_ids
    ]


def _get_definitions(
    store: ResultStore, definitions: Definitions | None, case_ids: Sequence[str]
) -> Definitions | None:
    """Return `definitions`, after checking their names, or else those of the result directory."""
    if not definitions:
        return load_saved_definitions(store.directory)
    definitions.check_names(name for case_id in case_ids for name in list_names(store.load_case(case_id).annotation))
    return definitions


@dataclass(frozen=True)
class _ExportJob:
    store: ResultStore
    format_name: str
    directory: Path
    options: ExportOptions

    def export_case(self, case_id: str) -> None:
        """Validate a case, and write it unless the format is a data set."""
        export_format, case = FORMATS[self.format_name], self._load_case(case_id)
        if not export_format.accepts_case(case):
            raise InputError(f"{case_id}: has no {export_format.required_part}, which {self.format_name} requires")
        grid = case.geometry.grid
        if export_format.needs_volume_spacing and grid.ndim == 3 and not grid.spacing_source:
            raise InputError(
                f"{case_id}: has no spacing, but {self.format_name} is in millimetres; repeat the run with --spacing"
            )
        if export_format.needs_input_file:
            case.load_image()  # raises if the file is gone or now holds another image
        if not export_format.is_dataset:
            self._write_files(case_id, export_format.load_writer()(case))

    def export_dataset(self, case_ids: Sequence[str]) -> None:
        """Write a data set that consists of exactly `case_ids`."""
        for case_id, files in FORMATS[self.format_name].load_writer()(lambda: map(self._load_case, case_ids)):
            self._write_files(case_id, files)
        self.remove_cases(self.list_exported_cases().difference(case_ids))

    def remove_cases(self, case_ids: Iterable[str | None]) -> None:
        """Delete an earlier export of each case, or for None the shared files, unless one of its files is modified."""
        for manifest in map(self.get_manifest, case_ids):
            if name := next(iter(manifest.find_modified_files()), None):
                _log.warning("%s: is modified, so it is kept although its case is not exported", self.directory / name)
            else:
                manifest.write_files({})

    def get_manifest(self, case_id: str | None) -> ChecksumManifest:
        return ChecksumManifest(self.directory, f"{self.format_name}/{f'cases/{case_id}' if case_id else 'dataset'}")

    def list_exported_cases(self) -> set[str]:
        return set(list_groups(self.directory, f"{self.format_name}/cases"))

    def _load_case(self, case_id: str) -> ExportCase:
        return replace(self.store.load_export_case(case_id), options=self.options)

    def _write_files(self, case_id: str | None, files: Files) -> None:
        """Write all of `files`, or none if one would replace a user's file."""
        manifest = self.get_manifest(case_id)
        for name in manifest.find_modified_files(files):
            if (self.directory / name).read_bytes() != files[name]:
                raise InputError(
                    f"{self.directory / name}: not replaced, since medseg did not write this content; move it"
                )
        manifest.write_files(files)


def _check_output_directory(directory: Path, store: ResultStore, summaries: Sequence[CaseSummary]) -> None:
    """An export among the results would be read as a correction, and one among the inputs as a new case."""
    directory = directory.resolve()
    if directory.is_file():
        raise UsageError(f"{directory}: is a file; give a directory as --output")
    is_reserved = any(directory.is_relative_to(store.directory / name) for name in _RESERVED_DIRECTORIES)
    if is_reserved or directory == store.directory:
        raise UsageError(f"{directory}: belongs to the results; give a separate directory as --output")
    input_paths = {Path(summary.source) for summary in summaries if summary.source}
    if any(directory in (path, path.parent) for path in input_paths):
        raise UsageError(f"{directory}: holds the input images; give a separate directory as --output")
