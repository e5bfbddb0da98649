"""Scores as text, as files, and as a row of a history file."""

import fcntl
import json
import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

from medseg_cli.core import atomic
from medseg_cli.core.errors import InputError
from medseg_cli.core.redaction import remove_directories
from medseg_cli.io import tables
from medseg_cli.metrics.scores import CaseScore, Scores, collect_agreements
from medseg_cli.reporting import formatting
from medseg_cli.reporting.formatting import FIGURE_SIGNATURE
from medseg_cli.storage import hdf5

_HISTORY_METRICS: tuple[str, ...] = ("cases", "missing_cases", "dice", "worst_dice", "correctness")
_HISTORY_METRICS += ("hd95_mm", "hd95_px", "landmark_error_mm", "landmark_error_px")
_HISTORY_HEADER = ("time", "result", "truth", "status", *_HISTORY_METRICS, "message")
_SCORES_HEADER = ("case", "part", "name", "metric", "value")
HEADER_PATTERN = ",".join(_SCORES_HEADER).encode()
FILE_SIGNATURES = {".json": '{"summary": {'}  # identify scores files
FILE_SIGNATURES |= dict.fromkeys((".png", ".svg", ".pdf"), FIGURE_SIGNATURE)


def format_scores(scores: Scores, *, by_case: bool = False) -> str:
    """Tables of the means by structure and by landmark, or by case; then the summary."""
    if by_case:
        columns: dict[str, dict[str, float]] = {}
        for case in scores.cases:
            for metric, mean in case.get_means(radii=()).items():
                columns.setdefault(metric, {})[case.name] = mean
        mean_tables = [formatting.build_table("case", columns)]
    else:
        mean_tables = [
            formatting.build_table(part, scores.get_means_by_name(part)) for part in ("structure", "landmark")
        ]
    summary = [
        [formatting.format_heading(metric), formatting.format_value(value, metric)]
        for metric, value in scores.summary.items()
    ]
    blocks = [formatting.format_columns(rows) for rows in mean_tables if len(rows) > 1]
    blocks.append(formatting.format_columns(summary))
    if agreements := collect_agreements(scores.cases):
        blocks.append(formatting.format_columns(formatting.build_agreement_table(agreements)))
    if missing := [case.name for case in scores.cases if case.missing]:
        blocks.append(f"No result, so counted as missed: {', '.join(missing[:10])}{', ...' * (len(missing) > 10)}")
    return "\n\n".join(blocks)


def format_score_table(scores: Scores) -> str:
    rows = ((case.name, *key, round(value, 6)) for case in scores.cases for *key, value in _iter_rows(case, scores))
    return tables.format_table(_SCORES_HEADER, rows)


def save_scores(path: Path, scores: Scores, provenance: hdf5.Provenance) -> None:
    """Write JSON, a figure or HDF5, depending on the suffix of `path`."""
    if (suffix := path.suffix.lower()) == ".json":
        content: dict = {
            "summary": scores.summary,
            "cases": {case.name: _to_json(case, scores) for case in scores.cases},
        }
        if agreements := collect_agreements(scores.cases):
            content["agreement"] = [
                {"name": item.name, "unit": item.unit, **item.compute_statistics()} for item in agreements
            ]
        atomic.write_text(path, json.dumps(content, allow_nan=False) + "\n")
    elif suffix in FILE_SIGNATURES:
        from medseg_cli.reporting import plots

        atomic.write_bytes(path, plots.encode_figure(plots.draw_scores(scores, path.stem), suffix[1:]))
    else:
        hdf5.save_file(path, "scores", scores, provenance)


def append_history(path: Path, result: Path, truth: Path, summary: Mapping[str, float], message: str) -> None:
    """Append one run to a CSV file, under a lock. `message` is empty unless the run failed."""
    time = datetime.now().astimezone().isoformat(timespec="seconds")
    values = (round(summary[name], 6) if name in summary else None for name in _HISTORY_METRICS)
    message = remove_directories(message, result, truth, result.parent, truth.parent)
    row = (time, result.name or ".", truth.name or ".", "failed" if message else "ok", *values, message)
    header, line = tables.format_table(_HISTORY_HEADER, [row]).encode(errors="replace").split(b"\n", 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        content = file.read()
        if content and content.splitlines()[0] != header:
            raise InputError(f"{path}: the header is not that of a history file; choose another --history")
        file.write((b"" if content.endswith(b"\n") else b"\n" if content else header + b"\n") + line)


def _iter_rows(case: CaseScore, scores: Scores) -> Iterator[tuple[str, str, str, float]]:
    yield from ((item.part, item.name, item.metric, item.value) for item in case.iter_metric_values(scores.radii))
    if score := case.measurements:
        for name, predicted, true in zip(
            score.names, score.prediction.tolist(), score.ground_truth.tolist(), strict=True
        ):
            yield "measurement", name, "ground_truth", true
            if not math.isnan(predicted):
                yield "measurement", name, "prediction", predicted


def _to_json(case: CaseScore, scores: Scores) -> dict:
    content: dict = {"missing": case.missing, "means": case.get_means(scores.radii), "structures": {}, "landmarks": {}}
    for part, name, metric, value in _iter_rows(case, scores):
        content.setdefault(f"{part}s", {}).setdefault(name, {})[metric] = value
    if case.labels:
        content["confusion"] = {
            "classes": case.labels.confusion.classes,
            "counts": case.labels.confusion.counts.tolist(),
        }
    return content
