"""`medseg restore`."""

from pathlib import Path

import click

from medseg_cli.cli import options as shared


@shared.define_command(example="medseg restore results/ hand-001 3-9f2c41d07a\nmedseg restore results/ hand-001 0")
@click.argument("directory", type=shared.PATH)
@click.argument("case")
@click.argument("revision")
def restore(options: shared.Options, directory: Path, case: str, revision: str) -> None:
    """Return a case to an earlier state.

    REVISION is one that `medseg history` lists, or 0 for the state before any. The restore is itself a revision, so it
    loses nothing.
    """
    from medseg_cli.pipeline.history import restore_case

    restore_case(directory, case, revision)
