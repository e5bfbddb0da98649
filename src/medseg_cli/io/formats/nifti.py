"""NIfTI-1, NIfTI-2 and Analyze 7.5, as single files or .hdr/.img pairs, through nibabel."""

import gzip
import io
import re
import zlib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from medseg_cli.core.image import Grid
from medseg_cli.core.patient import UNKNOWN_ORIENTATION
from medseg_cli.io.formats.header import (
    CORRUPT_HEADER,
    CORRUPT_PIXELS,
    ImageHeader,
    build_grid,
    get_millimetres_per_unit,
    get_stated_orientation,
    read_prefix,
)

SUFFIXES = (".nii", ".nii.gz", ".hdr", ".hdr.gz")
_RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
_REVERSE_AXES = np.ix_([2, 1, 0, 3], [2, 1, 0, 3])
_SCANNER_CODE = 1
_UNITS = {1: "m", 3: "um"}  # by the low three bits of xyzt_units; any other code is read as mm
_MAX_HEADER_BYTES = 540
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z"),
)


def read_header(path: Path) -> ImageHeader:
    """As in ITK, the grid is the sform, unless that is a non-scanner space and there is a qform."""
    header = _parse_header(path)
    grid, aligned_grid = _build_grids(header)
    channel_count = len(header.get_data_dtype().names or ()) or 1
    orientation = get_stated_orientation(grid) if "sform_code" in header else UNKNOWN_ORIENTATION
    return ImageHeader(grid, lambda: _read_voxels(path, header, grid), channel_count, {}, aligned_grid, orientation)


def get_data_file(path: Path) -> Path | None:
    """Return the .img file of a .hdr file."""
    return _find_pair_file(path, "hdr", "img")


def get_header_file(path: Path) -> Path | None:
    """Return the .hdr file of an .img file."""
    return _find_pair_file(path, "img", "hdr")


def encode_nifti(array: np.ndarray, grid: Grid, reference: Path | None = None) -> bytes:
    """Encode a .nii.gz file. If `reference` is a NIfTI file on `grid`, copy both its qform and its sform."""
    import nibabel

    image = nibabel.Nifti1Image(array.reshape(grid.shape).T, None, dtype=array.dtype)
    if (source_header := _read_reference_header(reference, grid)) is not None:
        for key in _GEOMETRY_FIELDS:
            image.header[key] = source_header[key]
    else:
        index_to_ras = _RAS_TO_LPS @ grid.index_to_world[_REVERSE_AXES]
        image.set_qform(index_to_ras, _SCANNER_CODE)
        image.set_sform(index_to_ras, _SCANNER_CODE)
        image.header.set_xyzt_units("mm" if grid.spacing_source else "unknown")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


def _find_pair_file(path: Path, extension: str, other_extension: str) -> Path | None:
    if not (match := re.fullmatch(rf"(.*)\.({extension})(\.gz)?", path.name, re.IGNORECASE)):
        return None
    name = f"{match[1]}.{other_extension.upper() if match[2].isupper() else other_extension}"
    return next(filter(Path.is_file, (path.with_name(name), path.with_name(f"{name}.gz"))), None)


def _read_reference_header(path: Path | None, grid: Grid) -> Any:
    if not (path and path.name.lower().endswith(SUFFIXES) and path.is_file()):
        return None
    header = _parse_header(path)
    file_grid = _build_grids(header)[0]
    is_same_grid = file_grid.shape == grid.shape and np.allclose(file_grid.index_to_world, grid.index_to_world, 0, 1e-3)
    return header if is_same_grid and "sform_code" in header else None


def _open_file(path: Path) -> AbstractContextManager[io.BufferedIOBase]:
    """Open by content: nibabel.load depends on the suffix's letter case, and files are often misnamed."""
    return gzip.open(path) if read_prefix(path, 2) == b"\x1f\x8b" else path.open("rb")


def _parse_header(path: Path) -> Any:
    import nibabel

    try:
        with _open_file(path) as file:
            block = file.read(_MAX_HEADER_BYTES)
    except EOFError, gzip.BadGzipFile, zlib.error:
        raise ValueError(CORRUPT_HEADER) from None
    for header_type in (nibabel.Nifti1Header, nibabel.Nifti2Header, nibabel.Spm2AnalyzeHeader):
        if header_type.may_contain_header(block):
            return header_type(block[: header_type.sizeof_hdr], check=False)
    raise ValueError(f"no NIfTI or Analyze signature: {CORRUPT_HEADER}")


def _build_grids(header: Any) -> tuple[Grid, Grid | None]:
    """Return the grid and, if that is the qform, the sform."""
    size, is_nifti = header.get_data_shape(), "sform_code" in header
    scale = get_millimetres_per_unit(_UNITS.get(int(header["xyzt_units"]) & 7, "mm")) if is_nifti else 1.0
    qform_code, sform_code = (int(header["qform_code"]), int(header["sform_code"])) if is_nifti else (0, 0)
    pixdim = np.abs(header["pixdim"][1:4])
    has_spacing = bool((pixdim[np.greater((*size, 1, 1)[:3], 1)] > 0).all())
    header = header.copy()
    header["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *np.where(pixdim > 0, pixdim, 1)]

    def convert_affine(index_to_ras: np.ndarray, has_unit: bool) -> Grid:
        matrix = (_RAS_TO_LPS @ index_to_ras)[:3] * (scale if has_unit else 1)
        axis_count = 3 if matrix[:, 2].any() or max(size[2:], default=1) > 1 else 2
        return build_grid(size, matrix[:, :axis_count], matrix[:, 3], "header" if has_unit else None)

    sform = convert_affine(header.get_sform(), True) if sform_code > 0 and header.get_sform()[:3, :3].any() else None
    if sform and (sform_code == _SCANNER_CODE or qform_code <= 0 or not has_spacing):
        return sform, None
    if qform_code > 0:
        qform = convert_affine(header.get_qform(), has_spacing)
        if sform and np.allclose(sform.index_to_world, qform.index_to_world, rtol=0, atol=1e-3):
            return sform, None
        return qform, sform
    if is_nifti:
        return convert_affine(_RAS_TO_LPS @ np.diag([*header["pixdim"][1:4], 1]), has_spacing), None
    return convert_affine(header.get_best_affine(), has_spacing), None


def _read_voxels(path: Path, header: Any, grid: Grid) -> np.ndarray:
    data_path = get_data_file(path)
    if not data_path and path.name.lower().endswith((".hdr", ".hdr.gz")):
        raise ValueError("the .img file is missing; put it in the directory of the .hdr file")
    voxels = np.empty(grid.shape, header.get_data_dtype())
    try:
        with _open_file(data_path or path) as file:
            file.seek(max(header.get_data_offset(), 0 if data_path else header.single_vox_offset))
            byte_count = sum(file.readinto(plane.reshape(-1).view(np.uint8).data) for plane in voxels)
            file.seek(0, io.SEEK_END)  # verifies the gzip checksum
    except EOFError, gzip.BadGzipFile, zlib.error:
        raise ValueError(CORRUPT_PIXELS) from None
    if byte_count < voxels.nbytes:
        raise ValueError(CORRUPT_PIXELS)
    if voxels.dtype.names:
        return voxels.view(np.uint8).reshape(*grid.shape, -1)
    slope, intercept = float(header["scl_slope"]), float(np.nan_to_num(header["scl_inter"]))
    if np.isfinite(slope) and slope and (slope, intercept) != (1, 0) and voxels.dtype.kind != "c":
        voxels = np.stack([(plane.astype(float) * slope + intercept).astype(np.float32) for plane in voxels])
    return voxels[..., None]
