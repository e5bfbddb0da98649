"""What every batch command does: find its inputs, and summarise the outcome of each."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from medseg_cli.core.review import CaseSummary
from medseg_cli.io.cases import Source, find_cases
from medseg_cli.pipeline.guard import check_output_overlap
from medseg_cli.pipeline.workers import Failure, Workers

_log = logging.getLogger(__name__)


def find_inputs(images: Sequence[Path], output: Path, other_inputs: Iterable[Path | None] = ()) -> list[Source]:
    """Return the cases in `images`, after checking that writing `output` affects neither them nor `other_inputs`."""
    paths = [*images, *filter(None, other_inputs)]
    subdirectories = [path / name for path in paths for name in ("images", "labels", "landmarks")]
    check_output_overlap(output, [*paths, *filter(Path.is_dir, subdirectories)])
    sources = find_cases(images, skip=output)
    check_output_overlap(output, [source.files[0] for source in sources])
    return sources


def collect_summaries(outcomes: Iterable[tuple[Source, CaseSummary | Failure]]) -> list[CaseSummary]:
    """Return the summaries by case id. The message of a failure starts with its file's path."""
    summaries = []
    for source, outcome in outcomes:
        if isinstance(outcome, Failure):
            prefix = "" if outcome.message.startswith(str(source.path)) else f"{source.path}: "
            outcome = CaseSummary(source.stem, "failed", message=prefix + outcome.message)
        _log.info("%s: %s", source.stem, outcome.status)
        summaries.append(outcome)
    return sorted(summaries, key=lambda summary: summary.case)


def resolve_sources(sources: Sequence[Source], workers: Workers) -> Sequence[Source]:
    """Make paths absolute for a cluster, whose workers have another working directory."""
    if not workers.scheduler:
        return sources
    return [
        replace(source, path=source.path.absolute(), slices=tuple(map(Path.absolute, source.slices)))
        for source in sources
    ]
