"""The identity of a case: its pixel values, whatever the file's name, header, data type or axis order."""

import hashlib
import itertools
from dataclasses import dataclass

import numpy as np

from medseg_cli.core.orientation import AxisOrientation

_KEY_LENGTH = 32
_BLOCK_PIXEL_COUNT = 1 << 18
_OPPOSITE_SIDES = {"left": "right", "right": "left", "": ""}


@dataclass(frozen=True)
class ImageIdentity:
    """`key` hashes the pixels in the canonical `orientation`, in which a case's history stores its geometry.

    `pixel_digest` hashes the array as it is stored. Version 2 identified an image by it.
    """

    key: str
    orientation: AxisOrientation
    pixel_digest: str = ""
    image_side: str = ""


def identify_pixels(pixels: np.ndarray, image_side: str = "") -> ImageIdentity:
    """The canonical orientation is the one whose axis profiles sort first. A tie is decided by the hash."""
    profiles = _compute_profiles(pixels)

    def get_sort_key(orientation: AxisOrientation) -> list[tuple[int, bytes]]:
        return [
            (-pixels.shape[axis], profiles[axis][:: -1 if is_flipped else 1].tobytes())
            for axis, is_flipped in zip(orientation.axes, orientation.flips, strict=True)
        ]

    orientations = [
        AxisOrientation(pixels.shape, axes, flips)
        for axes in itertools.permutations(range(pixels.ndim))
        for flips in itertools.product((False, True), repeat=pixels.ndim)
    ]
    first_key = min(map(get_sort_key, orientations))
    digests = {
        item: _hash_values(item.orient_array(pixels)) for item in orientations if get_sort_key(item) == first_key
    }
    orientation = min(digests, key=digests.__getitem__)
    is_mirrored = orientation.flips[orientation.axes.index(pixels.ndim - 1)]
    key = digests[orientation][:_KEY_LENGTH] + (_OPPOSITE_SIDES[image_side] if is_mirrored else image_side)
    pixel_digest = hashlib.sha256(repr((pixels.shape, pixels.dtype.str)).encode())
    pixel_digest.update(np.ascontiguousarray(pixels).data)
    return ImageIdentity(key, orientation, pixel_digest.hexdigest(), image_side)


def _split_blocks(pixels: np.ndarray) -> list[np.ndarray]:
    return np.array_split(pixels, min(len(pixels), -(-pixels.size // _BLOCK_PIXEL_COUNT)))


def _convert_to_bits(pixels: np.ndarray) -> np.ndarray:
    """Return the bits of the values as float32, which holds every pixel type exactly. Adding 0 converts -0.0."""
    return np.add(pixels, np.float32(0), dtype="<f4", order="C").view("<u4")


def _compute_profiles(pixels: np.ndarray) -> list[np.ndarray]:
    """Sum over all axes but one. Integer sums do not depend on the order of summation."""
    sums = [
        [bits.sum(tuple({*range(pixels.ndim)} - {axis}), "<u8") for axis in range(pixels.ndim)]
        for bits in map(_convert_to_bits, _split_blocks(pixels))
    ]
    first_axis, *other_axes = zip(*sums, strict=True)
    return [np.concatenate(first_axis), *(np.sum(blocks, axis=0) for blocks in other_axes)]


def _hash_values(pixels: np.ndarray) -> str:
    digest = hashlib.sha256(repr(pixels.shape).encode())
    for block in _split_blocks(pixels):
        digest.update(_convert_to_bits(block).data)
    return digest.hexdigest()
