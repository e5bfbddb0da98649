"""`medseg reject`."""

from pathlib import Path

import click

from medseg_cli.cli import options as shared


@shared.define_command(example="medseg reject results/ hand-001 hand-007")
@click.argument("result", type=shared.PATH)
@click.argument("cases", nargs=-1, required=True)
@click.option("--undo", is_flag=True, help="Make the cases unreviewed again. Edited parts stay.")
def reject(options: shared.Options, result: Path, cases: tuple[str, ...], undo: bool) -> None:
    """Mark results as incorrect.

    Each case gets status `rejected` and leaves measurements.csv, until it is corrected or accepted.
    """
    from medseg_cli.pipeline.review import review_cases

    shared.report_outcome(review_cases(result, cases, "" if undo else "rejected"))
