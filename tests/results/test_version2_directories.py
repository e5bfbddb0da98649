"""The result directory and the editor's atlas in tests/fixtures/version2, which medseg 0.2 wrote."""

import csv
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from medseg_cli.core.settings import Settings
from medseg_cli.io.atlas import hash_templates, read_atlas
from medseg_cli.io.cases import find_cases
from medseg_cli.results.store import ResultStore
from medseg_cli.server.atlas_workspace import AtlasWorkspace

FIXTURES = Path(__file__).parents[1] / "fixtures/version2"
TRANSFER = ("transfer", "--atlas", "atlas", "scans", "-o", "results", "--preset", "thesis", "-j", 1)
ADDED_COLUMNS = {"summary.csv": "note", "measurements.csv": "remark", "measured.csv": "reader"}


@pytest.fixture(autouse=True)
def copy_fixtures(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("models"))
    monkeypatch.chdir(tmp_path)


def read_rows(directory, name):
    with Path(directory, name).open(newline="") as file:
        return list(csv.DictReader(file))


def read_annotation(directory, case_id):
    points = [(row["name"], row["x"], row["y"]) for row in read_rows(directory, f"landmarks/{case_id}.csv")]
    return np.array(PIL.Image.open(Path(directory, f"labels/{case_id}.png"))).tolist(), points


def check_work_is_whole(case_ids):
    expected = {row["case"]: row["review_state"] for row in read_rows(FIXTURES / "results", "summary.csv")}
    actual = {row["case"]: row["review_state"] for row in read_rows("results", "summary.csv")}
    assert actual == expected | {"unseen-edit": "corrected"}
    assert "/study/" not in Path("results/summary.csv").read_text()
    for case_id in case_ids(actual):
        assert read_annotation("results", case_id) == read_annotation(FIXTURES / "results", case_id), case_id
    for name, title in ADDED_COLUMNS.items():
        cells, expected_cells = (
            {(row["case"], row.get("name")): row[title] for row in read_rows(directory, name)}
            for directory in ("results", FIXTURES / "results")
        )
        assert cells == expected_cells and any(cells.values())


def test_reading_shows_every_review_state_and_writes_nothing():
    before = sorted(Path("results").rglob("*"))
    states = {summary.case: summary.review_state for summary in ResultStore(Path("results")).list_cases()}
    expected = {row["case"]: row["review_state"] for row in read_rows("results", "summary.csv")}
    assert states == expected | {"unseen-edit": "corrected"} and sorted(Path("results").rglob("*")) == before


@pytest.mark.parametrize("has_images", [True, False])
def test_update_of_the_tables_keeps_everything(has_images):
    if not has_images:
        shutil.rmtree("scans")
    ResultStore(Path("results")).write_tables()
    shutil.rmtree("results/.medseg"), shutil.rmtree("results/labels"), shutil.rmtree("results/corrections")
    ResultStore(Path("results")).write_tables()
    check_work_is_whole(list)


@pytest.mark.parametrize("scans_were_missing", [True, False])
def test_run_with_another_method_keeps_the_work(medseg, scans_were_missing):
    if scans_were_missing:
        Path("scans").rename("elsewhere")
        ResultStore(Path("results")).write_tables()
        Path("elsewhere").rename("scans")
    medseg(*TRANSFER)
    check_work_is_whole(lambda states: [name for name, state in states.items() if state and name != "rejected"])


def test_corrections_return_with_their_images(medseg):
    for name in ("image-deleted", "image-replaced"):
        PIL.Image.open(f"originals/{name}.png").save(f"scans/new-{name}.tif")
    medseg(*TRANSFER)
    rows = {row["case"]: row for row in read_rows("results", "summary.csv")}
    assert "image-deleted" not in rows and rows["new-image-deleted"]["note"] == "note image-deleted"
    for case_id in ("new-image-deleted", "new-image-replaced"):
        assert rows[case_id]["review_state"] == "corrected"
        assert (np.array(read_annotation("results", case_id)[0])[:4, :4] == 1).all()


def test_atlas_of_the_editor_opens_whole_and_an_edit_can_be_undone(open_tab):
    directory = Path("editor-atlas")
    expected = hash_templates(read_atlas(directory))
    tab = open_tab(AtlasWorkspace(directory, find_cases([Path("scans")]), Settings()))
    catalog = {entry["name"]: entry["color"] for entry in tab.client.get("/api/workspace").json["catalog"]}
    assert catalog.keys() == {"bone", "plate", "apex", "base", "unused"} and catalog["bone"] == "#123456"
    assert all(part["is_pinned"] for part in tab.open_case("untouched").values())
    tab.paint_structure("untouched", "plate", added=[0, 3])
    assert hash_templates(read_atlas(directory)) != expected
    tab.paint_structure("untouched", "plate", removed=[0, 3])
    assert hash_templates(read_atlas(directory)) == expected


def test_added_column_called_calibration_stays_beside_the_computed_one():
    header, *lines = (path := Path("results/measurements.csv")).read_text().splitlines()
    path.write_text("".join([f"{header},calibration\n", *(f"{line},coin\n" for line in lines)]))
    for _ in range(2):
        ResultStore(Path("results")).write_tables()
        titles, row, *_ = csv.reader(path.read_text().splitlines())
        assert [cell for title, cell in zip(titles, row, strict=True) if title == "calibration"] == ["none", "coin"]
