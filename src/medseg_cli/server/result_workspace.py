"""The workspace of `medseg review`: a result directory, through the same store as the command line."""

import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Literal

from medseg_cli.core.annotation import Landmarks
from medseg_cli.core.errors import InputError, format_error
from medseg_cli.core.image import Image
from medseg_cli.core.result import Result
from medseg_cli.core.review import CaseSummary
from medseg_cli.history.actions import Draft
from medseg_cli.history.revisions import Key
from medseg_cli.measurements.evaluation import get_truncated_names
from medseg_cli.methods.bilateral import restrict_to_side
from medseg_cli.methods.protocol import Predictor, Priors
from medseg_cli.pipeline.fitting import MODEL_FILE
from medseg_cli.pipeline.transfer import load_predictor
from medseg_cli.results.store import ResultStore
from medseg_cli.results.stored_case import StoredCase
from medseg_cli.server.catalog import Catalog, Colors
from medseg_cli.server.parts import PartKind
from medseg_cli.server.update_job import UpdateJob
from medseg_cli.server.workspace import EditableCase, select_hints

_TABLE_DELAY_SECONDS = 3.0  # the tables cover every case, so they are rewritten only after a pause in the edits


class ResultWorkspace:
    mode: Literal["annotate", "review"] = "review"

    def __init__(self, directory: Path) -> None:
        self.directory, self._store = directory, ResultStore.open_existing(directory)
        self.catalog = Catalog(directory, _read_atlas_colors(self._store))
        self.review_threshold = self._store.settings.transfer.review_below
        self.update_job = UpdateJob(self._store)
        self._load_predictor_version = lru_cache(1)(lambda _: load_predictor(self._store))
        self._model_lock = threading.Lock()
        self._table_timer: threading.Timer | None = None

    def list_cases(self) -> list[CaseSummary]:
        """Unreviewed cases first: flagged, then confident, then failed, each by ascending confidence."""
        return sorted(
            self._store.list_cases(),
            key=lambda case: (
                bool(case.review_state) and case.status != "review",
                not case.is_usable,
                case.status == "ok",
                case.confidence or 0,
            ),
        )

    def get_summary(self, case_id: str) -> CaseSummary:
        return self._store.get_summary(case_id)

    def load_image(self, case_id: str) -> Image:
        return self._store.load_image(case_id)

    def load_case(self, case_id: str) -> EditableCase:
        return _to_editable_case(self._store.load_case(case_id))

    def list_catalog(self) -> Colors:
        return self.catalog.read_colors()

    def rename_key(self, key: Key, revision: str) -> Key:
        return key

    def save_case(self, case_id: str, case: EditableCase, drafts: Mapping[Key, Draft]) -> EditableCase:
        stored_case = self._store.save_correction(case_id, case.annotation, case.revision, drafts)
        self._schedule_tables()
        return _to_editable_case(stored_case)

    def set_review_state(self, case_id: str, state: Literal["", "accepted", "rejected"], revision: str) -> str:
        case = self._store.set_review_state(case_id, state, revision)
        self._schedule_tables()
        return case.revision

    def remove_part(self, kind: PartKind, name: str) -> None:
        self.catalog.remove_entry(kind, name)

    def predict_annotation(self, case_id: str, image: Image, hints: Landmarks | None) -> Result:
        case = self._store.load_case(case_id)
        predictor = restrict_to_side(self._load_predictor(), case.identity.image_side)
        return predictor(image, Priors(hints=select_hints(hints, case.prediction.landmarks)))

    def _load_predictor(self) -> Predictor:
        """The directory's model, cached until a run replaces it."""
        model_path = self.directory / (self._store.run.model_path or MODEL_FILE)
        with self._model_lock:
            return self._load_predictor_version(model_path.stat().st_mtime_ns if model_path.exists() else None)

    def preload_model(self) -> None:
        """Load the model ahead of the first re-registration, which reports any error."""
        with suppress(InputError):
            self._load_predictor()

    @contextmanager
    def run_background_tasks(self) -> Iterator[None]:
        """On exit, stop a running update and write any outdated tables."""
        try:
            yield
        finally:
            self.update_job.stop_transfer()
            if self._table_timer:
                self._table_timer.cancel()
                self._write_tables()

    def _schedule_tables(self) -> None:
        if self._table_timer:
            self._table_timer.cancel()
        self._table_timer = threading.Timer(_TABLE_DELAY_SECONDS, self._write_tables)
        self._table_timer.start()

    def _write_tables(self) -> None:
        try:
            self._store.write_tables()
        except (InputError, OSError) as error:
            logging.getLogger(__name__).error("the tables are outdated: %s", format_error(error))


def _read_atlas_colors(store: ResultStore) -> Colors:
    """The colours that `medseg annotate` stored in the atlases of the latest run."""
    run = store.run
    paths = [Path(os.fsdecode(value)) for option, value in pairwise(run.arguments) if option == b"--atlas"]
    colors = {key: color for path in paths for key, color in Catalog(path).read_colors().items()}
    return {key: color for key, color in colors.items() if key[0] == "landmark" or key[1] in run.atlas_names.values()}


def _to_editable_case(case: StoredCase) -> EditableCase:
    return EditableCase(case.annotation, case.grid, case.revision, case.history, get_truncated_names(case.result))
