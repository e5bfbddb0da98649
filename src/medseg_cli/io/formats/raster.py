"""PNG, JPEG and other raster formats, through Pillow. Their dpi describes a print, so it is never a spacing."""

import colorsys
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from medseg_cli.core.limits import check_shape
from medseg_cli.io.formats import tiff
from medseg_cli.io.formats.header import CORRUPT_PIXELS, ImageHeader, build_raster_header, compute_luminance

SUFFIXES: tuple[str, ...] = (".png", ".jpg", ".jpeg", *tiff.SUFFIXES, ".bmp", ".gif", ".webp", ".pgm", ".jp2")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP", "JPEG2000")
_EXIF_ORIENTATION = 0x0112
_SATURATIONS_AND_VALUES = ((0.75, 1.0), (0.45, 1.0), (0.95, 0.85), (0.6, 0.8), (0.95, 1.0))

PIL.Image.MAX_IMAGE_PIXELS = None  # check_shape applies MAX_PIXELS instead
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # they concern unused metadata


@contextmanager
def open_raster(source: Path | bytes) -> Iterator[PIL.Image.Image]:
    """Open an image and check its size, without decoding it."""
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        try:
            image = PIL.Image.open(file, formats=_FORMATS)
        except PIL.UnidentifiedImageError:
            raise ValueError("the file is truncated or its format is not supported") from None
        check_shape(image.size[::-1])
        yield image


def read_header(source: Path | bytes) -> ImageHeader:
    """The grid and the pixels have the EXIF orientation applied."""
    with open_raster(source) as image:
        shape = image.size if _get_orientation(image) in (5, 6, 7, 8) else image.size[::-1]
    return build_raster_header(shape, lambda: _read_luminance(source))


def read_orientation(path: Path) -> int:
    with open_raster(path) as image:
        return _get_orientation(image)


def read_mask_pixels(path: Path) -> np.ndarray:
    """Return grey values or palette indices of shape `(rows, columns)`, or 8-bit RGBA of shape `(rows, columns, 4)`."""
    if tiff.is_tiff(path):
        return tiff.read_mask_pixels(path)
    with open_raster(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise ValueError("JPEG compression alters ids; save the original mask as PNG")
        _apply_orientation(image)
        return np.array(image if len(image.getbands()) == 1 else image.convert("RGBA"))


def get_label_colour(label: int) -> tuple[float, float, float]:
    """Return RGB in 0..1. Consecutive ids differ in hue by the golden angle."""
    saturation, value = _SATURATIONS_AND_VALUES[label % len(_SATURATIONS_AND_VALUES)]
    return colorsys.hsv_to_rgb(label * 0.618034 % 1, saturation, value) if label else (0.0, 0.0, 0.0)


def get_palette_colour(label: int) -> bytes:
    return bytes(round(255 * component) for component in get_label_colour(label))


def encode_png(pixels: np.ndarray, *, indexed: bool = False) -> bytes:
    """Encode uint8 or uint16 pixels with fast compression. `indexed` adds the label palette."""
    image, buffer = PIL.Image.fromarray(pixels), io.BytesIO()
    if indexed:
        image.putpalette(b"".join(map(get_palette_colour, range(256))))
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _get_orientation(image: PIL.Image.Image) -> int:
    return PIL.Image.Image.getexif(image).get(_EXIF_ORIENTATION, 1)  # the PNG override would decode the pixels


def _apply_orientation(image: PIL.Image.Image) -> None:
    if _get_orientation(image) != 1:
        PIL.ImageOps.exif_transpose(image, in_place=True)


def _read_luminance(source: Path | bytes) -> np.ndarray:
    with open_raster(source) as image:
        if len(image.getbands()) > 1 and ";16" in str(getattr(image, "tile", "")) and image.format != "BMP":
            return _read_16_bit_colour(source.read_bytes() if isinstance(source, Path) else source)
        image.draft("L", None)
        _apply_orientation(image)
        image.info.pop("transparency", None)
        return np.array(image if image.mode[0] in "IF" or image.mode == "L" else image.convert("L"))


def _read_16_bit_colour(data: bytes) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, which would reduce 12-bit data to 16 levels."""
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if pixels is None:
        raise ValueError(CORRUPT_PIXELS)
    return compute_luminance(pixels[..., ::-1])
