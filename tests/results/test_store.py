import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from medseg_cli.core import atomic
from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks
from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.history.actions import RevisionConflictError
from medseg_cli.io.atlas import read_atlas
from medseg_cli.measurements.definitions import load_definitions
from medseg_cli.results.manifest import ChecksumManifest
from medseg_cli.results.store import ResultStore
from medseg_cli.storage import hdf5

VERSION_1 = Path(__file__).parents[1] / "fixtures/version1"


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_visible_files(directory):
    """Omit the caches, which hold modification times, and the log of outputs, which lists interrupted ones too."""
    return {
        name: data
        for name, data in read_files(directory).items()
        if not name.startswith((".medseg", "history/outputs"))
    }


def add_column(path, title, first_cell):
    header, first, *others = path.read_text().splitlines()
    path.write_text("\n".join([f"{header},{title}", f"{first},{first_cell}", *others]) + "\n")


def test_tables_have_the_documented_columns(study):
    assert (study.results / "summary.csv").read_text().splitlines()[:2] == [
        "case,status,confidence,turn_degrees,scale,mirrored,inverted,message,review_state,source,patient_side",
        "a,ok,0.75,90.0,1.5,1,0,,,a.png,",
    ]
    assert (study.results / "measurements.csv").read_text().splitlines()[:2] == [
        "case,id,name,unit,area,length,centroid_x,centroid_y,confidence,truncated,calibration",
        "a,1,bone,px,32.0,8.0,6.5,5.5,0.75,0,none",
    ]
    assert study.read_table("landmarks/a.csv")[0] == {"name": "top", "x": "3.0", "y": "4.0", "confidence": "0.75"}


def test_formula_names_are_escaped_and_file_names_need_not_be_utf8(study):
    study.write_image("=c.png", 3)
    study.write_image(os.fsdecode(b"M\xfcller.png"), 4)
    study.run_transfer(exports=["coco"])
    assert {"'=c", "M\\xfcller"} <= study.read_areas().keys()
    assert "M\\xfcller.png" in [image["file_name"] for image in read_coco(study)["images"]]


def read_coco(study):
    return json.loads((study.results / "coco/annotations.json").read_text())


@pytest.mark.parametrize(("label", "mode"), [(2, "P"), (2035, "I;16")])
def test_result_with_its_images_is_an_atlas(study, label, mode):
    ids = np.array([0, 1, label], np.uint16)[study.templates[0].labels.ids]
    study.store.save_correction("a", Annotation(LabelMap(ids, {1: "bone", label: "chip" if label == 2 else "=new"})))
    assert PIL.Image.open(study.results / "labels/a.png").mode == mode
    shutil.copytree(study.directory / "scans", study.results / "images")
    template = read_atlas(study.results)[0]
    np.testing.assert_array_equal(template.labels.ids, ids)
    labels = study.store.load_case("a").annotation.labels
    assert template.labels.names == {label: labels.names[label] for label in labels.present_ids}


def test_reading_includes_edits_and_writes_nothing(study):
    study.paint_file("labels/a.png", 1)
    before = read_files(study.results)
    assert [summary.review_state for summary in study.store.list_cases()] == ["corrected", ""]
    case = study.store.load_case("a")
    assert (case.annotation.labels.get_mask(1).sum(), case.prediction.labels.get_mask(1).sum()) == (42, 32)
    assert read_files(study.results) == before


def test_listing_opens_no_hdf5_file(study, monkeypatch):
    monkeypatch.delattr(hdf5, "open_file")
    assert [summary.status for summary in study.store.list_cases()] == ["ok", "ok"]


@pytest.mark.parametrize("route", ["labels", "labelme", "slicer", "api"])
def test_correction_reaches_every_output_even_from_another_call(study, route):
    study.run_transfer(exports=["slicer", "coco"])
    before = read_files(study.results)
    case = study.store.load_case("a")
    expected = case.annotation.labels.ids.copy()
    expected[15, :10] = 1
    annotation = Annotation(LabelMap(expected, case.annotation.labels.names), case.annotation.landmarks)
    if route == "labels":
        study.paint_file("labels/a.png", 1, slice(15, 16), slice(10))
    elif route == "labelme":
        study.add_labelme_rectangle("a", 10)
    elif route == "slicer":
        study.store.save_correction("b", annotation)
        shutil.copy(study.results / "slicer/b.seg.nrrd", study.results / "slicer/a.seg.nrrd")
    else:
        study.store.save_correction("a", annotation, case.revision)
    study.run_transfer("b.png")
    np.testing.assert_array_equal(study.read_pixels("labels/a.png"), expected)
    assert study.read_areas()["a"] == read_coco(study)["annotations"][0]["area"] == 42
    assert study.read_summary()["a"]["review_state"] == "corrected"
    after = read_files(study.results)
    assert all(after[name] != before[name] for name in ("labelme/a.json", "slicer/a.seg.nrrd", "previews/a.svg"))


def test_correction_survives_another_atlas_and_other_ids(study):
    content = study.paint_file("labels/a.png", 1)
    study.set_atlas(height=5)
    study.run_transfer()
    assert study.read_areas() == {"a": 42, "b": 40}
    assert (study.results / "labels/a.png").read_bytes() == content
    study.set_atlas(ids=(2, 1))
    study.run_transfer()
    assert study.read_areas() == {"a": 42, "b": 32}
    assert (study.read_pixels("labels/a.png") == 2).sum() == 42 and study.contains_file(content)


def test_saving_a_file_unchanged_is_no_correction(study):
    PIL.Image.open(study.results / "labels/a.png").convert("RGB").save(study.results / "labels/a.png")
    study.set_atlas(height=5)
    study.run_transfer()
    assert study.read_areas()["a"] == 40 and study.read_summary()["a"]["review_state"] == ""


def test_conflicting_edits_are_both_kept_and_flagged_until_one_is_restored(study):
    contents = study.paint_file("labels/a.png", 1), study.add_labelme_rectangle("a", 3)
    study.run_transfer()
    row = study.read_summary()["a"]
    assert row["status"] == "review" and "concurrent changes of bone" in row["message"]
    assert all(map(study.contains_file, contents))
    areas = set()
    for revision in study.store.load_history("a").revisions:
        assert study.store.restore_case("a", revision.id).summary.status == "ok"
        study.store.write_tables()
        areas.add(study.read_areas()["a"])
    assert areas == {35, 42}


def test_successive_edits_accumulate(study):
    first = study.add_labelme_rectangle("a", 3)
    study.run_transfer()
    study.paint_file("labels/a.png", 1)
    (study.results / "landmarks/a.csv").write_text("name,x,y\ntip,1,2\n")
    study.run_transfer()
    assert study.read_areas()["a"] == 45 and study.contains_file(first)
    np.testing.assert_array_equal(study.store.load_case("a").annotation.landmarks.points, [[np.nan] * 2, [2, 1]])


def test_unreadable_edit_is_kept_and_flagged(study):
    (study.results / "labels/a.png").write_bytes(b"truncated")
    study.run_transfer()
    assert study.read_summary()["a"]["status"] == "review" and "labels/a.png" in study.read_summary()["a"]["message"]
    assert (study.results / "labels/a.png").read_bytes() == b"truncated"


@pytest.mark.parametrize("deleted", ["labelme/a.json", "corrections/a.h5", "labels", "history", "labelme"])
def test_deleted_view_is_rebuilt_with_the_correction_but_a_deleted_export_ends(study, deleted):
    study.add_labelme_rectangle("a", 3)
    study.run_transfer()
    (os.unlink if "." in deleted else shutil.rmtree)(study.results / deleted)
    study.run_transfer()
    assert study.read_areas()["a"] == (study.read_pixels("labels/a.png") == 1).sum() == 35
    assert (study.results / deleted).exists() == (deleted != "labelme")


def test_correction_follows_the_image_content(study):
    content = study.paint_file("labels/a.png", 1)
    study.write_image("a.png", 3)
    study.run_transfer()
    assert study.read_areas() == {"a": 32, "b": 32} and study.contains_file(content)
    study.write_image("b.png", 1)
    study.run_transfer()
    assert study.read_areas() == {"a": 32, "b": 42}
    study.write_image("a.png", 1), study.write_image("b.png", 3)
    study.run_transfer()
    assert study.read_areas() == {"a": 42, "b": 32}
    (study.directory / "scans/a.png").rename(study.directory / "scans/c.png")
    study.run_transfer()
    assert study.read_areas() == {"b": 32, "c": 42}


def test_correction_survives_a_corrupt_copy_and_another_encoding_of_its_image(study):
    study.paint_file("labels/a.png", 1)
    (study.directory / "scans/a.png").write_bytes(b"truncated")
    study.run_transfer()
    assert study.read_summary()["a"]["status"] == "failed" and "a" not in study.read_areas()
    PIL.Image.open(path := study.write_image("a.png", 1)).save(path, compress_level=0)
    study.run_transfer()
    assert study.read_areas()["a"] == 42


def test_correction_is_applied_after_its_image_is_gone(study):
    image_copy = (study.results / "labelme/a.png").read_bytes()
    (study.directory / "scans/a.png").unlink()
    study.paint_file("labels/a.png", 1)
    study.run_transfer()
    assert study.read_areas()["a"] == 42 and (study.results / "labelme/a.png").read_bytes() == image_copy
    with pytest.raises(InputError):
        study.store.load_image("a")


def test_case_id_is_stable_when_another_file_has_the_same_stem(study):
    study.paint_file("labels/a.png", 1)
    study.write_image("other/a.png", 3)
    study.run_transfer()
    assert study.read_areas() == {"a": 42, "b": 32, "other_a": 32}


def test_earlier_cases_follow_a_new_atlas_or_become_stale(study, caplog):
    study.write_image("c.png", 3)
    study.run_transfer()
    (study.directory / "scans/c.png").unlink()
    study.set_atlas(height=5)
    study.run_transfer("a.png")
    assert study.read_areas() == {"a": 40, "b": 40}
    assert study.read_summary()["c"]["status"] == "stale"


def test_accepted_annotation_is_frozen_and_rejected_case_is_not_measured(study):
    study.store.set_review_state("a", "accepted")
    study.store.set_review_state("b", "rejected")
    study.set_atlas(height=5)
    study.run_transfer(settings={"transfer.review_below": 1})
    assert [(row["status"], row["review_state"]) for row in study.read_summary().values()] == [
        ("ok", "accepted"),
        ("rejected", "rejected"),
    ]
    assert study.read_areas() == {"a": 32}
    for case_id in "ab":
        study.store.set_review_state(case_id, "")
    study.store.write_tables()
    assert study.read_areas() == {"a": 40, "b": 40}


def test_rejecting_keeps_a_correction_and_restoring_the_prediction_archives_it(study):
    content = study.paint_file("labels/a.png", 1)
    study.store.set_review_state("a", "rejected")
    assert study.store.set_review_state("a", "accepted").summary.review_state == "corrected"
    assert study.store.restore_case("a", "0").summary.review_state == ""
    assert (study.read_pixels("labels/a.png") == 1).sum() == 32 and study.contains_file(content)


def test_only_one_of_several_editors_saves_a_revision(study):
    revision = study.store.load_case("a").revision

    def save_column(column):
        try:
            landmarks = Landmarks(("top",), np.array([[1.0, column]]))
            return ResultStore(study.results).save_correction("a", Annotation(landmarks=landmarks), revision).revision
        except RevisionConflictError:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert list(filter(None, pool.map(save_column, range(4)))) == [study.store.load_case("a").revision]


@pytest.mark.parametrize("case_id", ["absent", "../a", ""])
def test_unknown_case_is_an_input_error(study, case_id):
    with pytest.raises(InputError):
        study.store.set_review_state(case_id, "accepted")


def test_overlapping_structures_are_written_whole_and_edited_through_either_file(study):
    study.set_atlas(overlap=True)
    study.run_transfer()
    assert [(study.read_pixels(f"masks/a/{name}.png") > 0).sum() for name in ("bone", "chip")] == [32, 4]
    assert (study.read_pixels("labels/a.png") == 1).sum() == 30
    study.paint_file("labels/a.png", 1)
    study.paint_file("masks/b/chip.png", 255, slice(6, 8), slice(4, 6))
    study.run_transfer()
    areas = [(study.read_pixels(f"masks/{case}/{name}.png") > 0).sum() for case in "ab" for name in ("bone", "chip")]
    assert areas == [42, 4, 32, 8] and study.read_pixels("labels/b.png")[6, 4] == 2


@pytest.mark.parametrize("name", ["summary.csv", "measurements.csv", "measured.csv"])
def test_added_column_stays_with_its_image(study, name):
    (path := study.directory / "length.toml").write_text('[measurements]\nlength = { distance = ["top", "tip"] }')
    study.store.save_definitions(load_definitions(path))
    study.store.write_tables()
    add_column(study.results / name, "note", "=1+1")
    study.write_image("0.png", 3)
    study.run_transfer()
    assert [(row["case"], row["note"]) for row in study.read_table(name) if row["note"]] == [("a", "=1+1")]
    (study.directory / "scans/a.png").rename(study.directory / "scans/c.png")
    study.write_image("a.png", 4)
    study.run_transfer()
    assert [row["case"] for row in study.read_table(name) if row["note"]] == ["c"]


def test_added_column_survives_a_spreadsheet(study):
    study.write_image("003.png", 3)
    study.run_transfer()
    (study.results / "summary.csv").write_bytes("\ufeffnote;case;status;review_state\r\ngeprüft;3;ok;\r\n".encode())
    study.store.write_tables()
    assert study.read_summary()["003"]["note"] == "geprüft"


@pytest.mark.parametrize("name", ["summary.csv", "measurements.csv", "report.html"])
def test_foreign_table_is_never_replaced(study, name):
    (study.results / name).write_text("mine")
    with pytest.raises(UsageError, match="did not write it"):
        study.run_transfer()
    study.store.write_tables()
    assert (study.results / name).read_text() == "mine"


def test_foreign_case_files_are_neither_replaced_nor_applied(study):
    study.write_image("c.png", 3)
    for name in ("labels/c.png", "previews/c.jpg"):
        shutil.copy(study.results / "labels/a.png", study.results / name)
    study.run_transfer()
    assert study.read_summary()["c"]["status"] == "review" and not study.store.load_history("c").revisions
    files = read_files(study.results)
    assert files["labels/c.png"] == files["previews/c.jpg"] == files["labels/a.png"]


def test_edited_coco_file_is_kept(study):
    study.run_transfer(exports=["coco"])
    (study.results / "coco/annotations.json").write_text("{}")
    study.run_transfer()
    assert read_coco(study) == {}


def test_corrupt_record_or_prediction_loses_no_correction(study):
    study.paint_file("labels/a.png", 1), study.paint_file("labels/b.png", 1)
    for name in (".medseg/records/a", "cases/b.h5"):
        (study.results / name).write_bytes(b"")
    study.run_transfer()
    assert study.read_areas() == {"a": 42, "b": 42}


def test_directory_without_its_state_keeps_corrections_and_reviews(study):
    study.store.set_review_state("b", "accepted")
    study.paint_file("labels/a.png", 1)
    shutil.rmtree(study.results / ".medseg")
    study.set_atlas(height=5)
    study.run_transfer()
    assert study.read_areas() == {"a": 42, "b": 32}


@pytest.mark.parametrize("moved", ["study", "results"])
def test_moved_directory_finds_its_images(study, tmp_path_factory, moved):
    target = tmp_path_factory.mktemp("moved") / "deeper/copy"
    shutil.copytree(study.directory if moved == "study" else study.results, target)
    store = ResultStore(target / "results" if moved == "study" else target)
    expected = (target if moved == "study" else study.directory) / "scans/a.png"
    assert store.load_case("a").source.path == expected.resolve()


def test_version_1_directory_resumes_with_its_corrections(medseg, tmp_path):
    for name in ("results", "phantoms", "atlas"):
        shutil.copytree(VERSION_1 / name, tmp_path / name)
    store, before = ResultStore(tmp_path / "results"), read_files(tmp_path / "results")
    assert [summary.review_state for summary in store.list_cases()] == ["corrected", ""]
    images = tmp_path / "phantoms/images"
    medseg("transfer", "--atlas", tmp_path / "atlas", images, "--preset", "thesis", "-o", store.directory)
    annotation, after = store.load_case("hand-001").annotation, read_files(store.directory)
    assert (annotation.labels.ids[:4, :4] == 1).all() and annotation.landmarks.points[0].tolist() == [20, 10]
    assert all(after[name] == before[name] for name in ("labels/hand-001.png", "landmarks/hand-001.csv"))
    assert all(after[name] != before[name] for name in ("labels/hand-002.png", "previews/hand-002.svg"))


def test_run_interrupted_at_any_write_equals_an_uninterrupted_run(study, monkeypatch, tmp_path_factory):
    """The run applies an edit, supersedes an earlier one, renumbers ids and handles a replaced image."""
    study.add_labelme_rectangle("a", 3)
    study.run_transfer()
    study.paint_file("labels/a.png", 1), study.paint_file("labels/b.png", 1)
    study.write_image("b.png", 3)
    study.set_atlas(height=5, ids=(2, 1))
    backup = shutil.copytree(study.results, tmp_path_factory.mktemp("backup") / "results")
    study.run_transfer()
    assert study.read_areas() == {"a": 45, "b": 40}
    expected, replace_atomically = read_visible_files(study.results), atomic.replace_atomically
    for write_count in itertools.count(0, 5):
        shutil.rmtree(study.results)
        shutil.copytree(backup, study.results)
        writes = iter(range(write_count))

        def interrupt_write(path, writes=writes):
            if next(writes, None) is None:
                raise KeyboardInterrupt
            return replace_atomically(path)

        with monkeypatch.context() as patch:
            patch.setattr(atomic, "replace_atomically", interrupt_write)
            try:
                study.run_transfer()
                break
            except KeyboardInterrupt:
                pass
        study.run_transfer()
        actual = read_visible_files(study.results)
        assert [name for name in actual | expected if actual.get(name) != expected.get(name)] == [], write_count
    assert write_count > 20


@pytest.mark.parametrize("write_count", range(4))
@pytest.mark.parametrize("content", [b"old", b"new", b"newer"])
def test_interrupted_write_is_not_mistaken_for_an_edit(tmp_path, monkeypatch, write_count, content):
    manifest, counter, write_bytes = ChecksumManifest(tmp_path, "group"), itertools.count(), atomic.write_bytes
    manifest.write_files({"a": b"old", "b": b"old"})

    def fill_disk(path, data):
        if next(counter) == write_count:
            raise OSError("No space left on device")
        write_bytes(path, data)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(atomic, "write_bytes", fill_disk)
        manifest.write_files({"a": b"new", "b": b"new"})
    assert manifest.find_modified_files() == {}
    manifest.write_files({"a": content, "b": content})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == content
