"""`medseg evaluate score`."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from medseg_cli.cli.options import PATH, Function, Options, define_command, define_option, spacing_option

_POSITIVE = click.FloatRange(0, 1000, min_open=True)
_LIMITS = {
    "min-dice": "the mean Dice",
    "min-worst-dice": "any case's Dice",
    "min-correctness": "the mean correctness rate",
    "max-hd95": "the mean HD95",
    "max-mean-surface": "the mean surface distance",
    "max-landmark-error": "the mean landmark error",
    "max-worst-landmark-error": "any case's landmark error",
    "max-missing-cases": "the number of cases with no result",
}
_MEASUREMENT_LIMITS = {
    "max-mae": "its mean absolute error is above X",
    "max-bias": "its bias is above X or below -X",
    "min-icc": "its intraclass correlation is below X",
    "max-blank": "it is blank in over X cases with a true value; X is 0 if it has another gate",
}


def _parse_bounds(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    try:
        return {name: float(bound) for name, bound in (text.rsplit("=", 1) for text in texts)}
    except ValueError:
        raise click.BadParameter("expected NAME=X, such as HKA=0.7") from None


def _add_limit_options(function: Function) -> Function:
    for flag, condition in reversed(_MEASUREMENT_LIMITS.items()):
        help = f"For the measurement NAME: fail if {condition}. Repeatable."
        function = click.option(f"--{flag}", multiple=True, callback=_parse_bounds, metavar="NAME=X", help=help)(
            function
        )
    for flag, quantity in reversed(_LIMITS.items()):
        direction, maximum = ("below", 1) if flag.startswith("min") else ("above", None)
        help = f"Fail if {quantity} is {direction} this."
        function = click.option(f"--{flag}", type=click.FloatRange(0, maximum), metavar="X", help=help)(function)
    return function


@define_command(
    example="medseg evaluate score results/ truth/ --report\n"
    "medseg evaluate score results/ truth/ --min-dice 0.9 --baseline old.h5 --history runs.csv\n"
    "medseg evaluate score results/ truth/ --define hka --max-mae HKA=1 -o bland-altman.png"
)
@click.argument("result", type=PATH)
@click.argument("truth", type=PATH)
@click.option(
    "-o", "--output", "outputs", type=PATH, multiple=True, help="A .h5, .csv, .json or .png file. Repeatable."
)
@click.option("--report", is_flag=True, help="Add the scores, box plots and truth to RESULT/report.html.")
@click.option("--by-case", is_flag=True, help="Print a row for each case, not each structure and landmark.")
@click.option("--only-found", is_flag=True, help="Skip the cases of TRUTH that have no result.")
@click.option("--corrected", is_flag=True, help="Score the current annotations of RESULT, not its predictions.")
@spacing_option
@define_option()
@click.option("--radius", "radii", type=_POSITIVE, multiple=True, metavar="R", help="For success rates: 2, 2.5, 3, 4.")
@click.option("--baseline", type=PATH, metavar="OLD.h5", help="Fail if the scores are worse than these.")
@click.option("--tolerance", type=click.FloatRange(0, 1), default=0.01, metavar="X", help="By this fraction: 0.01.")
@_add_limit_options
@click.option("--history", type=PATH, metavar="FILE.csv", help="Append a line about this run.")
def score(
    options: Options,
    result: Path,
    truth: Path,
    outputs: tuple[Path, ...],
    report: bool,
    by_case: bool,
    only_found: bool,
    corrected: bool,
    spacing: str | None,
    define: str | None,
    radii: tuple[float, ...],
    baseline: Path | None,
    tolerance: float,
    history: Path | None,
    **bounds: Any,
) -> None:
    """Score labels and landmarks against the ground truth.

    Cases, structures and landmarks are matched by name, and anything missing counts as a miss. Distances are in
    millimetres where the spacing is known. A gate that fails gives exit status 3.

    A result directory is scored on its predictions, before any correction. As TRUTH, it gives what people have checked.
    """
    from medseg_cli.core.errors import GateError
    from medseg_cli.measurements.definitions import load_definitions
    from medseg_cli.metrics.gates import build_limits
    from medseg_cli.metrics.scores import RADII
    from medseg_cli.pipeline.evaluate import Evaluation
    from medseg_cli.pipeline.score import ScoringOptions
    from medseg_cli.reporting.score_files import format_scores

    scoring = ScoringOptions(spacing, only_found, report, load_definitions(define) if define else None, corrected)
    limits = build_limits(bounds, scoring.definitions)
    evaluation = Evaluation(result, truth, scoring, radii or RADII, limits, baseline, tolerance, outputs, history)
    scores, failures, run = evaluation.run(options.settings, options.workers)
    if shows_tables := sys.stdout.isatty() or options.verbose or not (outputs or report or history):
        click.echo(format_scores(scores, by_case=by_case))
    if shows_tables or not (limits or baseline):  # an unattended gate that passes prints nothing
        for note in run.notes:
            logging.getLogger(__name__).warning("%s", note)
    for message in run.errors:
        logging.getLogger(__name__).error("%s", message)
    if failures:
        raise GateError(f"{result}: {'; '.join(failures)}")
    click.get_current_context().exit(1 if run.errors else 0)
