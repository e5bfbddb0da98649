"""Predicting many images into a result directory, and reusing the predictions of earlier runs."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from medseg_cli import __version__
from medseg_cli.core.digest import compute_digest
from medseg_cli.core.image import Image
from medseg_cli.core.review import CaseSummary
from medseg_cli.core.settings import Settings
from medseg_cli.io.cases import Source
from medseg_cli.io.images import READER_VERSION, read_image
from medseg_cli.methods.bilateral import crop_image, restrict_to_side
from medseg_cli.methods.protocol import Predictor, Priors
from medseg_cli.pipeline.cases import collect_summaries, resolve_sources
from medseg_cli.pipeline.guides import Guide
from medseg_cli.pipeline.runner import run_cached_jobs
from medseg_cli.pipeline.workers import Workers
from medseg_cli.results.origins import try_hash_files
from medseg_cli.results.records import RunRecord
from medseg_cli.results.store import ResultStore
from medseg_cli.storage.hdf5 import Provenance
from medseg_cli.storage.schemas.result import PredictionOrigin

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PredictionJob:
    """Predicts one case. `settings` and `model_digest` identify `predictor`, and form the cache key."""

    store: ResultStore
    predictor: Predictor
    settings: Settings
    model_digest: str
    atlas_digest: str = ""  # `model_digest` without the cohort, if there is one
    load_priors: Callable[[Source, Image], Priors] | None = None
    guide: Guide | None = None
    template_digests: Collection[str] = ()
    atlas_has_overlaps: bool = False
    decoded_images: Mapping[tuple[str, str], Image] = field(default_factory=dict)  # by case id and file digest

    @property
    def atlas_key(self) -> str:
        return compute_digest((self.settings, self.atlas_digest or self.model_digest))

    @property
    def model_key(self) -> str:
        return compute_digest((__version__, self.settings, self.model_digest))

    def get_name(self, source: Source) -> str:
        return source.stem

    def load_cached(self, source: Source) -> CaseSummary | None:
        return self.store.reuse_prediction(source, self._build_provenance(source), self.model_key)

    def compute_and_save(self, source: Source) -> CaseSummary:
        provenance = self._build_provenance(source)
        image = self.decoded_images.get((source.stem, provenance.inputs["image"])) or read_image(source)
        priors = self.load_priors(source, image) if self.load_priors else Priors()
        predictor = restrict_to_side(self.predictor, source.image_side)
        result = predictor(image, self.guide.add_priors(priors, source, image) if self.guide else priors)
        is_template = (
            bool(self.template_digests) and crop_image(image, source.image_side).digest in self.template_digests
        )
        stated = image.orientation.select_image_side(source.image_side) if source.image_side else image.orientation
        origin = PredictionOrigin(
            self.atlas_key, self.model_key, is_template, bool(self.guide), self.atlas_has_overlaps, stated.laterality
        )
        return self.store.save_prediction(source, image, result, provenance, origin)

    def select_outdated(self, sources: Sequence[Source]) -> list[Source]:
        def build_provenance(source: Source) -> Provenance:
            return self._build_provenance(source, self.store.file_digests.get(source))

        return self.store.select_outdated(sources, build_provenance, self.model_key)

    def _build_provenance(self, source: Source, file_digest: str | None = None) -> Provenance:
        inputs = {"image": file_digest or source.hash_files(), "model": self.model_digest, "reader": READER_VERSION}
        if self.guide:
            inputs["landmarks"] = self.guide.get_digest(source)
        if source.image_side:
            inputs["side"] = source.image_side
        if source.spacing:
            inputs["spacing"] = " ".join(map(str, source.spacing)) + " override" * source.overrides_spacing
        return Provenance(self.settings, inputs)


def annotate_cases(
    job: PredictionJob, sources: Sequence[Source], run: RunRecord, workers: Workers
) -> list[CaseSummary]:
    """Predict `sources`, update the directory's earlier cases, and write the tables. Return the sources' summaries.

    `sources` must come from `ResultStore.register_sources`.
    """
    store, case_ids = job.store, {source.stem: source for source in sources}
    previous_atlas_key = store.run.atlas_key
    store.start_run(replace(run, atlas_key=job.atlas_key))
    outdated = resolve_sources(job.select_outdated(sources), workers)
    outcomes = collect_summaries(run_cached_jobs(job, outdated, store.directory, workers))
    failures = {summary.case: summary for summary in outcomes if summary.status == "failed"}
    for case_id, summary in failures.items():
        store.save_failure(case_ids[case_id], summary.message)
    store.remove_renamed_cases(case_ids)
    _update_earlier_cases(job, case_ids, workers)
    summaries = {summary.case: summary for summary in store.write_tables()}
    stale_count = sum(summary.status == "stale" for summary in summaries.values())
    if stale_count and previous_atlas_key != job.atlas_key:
        _log.warning("%s: %d earlier cases are stale; give their images again", store.directory, stale_count)
    if duplicates := [
        case_id for case_id in case_ids if case_id in summaries and summaries[case_id].status == "duplicate"
    ]:
        _log.warning("%s: not measured, because another case has the same pixels", ", ".join(duplicates))
    return [summary for case_id, summary in sorted((summaries | failures).items()) if case_id in case_ids]


def _update_earlier_cases(job: PredictionJob, excluded_ids: Collection[str], workers: Workers) -> None:
    """Predict the cases of other models again, if their files are unchanged. A case that fails keeps its result."""
    outdated = {
        source: record.origin.is_guided
        for source, record in job.store.list_predicted_sources(excluded_ids).items()
        if record.origin.model_key != job.model_key and try_hash_files(source) == record.file_digest
    }
    for is_guided in (False, True) if job.guide else (False,):
        sources = [source for source in outdated if outdated[source] == is_guided]
        case_job = job if is_guided else replace(job, guide=None)
        collect_summaries(run_cached_jobs(case_job, sources, job.store.directory, workers, "earlier cases"))
