"""The choice of the images to annotate: those that together best represent the others."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Image
from medseg_cli.core.settings import Settings
from medseg_cli.encoder.session import find_encoder
from medseg_cli.io.cases import Source
from medseg_cli.io.images import read_image
from medseg_cli.pipeline.cases import resolve_sources
from medseg_cli.pipeline.fitting import MODEL_FILE
from medseg_cli.pipeline.workers import Failure, Workers
from medseg_cli.registration.typicality import compute_signature, compute_similarity_matrix, select_representatives
from medseg_cli.results.store import ResultStore
from medseg_cli.storage import hdf5

MAX_CANDIDATE_COUNT = 100  # a larger study is sampled, because every pair of candidates is compared
MIN_DEMAND = 0.1  # the weight of a case with confidence 1; one with confidence 0 has 1 more

_log = logging.getLogger(__name__)


def suggest_images(
    sources: Sequence[Source], count: int, settings: Settings, workers: Workers, result_directory: Path | None = None
) -> list[Source]:
    """Return up to `count` of `sources`, best first.

    With `result_directory`, its templates and reviewed cases count as annotated, and unconfident cases weigh more.
    """
    annotated, confidences = _read_result(result_directory) if result_directory else ([], {})
    annotated_digests, digests, ndims = {image.digest for image in annotated}, {}, {}
    for source, outcome in workers.map_isolated(_identify_image, resolve_sources(sources, workers), "reading"):
        if isinstance(outcome, Failure):
            _log.warning("%s; skipped", outcome.message)
        elif outcome[0] not in annotated_digests:
            digests[source], ndims[source] = outcome
    if not digests:
        raise InputError("no image is both readable and not yet annotated")
    ndim = annotated[0].grid.ndim if annotated else max(Counter(ndims.values()).items(), key=lambda item: item[::-1])[0]
    if skipped_count := sum(value != ndim for value in ndims.values()):
        _log.warning("%d images are not %dD; skipped", skipped_count, ndim)
    distinct = {digests[source]: source for source in sorted(digests, key=str, reverse=True) if ndims[source] == ndim}
    candidates = [distinct[digest] for digest in sorted(distinct)]
    # Half of a sample is the least confident cases, and the remainder is arbitrary.
    by_confidence = sorted(candidates, key=lambda source: confidences.get(source.path.resolve(), 1))
    sample = dict.fromkeys(by_confidence[: MAX_CANDIDATE_COUNT // 2] + candidates)
    candidates = list(sample)[: max(MAX_CANDIDATE_COUNT, count)]
    compute_image_signature = partial(compute_signature, encoder=find_encoder(settings.encoder) if ndim == 2 else None)
    with workers.open_thread_map("comparing") as parallel_map:
        signatures = list(parallel_map(lambda source: compute_image_signature(read_image(source)), candidates))
        signatures += parallel_map(compute_image_signature, annotated)
    demands = [MIN_DEMAND + 1 - confidences.get(source.path.resolve(), 0.5) for source in candidates]
    weights, selected = np.r_[demands, np.zeros(len(annotated))], range(len(candidates), len(signatures))
    return [
        candidates[k] for k in select_representatives(compute_similarity_matrix(signatures), count, selected, weights)
    ]


def _identify_image(source: Source) -> tuple[str, int]:
    image = read_image(source)
    return image.digest, image.grid.ndim


def _read_result(directory: Path) -> tuple[list[Image], dict[Path, float]]:
    """The annotated images of a result directory, and the confidence of its cases by image path."""
    store, model_path = ResultStore.open_existing(directory), directory / MODEL_FILE
    images = [template.image for template in hdf5.load_member(model_path, "templates")] if model_path.exists() else []
    summaries = store.list_cases()
    images += [
        store.load_image(row.case) for row in summaries if row.review_state in ("accepted", "corrected", "template")
    ]
    confidences = {Path(row.source).resolve(): row.confidence or 0.0 for row in summaries if row.source}
    return list({image.digest: image for image in images}.values()), confidences
