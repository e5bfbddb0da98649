"""One case of a result directory in memory: its prediction, its history, and the edits that wait in its files."""

from dataclasses import replace
from pathlib import Path

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.errors import InputError
from medseg_cli.core.result import Result
from medseg_cli.core.review import Assessment, blank_missing_landmarks
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.geometry import assign_label_ids, reorient_annotation
from medseg_cli.history.repository import Output, Repository
from medseg_cli.history.revisions import REVIEW
from medseg_cli.history.views import CaseViews
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.results import migration
from medseg_cli.results.corrections import import_correction
from medseg_cli.results.derived_files import get_correction_name, list_editable_files
from medseg_cli.results.records import CaseTableData
from medseg_cli.results.tables import build_region_rows
from medseg_cli.storage import hdf5
from medseg_cli.storage.schemas.result import Case


class CaseState:
    """Constructing it writes nothing. `atlas_names` are the ids of the latest run, if it had any."""

    def __init__(
        self, directory: Path, case_id: str, stored: Case, provenance: hdf5.Provenance, atlas_names: dict[int, str]
    ) -> None:
        assert stored.identity and stored.volume_grid and stored.origin
        self.directory, self.case_id, self.stored, self.provenance = directory, case_id, stored, provenance
        self.identity, self.origin, self.file_digest = stored.identity, stored.origin, provenance.inputs["image"]
        self.geometry = ImageGeometry(case_id, stored.volume_grid)
        self.prediction = blank_missing_landmarks(stored.result, stored.grid.shape)
        self.atlas_names = atlas_names or (self.prediction.labels.names if self.prediction.labels else {})
        self.case = CaseHistory(Repository(directory), self.identity)
        self.independent_path = self.case.repository.get_image_directory(self.identity.key) / "prediction.h5"
        self.case.set_prediction(self.prediction, self.load_independent() if self.origin.is_template else None)
        self.views = CaseViews(directory, self.geometry, self.case, list_editable_files(directory, case_id))

    def load_independent(self) -> Result | None:
        """Return the last prediction that was made without the case's own annotation."""
        if not self.origin.is_template:
            return self.prediction
        if not self.independent_path.exists():
            return None
        stored = hdf5.load_file(self.independent_path, "result", Case)
        assert stored.identity
        result = blank_missing_landmarks(stored.result, stored.grid.shape)
        annotation = Annotation(result.labels, result.landmarks)
        annotation = reorient_annotation(annotation, stored.identity.orientation, self.identity.orientation)
        return replace(result, labels=annotation.labels, landmarks=annotation.landmarks)

    def import_edits(self, *, is_new_prediction: bool = False) -> None:
        """Import the edited files. Those that are there before a case's first prediction are unrelated to it."""
        views, correction_name = self.views, get_correction_name(self.case_id)
        if (checksum := views.checksums.get(correction_name)) and not views.is_known(correction_name, checksum):
            try:
                import_correction(self.case, self.directory / correction_name, self.file_digest)
            except InputError as error:
                views.problems[correction_name] = str(error)
        names = [name for name in views.checksums if name != correction_name]
        if not (current := views.current_output) or (is_new_prediction and not current.files):
            files = migration.read_written_files(self.directory, self.case_id, has_previews=not is_new_prediction)
            unrelated_files = migration.read_unrelated_files(self.directory, self.case_id)
            if is_new_prediction:
                unknown = {name: views.checksums[name] for name in names if name not in files}
                unrelated_files = {name: value for name, value in unknown.items() if not views.is_known(name, value)}
            if files or names:
                views.add_output(self.describe_output(files=files, unrelated_files=unrelated_files))
        views.import_edits(names)
        if not (current or is_new_prediction):
            migration.freeze_corrected_case(self.case)

    def describe_output(self, **files: dict[str, str]) -> Output:
        return self.views.describe_output(self.case.parts, assign_label_ids(self.case.parts, self.atlas_names), **files)

    def build_result(self) -> Result:
        return self.case.build_result(self.atlas_names)

    def build_table_data(self, result: Result) -> CaseTableData:
        case = self.case
        is_template = self.origin.is_template and not case.is_self_trained
        review_state = case.review_state or ("template" if is_template else "")
        return CaseTableData(
            Assessment.from_result(result, {key for key, part in case.parts.items() if part.state != "predicted"}),
            result.pose,
            "" if review_state == "rejected" and REVIEW in case.history.conflicts else review_state,
            case.geometry_digest,
            self.atlas_names,
            build_region_rows(result, self.geometry.grid),
            tuple(filter(None, (case.conflict_message, *self.views.problems.values()))),
            self.views.imported_names,
        )
