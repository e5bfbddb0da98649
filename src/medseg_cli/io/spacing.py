"""`--spacing`: one value for the images that store no spacing, or a table by case that overrides the files."""

import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.io import tables
from medseg_cli.io.cases import Source, normalize_stem
from medseg_cli.io.formats.header import get_millimetres_per_unit
from medseg_cli.io.formats.naming import parse_stem
from medseg_cli.io.images import read_volume_grid

Spacing = tuple[float, ...]  # millimetres along x, or along x, y(, z)

_CASE_TITLES = ("case", "stem", "image", "file", "filename", "file name", "name")
_SPACING_TITLE = re.compile(r"(?=.)(?:pixel )?(?:spacing|size)? ?(?P<axis>[xyz])?(?: spacing)?(?: ?mm)?")


@dataclass(frozen=True)
class SpacingOption:
    """One spacing for all cases, or one per normalised stem."""

    default: Spacing | None = None
    by_stem: Mapping[str, Spacing] = field(default_factory=dict)
    _unaffected_ids: set[str] = field(default_factory=set, compare=False, repr=False)

    def get_override(self, *stems: str) -> Spacing | None:
        """Return the spacing of the first of `stems` that is listed."""
        return next(filter(None, (self.by_stem.get(normalize_stem(stem)) for stem in stems)), None)

    def warn_unaffected(self, case_id: str) -> None:
        """Log, for the first such case only, that `default` does not apply to an image that stores a spacing."""
        if not self._unaffected_ids:
            logging.getLogger(__name__).warning(
                "--spacing %s is not applied to images that store a spacing, such as %s; "
                "list them in a table of case,spacing to override it",
                "x".join(f"{value:g}" for value in self.default or ()),
                case_id,
            )
        self._unaffected_ids.add(case_id)

    def assign_to_sources(self, sources: Iterable[Source]) -> list[Source]:
        """Return `sources` with their `spacing` set."""
        assigned = []
        for source in sources:
            override = self.get_override(source.stem)
            assigned.append(replace(source, spacing=override or self.default, overrides_spacing=bool(override)))
            with suppress(InputError):  # reported when the case is read
                if self.default and not self._unaffected_ids and read_volume_grid(source).spacing_source:
                    self.warn_unaffected(source.stem)
        return assigned


def parse_spacing(text: str) -> SpacingOption:
    """Parse `0.2`, `0.2x0.3` or `0.5x0.5x2`, or read the table at the path `text`."""
    cells = [cell.strip() for cell in text.lower().removesuffix("mm").split("x")]
    try:
        if all(map(tables.is_number, cells)):
            return SpacingOption(default=_parse_values(cells))
    except ValueError as error:
        raise UsageError(f"--spacing {text}: {error}") from None
    if not (path := Path(text)).is_file():
        raise UsageError(f"--spacing {text}: expected millimetres, such as 0.2 or 0.2x0.3, or a table of case,spacing")
    with wrap_read_errors(path, "a table of case,spacing"):
        return SpacingOption(by_stem=_parse_table(tables.read_table(path).rows))


def _parse_values(cells: Sequence[str]) -> Spacing:
    values = tuple(map(tables.parse_number, cells))
    if len(values) > 3 or not all(0 < value < math.inf for value in values):
        raise ValueError(f"expected 1 to 3 positive numbers of millimetres; got {' x '.join(cells)}")
    return values


def _parse_table(rows: list[list[str]]) -> dict[str, Spacing]:
    header_index, case_column, spacing_columns = _find_header(rows)
    titles = list(map(tables.normalize_title, rows[header_index]))
    unit_columns = [index for index, title in enumerate(titles) if title in ("unit", "units")]
    spacings: dict[str, Spacing] = {}
    for row in tables.drop_summary_rows(rows[header_index + 1 :]):
        if any(row[len(rows[header_index]) :]):
            raise ValueError(f"the row {','.join(row)!r} has more cells than the header; use decimal points")
        name, *cells = (tables.get_cell(row, column) for column in (case_column, *spacing_columns))
        if len(cells) == 3 and tables.is_missing(cells[2]):
            cells.pop()
        if not all(map(tables.is_missing, cells)):
            unit = next(filter(None, (tables.get_cell(row, column) for column in unit_columns)), "mm")
            spacing = tuple(value * get_millimetres_per_unit(unit) for value in _parse_values(cells))
            if spacings.setdefault(normalize_stem(parse_stem(name)), spacing) != spacing:
                raise ValueError(f"case {name!r} has two spacings; keep one")
    return spacings


def _find_header(rows: list[list[str]]) -> tuple[int, int, list[int]]:
    """Return the header's row index, the case column, and the spacing columns in x, y, z order."""
    for row_index, row in enumerate(rows):
        titles = [tables.normalize_title(cell) for cell in row]
        case_columns = [titles.index(title) for title in _CASE_TITLES if title in titles]
        axes = sorted(
            (match["axis"] or "", i) for i, title in enumerate(titles) if (match := _SPACING_TITLE.fullmatch(title))
        )
        if case_columns and [axis for axis, _ in axes] in ([""], ["x", "y"], ["x", "y", "z"]):
            return row_index, case_columns[0], [column for _, column in axes]
    raise ValueError("expected the columns case,spacing or case,x,y or case,x,y,z")
