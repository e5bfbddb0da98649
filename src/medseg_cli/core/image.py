"""Images and their geometry, in 2D and 3D. Arrays are in NumPy axis order; points are float indices."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.patient import UNKNOWN_ORIENTATION, PatientOrientation


@dataclass(frozen=True, eq=False)
class Grid:
    """The geometry of an array.

    `index_to_world` is a homogeneous matrix. World axes are in array order too: a volume stored without rotation
    or reflection has a positive diagonal. The unit is millimetres, or pixels if `spacing_source` is None.
    """

    shape: tuple[int, ...]
    index_to_world: np.ndarray
    spacing_source: str | None = None

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> Grid:
        """Return a grid of unknown spacing."""
        return cls(shape, np.eye(len(shape) + 1))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spacing(self) -> np.ndarray:
        """The pixel size along each array axis, in `unit`."""
        return np.linalg.norm(self.index_to_world[:-1, :-1], axis=0)

    @property
    def corners(self) -> np.ndarray:
        """The outer corners of the array, in world coordinates."""
        return affine.transform_points(
            self.index_to_world, np.indices((2,) * self.ndim).reshape(self.ndim, -1).T * self.shape - 0.5
        )

    @property
    def unit(self) -> str:
        return "mm" if self.spacing_source else "px"

    def find_nearest_axes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the array axis nearest to each world axis, and -1 where it points the opposite way, else 1."""
        cosines = self.index_to_world[:-1, :-1] / self.spacing
        axes = max(permutations(range(self.ndim)), key=lambda order: np.abs(cosines[:, order]).trace())
        return axes, tuple(-1 if cosine < 0 else 1 for cosine in cosines[:, axes].diagonal())

    def get_index_transform(self, other: Grid) -> np.ndarray:
        """Return the matrix from this grid's indices to those of `other`, in the same world coordinates."""
        return np.linalg.inv(other.index_to_world) @ self.index_to_world


@dataclass(frozen=True, eq=False)
class Image:
    """One channel of finite intensities, in any range, as uint8, uint16, int16 or float32."""

    pixels: np.ndarray
    grid: Grid
    embedding: np.ndarray | None = None  # the encoder's output for the whole image, if it is known
    orientation: PatientOrientation = UNKNOWN_ORIENTATION

    @classmethod
    def from_pixels(cls, pixels: np.ndarray) -> Image:
        return cls(pixels, Grid.from_shape(pixels.shape))

    @cached_property
    def digest(self) -> str:
        """A hash of the pixels and their geometry, independent of the file format."""
        hasher = hashlib.sha256(np.ascontiguousarray(self.pixels).data)
        hasher.update(repr((self.pixels.shape, self.pixels.dtype.str, self.grid.index_to_world.tolist())).encode())
        return hasher.hexdigest()
