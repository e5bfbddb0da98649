"""Reading the table that assigns cases to groups."""

from collections.abc import Iterable
from pathlib import Path

from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.io import tables
from medseg_cli.io.cases import normalize_stem
from medseg_cli.io.formats.naming import normalize_name, parse_stem

_TITLES = ("case", "group")
_MISSING_GROUPS = {"", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "#N/A", "NULL"}  # "none" and "-" may name a group


def read_groups(path: Path, case_ids: Iterable[str]) -> dict[str, str]:
    """Return the groups by case id, from the columns `case` and `group`, or else the first two.

    A case may be given by its file name. Rows of other cases are skipped, and so are titles and comments.
    """
    ids_by_stem = {normalize_stem(case_id): case_id for case_id in case_ids}

    def find_case_id(cell: str) -> str | None:
        return ids_by_stem.get(normalize_stem(cell)) or ids_by_stem.get(normalize_stem(parse_stem(cell)))

    with wrap_read_errors(path, "a table of groups"):
        table = tables.read_table(path, is_key=lambda cell: cell.casefold() in _TITLES or bool(find_case_id(cell)))
        if not (rows := [row for row in table.rows if len(row) > 1]):
            raise ValueError("expected the columns case and group")
        header = max(([cell.casefold() for cell in row] for row in rows), key=lambda row: len({*row} & {*_TITLES}))
        case_column = header.index("case") if "case" in header else 0
        group_column = header.index("group") if "group" in header else int(case_column == 0)
        groups: dict[str, str] = {}
        for row in rows:
            name, group = tables.get_cell(row, case_column), normalize_name(tables.get_cell(row, group_column))
            case_id = group not in _MISSING_GROUPS and find_case_id(name)
            if case_id and groups.setdefault(case_id, group) != group:
                raise ValueError(f"case {name!r} is in the groups {groups[case_id]!r} and {group!r}")
        _check_spellings(groups.values())
    return groups


def _check_spellings(groups: Iterable[str]) -> None:
    """`Control` and `control` are one group, but the genotypes `Aa` and `aa` are two, so neither is assumed."""
    spellings: dict[str, str] = {}
    for group in groups:
        if (first := spellings.setdefault(group.casefold(), group)) != group:
            raise ValueError(
                f"the groups {first!r} and {group!r} differ only in letter case; use one spelling, or distinct names"
            )
