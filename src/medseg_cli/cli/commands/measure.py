"""`medseg measure`."""

from pathlib import Path

import click

from medseg_cli.cli.options import PATH, Options, define_command, define_option, spacing_option


@define_command(
    example="medseg measure results/ --define hka -o table.csv\nmedseg measure truth/ --define my.toml --spacing 0.1"
)
@click.argument("result", type=PATH)
@define_option(required=True)
@click.option("-o", "--output", type=PATH, metavar="TABLE.csv", help="The table; by default it is printed.")
@click.option(
    "--report", is_flag=True, help="From now on, also keep RESULT/measured.csv and draw in RESULT/report.html."
)
@spacing_option
def measure(
    options: Options, result: Path, define: str, output: Path | None, report: bool, spacing: str | None
) -> None:
    """Measure angles, distances, areas and ratios.

    RESULT is a result directory, an atlas or a ground truth. A measurement whose input is missing or truncated is
    blank, and the column `message` gives the reason.
    """
    from medseg_cli.measurements.definitions import load_definitions
    from medseg_cli.pipeline.dataset import Dataset
    from medseg_cli.pipeline.measure import measure_dataset
    from medseg_cli.pipeline.output_table import OutputTable
    from medseg_cli.reporting.measured import HEADER_PATTERN

    definitions, dataset = load_definitions(define), Dataset(result, spacing)
    if report and (spacing or not dataset.store):
        raise click.UsageError("--report needs a result directory, and uses its spacing instead of --spacing.")
    if output:
        dataset.check_output(output)
        OutputTable(output, HEADER_PATTERN).check_replaceable()
    table = measure_dataset(dataset, definitions, options.workers)
    if output:
        OutputTable(output, HEADER_PATTERN).write_text(table)
    elif not report:
        click.echo(table.encode(errors="replace"), nl=False)
    if report and dataset.store:
        dataset.store.save_definitions(definitions)
        dataset.store.write_tables()
    click.get_current_context().exit(1 if dataset.has_read_errors else 0)
