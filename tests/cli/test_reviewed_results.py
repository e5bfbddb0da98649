"""`evaluate score` and `shape` keep predictions, corrections and images of another anatomy apart."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

CASE_IDS = [f"hand-00{index}" for index in range(1, 6)]


def read_rows(path):
    with path.open() as file:
        return {row["case"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def study(medseg, hands, tmp_path_factory):
    """`predicted/` holds five hands, a copy of the last, and noise. In `reviewed/`, the ulna of hand-001 is then
    corrected, hand-002 accepted and hand-003 rejected."""
    directory = tmp_path_factory.mktemp("study")
    shutil.copytree(hands / "truth", directory / "truth", ignore=shutil.ignore_patterns("hand-000.*"))
    for path in list((directory / "truth").glob("*/hand-005.*")):
        shutil.copy(path, path.with_stem("hand-005-copy"))
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (192, 144), np.uint8)).save(directory / "noise.png")
    images = (directory / "truth/images", directory / "noise.png")
    medseg("transfer", "--atlas", hands / "atlas", *images, "-o", directory / "predicted")
    shutil.copytree(directory / "predicted", reviewed := directory / "reviewed")
    labels = Image.open(reviewed / "labels/hand-001.png")
    labels.paste(1, (0, 0, 8, 8))
    labels.save(reviewed / "labels/hand-001.png")
    medseg("accept", reviewed, "hand-002")
    medseg("reject", reviewed, "hand-003")
    return directory


@pytest.fixture
def run_score(medseg, study, tmp_path):
    def get_scores_and_notes(result, truth, *flags):
        outcome = medseg("evaluate", "score", study / result, study / truth, "-o", tmp_path / "s.json", *flags)
        return json.loads((tmp_path / "s.json").read_text()), outcome.stderr

    return get_scores_and_notes


def test_predictions_score_the_same_after_a_review(run_score):
    expected, _ = run_score("predicted", "truth")
    assert list(expected["cases"]) == [*CASE_IDS, "hand-005-copy"] and expected["summary"]["missing_cases"] == 0
    for result in ("reviewed", "reviewed/cases"):
        scores, notes = run_score(result, "truth")
        assert scores == expected
        assert "before any review (1 accepted, 1 corrected, 1 rejected, 3 unreviewed)" in notes
        assert "has their pixels: hand-005-copy" in notes


def test_prediction_of_a_case_that_became_a_template_is_the_earlier_one(medseg, hands, study, run_score, tmp_path):
    shutil.copytree(study / "reviewed", updated := tmp_path / "updated")
    medseg("transfer", "--atlas", hands / "atlas", "--atlas", updated, study / "truth/images", "-o", updated)
    expected, actual = (run_score(result, "truth")[0]["cases"] for result in ("predicted", updated))
    assert [actual[case_id] == expected[case_id] for case_id in CASE_IDS[:3]] == [True, True, False]


def test_corrected_option_scores_the_current_annotations(run_score):
    predicted = run_score("predicted", "truth")[0]["cases"]["hand-001"]["structures"]
    scores, notes = run_score("reviewed", "truth", "--corrected")
    assert scores["cases"]["hand-001"]["structures"]["ulna"]["dice"] < predicted["ulna"]["dice"]
    assert scores["cases"]["hand-003"]["missing"] and "corrections included (1 accepted, 1 corrected" in notes


def test_passing_gate_prints_nothing(run_score):
    assert run_score("reviewed", "truth", "--min-dice", 0.5)[1] == ""


def test_reviewed_directory_as_truth_gives_only_its_checked_parts(run_score):
    scores, notes = run_score("reviewed", "reviewed")
    assert list(scores["cases"]) == ["hand-001", "hand-002"] and scores["summary"]["spurious_structures"] == 0
    corrected = scores["cases"]["hand-001"]
    assert list(corrected["structures"]) == ["ulna"] and not corrected["landmarks"]
    assert corrected["structures"]["ulna"]["dice"] < 1 == scores["cases"]["hand-002"]["means"]["dice"]
    assert "edited and accepted parts of its reviewed cases (1 accepted, 1 corrected)" in notes


def test_unreviewed_directory_as_truth_is_reported_as_predictions(run_score):
    scores, notes = run_score("predicted", "predicted")
    assert list(scores["cases"]) == CASE_IDS
    assert "its unchecked predictions" in notes and "another anatomy: noise" in notes


def test_shape_leaves_out_another_anatomy_and_records_review_states(medseg, study, tmp_path):
    notes = medseg("shape", study / "reviewed", "-o", tmp_path).stderr
    assert "another anatomy: noise" in notes and "4 cases: 1 accepted, 1 corrected, 2 unreviewed" in notes
    states = {case_id: row["review_state"] for case_id, row in read_rows(tmp_path / "scores.csv").items()}
    assert states == {"hand-001": "corrected", "hand-002": "accepted", "hand-004": "", "hand-005": ""}
    assert read_rows(tmp_path / "excluded.csv").keys() == {"hand-003", "hand-005-copy", "noise"}
