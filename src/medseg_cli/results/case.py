"""The files of one case of a result directory. The caller holds the case's lock.

The prediction and the history are the data; all other files derive from them. The record only caches what they give.
"""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from medseg_cli import __version__
from medseg_cli.core import atomic
from medseg_cli.core.digest import compute_digest
from medseg_cli.core.errors import InputError
from medseg_cli.core.identity import identify_pixels
from medseg_cli.core.image import Grid, Image
from medseg_cli.core.redaction import remove_directories
from medseg_cli.core.result import Result
from medseg_cli.core.review import REVIEWED_STATES, CaseSummary, get_review_reason
from medseg_cli.history.actions import build_changes
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.repository import Repository
from medseg_cli.history.revisions import History
from medseg_cli.history.views import CaseViews, hash_files
from medseg_cli.io.cases import STATE_DIRECTORY, Source
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.images import read_image, read_volume_grid, to_volume_grid
from medseg_cli.results import migration
from medseg_cli.results.case_state import CaseState
from medseg_cli.results.corrections import encode_correction
from medseg_cli.results.derived_files import (
    encode_derived_files,
    get_correction_name,
    list_editable_files,
    list_image_files,
)
from medseg_cli.results.records import (
    CaseRecord,
    PredictionRecord,
    RunRecord,
    SourceRecord,
    escape_text,
    read_record,
    write_record,
)
from medseg_cli.results.tables import REGION_COLUMNS
from medseg_cli.storage import hdf5
from medseg_cli.storage.schemas.result import Case, PredictionOrigin

RECORD_DIRECTORY = f"{STATE_DIRECTORY}/records"

_log = logging.getLogger(__name__)


class CaseFiles:
    """The files of the case `case_id` in the resolved `directory`."""

    def __init__(self, directory: Path, case_id: str, run: RunRecord) -> None:
        self.directory, self.case_id, self._run = directory, case_id, run
        self.prediction_path = directory / f"cases/{case_id}.h5"
        self.record_path = directory / f"{RECORD_DIRECTORY}/{case_id}"

    # Reading

    def read_record(self) -> CaseRecord:
        with suppress(InputError):  # a corrupt record is derived again
            if record := read_record(self.record_path, CaseRecord):
                return record
        earlier_record = migration.read_case_record(self.directory, self.case_id)
        return CaseRecord(earlier_record.source, earlier_record.failure)

    def get_source(self, record: CaseRecord) -> Source | None:
        return record.source.resolve_source(self.directory) if record.source else None

    def read_prediction_record(self, record: CaseRecord) -> PredictionRecord | None:
        """Describe the prediction, or the last one if it is missing or corrupt."""
        if not self.has_prediction(record):
            with suppress(InputError):
                return self._describe_prediction(*self._load_prediction())
        return record.prediction

    def has_prediction(self, record: CaseRecord) -> bool:
        """Whether the prediction on disk is the one that `record` describes."""
        file_version = record.prediction and record.prediction.file_version
        return bool(file_version) and file_version == self._read_file_version()

    def get_history_key(self, record: CaseRecord) -> str:
        """A case whose image has never been readable can still have table cells."""
        prediction = self.read_prediction_record(record)
        return prediction.identity.key if prediction else f"name-{compute_digest(self.case_id)[:24]}"

    def load_state(self) -> CaseState:
        state = CaseState(self.directory, self.case_id, *self._load_prediction(), self._run.atlas_names)
        state.import_edits()
        return state

    def load_history(self) -> History:
        """The history includes the edits that wait in files. It needs no prediction."""
        if (record := self.read_record()).failure and not self.prediction_path.exists():
            return Repository(self.directory).load_history(self.get_history_key(record))
        return self.load_state().case.history

    def load_image(self, record: CaseRecord) -> Image:
        source, prediction = self.get_source(record), self.read_prediction_record(record)
        if not (source and prediction):
            raise InputError(f"{self.directory}: the image of {self.case_id!r} is unknown; run its command again")
        image, identity = read_image(source), prediction.identity
        if source.hash_files() != prediction.file_digest:
            actual = identify_pixels(image.pixels, identity.image_side)
            if (actual.key, actual.orientation) != (identity.key, identity.orientation):
                raise InputError(f"{source.path}: is no longer the image of the case {self.case_id!r}; run it again")
        return image

    def is_up_to_date(self, record: CaseRecord) -> bool:
        """Whether `record.table_data` is valid, and every view exists and shows the current annotation."""
        if not ((data := record.table_data) and record.prediction and self.has_prediction(record)):
            return False
        return (
            data.inputs_digest == self._hash_inputs(record.prediction.identity.key)
            and data.checksums == self._hash_editable_files()
            and all((self.directory / name).exists() for name in data.file_names)
        )

    def update_record(self, record: CaseRecord, *, save_changes: bool) -> CaseRecord:
        """Return `record` itself if it is up to date, else one that includes the edits. They are optionally saved."""
        try:
            if (record.failure and not self.prediction_path.exists()) or self.is_up_to_date(record):
                return record
            if copied_record := self._adopt_copied_prediction(record):
                if save_changes:
                    write_record(self.record_path, copied_record)
                return copied_record
            result = (state := self.load_state()).build_result()
            return self.save_state(state, result) if save_changes else self.describe_state(state, result)
        except InputError as error:
            return replace(record, table_data=None, failure=escape_text(str(error)))

    def _adopt_copied_prediction(self, record: CaseRecord) -> CaseRecord | None:
        """A copy of the directory has other modification times, but needs no new views."""
        if record.table_data and record.prediction and not self.has_prediction(record):
            prediction = replace(record.prediction, file_version=self._read_file_version())
            is_same = prediction == self._describe_prediction(*self._load_prediction())
            if is_same and self.is_up_to_date(record := replace(record, prediction=prediction)):
                return record
        return None

    def summarize_case(self, record: CaseRecord) -> CaseSummary:
        source, data = self.get_source(record), record.table_data
        summary = CaseSummary(self.case_id, "failed", source=escape_text(source.path) if source else "")
        if not (data and record.prediction) or (record.failure and data.review_state not in REVIEWED_STATES):
            message = remove_directories(record.failure, Path(summary.source).parent, self.directory)
            return replace(summary, message=message)
        reasons, status = [problem.replace(f"{self.directory}/", "") for problem in data.problems], "rejected"
        if data.review_state != "rejected":
            is_stale = record.prediction.origin.atlas_key != self._run.atlas_key and not data.assessment.is_checked
            if is_stale:
                reasons.append("from another atlas or other settings")
            elif reason := get_review_reason(data.assessment, self._run.settings.transfer):
                reasons.append(reason)
            status = "stale" if is_stale and data.review_state != "corrected" else "review" if reasons else "ok"
        if data.edited_files:
            reasons.append(f"corrected in {', '.join(data.edited_files)}")
        return replace(
            summary,
            status=status,
            confidence=data.assessment.confidence,
            pose=data.pose,
            message=escape_text("; ".join(reasons)),
            review_state=data.review_state,
            edited_files=data.edited_files,
            revision=data.revision,
            is_other_anatomy=data.assessment.is_other_anatomy,
            patient_side=record.prediction.origin.patient_side,
        )

    def describe_state(self, state: CaseState, result: Result) -> CaseRecord:
        """Return a record for summaries, without saving it."""
        prediction = self._describe_prediction(state.stored, state.provenance)
        return replace(self.read_record(), prediction=prediction, table_data=state.build_table_data(result))

    # Writing

    def save_prediction(
        self, source: Source, image: Image, result: Result, provenance: hdf5.Provenance, origin: PredictionOrigin
    ) -> CaseRecord:
        hdf5.check_replaceable(self.prediction_path, "result")
        identity, record = identify_pixels(image.pixels, source.image_side), self.read_record()
        previous = self.read_prediction_record(record)
        if previous and previous.identity.key != identity.key:
            self.remove_case()
        elif previous:
            self._save_pending_edits(record, keep_prediction=origin.is_template)
        stored = Case(result, image.grid, identity=identity, volume_grid=read_volume_grid(source), origin=origin)
        state = CaseState(self.directory, self.case_id, stored, provenance, self._run.atlas_names)
        migration.import_earlier_keys(state.case, state.file_digest)
        if record.failure and not previous:
            self._import_cells(state.case, self.get_history_key(record))
        state.import_edits(is_new_prediction=True)
        state.views.save_history()
        record = CaseRecord(SourceRecord.from_source(source, self.directory))
        write_record(self.record_path, record)
        hdf5.save_file(self.prediction_path, "result", stored, provenance)
        return self._write_views(state, state.build_result(), record, image)

    def save_state(self, state: CaseState, result: Result) -> CaseRecord:
        """Save the new revisions, and rewrite the views. `result` is that of `state`."""
        record, image = self.read_record(), None
        state.views.save_history()
        if not self.has_prediction(record) and not hdf5.load_member(self.prediction_path, "identity"):
            hdf5.save_file(self.prediction_path, "result", state.stored, state.provenance)
        record = replace(record, prediction=self._describe_prediction(state.stored, state.provenance))
        with suppress(InputError):
            image = self.load_image(record)
        return self._write_views(state, result, record, image)

    def save_failure(self, source: Source, file_digest: str | None, message: str) -> None:
        """Record a failure. The prediction is removed only if the input file has changed; the history stays."""
        record = self.read_record()
        record = replace(record, prediction=self.read_prediction_record(record))
        if self.prediction_path.exists():
            if file_digest is None:
                return
            if not record.prediction or file_digest != record.prediction.file_digest:
                self.remove_case()
        if not self.prediction_path.exists():
            record = replace(record, source=SourceRecord.from_source(source, self.directory), table_data=None)
        write_record(self.record_path, replace(record, failure=escape_text(message)))

    def remove_case(self) -> None:
        """Remove the case's files. Its history stays, and applies again if the image returns under any name."""
        record = self.read_record()
        if prediction := self.read_prediction_record(record):
            views = self._save_pending_edits(record, keep_prediction=True) or self._open_views(prediction)
            views.remove_files()
        earlier_record_path = migration.get_record_directory(self.directory) / self.case_id
        for path in (self.prediction_path, earlier_record_path, self.record_path):
            path.unlink(missing_ok=True)

    def _save_pending_edits(self, record: CaseRecord, *, keep_prediction: bool) -> CaseViews | None:
        """Import edits while the prediction that they were made on is still there, and optionally keep that."""
        if not keep_prediction and self.is_up_to_date(record):
            return None
        try:
            state = self.load_state()
        except InputError:  # the edits of a corrupt prediction are applied to its replacement
            return None
        state.views.save_history()
        if keep_prediction and state.case.history.revisions and not state.origin.is_template:
            atomic.write_bytes(state.independent_path, hdf5.encode_file("result", state.stored, state.provenance))
        return state.views

    def _open_views(self, prediction: PredictionRecord) -> CaseViews:
        grid = Grid.from_shape(prediction.identity.orientation.array_shape)
        case = CaseHistory(Repository(self.directory), prediction.identity)
        geometry = ImageGeometry(self.case_id, to_volume_grid(grid))
        return CaseViews(self.directory, geometry, case, list_editable_files(self.directory, self.case_id))

    def _import_cells(self, case: CaseHistory, name_key: str) -> None:
        if not case.history.has_source(name_key):
            values = case.repository.load_history(name_key).values
            case.add_revision("cells", build_changes(case, values), source=name_key)

    def _write_views(self, state: CaseState, result: Result, record: CaseRecord, image: Image | None) -> CaseRecord:
        files = encode_derived_files(
            result,
            state.geometry,
            image,
            self.get_source(record) if image else None,
            atlas_names=state.atlas_names,
            atlas_has_overlaps=state.origin.atlas_has_overlaps,
            exports=self._run.exports,
        )
        if state.case.history.parts or state.case.review:
            correction = encode_correction(state.case, result, state.geometry.grid, state.file_digest)
            files[get_correction_name(self.case_id)] = correction
        views, previous_data = state.views, record.table_data
        found_checksums, imported_names = dict(views.checksums), views.imported_names
        write_record(self.record_path, replace(record, table_data=None))
        views.write_files(files, state.describe_output(), () if image else list_image_files(self.case_id))
        for name, checksum in found_checksums.items() if previous_data else ():
            is_reverted = checksum not in (
                previous_data and previous_data.checksums.get(name),
                views.checksums.get(name),
            )
            if is_reverted and name not in imported_names and not name.endswith(".h5"):
                _log.warning(
                    "%s: rewritten, as it showed an earlier state; see `medseg restore`", self.directory / name
                )
        data = replace(
            state.build_table_data(result),
            inputs_digest=self._hash_inputs(state.identity.key, state.case),
            checksums={name: views.checksums[name] for name in views.checksums.keys() & self._list_editable_files()},
            file_names=tuple(files),
            lacks_image_files=not image,
        )
        prediction = self._describe_prediction(state.stored, state.provenance)
        write_record(self.record_path, record := replace(record, prediction=prediction, table_data=data))
        return record

    def _load_prediction(self) -> tuple[Case, hdf5.Provenance]:
        if not self.prediction_path.exists():
            raise InputError(f"{self.directory}: has no result for the case {self.case_id!r}; see summary.csv")
        stored, provenance = hdf5.load_with_provenance(self.prediction_path, "result", Case)
        if not stored.identity:
            stored = migration.complete_prediction(self.directory, self.case_id, stored, provenance)
        return stored, provenance

    def _describe_prediction(self, stored: Case, provenance: hdf5.Provenance) -> PredictionRecord:
        assert stored.identity and stored.origin
        digests = provenance.inputs["image"], hash_provenance(provenance)
        return PredictionRecord(stored.identity, digests[0], stored.origin, digests[1], self._read_file_version())

    def _read_file_version(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            file_stat = self.prediction_path.stat()
            return file_stat.st_size, file_stat.st_mtime_ns
        return None

    def _hash_inputs(self, image_key: str, case: CaseHistory | None = None) -> str:
        """Hash what the views depend on, other than the prediction."""
        revisions = case.history.revisions if case else Repository(self.directory).list_revisions(image_key)
        revision_ids = sorted(revision.id for revision in revisions if revision.action != "cells")
        return compute_digest((__version__, revision_ids, self._run.exports, self._run.atlas_names, REGION_COLUMNS))

    def _list_editable_files(self) -> list[str]:
        return list_editable_files(self.directory, self.case_id)

    def _hash_editable_files(self) -> dict[str, str]:
        return hash_files(self.directory, self._list_editable_files())


def hash_provenance(provenance: hdf5.Provenance) -> str:
    return compute_digest((provenance.settings, sorted(provenance.inputs.items())))
