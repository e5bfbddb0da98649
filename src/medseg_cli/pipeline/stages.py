"""Running a stage that writes one HDF5 file for each input: `features` or `flow`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from medseg_cli.core.errors import EncoderError, InputError, UsageError
from medseg_cli.core.image import Image
from medseg_cli.core.redaction import remove_directories
from medseg_cli.core.review import CaseSummary
from medseg_cli.io.cases import Source
from medseg_cli.io.images import read_image
from medseg_cli.pipeline.cases import collect_summaries, resolve_sources
from medseg_cli.pipeline.runner import run_cached_jobs
from medseg_cli.pipeline.workers import Workers
from medseg_cli.reporting.page import write_report
from medseg_cli.reporting.preview import Preview
from medseg_cli.reporting.preview_files import encode_preview, load_details
from medseg_cli.results.locks import acquire_lock
from medseg_cli.results.manifest import ChecksumManifest
from medseg_cli.results.origins import assign_case_ids, try_hash_files
from medseg_cli.results.tables import check_tables_replaceable, has_signature
from medseg_cli.storage import hdf5


class Stage[Value](Protocol):
    kind: str  # of its HDF5 files

    def build_provenance(self, source: Source, image: Image) -> hdf5.Provenance:
        """Return everything on which the value depends."""

    def compute_value(self, source: Source, image: Image) -> Value: ...

    def render_preview(self, value: Value) -> Preview: ...


def run_stage(stage: Stage[Any], sources: Sequence[Source], output: Path, workers: Workers) -> list[CaseSummary]:
    """In a directory, current files are reused. A single output file is always written, as Make expects."""
    if output.suffix.lower() in hdf5.SUFFIXES:
        if len(sources) > 1:
            raise UsageError(f"{output}: one file cannot hold {len(sources)} cases; give a directory as the output")
        hdf5.check_replaceable(output, stage.kind)
        write_file = partial(_write_stage_file, stage, output.absolute())
        return collect_summaries(workers.map_isolated(write_file, resolve_sources(sources, workers), "cases"))
    command = f"medseg {stage.kind}"
    check_tables_replaceable(output, ["report.html"])
    sources = resolve_sources(list(assign_case_ids(sources, output, command)), workers)
    for source in sources:
        hdf5.check_replaceable(output / f"{source.stem}.h5", stage.kind)
    summaries = collect_summaries(run_cached_jobs(_StageJob(stage, output.absolute()), sources, output, workers))
    with acquire_lock(output, "tables"):
        earlier_ids = {path.stem for path in output.glob("[!.]*.h5")} - {source.stem for source in sources}
        earlier = [CaseSummary(case_id, "ok") for case_id in earlier_ids if load_details(output, case_id)]
        if not (output / "report.html").exists() or has_signature(output, "report.html"):
            redacted = [replace(summary, message=remove_directories(summary.message)) for summary in summaries]
            write_report(output, command, [*redacted, *earlier])
    return summaries


def _write_stage_file(
    stage: Stage[Any], path: Path, source: Source, save_preview: Callable[[Preview], None] | None = None
) -> CaseSummary:
    image = read_image(source)
    value = stage.compute_value(source, image)
    if save_preview:
        save_preview(stage.render_preview(value))
    hdf5.save_file(path, stage.kind, value, stage.build_provenance(source, image))
    return CaseSummary(source.stem, "ok")


@dataclass(frozen=True)
class _StageJob:
    stage: Stage[Any]
    directory: Path

    def get_name(self, source: Source) -> str:
        return source.stem

    def load_cached(self, source: Source) -> CaseSummary | None:
        with self._remove_on_error(source) as path:
            if path.exists() and hdf5.is_current(path, self.stage.build_provenance(source, read_image(source))):
                return CaseSummary(source.stem, "ok")
        return None

    def compute_and_save(self, source: Source) -> CaseSummary:
        with self._remove_on_error(source) as path:
            return _write_stage_file(self.stage, path, source, partial(self._save_preview, path))

    def _save_preview(self, stage_path: Path, preview: Preview) -> None:
        files = encode_preview(stage_path.stem, preview)
        manifest = ChecksumManifest(self.directory, f"cases/{stage_path.stem}")
        if stage_path.exists() and not manifest.read_checksums():  # version 0.1 recorded no checksums
            manifest.adopt_files(files, archive=False)
        manifest.write_files(files)

    @contextmanager
    def _remove_on_error(self, source: Source) -> Iterator[Path]:
        """Yield the output path. An invalid input leaves no outdated file, but one that cannot be opened does."""
        path = self.directory / f"{source.stem}.h5"
        try:
            yield path
        except InputError as error:
            if not isinstance(error, EncoderError) and try_hash_files(source):
                path.unlink(missing_ok=True)
            raise
