"""The `evaluate sweep` pipeline. Each completed trial is cached, so a second run resumes."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from medseg_cli import __version__
from medseg_cli.core import atomic
from medseg_cli.core.digest import compute_digest
from medseg_cli.core.redaction import remove_directories
from medseg_cli.core.result import Result
from medseg_cli.experiments.analysis import Analysis
from medseg_cli.experiments.plan import Condition, Plan, Split
from medseg_cli.experiments.results import Sweep, Trial, score_trial
from medseg_cli.experiments.runner import Task, TaskRunner, schedule_tasks
from medseg_cli.io import atlas, tables
from medseg_cli.io.cases import STATE_DIRECTORY
from medseg_cli.mrf.grid import check_optimiser
from medseg_cli.pipeline.runner import run_cached_jobs
from medseg_cli.pipeline.workers import Failure, Workers
from medseg_cli.reporting.page import write_sweep_report
from medseg_cli.reporting.plots import draw_box_plots, encode_figure
from medseg_cli.results.locks import acquire_lock
from medseg_cli.results.manifest import ChecksumManifest
from medseg_cli.results.origins import assign_case_ids
from medseg_cli.storage import hdf5

_COMMAND = "medseg evaluate sweep"


def run_sweep(
    plan: Plan, conditions: Sequence[Condition], splits: Sequence[Split], output_directory: Path, workers: Workers
) -> list[str]:
    """Run the trials that are not cached, and rewrite all outputs. Return the error messages of failed trials."""
    for condition in conditions:
        check_optimiser(condition.settings.transfer.optimiser)
    assign_case_ids((), output_directory, _COMMAND)
    hdf5.check_replaceable(output_directory / "sweep.h5", "sweep")
    job, tasks = _SweepJob(output_directory, plan, splits), schedule_tasks(splits, conditions)
    trials, errors = {}, {}
    for task, outcome in run_cached_jobs(job, tasks, output_directory, workers, "sweep"):
        for index, condition in enumerate(task.conditions):
            key, query = (task.split, condition), task.split.query
            if isinstance(outcome, Failure):
                trials[key] = score_trial(Result(0.0), query, condition.method, plan.not_bone, {})
                errors[key] = f"{query.name}: {outcome.message}"
            else:
                trials[key] = outcome[index]
    keys = [(split, condition) for condition in conditions for split in splits]
    cases = [split.query.name for split in splits]
    sweep = Sweep.from_trials(conditions, cases, [trials[key] for key in keys], [key in errors for key in keys])
    messages = sorted(set(errors.values()))
    provenance = hdf5.Provenance(conditions[0].settings, {"set": job.set_digest})
    with acquire_lock(output_directory, "sweep"):
        hdf5.save_file(output_directory / "sweep.h5", "sweep", sweep, provenance)
        _write_analysis(output_directory, Analysis(sweep), list(map(remove_directories, messages)))
    return messages


class _SweepJob:
    """Caches each trial in a JSON file that is named by the digest of its inputs."""

    def __init__(self, output_directory: Path, plan: Plan, splits: Sequence[Split]) -> None:
        self._directory, self._not_bone = output_directory / STATE_DIRECTORY / "trials", plan.not_bone
        self._run_task = TaskRunner(plan.not_bone)
        cases = dict.fromkeys(case for split in splits for case in (split.query, *split.templates))
        self._case_digests = {case: atlas.hash_templates([case]) for case in cases}
        self.set_digest = compute_digest(list(self._case_digests.values()))

    def get_name(self, task: Task) -> str:
        return self._get_path(task.split, task.conditions[0]).stem

    def load_cached(self, task: Task) -> list[Trial] | None:
        trials = self._load_trials(task)
        return list(trials.values()) if len(trials) == len(task.conditions) else None

    def compute_and_save(self, task: Task) -> list[Trial]:
        trials = self._load_trials(task)
        pending = tuple(condition for condition in task.conditions if condition not in trials)
        for condition, trial in zip(pending, self._run_task(Task(task.split, pending)), strict=True):
            atomic.write_bytes(self._get_path(task.split, condition), msgspec.json.encode(trial))
            trials[condition] = trial
        return [trials[condition] for condition in task.conditions]

    def _load_trials(self, task: Task) -> dict[Condition, Trial]:
        trials = {}
        for condition in task.conditions:
            with suppress(FileNotFoundError, msgspec.DecodeError):
                trials[condition] = msgspec.json.decode(self._get_path(task.split, condition).read_bytes(), type=Trial)
        return trials

    def _get_path(self, split: Split, condition: Condition) -> Path:
        uses_cohort = condition.method == "transfer" and not condition.is_thesis_transfer
        cases = [self._case_digests[case] for case in (split.query, *split.templates)]
        cohort = [image.digest for image in split.cohort if uses_cohort]
        key = compute_digest((__version__, self._not_bone, cases, cohort, condition.method, condition.settings))
        return self._directory / f"{key}.json"


def _write_analysis(output_directory: Path, analysis: Analysis, errors: Sequence[str]) -> None:
    frames = {"results.csv": analysis.rows}
    frames |= {f"tables/{name}.csv": frame for name, frame in analysis.build_tables().items()}
    for name, frame in frames.items():
        tables.write_table(output_directory / name, list(frame.columns), frame.itertuples(index=False, name=None))
    plots = {
        f"plots/{name}.png": encode_figure(draw_box_plots(panels, title=name), "png")
        for name, panels in analysis.iter_plots()
        if panels
    }
    # The manifest removes obsolete plots and skips modified ones, which are overwritten because they are derived data.
    (manifest := ChecksumManifest(output_directory, "plots")).write_files(plots)
    for name in manifest.find_modified_files():
        atomic.write_bytes(output_directory / name, plots[name])
    write_sweep_report(output_directory, _COMMAND, analysis.compute_means(), [*frames, *plots], errors)
