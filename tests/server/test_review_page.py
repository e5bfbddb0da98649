"""`medseg review` in Chromium, on a real transfer of phantom hands."""

import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from medseg_cli.measurements.definitions import parse_definitions
from medseg_cli.results.store import ResultStore
from medseg_cli.server.result_workspace import ResultWorkspace


@pytest.fixture(scope="module")
def transferred_directory(hands, tmp_path_factory):
    directory = tmp_path_factory.mktemp("review") / "results"
    images = sorted((hands / "truth/images").iterdir())[1:4]
    arguments = ["--atlas", hands / "atlas", *images, "-o", directory, "--set", "transfer.cohort=0"]
    subprocess.run([sys.executable, "-m", "medseg_cli", "transfer", *arguments], check=True)
    return directory


@pytest.fixture
def store(transferred_directory, tmp_path):
    return ResultStore(shutil.copytree(transferred_directory, tmp_path / "results"))


@pytest.fixture
def workspace(store):
    workspace = ResultWorkspace(store.directory)
    with workspace.run_background_tasks():
        yield workspace


@pytest.fixture
def case_ids(store):
    return [summary.case for summary in sorted(store.list_cases(), key=lambda summary: summary.confidence)]


def read_rows(path, key):
    with path.open() as file:
        return {row[key]: row for row in csv.DictReader(file)}


def read_position(store, case_id, name):
    row = read_rows(store.directory / "landmarks" / f"{case_id}.csv", "name")[name]
    return np.array([float(row["x"]), float(row["y"])])


def drag_landmark(editor, store, case_id, index=0):
    start = store.load_case(case_id).annotation.landmarks.points[index, ::-1]
    editor.drag_through(start, np.add(start, (4, 0)))
    editor.wait_until_saved()


def test_keys_and_drags_reach_the_result_files(store, case_ids, start_server, open_page):
    first_name, second_name = store.load_case(case_ids[0]).annotation.landmarks.names[:2]
    definitions = parse_definitions(f'[measurements]\ngap = {{ distance = ["{first_name}", "{second_name}"] }}')
    workspace = ResultWorkspace(store.directory)
    with workspace.run_background_tasks():
        editor = open_page(start_server(workspace, definitions))
        expect(editor.page.locator("#case-list strong")).to_have_text(case_ids)
        start, other = (read_position(store, case_ids[0], name) for name in (first_name, second_name))

        # The measurement follows the drag before anything is saved.
        target = np.add(other, (0, -20))
        editor.page.mouse.move(*editor.get_screen_position(start))
        editor.page.mouse.down()
        editor.page.mouse.move(*editor.get_screen_position(target))
        expect(editor.page.locator("#measurement-list output")).to_have_text("20.0 px")
        assert store.get_summary(case_ids[0]).review_state == ""
        editor.page.mouse.up()
        editor.wait_until_saved()
        assert read_position(store, case_ids[0], first_name) == pytest.approx(target, abs=0.01)

        editor.press_keys("Control+z")
        editor.wait_until_saved()
        assert store.get_summary(case_ids[0]).review_state == ""
        editor.press_keys("Control+y", "a")
        editor.wait_for_case(case_ids[1])
        editor.press_keys("a")
        editor.wait_for_case(case_ids[2])
        editor.press_keys("x")
        expect(editor.page.locator("#progress-text")).to_have_text("3 of 3 reviewed")
        expect(editor.page.locator("#notices")).to_be_empty()
    rows = read_rows(store.directory / "summary.csv", "case")
    assert [rows[case_id]["review_state"] for case_id in case_ids] == ["corrected", "accepted", "rejected"]


def test_review_of_an_outdated_annotation_is_refused(store, workspace, case_ids, start_server, open_page):
    editor = open_page(start_server(workspace))
    editor.wait_for_case(case_ids[0])
    annotation = store.load_case(case_ids[0]).annotation
    annotation.landmarks.points[0] += 5
    store.save_correction(case_ids[0], annotation)
    editor.press_keys("x")
    expect(editor.page.locator("#notices")).to_contain_text("review it again")
    assert store.get_summary(case_ids[0]).review_state == "corrected"


def test_drag_re_registers_the_unpinned_parts(store, workspace, case_ids, start_server, open_page):
    prediction = store.load_case(case_ids[0]).prediction
    index = prediction.landmarks.points[:, 0].argmin()  # a fingertip
    start = prediction.landmarks.points[index, ::-1]
    target = np.add(start, (8, 0))
    editor = open_page(start_server(workspace))
    editor.page.get_by_label("after each drag").check()
    with editor.page.expect_response("**/api/registration*"):
        editor.drag_through(start, target)
    expect(editor.page.locator("[data-command=register]")).to_have_attribute("aria-pressed", "false")
    editor.wait_until_saved()
    annotation = store.load_case(case_ids[0]).annotation
    assert annotation.landmarks.points[index, ::-1] == pytest.approx(target, abs=0.01)
    assert not np.array_equal(annotation.labels.ids, prediction.labels.ids)
    editor.page.reload()
    expect(editor.page.locator(".parts .pin[aria-pressed=true]")).to_have_count(1)


def test_update_changes_only_the_unreviewed_cases(store, workspace, case_ids, start_server, open_page):
    revisions = [store.get_summary(case_id).revision for case_id in case_ids]
    editor = open_page(start_server(workspace))
    editor.press_keys("a")
    editor.page.click("#update")
    expect(editor.page.locator("#notices")).to_have_text("Updated 2 of 2 cases.")
    summaries = [store.get_summary(case_id) for case_id in case_ids]
    assert [summary.revision in revisions for summary in summaries] == [True, False, False]
    assert [summary.review_state for summary in summaries] == ["accepted", "", ""]


def test_update_reports_rejected_and_corrected_cases_and_keeps_undo(
    store, workspace, case_ids, start_server, open_page
):
    editor = open_page(start_server(workspace))
    editor.press_keys("a")
    editor.wait_for_case(case_ids[1])
    editor.press_keys("x")
    editor.wait_for_case(case_ids[2])
    drag_landmark(editor, store, case_ids[2])
    corrected_point = store.load_case(case_ids[2]).annotation.landmarks.points[0]
    drag_landmark(editor, store, case_ids[2])
    editor.page.click("#update")
    expect(editor.page.locator("#notices")).to_contain_text("Updated")
    assert editor.page.inner_text("#notices") == (
        "Updated 2 of 2 cases. Rejected cases (1) were predicted again, and stay rejected. "
        "In corrected cases (1), only the unchecked parts were predicted again."
    )

    updated = store.load_case(case_ids[2]).annotation
    editor.press_keys("Control+z")
    editor.wait_until_saved()
    annotation = store.load_case(case_ids[2]).annotation
    assert annotation.landmarks.points[0] == pytest.approx(corrected_point)
    assert np.array_equal(annotation.landmarks.points[1:], updated.landmarks.points[1:], equal_nan=True)
    assert np.array_equal(annotation.labels.ids, updated.labels.ids)
    assert [store.get_summary(case_id).review_state for case_id in case_ids] == ["accepted", "rejected", "corrected"]


@pytest.mark.parametrize("review_state", ["accepted", "rejected"])
def test_undo_restores_the_review_state(store, workspace, case_ids, start_server, open_page, review_state):
    store.set_review_state(case_ids[0], review_state)
    editor = open_page(f"{start_server(workspace)}#{case_ids[0]}")
    drag_landmark(editor, store, case_ids[0])
    editor.press_keys("Control+z")
    editor.wait_until_saved()
    assert store.get_summary(case_ids[0]).review_state == review_state


def test_undone_click_leaves_no_landmark(store, workspace, case_ids, start_server, open_page):
    names = list(store.load_case(case_ids[0]).annotation.landmarks.names)
    editor = open_page(start_server(workspace))
    rows = editor.page.locator("#landmark-list li span")
    editor.press_keys("l")
    editor.click_positions((3, 3))
    editor.wait_until_saved()
    expect(rows).to_have_count(len(names) + 1)
    editor.press_keys("Control+z")
    editor.wait_until_saved()
    expect(rows).to_have_text(names)
    assert list(store.load_case(case_ids[0]).annotation.landmarks.names) == names
    assert store.get_summary(case_ids[0]).review_state == ""
    editor.press_keys("n")
    editor.wait_for_case(case_ids[1])
    expect(rows).to_have_text(names)


def test_truncated_follows_a_correction(store, workspace, case_ids, start_server, open_page):
    def read_truncated_cell():
        editor.wait_until_saved()
        store.write_tables()
        with (store.directory / "measurements.csv").open() as file:
            return next(
                row["truncated"] for row in csv.DictReader(file) if (row["case"], row["name"]) == (case_ids[0], name)
            )

    name = "metacarpal 3"  # far from the image border
    editor = open_page(start_server(workspace))
    editor.select_part(name)
    editor.press_keys("b")
    editor.drag_through((0, 20), (25, 20))
    assert read_truncated_cell() == "1"
    editor.press_keys("]", "]", "e")
    editor.click_positions((0, 20))
    assert read_truncated_cell() == "0"
