"""Conversion between annotations on an image's grid and parts in its canonical orientation."""

import copy
import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks
from medseg_cli.core.orientation import AxisOrientation
from medseg_cli.core.result import Result
from medseg_cli.core.runs import decode_runs, encode_runs, update_runs
from medseg_cli.history.revisions import Geometry, Key, Part

_POINT_DECIMALS = 10  # so that a flip and its inverse give the same point


class GeometryCodec:
    """Holds the masks that it has encoded, and gets any other from `read_mask`."""

    def __init__(self, orientation: AxisOrientation, read_mask: Callable[[str], np.ndarray]) -> None:
        self.orientation, self._read_mask = orientation, read_mask
        self._masks: dict[str, np.ndarray] = {}

    def reorient_codec(self, orientation: AxisOrientation) -> GeometryCodec:
        """Return a codec that shares the masks of this one."""
        codec = copy.copy(self)
        codec.orientation = orientation
        return codec

    def get_runs(self, geometry: Geometry) -> np.ndarray:
        if not isinstance(geometry, str):
            return np.empty(0, np.int64)
        if geometry not in self._masks:
            self._masks[geometry] = self._read_mask(geometry)
        return self._masks[geometry]

    def add_runs(self, runs: np.ndarray) -> Geometry:
        if not len(runs):
            return None
        self._masks[digest := hashlib.sha256(runs.astype("<i8").data).hexdigest()[:24]] = runs
        return digest

    def subtract_masks(self, mask: Geometry, others: Iterable[Geometry]) -> Geometry:
        runs = self.get_runs(mask)
        for other in map(self.get_runs, others):
            if len(runs) and len(other) and other[0] < runs[-1] and runs[0] < other[-1]:
                runs = update_runs(runs, removed=other)
        return self.add_runs(runs)

    def flatten_masks(self, masks: Mapping[str, Geometry]) -> dict[str, Geometry]:
        """Return what `LabelMap.ids` shows of each mask: the pixels that no smaller one covers."""
        names = sorted(masks, key=lambda name: (self.compute_area(masks[name]), name))
        spans = np.concatenate([[], *map(self.get_runs, masks.values())]).reshape(-1, 2)
        if (np.diff(spans[spans[:, 0].argsort()].ravel()) >= 0).all():
            return dict(masks)
        return {
            name: self.subtract_masks(masks[name], map(masks.get, names[:index])) for index, name in enumerate(names)
        }

    def compute_area(self, mask: Geometry) -> int:
        return int(np.diff(self.get_runs(mask))[::2].sum())

    def compute_border_distances(self, mask: Geometry) -> np.ndarray:
        """The number of pixels between a mask and each side of the image; infinite for an empty mask."""
        shape = self.orientation.shape
        if not len(runs := self.get_runs(mask)):
            return np.full(2 * len(shape), np.inf)
        first, last = (np.array(np.unravel_index(indices, shape)) for indices in (runs[::2], runs[1::2] - 1))
        wraps = np.r_[False, np.cumsum(first != last, axis=0)[:-1].any(axis=1)]  # a run continues in the next row
        return np.tile(~wraps, 2) * np.r_[first.min(axis=1), np.subtract(shape, 1) - last.max(axis=1)]

    def encode_mask(self, mask: np.ndarray) -> Geometry:
        return self.add_runs(self._encode_layer(mask.view(np.uint8)).get(1, np.empty(0)))

    def encode_annotation(self, annotation: Annotation) -> dict[Key, Part]:
        parts: dict[Key, Part] = {}
        if labels := annotation.labels:
            runs = dict(item for layer in labels.layers for item in self._encode_layer(layer).items())
            for label, name in labels.names.items():
                key = ("structure", name if ("structure", name) not in parts else f"{name} ({label})")
                parts[key] = Part(self.add_runs(runs[label]) if label in runs else None, label=label)
        if landmarks := annotation.landmarks:
            points = self.orientation.orient_points(landmarks.points.astype(float)).round(_POINT_DECIMALS)
            for name, point in zip(landmarks.names, points.tolist(), strict=True):
                parts["landmark", name] = Part(tuple(point) if math.isfinite(sum(point)) else None)
        return parts

    def encode_result(self, result: Result) -> dict[Key, Part]:
        """A part that has no confidence inherits that of `result`."""
        labels, landmarks = result.labels, result.landmarks
        confidences = [result.structure_confidence.get(label) for label in (labels.names if labels else ())]
        confidences += [] if result.landmark_confidence is None else result.landmark_confidence.tolist()
        parts = self.encode_annotation(Annotation(labels, landmarks))
        return {
            key: replace(
                part,
                confidence=float(result.confidence if confidence is None else confidence),
                is_truncated=part.label in result.truncated_ids,
            )
            for (key, part), confidence in zip(
                parts.items(), itertools.chain(confidences, itertools.repeat(None)), strict=False
            )
        }

    def decode_parts(self, parts: Mapping[Key, Part], label_ids: Mapping[str, int]) -> Annotation:
        labels = landmarks = None
        if masks := {name: part.geometry for (kind, name), part in parts.items() if kind == "structure"}:
            names = dict(sorted((label_ids[name], name) for name in masks))
            indices = {label_ids[name]: decode_runs(self.get_runs(mask)) for name, mask in masks.items()}
            oriented = LabelMap.from_pixel_indices(indices, self.orientation.shape, names)
            ids, *layers = map(self.orientation.restore_array, (oriented.ids, *oriented.overlap_layers))
            labels = LabelMap(ids, names, tuple(layers))
        missing_point = (math.nan,) * len(self.orientation.axes)
        if points := {
            name: part.geometry or missing_point for (kind, name), part in parts.items() if kind == "landmark"
        }:
            restored = self.orientation.restore_points(np.array([*points.values()], float))
            landmarks = Landmarks(tuple(points), restored.round(_POINT_DECIMALS))
        return Annotation(labels, landmarks)

    def _encode_layer(self, layer: np.ndarray) -> dict[int, np.ndarray]:
        return encode_runs(self.orientation.orient_array(layer))


def reorient_annotation(annotation: Annotation, source: AxisOrientation, target: AxisOrientation) -> Annotation:
    """Convert an annotation for the same image in another axis order. The orientations are the canonical ones."""
    labels, landmarks = annotation.labels, annotation.landmarks
    if labels and source != target:
        layers = [target.restore_array(source.orient_array(layer)) for layer in labels.layers]
        labels = LabelMap.from_layers(layers, labels.names)
    if landmarks and source != target:
        landmarks = Landmarks(landmarks.names, target.restore_points(source.orient_points(landmarks.points)))
    return Annotation(labels, landmarks)


def assign_label_ids(parts: Mapping[Key, Part], names: Mapping[int, str]) -> dict[str, int]:
    """Extend the ids in `names` to all structures: by the id that each prefers if it is free, else by a new one."""
    ids = {name: label for label, name in names.items()}
    for (kind, name), part in parts.items():
        if kind == "structure" and name not in ids:
            is_free = part.label and part.label not in ids.values()
            ids[name] = part.label if is_free else max(ids.values(), default=0) + 1
    return ids
