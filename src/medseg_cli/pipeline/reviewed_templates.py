"""Templates from the parts that people have edited or accepted in a result directory."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks, Template
from medseg_cli.core.errors import InputError
from medseg_cli.core.identity import ImageIdentity, identify_pixels
from medseg_cli.core.image import Image
from medseg_cli.core.review import REVIEWED_STATES
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.geometry import reorient_annotation
from medseg_cli.history.repository import Repository
from medseg_cli.io.cases import Source
from medseg_cli.io.images import read_image
from medseg_cli.methods.bilateral import create_template
from medseg_cli.results.origins import try_hash_files
from medseg_cli.results.store import ResultStore


def load_reviewed_templates(store: ResultStore, sources: Sequence[Source]) -> Iterator[Template]:
    """The image of a case is found among `sources` if it has been moved or converted."""
    entries = store.list_entries()
    known_paths = {entry.summary.source for entry in entries}
    identify_source = cache(_try_identify_source)

    @cache
    def list_new_sources() -> dict[Source, str | None]:
        """Those with a known path come last."""
        ordered = sorted(sources, key=lambda source: str(source.path.resolve()) in known_paths)
        return {source: try_hash_files(source) for source in ordered}

    for entry in entries:
        if entry.summary.review_state not in REVIEWED_STATES or entry.summary.status == "duplicate":
            continue
        case = store.load_case(entry.summary.case)
        annotation, identity = case.checked_annotation, case.identity
        if not (annotation.labels or annotation.landmarks):
            continue
        try:
            image = store.load_image(case.case_id)
        except InputError as error:
            file_digest = entry.prediction.file_digest if entry.prediction else None
            if not (found := _find_image(identity, file_digest, list_new_sources(), identify_source)):
                message = "%s: case %s is not used as a template: %s"
                logging.getLogger(__name__).warning(message, store.directory, case.case_id, error)
                continue
            image, new_identity = found
            if new_identity.key == identity.key:
                annotation = reorient_annotation(annotation, identity.orientation, new_identity.orientation)
        yield create_template(case.case_id, image, annotation, identity.image_side)


def overlay_template(base: Template, checked: Template) -> Template:
    """Replace parts of `base` by those of `checked`, which has the same image."""
    masks = _index_masks(base.labels) | _index_masks(checked.labels)
    points = _index_points(base.landmarks)
    points |= {name: point for name, point in _index_points(checked.landmarks).items() if np.isfinite(point).all()}
    return _build_template(base, masks, points)


def remove_withdrawn_parts(templates: Sequence[Template], store: ResultStore) -> list[Template]:
    """Remove from a saved model's templates the parts that came from `store`, and that are no longer checked there."""
    repository, kept = Repository(store.directory), []
    side_ids = {e.summary.case for e in store.list_entries() if e.prediction and e.prediction.identity.image_side}
    for template in templates:
        if template.name in side_ids:  # one side of a pair, which only a result directory gives
            continue
        case = CaseHistory(repository, identify_pixels(template.image.pixels))
        parts = case.codec.encode_annotation(Annotation(template.labels, template.landmarks))
        withdrawn = {
            key for key, part in parts.items() if case.history.was_checked(key, part) and key not in case.checked_parts
        }
        masks = {
            name: mask for name, mask in _index_masks(template.labels).items() if ("structure", name) not in withdrawn
        }
        points = {
            name: point * np.nan if ("landmark", name) in withdrawn else point
            for name, point in _index_points(template.landmarks).items()
        }
        if (
            template := _build_template(template, masks, points) if withdrawn else template
        ).labels or template.landmarks:
            kept.append(template)
    return kept


def _find_image(
    identity: ImageIdentity,
    file_digest: str | None,
    digests: dict[Source, str | None],
    identify_source: Callable[[Source, str], ImageIdentity | None],
) -> tuple[Image, ImageIdentity] | None:
    for source in sorted(digests, key=lambda source: digests[source] != file_digest):
        if (found := identify_source(source, identity.image_side)) and (
            found.key == identity.key or found.pixel_digest == identity.pixel_digest or digests[source] == file_digest
        ):
            return read_image(source), found
    return None


def _try_identify_source(source: Source, image_side: str) -> ImageIdentity | None:
    with suppress(InputError):
        return identify_pixels(read_image(source).pixels, image_side)
    return None


def _index_masks(labels: LabelMap | None) -> dict[str, np.ndarray]:
    return {name: np.flatnonzero(labels.get_mask(label)) for label, name in labels.names.items()} if labels else {}


def _index_points(landmarks: Landmarks | None) -> dict[str, np.ndarray]:
    return dict(zip(landmarks.names, landmarks.points, strict=True)) if landmarks else {}


def _build_template(base: Template, masks: dict[str, np.ndarray], points: dict[str, np.ndarray]) -> Template:
    """Structures keep the ids of `base`."""
    ids = {name: label for label, name in base.labels.names.items()} if base.labels else {}
    ids |= {
        name: label for label, name in enumerate(sorted(masks.keys() - ids.keys()), max(ids.values(), default=0) + 1)
    }
    indices, names = (
        {ids[name]: mask for name, mask in masks.items()},
        dict(sorted((ids[name], name) for name in masks)),
    )
    coordinates = np.array([*points.values()])
    return replace(
        base,
        labels=LabelMap.from_pixel_indices(indices, base.image.grid.shape, names) if masks else None,
        landmarks=Landmarks(tuple(points), coordinates) if np.isfinite(coordinates).any() else None,
    )
