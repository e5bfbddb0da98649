"""Defined measurements as a table, and as the drawings and histograms of the report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from medseg_cli.core.calibration import get_calibration
from medseg_cli.core.image import Grid
from medseg_cli.core.review import CaseSummary
from medseg_cli.io.tables import format_rows, format_table
from medseg_cli.measurements.evaluation import Measurement
from medseg_cli.reporting.drawing import format_polylines
from medseg_cli.reporting.formatting import format_label, format_quantity
from medseg_cli.reporting.planes import Planes
from medseg_cli.reporting.preview import SIDE

HEADER_PATTERN = rb"case,status,unit,.*,message"
_SIGNIFICANT_DIGITS = 7
_LENGTH_MESSAGES = {
    "detector": "lengths are at the detector, so they are magnified",
    "support": "lengths are at the patient support, so they are magnified",
    "unknown": "lengths may be magnified: the file does not say where its spacing holds",
}


@dataclass(frozen=True)
class MeasuredValue:
    name: str
    value: float | None
    unit: str
    reason: str
    svg_path: str  # on the canvas of the case's preview

    def format_value(self) -> str:
        return self.reason if self.value is None else format_quantity(self.value, self.unit)


@dataclass(frozen=True)
class MeasuredCase:
    unit: str
    canvas_shape: tuple[int, ...]
    values: tuple[MeasuredValue, ...]
    calibration: str

    @classmethod
    def from_measurements(cls, measurements: Mapping[str, Measurement], grid: Grid) -> Self:
        planes, values = Planes(grid, SIDE), []
        for name, item in measurements.items():
            svg_path = format_polylines(view for line in item.lines for view in planes.project_points(line))
            values.append(MeasuredValue(name, item.value, item.unit, item.reason, svg_path))
        return cls(grid.unit, planes.shape, tuple(values), get_calibration(grid))

    def get_values_by_label(self) -> dict[str, float]:
        """The values that are not blank, by name and unit."""
        return {format_label(item.name, item.unit): float(item.value) for item in self.values if item.value is not None}


@dataclass(frozen=True)
class Histogram:
    label: str
    counts: list[int]
    edges: list[float]
    median: float


def format_measurements(
    names: Iterable[str], summaries: Iterable[CaseSummary], cases: Mapping[str, MeasuredCase]
) -> str:
    """CSV with one row per summary."""
    names = list(names)
    rows = (format_measurement_row(names, summary, cases.get(summary.case)) for summary in summaries)
    return format_table(list_measurement_columns(names), []) + "".join(rows)


def list_measurement_columns(names: Iterable[str]) -> list[str]:
    return ["case", "status", "unit", *names, "calibration", "message"]


def format_measurement_row(names: Iterable[str], summary: CaseSummary, case: MeasuredCase | None) -> str:
    """One CSV line, with its newline. A case with a blank measurement has status `review`."""
    if not case:
        return format_rows([[summary.case, summary.status, None, *(None for _ in names), None, summary.message]])
    blank_names = defaultdict(list)
    for item in case.values:
        if item.value is None:
            blank_names[item.reason].append(item.name)
    messages = [f"{', '.join(blank)}: {reason}" for reason, blank in blank_names.items()]
    messages += [summary.message] if summary.status != "ok" else []
    if any(item.value is not None and item.unit.startswith("mm") for item in case.values):
        messages.append(_LENGTH_MESSAGES.get(case.calibration, ""))
    values = (item.value and float(f"{item.value:.{_SIGNIFICANT_DIGITS}g}") for item in case.values)
    status = "review" if blank_names else summary.status
    return format_rows(
        [[summary.case, status, case.unit, *values, case.calibration, "; ".join(filter(None, messages))]]
    )


def compute_histograms(cases: Iterable[Mapping[str, float]]) -> list[Histogram]:
    """One histogram per label, from each case's `MeasuredCase.get_values_by_label`."""
    samples = defaultdict(list)
    for case in cases:
        for label, value in case.items():
            samples[label].append(value)
    histograms = []
    for label, values in samples.items():
        counts, edges = np.histogram(np.round(values, 6), "sturges")
        histograms.append(Histogram(label, counts.tolist(), edges.tolist(), float(np.median(values))))
    return histograms
