"""A shape analysis as CSV tables and as a TPS file. Coordinates are written as x, y(, z)."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from medseg_cli.core.review import CaseSummary
from medseg_cli.io.tables import format_table
from medseg_cli.morphometrics.analysis import ShapeAnalysis, reflect_points
from medseg_cli.morphometrics.group_test import GroupTest

_DECIMALS = 8


def format_scores(analysis: ShapeAnalysis, summaries: Sequence[CaseSummary], units: Mapping[str, str]) -> str:
    """One row per analysed case."""
    summaries_by_case = {summary.case: summary for summary in summaries}
    columns = {
        "case": analysis.cases,
        "status": [summaries_by_case[case].status for case in analysis.cases],
        "group": analysis.groups,
        "unit": [units[case] for case in analysis.cases],
        "centroid_size": _round_values(analysis.centroid_sizes),
        "procrustes_distance": _round_values(analysis.procrustes_distances),
        "outlier": analysis.outliers.astype(int).tolist(),
        "reflected": analysis.reflected.astype(int).tolist(),
    }
    columns |= {f"PC{index}": _round_values(scores) for index, scores in enumerate(analysis.scores.T, 1)}
    columns["review_state"] = [summaries_by_case[case].review_state for case in analysis.cases]
    return format_table(list(columns), zip(*columns.values(), strict=True))


def format_coordinates(analysis: ShapeAnalysis) -> str:
    """The Procrustes coordinates, one row per case."""
    axes = "xyz"[: analysis.aligned.shape[-1]]
    header = ["case", *(f"{name}_{axis}" for name in analysis.point_names for axis in axes)]
    rows = _round_values(analysis.aligned[..., ::-1].reshape(len(analysis.cases), -1))
    return format_table(header, ([case, *row] for case, row in zip(analysis.cases, rows, strict=True)))


def format_variances(analysis: ShapeAnalysis) -> str:
    fractions = analysis.variance_fractions
    values = zip(analysis.model.variances.tolist(), *map(_round_values, (fractions, fractions.cumsum())), strict=True)
    rows = ([f"PC{index}", *row] for index, row in enumerate(values, 1))
    return format_table(["component", "variance", "fraction", "cumulative_fraction"], rows)


def format_excluded(analysis: ShapeAnalysis, summaries: Sequence[CaseSummary]) -> str:
    included = set(analysis.cases)
    rows = ([summary.case, summary.status, summary.message] for summary in summaries if summary.case not in included)
    return format_table(["case", "status", "message"], rows)


def format_group_test(test: GroupTest) -> str:
    columns = asdict(test)
    return format_table(list(columns), [list(columns.values())])


def format_tps(analysis: ShapeAnalysis) -> str:
    """The unaligned points, after reflection. Each case is translated to positive coordinates; in 2D, y points up."""
    lines = []
    for case, points, is_reflected in zip(analysis.cases, analysis.coordinates, analysis.reflected, strict=True):
        points = (reflect_points(points) if is_reflected else points)[:, ::-1]
        points = points * (1, -1) if points.shape[1] == 2 else points
        lines.append(f"{'LM' if points.shape[1] == 2 else 'LM3'}={len(points)}")
        lines += (" ".join(f"{value:.6f}" for value in point) for point in points - points.min(axis=0) + 1)
        lines.append(f"ID={'_'.join(case.split())}")
    return "\n".join(lines) + "\n"


def _round_values(values: np.ndarray) -> list:
    return values.round(_DECIMALS).tolist()
