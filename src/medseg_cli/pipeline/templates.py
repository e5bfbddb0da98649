"""Collecting templates from annotated images, saved models and the reviewed cases of result directories."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from medseg_cli.core.annotation import Template
from medseg_cli.core.errors import InputError
from medseg_cli.history.atlas import AtlasStore
from medseg_cli.history.repository import HISTORY_DIRECTORY
from medseg_cli.io.atlas import merge_templates, read_atlas
from medseg_cli.io.cases import Source
from medseg_cli.io.spacing import SpacingOption
from medseg_cli.pipeline.reviewed_templates import load_reviewed_templates, overlay_template, remove_withdrawn_parts
from medseg_cli.results.store import ResultStore
from medseg_cli.storage import hdf5


@dataclass(frozen=True)
class AtlasInputs:
    """The values of `--atlas`, `--template` and `--spacing`. `output_directory` may be among `paths`."""

    paths: Sequence[Path]
    pairs: Sequence[tuple[Path, Path]] = ()
    spacing: SpacingOption | None = None
    output_directory: Path | None = None

    @property
    def model_path(self) -> Path | None:
        """The saved model, if it is the only input. It is then used without fitting."""
        return self.paths[0] if len(self.paths) == 1 and not self.pairs and _is_model(self.paths[0]) else None

    def list_protected_paths(self) -> list[Path]:
        """Return the inputs that must lie outside the output directory."""
        paths = [path for path in self.paths if not (self._is_output(path) or _is_model(path))]
        return [*paths, *(path for pair in self.pairs for path in pair)]

    def load_templates(self, sources: Sequence[Source] = ()) -> list[Template]:
        """`sources` are the run's inputs, among which the image of a reviewed case is found if it has moved."""
        model_paths = list(filter(_is_model, self.paths))
        result_paths = [path for path in self.paths if self._is_output(path) or ResultStore.is_result_directory(path)]
        annotated_paths = [
            path
            for path in self.paths
            if path not in model_paths
            and (path not in result_paths or ((path / "images").is_dir() and not self._is_output(path)))
        ]
        for path in annotated_paths:
            if (path / HISTORY_DIRECTORY).is_dir() and path not in result_paths and os.access(path, os.W_OK):
                AtlasStore(path).update_files()
        templates = (
            read_atlas(annotated_paths, self.pairs, spacing=self.spacing) if annotated_paths or self.pairs else []
        )
        if not (model_paths or result_paths):
            return templates
        known_digests = {template.image.digest for template in templates}
        stores = list(map(ResultStore, result_paths))
        saved = [t for path in model_paths for t in _load_model_templates(path) if t.image.digest not in known_digests]
        for store in stores:
            saved = remove_withdrawn_parts(saved, store)
        templates += saved
        reviewed = [template for store in stores for template in load_reviewed_templates(store, sources)]
        for template in sorted(reviewed, key=lambda template: template.image.digest):
            digests = [other.image.digest for other in templates]
            if template.image.digest in digests:
                index = digests.index(template.image.digest)
                templates[index] = overlay_template(templates[index], template)
            else:
                templates.append(template)
        if not templates:
            raise InputError(f"{result_paths[0]}: has no accepted or corrected case; review one, or add an --atlas")
        return merge_templates(templates)

    def _is_output(self, path: Path) -> bool:
        """Whether `path` is the output directory, and that holds results or does not exist yet."""
        if not self.output_directory or path.resolve() != self.output_directory.resolve():
            return False
        return not path.exists() or ResultStore.is_result_directory(path) or not any(path.glob("[!.]*"))


def _is_model(path: Path) -> bool:
    return hdf5.read_kind(path) not in (None, "features", "flow")


def _load_model_templates(path: Path) -> list[Template]:
    from medseg_cli.segmentation.model import Atlas

    return hdf5.load_file(path, "atlas", Atlas).templates
