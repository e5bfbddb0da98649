"""Matching the annotation files of a directory to its images."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from medseg_cli.core.errors import InputError
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.io import annotations, cases, masks, points
from medseg_cli.io.cases import Source, get_stem, list_visible_paths, normalize_stem
from medseg_cli.io.formats import dicom_seg, documents, nifti, voc
from medseg_cli.io.images import read_image
from medseg_cli.storage import hdf5

ImageIndex = dict[str, Source]  # by normalised stem

_IMAGE_DIRECTORIES = ("images", "jpegimages", "imagestr")
_ANNOTATION_DIRECTORIES = ("labels", "landmarks", "annotations", "masks", "labelstr", "segmentationclass")
_ROLE_SUFFIX = re.compile(r"[-_. ](masks?|labels?|seg|segmentation|landmarks|points|rois?|roiset)$")  # hand_mask.png
_NNUNET_CHANNEL = re.compile(r"(.+)_(\d{4})")


@dataclass(frozen=True)
class AnnotatedCase:
    """One case of a directory: its annotation files, its image if present, and its HDF5 file if it is a result."""

    stem: str
    files: tuple[Path, ...]
    source: Source | None = None
    case_file: Path | None = None


def find_annotated_cases(path: Path) -> dict[str, AnnotatedCase]:
    """Return the annotated cases by stem.

    A directory may have the shared layout, be flat, be a tool's export, or hold only annotations. An image or an
    annotation file selects its cases from the directory that contains it.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if path.is_dir() and ((annotated_cases := _scan_directory(path)) or not cases.find_series(path)):
        result_directory = path / "cases" if (path / "cases").is_dir() else path
        return annotated_cases or _find_result_files(list_visible_paths(result_directory))
    if path.suffix.lower() in hdf5.SUFFIXES and (annotated_cases := _find_result_files([path])):
        return annotated_cases
    path = (nifti.get_header_file(path) or path).absolute()
    is_in_subdirectory = path.parent.name.lower() in (*_IMAGE_DIRECTORIES, *_ANNOTATION_DIRECTORIES)
    candidates = _scan_directory(path.parents[1] if is_in_subdirectory else path.parent).values()
    return {case.stem: case for case in candidates if path in case.files or (case.source and path == case.source.path)}


def _find_result_files(paths: list[Path]) -> dict[str, AnnotatedCase]:
    results = [path for path in paths if path.suffix.lower() in hdf5.SUFFIXES and hdf5.read_kind(path) == "result"]
    return {get_stem(path): AnnotatedCase(get_stem(path), (path,), case_file=path) for path in results}


def _scan_directory(directory: Path) -> dict[str, AnnotatedCase]:
    entries = list_visible_paths(directory)
    subdirectories = [path for path in entries if path.is_dir()]
    annotation_directories = [path for path in subdirectories if path.name.lower() in _ANNOTATION_DIRECTORIES]
    if {"Annotations", "Masks"} <= {path.name for path in subdirectories}:  # MIT LabelMe's XML refers to its masks
        annotation_directories.remove(directory / "Masks")
    if {"Annotations", voc.MASK_DIRECTORY} <= {path.name for path in subdirectories}:  # VOC's XML has only boxes
        annotation_directories.remove(directory / "Annotations")
    image_directories = [path for path in subdirectories if path.name.lower() in _IMAGE_DIRECTORIES]
    images = _index_image_directories(image_directories) if image_directories else _index_flat_directory(entries)
    other_directories = [path for path in subdirectories if path not in annotation_directories]
    series_directories = {source.path for source in images.values() if source.slices}
    segmentations = _list_segmentations({directory, *other_directories, *series_directories}, directory)
    if segmentations and not image_directories:
        images = _index_referenced_images(other_directories, segmentations) | images
    entries += [path for image_directory in image_directories for path in list_visible_paths(image_directory)]
    excluded = {*annotation_directories, *(path for source in images.values() for path in (source.path, *source.files))}
    segmentations = [path for path in segmentations if path not in entries or not _find_image_stem(path, images)]
    excluded.update(segmentations)
    top_level_paths = [path for path in entries if path not in excluded and _is_top_level_annotation(path, images)]
    files = _group_by_image(top_level_paths, images, keep_orphans=False)
    nested_paths = [path for parent in annotation_directories for path in _list_annotations(parent, images)]
    for stem, paths in _group_by_image(nested_paths, images, keep_orphans=True).items():
        files[stem] += paths
    segmentations_by_stem = _group_segmentations(segmentations, images)
    for stem, paths in segmentations_by_stem.items():
        if not any(
            path.is_dir() or annotations.is_mask(path) or dicom_seg.is_segmentation(path) for path in files[stem]
        ):
            files[stem] += paths
    for path in sorted(set(segmentations).difference(*segmentations_by_stem.values())) if images else ():
        logging.getLogger(__name__).warning("%s: references no image in %s; skipped", path, directory)
    if not files and not annotation_directories:
        images = {}
        files = _group_by_image([path for path in entries if _is_top_level_annotation(path, {})], {}, keep_orphans=True)
    annotated_cases = {}
    for stem, paths in sorted(files.items()):
        source, case_file = images.get(normalize_stem(stem)), directory / "cases" / f"{stem}.h5"
        source = source or next((Source(stem, path) for path in paths if _has_embedded_image(path)), None)
        annotated_cases[stem] = AnnotatedCase(stem, tuple(paths), source, case_file if case_file.exists() else None)
    return annotated_cases


def _index_image_directories(directories: list[Path]) -> ImageIndex:
    """In nnU-Net's imagesTr/, a case is its first channel, and its stem lacks the channel number."""
    sources = cases.find_cases(directories)
    matches = [_NNUNET_CHANNEL.fullmatch(source.stem) for source in sources if source.path.parent.name == "imagesTr"]
    channels = [(source, match) for source, match in zip(sources, matches, strict=False) if match]
    if len(channels) == len(sources) and {m[1] for _, m in channels} == {m[1] for _, m in channels if m[2] == "0000"}:
        sources = [replace(source, stem=match[1]) for source, match in channels if match[2] == "0000"]
    return {normalize_stem(source.stem): source for source in sources}


def _index_flat_directory(entries: list[Path]) -> ImageIndex:
    """Find the images in a directory that also holds their annotations."""
    candidates = defaultdict(list)
    for source in cases.group_series(filter(cases.is_image, entries)):
        candidates[normalize_stem(source.stem)].append(source)
    annotation_stems = {stem for path in entries if _is_annotation(path) for stem in _list_candidate_stems(path)}
    for path in entries:
        if path.is_dir() and normalize_stem(path.name) in annotation_stems and (series := cases.find_series(path)):
            candidates[normalize_stem(path.name)].append(series)
    return {
        stem: _select_image(sources)
        for stem, sources in candidates.items()
        if not (_ROLE_SUFFIX.search(stem) and _ROLE_SUFFIX.sub("", stem) in candidates)
    }


def _select_image(sources: list[Source]) -> Source:
    """Among files with one stem, such as x.tif and x.png, the image has the most grey levels; the others are masks."""

    def count_grey_levels(source: Source) -> int:
        try:
            return len(np.unique(read_image(source).pixels))
        except InputError:
            return 0

    originals = [source for source in sources if source.path.suffix.lower() not in hdf5.SUFFIXES] or sources
    return originals[0] if len(originals) == 1 else max(originals, key=count_grey_levels)


def _has_embedded_image(path: Path) -> bool:
    try:
        with wrap_read_errors(path, "an annotation"):
            return path.suffix.lower() == ".json" and bool(documents.get_embedded_image(path))
    except InputError:  # reported when the annotation is read
        return False


def _is_annotation(path: Path) -> bool:
    name = f".{path.name.lower()}"
    if not name.endswith(annotations.SUFFIXES):
        return dicom_seg.is_segmentation(path)
    return not name.endswith(f".{masks.NAMES_FILE}") and not path.is_dir()


def _is_top_level_annotation(path: Path, images: ImageIndex) -> bool:
    """Outside a directory of annotations, a .txt file may be a note, so its content decides."""
    if path.suffix.lower() == ".txt":
        return (not images or bool(_find_image_stem(path, images))) and points.is_point_table(path)
    return _is_annotation(path) or bool(_find_image_stem(path, images))


def _list_candidate_stems(path: Path) -> tuple[str, str]:
    is_named_after_file = path.suffix.lower() == ".pts"  # x.dcm.pts
    stem = normalize_stem(get_stem(path.with_suffix("") if is_named_after_file else path))
    return stem, _ROLE_SUFFIX.sub("", stem)


def _find_image_stem(path: Path, images: ImageIndex) -> str | None:
    """Return the stem of the image that an annotation file, or a directory of masks, is named after."""
    if not (path.is_dir() or _is_annotation(path)):
        return None
    return next((images[stem].stem for stem in _list_candidate_stems(path) if stem in images), None)


def _list_annotations(directory: Path, images: ImageIndex) -> Iterator[Path]:
    """Yield the annotations in `directory`. A subdirectory holds either one case's masks or more annotations."""
    for path in list_visible_paths(directory):
        if (path / cases.STATE_DIRECTORY).is_dir():
            continue
        files = list(filter(_is_annotation, list_visible_paths(path))) if path.is_dir() else []
        is_mask_directory = files and all(
            annotations.is_mask(file) and not _find_image_stem(file, images) for file in files
        )
        if _is_annotation(path) or _find_image_stem(path, images) or is_mask_directory:
            yield path
        else:
            yield from files


def _is_case_member(path: Path) -> bool:
    """Return whether a file in a directory that is named after an image annotates it, other than as one mask."""
    return path.name.lower().endswith((".mrk.json", ".fcsv")) or dicom_seg.is_segmentation(path)


def _list_segmentations(directories: set[Path], root: Path) -> list[Path]:
    """Return the DICOM SEG files in `directories`, except in output directories of medseg below `root`."""
    searched = [
        path
        for path in sorted(directories)
        if path == root or (os.access(path, os.R_OK | os.X_OK) and not (path / cases.STATE_DIRECTORY).is_dir())
    ]
    return [path for parent in searched for path in list_visible_paths(parent) if dicom_seg.is_segmentation(path)]


def _index_referenced_images(directories: list[Path], segmentations: list[Path]) -> ImageIndex:
    """Find the DICOM images in `directories` that `segmentations` reference or lie among."""
    paths = [path for parent in directories for path in list_visible_paths(parent) if cases.is_image(path)]
    sources = cases.find_cases(paths) if paths else []
    images = {normalize_stem(source.stem): source for source in sources}
    return {normalize_stem(stem): images[normalize_stem(stem)] for stem in _group_segmentations(segmentations, images)}


def _group_segmentations(paths: list[Path], images: ImageIndex) -> dict[str, list[Path]]:
    """Group DICOM SEG files by the stems of the images that they reference, else of the series that they lie in."""
    stems_by_uid: dict[str, str] = {}
    files = defaultdict(list)
    for source in images.values() if paths else ():
        with suppress(OSError, ValueError):  # reported when the image is read
            stems_by_uid |= dict.fromkeys(dicom_seg.read_instance_uids(source), source.stem)
    for path in paths:
        with wrap_read_errors(path, "an annotation"):
            stems = {stems_by_uid[uid] for uid in dicom_seg.read_referenced_uids(path) if uid in stems_by_uid}
        for stem in stems or (source.stem for source in images.values() if source.path == path.parent):
            files[stem].append(path)
    return files


def _group_by_image(paths: Collection[Path], images: ImageIndex, *, keep_orphans: bool) -> defaultdict[str, list[Path]]:
    """Group files by the stem of the image that they are named after, else of the images that they list.

    A file without an image keeps its stem if `keep_orphans` is set or if it embeds an image.
    """
    files: defaultdict[str, list[Path]] = defaultdict(list)
    for path in paths:
        image_stem = _find_image_stem(path, images)
        if image_stem and path.is_dir() and (members := list(filter(_is_case_member, list_visible_paths(path)))):
            files[image_stem] += members
            if not any(map(annotations.is_mask, list_visible_paths(path))):
                continue
        if not image_stem and dicom_seg.is_segmentation(path) and (matches := _group_segmentations([path], images)):
            for stem in matches:
                files[stem].append(path)
            continue
        try:
            listed_stems = annotations.list_image_stems(path)
        except InputError as error:
            if not (image_stem or keep_orphans):
                logging.getLogger(__name__).warning("%s; skipped", error)
            listed_stems = []
        if listed_stems is None:
            continue
        stems = [images[normalize_stem(stem)].stem for stem in listed_stems if normalize_stem(stem) in images]
        if len(listed_stems) <= 1 and (image_stem or (not stems and (keep_orphans or _has_embedded_image(path)))):
            stems = [image_stem or get_stem(path)]
        for stem in dict.fromkeys(stems or (listed_stems if keep_orphans else ())):
            files[stem].append(path)
    return files
