"""No visible output file holds an input's directory or an absolute path."""

import csv
from pathlib import Path

import pytest

PATIENT = "Zebulon O'Quixote"


def read_rows(text):
    return {row["case"]: row for row in csv.DictReader(text.splitlines())}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_outputs_hold_no_input_directory(medseg, tmp_path, monkeypatch, is_absolute):
    monkeypatch.chdir(tmp_path)
    study = (tmp_path if is_absolute else Path()) / PATIENT
    atlas, truth, output = study / "atlas", study / "truth", study / "output"
    scans, result = truth / "images", output / "result"
    for directory, count in ((atlas, 1), (truth, 3)):
        medseg("phantom", "hand", "-n", count, "--size", 64, "-o", directory)
    flags = "--preset", "thesis", "--set", f"encoder.directory={study}"
    (sweep_path := study / "sweep.toml").write_text('method = "transfer"\n')
    medseg("evaluate", "sweep", sweep_path, "--atlas", truth, *flags, "-o", output / "sweep")
    (scans / "broken.png").write_bytes((scans / "hand-001.png").read_bytes()[:60])
    (scans / "text.nii.gz").write_text("not a volume")
    exports = "--export", "labelme", "--export", "coco", "--export", "slicer", "--define", "metacarpals"
    for command in (
        ("transfer", "--atlas", atlas, scans, *exports, "-o", result),
        ("features", scans, "-o", output / "features"),
        ("flow", scans / "hand-000.png", scans, "-o", output / "flow"),
    ):
        assert str(scans / "broken.png") in medseg(*command, *flags, status=1).stderr
    (result / "labels/hand-001.png").write_text("not an image")
    medseg("accept", result, "hand-002")
    history_flags = "--history", output / "history.csv"
    score_flags = [word for suffix in ("h5", "csv", "json") for word in ("-o", output / f"scores.{suffix}")]
    medseg("evaluate", "score", result, study / "missing", *history_flags, status=1)
    (truth / "labels/hand-002.png").write_text("not an image")
    medseg("evaluate", "score", result, truth, "--report", *history_flags, *score_flags, *flags, status=1)

    paths = [path for path in output.rglob("*") if path.is_file() and ".medseg" not in path.parts]
    assert {"summary.csv", "measured.csv", "history.csv", "sweep.h5", "scores.h5"} <= {path.name for path in paths}
    for text in ("Zebulon", "Quixote", tmp_path.name):
        assert [path for path in paths if text.encode() in path.read_bytes()] == []
    rows = read_rows((result / "summary.csv").read_text())
    assert rows["broken"]["source"] == "broken.png" and rows["broken"]["message"].startswith("broken.png: ")
    assert rows["hand-001"]["message"].startswith("labels/hand-001.png: ")
    sources = read_rows(medseg("sources", result).stdout)
    assert sources.keys() == rows.keys() and sources["broken"]["path"] == str((scans / "broken.png").resolve())
    assert list(read_rows(medseg("sources", result, "hand-002").stdout)) == ["hand-002"]
    assert "has no case 'other'" in medseg("sources", result, "other", status=1).stderr
