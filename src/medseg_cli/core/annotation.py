"""Annotations of an image: segmentations and landmarks. Points are float indices in NumPy axis order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from medseg_cli.core.image import Image


@dataclass(frozen=True, eq=False)
class LabelMap:
    """A segmentation. `names` lists the structures that it covers, by id.

    `ids` holds one id per pixel, 0 for background, with the smaller structure on top. Where structures overlap,
    `overlap_layers` holds every structure whole, in one of several arrays like `ids`.
    """

    ids: np.ndarray
    names: dict[int, str]
    overlap_layers: tuple[np.ndarray, ...] = ()

    @classmethod
    def from_layers(cls, layers: Sequence[np.ndarray], names: dict[int, str]) -> Self:
        """Combine arrays of ids. Each id may occur in one of `layers` only."""
        if len(layers) == 1:
            return cls(layers[0], names)
        stack = np.stack(layers)
        foreground = stack > 0
        _, inverse, areas = np.unique(stack[foreground], return_inverse=True, return_counts=True)
        is_overlap = foreground.sum(axis=0) > 1
        ids = stack.max(axis=0)
        if not is_overlap.any():
            return cls(ids, names)
        area_stack = np.full(stack.shape, np.iinfo(np.int32).max, np.int32)
        area_stack[foreground] = areas[inverse]
        ids[is_overlap] = np.take_along_axis(
            stack[:, is_overlap], area_stack[:, is_overlap].argmin(axis=0)[None], axis=0
        )[0]
        return cls(ids, names, tuple(layers))

    @classmethod
    def from_pixel_indices(
        cls, flat_indices: Mapping[int, np.ndarray], shape: tuple[int, ...], names: dict[int, str]
    ) -> Self:
        """Pack structures, each given by id as flat indices into `shape`, into layers: largest first, first fit."""
        layers = [np.zeros(shape, get_id_dtype(max(names, default=0)))]
        for label in sorted(flat_indices, key=lambda label: (-len(flat_indices[label]), names[label])):
            layer = next((layer for layer in layers if not layer.take(flat_indices[label]).any()), None)
            if layer is None:
                layers.append(layer := np.zeros_like(layers[0]))
            layer.put(flat_indices[label], label)
        return cls.from_layers(layers, names)

    @property
    def layers(self) -> tuple[np.ndarray, ...]:
        """Arrays of ids that together hold every structure whole."""
        return self.overlap_layers or (self.ids,)

    @cached_property
    def layer_indices(self) -> dict[int, int]:
        """The index in `layers` of each structure that has any pixel."""
        return {
            label: index for index, layer in enumerate(self.layers) for label in np.unique(layer[layer != 0]).tolist()
        }

    @cached_property
    def present_ids(self) -> frozenset[int]:
        """The structures that have any pixel."""
        return frozenset(self.layer_indices)

    def get_mask(self, label: int) -> np.ndarray:
        """Return the whole structure with id `label`, as a boolean array."""
        return self.layers[self.layer_indices.get(label, 0) if self.overlap_layers else 0] == label


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Named points, as float64 of shape `(len(names), ndim)`. A missing point is NaN."""

    names: tuple[str, ...]
    points: np.ndarray

    def blank_points(self, is_missing: np.ndarray) -> Landmarks:
        """Return a copy with NaN where `is_missing` is True."""
        return Landmarks(self.names, np.where(is_missing[:, None], np.nan, self.points))


@dataclass(frozen=True, eq=False)
class Annotation:
    """Labels and landmarks of one image."""

    labels: LabelMap | None = None
    landmarks: Landmarks | None = None
    numbered: bool = True  # False where the source format has no ids, so that those in `labels` are arbitrary
    unnamed_ids: frozenset[int] = frozenset()  # the source gives these no name, so their id or colour serves as one


@dataclass(frozen=True, eq=False)
class Template:
    """An image with labels, landmarks or both. All templates of an atlas use the same ids and landmark order."""

    name: str
    image: Image
    labels: LabelMap | None = None
    landmarks: Landmarks | None = None


def get_id_dtype(largest_id: int) -> type[np.integer]:
    return np.uint8 if largest_id < 2**8 else np.uint16 if largest_id < 2**16 else np.int32
