"""The axis order in which the page receives arrays and points."""

import numpy as np

from medseg_cli.core.image import Grid
from medseg_cli.core.orientation import AxisOrientation


class DisplayOrientation:
    """Three axes: for a volume inferior, posterior and left; for a 2D image one slice, its rows and its columns."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self._padding = grid, 3 - grid.ndim
        axes, directions = grid.find_nearest_axes() if grid.ndim == 3 else ((0, 1, 2), (-1, 1, 1))
        flips = np.multiply(directions, (-1, 1, 1)) < 0
        self._orientation = AxisOrientation((1, *grid.shape)[-3:], axes, tuple(flips.tolist()))
        self.shape = self._orientation.shape
        self.spacing = tuple(np.take((1.0, *grid.spacing)[-3:], axes).tolist())

    def orient_array(self, array: np.ndarray) -> np.ndarray:
        return self._orientation.orient_array(array.reshape(self._orientation.array_shape))

    def restore_array(self, array: np.ndarray) -> np.ndarray:
        return self._orientation.restore_array(array).reshape(self.grid.shape)

    def orient_points(self, points: np.ndarray) -> np.ndarray:
        """`points` has the shape `(count, grid.ndim)`."""
        return self._orientation.orient_points(np.pad(points, ((0, 0), (self._padding, 0))))

    def restore_points(self, points: np.ndarray) -> np.ndarray:
        return self._orientation.restore_points(points)[:, self._padding :]
