"""`medseg annotate` in Chromium: input goes in through the mouse and keyboard, and the atlas is read from disk."""

import csv
import queue
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from medseg_cli.core.image import Grid, Image
from medseg_cli.core.settings import Settings
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.cases import find_cases
from medseg_cli.server.atlas_workspace import AtlasWorkspace


def read_masks(template):
    return {name: template.labels.get_mask(label) for label, name in template.labels.names.items()}


def read_points(template):
    return dict(zip(template.landmarks.names, template.landmarks.points.round().tolist(), strict=True))


def build_box_mask(left, top, right, bottom):
    mask = np.zeros((80, 100), bool)
    mask[top:bottom, left:right] = True
    return mask


def draw_box(editor, left, top, right, bottom):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    editor.click_positions(*np.subtract(corners, 0.5))
    editor.press_keys("Enter")


def expect_names(editor, kind, names):
    expect(editor.page.locator(f"#{kind}-list li span")).to_have_text(names)


def rename_part(editor, name, new_name):
    editor.wait_until_saved()
    editor.page.locator(".parts").get_by_text(name, exact=True).dblclick()
    editor.page.keyboard.insert_text(new_name)
    editor.press_keys("Enter")
    expect(editor.page.locator(".parts [aria-selected=true] span")).to_have_text(new_name)


def drop_name(editor, name):
    editor.select_part(name)
    editor.press_keys("Delete")
    expect(editor.page.locator(".parts").get_by_text(name, exact=True)).to_have_count(0)


def read_listed_names(atlas_directory):
    with (atlas_directory / "labels/names.csv").open() as file:
        return [row["name"] for row in csv.DictReader(file)]


def test_outlines_and_landmarks_become_an_atlas(open_atlas, start_server, open_page, tmp_path):
    editor = open_page(start_server(open_atlas()))
    markup_name = "<img src=x onerror=alert(1)>"
    editor.add_part("structure", "lung")
    draw_box(editor, 10, 10, 60, 50)
    editor.add_part("structure", "heart")
    draw_box(editor, 40, 30, 80, 70)
    editor.add_part("landmark", markup_name)
    editor.click_positions((20, 60), (90, 10))
    editor.drag_through((90, 10), (85, 20))
    editor.wait_until_saved()

    [template] = read_atlas(tmp_path / "atlas")
    assert (template.name, template.image.pixels.max()) == ("a", 4000)
    assert np.array_equal(read_masks(template)["lung"], build_box_mask(10, 10, 60, 50))
    assert np.array_equal(read_masks(template)["heart"], build_box_mask(40, 30, 80, 70))
    assert read_points(template) == {markup_name: [60, 20], "L01": [20, 85]}
    expect(editor.page.locator("#landmark-list li span").first).to_have_text(markup_name)
    assert editor.page.locator("img").count() == 0

    # The next image offers the same names, and a rename reaches every case.
    editor.press_keys("n")
    editor.wait_for_case("b")
    editor.click_positions((22, 61))
    editor.page.locator(".parts").get_by_text(markup_name).dblclick()
    editor.page.keyboard.insert_text("apex")
    editor.press_keys("Enter")
    expect(editor.page.locator("#landmark-list li span").first).to_have_text("apex")
    assert [read_points(template)["apex"] for template in read_atlas(tmp_path / "atlas")] == [[60, 20], [61, 22]]
    expect(editor.page.locator("#progress-text")).to_have_text("2 of 2 annotated")


def test_vertex_drag_and_eraser_can_be_undone_and_redone(open_atlas, start_server, open_page, tmp_path):
    def read_saved_mask():
        editor.wait_until_saved()
        return read_masks(read_atlas(tmp_path / "atlas")[0])["structure 1"]

    editor = open_page(start_server(open_atlas()))
    editor.press_keys("o")
    draw_box(editor, 10, 10, 60, 50)
    editor.press_keys("v")
    editor.drag_through((59.5, 30), (80, 30))
    dragged_mask = read_saved_mask()
    assert np.array_equal(dragged_mask[:, :59], build_box_mask(10, 10, 60, 50)[:, :59])
    assert dragged_mask[30, 77] and not dragged_mask[15, 77]

    editor.press_keys("e")
    editor.drag_through((20, 30), (40, 30))
    erased_mask = read_saved_mask()
    assert not erased_mask[30, 20:41].any() and erased_mask[20, 20:41].all()
    editor.press_keys("Control+z")
    assert np.array_equal(read_saved_mask(), dragged_mask)
    editor.press_keys("Control+Shift+z")
    assert np.array_equal(read_saved_mask(), erased_mask)

    editor.page.get_by_label("Structures may overlap").uncheck()
    editor.add_part("structure", "rib")
    editor.press_keys("b")
    editor.drag_through((30, 45), (30, 60))
    assert not read_saved_mask()[45, 30]
    assert read_masks(read_atlas(tmp_path / "atlas")[0])["rib"][45:60, 30].all()


def test_scissors_follow_an_edge(open_atlas, start_server, open_page, tmp_path, disc_mask):
    editor = open_page(start_server(open_atlas()))
    editor.press_keys("s")
    editor.click_positions((50, 15.5), (74.5, 40), (50, 64.5), (25.5, 40), (50, 15.5))
    expect(editor.page.locator("#progress-text")).to_have_text("1 of 2 annotated")
    mask = read_masks(read_atlas(tmp_path / "atlas")[0])["structure 1"]
    assert (mask & disc_mask).sum() / (mask | disc_mask).sum() > 0.93  # straight edges give 0.64


def test_window_keeps_the_full_bit_depth(open_atlas, write_scan, start_server, open_page):
    pixels = np.full((400, 100), 60_000, np.uint16)
    pixels[:200], pixels[200:, 50:] = 0, 60_001
    write_scan("0-long", Image.from_pixels(pixels))
    editor = open_page(start_server(open_atlas()))
    assert editor.page.locator(".viewport").count() == 4
    editor.page.fill("#window-level", "60000.5")
    editor.page.fill("#window-width", "1")
    editor.press_keys("Enter")
    editor.wait_for_frame()
    grey_values = editor.page.locator(".viewport:last-child canvas").first.evaluate(
        """(canvas) => [0.4, 0.6].map(
            (fraction) => canvas.getContext("2d").getImageData(fraction * canvas.width, canvas.height / 2, 1, 1).data[0]
        )"""
    )
    assert grey_values == [0, 255]


def test_volume_edits_are_mapped_to_the_stored_axes(open_atlas, write_scan, start_server, open_page, tmp_path):
    # The array axes run to the right, to superior and to posterior.
    index_to_world = np.array([[0, 2, 0, 0], [0, 0, 1, 0], [-1, 0, 0, 0], [0, 0, 0, 1]], float)
    pixels = np.random.default_rng(0).integers(-100, 100, (30, 12, 20)).astype(np.int16)
    write_scan("0-ct", Image(pixels, Grid(pixels.shape, index_to_world, "header")))
    editor = open_page(start_server(open_atlas()))
    editor.page.mouse.move(*editor.get_screen_position((4, 5)))
    editor.page.mouse.wheel(0, 100)
    expect(editor.page.locator("figcaption").first).to_have_text("Axial 7 / 12")
    editor.press_keys("l")
    editor.click_positions((4, 5))
    editor.press_keys("b")
    editor.drag_through((3, 2), (15, 2), pane_index=2)
    editor.wait_until_saved()
    [template] = read_atlas(tmp_path / "atlas")
    assert read_points(template) == {"L01": [25, 5, 5]}
    mask = read_masks(template)["structure 1"]
    assert mask[15, 9, 3:16].all() and mask.sum() == mask[15].sum()

    editor.page.get_by_label("Spherical brush").check()
    editor.press_keys("]", "]", "]", "]")
    editor.click_positions((10, 8), pane_index=2)
    editor.wait_until_saved()
    assert read_masks(read_atlas(tmp_path / "atlas")[0])["structure 1"][14:17, 3, 10].all()


def test_edits_from_two_tabs_are_merged(open_atlas, start_server, open_page, tmp_path):
    url = start_server(open_atlas())
    first_tab, second_tab = open_page(url), open_page(url)
    for tab, name, position in ((first_tab, "left", (10, 10)), (second_tab, "right", (90, 70))):
        tab.add_part("landmark", name)
        tab.click_positions(position)
        tab.wait_until_saved()
    assert read_points(read_atlas(tmp_path / "atlas")[0]) == {"left": [10, 10], "right": [70, 90]}
    expect(second_tab.page.locator("#landmark-count")).to_have_text("2 / 2")


def test_undo_survives_a_rename_a_dropped_name_and_a_review(open_atlas, start_server, open_page, tmp_path):
    editor = open_page(start_server(open_atlas()))
    editor.press_keys("l")
    editor.click_positions((10, 10))
    editor.drag_through((10, 10), (30, 20))
    rename_part(editor, "L01", "apex")
    editor.add_part("structure", "unused")
    drop_name(editor, "unused")
    editor.press_keys("x")
    editor.wait_for_case("b")
    editor.press_keys("p")
    editor.wait_for_case("a")
    expect(editor.page.locator("#case-status")).to_have_text("rejected")
    editor.press_keys("u", "Control+z")
    editor.wait_until_saved()
    assert read_points(read_atlas(tmp_path / "atlas")[0]) == {"apex": [10, 10]}

    # The released name means a new landmark, not the renamed one.
    editor.press_keys("l")
    editor.click_positions((70, 60))
    editor.wait_until_saved()
    assert read_points(read_atlas(tmp_path / "atlas")[0]) == {"apex": [10, 10], "L01": [60, 70]}


def test_extra_backspaces_do_not_destroy_a_3d_structure(open_atlas, write_scan, start_server, open_page, tmp_path):
    def read_saved_mask():
        editor.wait_until_saved()
        return read_masks(read_atlas(tmp_path / "atlas")[0])["bone"]

    write_scan("0-ct", Image.from_pixels(np.random.default_rng(0).integers(0, 99, (20, 20, 20)).astype(np.int16)))
    editor = open_page(start_server(open_atlas()))
    editor.add_part("structure", "bone")
    editor.press_keys("b")
    editor.drag_through((10, 3), (10, 16), pane_index=1)
    mask = read_saved_mask()
    editor.press_keys("o")
    editor.click_positions((3, 3), (15, 3))
    editor.press_keys(*["Backspace"] * 4)
    assert np.array_equal(read_saved_mask(), mask)

    # After another command, two presses clear the structure and drop its name. Undo restores it.
    editor.press_keys("v", "Backspace", "Backspace")
    expect_names(editor, "structure", [])
    editor.press_keys("Control+z")
    assert np.array_equal(read_saved_mask(), mask)


def test_undone_click_and_stroke_leave_no_part(open_atlas, start_server, open_page, tmp_path):
    url = start_server(open_atlas())
    editor = open_page(url)
    editor.press_keys("l")
    editor.click_positions((10, 10), (50, 30))
    editor.press_keys("b")
    editor.drag_through((20, 60), (40, 60))
    editor.wait_until_saved()
    editor.press_keys("Control+z", "Control+z")
    editor.wait_until_saved()
    for tab in (editor, open_page(url.replace("secret", "secret#b"))):
        expect_names(tab, "landmark", ["L01"])
        expect_names(tab, "structure", [])
    [template] = read_atlas(tmp_path / "atlas")
    assert (template.labels, read_points(template)) == (None, {"L01": [10, 10]})


def test_name_of_a_deleted_structure_can_be_reused(open_atlas, start_server, open_page, tmp_path):
    editor = open_page(start_server(open_atlas()))
    boxes = {"lung": (10, 10, 40, 40), "heart": (50, 30, 80, 70)}
    for name, box in boxes.items():
        editor.add_part("structure", name)
        draw_box(editor, *box)
    editor.wait_until_saved()
    editor.press_keys("Delete")
    editor.wait_until_saved()
    drop_name(editor, "heart")
    assert read_listed_names(tmp_path / "atlas") == ["lung"]
    rename_part(editor, "lung", "heart")
    assert read_listed_names(tmp_path / "atlas") == ["heart"]

    editor.press_keys("Control+z")
    editor.wait_until_saved()
    masks = read_masks(read_atlas(tmp_path / "atlas")[0])
    assert np.array_equal(masks["heart"], build_box_mask(*boxes["lung"]))
    assert np.array_equal(masks["heart (old)"], build_box_mask(*boxes["heart"]))


@pytest.mark.parametrize("is_same_origin", [True, False])
def test_second_tab_follows_a_rename(open_atlas, start_server, open_page, tmp_path, is_same_origin):
    """A tab of another origin receives no message from the first, so it sends the old name."""
    url = start_server(open_atlas())
    first_tab = open_page(url)
    first_tab.add_part("structure", "lung")
    draw_box(first_tab, 10, 10, 40, 40)
    first_tab.wait_until_saved()
    second_tab = open_page(url if is_same_origin else url.replace("127.0.0.1", "localhost"))
    second_tab.select_part("lung")
    second_tab.press_keys("o")
    rename_part(first_tab, "lung", "left lung")
    expect_names(second_tab, "structure", ["left lung" if is_same_origin else "lung"])
    draw_box(second_tab, 40, 10, 60, 40)
    second_tab.wait_until_saved()
    expect_names(second_tab, "structure", ["left lung"])
    [(name, mask)] = read_masks(read_atlas(tmp_path / "atlas")[0]).items()
    assert name == "left lung" and np.array_equal(mask, build_box_mask(10, 10, 60, 40))

    second_tab.press_keys("Control+z")
    second_tab.wait_until_saved()
    [(name, mask)] = read_masks(read_atlas(tmp_path / "atlas")[0]).items()
    assert name == "left lung" and np.array_equal(mask, build_box_mask(10, 10, 40, 40))


def test_prediction_is_a_draft_until_confirmed(hands, start_server, open_page, tmp_path):
    def expect_status(status, template_count):
        expect(editor.page.locator("#case-status")).to_have_text(status)
        expect(editor.page.locator("#draft-banner")).to_be_visible(visible=status == "draft")
        editor.wait_until_saved()
        assert len(read_atlas(atlas_directory)) == template_count

    atlas_directory = shutil.copytree(hands / "atlas", tmp_path / "atlas")
    [source] = find_cases([sorted((hands / "truth/images").iterdir())[1]])
    editor = open_page(f"{start_server(AtlasWorkspace(atlas_directory, [source], Settings()))}#{source.stem}")
    pinned_rows = editor.page.locator(".parts .pin[aria-pressed=true]")
    editor.press_keys("r")
    expect_status("draft", 1)
    expect(pinned_rows).to_have_count(0)
    assert not list((atlas_directory / "labels").glob(f"{source.stem}*"))

    editor.page.get_by_role("button", name="Confirm").click()
    expect_status("template", 2)
    expect(pinned_rows).to_have_count(editor.page.locator(".parts [data-is-present=true]").count())
    editor.press_keys("u")
    expect_status("draft", 1)
    expect(pinned_rows).to_have_count(0)
    editor.press_keys("Control+z")
    expect_status("new", 1)


def test_edit_that_the_browser_cannot_store_is_reported_and_saved(open_atlas, start_server, open_page, tmp_path):
    editor = open_page(start_server(open_atlas()))
    editor.page.evaluate("localStorage.setItem('filler', 'x'.repeat(5 * 2 ** 20 - 10))")
    editor.page.context.set_offline(True)
    editor.press_keys("l")
    editor.click_positions((10, 10), (50, 30))
    expect(editor.page.locator("#save-status")).to_contain_text("could not store the edits")
    editor.page.context.set_offline(False)
    editor.wait_until_saved()
    assert read_points(read_atlas(tmp_path / "atlas")[0]) == {"L01": [10, 10], "L02": [30, 50]}


def test_tab_closed_during_a_save_sends_its_pending_edits(open_atlas, start_server, open_page, tmp_path):
    workspace, is_released, saved_cases = open_atlas(), threading.Event(), queue.Queue()
    save_case = workspace.save_case

    def save_after_release(*arguments):
        is_released.wait()
        saved_cases.put(case := save_case(*arguments))
        return case

    workspace.save_case = save_after_release
    editor = open_page(start_server(workspace))
    editor.press_keys("l")
    editor.click_positions((10, 10), (50, 30))
    editor.page.close()
    is_released.set()
    for _ in range(2):
        saved_cases.get(timeout=60)
    assert read_points(read_atlas(tmp_path / "atlas")[0]) == {"L01": [10, 10], "L02": [30, 50]}


@contextmanager
def run_annotate_command(directory, port):
    arguments = ["annotate", "scans", "--atlas", "atlas", "-n", "1", "--port", str(port)]
    command = [sys.executable, "-m", "medseg_cli", *arguments]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def test_killed_server_and_closed_tab_lose_no_edit(open_atlas, open_page, tmp_path):
    with run_annotate_command(tmp_path, 0) as url:
        editor = open_page(url)
        expect(editor.page.locator("#case-list small")).to_have_text(["suggested", "new"])
        editor.press_keys("l")
        editor.click_positions((10, 10))
        editor.wait_until_saved()
    editor.drag_through((10, 10), (30, 20))
    expect(editor.page.locator("#save-status")).to_contain_text("Not saved")
    editor.page.close()
    assert read_points(read_atlas(tmp_path / "atlas")[0]) == {"L01": [10, 10]}

    with run_annotate_command(tmp_path, urlsplit(url).port) as new_url:
        assert new_url != url
        open_page(new_url).wait_until_saved()
    assert read_points(read_atlas(tmp_path / "atlas")[0]) == {"L01": [20, 30]}


def test_contours_and_slices_round_trip_on_random_masks(open_atlas, start_server, open_page):
    masks = np.random.default_rng(0).random((40, 4, 6, 7)) < np.linspace(0.05, 1, 40)[:, None, None, None]
    run_lists = [np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False)).tolist() for mask in masks]
    rebuilt_run_lists = open_page(start_server(open_atlas())).page.evaluate(
        """async ([runLists, shape]) => {
            const [{ Plane }, { getContours }, { rasterizePolygons }, { uniteRuns }] = await Promise.all(
                ["plane", "contours", "rasterize", "runs"].map((name) => import(`/static/geometry/${name}.js`)));
            return [0, 1, 2].map((axis) => runLists.map((runs) =>
                Array.from({ length: shape[axis] }, (_, index) => new Plane(shape, axis, index))
                    .map((plane) => plane.embedRuns(rasterizePolygons(getContours(runs, plane), plane)))
                    .reduce(uniteRuns)));
        }""",
        [run_lists, masks.shape[1:]],
    )
    assert rebuilt_run_lists == [run_lists] * 3
