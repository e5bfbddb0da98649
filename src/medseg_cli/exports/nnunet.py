"""A raw data set for nnU-Net 2. Overlapping structures become regions: sets of label values."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import LabelMap, get_id_dtype
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Grid
from medseg_cli.exports.case import CaseLoader, ExportCase, assign_dataset_ids, renumber_labels
from medseg_cli.exports.modality import Modality, detect_modality, is_ct_dataset
from medseg_cli.exports.registry import Files
from medseg_cli.io.formats import raster, volumes
from medseg_cli.methods import bilateral

_RESERVED_NAMES = ("background", "ignore")
_SLICE_THICKNESS_FACTOR = 999  # nnU-Net takes the axis of largest spacing as the one across 2D images


@dataclass(frozen=True)
class _ImageProperties:
    fits_png: bool
    has_spacing: bool
    modality: Modality


def encode_dataset(load_cases: CaseLoader) -> Iterator[tuple[str | None, Files]]:
    """nnU-Net requires consecutive label values and one file type for all cases."""
    properties = {case.case_id: _inspect_image(case) for case in load_cases()}
    _check_spacings(properties)
    is_ct = is_ct_dataset({case_id: item.modality for case_id, item in properties.items()})
    original_ids = assign_dataset_ids(load_cases())
    ids = {name: label for label, name in enumerate(sorted(original_ids, key=original_ids.__getitem__), 1)}
    suffix = ".png" if all(item.fits_png for item in properties.values()) else ".nii.gz"
    values_by_combination: dict[tuple[int, ...], int] = {(label,): label for label in ids.values()}
    pixel_counts: Counter[int] = Counter()
    for case in load_cases():
        # One side of a bilateral image is cropped, since the other side's structures would count as background.
        sample = bilateral.create_template(case.case_id, case.load_image(), case.annotation, case.image_side)
        assert sample.labels
        values = _merge_layers(renumber_labels(sample.labels, ids), values_by_combination)
        pixel_counts.update(dict(zip(*np.unique_counts(values[values > 0]), strict=True)))
        image_data, label_data = (_encode_array(array, case, suffix) for array in (sample.image.pixels, values))
        yield (
            case.case_id,
            {
                f"imagesTr/{case.case_id}_0000{suffix}": image_data,
                f"labelsTr/{case.case_id}{suffix}": label_data,
            },
        )
    description = {
        "channel_names": {"0": "CT" if is_ct else "intensity"},
        **_describe_labels(ids, values_by_combination, pixel_counts),
        "numTraining": len(properties),
        "file_ending": suffix,
    }
    yield None, {"dataset.json": json.dumps(description, indent=2).encode()}


def _inspect_image(case: ExportCase) -> _ImageProperties:
    grid, pixels = case.geometry.grid, case.load_image().pixels
    has_unit_pixels = not grid.spacing_source and np.array_equal(grid.index_to_world, np.eye(3))
    fits_png = has_unit_pixels and pixels.dtype in (np.uint8, np.uint16)
    return _ImageProperties(fits_png, bool(grid.spacing_source), detect_modality(case, pixels))


def _check_spacings(properties: dict[str, _ImageProperties]) -> None:
    case_ids = [case_id for case_id, item in properties.items() if not item.has_spacing]
    if 0 < len(case_ids) < len(properties):
        raise InputError(
            f"{len(case_ids)} of {len(properties)} images, such as {case_ids[0]}, have no spacing, so nnU-Net would "
            "resample them as 1 mm pixels; repeat the run with --spacing"
        )


def _encode_array(array: np.ndarray, case: ExportCase, suffix: str) -> bytes:
    grid = case.geometry.grid
    if suffix == ".png":
        return raster.encode_png(array)
    if grid.ndim == 2:
        spacing = [_SLICE_THICKNESS_FACTOR * grid.spacing.max(), *grid.spacing]
        grid = Grid((1, *array.shape), affine.build_matrix(np.diag(spacing)), grid.spacing_source)
    return volumes.encode_volume(array, grid, suffix, reference=case.source.path if case.source else None)


def _merge_layers(labels: LabelMap, values_by_combination: dict[tuple[int, ...], int]) -> np.ndarray:
    """Give each combination of overlapping ids a distinct value, adding new ones to `values_by_combination`."""
    values = labels.ids
    if labels.overlap_layers:
        is_overlap = np.count_nonzero(labels.overlap_layers, axis=0) > 1
        overlapping_ids = np.column_stack([layer[is_overlap] for layer in labels.overlap_layers])
        rows, row_indices = np.unique(np.sort(overlapping_ids, axis=1), axis=0, return_inverse=True)
        row_values = [
            values_by_combination.setdefault(tuple(row[row > 0].tolist()), len(values_by_combination) + 1)
            for row in rows
        ]
        values = values.astype(np.int32)
        values[is_overlap] = np.array(row_values, np.int32)[row_indices]
    return values.astype(get_id_dtype(len(values_by_combination)), copy=False)


def _describe_labels(
    ids: dict[str, int], values_by_combination: dict[tuple[int, ...], int], pixel_counts: Counter[int]
) -> dict[str, Any]:
    names = {label: f"{name} (structure)" if name in _RESERVED_NAMES else name for name, label in ids.items()}
    if len(values_by_combination) == len(names):
        return {"labels": {"background": 0} | {name: label for label, name in names.items()}}
    regions = {
        label: [value for combination, value in values_by_combination.items() if label in combination]
        for label in names
    }
    # nnU-Net paints predicted regions in this order, so the smaller structure ends up on top.
    order = sorted(regions, key=lambda label: -sum(pixel_counts[value] for value in regions[label]))
    return {
        "labels": {"background": 0} | {names[label]: regions[label] for label in order},
        "regions_class_order": order,
    }
