"""`report.html`, assembled from the stored previews one case at a time."""

import base64
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from pathlib import Path
from urllib.parse import quote

import jinja2
import msgspec
import numpy as np

from medseg_cli import __version__
from medseg_cli.core.atomic import write_bytes
from medseg_cli.core.review import CaseSummary
from medseg_cli.metrics.scores import CaseScore, Part, Scores, collect_agreements
from medseg_cli.reporting.colours import get_label_hex
from medseg_cli.reporting.formatting import (
    build_agreement_table,
    build_table,
    format_heading,
    format_quantity,
    format_value,
)
from medseg_cli.reporting.measured import Histogram, MeasuredCase, compute_histograms
from medseg_cli.reporting.preview import Details
from medseg_cli.reporting.preview_files import get_preview_path, load_details

_CARD_METRICS = ("dice", "landmark_error")
_TABLE_METRICS = ("dice", "hd95", "landmark_error")
_CARDS_PLACEHOLDER = "<!-- cards -->"  # escaped text cannot contain it


class Card(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One case's contribution to the report. The fields are packed, so that thousands decode quickly from msgpack."""

    html: bytes
    status: str
    sort_key: tuple[bool, float, bytes]
    structures: bytes  # msgpack: a list of (name, label)
    confidences: bytes  # little-endian float64 for each of `structures`; NaN if it has none


@dataclass
class _LegendEntry:
    label: int
    confidence_sum: float = 0.0
    count: int = 0


def render_report(
    directory: Path,
    title: str,
    summaries: Iterable[CaseSummary],
    scores: Scores | None = None,
    measured: Mapping[str, MeasuredCase] | None = None,
) -> bytes:
    """The report on the previews in `directory`: failed cases first, then by increasing confidence."""
    measured = measured or {}
    case_scores = {case.name: case for case in scores.cases} if scores else {}
    rows = {name: CaseSummary(name, "missing" if case.missing else "scored") for name, case in case_scores.items()}
    rows |= {summary.case: summary for summary in summaries}
    cards = (render_card(directory, row, measured.get(name), case_scores.get(name)) for name, row in rows.items())
    histograms = compute_histograms(case.get_values_by_label() for case in measured.values())
    return render_cards_page(title, cards, histograms, scores)


def render_card(
    directory: Path, summary: CaseSummary, measured: MeasuredCase | None = None, score: CaseScore | None = None
) -> Card:
    """The card of a case whose preview is in `directory`. The HTML holds only relative paths."""
    # A failed case has no preview: any stored one is from an earlier run.
    details = None if summary.status == "failed" else load_details(directory, summary.case)
    means = {name: mean for name, mean in score.get_means().items() if name.startswith(_CARD_METRICS)} if score else {}
    has_truth = bool(details and score) and (directory / get_preview_path(summary.case, "truth")).exists()
    tables = _build_tables(details or Details(""), score)
    if measured:
        rows = [[f"m{index}", item.name, item.format_value()] for index, item in enumerate(measured.values)]
        tables.insert(0, {"header": ["measurement", "value"], "rows": rows})
    html = _render_template(
        "card.html",
        summary=summary,
        details=details,
        means=means,
        has_truth=has_truth,
        measured=measured,
        tables=tables,
    )
    structures = details.structures if details else []
    return Card(
        html + b"\n",
        summary.status,
        (summary.status != "failed", _get_confidence(summary), summary.case.encode(errors="surrogatepass")),
        msgspec.msgpack.encode([(row.name, row.label) for row in structures]),
        np.array([row.confidence for row in structures], "<f8").tobytes(),
    )


def render_cards_page(
    title: str, cards: Iterable[Card], histograms: Sequence[Histogram], scores: Scores | None = None
) -> bytes:
    """The report of `cards`, which may come in any order."""
    ordered = sorted(cards, key=attrgetter("sort_key"))
    head, _, tail = _render_template(
        "page.html",
        title=title,
        statuses=Counter(card.status for card in ordered),
        legend=_build_legend(ordered),
        cards_placeholder=_CARDS_PLACEHOLDER,
        scores=scores,
        histograms=histograms,
        charts=_build_charts(scores) if scores else [],
    ).partition(_CARDS_PLACEHOLDER.encode())
    return b"".join([head, *(card.html for card in ordered), tail])


def write_report(directory: Path, title: str, summaries: Iterable[CaseSummary], scores: Scores | None = None) -> None:
    write_bytes(directory / "report.html", render_report(directory, title, summaries, scores))


def write_sweep_report(
    directory: Path, title: str, means: Mapping[str, Mapping[str, float]], files: Sequence[str], failures: Sequence[str]
) -> None:
    """`means` holds each metric's mean by condition. `files` are the tables and plots, relative to `directory`."""
    table = build_table("condition", means)
    page = _render_template("sweep.html", title=title, table=table, files=files, failures=failures)
    write_bytes(directory / "report.html", page)


def _render_template(name: str, **values: object) -> bytes:
    return _create_environment().get_template(name).render(version=__version__, **values).encode(errors="replace")


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {"heading": format_heading, "value": format_value, "colour": get_label_hex}
    environment.filters["quantity"] = format_quantity
    environment.filters["preview_url"] = lambda case, layer: quote(os.fsencode(get_preview_path(case, layer)))
    return environment


def _get_confidence(summary: CaseSummary) -> float:
    return -1 if summary.confidence is None or math.isnan(summary.confidence) else float(summary.confidence)


def _build_legend(cards: Iterable[Card]) -> dict[str, _LegendEntry]:
    groups = defaultdict(list)
    for card in cards:
        groups[card.structures].append(card.confidences)
    legend: dict[str, _LegendEntry] = {}
    for structures, rows in groups.items():
        columns = np.frombuffer(b"".join(rows), "<f8").reshape(len(rows), -1).T
        for (name, label), confidences in zip(msgspec.msgpack.decode(structures), columns, strict=True):
            entry = legend.setdefault(name, _LegendEntry(label))
            entry.confidence_sum += float(np.nansum(confidences))
            entry.count += int(np.count_nonzero(~np.isnan(confidences)))
    return legend


def _build_tables(details: Details, score: CaseScore | None) -> list[dict]:
    """The structure and landmark tables of a case. Each row starts with the id of its overlay element."""
    cells: dict[Part, dict[str, dict[str, str]]] = {"structure": defaultdict(dict), "landmark": defaultdict(dict)}
    for structure in details.structures:
        cells["structure"][details.size_unit][structure.name] = f"{structure.size:,.{0 if structure.size > 99 else 1}f}"
        cells["structure"]["confidence"][structure.name] = _format_confidence(structure.confidence)
    for landmark in details.landmarks:
        cells["landmark"]["confidence"][landmark.name] = (
            "missing" if landmark.missing else _format_confidence(landmark.confidence)
        )
    for item in score.iter_metric_values(radii=()) if score else ():
        if item.metric.startswith(_TABLE_METRICS):
            cells[item.part][format_heading(item.metric)][item.name] = format_value(item.value, item.metric)
    elements = {
        "structure": {row.name: f"s{row.label}" for row in details.structures},
        "landmark": {row.name: f"p{index}" for index, row in enumerate(details.landmarks)},
    }
    return [
        {
            "header": [part, *columns],
            "rows": [
                [elements[part].get(name, ""), name, *(column.get(name, "") for column in columns.values())]
                for name in dict.fromkeys(name for column in columns.values() for name in column)
            ],
        }
        for part, columns in cells.items()
        if columns
    ]


def _format_confidence(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def _build_charts(scores: Scores) -> list[tuple[str, str, list[list[str]]]]:
    """A title, an SVG figure in base 64 and a table for each of measurements, structures and landmarks."""
    from medseg_cli.reporting import plots

    charts = []
    if agreements := collect_agreements(scores.cases):
        charts.append(
            ("Agreement and Bland-Altman plots", plots.draw_bland_altman(agreements), build_agreement_table(agreements))
        )
    for part in ("structure", "landmark"):
        if panels := plots.get_score_panels(scores, part):
            table = build_table(part, scores.get_means_by_name(part))
            charts.append((f"Box plots and means by {part}", plots.draw_box_plots(panels), table))
    return [
        (title, base64.b64encode(plots.encode_figure(figure, "svg")).decode(), rows) for title, figure, rows in charts
    ]
