"""The interface between the editor and a directory of cases."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from medseg_cli.core.annotation import Annotation, Landmarks
from medseg_cli.core.image import Grid, Image
from medseg_cli.core.result import Result
from medseg_cli.core.review import CaseSummary
from medseg_cli.history.actions import Draft
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.revisions import Key
from medseg_cli.server.catalog import Catalog, Colors
from medseg_cli.server.orientation import DisplayOrientation
from medseg_cli.server.parts import Part, PartKind, encode_annotation, mark_states


@dataclass(frozen=True, eq=False)
class EditableCase:
    annotation: Annotation
    grid: Grid
    revision: str  # changes whenever `annotation` does
    history: CaseHistory
    truncated_names: frozenset[str] = frozenset()  # parts that cannot be measured
    read_only_reason: str = ""

    def encode_parts(self, review_threshold: float) -> list[Part]:
        return mark_states(
            encode_annotation(self.annotation, DisplayOrientation(self.grid)), self.history, review_threshold
        )


class Workspace(Protocol):
    """Threads may share a workspace. An unknown `case_id` raises `InputError`."""

    mode: Literal["annotate", "review"]
    directory: Path
    catalog: Catalog
    review_threshold: float

    def list_cases(self) -> list[CaseSummary]:
        """The cases, most urgent first."""

    def get_summary(self, case_id: str) -> CaseSummary: ...

    def load_image(self, case_id: str) -> Image: ...

    def load_case(self, case_id: str) -> EditableCase: ...

    def list_catalog(self) -> Colors:
        """The parts that every case offers."""

    def rename_key(self, key: Key, revision: str) -> Key:
        """The present name of a part that a page knew as `key` at a case's `revision`."""

    def save_case(self, case_id: str, case: EditableCase, drafts: Mapping[Key, Draft]) -> EditableCase:
        """Save `case.annotation`. Raises `RevisionConflictError` if the case is no longer at `case.revision`."""

    def set_review_state(self, case_id: str, state: Literal["", "accepted", "rejected"], revision: str) -> str:
        """Return the new revision. Raises `RevisionConflictError` if the case is no longer at `revision`."""

    def remove_part(self, kind: PartKind, name: str) -> None:
        """Remove an unused part from the catalog."""

    def predict_annotation(self, case_id: str, image: Image, hints: Landmarks | None) -> Result:
        """Predict without saving. `hints` that the model does not know are ignored."""


def select_hints(hints: Landmarks | None, model_landmarks: Landmarks | None) -> Landmarks | None:
    """The `hints` whose names are among those of `model_landmarks`."""
    if not (hints and model_landmarks):
        return None
    indices = [index for index, name in enumerate(hints.names) if name in model_landmarks.names]
    return Landmarks(tuple(hints.names[index] for index in indices), hints.points[indices]) if indices else None
