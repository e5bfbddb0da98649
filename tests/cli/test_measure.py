"""`medseg measure`, `evaluate score --define` and `transfer --define`."""

import csv
import io
import json

import numpy as np
import PIL.Image
import pytest

from medseg_cli.core.annotation import Annotation, LabelMap, Template
from medseg_cli.core.image import Image
from medseg_cli.io.atlas import write_template
from medseg_cli.results.store import ResultStore

LUNG_COLUMNS = {"right_lung": slice(4, 20), "left_lung": slice(28, 44)}  # 40 pixels from edge to edge


def write_chests(directory, heart_widths):
    """The heart overlaps the lungs. Width 0 leaves it out."""
    for index, width in enumerate(heart_widths):
        lungs, heart = np.zeros((2, 32, 48), np.uint8)
        for label, columns in enumerate(LUNG_COLUMNS.values(), 1):
            lungs[4:28, columns] = label
        heart[14:26, 12 : 12 + width] = 3
        labels = LabelMap.from_layers([lungs, heart], dict(enumerate([*LUNG_COLUMNS, "heart"], 1)))
        write_template(directory, Template(f"chest-{index}", Image.from_pixels(60 * labels.ids), labels))
    return directory


def read_table(text):
    return {row["case"]: row for row in csv.DictReader(io.StringIO(text))}


@pytest.fixture
def truth(tmp_path):
    return write_chests(tmp_path / "truth", [18, 20, 24])


def test_table_has_values_units_and_reasons(medseg, tmp_path):
    directory = write_chests(tmp_path / "chests", [20, 0, 36, 20])
    (directory / "labels/chest-3.png").write_bytes(b"corrupt")
    result = medseg("measure", directory, "--define", "ctr", "--spacing", 0.5, status=1)
    lines = result.stdout.splitlines()
    assert lines[:4] == [
        "case,status,unit,heart_width,chest_width,CTR,calibration,message",
        "chest-0,ok,mm,10.0,20.0,0.5,manual,",
        'chest-1,review,mm,,20.0,,manual,"heart_width, CTR: heart is missing"',
        'chest-2,review,mm,,20.0,,manual,"heart_width, CTR: heart is truncated by the image border"',
    ]
    assert lines[4].startswith("chest-3,failed,,,,,") and "chest-3.png" in result.stderr


def test_unknown_structure_is_a_usage_error(medseg, tmp_path, truth):
    (path := tmp_path / "typo.toml").write_text('[measurements]\nsize = { area = "haert" }')
    output = tmp_path / "table.csv"
    for command in (["measure", truth], ["evaluate", "score", truth, truth]):
        error = medseg(*command, "--define", path, "-o", output, status=2).stderr
        assert error == f"medseg: {path}: measurements.size: unknown structure 'haert'; the nearest is 'heart'\n"
    assert not output.exists()


def test_output_replaces_only_its_own_table(medseg, tmp_path, truth):
    table = tmp_path / "table.csv"
    for _ in range(2):
        assert medseg("measure", truth, "--define", "ctr", "-o", table).output == ""
    table.write_text(edited := table.read_text().replace("message\n", "message,age\n"))
    for output in (table, truth / "labels/names.csv", truth / "landmarks/new.csv"):
        medseg("measure", truth, "--define", "ctr", "-o", output, status=2)
    assert table.read_text() == edited


def test_score_reports_agreement_and_applies_gates(medseg, tmp_path, truth):
    command = ["evaluate", "score", write_chests(tmp_path / "result", [17, 19, 20]), truth, "--define", "ctr"]
    outputs = [part for suffix in ("json", "csv", "png", "h5") for part in ("-o", tmp_path / f"scores.{suffix}")]
    medseg(*command, *outputs, "--max-mae", "CTR=0.051", "--max-bias", "heart_width=2")
    agreement = json.loads((tmp_path / "scores.json").read_text())["agreement"][0]
    assert (agreement["name"], agreement["mae"], agreement["bias"]) == ("heart_width", 2, -2)
    assert agreement["upper_limit"] == pytest.approx(-2 + 1.96 * np.sqrt(3))
    assert "chest-2,measurement,CTR,prediction,0.5\n" in (tmp_path / "scores.csv").read_text()
    assert PIL.Image.open(tmp_path / "scores.png").width > 1000  # three panels
    error = medseg(*command, "--max-bias", "CTR=0.04", "--min-icc", "CTR=0.9", status=3).stderr
    assert "CTR bias 0.05 is above 0.04" in error and "CTR icc" in error
    assert "nearest is 'CTR'" in medseg(*command, "--max-mae", "CRT=1", status=2).stderr

    command[2] = write_chests(tmp_path / "incomplete", [18, 20, 0])
    assert "CTR blank 1 is above 0" in medseg(*command, "--max-mae", "CTR=1", status=3).stderr
    medseg(*command, "--max-mae", "CTR=0", "--max-blank", "CTR=1")
    assert "CTR blank rose" in medseg(*command, "--baseline", tmp_path / "scores.h5", status=3).stderr


def test_result_directory_tables_and_scores_follow_review(medseg, tmp_path):
    """One run, because it is the slow part: chest-0 is the template."""
    truth, result = write_chests(tmp_path / "truth", [18, 20, 22, 24]), tmp_path / "result"
    transfer = ["transfer", "--preset", "thesis", "--atlas", write_chests(tmp_path / "atlas", [18]), "-o", result]
    medseg(*transfer, truth / "images", "--define", "hka", status=2)
    assert not (result / "cases").exists()
    (definitions := tmp_path / "area.toml").write_text('[measurements]\nheart = { area = "heart" }')
    medseg(*transfer, truth / "images", "--define", definitions)
    assert read_table((result / "measured.csv").read_text())["chest-0"]["heart"] == "216.0"
    assert medseg("measure", result, "--define", "ctr", "--report").output == ""
    assert read_table((result / "measured.csv").read_text())["chest-0"]["CTR"] == "0.45"

    store = ResultStore(result)
    store.save_correction("chest-1", Annotation(store.load_case("chest-0").annotation.labels))
    store.set_review_state("chest-2", "rejected")
    store.write_tables()
    table = (result / "measured.csv").read_text()
    assert table == medseg("measure", result, "--define", "ctr").stdout
    rows = [(row["status"], row["CTR"]) for row in read_table(table).values()]
    assert rows[1:3] == [("ok", "0.45"), ("rejected", "")]
    assert (result / "report.html").read_text().count('class="measurements"') == 3

    def get_scored_cases(*flags):
        medseg("evaluate", "score", result, truth, "-o", tmp_path / "scores.json", *flags)
        cases = json.loads((tmp_path / "scores.json").read_text())["cases"]
        return {name: case["missing"] for name, case in cases.items()}

    assert get_scored_cases() == {"chest-1": False, "chest-2": False, "chest-3": False}
    assert get_scored_cases("--corrected") == {"chest-1": False, "chest-2": True, "chest-3": False}
    medseg("evaluate", "score", truth, truth, "-o", baseline := tmp_path / "baseline.h5")
    error = medseg("evaluate", "score", result, truth, "--baseline", baseline, status=3).stderr
    assert "dice fell" in error and "were not scored" not in error
    transfer[4] = write_chests(tmp_path / "other atlas", [16])
    (truth / "images/chest-3.png").unlink()
    medseg(*transfer, truth / "images/chest-0.png")
    assert store.get_summary("chest-3").status == "stale"
    assert get_scored_cases("--only-found") == {"chest-0": False, "chest-1": False, "chest-2": False}
    assert get_scored_cases("--only-found", "--corrected") == {"chest-0": False, "chest-1": False}
