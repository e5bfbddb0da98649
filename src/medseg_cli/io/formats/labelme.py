"""labelme JSON. Lines have neither an area nor a single position, and are skipped.

A pixel-exact contour has too many vertices to edit. The encoder writes a simplified polygon and stores the exact
polyline of each edge under an extra key, which labelme preserves. The reader restores it for each unmodified edge.
"""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from medseg_cli.core.annotation import Annotation, LabelMap
from medseg_cli.io.formats import documents, outlines, raster
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.formats.naming import normalize_name
from medseg_cli.io.formats.shapes import BACKGROUND, Drawing

_EDGES_KEY = "medseg_edges"
_OVERLAPS_KEY = "medseg_overlaps"  # absent from version-1 exports, in which a nested polygon is a hole in the outer one
_DISPLAY_SIZE = 640  # the simplification tolerance is one pixel at this image size


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def list_image_names(document: Any) -> list[str]:
    return [document.get("imagePath") or ""]


def read_annotation(document: Any, path: Path, geometry: ImageGeometry) -> Annotation:
    drawing = Drawing(geometry, document.get("imageHeight"), document.get("imageWidth"))
    for shape in document["shapes"]:
        name, points = normalize_name(shape["label"]), np.array(shape["points"], float)
        drawing.group = shape.get("group_id")
        match shape.get("shape_type") or "polygon":
            case "polygon" | "oriented_rectangle" | "rotation":
                drawing.add_polygon(name, _restore_edges(points, shape.get(_EDGES_KEY) or []))
            case "rectangle":
                drawing.add_rectangle(name, points)
            case "circle":
                drawing.add_ellipse(name, points[0], np.linalg.norm(points[1] - points[0]))
            case "mask":
                with raster.open_raster(base64.b64decode(shape["mask"])) as mask:
                    drawing.add_mask(name, np.array(mask.convert("L")), *map(round, points.min(axis=0).tolist()))
            case "point" | "points":
                drawing.add_points(name, points)
            case "line" | "linestrip":
                pass
            case shape_type:
                raise ValueError(f"{name!r} has the unknown shape type {shape_type!r}; draw it as a polygon")
    exclusive = _OVERLAPS_KEY not in document and any(_EDGES_KEY in shape for shape in document["shapes"])
    return drawing.to_annotation(exclusive=exclusive)


def encode_annotation(annotation: Annotation, geometry: ImageGeometry, image_name: str) -> bytes:
    """Encode whole structures and the points inside the image; labelme can neither show nor move the others."""
    shapes, tolerance = [], max(1.0, max(geometry.grid.shape) / _DISPLAY_SIZE)
    polygons = _trace_polygons(annotation.labels) if annotation.labels else ()
    # Largest first, holes before equal exteriors: labelme's converters paint in file order.
    for name, group, polygon in sorted(
        polygons, key=lambda item: (-abs(outlines.compute_signed_area(np.array(item[2]))), item[0] != BACKGROUND)
    ):
        edges = outlines.split_polygon(polygon, tolerance)
        shape = _build_shape("polygon", name, [edge[0] for edge in edges], group)
        shapes.append(shape | {_EDGES_KEY: [edge for edge in edges if len(edge) > 2]})
    if landmarks := annotation.landmarks:
        is_inside = geometry.contains_points(landmarks.points)
        for name, point, inside in zip(landmarks.names, landmarks.points, is_inside, strict=True):
            if inside:
                shapes.append(_build_shape("point", name, [(point[::-1].astype(float) + 0.5).round(4).tolist()]))
    return documents.encode_json(
        {
            "version": "5.5.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": image_name,
            "imageData": None,
            "imageHeight": geometry.grid.shape[0],
            "imageWidth": geometry.grid.shape[1],
            _OVERLAPS_KEY: True,
        }
    )


def _build_shape(shape_type: str, name: str, points: outlines.Polygon, group: int | None = None) -> dict[str, Any]:
    defaults: dict[str, Any] = {"description": "", "flags": {}, "mask": None}
    return {"label": name, "points": points, "shape_type": shape_type, "group_id": group, **defaults}


def _restore_edges(vertices: np.ndarray, edges: list[outlines.Polygon]) -> ArrayLike:
    if not edges:
        return vertices
    polylines = {(*edge[0], *edge[-1]): edge[:-1] for edge in edges}
    endpoints = zip(vertices.tolist(), np.roll(vertices, -1, axis=0).tolist(), strict=True)
    return [xy for start, end in endpoints for xy in polylines.pop((*start, *end), [start])]


def _trace_polygons(labels: LabelMap) -> Iterator[tuple[str, int | None, outlines.Polygon]]:
    """Yield `(label, group id, polygon)`. A structure shares a group id with its holes, so they erase nothing else."""
    for label, mask, origin in outlines.iter_cropped_masks(labels):
        exteriors, holes = outlines.trace_contours(mask, origin)
        yield from ((labels.names[label], label if holes else None, polygon) for polygon in exteriors)
        yield from ((BACKGROUND, label, polygon) for polygon in holes)
