"""Delimited text tables: writing CSV, and reading the dialects that spreadsheets and data frames produce."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from medseg_cli.core import atomic
from medseg_cli.core.limits import read_text, wrap_read_errors

_DELIMITERS = "\t;,| "  # in order of precedence
_SAMPLE_CHARACTERS = 1 << 14
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")  # what a spreadsheet would evaluate, after any escaping quotes
_NUMBER_FORMATS = {  # by decimal separator
    separator: re.compile(
        rf"[+\-\u2212]?((\d+|[1-9]\d{{0,2}}([{grouping}' \xa0\u202f\u2019]\d{{3}})+)"
        rf"([{separator}]\d*)?|[{separator}]\d+)([eE][+-]?\d+)?"
    )
    for separator, grouping in (".,", ",.")
}
_UNSPLIT_NUMBERS = re.compile(r"[\d.,+-]+([\t;| ]+[\d.,+-]+)+")
_MISSING_VALUES = {"", "-", "na", "n/a", "nan", "<na>", "#n/a", "null", "none"}
_TOTAL_LABEL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
_STATISTIC_LABEL = re.compile(r"(sd|std|min|max|median|count):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """The non-empty rows of a file, with whitespace stripped from the cells."""

    rows: list[list[str]]
    delimiter: str

    def parse_numbers(self, rows: Sequence[Sequence[str]], max_magnitude: float) -> list[list[float]]:
        """Parse cells that share one number format. Raise ValueError if that leaves a cell such as 1,854 ambiguous.

        A separator groups thousands only if the result is at most `max_magnitude`.
        """
        interpretations = [{cell: _list_interpretations(cell, max_magnitude) for cell in row} for row in rows]
        separators = {next(iter(values)) for row in interpretations for values in row.values() if len(values) == 1}

        def select_interpretation(cell: str, values: dict[str, float]) -> float:
            if len(set(values.values())) <= 1:
                return next(iter(values.values()), math.nan)
            if len(separators) == 1:
                return values[next(iter(separators))]
            if self.delimiter == "," and "." in cell:
                return values["."]
            low, high = sorted(values.values(), key=abs)
            raise ValueError(
                f"{cell!r} is ambiguous: it may be {low:g} or {high:g}; "
                "save the table as comma-separated values with decimal points and no thousands separators"
            )

        return [
            [select_interpretation(cell, values[cell]) for cell in row]
            for row, values in zip(rows, interpretations, strict=True)
        ]


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return format_rows([header, *rows])


def format_rows(rows: Iterable[Sequence[object]]) -> str:
    """None and NaN are blank. Text that resembles a formula is escaped by a leading quote, which reading removes."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    atomic.write_text(path, format_table(header, rows))


def read_table(path: Path, max_row_count: int | None = None, *, is_key: Callable[[str], bool] | None = None) -> Table:
    """Read a table with any of the supported delimiters. Raise ValueError as soon as it exceeds `max_row_count`.

    The delimiter is the one that isolates the most numbers or, in a table of text, the most cells that pass `is_key`.
    """
    text = read_text(path)
    sample = text[:_SAMPLE_CHARACTERS]
    delimiter = max(
        _DELIMITERS, key=lambda item: _count_keys(text, item, is_key) if is_key else _score_delimiter(sample, item)
    )
    rows = list(itertools.islice(_iter_rows(text, delimiter), max_row_count and max_row_count + 1))
    if max_row_count and len(rows) > max_row_count:
        raise ValueError(f"the row count is over the limit of {max_row_count:,}")
    return Table([[unescape_cell(cell) for cell in row] for row in rows], delimiter)


def read_rows(path: Path) -> list[list[str]]:
    with wrap_read_errors(path, "a table"):
        return read_table(path).rows


def normalize_title(cell: str) -> str:
    """Return a column title in lower case, with its words separated by single spaces."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()))


def get_cell(row: Sequence[str], index: int) -> str:
    return row[index] if index < len(row) else ""


def get_column(rows: Iterable[Sequence[str]], index: int) -> list[str]:
    return [get_cell(row, index) for row in rows]


def drop_summary_rows(rows: list[list[str]]) -> list[list[str]]:
    """Remove a trailing block of totals or statistics, as added by a spreadsheet or by ImageJ's Summarize."""
    start = len(rows)
    while start > 1 and any(
        _TOTAL_LABEL.fullmatch(cell) or _STATISTIC_LABEL.fullmatch(cell) for cell in rows[start - 1]
    ):
        start -= 1
    has_total = any(_TOTAL_LABEL.fullmatch(cell) for row in rows[start:] for cell in row)
    return rows[:start] if has_total else rows


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_FORMATS.values())


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING_VALUES


def parse_number(cell: str) -> float:
    """Parse a number in which a single point or comma is the decimal separator. A missing value is NaN."""
    return next(iter(_list_interpretations(cell, 0).values()), math.nan)


def _list_interpretations(cell: str, max_magnitude: float) -> dict[str, float]:
    """Return the value of `cell` under each possible decimal separator. Empty for a missing value."""
    values = {
        separator: float(re.sub(rf"[^\deE+\-{separator}]", "", cell.replace("\u2212", "-")).replace(",", "."))
        for separator, pattern in _NUMBER_FORMATS.items()
        if pattern.fullmatch(cell)
    }
    if not values and not is_missing(cell):
        raise ValueError(f"{cell!r} is not a number; write it like 1234.5")
    smallest = min(map(abs, values.values()), default=0)
    return {separator: value for separator, value in values.items() if abs(value) <= max(smallest, max_magnitude)}


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None or value != value else value


def unescape_cell(cell: str) -> str:
    """Remove the quote that `format_table` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _iter_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    lines = (match[0] for match in re.finditer(r"[^\n]+\n?|\n", text))
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return (cells for row in rows if any(cells := [cell.strip() for cell in row]))


def _count_keys(text: str, delimiter: str, is_key: Callable[[str], bool]) -> tuple[float, float]:
    """Count the rows in which `delimiter` isolates a key, then whether it splits any row."""
    rows = [row for row in _iter_rows(text, delimiter) if len(row) > 1]
    return sum(any(map(is_key, row)) for row in rows), bool(rows)


def _score_delimiter(text: str, delimiter: str) -> tuple[float, float]:
    """Count the rows in which `delimiter` isolates numbers, then all that it splits. Spaces also occur in names."""
    rows = [row for row in _iter_rows(text, delimiter) if len(row) > 1]
    numeric_row_count = sum(
        any(map(is_number, row)) and not any(_UNSPLIT_NUMBERS.fullmatch(cell) and not is_number(cell) for cell in row)
        for row in rows
    )
    weight = 0.5 if delimiter == " " else 1
    return weight * numeric_row_count, weight * len(rows)
