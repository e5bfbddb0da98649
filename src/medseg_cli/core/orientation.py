"""Transpositions and flips of an array's axes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class AxisOrientation:
    """Axis `i` of an oriented array is axis `axes[i]` of an array of `array_shape`, reversed if `flips[i]`."""

    array_shape: tuple[int, ...]
    axes: tuple[int, ...]
    flips: tuple[bool, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array_shape[axis] for axis in self.axes)

    def orient_array(self, array: np.ndarray) -> np.ndarray:
        return self._flip_array(array.transpose(self.axes))

    def restore_array(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self._flip_array(array).transpose(np.argsort(self.axes)))

    def orient_points(self, points: np.ndarray) -> np.ndarray:
        return self._flip_points(points[:, self.axes])

    def restore_points(self, points: np.ndarray) -> np.ndarray:
        return self._flip_points(points)[:, np.argsort(self.axes)]

    def _flip_array(self, array: np.ndarray) -> np.ndarray:
        return array[tuple(slice(None, None, -1 if is_flipped else 1) for is_flipped in self.flips)]

    def _flip_points(self, points: np.ndarray) -> np.ndarray:
        return np.where(self.flips, np.subtract(self.shape, 1) - points, points)
