"""The `history` and `restore` pipelines, for a result directory or an atlas."""

from pathlib import Path

from medseg_cli.core.errors import InputError
from medseg_cli.history.actions import record_restore
from medseg_cli.history.atlas import AtlasStore
from medseg_cli.history.revisions import History, Key, rename_key
from medseg_cli.io.cases import Source
from medseg_cli.io.tables import format_table
from medseg_cli.results.store import ResultStore

_COLUMNS = ("revision", "time", "author", "action", "parts")


def format_history(directory: Path, case_id: str) -> str:
    """Return the revisions of a case as CSV, oldest first."""
    if ResultStore.is_result_directory(directory):
        history = ResultStore(directory).load_history(case_id)
    else:
        store = AtlasStore(directory)
        history = store.load_case(_find_source(store, case_id)).history.history
    rows = [
        (
            item.id,
            item.time,
            item.author,
            item.action,
            "; ".join(filter(None, (_format_key(c.key) for c in item.changes))),
        )
        for item in history.revisions
    ]
    for row in _list_renames(history):
        rows.insert(next((index for index, other in enumerate(rows) if other[1] > row[1]), len(rows)), row)
    return format_table(_COLUMNS, rows)


def restore_case(directory: Path, case_id: str, revision_id: str) -> None:
    if ResultStore.is_result_directory(directory):
        (results := ResultStore(directory)).restore_case(case_id, revision_id)
        results.write_tables()
    else:
        store = AtlasStore(directory)
        store.modify_case(_find_source(store, case_id), lambda history: record_restore(history, revision_id))


def _find_source(store: AtlasStore, case_id: str) -> Source:
    if not (sources := store.find_sources()):
        raise InputError(f"{store.directory}: is neither a result directory nor an atlas with images/")
    if case_id not in sources:
        raise InputError(f"{store.directory}: has no case {case_id!r}; give the stem of a file in images/")
    return sources[case_id]


def _format_key(key: Key) -> str:
    if key[0] == "cell":
        _, table, column, _, row_name = key
        return f"{table}: {column}" + (f" of {row_name}" if row_name else "")
    return "".join(key[1:])


def _list_renames(history: History) -> list[tuple[str, str, str, str, str]]:
    """The rows of the renames of parts that the case has ever had."""
    rows, keys = [], history.part_keys
    for index, rename in enumerate(history.renames):
        later_renames = history.renames[index + 1 :]
        names = [
            f"{old} -> {new}"
            for old, new in rename.names.items()
            if rename_key((rename.kind, new), later_renames) in keys
        ]
        if names:
            rows.append((rename.id, rename.time, rename.author, "rename", "; ".join(names)))
    return rows
