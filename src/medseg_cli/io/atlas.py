"""Reading and writing an atlas: the annotated images that serve as templates."""

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from medseg_cli.core import atomic
from medseg_cli.core.annotation import Annotation, Template
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Grid, Image
from medseg_cli.core.limits import MAX_PNG_LABEL_ID, wrap_read_errors
from medseg_cli.io import masks, merging
from medseg_cli.io.annotations import read_annotation
from medseg_cli.io.cases import Source, find_case, get_stem
from medseg_cli.io.formats import raster, volumes
from medseg_cli.io.images import read_image
from medseg_cli.io.layout import find_annotated_cases
from medseg_cli.io.points import format_landmarks
from medseg_cli.io.spacing import SpacingOption

_EMPTY_ATLAS_MESSAGE = (
    "{}: holds no annotated image; put an image in images/ and an annotation of the same stem in labels/ or "
    "landmarks/, or put both in one directory, or give --template IMAGE ANNOTATION"
)


def read_atlas(
    path: Path | Sequence[Path] | None,
    pairs: Sequence[tuple[Path, Path]] = (),
    *,
    spacing: SpacingOption | None = None,
) -> list[Template]:
    """Read the templates of one or more directories or images, then those of the `(image, annotation)` `pairs`.

    All share their label ids and landmark order. An image may occur in two pairs, for labels and for landmarks.
    """
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(item) for item in path or ()]
    if not (files_by_source := _find_annotation_files(paths, pairs)):
        raise InputError(_EMPTY_ATLAS_MESSAGE.format("the atlas"))
    sources = list(files_by_source)
    images = [read_image(source) for source in (spacing.assign_to_sources(sources) if spacing else sources)]
    annotations = [_read_nonempty_annotation(files, source) for source, files in files_by_source.items()]
    files = [file for files in files_by_source.values() for file in files]
    listed_names = next(filter(None, (masks.read_names(file.with_name(masks.NAMES_FILE)) for file in files)), {})
    with wrap_read_errors([*paths, *files][0], "an atlas"):
        return _build_templates([source.stem for source in sources], images, annotations, listed_names, files)


def merge_templates(templates: Sequence[Template]) -> list[Template]:
    """Unify the label ids and landmark order of templates from several atlases. Earlier templates keep their ids."""
    names, images = [template.name for template in templates], [template.image for template in templates]
    try:
        return _build_templates(names, images, [Annotation(item.labels, item.landmarks) for item in templates], {})
    except ValueError as error:
        raise InputError(f"the atlases cannot be merged: {error}") from error


def write_template(directory: Path, template: Template) -> None:
    """Add `template` to the atlas in `directory`, with its image as PNG or NIfTI."""
    pixels, grid = template.image.pixels, template.image.grid
    suffix, data = (
        (".nii.gz", volumes.encode_volume(pixels, grid, ".nii.gz"))
        if grid.ndim == 3
        else (".png", raster.encode_png(pixels))
    )
    atomic.write_bytes(directory / "images" / f"{template.name}{suffix}", data)
    if template.labels:
        atomic.write_text(directory / "labels" / masks.NAMES_FILE, masks.format_names(template.labels.names))
    for name, data in encode_annotation(template.name, Annotation(template.labels, template.landmarks), grid).items():
        atomic.write_bytes(directory / name, data)


def encode_annotation(stem: str, annotation: Annotation, grid: Grid, source: Source | None = None) -> dict[str, bytes]:
    """Encode one case in the shared layout, by relative path: labels/, masks/ if structures overlap, and landmarks/."""
    files = {}
    if labels := annotation.labels:
        suffix, data = masks.encode_labels(labels.ids, grid, source)
        files[f"labels/{stem}{suffix}"] = data
        if labels.overlap_layers:
            files |= {f"masks/{stem}/{name}": data for name, data in masks.encode_masks(labels, grid, source).items()}
    if annotation.landmarks:
        files[f"landmarks/{stem}.csv"] = format_landmarks(annotation.landmarks, grid).encode()
    return files


def hash_templates(templates: Sequence[Template]) -> str:
    """Hash the content of `templates`, independently of their names and file formats."""
    digest = hashlib.sha256()
    for template in templates:
        digest.update(template.image.digest.encode())
        if orientation := template.image.orientation:
            digest.update(repr(orientation).encode())
        if template.labels:
            for layer in template.labels.layers:
                digest.update(np.ascontiguousarray(layer).data)
            digest.update(repr(template.labels.names).encode())
        if template.landmarks:
            digest.update(repr((template.landmarks.names, template.landmarks.points.tolist())).encode())
    return digest.hexdigest()


def _find_annotation_files(paths: Sequence[Path], pairs: Sequence[tuple[Path, Path]]) -> dict[Source, list[Path]]:
    """Map each image to its annotation files. An image or file that is given twice is listed once."""
    entries: list[tuple[Source, Path]] = []
    for path in paths:
        cases = find_annotated_cases(path).values()
        if not any(case.source for case in cases):
            raise InputError(_EMPTY_ATLAS_MESSAGE.format(path))
        for case in cases:
            if case.source:
                entries += [(case.source, file) for file in case.files]
            elif not case.case_file:
                logging.getLogger(__name__).warning("%s: has no image named %s; skipped", case.files[0], case.stem)
    entries += [(find_case(image_path), Path(annotation_path)) for image_path, annotation_path in pairs]
    sources: dict[Path, Source] = {}
    files_by_source: dict[Source, dict[Path, Path]] = {}
    for source, file in entries:
        source = sources.setdefault(_resolve_directory(source.files[0]), source)
        files_by_source.setdefault(source, {}).setdefault(_resolve_directory(file), file)
    return {source: list(files.values()) for source, files in files_by_source.items()}


def _resolve_directory(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _read_nonempty_annotation(files: Sequence[Path], source: Source) -> Annotation:
    annotation = read_annotation(files, source)
    has_points = annotation.landmarks and not np.isnan(annotation.landmarks.points).all()
    if not has_points and not (annotation.labels and annotation.labels.names):
        raise InputError(f"{files[0]}: is empty, with no structure and no point for {source.stem}; annotate it")
    return annotation


def _build_templates(
    names: Sequence[str],
    images: Sequence[Image],
    annotations: Sequence[Annotation],
    listed_names: Mapping[str, str],
    files: Sequence[Path] = (),
) -> list[Template]:
    for name, image in zip(names, images, strict=True):
        if image.grid.ndim != images[0].grid.ndim:
            raise ValueError(f"{name} is {image.grid.ndim}D, unlike the first template; do not mix 2D and 3D")
    label_maps = merging.unify_label_ids(annotations, listed_names)
    largest_id = max((label for labels in label_maps if labels for label in labels.names), default=0)
    if largest_id > MAX_PNG_LABEL_ID and images[0].grid.ndim == 2:
        raise ValueError(f"id {largest_id} is over the limit of {MAX_PNG_LABEL_ID} for 2D labels; renumber it")
    stems = [*names, *map(get_stem, files)]
    landmark_sets = merging.unify_landmark_order([annotation.landmarks for annotation in annotations], stems)
    return [
        Template(name, image, labels if labels and labels.names else None, landmarks)
        for name, image, labels, landmarks in zip(names, images, label_maps, landmark_sets, strict=True)
    ]
