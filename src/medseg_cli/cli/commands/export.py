"""`medseg export`."""

from pathlib import Path

import click

from medseg_cli.cli import options as shared
from medseg_cli.exports.registry import FORMATS


@shared.define_command(
    example="medseg export results/ --to dicom-seg -o pacs/\n"
    "medseg export results/ --to nnunet --review-state accepted --review-state corrected -o Dataset001_Hands/"
)
@click.argument("result_directory", type=shared.PATH, metavar="RESULT")
@click.option("--to", "format_name", type=click.Choice(list(FORMATS)), required=True, help="The format to write.")
@shared.output_option("The directory for the exported files.")
@click.option(
    "--status",
    "statuses",
    type=click.Choice(["ok", "review", "rejected", "stale", "duplicate", "other-anatomy"]),
    multiple=True,
    help="Export the cases with this status. Repeatable. Default: ok, and review too for "
    f"{', '.join(name for name, export_format in FORMATS.items() if not export_format.is_final)}.",
)
@click.option(
    "--review-state",
    "review_states",
    type=click.Choice(["unreviewed", "accepted", "corrected", "partly-corrected", "template"]),
    multiple=True,
    help="Export only the cases in this review state. Repeatable.",
)
@shared.define_option()
@click.option(
    "--modality", type=click.Choice(["ct", "other"]), help="For nnunet: whether the images are CT. Default: detected."
)
def export(
    options: shared.Options,
    result_directory: Path,
    format_name: str,
    output: Path,
    statuses: tuple[str, ...],
    review_states: tuple[str, ...],
    define: str | None,
    modality: str | None,
) -> None:
    """Write results, with their corrections, for another program.

    A DICOM SEG or SR carries the patient and study tags of its source images. No other format does.
    """
    from medseg_cli.exports.case import ExportOptions
    from medseg_cli.measurements.definitions import load_definitions
    from medseg_cli.pipeline.export import export_results
    from medseg_cli.pipeline.export_selection import CaseFilter

    for option, value, expected_format in (("--define", define, "dicom-sr"), ("--modality", modality, "nnunet")):
        if value and format_name != expected_format:
            raise click.UsageError(f"{option} applies only to --to {expected_format}.")
    case_filter = CaseFilter(FORMATS[format_name], statuses, review_states)
    export_options = ExportOptions(load_definitions(define) if define else None, modality)
    shared.report_outcome(
        export_results(result_directory, format_name, output, case_filter, export_options, options.workers)
    )
