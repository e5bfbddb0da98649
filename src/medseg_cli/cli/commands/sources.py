"""`medseg sources`."""

from pathlib import Path

import click

from medseg_cli.cli import options as shared


@shared.define_command(example="medseg sources results/\nmedseg sources results/ hand-001")
@click.argument("result", type=shared.PATH)
@click.argument("cases", nargs=-1)
def sources(options: shared.Options, result: Path, cases: tuple[str, ...]) -> None:
    """Print the image file of each case.

    Prints CSV: case,path. The path is absolute, and blank if RESULT has lost its private directory .medseg/.
    """
    from medseg_cli.core.errors import InputError
    from medseg_cli.io.tables import format_table
    from medseg_cli.results.store import ResultStore

    paths = {summary.case: summary.source for summary in ResultStore.open_existing(result).list_cases()}
    if unknown_ids := [case_id for case_id in cases if case_id not in paths]:
        raise InputError(f"{result}: has no case {unknown_ids[0]!r}; see summary.csv")
    click.echo(format_table(("case", "path"), [(case_id, paths[case_id]) for case_id in cases or paths]), nl=False)
