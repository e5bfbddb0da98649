"""Options and exit handling shared by the commands. Numerical libraries are imported only when a command runs."""

import functools
import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from medseg_cli.core.errors import GateError
from medseg_cli.exports.registry import RESULT_FORMATS
from medseg_cli.pipeline.environment import mute_native_libraries

if TYPE_CHECKING:
    from medseg_cli.core.review import CaseSummary
    from medseg_cli.core.settings import Settings
    from medseg_cli.pipeline.workers import Workers

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

PATH = click.Path(path_type=Path, readable=False)  # a missing or unreadable input is that input's failure

_log = logging.getLogger("medseg_cli")


@dataclass(frozen=True)
class Options:
    """The shared options, parsed."""

    settings: Settings
    workers: Workers
    verbose: bool


def define_command(example: str, **attributes: Any) -> Callable[[Function], click.Command]:
    """Make a command with an example in its help. The function receives the shared options as `options`."""

    def decorate(function: Function) -> click.Command:
        @functools.wraps(function)
        def run_command(**arguments: Any) -> None:
            function(options=_parse_shared_options(click.get_current_context().meta), **arguments)

        lines = "".join(f"\n  {line}" for line in example.splitlines())
        result = click.command(epilog=f"\b\nExample:{lines}", no_args_is_help=True, **attributes)(run_command)
        for option in _SHARED_OPTIONS:
            option(result)
        return result

    return decorate


def _context_option(*flags: str, key: str, **attributes: Any) -> Decorator:
    """An option whose value goes to `_parse_shared_options`, not to the command's function."""

    def store_value(context: click.Context, _: click.Parameter, value: Any) -> None:
        context.meta[key] = value

    return click.option(*flags, expose_value=False, callback=store_value, **attributes)


def setting_option(*flags: str, key: str, **attributes: Any) -> Decorator:
    """A flag that sets the one setting `key`, such as `transfer.optimiser`."""
    return _context_option(*flags, key=f"setting:{key}", default=None, **attributes)


def output_option(help: str) -> Decorator:
    return click.option("-o", "--output", type=PATH, required=True, metavar="OUT", help=help)


def define_option(*, required: bool = False) -> Decorator:
    help = "Measurement definitions: a file, or one of hka, ctr, cephalometric, cobb, acetabular-index, metacarpals."
    return click.option("--define", required=required, metavar="FILE.toml", help=help)


spacing_option = click.option(
    "--spacing",
    metavar="MM|TABLE.csv",
    help="The pixel size of images that store none: 0.2 or 0.2x0.3. A table of case,spacing overrides the files.",
)


def atlas_options(function: Function) -> Function:
    function = click.option(
        "--template",
        "templates",
        type=(PATH, PATH),
        multiple=True,
        metavar="IMAGE ANNOTATION",
        help="An annotated image, instead of --atlas or in addition to it. Repeatable.",
    )(function)
    help_text = "A directory of annotated images, one such image, or a result directory's reviewed cases. Repeatable."
    return click.option("--atlas", type=PATH, multiple=True, help=help_text)(function)


def list_atlas_paths(atlas: Sequence[Path], templates: Sequence[tuple[Path, Path]]) -> list[Path]:
    """Return every path that `atlas_options` received, and raise if there is none."""
    if not (atlas or templates):
        raise click.UsageError("Give the annotated images, as --atlas DIRECTORY or --template IMAGE ANNOTATION.")
    return [path for paths in (atlas, *templates) for path in paths]


images_argument = click.argument("images", type=PATH, nargs=-1, required=True)
export_option = click.option(
    "--export", "exports", type=click.Choice(RESULT_FORMATS), multiple=True, help="Also write this format. Repeatable."
)
scheduler_option = _context_option(
    "--scheduler", key="scheduler", metavar="ADDRESS", help="Run the cases on a Dask cluster that shares your files."
)
condition_option = _context_option(
    "--condition", key="condition", metavar="CODE", help="A condition of the thesis, such as F2-O6-B1-P2."
)
mirror_option = setting_option(
    "--mirror",
    key="pose.mirror",
    type=click.Choice(["auto", "allow", "never"]),
    help="Whether an image may be a mirror image. auto: on clear evidence from its header or its content.",
)
sam_option = click.option(
    "--sam", type=PATH, metavar="MODEL.h5", help="Start from the spline through the landmarks that this model locates."
)
landmarks_option = click.option(
    "--landmarks",
    type=PATH,
    multiple=True,
    help="Known landmarks that guide the match: files named as their images, or a directory of them. Repeatable.",
)

_SHARED_OPTIONS = (
    _context_option(
        "--preset",
        key="preset",
        type=click.Choice(["default", "thesis"]),
        help="The most accurate method, or the published.",
    ),
    _context_option("--config", key="config", type=PATH, metavar="FILE.toml", help="Read settings from a file."),
    _context_option("--set", key="set", multiple=True, metavar="KEY=VALUE", help="Change one setting. Repeatable."),
    _context_option(
        "-j", "--jobs", key="jobs", type=click.IntRange(1), metavar="N", help="Parallel cases. Default: CPU count."
    ),
    _context_option("-q", "--quiet", key="quiet", is_flag=True, help="Print only results, errors and warnings."),
    _context_option("-v", "--verbose", key="verbose", is_flag=True, help="Log each step."),
)


def _parse_shared_options(values: dict[str, Any]) -> Options:
    from medseg_cli.cli.compiling import announce_compiling
    from medseg_cli.pipeline.workers import Workers

    announce_compiling()
    quiet, verbose = bool(values["quiet"]), bool(values["verbose"])
    if not verbose:
        mute_native_libraries()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("medseg: %(message)s"))
    _log.handlers = [handler]
    if quiet:
        handler.addFilter(_is_shown_when_quiet)
    _log.setLevel(logging.DEBUG if verbose and not quiet else logging.WARNING)
    workers = Workers(
        values["jobs"] or os.process_cpu_count() or 1, values.get("scheduler"), sys.stderr.isatty() and not quiet
    )
    return Options(_parse_settings(values), workers, verbose)


def _is_shown_when_quiet(record: logging.LogRecord) -> bool:
    """The command line's own warnings are notices. Those of the lower layers report an effect on the results."""
    return record.levelno >= logging.ERROR or not (record.name == _log.name or record.name.startswith("medseg_cli.cli"))


def _parse_settings(values: dict[str, Any]) -> Settings:
    from medseg_cli.core.settings.load import load_settings, parse_assignment, update_settings
    from medseg_cli.core.settings.thesis import parse_condition

    settings = load_settings(values["preset"], values["config"])
    if condition := values.get("condition"):
        if values["preset"] == "default":
            raise click.UsageError("--condition belongs to --preset thesis, not to --preset default.")
        settings = update_settings(settings, {"preset": "thesis", **parse_condition(condition)})
    flags = {key.removeprefix("setting:"): value for key, value in values.items() if key.startswith("setting:")}
    given_flags = {key: value for key, value in flags.items() if value is not None}
    return update_settings(settings, dict(map(parse_assignment, values["set"])) | given_flags, "command line")


def check_unused_settings(settings: Settings) -> None:
    """Raise if a setting is given that the selected method does not read."""
    if settings.preset != "thesis" and settings.thesis != type(settings.thesis)():
        raise click.UsageError("The settings in [thesis] belong to the published method: add --preset thesis.")
    if settings.preset == "thesis" and settings.pose.mirror == "allow":
        raise click.UsageError("The published method never mirrors: omit --mirror allow, or --preset thesis.")


def report_outcome(summaries: Sequence[CaseSummary], max_review_count: int | None = None) -> None:
    """Report each failed case, then exit with status 3 if the review gate fails, or 1 if a case did."""
    status_counts = Counter(summary.status for summary in summaries)
    level = logging.WARNING if sys.stderr.isatty() else logging.INFO  # off a terminal, success is silent
    for summary in summaries:
        if summary.status == "failed":
            _log.error("%s", summary.message)
        for name in summary.edited_files:
            _log.log(level, "applied your changes to %s", name)
    _log.log(level, "%s", ", ".join(f"{count} {status}" for status, count in sorted(status_counts.items())))
    if max_review_count is not None and status_counts["review"] > max_review_count:
        raise GateError(f"{status_counts['review']} cases need a review, more than --max-review {max_review_count}")
    if status_counts["failed"]:
        click.get_current_context().exit(1)
