"""NRRD, read through pynrrd. The writer is separate because pynrrd cannot encode non-ASCII segment names."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from medseg_cli.core.image import Grid
from medseg_cli.core.patient import UNKNOWN_ORIENTATION, PatientOrientation
from medseg_cli.io.formats.header import (
    CORRUPT_HEADER,
    CORRUPT_PIXELS,
    ImageHeader,
    build_grid,
    get_millimetres_per_unit,
    get_stated_orientation,
    resolve_data_file,
)

SUFFIXES = (".nrrd", ".nhdr")
ORIENTATION_KEY = "medseg_orientation"  # its value is a `PatientOrientation` as JSON
SPACING_SOURCE_KEY = "medseg_spacing_source"
_LPS_SIGNS = {
    **dict.fromkeys(("left-posterior-superior", "lps", "lpst"), (1, 1, 1)),
    **dict.fromkeys(("right-anterior-superior", "ras", "rast"), (-1, -1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las", "last"), (1, -1, 1)),
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_ENCODINGS = ("raw", "txt", "text", "ascii", "gz", "gzip", "bz2", "bzip2")
_PIXEL_UNITS = {"px", "pixel", "pixels"}
_KEY_VALUE_PAIR = re.compile(r"(?!#|content: )(.*?):=(.*)")
_VECTOR_FIELDS = ("space", "measurement")
_VECTOR = re.compile(r"\([^()]*\)")
_MAX_LINE_BYTES = 1 << 20


def read_header(path: Path) -> ImageHeader:
    fields, metadata, data_offset = _parse_header(path)
    if fields["encoding"] not in _ENCODINGS:
        raise ValueError(f"encoding {fields['encoding']!r} is not supported; save the file as raw or gzip")
    if "space directions" in fields:
        is_spatial = np.isfinite(np.array(fields["space directions"], float)).all(axis=1)
    else:
        is_spatial = np.isin(fields.get("kinds", ["domain"] * len(fields["sizes"])), _SPATIAL_KINDS)
    grid = _build_grid(fields, is_spatial, metadata.get(SPACING_SOURCE_KEY, "header"))
    channel_axes = np.flatnonzero(~is_spatial).tolist()
    if "time" in fields.get("kinds", ()) and fields["sizes"][fields["kinds"].index("time")] > 1:
        raise ValueError("the image has a time axis; save one volume per file")

    def read_pixels() -> np.ndarray:
        import nrrd

        try:
            # pynrrd accepts bytes after raw data, as the format requires, only from a buffer.
            data_path = _get_data_file(path, fields)
            buffer = io.BytesIO((data_path or path).read_bytes())
            buffer.seek(0 if data_path else data_offset)
            array = nrrd.read_data(fields | dict.fromkeys(("datafile", "data file")), buffer)
        except nrrd.NRRDError, zlib.error, EOFError, ValueError:
            raise ValueError(CORRUPT_PIXELS) from None
        return np.moveaxis(array, channel_axes, range(len(channel_axes))).T.reshape(*grid.shape, -1)

    orientation = get_stated_orientation(grid) if _get_space(fields) in _LPS_SIGNS else UNKNOWN_ORIENTATION
    if ORIENTATION_KEY in metadata:
        orientation = msgspec.json.decode(metadata[ORIENTATION_KEY], type=PatientOrientation)
    return ImageHeader(grid, read_pixels, int(fields["sizes"][channel_axes].prod()), metadata, orientation=orientation)


def get_data_file(path: Path) -> Path | None:
    return _get_data_file(path, _parse_header(path)[0])


def encode_nrrd(array: np.ndarray, grid: Grid, metadata: Mapping[str, str]) -> bytes:
    """Encode a gzip NRRD file. If `array` has a fourth axis, that is a list of layers, as in Slicer."""
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(*grid.shape, -1)
    layer_axis_count = int(array.shape[-1] > 1)
    *directions, origin = (
        f"({','.join(map(repr, column))})" for column in grid.index_to_world[2::-1, [2, 1, 0, 3]].T.tolist()
    )
    fields = {
        "type": {"float32": "float", "float64": "double"}.get(array.dtype.name, array.dtype.name),
        "dimension": 3 + layer_axis_count,
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, [array.shape[-1]] * layer_axis_count + [*grid.shape[::-1]])),
        "space directions": " ".join(["none"] * layer_axis_count + directions),
        "kinds": " ".join(["list"] * layer_axis_count + ["domain"] * 3),
        "endian": "little",
        "encoding": "gzip",
        "space origin": origin,
    } | ({} if grid.spacing_source else {"space units": '"px" "px" "px"'})
    lines = ["NRRD0004", *(f"{key}: {value}" for key, value in fields.items())]
    lines += [f"{key}:={value.replace('\\', '\\\\').replace('\n', '\\n')}" for key, value in metadata.items()]
    return "\n".join([*lines, "", ""]).encode() + gzip.compress(array.data, compresslevel=1, mtime=0)


def _parse_header(path: Path) -> tuple[dict[str, Any], dict[str, str], int]:
    """Return the fields, the key/value pairs and the offset of attached data.

    pynrrd is given only the fields, since it takes pairs for fields and splits vectors at spaces.
    """
    import nrrd

    with path.open("rb") as file:
        lines, metadata = [], {}
        for line in _iter_header_lines(file):
            if pair := _KEY_VALUE_PAIR.match(line):
                metadata[pair[1].strip()] = _unescape_value(pair[2].strip())
            else:
                lines.append(_VECTOR.sub(_normalize_vector, line) if line.startswith(_VECTOR_FIELDS) else line)
        try:
            fields = nrrd.read_header(lines)
        except nrrd.NRRDError, StopIteration, ValueError:
            raise ValueError(CORRUPT_HEADER) from None
        if not {"sizes", "type", "encoding"} <= fields.keys():
            raise ValueError(CORRUPT_HEADER)
        fields["encoding"] = fields["encoding"].lower()
        _get_data_file(path, fields)
        return fields, metadata, file.tell()


def _iter_header_lines(file: BinaryIO) -> Iterator[str]:
    if not (magic := file.readline(_MAX_LINE_BYTES)).startswith(b"NRRD"):
        raise ValueError(CORRUPT_HEADER)
    yield magic.decode(errors="replace")
    while line := file.readline(_MAX_LINE_BYTES).decode(errors="replace").rstrip():
        yield line
        if re.match(r"data ?file: *LIST", line):  # the remaining lines are file names
            return


def _normalize_vector(match: re.Match[str]) -> str:
    return f"{''.join(match[0].split())} "


def _get_space(fields: Mapping[str, Any]) -> str:
    return fields.get("space", "").lower().replace(" ", "-").removesuffix("-time")


def _get_data_file(path: Path, fields: Mapping[str, Any]) -> Path | None:
    name = fields.get("datafile", fields.get("data file"))
    return None if name is None else resolve_data_file(path, name)


def _build_grid(fields: Mapping[str, Any], is_spatial: np.ndarray, spacing_source: str) -> Grid:
    size = tuple(fields["sizes"][is_spatial].tolist())
    if "space directions" in fields:
        axes = np.array(fields["space directions"], float)[is_spatial].T[:3]
        origin = np.nan_to_num(fields.get("space origin", np.zeros(len(axes))))[:3]
        units = fields.get("space units", [""] * 3)[: len(axes)]
    else:
        spacing = np.array(fields.get("spacings", np.full(len(is_spatial), np.nan)))[is_spatial][:3]
        if not np.isfinite(spacing[np.greater(size[:3], 1)]).all():
            return build_grid(size, np.eye(3), np.zeros(3), None)
        axes, origin = np.diag(np.nan_to_num(spacing, nan=1)), np.zeros(len(spacing))
        units = np.array(fields.get("units", [""] * len(is_spatial)))[is_spatial][:3].tolist()
    is_in_pixels = not _PIXEL_UNITS.isdisjoint(units)
    scale = np.array([1 if is_in_pixels else get_millimetres_per_unit(unit or "mm") for unit in units])
    scale = scale * _LPS_SIGNS.get(_get_space(fields), (1, 1, 1))[: len(axes)]
    return build_grid(size, axes * scale[:, None], origin * scale, None if is_in_pixels else spacing_source)


def _unescape_value(value: str) -> str:
    return re.sub(r"\\([n\\])", lambda match: "\n" if match[1] == "n" else "\\", value)
