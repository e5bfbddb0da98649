"""Fitting a model to a run's images. `OUT/atlas.h5` is reused for as long as a new fit would gain little."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medseg_cli.core.annotation import Template
from medseg_cli.core.digest import compute_digest
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Image
from medseg_cli.encoder.architecture import ENCODER_NAME
from medseg_cli.encoder.session import Encoder, find_encoder
from medseg_cli.io.atlas import hash_templates
from medseg_cli.io.cases import Source
from medseg_cli.io.images import read_image
from medseg_cli.methods.bilateral import crop_image
from medseg_cli.methods.cohort import select_cohort
from medseg_cli.methods.protocol import Method
from medseg_cli.pipeline.cases import resolve_sources
from medseg_cli.pipeline.workers import Failure, Workers
from medseg_cli.registration.embedding import embed_image
from medseg_cli.results.locks import acquire_lock
from medseg_cli.storage import hdf5

MODEL_FILE = "atlas.h5"
MAX_CACHED_BYTES = 512 << 20  # of decoded cohort images; larger ones are decoded again when needed

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FittedModel:
    model: Any
    templates: Sequence[Template]
    model_digest: str
    atlas_digest: str  # like `model_digest`, but independent of the cohort
    decoded_images: dict[tuple[str, str], Image] = field(default_factory=dict)  # by case id and file digest


@dataclass(frozen=True, eq=False)
class _Candidate:
    source: Source
    file_digest: str
    image_digest: str
    ndim: int
    image: Image | None  # the whole image, or None if it is too large to keep

    def load_image(self, embedding: np.ndarray | None = None) -> Image:
        image = crop_image(self.image or read_image(self.source), self.source.image_side)
        return image if embedding is None else replace(image, embedding=embedding)


def load_model(path: Path, method: Method[Any]) -> FittedModel:
    """Load an `atlas.h5`. A method that has no saved model takes only its templates."""
    model, provenance = hdf5.load_file(path, "atlas", object), hdf5.read_provenance(path)
    templates = model.templates  # type: ignore[attr-defined]
    if method.model_kind is None:
        return _fit_unsaved_model(method, templates)
    atlas_digest = compute_digest((provenance.settings, provenance.inputs.get("templates")))
    return FittedModel(model, templates, compute_digest(provenance), atlas_digest)


def fit_or_load_model(
    method: Method[Any], templates: Sequence[Template], sources: Sequence[Source], directory: Path, workers: Workers
) -> FittedModel:
    """Return the model in `directory`, after fitting it if the templates or settings changed or the cohort doubled."""
    if method.model_kind is None:
        return _fit_unsaved_model(method, templates)
    path, ndim = directory / MODEL_FILE, templates[0].image.grid.ndim
    encoder = find_encoder(method.model_settings.encoder) if ndim == 2 else None
    inputs = {
        "templates": hash_templates(sorted(templates, key=lambda template: template.image.digest)),
        "features": ENCODER_NAME if encoder else "gradients",
    }
    hdf5.check_replaceable(path, method.model_kind)
    with acquire_lock(directory, "atlas"):
        min_cohort_size = _get_min_cohort_size(path, inputs, method)
        if min(len(sources), method.cohort_size) < min_cohort_size:
            return load_model(path, method)
        candidates = _read_candidates(sources, ndim, method.cohort_size, workers)
        cohort = select_cohort(((candidate.image_digest, candidate) for candidate in candidates), method.cohort_size)
        if len(cohort) >= min_cohort_size:
            if encoder and _is_fallback_model(path):
                _log.warning("%s: was fitted without the encoder's weights; all cases are updated with them", path)
            _log.info("learning from %d annotated and %d other images", len(templates), len(cohort))
            embeddings = (
                _embed_on_cluster(encoder, list(cohort.values()), workers) if encoder and workers.scheduler else {}
            )
            with workers.open_thread_map("learning") as parallel_map:
                images = parallel_map(lambda digest: cohort[digest].load_image(embeddings.get(digest)), cohort)
                model = method.fit_model(templates, images, parallel_map)
            inputs["cohort"] = " ".join(cohort)
            hdf5.save_file(path, method.model_kind, model, hdf5.Provenance(method.model_settings, inputs))
        fitted = load_model(path, method)
    fitted.decoded_images.update({(c.source.stem, c.file_digest): c.image for c in cohort.values() if c.image})
    return fitted


def _fit_unsaved_model(method: Method[Any], templates: Sequence[Template]) -> FittedModel:
    digest = hash_templates(templates)
    return FittedModel(method.fit_model(templates, ()), templates, digest, digest)


def _get_min_cohort_size(path: Path, inputs: dict[str, str], method: Method[Any]) -> int:
    """Return the smallest cohort size that justifies a new fit, or 0 if the saved model cannot be used."""
    try:
        cohort = hdf5.read_provenance(path).inputs.get("cohort", "")
    except InputError:
        return 0
    provenance = hdf5.Provenance(method.model_settings, inputs | {"cohort": cohort})
    return max(1, 2 * len(cohort.split())) if hdf5.is_current(path, provenance) else 0


def _is_fallback_model(path: Path) -> bool:
    """Whether version 0.2 fitted the 2D model on gradients although its settings enabled the encoder."""
    with suppress(InputError, KeyError):
        provenance = hdf5.read_provenance(path)
        return provenance.inputs["features"] == "gradients" and provenance.settings["encoder"]["enabled"]
    return False


def _embed_on_cluster(encoder: Encoder, cohort: Sequence[_Candidate], workers: Workers) -> dict[str, np.ndarray]:
    """Run the encoder, the costliest step per image, in the workers. Returns the tokens by image digest."""
    outcomes = workers.map_isolated(partial(_embed_candidate, encoder), cohort, "encoding")
    return {candidate.image_digest: tokens for candidate, tokens in outcomes if not isinstance(tokens, Failure)}


def _embed_candidate(encoder: Encoder, candidate: _Candidate) -> np.ndarray:
    return embed_image(encoder, candidate.load_image()).values


def _read_candidates(sources: Sequence[Source], ndim: int, cohort_size: int, workers: Workers) -> Iterator[_Candidate]:
    """Decode the images in the workers. One that cannot be read is skipped, and fails later as a case."""
    if cohort_size:
        max_bytes = 0 if workers.scheduler else MAX_CACHED_BYTES // min(cohort_size, len(sources))
        read = partial(_read_candidate, max_bytes)
        for _, candidate in workers.map_isolated(read, resolve_sources(sources, workers), "reading"):
            if not isinstance(candidate, Failure) and candidate.ndim == ndim:
                yield candidate


def _read_candidate(max_bytes: int, source: Source) -> _Candidate:
    file_digest, image = source.hash_files(), read_image(source)
    kept_image = image if image.pixels.nbytes <= max_bytes else None
    return _Candidate(source, file_digest, crop_image(image, source.image_side).digest, image.grid.ndim, kept_image)
