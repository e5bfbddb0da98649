"""The editor's operations on a workspace, independent of HTTP."""

import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Image
from medseg_cli.history.actions import Draft, RevisionConflictError
from medseg_cli.history.revisions import Key
from medseg_cli.measurements.definitions import Definitions
from medseg_cli.measurements.evaluation import evaluate_definitions
from medseg_cli.reporting.colours import compute_window_range
from medseg_cli.reporting.formatting import format_quantity
from medseg_cli.reporting.planes import choose_slice_centre
from medseg_cli.server.edits import Edit, apply_changes, get_change_key
from medseg_cli.server.orientation import DisplayOrientation
from medseg_cli.server.parts import (
    Landmark,
    Part,
    decode_landmarks,
    encode_prediction,
)
from medseg_cli.server.workspace import Workspace

_CACHED_CASE_COUNT = 4  # the open case, the previous one and two prefetched ones
_MAX_IMAGE_BYTES = 2**30  # the page holds the whole image in one buffer


class Editor:
    """Threads may share an editor."""

    def __init__(self, workspace: Workspace, definitions: Definitions | None = None) -> None:
        self.workspace, self.definitions = workspace, definitions
        self._edit_lock = threading.Lock()
        self._load_image_version = lru_cache(_CACHED_CASE_COUNT)(lambda case_id, _: workspace.load_image(case_id))
        self._load_case_version = lru_cache(_CACHED_CASE_COUNT)(lambda case_id, _: workspace.load_case(case_id))

    def load_image(self, case_id: str) -> Image:
        """The image, cached until its file changes."""
        path = Path(self.workspace.get_summary(case_id).source)
        return self._load_image_version(case_id, path.stat().st_ctime_ns if path.exists() else None)

    def encode_pixels(self, case_id: str) -> bytes:
        image = self.load_image(case_id)
        return DisplayOrientation(image.grid).orient_array(image.pixels).tobytes()

    def describe_case(self, case_id: str) -> dict[str, Any]:
        """Everything that the page shows of a case, except the pixels."""
        case, image = self.workspace.load_case(case_id), self.load_image(case_id)
        if image.pixels.nbytes > _MAX_IMAGE_BYTES:
            raise InputError(f"{case_id}: its {image.pixels.nbytes} bytes exceed the editor's limit of 1 GiB; crop it")
        orientation, shape = DisplayOrientation(image.grid), np.array(image.grid.shape)
        centre = choose_slice_centre(case.annotation.labels, case.annotation.landmarks) or shape // 2
        return {
            "image": {
                "digest": image.digest,
                "dtype": image.pixels.dtype.name,
                "shape": orientation.shape,
                "spacing": orientation.spacing,
                "is_volume": image.grid.ndim == 3,
                "window_range": compute_window_range(image.pixels),
                "cursor": orientation.orient_points(np.clip([centre], 0, shape - 1))[0].tolist(),
            },
            "revision": case.revision,
            "read_only_reason": case.read_only_reason,
            "parts": case.encode_parts(self.workspace.review_threshold),
        }

    def apply_edit(self, case_id: str, edit: Edit) -> tuple[str, dict[str, list[Part]] | None]:
        """Save `edit`. Return the new revision and, unless the page shows that already, the parts before and after."""
        with self._edit_lock:
            if edit.image_digest != self.load_image(case_id).digest:
                raise InputError(f"{case_id}: the image has been replaced, so the edit was not applied")
            revision, merge = self._save_changes(case_id, edit) if edit.changes else (edit.revision, None)
            if edit.review_state is not None:
                try:  # a review counts only for the annotation that the page showed
                    shown_revision = edit.revision if merge else revision
                    revision = self.workspace.set_review_state(case_id, edit.review_state, shown_revision)
                except RevisionConflictError as error:
                    raise InputError(f"{case_id}: has changed in another tab or run; review it again") from error
        return revision, merge

    def _save_changes(self, case_id: str, edit: Edit) -> tuple[str, dict[str, list[Part]] | None]:
        workspace = self.workspace
        changes = [
            structs.replace(change, name=workspace.rename_key(get_change_key(change), edit.revision)[1])
            for change in edit.changes
        ]
        last_drafts: dict[Key, Draft | None] = {get_change_key(change): change.draft for change in changes}
        drafts = {key: draft for key, draft in last_drafts.items() if draft}
        while True:
            previous_case = workspace.load_case(case_id)
            try:
                annotation = apply_changes(previous_case.annotation, changes, DisplayOrientation(previous_case.grid))
            except (ValueError, OverflowError) as error:
                raise InputError(f"{case_id}: {error}") from error
            with suppress(RevisionConflictError):  # another process saved meanwhile
                case = workspace.save_case(case_id, replace(previous_case, annotation=annotation), drafts)
                break
        if previous_case.revision == edit.revision and case.history.shows_annotation(annotation):
            return case.revision, None
        versions = {"previous_parts": previous_case, "parts": case}
        return case.revision, {key: versions[key].encode_parts(workspace.review_threshold) for key in versions}

    def register_case(self, case_id: str, hints: list[Landmark]) -> list[Part]:
        image = self.load_image(case_id)
        orientation = DisplayOrientation(image.grid)
        result = self.workspace.predict_annotation(case_id, image, decode_landmarks(hints, orientation))
        return encode_prediction(result, orientation, self.workspace.review_threshold)

    def measure_case(self, case_id: str, landmarks: list[Landmark]) -> list[dict[str, Any]]:
        """Evaluate the definitions on the saved structures and on `landmarks`."""
        if not self.definitions:
            return []
        case = self._load_case_version(case_id, self.workspace.get_summary(case_id).revision)
        orientation = DisplayOrientation(case.grid)
        annotation = Annotation(case.annotation.labels, decode_landmarks(landmarks, orientation))
        measurements = evaluate_definitions(self.definitions, annotation, case.grid, case.truncated_names)
        return [
            {
                "name": name,
                "text": "" if measurement.value is None else format_quantity(measurement.value, measurement.unit),
                "reason": measurement.reason,
                "lines": [orientation.orient_points(np.asarray(line)).tolist() for line in measurement.lines],
            }
            for name, measurement in measurements.items()
        ]
