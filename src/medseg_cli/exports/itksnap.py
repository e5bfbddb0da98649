"""A label volume and a label description file for ITK-SNAP, which overlays them on the image by voxel index."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import PIL.ExifTags

from medseg_cli.core.annotation import get_id_dtype
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.exports.case import ExportCase
from medseg_cli.exports.dicom_source import read_source_frames
from medseg_cli.exports.registry import Files
from medseg_cli.io.formats import raster, tiff, volumes

_MAX_LABEL_ID = 2**16 - 1
_HEADER = ("# ITK-SnAP Label Description File", "# IDX -R- -G- -B- -A- VIS MSH LABEL", '0 0 0 0 0 0 0 "Clear Label"')


def encode_case(case: ExportCase) -> Files:
    """Overlapping structures are also written whole, in one more volume per layer."""
    labels = case.labels
    if (largest_id := max(labels.names, default=0)) > _MAX_LABEL_ID:
        raise InputError(f"{case.case_id}: id {largest_id} is over ITK-SNAP's limit of {_MAX_LABEL_ID}; use slicer")
    source = case.source
    assert source
    with wrap_read_errors(source.path, "the image whose voxel order ITK-SNAP uses"):
        grid, reorder_voxels = _find_stored_order(case)

    def encode_volume(ids: np.ndarray) -> bytes:
        ids = reorder_voxels(ids).astype(get_id_dtype(largest_id))
        return volumes.encode_volume(ids, grid, ".nii.gz", reference=source.path)

    lines = [*_HEADER, *(_format_description(label, name) for label, name in sorted(labels.names.items()))]
    return {
        f"{case.case_id}.nii.gz": encode_volume(labels.ids),
        f"{case.case_id}.labels.txt": "".join(f"{line}\n" for line in lines).encode(),
        **{
            f"layers/{case.case_id}/{number}.nii.gz": encode_volume(layer)
            for number, layer in enumerate(labels.overlap_layers, 1)
        },
    }


def _find_stored_order(case: ExportCase) -> tuple[Grid, Callable[[np.ndarray], np.ndarray]]:
    """Return the grid of the image as ITK reads it, and a function that converts an array to it.

    ITK neither sorts the frames of a DICOM file, nor resamples an uneven series, nor applies an EXIF orientation.
    """
    assert case.source
    grid, path = case.geometry.volume_grid, case.source.path
    if grid.shape[0] > 1 and case.is_dicom:
        frames = read_source_frames(case.source, grid.shape[0])
        first, last = np.rint(frames.slice_coordinates[[0, -1]])
        stored_to_index = np.eye(4)
        stored_to_index[0, [0, 3]] = (last - first) / (len(frames.datasets) - 1), first
        shape = (len(frames.datasets), *grid.shape[1:])
        return replace(grid, shape=shape, index_to_world=grid.index_to_world @ stored_to_index), frames.select_slices
    if path.suffix.lower() in raster.SUFFIXES and (orientation := _read_ignored_orientation(path)) != 1:
        restore_order = partial(_undo_orientation, orientation=orientation)
        rows, columns = (restore_order(indices) for indices in np.indices(grid.shape[1:], np.int32))
        stored_to_index = np.eye(4)
        for axis, indices in enumerate((rows, columns), 1):
            stored_to_index[axis, 1:] = indices[1, 0] - indices[0, 0], indices[0, 1] - indices[0, 0], indices[0, 0]
        shape = (1, *rows.shape)
        return replace(grid, shape=shape, index_to_world=grid.index_to_world @ stored_to_index), restore_order
    return grid, np.asarray


def _read_ignored_orientation(path: Path) -> int:
    """ITK applies the orientation of a TIFF file."""
    if tiff.is_tiff(path):
        return 1
    with raster.open_raster(path) as image:
        return image.getexif().get(PIL.ExifTags.Base.Orientation, 1)


def _undo_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    array = array[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    return array.T if orientation in (5, 6, 7, 8) else array


def _format_description(label: int, name: str) -> str:
    """The format has no escape for a double quote."""
    red, green, blue = raster.get_palette_colour(label)
    return f'{label} {red} {green} {blue} 1 1 1 "{name.replace('"', "'")}"'
