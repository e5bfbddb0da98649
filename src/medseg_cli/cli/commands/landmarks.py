"""`medseg landmarks`."""

from pathlib import Path

import click

from medseg_cli.cli import options as shared

detector_option = shared.setting_option(
    "--detector",
    key="points.detector",
    type=click.Choice(["symmetry", "canny"]),
    help="The interest point detector of the published method. Default: symmetry.",
)


@shared.define_command(
    example="medseg landmarks scans/ -n 30 -o mdl/\nmedseg landmarks scans/ --points first-scan.csv -o mdl/"
)
@shared.images_argument
@shared.output_option("The directory for landmarks/, model.h5, summary.csv and report.html.")
@shared.setting_option("-n", "--count", key="landmarks.count", type=int, help="The number of landmarks. Default: 30.")
@shared.setting_option(
    "--start",
    key="landmarks.start",
    type=click.Choice(["spread", "random"]),
    help="How to sample them. Default: spread.",
)
@click.option(
    "--points", type=shared.PATH, metavar="FILE", help="Initial points, on the image that has the stem of FILE."
)
@detector_option
@shared.export_option
@shared.mirror_option
def landmarks(
    options: shared.Options, images: tuple[Path, ...], output: Path, points: Path | None, exports: tuple[str, ...]
) -> None:
    """Find corresponding landmarks, with no annotation.

    They minimise the description length of the images' shapes and textures. OUT/model.h5 holds the
    shape model, and `medseg sam train` takes OUT as its atlas.
    """
    shared.check_unused_settings(options.settings)
    if points and any(click.get_current_context().meta[f"setting:landmarks.{key}"] for key in ("count", "start")):
        raise click.UsageError("--points supplies the landmarks: omit --count and --start.")

    from medseg_cli.pipeline.cases import find_inputs
    from medseg_cli.pipeline.landmarks import run_landmarks

    sources = find_inputs(images, output, [points])
    shared.report_outcome(run_landmarks(sources, points, output, options.settings, exports, options.workers))
