"""COCO JSON: polygons, run-length masks, bounding boxes and keypoints."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks
from medseg_cli.io.formats import documents, outlines
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.formats.naming import find_shared_point_names, normalize_name
from medseg_cli.io.formats.shapes import Drawing, decode_runs


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One image. Each `bytes` holds the members of a JSON object, except the ids that depend on the other images."""

    image: bytes
    named_ids: tuple[tuple[int, str], ...]
    structures: dict[str, bytes]
    landmark_names: tuple[str, ...]
    keypoints: bytes


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()


def list_image_names(document: Any) -> list[str]:
    annotated_ids = {item["image_id"] for item in document["annotations"]}
    return [image["file_name"] for image in document["images"] if image["id"] in annotated_ids]


def read_annotation(document: Any, path: Path, geometry: ImageGeometry) -> Annotation:
    image = geometry.select_entry((image["file_name"], image) for image in document["images"])
    drawing = Drawing(geometry, image.get("height"), image.get("width"))
    categories = {category["id"]: category for category in document["categories"]}
    shared_names = _find_shared_keypoint_names(document["annotations"], categories)
    for item in (item for item in document["annotations"] if item["image_id"] == image["id"]):
        if item["category_id"] not in categories:
            raise ValueError(f"category_id {item['category_id']!r} is not listed in categories")
        category = categories[item["category_id"]]
        name, segmentation = normalize_name(category["name"]), item.get("segmentation")
        if isinstance(segmentation, dict):
            geometry.check_size(segmentation["size"])
            counts = segmentation["counts"]
            lengths = _decode_counts(counts) if isinstance(counts, str) else counts
            drawing.add_mask(name, decode_runs(lengths, (geometry.grid.shape[1], geometry.grid.shape[0])).T)
        elif segmentation:
            for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
                drawing.add_polygon(name, polygon)
        elif item.get("bbox") and not item.get("keypoints"):
            left, top, width, height = item["bbox"]
            attributes = item.get("attributes")  # CVAT's
            degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
            drawing.add_rectangle(name, [left, top, left + width, top + height], degrees)
        if len(keypoints := np.reshape(item.get("keypoints") or [], (-1, 3)).astype(float)):
            point_names = category.get("keypoints") or [""] * len(keypoints)
            if len(point_names) != len(keypoints):
                raise ValueError(f"{name!r} names {len(point_names)} keypoints, but an annotation has {len(keypoints)}")
            for point_name, (x, y, visibility) in zip(point_names, keypoints, strict=True):
                xy = [x + 0.5, y + 0.5] if visibility else [np.nan] * 2  # keypoints are pixel indices, unlike polygons
                drawing.add_point(f"{name} {point_name}" if point_name in shared_names else point_name, xy)
    return drawing.to_annotation(
        {normalize_name(category["name"]) or "unnamed": int(key) for key, category in categories.items()}
    )


def encode_entry(file_name: str, geometry: ImageGeometry, annotation: Annotation) -> Entry:
    labels, landmarks = annotation.labels, annotation.landmarks
    height, width = geometry.grid.shape
    return Entry(
        _encode_members({"file_name": file_name, "height": height, "width": width}),
        tuple(labels.names.items()) if labels else (),
        {labels.names[label]: _encode_members(item) for label, item in _encode_structures(labels)} if labels else {},
        landmarks.names if landmarks else (),
        _encode_members(_encode_keypoints(landmarks, geometry)) if landmarks else b"",
    )


def join_entries(entries: Iterable[Entry], ids_by_name: Mapping[str, int]) -> bytes:
    """Encode `entries` as one file. Each set of landmark names forms an additional category."""
    images: list[msgspec.Raw] = []
    items: list[msgspec.Raw] = []
    categories: list[dict[str, Any]] = [
        {"id": ids_by_name[name], "name": name} for name in sorted(ids_by_name, key=ids_by_name.__getitem__)
    ]
    keypoint_categories: dict[tuple[str, ...], int] = {}
    first_unused_id = max(ids_by_name.values(), default=0) + 1
    for image_id, entry in enumerate(entries, 1):
        images.append(msgspec.Raw(b'{"id":%d,%b}' % (image_id, entry.image)))
        parts = sorted((ids_by_name[name], members) for name, members in entry.structures.items())
        if entry.keypoints:
            unused_id = first_unused_id + len(keypoint_categories)
            parts.append((keypoint_categories.setdefault(entry.landmark_names, unused_id), entry.keypoints))
        items += [
            msgspec.Raw(b'{"id":%d,"image_id":%d,"category_id":%d,%b}' % (item_id, image_id, category_id, members))
            for item_id, (category_id, members) in enumerate(parts, len(items) + 1)
        ]
    for point_names, category_id in keypoint_categories.items():
        name = "landmarks" if "landmarks" not in ids_by_name else f"landmarks {category_id}"
        categories.append({"id": category_id, "name": name, "keypoints": point_names, "skeleton": []})
    # ASCII, unlike msgspec's output: pycocotools opens the file in the locale's encoding.
    category_json = msgspec.Raw(documents.encode_json([{"supercategory": "", **category} for category in categories]))
    info = {"description": "medseg results"}
    return msgspec.json.encode(
        {"info": info, "licenses": [], "images": images, "annotations": items, "categories": category_json}
    )


def _encode_members(item: dict[str, Any]) -> bytes:
    return documents.encode_json(item)[1:-1]


def _find_shared_keypoint_names(items: list[Any], categories: dict[Any, Any]) -> set[str]:
    skeletons_by_image = defaultdict(list)
    for item in items:
        if item.get("keypoints") and (category := categories.get(item["category_id"])):
            skeletons_by_image[item["image_id"]].append((category["id"], category.get("keypoints") or ()))
    return find_shared_point_names(skeletons_by_image.values())


def _encode_structures(labels: LabelMap) -> Iterator[tuple[int, dict[str, Any]]]:
    """COCO polygons cannot have holes, so a structure with one is a run-length mask."""
    for label, mask, origin in outlines.iter_cropped_masks(labels):
        exteriors, holes = outlines.trace_contours(mask, origin)
        segmentation = _encode_runs(labels.get_mask(label)) if holes else [np.ravel(xy).tolist() for xy in exteriors]
        box = [*origin[::-1].tolist(), *mask.shape[::-1]]
        yield label, {"segmentation": segmentation, "area": int(mask.sum()), "bbox": box, "iscrowd": 0}


def _encode_keypoints(landmarks: Landmarks, geometry: ImageGeometry) -> dict[str, Any]:
    is_inside, points = geometry.contains_points(landmarks.points), landmarks.points[:, ::-1].astype(float).round(4)
    visible = points[is_inside]
    box = [*visible.min(axis=0).tolist(), *np.ptp(visible, axis=0).tolist()] if len(visible) else [0] * 4
    triples = [(*point, 2) if inside else (0, 0, 0) for point, inside in zip(points.tolist(), is_inside, strict=True)]
    return {
        "keypoints": [value for triple in triples for value in triple],
        "num_keypoints": len(visible),
        "segmentation": [],
        "area": box[2] * box[3],
        "bbox": box,
        "iscrowd": 0,
    }


def _encode_runs(mask: np.ndarray) -> dict[str, Any]:
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {"size": mask.shape, "counts": np.diff(changes, prepend=0, append=mask.size).tolist()}


def _decode_counts(text: str) -> list[int]:
    """Decode compressed run lengths: signed, five bits per character, delta-coded with a lag of 2 from the fourth.

    pycocotools does not expose the lengths, so they could not be validated against the mask size before decoding.
    """
    counts: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - 48
        value, shift = value | (bits & 31) << shift, shift + 5
        if shift > 64:
            raise ValueError("a compressed run length exceeds 64 bits")
        if not bits & 32:
            counts.append(value - (bits & 16) * (1 << shift) // 16 + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
