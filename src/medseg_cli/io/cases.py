"""Case discovery: finding the images in files and directories, and giving each a unique stem."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from medseg_cli.core.errors import InputError
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.io.formats import dicom, nifti, raster, volumes
from medseg_cli.storage import hdf5

STATE_DIRECTORY = ".medseg"  # in an output directory: locks and the state for resuming
RUN_FILE = "medseg-run.json"  # in a result directory: the settings of its latest run
_NON_DICOM_SUFFIXES = (*raster.SUFFIXES, *volumes.SUFFIXES, *hdf5.SUFFIXES)
_ANNOTATION_SUFFIXES = (".json", ".xml", ".csv", ".tsv", ".txt", ".fcsv", ".pts", ".tps", ".roi", ".zip")
_KNOWN_SUFFIXES = (".seg.nrrd", ".mrk.json", *_NON_DICOM_SUFFIXES, *dicom.SUFFIXES, *_ANNOTATION_SUFFIXES)
_SYSTEM_FILE = re.compile(r"\._.*|\.ds_store|thumbs\.db|desktop\.ini|dicomdir", re.IGNORECASE)
_SKIPPED_DIRECTORIES = {"labels", "landmarks", "masks", "labelsTr", "labelsTs", "__MACOSX", "@eaDir"}
_SKIPPED_DIRECTORIES |= {"SegmentationClass", "SegmentationObject"}  # PASCAL VOC


@dataclass(frozen=True)
class Source:
    """The location of one case's image: a file, or the directory of its DICOM `slices`."""

    stem: str
    path: Path
    slices: tuple[Path, ...] = ()
    spacing: tuple[float, ...] | None = None  # mm along x(, y, z)
    image_side: str = ""  # "left" or "right" if the case is one side of a bilateral image
    overrides_spacing: bool = False  # whether `spacing` also replaces a spacing that the image stores

    @classmethod
    def from_file(cls, path: Path) -> Source:
        return cls(get_stem(path), path)

    @property
    def files(self) -> tuple[Path, ...]:
        return self.slices or (self.path,)

    def list_data_files(self) -> list[Path]:
        """The files, and the raw data that a detached header refers to."""
        with wrap_read_errors(self.path, "an image"):
            return list(filter(None, (*self.files, volumes.get_data_file(self.files[0]))))

    def hash_files(self) -> str:
        """Hash the bytes of the files, independently of their names."""
        digests = []
        with wrap_read_errors(self.path, "an image"):
            for path in self.list_data_files():
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return digests[0] if len(digests) == 1 else hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()


def get_stem(path: Path) -> str:
    """Return the name without a known suffix. Other dots, as in `p.01.left` and DICOM UIDs, are kept."""
    suffix = next((suffix for suffix in _KNOWN_SUFFIXES if path.name.lower().endswith(suffix)), "")
    name = path.name[: len(path.name) - len(suffix)] or path.name
    return os.fsencode(name).decode(errors="backslashreplace")


def normalize_stem(stem: str) -> str:
    """Return the key by which case-insensitive, normalisation-insensitive file systems compare `stem`."""
    return unicodedata.normalize("NFC", stem).casefold()


def list_visible_paths(directory: Path) -> list[Path]:
    with wrap_read_errors(directory, "a directory"):
        return sorted(path for path in directory.iterdir() if not path.name.startswith("."))


def find_cases(paths: Iterable[Path], *, skip: Path | None = None) -> list[Source]:
    """Return every case once. Neither the order nor the stems depend on the order of `paths`.

    Directories other than `skip` are searched recursively. A file in `paths` is a case even if it is unreadable, but
    system files and DICOM objects that are not images, which `scans/*` includes, count only if there is nothing else.
    """
    files: dict[Path, Path] = {}
    paths = [nifti.get_header_file(path) or path for path in map(Path, paths)]
    for path in [path for path in paths if not _is_auxiliary_file(path)] or paths:
        images = list(_search_directory(path, {skip.resolve()} if skip else set())) if path.is_dir() else [path]
        if not images:
            raise InputError(f"{path}: holds no image; give PNG, JPEG, TIFF, DICOM, NIfTI, NRRD or MHA files")
        files |= {file.parent.resolve() / file.name: file for file in images}
    sources = _make_stems_unique(group_series(files[key] for key in sorted(files)))
    return sorted(sources, key=lambda source: source.stem)


def find_case(path: Path) -> Source:
    first, *others = find_cases([path])
    if others:
        raise InputError(f"{path}: holds {len(others) + 1} images ({first.stem}, {others[0].stem}, ...); name one")
    return first


def find_series(directory: Path) -> Source | None:
    """Return the DICOM series in `directory`, if all its DICOM images form one."""
    sources = group_series(path for path in list_visible_paths(directory) if _is_dicom(path) and is_image(path))
    return sources[0] if len(sources) == 1 and sources[0].slices else None


def is_image(path: Path) -> bool:
    name = path.name.lower()
    if name.endswith(".seg.nrrd") or path.is_dir() or _is_auxiliary_file(path):
        return False
    if name.endswith(".hdr"):  # also the suffix of unrelated formats
        return bool(nifti.get_data_file(path))
    return name.endswith((*_NON_DICOM_SUFFIXES, *dicom.SUFFIXES)) or _is_dicom(path)


def group_series(files: Iterable[Path]) -> list[Source]:
    """Return one source per DICOM series in a directory, and one per remaining file."""
    files = list(files)
    stacks = list(dicom.group_slices(filter(_is_dicom, files)))
    stack_counts = Counter(paths[0].parent.resolve() for _, paths in stacks)
    slices = {path for _, paths in stacks for path in paths}
    sources = [Source.from_file(path) for path in files if path not in slices]
    for series_number, paths in stacks:
        directory = paths[0].parent.resolve()
        suffix = "_series" + re.sub(r"\D", "", series_number) if stack_counts[directory] > 1 else ""
        sources.append(Source(get_stem(directory) + suffix, paths[0].parent, paths))
    return sources


def _is_dicom(path: Path) -> bool:
    if path.name.lower().endswith(_NON_DICOM_SUFFIXES) or nifti.get_header_file(path):
        return False
    return path.is_file() and os.access(path, os.R_OK) and dicom.is_dicom(path)


def _is_auxiliary_file(path: Path) -> bool:
    return bool(_SYSTEM_FILE.fullmatch(path.name)) or (_is_dicom(path) and not dicom.is_image_object(path))


def _search_directory(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the images below `directory`, excluding annotations and the outputs of earlier runs."""
    visited.add(directory.resolve())
    if (directory / "images").is_dir() and any((directory / name).is_dir() for name in ("labels", "landmarks")):
        directory = directory / "images"
    for path in list_visible_paths(directory):
        if is_image(path):
            yield path
        elif path.is_dir() and path.resolve() not in visited and not _is_skipped_directory(path):
            yield from _search_directory(path, visited)


def _is_skipped_directory(directory: Path) -> bool:
    is_preview_directory = directory.name == "previews" and _is_output_directory(directory.parent)
    return directory.name in _SKIPPED_DIRECTORIES or is_preview_directory or _is_output_directory(directory)


def _is_output_directory(directory: Path) -> bool:
    """A copy made without hidden files is recognised by its report and the metadata files of its previews."""
    has_report = (directory / "report.html").is_file() and any((directory / "previews").glob("*.json"))
    return has_report or (directory / RUN_FILE).is_file() or (directory / STATE_DIRECTORY).is_dir()


def _make_stems_unique(sources: list[Source]) -> list[Source]:
    """Extend colliding stems: by the directories that differ, then by the suffix, then by a number."""
    for extend_stems in (_prepend_directories, _append_suffixes, _append_numbers):
        while collisions := _find_collisions(sources):
            stems = {
                source: stem for group in collisions for source, stem in zip(group, extend_stems(group), strict=True)
            }
            sources = [replace(source, stem=stems.get(source, source.stem)) for source in sources]
            if extend_stems is not _append_numbers:
                break
    return sources


def _find_collisions(sources: list[Source]) -> list[list[Source]]:
    groups = defaultdict(list)
    for source in sources:
        groups[normalize_stem(source.stem)].append(source)
    return [group for group in groups.values() if len(group) > 1]


def _prepend_directories(group: list[Source]) -> list[str]:
    parents = [source.path.resolve().parent if source.slices else source.path.parent.resolve() for source in group]
    common_path = os.path.commonpath(parents)
    return [
        "_".join((*parent.relative_to(common_path).parts, source.stem)).lstrip(".")
        for parent, source in zip(parents, group, strict=True)
    ]


def _append_suffixes(group: list[Source]) -> list[str]:
    return [source.stem + source.path.suffix.replace(".", "_") for source in group]


def _append_numbers(group: list[Source]) -> list[str]:
    return [f"{source.stem}_{number}" for number, source in enumerate(group, 1)]
