"""Label maps stored as raster images or volumes: one file of ids, or a directory with one mask per structure."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import Annotation, LabelMap, get_id_dtype
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import MAX_LABEL_ID, MAX_STRUCTURES, check_count, format_size, wrap_read_errors
from medseg_cli.io import tables
from medseg_cli.io.cases import Source, get_stem, normalize_stem
from medseg_cli.io.formats import raster, volumes
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.formats.naming import disambiguate_placeholder, normalize_name
from medseg_cli.io.formats.structures import build_annotation
from medseg_cli.io.names import read_names

NAMES_FILE = "names.csv"
GRID_TOLERANCE_VOXELS = 0.45  # nearest-neighbour resampling by this offset changes nothing
_ID_TOLERANCE = 0.01  # between a float and the id that it represents
_UNSAFE_IN_FILE_NAME = re.compile(r'[/\\:*?"<>|]|%(?=[0-9A-Fa-f]{2})|^\.|(?<=^[Ii][Dd])=')
_MAX_FILE_NAME_BYTES = 200


def read_mask(path: Path, geometry: ImageGeometry, names: dict[str, str]) -> Annotation:
    """Read a raster image or volume of ids, or a raster image of colours. `names` is a result of `read_names`."""
    values, colours = (_read_volume(path, geometry), {}) if volumes.is_volume(path) else _read_raster(path, geometry)
    ids, present_ids = _convert_to_ids(values)
    if colours:  # an editor may have converted an indexed PNG from `encode_labels` to RGB
        names = {
            f"#{raster.get_palette_colour(int(key)).hex()}": names[key] for key in names if key.isdecimal()
        } | names
    keys = {label: colours.get(label, str(label)) for label in present_ids}
    unnamed_ids = frozenset(label for label, key in keys.items() if key not in names)
    if unnamed_ids:
        _check_hard_edges(ids, len(present_ids))
    label_names = {
        label: names.get(key) or disambiguate_placeholder(key, names.values()) for label, key in keys.items()
    }
    return Annotation(LabelMap(ids, label_names), numbered=not colours, unnamed_ids=unnamed_ids)


def read_mask_directory(
    paths: Sequence[Path], geometry: ImageGeometry, names: dict[str, str] | None = None
) -> Annotation:
    """Read one binary mask per structure, named as by `parse_mask_file_names`. The structures may overlap."""
    check_count(len(paths), MAX_STRUCTURES, "masks")
    structure_names = parse_mask_file_names([get_stem(path) for path in paths], names or {})
    structures = _read_binary_masks(zip(structure_names, paths, strict=True), geometry)
    return build_annotation(structures, geometry.grid.shape)


def get_mask_file_names(names: dict[int, str]) -> dict[int, str]:
    """Return the stem of each structure's file in `masks/<stem>/`, by id.

    Characters that are unsafe in a file name are percent-encoded. A name that is too long, or that differs from
    another only in letter case, is replaced by `id=N`, to which no name is encoded.
    """
    name_counts, stems = Counter(map(normalize_stem, names.values())), {}
    for label, name in sorted(names.items()):
        stem = _UNSAFE_IN_FILE_NAME.sub(lambda match: f"%{ord(match[0]):02X}", name)
        is_usable = len(stem.encode()) <= _MAX_FILE_NAME_BYTES and name_counts[normalize_stem(name)] == 1
        stems[label] = stem if is_usable else f"id={label}"
    return stems


def parse_mask_file_names(stems: Sequence[str], names: dict[str, str]) -> list[str]:
    """Invert `get_mask_file_names` for the `stems` of one directory. `names` is a result of `read_names`.

    medseg 0.2 wrote `N` for `id=N`. So a number is an id if it is no listed name, and that id has no other file.
    """
    decoded_names = [normalize_name(unquote(stem)) for stem in stems]
    names_by_stem = {f"id={key}": name for key, name in names.items()}
    names_with_file = {names_by_stem.get(stem, name) for stem, name in zip(stems, decoded_names, strict=True)}
    listed_names = set(names.values())
    names_by_stem |= {
        key: name for key, name in names.items() if key not in listed_names and name not in names_with_file
    }
    return [names_by_stem.get(stem, name) for stem, name in zip(stems, decoded_names, strict=True)]


def combine_label_file_and_masks(label_file: Annotation, mask_directory: Annotation) -> Annotation:
    """Take whole structures from `mask_directory`, and ids and any other structures from `label_file`.

    Raise ValueError unless the label file shows one of the covering structures wherever the masks have any.
    """
    labels, masks = label_file.labels, mask_directory.labels
    assert labels and masks
    label_ids = {name: label for label, name in labels.names.items()}
    structures = {name: np.flatnonzero(masks.get_mask(label)) for label, name in masks.names.items()}
    for name, indices in structures.items():
        difference = np.count_nonzero(labels.ids.take(indices) == 0)
        if name in label_ids:
            is_shown = labels.ids == label_ids[name]
            difference += np.count_nonzero(is_shown) - np.count_nonzero(is_shown.take(indices))
        if difference:
            raise ValueError(f"the labels and the mask differ in {difference} pixels of {name!r}")
    for name in sorted(label_ids.keys() - structures.keys()):
        indices = np.flatnonzero(labels.get_mask(label_ids[name]))
        is_unnamed = label_ids[name] in label_file.unnamed_ids or not label_file.numbered
        if not (is_unnamed and masks.ids.take(indices).all()):
            structures[name] = indices
    unused_ids = itertools.count(max(labels.names, default=0) + 1)
    file_ids = {name: label_ids.get(name) or next(unused_ids) for name in structures}
    combined = build_annotation(structures.items(), labels.ids.shape, file_ids if label_file.numbered else None)
    return replace(combined, unnamed_ids=label_file.unnamed_ids) if combined.numbered else combined


def get_mask_names_path(mask_path: Path) -> Path:
    """Return the path of the table that, if it exists, overrides names.csv for this mask."""
    return mask_path.with_name(f"{get_stem(mask_path)}.{NAMES_FILE}")


def read_mask_names(mask_path: Path) -> dict[str, str]:
    return read_names(get_mask_names_path(mask_path)) or read_names(mask_path.with_name(NAMES_FILE))


def format_names(names: dict[int, str]) -> str:
    return tables.format_table(("id", "name"), sorted(names.items()))


def get_label_suffix(grid: Grid) -> str:
    return ".nii.gz" if grid.ndim == 3 else ".png"


def encode_labels(ids: np.ndarray, grid: Grid, source: Source | None = None) -> tuple[str, bytes]:
    """Return the suffix and content of a label file: a PNG, indexed for 8-bit ids, or a NIfTI volume.

    If `source` is a NIfTI file, its geometry fields are copied, so that every reader aligns the two files.
    """
    ids = ids.astype(get_id_dtype(int(ids.max())), copy=False)
    if grid.ndim == 3:
        return ".nii.gz", volumes.encode_volume(ids, grid, ".nii.gz", reference=source.path if source else None)
    return ".png", raster.encode_png(ids, indexed=ids.dtype == np.uint8)


def encode_masks(labels: LabelMap, grid: Grid, source: Source | None = None) -> dict[str, bytes]:
    """Encode each structure whole, by file name, for `masks/<stem>/`: 0/255 in a PNG, or 0/1 in a NIfTI volume."""
    files = {}
    for label, stem in get_mask_file_names(labels.names).items():
        mask = labels.get_mask(label).view(np.uint8)
        data = encode_labels(mask, grid, source)[1] if grid.ndim == 3 else raster.encode_png(mask * np.uint8(255))
        files[stem + get_label_suffix(grid)] = data
    return files


def _read_binary_masks(
    named_paths: Iterable[tuple[str, Path]], geometry: ImageGeometry
) -> Iterator[tuple[str, np.ndarray]]:
    seen_names = set()
    for name, path in named_paths:
        with wrap_read_errors(path, "the mask of one structure"):
            labels = read_mask(path, geometry, {}).labels
            if not (labels and labels.names):
                continue
            if len(labels.names) > 1:
                raise ValueError(f"the mask has {len(labels.names)} non-zero values; save one structure per file")
            if name in seen_names:
                raise ValueError(f"{name!r} has two masks; keep one")
        seen_names.add(name)
        yield name, np.flatnonzero(labels.ids)


def _convert_to_ids(values: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return `values` in the smallest integer type, and the non-zero ids among them."""
    if values.dtype.kind == "f":
        rounded = np.rint(values)
        if (is_fractional := ~(np.abs(values - rounded) <= _ID_TOLERANCE)).any():
            raise ValueError(
                f"{values[is_fractional][0]:.4g} is not an integer id; resample labels by nearest neighbour"
            )
        values = rounded
    low, high = int(values.min()), int(values.max())
    if low < 0 or high > MAX_LABEL_ID:
        raise ValueError(f"id {low if low < 0 else high} is outside the range from 0 (background) to {MAX_LABEL_ID}")
    ids = np.ascontiguousarray(values, get_id_dtype(high))
    flat = ids.ravel()
    present_ids = np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]])
    present_ids = present_ids[present_ids > 0]
    check_count(len(present_ids), MAX_STRUCTURES, "values (is the mask an image, or anti-aliased?)")
    return ids, present_ids.tolist()


def _read_raster(path: Path, geometry: ImageGeometry) -> tuple[np.ndarray, dict[int, str]]:
    """Return the values and, for a colour mask, the `#rrggbb` of each value."""
    pixels = raster.read_mask_pixels(path)
    geometry.check_size(pixels.shape[:2])
    if pixels.ndim == 2:
        return (pixels.view(np.uint8) != 0).astype(np.uint8) if pixels.dtype == bool else pixels, {}
    is_transparent = pixels[..., 3] == 0
    pixels[is_transparent] = 0
    has_black_foreground = is_transparent.any() and (pixels[~is_transparent, 0] == 0).any()
    if (pixels[..., 1:3] == pixels[..., :1]).all() and not has_black_foreground:
        return pixels[..., 0], {}
    return _index_colours(pixels, is_transparent)


def _index_colours(rgba: np.ndarray, is_transparent: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
    """The background is transparent; else black, if that is over 10% of the border; else the border's modal colour."""
    packed = (rgba.view(">u4")[..., 0] >> 8).astype(np.int32)
    border = np.concatenate([packed[0], packed[-1], packed[:, 0], packed[:, -1]])
    border_colours, counts = np.unique(border, return_counts=True)
    background_colour = 0 if np.mean(border == 0) > 0.1 else border_colours[counts.argmax()]
    is_foreground = ~is_transparent if is_transparent.any() else packed != background_colour
    colours, colour_indices = np.unique(packed[is_foreground], return_inverse=True)
    check_count(len(colours), MAX_STRUCTURES, "colours (is the mask an image, or anti-aliased?)")
    ids = np.zeros(packed.shape, np.uint16)
    ids[is_foreground] = colour_indices + 1
    return ids, {label: f"#{colour:06x}" for label, colour in enumerate(colours, 1)}


def _read_volume(path: Path, geometry: ImageGeometry) -> np.ndarray:
    """Return the voxels in the image's axis order. They must coincide with the image's voxels."""
    header, shape = volumes.read_header(path), geometry.grid.shape
    if sorted(header.grid.shape) != sorted(geometry.volume_grid.shape):
        raise ValueError(f"the mask is {format_size(header.grid.shape)} but its image is {format_size(shape)}")
    if header.channel_count > 1:
        raise ValueError(f"the mask has {header.channel_count} values per voxel; save one id per voxel")
    values = header.read_pixels()[..., 0]
    values = np.nan_to_num(values) if values.dtype.kind == "f" else values  # SPM writes the background as NaN
    grid_pairs = itertools.product(
        filter(None, (geometry.volume_grid, geometry.aligned_grid)), filter(None, (header.grid, header.aligned_grid))
    )
    offset_voxels, order, flipped_axes = min(itertools.starmap(_match_axes, grid_pairs), key=lambda match: match[0])
    if offset_voxels <= GRID_TOLERANCE_VOXELS:
        return np.flip(values.transpose(order), flipped_axes).reshape(shape)
    if geometry.grid.ndim == 2:  # tools disagree on a radiograph's spacing, and a raster image has none
        geometry.check_size(values.squeeze().shape)
        return values.squeeze()
    if values.shape == shape and not (geometry.volume_grid.spacing_source and header.grid.spacing_source):
        return values  # one of the files has no physical geometry
    raise ValueError(
        f"mask and image grids differ by {offset_voxels:.3g} voxels "
        f"(tolerance {GRID_TOLERANCE_VOXELS}); resample the mask onto the image grid"
    )


def _match_axes(image_grid: Grid, mask_grid: Grid) -> tuple[float, list[int], tuple[int, ...]]:
    """Return the largest corner offset in voxels, and the transposition and flips that take the mask to the image."""
    image_to_mask = image_grid.get_index_transform(mask_grid)
    order = np.abs(image_to_mask[:3, :3]).argmax(axis=0).tolist()
    if sorted(order) != [0, 1, 2] or tuple(np.take(mask_grid.shape, order)) != image_grid.shape:
        return np.inf, order, ()
    is_flipped = image_to_mask[order, range(3)] < 0
    corners = np.array(list(itertools.product(*[(0.0, length - 1) for length in image_grid.shape])))
    expected = np.where(is_flipped, np.subtract(image_grid.shape, 1) - corners, corners)
    offset_voxels = np.abs(affine.transform_points(image_to_mask, corners)[:, order] - expected).max()
    return offset_voxels, order, tuple(np.flatnonzero(is_flipped).tolist())


def _check_hard_edges(ids: np.ndarray, id_count: int) -> None:
    """Raise ValueError if most values almost never fill a 2 x 2 block, as is typical of anti-aliasing."""
    if id_count < 3:
        return
    top_left = ids[(slice(-1),) * ids.ndim]
    is_block = top_left > 0
    values, areas = np.unique(top_left[is_block], return_counts=True)
    for row, column in ((0, 1), (1, 0), (1, 1)):
        offsets = (*(0,) * (ids.ndim - 2), row, column)
        window = tuple(slice(offset, offset + length) for offset, length in zip(offsets, top_left.shape, strict=True))
        is_block &= top_left == ids[window]
    block_counts = np.bincount(np.searchsorted(values, top_left[is_block]), minlength=len(values))
    if (thin_count := int((block_counts < 0.1 * areas).sum())) > id_count / 2:
        raise ValueError(
            f"the mask appears anti-aliased or lossily compressed: {thin_count} of its {id_count} values are one "
            f"pixel thick; save it with hard edges, or list every id in {NAMES_FILE}"
        )
