"""Landmark tables: x, y in pixels, or x, y(, z) in millimetres. Includes ImageJ, Slicer, napari and elastix tables."""

import logging
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from medseg_cli.core import affine
from medseg_cli.core.annotation import Annotation, Landmarks
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import MAX_LANDMARKS, wrap_read_errors
from medseg_cli.io import tables
from medseg_cli.io.formats import exif, point_units
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.formats.header import get_millimetres_per_unit

Rows = list[list[str]]

# Coordinate column titles in x, y, z order, the signs that convert them to LPS, and whether they are array indices.
_AXIS_TITLES = (
    (("x", "y", "z"), (1, 1, 1), False),
    (("l", "p", "s"), (1, 1, 1), False),
    (("r", "a", "s"), (-1, -1, 1), False),
    (("i", "j", "k"), (1, 1, 1), True),
    (("axis 2", "axis 1", "axis 0"), (1, 1, 1), True),
    (("x", "y"), (1, 1), False),
    (("column", "row"), (1, 1), True),
    (("col", "row"), (1, 1), True),
    (("axis 1", "axis 0"), (1, 1), True),
)
_INDEX_UNITS = ("px", "pixel", "pixels", "vox", "voxel", "voxels")
_UNIT = re.compile("|".join((*_INDEX_UNITS, r"[mcuµμn]?m|(?:milli|centi|micro)?met(?:er|re)s?|microns?|inch(?:es)?")))
_AXIS_TITLE = re.compile(
    r"(?:(?:pos|position|coord|coordinate) )?(?P<axis>.*?)(?: (?:pos|position|coord|coordinate))?"
    rf"(?: (?:in )?(?P<unit>{_UNIT.pattern}))?"
)
_NAME_TITLES = ("name", "label", "landmark", "point", "id")  # in order of precedence
_NAME_WORD = re.compile(r"name|label|landmark|point|marker|fiducial|\bid\b")
_NON_NAME_WORD = re.compile(r"file|image|path|case|patient|subject|user|author|note|comment|desc|remark|unit|date|type")
_INDEX_TITLE = re.compile(r"|index|unnamed \d+|n|no|nr|num|number")
_IMAGEJ_LABEL = re.compile(r".+?\.(?:tiff?|png|jpe?g|bmp|gif|dcm)(?::(.*))?", re.IGNORECASE)  # image title, ROI name
_MAX_EXTRA_ROWS = 100  # titles, header and totals
_MAX_WORLD_MILLIMETRES = 3000
_MAX_UNKNOWN_SIDE = 20_000


@dataclass(frozen=True)
class PointTable:
    """`coordinates` are in x, y(, z) order: array indices if `are_indices`, else LPS millimetres.

    2D millimetres are measured from the first pixel, unless they are elastix's physical points.
    """

    names: list[str]
    coordinates: np.ndarray
    are_indices: bool
    dialect: Literal["", "elastix", "imagej"] = ""  # ImageJ's table is in the image's unit, which it does not state


@dataclass(frozen=True)
class _Header:
    row_index: int
    columns: list[int]  # of the coordinates
    units: list[str | None]
    signs: tuple[int, ...]
    are_indices: bool  # by the titles of the axes alone


def read_points(path: Path, geometry: ImageGeometry) -> Annotation:
    table, grid = read_point_table(path, geometry.grid), geometry.grid
    coordinates, axis_count = table.coordinates, table.coordinates.shape[1]
    if table.dialect == "imagej" and geometry.source and exif.read_orientation(geometry.source.path) != 1:
        raise ValueError(
            "the image has an EXIF orientation, which ImageJ ignores; save the points as ROIs, "
            "or title the columns x,y if they refer to the image as it is displayed"
        )
    if grid.ndim == 2 and axis_count == 3:
        is_in_pixels = table.are_indices or not geometry.volume_grid.spacing_source
        if is_in_pixels and not np.nan_to_num(coordinates[:, 2]).any():
            coordinates = coordinates[:, :2]
        elif table.are_indices:
            raise ValueError("points have 3 indices, but the image has 2 axes")
    elif grid.ndim == 3 and axis_count == 3 and table.are_indices:
        coordinates = geometry.to_lps(coordinates[:, ::-1])
    elif grid.ndim == 2 and table.dialect == "imagej" and geometry.imagej_spacing:
        remedy = "add the unit to the titles, as in `X (px)` or `X (mm)`"
        coordinates = point_units.select_pixel_coordinates(
            coordinates, coordinates / geometry.imagej_spacing, geometry, remedy
        )
    elif grid.ndim == 2 and not table.are_indices and table.dialect != "elastix":
        coordinates = point_units.convert_to_pixels(coordinates, geometry)
        if grid.spacing_source and geometry.calibrated_volume_grid:
            message = "%s: the coordinates are read as lengths at the detector, before the magnification is corrected"
            logging.getLogger(__name__).warning(message, path)
    elif grid.ndim == 2 and not table.are_indices:
        plane_z = geometry.volume_grid.index_to_world[0, 3]
        coordinates = np.column_stack([coordinates, np.full(len(coordinates), plane_z)])
    return Annotation(landmarks=geometry.build_landmarks(table.names, coordinates.tolist()))


def read_point_table(path: Path, grid: Grid | None = None) -> PointTable:
    """The image's `grid` resolves a running number in a table without a header, and some thousands separators."""
    table = tables.read_table(path, MAX_LANDMARKS + _MAX_EXTRA_ROWS)
    max_index = 2 * max(grid.shape) if grid else _MAX_UNKNOWN_SIDE
    if _is_elastix_table(table.rows):
        return _parse_elastix_table(table.rows)
    if header := _find_header(table.rows):
        return _parse_titled_table(table, header, max_index)
    return _parse_untitled_table(table, grid.ndim if grid else None, max_index)


def is_point_table(path: Path) -> bool:
    """Return whether a text file holds points, valid or not, rather than notes."""
    try:
        with wrap_read_errors(path, "a table"):
            rows = tables.read_table(path, MAX_LANDMARKS + _MAX_EXTRA_ROWS).rows
    except InputError:
        return False
    counts = [(sum(map(tables.is_number, row)), sum(map(bool, row))) for row in rows]
    is_numeric = all(2 <= number_count <= 4 and cell_count <= number_count + 1 for number_count, cell_count in counts)
    return bool(rows) and (is_numeric or _is_elastix_table(rows) or bool(_find_header(rows)))


def format_landmarks(landmarks: Landmarks, grid: Grid, confidence: ArrayLike | None = None) -> str:
    """Format a table of name, coordinates and, if given, one `confidence` per point. NaN is left blank."""
    points = affine.transform_points(grid.index_to_world, landmarks.points) if grid.ndim == 3 else landmarks.points
    header, values = ["name", *"xyz"[: grid.ndim]], points[:, ::-1].astype(float)
    if confidence is not None:
        header, values = [*header, "confidence"], np.column_stack([values, confidence])
    rows = zip(landmarks.names, (values.round(4) + 0.0).tolist(), strict=True)
    return tables.format_table(header, ((name, *row) for name, row in rows))


def _is_elastix_table(rows: Rows) -> bool:
    """An elastix point file starts with `index` or `point`, which may be omitted, and then the point count."""
    words = [cell.lower() for row in rows[:2] for cell in row if cell]
    if len(words) == 2 and words[0] in ("index", "point"):
        return words[1].isdecimal()
    return len(rows) > 1 and rows[0] == [str(len(rows) - 1)] and all(map(tables.is_number, filter(None, rows[1])))


def _parse_elastix_table(rows: Rows) -> PointTable:
    keyword = rows[0][0].lower()
    (count, *_), *body = rows if keyword.isdecimal() else rows[1:]
    coordinates = [[tables.parse_number(cell) for cell in row if cell] for row in body]
    if len(coordinates) != int(count) or {len(point) for point in coordinates} not in ({2}, {3}):
        raise ValueError(f"expected {count} lines of x y or x y z; got {len(coordinates)} lines")
    if keyword.isdecimal() and len(coordinates[0]) == 3:
        raise ValueError("the coordinates may be indices or millimetres; add a first line `index` or `point`")
    return PointTable([""] * len(coordinates), np.array(coordinates), keyword != "point", "elastix")


def _find_header(rows: Rows) -> _Header | None:
    for row_index, row in enumerate(rows[:_MAX_EXTRA_ROWS]):
        matches = [match for cell in row if (match := _AXIS_TITLE.fullmatch(tables.normalize_title(cell)))]
        titles = [match["axis"] for match in matches]
        for axes, signs, are_indices in _AXIS_TITLES:
            if set(axes) <= set(titles):
                if duplicate := next((axis for axis in axes if titles.count(axis) > 1), None):
                    raise ValueError(f"two columns are called {duplicate!r}; keep one")
                columns = [titles.index(axis) for axis in axes]
                return _Header(row_index, columns, [matches[column]["unit"] for column in columns], signs, are_indices)
    return None


def _parse_units(header: _Header, titles: list[str], rows: Rows) -> list[str | None]:
    """Return each axis's unit: that in its title, else in another axis's title, else in a column `unit`."""
    unit_columns = [index for index, title in enumerate(titles) if tables.normalize_title(title) in ("unit", "units")]
    cells = (cell.lower() for index in unit_columns for cell in tables.get_column(rows, index))
    cell_units = set(filter(_UNIT.fullmatch, cells))
    if len(cell_units) > 1:
        raise ValueError(f"the rows are in {' and '.join(sorted(cell_units))}; give all in one unit")
    default_unit = next(filter(None, (*header.units, *cell_units)), None)
    return [unit or default_unit for unit in header.units]


def _parse_titled_table(table: tables.Table, header: _Header, max_index: int) -> PointTable:
    titles, columns = table.rows[header.row_index], header.columns
    rows = _select_data_rows([row for row in table.rows[header.row_index + 1 :] if row != titles])
    if long_row := next((row for row in rows if any(row[len(titles) :])), None):
        raise ValueError(f"the row {','.join(long_row)!r} has more cells than the header; use decimal points")
    units = _parse_units(header, titles, rows)
    length_units = [unit for unit in units if unit and unit not in _INDEX_UNITS]
    if length_units and (header.are_indices or len(length_units) < len(units)):
        raise ValueError(f"indices are in {length_units[0]}; give them in pixels, or call the columns x,y(,z)")
    are_indices = not length_units and (header.are_indices or any(units) or len(columns) == 2)
    scale = np.multiply(header.signs, list(map(get_millimetres_per_unit, length_units)) or 1)
    max_magnitude = max_index if are_indices else _MAX_WORLD_MILLIMETRES / abs(scale[0])
    coordinates = _parse_coordinates(table, rows, columns, max_magnitude) * scale
    cells_by_title = {
        tables.normalize_title(cell): tables.get_column(rows, index)
        for index, cell in reversed(list(enumerate(titles)))
        if index not in columns and any(tables.get_column(rows, index))
    }
    if "defined" in cells_by_title:  # Slicer's control point table
        coordinates[[cell.lower() in ("0", "false") for cell in cells_by_title.pop("defined")]] = np.nan
    # ImageJ's row numbers are optional, but it has no column `name`.
    is_imagej = [titles[column] for column in columns] == ["X", "Y"] and not any(units) and "name" not in cells_by_title
    names = _select_names(cells_by_title, len(rows))
    return _drop_unnamed_non_points(PointTable(names, coordinates, are_indices, "imagej" if is_imagej else ""))


def _parse_untitled_table(table: tables.Table, ndim: int | None, max_index: int) -> PointTable:
    """Parse rows of coordinates, with an optional running number before them and an optional name."""
    number_counts = [sum(map(tables.is_number, row)) for row in table.rows]
    start = next((index for index, count in enumerate(number_counts) if count >= 2), None)
    if start is None:
        raise ValueError("the table has no points; give the columns name,x,y or name,x,y,z")
    first_row = table.rows[start]
    while start and len(previous := table.rows[start - 1]) == len(first_row) and _is_missing_point(previous, first_row):
        start -= 1
    if start and _is_header(table.rows[start - 1], first_row):
        titles = ",".join(table.rows[start - 1])
        raise ValueError(f"the columns {titles!r} are unknown; call them name,x,y or name,x,y,z")
    rows = _select_data_rows(table.rows[start:])
    columns = [index for index, cell in enumerate(first_row) if tables.is_number(cell)]
    text_columns = [index for index, cell in enumerate(first_row) if cell and index not in columns]
    names = tables.get_column(rows, text_columns[0]) if text_columns else [""] * len(rows)
    if len(columns) > (ndim or 2) and _is_running_number(numbers := tables.get_column(rows, columns[0])):
        names, columns = names if text_columns else numbers, columns[1:]
    is_data_frame = [cell for cell in first_row if cell] == [str(index) for index in range(sum(map(bool, first_row)))]
    is_ragged = any(any(row[len(first_row) :]) for row in rows)
    if len(columns) not in ((ndim,) if ndim else (2, 3)) or is_ragged or is_data_frame:
        raise ValueError(f"it is unclear which of {','.join(first_row)!r} are coordinates; add a header like name,x,y")
    are_indices = len(columns) == 2
    coordinates = _parse_coordinates(table, rows, columns, max_index if are_indices else _MAX_WORLD_MILLIMETRES)
    return _drop_unnamed_non_points(PointTable(names, coordinates, are_indices))


def _is_header(row: list[str], data_row: list[str]) -> bool:
    """Return whether `row` has a title over every number of `data_row`, ignoring an untitled index column."""
    return all(tables.get_cell(row, i) for i, cell in enumerate(data_row) if i and tables.is_number(cell))


def _is_missing_point(row: list[str], data_row: list[str]) -> bool:
    """Return whether `row` spells out missing values where `data_row` has numbers. Blank cells may pad a title."""
    cells = [cell for cell, example in zip(row, data_row, strict=True) if tables.is_number(example)]
    return all(cell and tables.is_missing(cell) for cell in cells)


def _select_data_rows(rows: Rows) -> Rows:
    """Remove comments, which are single cells of text, and summary rows."""
    rows = tables.drop_summary_rows([row for row in rows if len(row) > 1 or tables.is_number(row[0])])
    if not rows:
        raise ValueError("the table has no points")
    return rows


def _parse_coordinates(table: tables.Table, rows: Rows, columns: list[int], max_magnitude: float) -> np.ndarray:
    if short_row := next((row for row in rows if len(row) <= max(columns)), None):
        raise ValueError(f"the row {','.join(short_row)!r} is too short")
    coordinates = table.parse_numbers([[row[column] for column in columns] for row in rows], max_magnitude)
    for row, point in zip(rows, coordinates, strict=True):
        if 0 < sum(map(math.isnan, point)) < len(columns):
            raise ValueError(f"the row {','.join(row)!r} lacks a coordinate; give all or none")
    return np.array(coordinates)


def _select_names(cells_by_title: dict[str, list[str]], row_count: int) -> list[str]:
    """Return the point names from the columns other than coordinates. Blank names mean that row order identifies."""
    if (labels := cells_by_title.get("label")) and all(matches := list(map(_IMAGEJ_LABEL.fullmatch, labels))):
        cells_by_title["label"] = [match[1] or "" for match in matches if match]
    if "name" in cells_by_title:
        return cells_by_title["name"]
    candidates = {
        title: cells
        for title, cells in cells_by_title.items()
        if not _NON_NAME_WORD.search(title) and any(cells) and (len(set(cells)) > 1 or row_count == 1)
    }
    text_titles = [title for title, cells in candidates.items() if not all(map(tables.is_number, filter(None, cells)))]
    for titles in (
        [title for title in _NAME_TITLES if title in text_titles and title != "id"][:1],
        [title for title in text_titles if _NAME_WORD.search(title) and title != "id"],
        [title for title in text_titles if title == "id"],
        [title for title in text_titles if len(set(candidates[title])) == row_count],
        [title for title in _NAME_TITLES if title in candidates][:1],
        [title for title in candidates if _NAME_WORD.search(title)],
    ):
        if len(titles) > 1:
            raise ValueError(f"both {titles[-1]!r} and {titles[-2]!r} may hold the point names; call one of them name")
        if titles:
            return candidates[titles[0]]
    for title, cells in candidates.items():
        if _INDEX_TITLE.fullmatch(title) and all(map(str.isdecimal, cells)) and not _is_running_number(cells):
            offset = int("0" in cells)  # a sorted or filtered data frame keeps its original row numbers
            return [f"point {int(cell) + offset}" for cell in cells]
    return [""] * row_count


def _is_running_number(cells: list[str]) -> bool:
    return all(cell.isdecimal() and int(cell) == int(cells[0]) + index for index, cell in enumerate(cells))


def _drop_unnamed_non_points(table: PointTable) -> PointTable:
    """Among named points, remove an unnamed first row without values and an unnamed last row of column sums."""
    names, coordinates = table.names, table.coordinates
    if len(names) > 2 and all(names[1:-1]):
        if not names[0] and np.isnan(coordinates[0]).all():
            names, coordinates = names[1:], coordinates[1:]
        if not names[-1] and np.allclose(coordinates[-1], np.nansum(coordinates[:-1], axis=0), atol=0.5):
            names, coordinates = names[:-1], coordinates[:-1]
    return replace(table, names=names, coordinates=coordinates)
