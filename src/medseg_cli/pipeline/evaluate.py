"""`evaluate score` end to end: score, apply the quality gates, and write the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from medseg_cli.core.errors import InputError, UsageError, format_error
from medseg_cli.core.settings import Settings
from medseg_cli.metrics.gates import Limit, find_regressions, find_violations, summarize_agreements
from medseg_cli.metrics.scores import Scores
from medseg_cli.pipeline.dataset import Dataset
from medseg_cli.pipeline.guard import check_file_ownership, check_output_overlap
from medseg_cli.pipeline.output_table import OutputTable
from medseg_cli.pipeline.score import ScoringOptions, ScoringRun, score_datasets
from medseg_cli.pipeline.workers import Workers
from medseg_cli.reporting import score_files
from medseg_cli.results.store import ResultStore
from medseg_cli.storage import hdf5


@dataclass(frozen=True)
class Evaluation:
    result: Path
    truth: Path
    scoring: ScoringOptions
    radii: Sequence[float]
    limits: Sequence[Limit]
    baseline: Path | None
    tolerance: float
    outputs: Sequence[Path]
    history: Path | None

    def run(self, settings: Settings, workers: Workers) -> tuple[Scores, list[str], ScoringRun]:
        """Return the scores, the gate failures, and the run with its read errors and notes."""
        self._check_outputs()
        try:
            baseline = hdf5.load_file(self.baseline, "scores", Scores) if self.baseline else None
            datasets = Dataset(self.result), Dataset(self.truth, self.scoring.spacing)
            for dataset, output in product(datasets, filter(None, (*self.outputs, self.history))):
                dataset.check_output(output)
            run = score_datasets(*datasets, self.scoring, workers)
        except (InputError, OSError) as error:
            self._append_history({}, format_error(error))
            raise
        scores = Scores.from_cases(run.cases, self.radii)
        metrics = scores.summary | summarize_agreements(scores.cases)
        failures = [failure for limit in self.limits for failure in find_violations(limit, metrics)]
        if baseline:
            cases = tuple(case for case in baseline.cases if case.name not in run.unscored_ids)
            failures += find_regressions(scores, replace(baseline, cases=cases), self.tolerance)
        for output in self.outputs:
            if output.suffix.lower() == ".csv":
                OutputTable(output, score_files.HEADER_PATTERN).write_text(score_files.format_score_table(scores))
            else:
                score_files.save_scores(output, scores, hdf5.Provenance(settings, run.digests))
        if self.scoring.report:
            (datasets[0].store or ResultStore(self.result)).write_tables(scores)
        self._append_history(scores.summary, "; ".join(failures + run.errors[:1]))
        return scores, failures, run

    def _append_history(self, summary: dict[str, float], message: str) -> None:
        if self.history:
            score_files.append_history(self.history, self.result, self.truth, summary, message)

    def _check_outputs(self) -> None:
        """No output may replace an input, the baseline or a foreign file."""
        if self.scoring.report and not self.result.is_dir():
            raise UsageError(f"{self.result}: --report needs a result directory")
        for output in filter(None, (*self.outputs, self.history)):
            check_output_overlap(output, [self.result, self.truth, self.baseline])
            hdf5.check_replaceable(output, "scores")
        for output in self.outputs:
            if output.suffix.lower() not in (".csv", *hdf5.SUFFIXES, *score_files.FILE_SIGNATURES):
                raise UsageError(f"{output}: the suffix of --output must be .h5, .csv, .json, .png, .svg or .pdf")
            if self.history and output.resolve() == self.history.resolve():
                raise UsageError(f"{output}: --output and --history must be different files")
            if output.suffix.lower() == ".csv":
                OutputTable(output, score_files.HEADER_PATTERN).check_replaceable()
            elif signature := score_files.FILE_SIGNATURES.get(output.suffix.lower()):
                check_file_ownership(output, signature)
