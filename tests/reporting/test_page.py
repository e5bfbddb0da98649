"""The HTML report, rendered in Chromium."""

import html
import json
import os
import re
from dataclasses import replace

import cv2
import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect

from medseg_cli.core.annotation import Annotation, LabelMap
from medseg_cli.core.result import Result
from medseg_cli.core.review import CaseSummary
from medseg_cli.io.atlas import write_template
from medseg_cli.io.formats.raster import get_palette_colour
from medseg_cli.measurements.definitions import parse_definitions
from medseg_cli.measurements.evaluation import evaluate_definitions
from medseg_cli.phantoms.hand_ct import generate_hand_ct
from medseg_cli.phantoms.rectangles import generate_rectangles
from medseg_cli.reporting import drawing, plots
from medseg_cli.reporting.measured import MeasuredCase
from medseg_cli.reporting.page import Card, render_card, render_cards_page, render_report, write_report
from medseg_cli.reporting.preview import Details, Preview, StructureRow, render_result_preview
from medseg_cli.reporting.preview_files import save_preview

MARKUP = "<b>'$\\x$\"</script>"
URL_UNSAFE_CASE_ID = "é #1 <b>%20?"


def render_preview(case):
    return render_result_preview(case.image, Result(0.5, None, case.labels, {1: 0.25}, case.landmarks))


def count_decodable_images(page, selector):
    """Raises if any image fails to load."""
    script = "images => Promise.all(images.map(({src}) => Object.assign(new Image(), {src}).decode()))"
    return len(page.locator(selector).evaluate_all(script))


@pytest.fixture
def case():
    template = generate_rectangles()
    return replace(template, name=URL_UNSAFE_CASE_ID, labels=LabelMap(template.labels.ids, {1: MARKUP}))


def test_report_sorts_filters_and_enlarges_cases(page, tmp_path, case):
    for name, template in ((case.name, case), ("volume", generate_hand_ct(size=48)), ("broken", case)):
        save_preview(tmp_path, name, render_preview(template))
    summaries = [
        CaseSummary("volume", "ok", 0.9),
        CaseSummary(case.name, "review", 0.2, message=MARKUP),
        CaseSummary("broken", "failed", message="truncated file"),
    ]
    write_report(tmp_path, MARKUP, summaries)
    assert not re.search(r"https?:", (tmp_path / "report.html").read_text())
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("article h2")).to_have_text(["broken", case.name, "volume"])
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".message")).to_have_text(["truncated file", MARKUP])
    assert page.locator("#legend td").all_text_contents()[:2] == [MARKUP, "0.25"]
    assert count_decodable_images(page, "article img") == 4
    expect(page.locator(".overlay").first).to_be_visible()
    page.uncheck("#overlay")
    expect(page.locator(".overlay").first).to_be_hidden()

    page.locator("article").nth(1).click()
    overlay = page.locator("#viewport .overlay")
    expect(overlay).to_be_hidden()
    page.keyboard.press("o")
    expect(overlay).to_be_visible()
    assert overlay.bounding_box()["height"] > 2 * page.locator("article figure").first.bounding_box()["height"]
    assert page.locator("#case-details td").all_text_contents()[:3] == [MARKUP, f"{case.labels.ids.sum():,}", "0.25"]
    page.locator("#case-details td").first.hover()
    expect(overlay).to_have_attribute("src", re.compile("#s1$"))
    page.keyboard.press("ArrowRight")
    expect(page.locator("#case-details h2")).to_have_text("volume")
    page.click("#close")
    page.click("label[data-status=review]")
    expect(page.locator("article:not([hidden]) h2")).to_have_text([case.name])


def test_scored_report_shows_box_plots_and_ground_truth(page, medseg, tmp_path, case):
    result, truth = tmp_path / "result", tmp_path / "truth"
    for directory, template in ((result, case), (truth, case), (truth, replace(case, name="absent"))):
        write_template(directory, template)
    save_preview(result, case.name, render_preview(case))
    assert medseg("evaluate", "score", result, truth, "--report").output == ""
    page.goto((result / "report.html").as_uri())
    expect(page.locator(".status")).to_have_text(["missing", "scored"])
    expect(page.locator("article b")).to_have_text(["0.000", "181.02", "1.000", "0.00"])
    assert count_decodable_images(page, ".chart, .truth") == 3
    expect(page.locator(".truth")).to_be_visible()
    page.keyboard.press("t")
    expect(page.locator(".truth")).to_be_hidden()


def test_report_of_1000_cases_is_small_and_loads_images_lazily(tmp_path, case):
    preview = render_preview(case)
    summaries = [CaseSummary(f"case-{index}", "ok", index / 1000) for index in range(1000)]
    for summary in summaries:
        save_preview(tmp_path, summary.case, preview)
    report = render_report(tmp_path, "title", summaries)
    assert report.count(b"<img ") == report.count(b'<img loading="lazy"') == 2000
    assert len(report) < 1_500_000


def test_svg_overlay_covers_label_pixels(page, tmp_path):
    ids = np.zeros((300, 400), np.uint16)
    ids[20:200, 30:250], ids[60:120, 80:140], ids[250:, 300:] = 1, 0, 2035
    (tmp_path / "overlay.svg").write_text(drawing.build_svg(ids.shape, drawing.draw_structures([ids])))
    page.goto((tmp_path / "overlay.svg").as_uri())
    screenshot = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR_RGB)[:300, :400]
    assert ((screenshot.min(axis=2) < 240) == (ids > 0)).mean() > 0.99
    np.testing.assert_allclose(screenshot[270, 350], 0.8 * 255 + 0.2 * np.array(list(get_palette_colour(2035))), atol=2)


def test_non_utf8_case_id_is_percent_encoded(tmp_path, case):
    case_id = os.fsdecode(b"caf\xe9")
    save_preview(tmp_path, case_id, render_preview(case))
    assert b'src="previews/caf%E9.jpg"' in render_report(tmp_path, "title", [CaseSummary(case_id, "ok", 0.5)])


@pytest.mark.filterwarnings("error")
def test_box_plot_labels_are_escaped():
    svg = plots.encode_figure(plots.draw_box_plots({MARKUP: {MARKUP: [1, 2, 3], "骨": []}}), "svg").decode()
    assert svg.count(html.escape(MARKUP, quote=False)) == 2


def test_report_draws_measurements_and_their_histograms(page, tmp_path, case):
    definitions = parse_definitions(f"[measurements]\n{json.dumps(MARKUP)} = {{ width = {json.dumps(MARKUP)} }}")
    measurements = evaluate_definitions(definitions, Annotation(case.labels), case.image.grid)
    measured = {case.name: MeasuredCase.from_measurements(measurements, case.image.grid)}
    save_preview(tmp_path, case.name, render_preview(case))
    report = render_report(tmp_path, "title", [CaseSummary(case.name, "ok", 0.5)], measured=measured)
    (tmp_path / "report.html").write_bytes(report)
    page.goto((tmp_path / "report.html").as_uri())
    width = case.labels.ids.any(axis=0).sum()
    expect(page.locator("#histograms h2")).to_have_text(f"{MARKUP} (px)")
    expect(page.locator(".measurement")).to_have_text(f"{MARKUP} {width}.0 px")
    image_width = min(page.locator("figure").bounding_box()[side] for side in ("width", "height"))
    line_width = page.locator("figure path").evaluate("path => path.getBoundingClientRect().width")
    assert line_width == pytest.approx(width * image_width / 128, abs=1)
    page.click("article")
    page.locator("#case-details td").first.hover()
    expect(page.locator("#viewport path")).to_have_class("m0 highlighted")


def test_preview_draws_overlapped_structure_whole(case):
    stripe = np.zeros_like(case.labels.ids)
    stripe[60:66] = 2
    labels = LabelMap.from_layers([case.labels.ids, stripe], {1: MARKUP, 2: "stripe"})
    plain, overlapped = render_preview(case), render_preview(replace(case, labels=labels))
    assert re.search('<path id="s1".*?>', plain.overlay_svg)[0] in overlapped.overlay_svg
    assert overlapped.details.structures[0] == plain.details.structures[0]


def test_cards_survive_msgpack_and_join_in_any_order(tmp_path):
    for case_id, confidences in {"a": (0.2, None), "b": (0.6, 0.9)}.items():
        rows = [StructureRow(index + 1, f"bone {index}", 5.0, value) for index, value in enumerate(confidences)]
        save_preview(tmp_path, case_id, Preview(b"", "", Details("", structures=rows)))
    summaries = [CaseSummary("b", "ok", 0.9), CaseSummary("caf\udce9", "failed"), CaseSummary("a", "review", 0.2)]
    encoded = msgspec.msgpack.encode([render_card(tmp_path, summary) for summary in reversed(summaries)])
    page = render_cards_page("title", msgspec.msgpack.decode(encoded, type=list[Card]), [])
    assert page == render_report(tmp_path, "title", summaries)
    assert re.findall(rb"<h2>(.*?)</h2>", page) == [b"caf?", b"a", b"b"]
    assert re.findall(rb"<td>bone \d</td><td>(.*?)</td>", page) == [b"0.40", b"0.90"]
