"""The files that derive from one case's current annotation."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.image import Image
from medseg_cli.core.result import Result
from medseg_cli.exports.case import ExportCase
from medseg_cli.exports.registry import encode_case_exports
from medseg_cli.history.views import list_layout_files
from medseg_cli.io import masks, points
from medseg_cli.io.cases import Source
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.reporting.preview import render_result_preview
from medseg_cli.reporting.preview_files import encode_preview


def list_editable_files(directory: Path, case_id: str) -> list[str]:
    """Return the paths, relative to `directory`, through which a correction can arrive."""
    export_names = f"labelme/{case_id}.json", f"slicer/{case_id}.seg.nrrd", f"slicer/{case_id}.mrk.json"
    return [get_correction_name(case_id), *list_layout_files(directory, case_id), *export_names]


def get_correction_name(case_id: str) -> str:
    return f"corrections/{case_id}.h5"


def list_image_files(case_id: str) -> list[str]:
    """Return the output files that contain the image's pixels."""
    return [f"previews/{case_id}.jpg", f"labelme/{case_id}.png", f"slicer/{case_id}.nrrd"]


def encode_derived_files(
    result: Result,
    geometry: ImageGeometry,
    image: Image | None,
    source: Source | None,
    *,
    atlas_names: dict[int, str],
    atlas_has_overlaps: bool,
    exports: Collection[str],
) -> dict[str, bytes]:
    """Return file contents by relative path. Without an `image`, the files that need its pixels are omitted."""
    case_id, grid, files = geometry.stem, geometry.grid, {}
    if labels := result.labels:
        suffix, data = masks.encode_labels(labels.ids, grid, source)
        files[f"labels/{case_id}{suffix}"] = data
        if atlas_has_overlaps or labels.overlap_layers:
            files |= {
                f"masks/{case_id}/{name}": data for name, data in masks.encode_masks(labels, grid, source).items()
            }
        if not labels.names.items() <= atlas_names.items():
            files[f"labels/{case_id}.{masks.NAMES_FILE}"] = masks.format_names(labels.names).encode()
    if result.landmarks:
        files[f"landmarks/{case_id}.csv"] = points.format_landmarks(
            result.landmarks, grid, result.landmark_confidence
        ).encode()
    drawn_image = image or Image(np.zeros(grid.shape, np.uint8), grid)
    files |= encode_case_exports(
        exports, ExportCase(geometry, Annotation(result.labels, result.landmarks), lambda: drawn_image)
    )
    if image or grid.ndim == 2:  # the slices that a volume's preview shows depend on the annotation
        files |= encode_preview(case_id, render_result_preview(drawn_image, result))
    return files if image else {name: data for name, data in files.items() if name not in list_image_files(case_id)}
