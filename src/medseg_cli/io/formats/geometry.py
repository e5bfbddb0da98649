"""The geometry of the image that an annotation refers to, and its coordinate conversions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.annotation import Landmarks
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import MAX_LANDMARKS, check_count, format_size
from medseg_cli.io.cases import Source, normalize_stem
from medseg_cli.io.formats.naming import normalize_name, parse_stem
from medseg_cli.io.images import read_image_header, squeeze_grid


@dataclass(frozen=True, eq=False)
class ImageGeometry:
    """The image that an annotation refers to. `volume_grid` has three axes. See `ImageHeader` for the other fields."""

    stem: str
    volume_grid: Grid
    aligned_grid: Grid | None = None  # a NIfTI image's sform, where `volume_grid` is its qform
    calibrated_volume_grid: Grid | None = None
    imagej_spacing: tuple[float, ...] | None = None
    source: Source | None = None  # if the image's files are available

    @classmethod
    def from_source(cls, source: Source) -> ImageGeometry:
        """`source.spacing` does not apply: annotation tools show the image file with the geometry that it stores."""
        header = read_image_header(source)
        return cls(source.stem, header.grid, header.aligned_grid, header.calibrated_grid, header.imagej_spacing, source)

    @cached_property
    def calibrated_grid(self) -> Grid:
        """The grid on which lengths are measured."""
        return squeeze_grid(self.calibrated_volume_grid or self.volume_grid)

    @cached_property
    def grid(self) -> Grid:
        return squeeze_grid(self.volume_grid)

    def check_size(self, shape: Sequence[int]) -> None:
        """Raise ValueError unless the image is 2D and of `shape`. A length of 0 means that the size is unknown."""
        if self.grid.ndim == 3 or (all(shape) and tuple(shape) != self.grid.shape):
            size = format_size(shape) if all(shape) else "2D"
            raise ValueError(
                f"the annotation is {size} but its image is {format_size(self.grid.shape)}; annotate the original image"
            )

    def select_entry[T](self, entries: Iterable[tuple[str, T]]) -> T:
        """Return this image's entry from the `(image file name, entry)` pairs of a multi-image annotation file."""
        entries = list(entries)
        stem = normalize_stem(self.stem)
        matches = [entry for name, entry in entries if normalize_stem(parse_stem(name)) == stem]
        if len(matches) != 1 and len(entries) != 1:
            raise ValueError(f"{len(matches)} of its {len(entries)} images are named {self.stem!r}; expected exactly 1")
        return matches[0] if matches else entries[0][1]

    def from_lps(self, points_xyz: np.ndarray) -> np.ndarray:
        """Convert LPS coordinates to indices. Raise ValueError for a point off the plane of a 2D image."""
        points = affine.transform_points(np.linalg.inv(self.volume_grid.index_to_world), points_xyz[:, ::-1])
        singleton_axes = np.equal(self.volume_grid.shape, 1)
        if (np.abs(points[:, singleton_axes]) > 1).any():
            raise ValueError("3D points lie off the plane of the 2D image; annotate the original image")
        return points[:, ~singleton_axes]

    def to_lps(self, points: np.ndarray) -> np.ndarray:
        indices = np.zeros((len(points), 3))
        indices[:, np.greater(self.volume_grid.shape, 1)] = points
        return affine.transform_points(self.volume_grid.index_to_world, indices)[:, ::-1]

    def build_landmarks(self, names: Sequence[str], coordinates: Sequence[Sequence[float]]) -> Landmarks | None:
        """Convert x, y in pixels or x, y, z in LPS millimetres. An unnamed point is named by its 1-based index."""
        if not len(names):
            return None
        check_count(len(names), MAX_LANDMARKS, "points")
        if (lengths := {len(point) for point in coordinates}) not in ({3}, {self.grid.ndim}):
            raise ValueError(f"points have {min(lengths)} coordinates, but the image has {self.grid.ndim} axes")
        values = np.array(coordinates, float)
        if np.isinf(values).any():
            raise ValueError("a coordinate is infinite")
        points = self.from_lps(values) if lengths == {3} else values[:, ::-1].copy()
        points[np.isnan(points).any(axis=1)] = np.nan
        return Landmarks(tuple(normalize_name(name) or f"point {index}" for index, name in enumerate(names, 1)), points)

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return whether each point is inside the image, with a tolerance of half a pixel."""
        return np.logical_and.reduce((points >= -1) & (points <= self.grid.shape), axis=1)
