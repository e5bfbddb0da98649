"""`medseg history`."""

from pathlib import Path

import click

from medseg_cli.cli import options as shared


@shared.define_command(example="medseg history results/ hand-001\nmedseg history atlas/ hand-000")
@click.argument("directory", type=shared.PATH)
@click.argument("case")
def history(options: shared.Options, directory: Path, case: str) -> None:
    """List what people have done to a case.

    DIRECTORY is a result directory or an atlas. Prints CSV, oldest first: revision,time,author,action,parts.
    """
    from medseg_cli.pipeline.history import format_history

    click.echo(format_history(directory, case).encode(errors="replace"), nl=False)
