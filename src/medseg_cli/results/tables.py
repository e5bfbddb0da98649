"""The files that cover all cases: their columns, and the rules by which medseg replaces them."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from medseg_cli.core import atomic
from medseg_cli.core.calibration import get_calibration
from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.image import Grid
from medseg_cli.core.result import Result
from medseg_cli.core.review import CaseSummary
from medseg_cli.history.archive import archive_file, hash_bytes, hash_file
from medseg_cli.history.repository import Repository
from medseg_cli.io import masks
from medseg_cli.measurements.regions import measure_regions
from medseg_cli.results.manifest import ChecksumManifest
from medseg_cli.results.records import RegionRow

SUMMARY_COLUMNS = (
    *("case", "status", "confidence", "turn_degrees", "scale", "mirrored", "inverted", "message"),
    *("review_state", "source", "patient_side"),
)
REGION_COLUMNS = {
    ndim: ("id", "name", "unit", size, "length", *centroid, "confidence", "truncated", "calibration")
    for ndim, size in ((2, "area"), (3, "volume"))
    for centroid in [("centroid_x", "centroid_y", "centroid_z")[:ndim]]
}
# Patterns that identify a file as medseg's, even after a user has modified it.
_SIGNATURES = {
    "summary.csv": rb"\A(?=.*\bcase\b)(?=.*\bstatus\b)(?=.*\b(turn_degrees|review_state)\b)",
    "measurements.csv": rb"\A(?=.*\bcase\b)(?=.*\bunit\b)(?=.*\bcentroid_x\b)",
    "measured.csv": rb"\A(?=.*\bcase\b)(?=.*\bstatus\b)(?=.*\bunit\b)",
    "report.html": rb"<title>medseg ",
}


def build_region_rows(result: Result, grid: Grid) -> tuple[RegionRow, ...]:
    regions = measure_regions(result.labels, grid, result.structure_confidence) if result.labels else ()
    return tuple(
        (int(region.id), region.name, region.unit, *map(_round_number, numbers), is_truncated, get_calibration(grid))
        for region in regions
        for numbers in [(region.size, region.length, *region.centroid, region.confidence)]
        for is_truncated in [int(region.id in result.truncated_ids)]
    )


def write_names(directory: Path, names: dict[int, str]) -> None:
    """A user's additions to `names.csv` stay for as long as it gives the ids in `names` the same meaning."""
    name = f"labels/{masks.NAMES_FILE}"
    if (checksum := hash_file(directory / name)) and not is_own_content(directory, name, checksum):
        with suppress(InputError):
            if {(str(label), text) for label, text in names.items()} <= masks.read_names(directory / name).items():
                return
    write_shared_file(directory, name, masks.format_names(names).encode(), is_recognized=True)


def write_shared_file(directory: Path, name: str, data: bytes, *, is_recognized: bool) -> None:
    """A user's version of the file is archived first if it `is_recognized` as derived from medseg's, else kept."""
    checksum, new_checksum = hash_file(directory / name), hash_bytes(data)
    if checksum not in (None, new_checksum) and not is_own_content(directory, name, checksum):
        if not is_recognized:
            message = "%s: not updated, because medseg did not write this content; move it"
            return logging.getLogger(__name__).warning(message, directory / name)
        archive_file(directory, name)
    Repository(directory).mark_written(name, new_checksum)
    if checksum != new_checksum:
        atomic.write_bytes(directory / name, data)


def is_own_content(directory: Path, name: str, checksum: str) -> bool:
    """Whether medseg wrote this content at any time. Versions 1 and 2 recorded only the last."""
    if Repository(directory).has_written(name, checksum):
        return True
    return checksum in ChecksumManifest(directory, name).read_checksums().get(name, ())


def check_tables_replaceable(
    directory: Path, names: Iterable[str] = ("summary.csv", "measurements.csv", "report.html")
) -> None:
    for name in names:
        if (directory / name).exists() and not has_signature(directory, name):
            raise UsageError(f"{directory / name}: medseg did not write it; move it, or choose another output")


def has_signature(directory: Path, name: str) -> bool:
    if not (directory / name).is_file():
        return False
    with (directory / name).open("rb") as file:
        start = file.read(1 << 16).replace(b"\0", b"")  # the ASCII signatures then match UTF-16 too
    return not start or bool(re.search(_SIGNATURES[name], start))


def build_summary_row(summary: CaseSummary) -> tuple[object, ...]:
    pose_cells: tuple[float | None, ...] = (None,) * 4
    if pose := summary.pose:
        rotation, scale = _round_number(pose.rotation_degrees, 1), _round_number(pose.scale, 3)
        pose_cells = rotation, scale, int(pose.mirrored), int(pose.inverted)
    confidence = _round_number(summary.confidence)
    file_name = Path(summary.source).name
    return (
        summary.case,
        summary.status,
        confidence,
        *pose_cells,
        summary.message,
        summary.review_state,
        file_name,
        summary.patient_side,
    )


def _round_number(value: float | None, digits: int = 4) -> float | None:
    return None if value is None else round(float(value), digits) + 0.0  # adding 0.0 converts -0.0
