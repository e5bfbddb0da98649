"""`ResultStore`, the only reader and writer of a result directory. docs/results.md describes its rules."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import msgspec

from medseg_cli.core import atomic
from medseg_cli.core.annotation import Annotation
from medseg_cli.core.digest import compute_digest
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Image
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.core.result import Result
from medseg_cli.core.review import CaseSummary, ReviewState
from medseg_cli.core.settings import Settings, remove_paths
from medseg_cli.core.settings.load import format_assignments
from medseg_cli.exports.case import ExportCase
from medseg_cli.history import actions
from medseg_cli.history.revisions import History, Key
from medseg_cli.io.cases import RUN_FILE, STATE_DIRECTORY, Source
from medseg_cli.measurements.definitions import Definitions
from medseg_cli.metrics.scores import Scores
from medseg_cli.results import measured, migration, tables
from medseg_cli.results.case import CaseFiles, hash_provenance
from medseg_cli.results.case_state import CaseState
from medseg_cli.results.index import CaseIndex, Entry
from medseg_cli.results.locks import acquire_lock
from medseg_cli.results.origins import assign_case_ids, try_hash_files
from medseg_cli.results.records import PredictionRecord, RunRecord, SourceRecord, read_record, write_record
from medseg_cli.results.shared_files import SharedFiles
from medseg_cli.results.stored_case import StoredCase, build_export_case, build_stored_case
from medseg_cli.storage import hdf5
from medseg_cli.storage.schemas.result import PredictionOrigin


class ResultStore:
    """Threads and processes may share a directory. Reading writes nothing, and includes the user's file edits."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._private_run_path = self.directory / STATE_DIRECTORY / "run"
        self.file_digests: dict[Source, str | None] = {}  # of the sources that `register_sources` returned

    @classmethod
    def open_existing(cls, directory: Path) -> ResultStore:
        if not cls.is_result_directory(directory):
            raise InputError(f"{directory}: is not a result directory; give the output of `medseg transfer`")
        return cls(directory)

    @staticmethod
    def is_result_directory(path: Path) -> bool:
        has_run = (path / RUN_FILE).is_file() or (path / STATE_DIRECTORY / "run").is_file()
        return has_run or next(path.glob("cases/[!.]*.h5"), None) is not None

    @property
    def run(self) -> RunRecord:
        """The latest run. An export stays active until the user deletes its directory."""
        run = read_record(self._private_run_path, RunRecord)
        if not run and (path := self.directory / RUN_FILE).exists():
            with wrap_read_errors(path, "the record of a run"):
                run = msgspec.json.decode(path.read_bytes(), type=RunRecord)
        run = run or migration.derive_run_record(self.directory)
        return replace(run, exports=tuple(name for name in run.exports if (self.directory / name).is_dir()))

    @property
    def settings(self) -> Settings:
        return self.run.settings

    def get_update_arguments(self) -> list[str]:
        """Return the arguments of `medseg transfer` that repeat the latest run and learn from the reviewed cases."""
        run, directory = self.run, str(self.directory)
        if not run.arguments:
            raise InputError(f"{directory}: records no `medseg transfer` to repeat; run that command once")
        assignments = [f"--set={assignment}" for assignment in format_assignments(run.settings)]
        return [*map(os.fsdecode, run.arguments), *assignments, "--atlas", directory, "--output", directory]

    # Reading

    def list_cases(self) -> list[CaseSummary]:
        """Return all summaries, by case id. HDF5 files are opened only for cases with new edits."""
        return [entry.summary for entry in self.list_entries()]

    def list_entries(self) -> list[Entry]:
        return CaseIndex(self.directory, self.run).list_entries(save_changes=False)

    def get_summary(self, case_id: str) -> CaseSummary:
        with self._lock_case(case_id, shared=True) as files:
            return files.summarize_case(files.update_record(files.read_record(), save_changes=False))

    def load_case(self, case_id: str) -> StoredCase:
        with self._lock_case(case_id, shared=True) as files:
            return build_stored_case(files, files.load_state())

    def load_independent_prediction(self, case_id: str) -> Result | None:
        """Return the last prediction that was made without the case's own annotation, if there has been one."""
        with self._lock_case(case_id, shared=True) as files:
            return files.load_state().load_independent()

    def load_history(self, case_id: str) -> History:
        with self._lock_case(case_id, shared=True) as files:
            return files.load_history()

    def load_image(self, case_id: str) -> Image:
        """Read the case's input file. Raise `InputError` if it is gone or holds another image."""
        with self._lock_case(case_id, shared=True) as files:
            record = files.read_record()
        return files.load_image(record)

    def load_export_case(self, case_id: str) -> ExportCase:
        return build_export_case(self.load_case(case_id), partial(self.load_image, case_id))

    def list_predicted_sources(self, excluded_ids: Collection[str] = ()) -> dict[Source, PredictionRecord]:
        """Return the input files that have a prediction and still exist, possibly with other content."""
        run, sources = self.run, {}
        for path in sorted(path for path in self.directory.glob("cases/[!.]*.h5") if path.stem not in excluded_ids):
            files = CaseFiles(self.directory, path.stem, run)
            source = files.get_source(record := files.read_record())
            if source and source.path.exists() and (prediction := files.read_prediction_record(record)):
                sources[source] = prediction
        return sources

    # Reviewing. With an `expected_revision`, these raise `RevisionConflictError` if the case has another.

    def save_correction(
        self,
        case_id: str,
        annotation: Annotation,
        expected_revision: str | None = None,
        drafts: Mapping[Key, actions.Draft] | None = None,
    ) -> StoredCase:
        """Make `annotation` the current one. Parts are matched by name, and those in `drafts` stay unchecked."""

        def edit_case(state: CaseState) -> None:
            actions.record_edit(state.case, annotation, drafts)

        return self._modify_case(case_id, edit_case, expected_revision)

    def set_review_state(self, case_id: str, review: ReviewState, expected_revision: str | None = None) -> StoredCase:
        """Accept or reject a case, or with an empty `review` undo either. Edits survive all three."""

        def review_case(state: CaseState) -> None:
            if review == "accepted" and (problem := next(iter(state.views.problems.values()), None)):
                raise InputError(f"{self.directory}: cannot accept {case_id}: {problem}")
            actions.record_review(state.case, review)

        return self._modify_case(case_id, review_case, expected_revision)

    def restore_case(self, case_id: str, revision_id: str) -> StoredCase:
        self.import_edits()
        return self._modify_case(case_id, lambda state: actions.record_restore(state.case, revision_id))

    def _modify_case(
        self, case_id: str, modify_state: Callable[[CaseState], None], expected_revision: str | None = None
    ) -> StoredCase:
        with self._lock_case(case_id) as files:
            state = files.load_state()
            if expected_revision not in (None, state.case.geometry_digest):
                message = f"case {case_id} has changed since revision {expected_revision}; reload it"
                raise actions.RevisionConflictError(message)
            modify_state(state)
            result = state.build_result()
            return build_stored_case(files, state, result, files.save_state(state, result))

    # Running a method

    def register_sources(self, sources: Sequence[Source], command: str) -> list[Source]:
        """Return `sources` with their case ids as stems, after recording the edits that wait in the directory."""
        tables.check_tables_replaceable(self.directory)
        self.file_digests = assign_case_ids(sources, self.directory, command, self._get_image_key)
        case_ids = {source.stem for source in self.file_digests}
        get_paths = cache(lambda: {path.parent.resolve() / path.name for source in sources for path in source.files})
        for entry in self.import_edits():
            if (case_id := entry.summary.case) not in case_ids:
                with self._lock_case(case_id) as files:
                    source = files.get_source(files.read_record())
                    is_lost_failure = source and not entry.prediction and not source.path.exists()
                    if is_lost_failure or (source and source.files[0] in get_paths()):  # now a case of another id
                        files.remove_case()
        return list(self.file_digests)

    def start_run(self, run: RunRecord) -> None:
        """Record the run. Its exports are added to the active ones. Only the hidden copy holds its paths."""
        with acquire_lock(self.directory, "tables"):
            for name in run.exports:
                (self.directory / name).mkdir(exist_ok=True)
            run = replace(run, exports=tuple(sorted({*run.exports, *self.run.exports})))
            write_record(self._private_run_path, run)
            self._write_public_run(run)

    def save_definitions(self, definitions: Definitions) -> None:
        """Make every later `write_tables` apply `definitions`."""
        self.import_edits()
        measured.write_definitions(self.directory, definitions)

    def select_outdated(
        self, sources: Sequence[Source], build_provenance: Callable[[Source], hdf5.Provenance], model_key: str
    ) -> list[Source]:
        """Return the sources whose results may need an update. No file of the others is opened."""
        entries, resolve_path = {entry.summary.case: entry for entry in self.import_edits()}, cache(Path.resolve)

        def is_current(source: Source) -> bool:
            if not ((entry := entries.get(source.stem)) and entry.is_complete and entry.prediction):
                return False
            path, *slices = (resolve_path(path.parent) / path.name for path in (source.path, *source.slices))
            if entry.source_digest == compute_digest(ascii(replace(source, path=path, slices=tuple(slices)))):
                with suppress(InputError):
                    return _is_current(entry.prediction, build_provenance(source), model_key)
            return False

        return [source for source in sources if not is_current(source)]

    def reuse_prediction(self, source: Source, provenance: hdf5.Provenance, model_key: str) -> CaseSummary | None:
        """If the stored prediction is current, update the files that derive from it and return its summary."""
        with self._lock_case(source.stem) as files:
            record = files.read_record()
            prediction = files.read_prediction_record(record)
            if not _is_current(prediction, provenance, model_key) or not hdf5.is_current(
                files.prediction_path, provenance
            ):
                return None
            record = replace(record, source=SourceRecord.from_source(source, self.directory), failure="")
            if record.table_data and record.table_data.lacks_image_files:
                record = replace(record, table_data=None)
            write_record(files.record_path, record)
            return files.summarize_case(files.update_record(record, save_changes=True))

    def save_prediction(
        self, source: Source, image: Image, result: Result, provenance: hdf5.Provenance, origin: PredictionOrigin
    ) -> CaseSummary:
        """`provenance.inputs["image"]` must be the digest of the source's files."""
        with self._lock_case(source.stem) as files:
            return files.summarize_case(files.save_prediction(source, image, result, provenance, origin))

    def save_failure(self, source: Source, message: str) -> None:
        with self._lock_case(source.stem) as files:
            files.save_failure(source, try_hash_files(source), message)

    def remove_renamed_cases(self, case_ids: Collection[str]) -> None:
        """Remove the other cases whose image is now one of `case_ids`. The history follows the image."""
        entries = self.import_edits()
        current = (entry for entry in entries if entry.summary.case in case_ids and entry.summary.status != "failed")
        digests = {digest for entry in current for digest in _list_image_digests(entry)}
        for entry in entries:
            if entry.summary.case not in case_ids and not digests.isdisjoint(_list_image_digests(entry)):
                with self._lock_case(entry.summary.case) as files:
                    files.remove_case()

    # Files that cover all cases

    def import_edits(self) -> list[Entry]:
        """Record the edits of tables and annotation files, and update the views of each case."""
        with acquire_lock(self.directory, "tables"):
            return SharedFiles(self.directory, self.run).import_edits()

    def write_tables(self, scores: Scores | None = None) -> list[CaseSummary]:
        """Import edits, then write the tables, the data set exports and the report. Return all summaries."""
        with acquire_lock(self.directory, "tables"):
            measured.migrate_definitions(self.directory)
            self._write_public_run(run := self.run)
            shared_files = SharedFiles(self.directory, run)
            shared_files.write_files(entries := shared_files.import_edits(), scores)
        return [entry.summary for entry in entries]

    def _write_public_run(self, run: RunRecord) -> None:
        run = replace(run, settings=remove_paths(run.settings), arguments=(), model_path=None)
        data = msgspec.json.format(msgspec.json.encode(run))
        if not (path := self.directory / RUN_FILE).exists() or path.read_bytes() != data:
            atomic.write_bytes(path, data)

    def _get_image_key(self, case_id: str) -> str:
        files = CaseFiles(self.directory, case_id, self.run)
        return files.get_history_key(files.read_record())

    @contextmanager
    def _lock_case(self, case_id: str, *, shared: bool = False) -> Iterator[CaseFiles]:
        if not case_id or "/" in case_id or "\0" in case_id or case_id in (".", ".."):
            raise InputError(f"{case_id!r} is not a case id; see {self.directory / 'summary.csv'}")
        with acquire_lock(self.directory, f"cases/{case_id}", shared=shared):
            yield CaseFiles(self.directory, case_id, self.run)


def _is_current(prediction: PredictionRecord | None, provenance: hdf5.Provenance, model_key: str) -> bool:
    if not prediction or prediction.origin.model_key != model_key:
        return False
    return prediction.provenance_digest == hash_provenance(provenance)


def _list_image_digests(entry: Entry) -> list[str]:
    """A case of an earlier version whose image was gone is known only by the last two."""
    if not (prediction := entry.prediction):
        return []
    identity = prediction.identity
    digests = filter(None, (identity.pixel_digest, prediction.file_digest))
    return [identity.key, *(digest + identity.image_side for digest in digests)]
