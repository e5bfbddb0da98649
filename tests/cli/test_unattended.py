"""Unattended runs. Most tests use the thesis preset, which is quick and shares the pipeline."""

import csv
import ctypes
import faulthandler
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import weakref
from functools import partial

import h5py
import numpy as np
import pytest
from PIL import Image

from medseg_cli.io.images import read_image
from medseg_cli.pipeline import annotate, fitting
from medseg_cli.results import case, migration


@pytest.fixture(scope="module")
def small_hands(medseg, tmp_path_factory):
    directory = tmp_path_factory.mktemp("small_hands")
    for name, count in (("atlas", 1), ("truth", 4)):
        medseg("phantom", "hand", "-n", count, "--size", 96, "-o", directory / name)
    return directory


@pytest.fixture
def study(small_hands, tmp_path, monkeypatch):
    """The current directory, with `atlas/` and three images in `scans/`."""
    shutil.copytree(small_hands / "atlas", tmp_path / "atlas")
    shutil.copytree(small_hands / "truth/images", tmp_path / "scans", ignore=shutil.ignore_patterns("*000*"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def get_transfer_arguments(output="out", *images, preset="thesis"):
    return ["transfer", "--atlas", "atlas", *(images or ["scans"]), "--preset", preset, "-o", output]


def start_process(arguments, **keywords):
    return subprocess.Popen([sys.executable, "-m", "medseg_cli", *arguments], stderr=subprocess.PIPE, **keywords)


def read_statuses(output):
    with (output / "summary.csv").open(encoding="utf-8-sig") as file:
        return {row["case"]: row["status"] for row in csv.DictReader(file)}


@pytest.fixture
def expected_files(medseg, study, contents):
    medseg(*get_transfer_arguments("undisturbed"))
    return contents(study / "undisturbed")


def test_repeatedly_killed_run_equals_an_uninterrupted_run(medseg, study, contents):
    medseg(*get_transfer_arguments("undisturbed", preset="default"))
    final_files = contents(study / "undisturbed")
    for trigger_name in (".medseg/locks/atlas", "atlas.h5", "previews/hand-001.jpg", "labels/hand-002.png"):
        with start_process([*get_transfer_arguments(preset="default"), "--jobs", "1"]) as process:
            while not (study / "out" / trigger_name).exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.001)
            process.kill()
            process.communicate(timeout=60)  # the end of stderr: the child has gone too
        for path in (study / "out").glob("**/[!.]*.*"):
            name = str(path.relative_to(study / "out"))
            assert name.startswith((".medseg", "history/")) or contents(study / "out", name)[name] == final_files[name]
    medseg(*get_transfer_arguments(preset="default"))
    assert contents(study / "out") == final_files


@pytest.mark.parametrize("preset", ["default", "thesis"])
def test_full_disk_leaves_complete_files_and_the_run_resumes(medseg, study, contents, preset):
    medseg(*get_transfer_arguments("undisturbed", preset=preset))
    for max_bytes in (100, 10_000):
        limit_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
        with start_process(get_transfer_arguments(preset=preset), preexec_fn=limit_size) as process:
            errors = process.communicate()[1].decode()
        assert process.returncode == 1 and "File too large" in errors and "Traceback" not in errors
        assert not list(study.glob("out/**/.partial*")) and not list(study.glob("out/**/*.h5"))
    medseg(*get_transfer_arguments(preset=preset))
    assert contents(study / "out") == contents(study / "undisturbed")


@pytest.mark.parametrize("preset", ["default", "thesis"])
def test_only_stages_whose_inputs_or_settings_changed_are_recomputed(medseg, study, preset):
    def list_recomputed(*flags):
        for path in study.glob("out/**/*.h5"):
            os.utime(path, (0, 0))
        medseg(*get_transfer_arguments(preset=preset), *flags)
        return sorted(path.stem.removeprefix("hand-00") for path in study.glob("out/**/*.h5") if path.stat().st_mtime)

    assert list_recomputed() == ["1", "2", "3", *["atlas"] * (preset == "default")]
    (study / "scans/hand-001.png").touch()
    assert list_recomputed("--jobs", 1) == []
    shutil.copy("atlas/images/hand-000.png", "scans/hand-002.png")
    (study / "out/labels/hand-003.png").unlink()
    assert list_recomputed() == ["2"] and (study / "out/labels/hand-003.png").exists()
    assert list_recomputed("--set", "transfer.review_below=1", "--set", "sam.candidates=8") == []
    assert read_statuses(study / "out")["hand-003"] == "review"
    assert list_recomputed("--optimiser", "trw-s") == ["1", "2", "3"]


@pytest.mark.skipif(sys.platform != "linux", reason="the patch reaches the worker by a fork")
def test_first_run_decodes_each_cohort_image_once(medseg, study, monkeypatch):
    def read_and_log(source):
        with (study / "decoded.log").open("a") as log:
            print(source.stem, file=log)
        return read_image(source)

    for module in (annotate, fitting, case, migration):
        monkeypatch.setattr(module, "read_image", read_and_log)
    medseg(*get_transfer_arguments(preset="default"))
    assert sorted((study / "decoded.log").read_text().split()) == ["hand-001", "hand-002", "hand-003"]


@pytest.mark.parametrize("output", [".", "atlas", "scans", "atlas/labels", "link", "scans/../atlas"])
def test_output_that_is_or_contains_an_input_is_refused(medseg, study, contents, output):
    (study / "link").symlink_to("atlas")
    before = contents(study)
    assert "is or contains the input" in medseg(*get_transfer_arguments(output), status=2).stderr
    assert contents(study) == before


def test_stages_do_not_overwrite_their_inputs(medseg, study):
    medseg("features", "scans/hand-001.png", "-o", "stage/a.h5")
    (study / "scans/linked.h5").symlink_to(study / "stage/a.h5")
    for command in ("features stage/a.h5 -o stage/a.h5", "features scans -o stage", "flow stage/a.h5 atlas -o stage"):
        assert "is or contains the input" in medseg(*command.split(), status=2).stderr


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("sam train --atlas atlas -o work/model.h5", "model.h5"),
        ("landmarks scans -o work", "model.h5"),
        ("transfer --atlas atlas scans -o work", "atlas.h5"),
        ("features scans -o work", "hand-001.h5"),
        ("flow scans/hand-001.png scans/hand-002.png -o work/flow.h5", "flow.h5"),
        ("evaluate score atlas atlas -o work/scores.h5", "scores.h5"),
    ],
)
def test_hdf5_file_of_another_program_is_never_replaced(medseg, study, command, name):
    (study / "work").mkdir()
    with h5py.File(path := study / "work" / name, "w") as file:
        file["weights"] = [1, 2, 3]
    before = path.read_bytes()
    assert f"{name}: medseg did not write it" in medseg(*command.split(), status=2).stderr
    assert path.read_bytes() == before


def test_file_in_a_newer_format_is_never_replaced(medseg, study):
    medseg(*(command := ("features", "scans/hand-001.png", "-o", "a.h5")))
    with h5py.File("a.h5", "r+") as file:
        file.attrs["format_version"] += 1
    assert "newer medseg" in medseg(*command, status=2).stderr


@pytest.mark.parametrize("suffix", ["png", "jpg", "svg", "pdf", "csv", "json"])
def test_figure_or_table_is_replaced_only_if_empty_or_written_by_medseg(medseg, study, suffix):
    medseg("evaluate", "score", "atlas", "atlas", "-o", "scores.h5")
    command = ("evaluate", "score", "atlas", "atlas") if suffix in ("csv", "json") else ("view", "scores.h5")
    output = study / f"out.{suffix}"
    output.touch()
    for _ in range(2):
        medseg(*command, "-o", output)
    output.write_bytes(scan := (study / "scans/hand-001.png").read_bytes())
    assert "did not write it" in medseg(*command, "-o", output, status=2).stderr
    assert output.read_bytes() == scan


def test_output_inside_the_input_directory_is_not_read_as_input(medseg, study):
    for _ in range(2):
        medseg(*get_transfer_arguments("scans/out"), "--export", "labelme")
    assert len(read_statuses(study / "scans/out")) == 3


def test_correction_is_kept_when_settings_or_the_image_change(medseg, study):
    medseg(*get_transfer_arguments())
    labels, landmarks = study / "out/labels/hand-001.png", study / "out/landmarks/hand-002.csv"
    corrected = Image.open(labels)
    corrected.paste(3, (0, 0, 9, 9))
    corrected.save(labels)
    landmarks.write_text("name,x,y\nmine,1,2\n")
    edited_contents = labels.read_bytes(), landmarks.read_bytes()
    assert medseg(*get_transfer_arguments()).output == ""
    assert (labels.read_bytes(), landmarks.read_bytes()) == edited_contents
    assert "labels/hand-001.png" in (study / "out/summary.csv").read_text()
    image, expected_mask = (study / "scans/hand-001.png").read_bytes(), np.array(corrected) == 3
    for content, flags, status in ((image, ("--condition", "F2"), 0), (b"", (), 1), (image, (), 0)):
        (study / "scans/hand-001.png").write_bytes(content)
        medseg(*get_transfer_arguments(), *flags, status=status)
        assert landmarks.read_bytes() == edited_contents[1]
        assert status or np.array_equal(np.array(Image.open(labels)) == 3, expected_mask)
    assert edited_contents[0] in [path.read_bytes() for path in study.glob("out/archive/*/labels/*")]


def test_overlapping_runs_share_one_directory(medseg, study, contents):
    medseg(*get_transfer_arguments("undisturbed", preset="default"))
    processes = [start_process(get_transfer_arguments(preset="default")) for _ in range(2)]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [(b"", 0)] * 2
    assert contents(study / "out") == contents(study / "undisturbed")


def test_directory_filled_one_image_at_a_time_equals_a_single_run(medseg, study, expected_files, contents):
    for image in sorted(study.glob("scans/*"), reverse=True):
        medseg(*get_transfer_arguments("out", image))
    assert contents(study / "out") == expected_files


@pytest.mark.parametrize("command", ["transfer --atlas atlas --preset thesis", "features"])
def test_another_image_of_the_same_name_in_a_later_call_is_another_case(medseg, study, contents, command):
    def list_cases_after(image, status=0):
        medseg(*command.split(), image, "-o", "out", status=status)
        return sorted(path.stem for path in study.glob("out/**/*.h5"))

    for directory, number in (("monday", 1), ("tuesday", 2), ("copy", 1)):
        (study / directory).mkdir()
        shutil.copy(f"scans/hand-00{number}.png", f"{directory}/x.png")
    assert list_cases_after("monday") == ["x"]
    first = contents(study / "out", "**/x.*")
    assert list_cases_after("tuesday") == list_cases_after("tuesday") == ["tuesday_x", "x"]
    shutil.rmtree("monday")
    assert list_cases_after("copy") == ["tuesday_x", "x"]
    shutil.rmtree("copy")
    (study / "scans/x.png").write_bytes(b"broken")
    assert list_cases_after("scans/x.png", status=1) == ["tuesday_x", "x"]
    assert contents(study / "out", "**/x.*") == first
    medseg("features", "tuesday/x.png", "-o", "stage/x.h5")
    shutil.move("stage", "scans/tuesday")
    assert list_cases_after("scans/tuesday/x.h5") == ["tuesday_x", "x"]


def test_one_command_does_not_replace_the_results_of_another(medseg, study, expected_files, contents):
    for command in ("landmarks", "features"):
        assert "output of `medseg transfer`" in medseg(command, "scans", "-o", "undisturbed", status=2).stderr
    assert contents(study / "undisturbed") == expected_files


def test_export_of_the_wrong_dimension_is_refused_before_any_result_is_lost(medseg, study, contents):
    medseg("sam", "train", "--atlas", "atlas", "--preset", "thesis", "-o", "sam.h5")
    for command, output in ((("sam", "locate", "sam.h5"), "located"), (("landmarks", "-n", 5), "mdl")):
        medseg(*command, "scans", "--preset", "thesis", "-o", output)
        before = contents(study / output)
        medseg(*command, "scans", "--preset", "thesis", "--export", "stl", "-o", output, status=2)
        assert contents(study / output) == before


def test_run_is_silent_with_an_empty_environment(study, expected_files, contents):
    with start_process(get_transfer_arguments(), env={}, stdout=subprocess.PIPE) as process:
        assert process.communicate() == (b"", b"") and process.returncode == 0
    assert contents(study / "out") == expected_files


def test_bad_case_fails_by_name_and_leaves_no_stale_result(medseg, study, expected_files, contents):
    medseg(*get_transfer_arguments())
    (study / "scans/hand-002.png").write_bytes((study / "scans/hand-002.png").read_bytes()[:2000])
    Image.new("L", (64, 64), 7).save("scans/blank.png")
    errors = medseg(*get_transfer_arguments("out", "scans", "absent.png"), status=1).stderr.splitlines()
    assert [line.split(": ")[1] for line in errors] == ["absent.png", "scans/blank.png", "scans/hand-002.png"]
    assert {case_id for case_id, status in read_statuses(study / "out").items() if status != "failed"} == {
        "hand-001",
        "hand-003",
    }
    assert contents(study / "out", "*/hand-00[13].*").items() <= expected_files.items()
    assert not list(study.glob("out/[lc]*/hand-002.*"))


def test_native_libraries_add_no_lines_to_an_error_unless_asked(study):
    (study / "cut.mha").write_text("NDims = 3\nDimSize = 4 4 4\nElementType = MET_UCHAR\nElementDataFile = LOCAL\nxx")
    lines = {}
    for flag in ("--quiet", "--verbose"):
        with start_process(["features", "cut.mha", "-o", "cut.h5", flag]) as process:
            lines[flag] = process.communicate()[1].decode().splitlines()
    assert len(lines["--quiet"]) == 1 and lines["--quiet"][0].startswith("medseg: cut.mha: ")
    assert any(line.startswith("MetaImage") for line in lines["--verbose"])


def test_mistyped_path_or_a_full_disk_destroys_no_finished_case(medseg, study, contents):
    medseg(*get_transfer_arguments())
    before = contents(study / "out", "*/hand-*")
    medseg(*get_transfer_arguments("out", "scnas/hand-001.png"), status=1)
    arguments = [*get_transfer_arguments(), "--optimiser", "trw-s"]
    with start_process(arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))) as process:
        assert b"File too large" in process.communicate()[1]
    assert contents(study / "out", "*/hand-*") == before


@pytest.mark.skipif(sys.platform != "linux", reason="the patch reaches the worker by a fork")
@pytest.mark.parametrize("crash", ["segmentation fault", "killed"])
def test_worker_crash_fails_only_its_case(medseg, study, expected_files, contents, monkeypatch, crash):
    def read_or_crash(source, read=annotate.read_image):
        if source.stem == "hand-002":
            faulthandler.disable()
            signal.raise_signal(signal.SIGKILL) if crash == "killed" else ctypes.string_at(0)
        return read(source)

    with monkeypatch.context() as patch:
        patch.setattr(annotate, "read_image", read_or_crash)
        error = medseg(*get_transfer_arguments(), "--jobs", 2, status=1).stderr
    assert f"scans/hand-002.png: the worker died ({crash}" in error.lower() and error.count("\n") == 1
    assert [case_id for case_id, status in read_statuses(study / "out").items() if status == "failed"] == ["hand-002"]
    medseg(*get_transfer_arguments())
    assert contents(study / "out") == expected_files


def test_images_are_released_as_the_cases_finish(medseg, study, monkeypatch):
    live_images = weakref.WeakSet()

    def read_and_count_live_images(source, read=annotate.read_image):
        live_images.add(image := read(source))
        assert len(live_images) <= 2
        return image

    for copy in range(9):
        shutil.copy("scans/hand-001.png", f"scans/{copy}.png")
    monkeypatch.setattr(annotate, "read_image", read_and_count_live_images)
    medseg(*get_transfer_arguments(), "--jobs", 2)
    assert len(read_statuses(study / "out")) == 12


def test_structure_or_case_that_is_missed_counts_in_the_mean(medseg, hands, study):
    shutil.copytree(hands / "truth", "result")
    medseg("evaluate", "score", "result", hands / "truth", "--min-dice", 0.999)
    labels = Image.open("result/labels/hand-001.png")
    labels.point(lambda label: 0 if label == 3 else label).save("result/labels/hand-001.png")
    medseg("evaluate", "score", "result", hands / "truth", "--min-dice", 0.999, status=3)
    medseg("evaluate", "score", "result", hands / "truth", "--min-dice", 0.9)
    (study / "result/labels/hand-002.png").unlink()
    medseg("evaluate", "score", "result", hands / "truth", "--min-dice", 0.9, status=3)


def test_output_among_the_annotations_is_not_read_as_an_annotation(medseg, hands, tmp_path):
    atlas = shutil.copytree(hands / "atlas", tmp_path / "atlas")
    for _ in range(2):
        arguments = ("--atlas", atlas, atlas / "images", "--preset", "thesis", "-o", atlas / "labels/out")
        assert medseg("transfer", *arguments).stderr == ""
