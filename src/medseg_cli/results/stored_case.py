"""A case of a result directory, as its readers receive it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.identity import ImageIdentity
from medseg_cli.core.image import Grid, Image
from medseg_cli.core.result import Result
from medseg_cli.core.review import CaseSummary
from medseg_cli.exports.case import AlgorithmType, ExportCase
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.revisions import Key
from medseg_cli.io.cases import Source, get_stem
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.measurements.evaluation import get_truncated_names
from medseg_cli.results.case import CaseFiles
from medseg_cli.results.case_state import CaseState
from medseg_cli.results.records import CaseRecord, escape_text
from medseg_cli.storage import hdf5


@dataclass(frozen=True, eq=False)
class StoredCase:
    """`result` holds the current annotation: what people have recorded, and `prediction` for the other parts."""

    case_id: str
    result: Result
    prediction: Result
    geometry: ImageGeometry
    source: Source | None
    summary: CaseSummary
    history: CaseHistory
    is_template: bool  # the image was a template of the run that predicted it

    @property
    def annotation(self) -> Annotation:
        return Annotation(self.result.labels, self.result.landmarks)

    @cached_property
    def checked_annotation(self) -> Annotation:
        """Only the edited and accepted parts. It is empty for a rejected case."""
        return self.history.build_checked_annotation(self.result.labels.names if self.result.labels else {})

    @property
    def identity(self) -> ImageIdentity:
        return self.history.identity

    @property
    def grid(self) -> Grid:
        return self.geometry.grid

    @property
    def revision(self) -> str:
        return self.summary.revision

    def is_template_part(self, key: Key) -> bool:
        """Whether the part's prediction is a copy of this image's annotation in the atlas, which has confidence 1."""
        predicted = self.history.predicted_parts.get(key)
        return bool(predicted and predicted.confidence == 1 and self.is_template and not self.history.is_self_trained)


def build_stored_case(
    files: CaseFiles, state: CaseState, result: Result | None = None, record: CaseRecord | None = None
) -> StoredCase:
    """`result` and `record` are those of `state`, if the caller has them."""
    result = result or state.build_result()
    record = record or files.describe_state(state, result)
    summary = files.summarize_case(record)
    source, is_template = files.get_source(record), state.origin.is_template
    return StoredCase(files.case_id, result, state.prediction, state.geometry, source, summary, state.case, is_template)


def build_export_case(case: StoredCase, load_image: Callable[[], Image]) -> ExportCase:
    suffix = ".png"
    if case.source and (path := case.source.path).suffix.lower() not in hdf5.SUFFIXES:
        suffix = "" if case.source.slices else escape_text(path.name).removeprefix(get_stem(path))
    image_name = case.case_id + suffix
    algorithm_types = {key: _get_algorithm_type(case, key) for key in case.history.parts}
    truncated_names = get_truncated_names(case.result)
    return ExportCase(
        case.geometry, case.annotation, load_image, case.source, image_name, algorithm_types, truncated_names
    )


def _get_algorithm_type(case: StoredCase, key: Key) -> AlgorithmType:
    """Accepting a part does not change how it was made."""
    if case.is_template_part(key):
        return "MANUAL"
    if case.history.parts[key].state == "edited":
        return "SEMIAUTOMATIC" if key in case.history.predicted_parts else "MANUAL"
    return "AUTOMATIC"
