"""2D points whose coordinates may be lengths instead of pixels. Coordinates and spacings are in x, y order."""

import numpy as np

from medseg_cli.io.formats.geometry import ImageGeometry


def convert_to_pixels(coordinates_mm: np.ndarray, geometry: ImageGeometry) -> np.ndarray:
    """Use the spacing that the file stores, as annotation tools do, without any correction of its magnification."""
    grid = geometry.grid if geometry.grid.spacing_source else geometry.calibrated_grid
    if not grid.spacing_source:
        raise ValueError("2D points are in mm, but the image stores no spacing; give them in pixels")
    return coordinates_mm / grid.spacing[::-1]


def select_pixel_coordinates(
    as_pixels: np.ndarray, as_lengths: np.ndarray, geometry: ImageGeometry, remedy: str
) -> np.ndarray:
    """Of the two interpretations of coordinates without a unit, return the only one that is inside the image."""
    if np.allclose(as_pixels, as_lengths, rtol=0, atol=1, equal_nan=True):
        return as_pixels
    pixels_fit, lengths_fit = (
        geometry.contains_points(np.nan_to_num(points[:, ::-1])).all() for points in (as_pixels, as_lengths)
    )
    if pixels_fit == lengths_fit:
        raise ValueError(
            f"the image is calibrated, so the coordinates may be pixels or a length such as millimetres; {remedy}"
        )
    return as_pixels if pixels_fit else as_lengths
