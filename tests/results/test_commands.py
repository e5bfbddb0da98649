"""`transfer`, `accept` and `reject` on the command line, with the stand-in method."""

import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

from medseg_cli.core.image import Image
from medseg_cli.core.patient import PatientOrientation
from medseg_cli.core.settings.load import load_settings
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.images import encode_image
from medseg_cli.pipeline.templates import AtlasInputs

TRANSFER = ("transfer", "--atlas", "atlas", "scans", "-o", "results")


@pytest.fixture(autouse=True)
def change_directory(study, monkeypatch):
    monkeypatch.chdir(study.directory)


def read_states(study):
    return {case_id: (row["status"], row["review_state"]) for case_id, row in study.read_summary().items()}


def read_prediction_inodes(study):
    return {path.name: path.stat().st_ino for path in study.results.glob("cases/*")}


def test_accept_and_reject_update_the_tables(medseg, study):
    medseg("accept", "results", "a")
    error = medseg("reject", "results", "absent", "b", status=1).stderr
    assert "'absent'" in error and error.count("\n") == 1
    assert read_states(study) == {"a": ("ok", "accepted"), "b": ("rejected", "rejected")}
    medseg("reject", "--undo", "results", "b")
    assert read_states(study)["b"] == ("ok", "")
    assert "not a result directory" in medseg("accept", "scans", "a", status=1).stderr
    assert not (study.directory / "scans/.medseg").exists()


def test_result_directory_contributes_only_its_reviewed_cases(medseg, study):
    assert "no accepted or corrected" in medseg("transfer", "--atlas", "results", "scans", "-o", "x", status=1).stderr
    study.write_image("c.png", 3), study.write_image("d.png", 4)
    medseg(*TRANSFER)
    medseg("accept", "results", "a"), medseg("reject", "results", "c")
    study.paint_file("labels/b.png", 1)
    templates = AtlasInputs([study.directory / "atlas", study.results]).load_templates()
    areas = {template.name: template.labels.get_mask(1).sum() for template in templates}
    assert areas == {"template": 32, "a": 32, "b": 42}
    medseg("transfer", "--atlas", "results", "scans", "-o", "other")
    assert (study.directory / "other/summary.csv").read_text().count(",template,") == 2


def test_every_atlas_option_counts(medseg, study):
    shutil.move("atlas", "first")
    study.set_atlas(height=6)
    shutil.copy("scans/a.png", "atlas/images/template.png")
    medseg("transfer", "--atlas", "first", *TRANSFER[1:])
    assert study.read_areas() == {"a": 48, "b": 32} and read_states(study)["a"] == ("ok", "template")


def test_output_used_as_atlas_reaches_a_fixed_point_even_if_images_move(medseg, study):
    command = (*TRANSFER, "--atlas", "results")
    shutil.rmtree("results")
    medseg(*command)
    study.paint_file("labels/a.png", 1)
    medseg(*command)
    inodes = read_prediction_inodes(study)
    (study.directory / "scans/a.png").rename(study.directory / "scans/c.png")
    assert medseg(*command).stderr == ""
    assert read_prediction_inodes(study)["b.h5"] == inodes["b.h5"]
    assert study.read_areas() == {"b": 32, "c": 42} and read_states(study)["c"] == ("ok", "corrected")


def test_update_arguments_repeat_the_run_from_any_directory(medseg, study, monkeypatch):
    flags = {"transfer.optimiser": "trw-s", "transfer.review_parts": ["bone"]}
    medseg(*TRANSFER, "--spacing", 0.5, "--optimiser", "trw-s", "--set", 'transfer.review_parts=["bone"]')
    inodes = read_prediction_inodes(study)
    monkeypatch.chdir("scans")
    medseg("transfer", *study.store.get_update_arguments())
    assert study.store.settings == load_settings(flags=flags) and read_prediction_inodes(study) == inodes


def test_spacing_rescales_measurements_and_keeps_corrections(medseg, study):
    study.paint_file("labels/a.png", 1)
    medseg(*TRANSFER, "--spacing", 0.5)
    assert study.read_areas() == {"a": 10.5, "b": 8} and study.read_table("measurements.csv")[0]["unit"] == "mm"


def test_review_threshold_and_gate_recompute_nothing(medseg, study):
    inodes, command = read_prediction_inodes(study), (*TRANSFER, "--set", "transfer.review_below=0.8", "--max-review")
    assert "2 cases need a review" in medseg(*command, 1, status=3).stderr
    assert "bone (0.75)" in study.read_summary()["a"]["message"]
    medseg("accept", "results", "a")
    medseg(*command, 1)
    assert read_prediction_inodes(study) == inodes


def test_truncated_structure_is_marked_and_flagged_unless_it_is_not_selected(medseg, study):
    study.write_image("cut.png", 100)
    medseg(*TRANSFER)
    assert study.read_summary()["cut"]["message"] == "truncated by the image border: bone"
    rows = study.read_table("measurements.csv")
    assert [(row["case"], row["name"]) for row in rows if row["truncated"] == "1"] == [("cut", "bone")]
    medseg(*TRANSFER, "--set", 'transfer.review_parts=["chip", "tip"]', "--max-review", 0)
    assert "no part 'bnoe'" in medseg(*TRANSFER, "--set", 'transfer.review_parts=["bnoe"]', status=2).stderr


def test_landmark_outside_the_image_is_blank_and_still_reads_back(medseg, study):
    PIL.Image.open("scans/a.png").crop((0, 0, 8, 16)).save("scans/narrow.png")
    medseg(*TRANSFER)
    assert study.read_table("landmarks/narrow.csv")[1] == {"name": "tip", "x": "", "y": "", "confidence": "0.0"}
    assert study.read_summary()["narrow"]["message"] == "outside the image or not found: tip"
    (template,) = read_atlas(None, [(study.directory / "scans/narrow.png", study.results / "landmarks/narrow.csv")])
    np.testing.assert_array_equal(template.landmarks.points, [[4, 3], [np.nan, np.nan]])


def test_bilateral_image_gives_two_independent_cases_on_the_whole_grid(medseg, study):
    left, right = (np.array(PIL.Image.open(f"scans/{name}.png")) for name in "ab")
    PIL.Image.fromarray(np.hstack([left, np.zeros((16, 3), np.uint8), right])).save("pair.png")
    command = ("transfer", "--atlas", "atlas", "--atlas", "results", "pair.png", "--bilateral", "-o", "results")
    shutil.rmtree("results")
    medseg(*command)
    columns = [np.flatnonzero(study.read_pixels(f"labels/pair_{side}.png").any(axis=0)) for side in ("left", "right")]
    assert (columns[0][0], columns[1][0]) == (1 + 2, 21 + 2) and study.store.settings.pose.mirror == "allow"
    assert study.read_table("landmarks/pair_right.csv")[0]["x"] == "23.0"
    study.paint_file("labels/pair_right.png", 1, columns=slice(30, 40))
    for _ in range(2):
        medseg(*command)
    assert study.read_areas() == {"pair_left": 32, "pair_right": 42}
    assert AtlasInputs([study.results]).load_templates()[0].landmarks is None
    medseg("accept", "results", "pair_right")
    template = AtlasInputs([study.results]).load_templates()[0]
    assert template.image.grid.shape == template.labels.ids.shape == (16, 22)
    assert template.landmarks.points[0].tolist() == [4, 2]


@pytest.mark.parametrize(
    ("statement", "flags", "expected"),
    [
        (PatientOrientation("", "right"), (), ["right"]),
        (PatientOrientation("FL"), (), [""]),
        (PatientOrientation("FL"), ("--bilateral",), ["right", "left"]),
    ],
)
def test_summary_gives_the_side_of_the_patient_where_it_is_known(medseg, study, statement, flags, expected):
    pixels = np.hstack([np.array(PIL.Image.open(f"scans/{name}.png")) for name in "ab"])
    suffix, data = encode_image(replace(Image.from_pixels(pixels), orientation=statement))
    (study.directory / f"stated{suffix}").write_bytes(data)
    shutil.rmtree("results")
    medseg("transfer", "--atlas", "atlas", f"stated{suffix}", *flags, "-o", "results")
    assert [row["patient_side"] for row in study.read_summary().values()] == expected
