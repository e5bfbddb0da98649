"""The workspace of `medseg annotate`: any images, whose annotations go into an atlas directory."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from medseg_cli.core.annotation import Landmarks, Template
from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.image import Image
from medseg_cli.core.result import Result
from medseg_cli.core.review import MAX_NAMED_PARTS, CaseSummary
from medseg_cli.core.settings import Settings
from medseg_cli.history import actions
from medseg_cli.history.atlas import EDITOR_DIRECTORY, AtlasCase, AtlasStore
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.geometry import assign_label_ids
from medseg_cli.history.revisions import Key, rename_key
from medseg_cli.io.atlas import merge_templates
from medseg_cli.io.cases import Source, list_visible_paths
from medseg_cli.io.images import read_image
from medseg_cli.methods.multi_atlas import MultiAtlas
from medseg_cli.methods.protocol import Predictor, Priors
from medseg_cli.reporting import colours
from medseg_cli.results.store import ResultStore
from medseg_cli.server.atlas_inputs import merge_sources
from medseg_cli.server.catalog import Catalog, Colors
from medseg_cli.server.parts import PartKind
from medseg_cli.server.workspace import EditableCase, select_hints

_LAYOUT_DIRECTORIES = ("images", "labels", "masks", "landmarks", "history")


class AtlasWorkspace:
    """A case's revision starts with the number of renames, so that an edit from an outdated page can be renamed."""

    mode: Literal["annotate", "review"] = "annotate"

    def __init__(self, directory: Path, sources: Sequence[Source], settings: Settings) -> None:
        _check_atlas_directory(directory)
        (directory / EDITOR_DIRECTORY).mkdir(parents=True, exist_ok=True)
        self.directory, self.catalog, self._store = directory, Catalog(directory), AtlasStore(directory)
        self.review_threshold, self._settings = settings.transfer.review_below, settings
        self.sources = merge_sources(directory, self._store.find_sources(), sources)
        self.suggested_ids: list[str] = []
        self._fit_predictor_once, self._model_lock = lru_cache(1)(self._fit_predictor), threading.Lock()
        self._store.update_files()

    def list_annotated_ids(self) -> list[str]:
        return [case.source.stem for case in self._store.list_cases() if case.history.checked_parts]

    def list_cases(self) -> list[CaseSummary]:
        cases = {case.source.stem: case for case in self._store.list_cases()}
        self.sources |= {case_id: case.source for case_id, case in cases.items() if case_id not in self.sources}
        case_ids = dict.fromkeys([*self.suggested_ids, *self.sources])
        return [self._summarize_case(case_id, cases.get(case_id)) for case_id in case_ids]

    def get_summary(self, case_id: str) -> CaseSummary:
        return self._summarize_case(case_id, self._store.load_case(self._get_source(case_id)))

    def load_image(self, case_id: str) -> Image:
        return read_image(self._get_source(case_id))

    def load_case(self, case_id: str) -> EditableCase:
        return self._to_editable_case(self._store.load_case(self._get_source(case_id)))

    def list_catalog(self) -> Colors:
        """The declared parts, then the others that any case has."""
        parts = {key: part for case in self._store.list_cases() for key, part in case.history.parts.items()}
        label_ids, colors = assign_label_ids(parts, self._store.read_label_names()), dict(self.catalog.read_colors())
        for kind, name in parts:
            if kind == "structure":
                colors.setdefault(("structure", name), colours.get_label_hex(label_ids[name]))
            else:
                colors.setdefault(("landmark", name), colours.LANDMARK)
        return colors

    def rename_key(self, key: Key, revision: str) -> Key:
        rename_count = revision.partition("-")[0]
        renames = self._store.repository.list_renames()[int(rename_count) :] if rename_count.isdecimal() else []
        return rename_key(key, renames)

    def save_case(self, case_id: str, case: EditableCase, drafts: Mapping[Key, actions.Draft]) -> EditableCase:
        def edit_case(history: CaseHistory) -> None:
            actions.record_edit(history, case.annotation, drafts)

        return self._to_editable_case(self._modify_case(case_id, case.revision, edit_case))

    def set_review_state(self, case_id: str, state: Literal["", "accepted", "rejected"], revision: str) -> str:
        case = self._modify_case(case_id, revision, lambda history: actions.record_review(history, state))
        return _get_revision(case.history)

    def rename_part(self, kind: PartKind, name: str, new_name: str) -> None:
        if (kind, new_name) in self.list_catalog():
            raise InputError(f"the {kind} {new_name!r} exists already; choose another name")
        self._store.rename_part(kind, name, new_name)
        self.catalog.rename_entry(kind, name, new_name)

    def remove_part(self, kind: PartKind, name: str) -> None:
        if case_ids := [case.source.stem for case in self._store.list_cases() if (kind, name) in case.history.parts]:
            raise InputError(f"the {kind} {name!r} is still used in {', '.join(case_ids)}; delete it there first")
        self.catalog.remove_entry(kind, name)

    def predict_annotation(self, case_id: str, image: Image, hints: Landmarks | None) -> Result:
        """Transfer the checked parts of the other cases to this one."""
        revisions = tuple(
            (case.source.stem, case.history.history.heads, _get_revision(case.history))
            for case in self._store.list_cases()
            if case.source.stem != case_id and case.history.checked_parts
        )
        if not revisions:
            raise InputError("there is nothing to predict from; annotate another image, or confirm its draft")
        with self._model_lock:
            predictor, model_landmarks = self._fit_predictor_once(revisions)
        return predictor(image, Priors(hints=select_hints(hints, model_landmarks)))

    def _fit_predictor(self, revisions: tuple[tuple[str, object, str], ...]) -> tuple[Predictor, Landmarks | None]:
        templates, names = [], self._store.read_label_names()
        for case_id, *_ in revisions:
            annotation = self.load_case(case_id).history.build_checked_annotation(names)
            templates.append(Template(case_id, self.load_image(case_id), annotation.labels, annotation.landmarks))
        templates, method = merge_templates(templates), MultiAtlas(self._settings)
        model_landmarks = next((template.landmarks for template in templates if template.landmarks), None)
        return method.create_predictor(method.fit_model(templates, [])), model_landmarks

    def _get_source(self, case_id: str) -> Source:
        if case_id not in self.sources:
            raise InputError(f"there is no case {case_id!r}")
        return self.sources[case_id]

    def _modify_case(self, case_id: str, revision: str, modify_history: Callable[[CaseHistory], None]) -> AtlasCase:
        def modify_revision(history: CaseHistory) -> None:
            if _get_revision(history) != revision:
                raise actions.RevisionConflictError(f"{case_id}: has changed since revision {revision}")
            modify_history(history)

        return self._store.modify_case(self._get_source(case_id), modify_revision)

    def _summarize_case(self, case_id: str, case: AtlasCase | None) -> CaseSummary:
        status = "suggested" if case_id in self.suggested_ids else "new"
        summary = CaseSummary(case_id, status, source=str(self.sources[case_id].path))
        if not case:
            return summary
        history = case.history
        summary = replace(summary, revision=_get_revision(history))
        if problems := list(filter(None, (history.conflict_message, *case.views.problems.values()))):
            return replace(summary, status="review", message="; ".join(problems))
        if history.review == "rejected":
            return replace(summary, status="rejected", review_state="rejected")
        if names := [key[1] for key, part in history.parts.items() if part.state == "predicted"]:
            return replace(summary, status="draft", message=f"not confirmed: {', '.join(names[:MAX_NAMED_PARTS])}")
        return replace(summary, status="annotated", review_state="template") if history.parts else summary

    def _to_editable_case(self, case: AtlasCase) -> EditableCase:
        history, files = case.history, case.foreign_files
        annotation = history.build_annotation(history.parts, self._store.read_label_names())
        reason = f"Read-only: edit {files[0].name} in the tool that wrote it." if files else ""
        return EditableCase(annotation, case.geometry.grid, _get_revision(history), history, read_only_reason=reason)


def _get_revision(case: CaseHistory) -> str:
    return f"{len(case.history.renames)}-{case.geometry_digest}"


def _check_atlas_directory(directory: Path) -> None:
    if ResultStore.is_result_directory(directory):
        raise UsageError(f"{directory}: is a result directory; open it with `medseg review`")
    paths = list_visible_paths(directory) if directory.exists() else []
    if paths and not any(path.name in _LAYOUT_DIRECTORIES for path in paths):
        raise UsageError(f"{directory}: is not empty and has no images/; give a new directory as --atlas")
