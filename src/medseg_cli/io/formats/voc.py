"""The masks in SegmentationClass/ of a PASCAL VOC data set, such as CVAT's "Segmentation mask" export."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from medseg_cli.core.annotation import Annotation
from medseg_cli.core.limits import read_text, wrap_read_errors
from medseg_cli.io.formats import raster
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.formats.naming import normalize_name
from medseg_cli.io.formats.structures import build_annotation

MASK_DIRECTORY = "SegmentationClass"
_LABEL_LINE = re.compile(r"(.+?):(\d+), ?(\d+), ?(\d+)(:.*)?")  # name:r,g,b:parts:actions

type _Label = tuple[str, tuple[int, ...]]  # name and RGB


def is_class_mask(path: Path) -> bool:
    return _find_label_map(path) is not None


def read_annotation(path: Path, geometry: ImageGeometry) -> Annotation:
    """A colour or palette mask has the colours of labelmap.txt, and a greyscale mask its line indices."""
    label_map_path = _find_label_map(path)
    assert label_map_path
    labels, pixels = _read_label_map(label_map_path), raster.read_mask_pixels(path)
    geometry.check_size(pixels.shape[:2])
    with raster.open_raster(path) as image:
        if image.mode == "P":
            pixels = np.reshape(image.getpalette() or [], (-1, 3)).astype(np.uint8)[pixels]
    file_ids = {name: index for index, (name, _) in enumerate(labels)}
    return build_annotation(_iter_structures(pixels, labels), geometry.grid.shape, file_ids)


def _iter_structures(pixels: np.ndarray, labels: list[_Label]) -> Iterator[tuple[str, np.ndarray]]:
    is_colour = pixels.ndim == 3
    values = pixels[..., :3] @ np.array([1 << 16, 1 << 8, 1], np.int32) if is_colour else pixels
    keys = [int.from_bytes(colour) if is_colour else index for index, (_, colour) in enumerate(labels)]
    for value in np.unique(values).tolist():
        names = [name for (name, _), key in zip(labels, keys, strict=True) if key == value]
        if len(names) != 1:
            description = f"colour #{value:06x}" if is_colour else f"value {value}"
            raise ValueError(f"{description} has {len(names)} labels in labelmap.txt; expected exactly 1")
        if names[0] != "background":
            yield names[0], np.flatnonzero(values == value)


def _find_label_map(mask_path: Path) -> Path | None:
    parents = (parent for parent in mask_path.absolute().parents if parent.name == MASK_DIRECTORY)
    return next(filter(Path.is_file, (parent.with_name("labelmap.txt") for parent in parents)), None)


def _read_label_map(path: Path) -> list[_Label]:
    """The background has index 0 wherever it is listed, and is black unless listed."""
    colours: dict[str, tuple[int, ...]] = {"background": (0, 0, 0)}
    with wrap_read_errors(path, "a label map"):
        for line in map(str.strip, read_text(path).splitlines()):
            if line and not line.startswith("#"):
                if not (match := _LABEL_LINE.fullmatch(line)):
                    raise ValueError(f"expected name:r,g,b; got {line!r}")
                colours[normalize_name(match[1])] = tuple(map(int, match.group(2, 3, 4)))
    return list(colours.items())
