"""MetaImage, through SimpleITK, which checks neither the data file's location nor the checksum of compressed data."""

import os
import re
import zlib
from pathlib import Path

import numpy as np

from medseg_cli.io.formats.header import (
    CORRUPT_HEADER,
    CORRUPT_PIXELS,
    ImageHeader,
    build_grid,
    get_stated_orientation,
    read_prefix,
    resolve_data_file,
)

SUFFIXES = (".mha", ".mhd")
_DATA_FILE_FIELD = re.compile(rb"(?:^|(?<=[\r\n]))[ \t]*ElementDataFile\s*[=:]+\s*([^\r\n]*)\r?\n?", re.IGNORECASE)
_COMPRESSED_FIELD = re.compile(rb"^[ \t]*CompressedData[ \t]*=[ \t]*[Tt1]", re.MULTILINE)
_OFFSET_FIELD = re.compile(rb"^[ \t]*HeaderSize[ \t]*=[ \t]*(\d+)", re.MULTILINE)
_SPACING_FIELD = re.compile(rb"^[ \t]*Element(Spacing|Size)\b", re.MULTILINE)
_MAX_HEADER_BYTES = 1 << 22
_CHUNK_BYTES = 1 << 16
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def read_header(path: Path) -> ImageHeader:
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    header_bytes, data_path = _read_header_bytes(path)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        raise ValueError(CORRUPT_HEADER) from None
    axes = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)) * reader.GetSpacing()
    spacing_source = "header" if _SPACING_FIELD.search(header_bytes) else None
    grid = build_grid(reader.GetSize(), axes, np.array(reader.GetOrigin()), spacing_source)

    def read_pixels() -> np.ndarray:
        try:
            if _COMPRESSED_FIELD.search(header_bytes):
                offset = int(match[1]) if (match := _OFFSET_FIELD.search(header_bytes)) else 0
                _verify_checksum(data_path or path, offset or (0 if data_path else len(header_bytes)))
            return SimpleITK.GetArrayFromImage(reader.Execute()).reshape(*grid.shape, -1)
        except RuntimeError, zlib.error:
            raise ValueError(CORRUPT_PIXELS) from None

    return ImageHeader(grid, read_pixels, reader.GetNumberOfComponents(), orientation=get_stated_orientation(grid))


def get_data_file(path: Path) -> Path | None:
    return _read_header_bytes(path)[1]


def _read_header_bytes(path: Path) -> tuple[bytes, Path | None]:
    """Return the header, which ends with the ElementDataFile field, and the detached data file, if any."""
    prefix = read_prefix(path, _MAX_HEADER_BYTES)
    if not (match := _DATA_FILE_FIELD.search(prefix)):
        raise ValueError(CORRUPT_HEADER)
    name = os.fsdecode(match[1].strip())
    return prefix[: match.end()], None if name.upper() == "LOCAL" else resolve_data_file(path, name)


def _verify_checksum(path: Path, offset: int) -> None:
    stream = zlib.decompressobj(_ZLIB_OR_GZIP)
    with path.open("rb") as file:
        file.seek(offset)
        while not stream.eof and (chunk := file.read(_CHUNK_BYTES)):
            stream.decompress(chunk)
    if not stream.eof:
        raise ValueError(CORRUPT_PIXELS)
