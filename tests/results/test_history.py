"""The state of each part, and `history` and `restore`."""

import csv
import itertools
import shutil

import numpy as np
import PIL.Image
import pytest

from medseg_cli.core.identity import identify_pixels
from medseg_cli.core.settings import Settings
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.cases import find_cases
from medseg_cli.pipeline.reviewed_templates import remove_withdrawn_parts
from medseg_cli.pipeline.templates import AtlasInputs
from medseg_cli.server.atlas_workspace import AtlasWorkspace

STRICT = {"transfer.review_below": 0.8}


def read_history(medseg, directory, case_id):
    return list(csv.DictReader(medseg("history", directory, case_id).stdout.splitlines()))


def add_cells(path, title, cells):
    header, *lines = path.read_text().splitlines()
    path.write_text("".join(f"{line},{cell}\n" for line, cell in zip([header, *lines], [title, *cells], strict=True)))


@pytest.mark.parametrize("shape", [(5, 7), (6, 6), (4, 4, 3)])
def test_identity_is_independent_of_data_type_and_axis_order(shape):
    generator = np.random.default_rng(0)
    for pixels in (generator.integers(0, 256, shape, np.uint8), np.indices(shape, np.uint8).sum(0, np.uint8) % 2):
        expected = identify_pixels(pixels)
        for axes, dtype in itertools.product(itertools.permutations(range(len(shape))), (np.int16, np.float32)):
            flipped_axes = np.flatnonzero(generator.random(len(shape)) < 0.5)
            converted = np.flip(pixels.transpose(axes), flipped_axes).astype(dtype)
            actual = identify_pixels(converted)
            assert actual.key == expected.key
            assert (actual.orientation.orient_array(converted) == expected.orientation.orient_array(pixels)).all()
        pixels.flat[3] ^= 1
        assert identify_pixels(pixels).key != expected.key


def test_history_lists_each_action_with_its_author_and_parts(medseg, study, open_tab, monkeypatch):
    monkeypatch.setenv("MEDSEG_AUTHOR", "=reader")
    tab = open_tab(study.results)
    tab.paint_structure("a", "bone", added=[21, 24]), tab.paint_structure("a", "bone", removed=[21, 24])
    medseg("accept", study.results, "a"), medseg("reject", study.results, "a")
    add_cells(study.results / "summary.csv", "note", ["blurred", ""])
    medseg("restore", study.results, "a", read_history(medseg, study.results, "a")[0]["revision"])
    rows = read_history(medseg, study.results, "a")
    assert list(rows[0]) == ["revision", "time", "author", "action", "parts"] and rows[0]["author"] == "'=reader"
    assert [(row["action"], row["parts"]) for row in rows] == [
        ("edit", "bone"),
        ("undo", "bone"),
        ("accept", "bone; chip; top; tip"),
        ("reject", "bone; chip; top; tip"),
        ("cells", "summary.csv: note"),
        ("restore", "bone"),
    ]
    assert (study.read_areas()["a"], study.read_summary()["a"]["note"]) == (35, "blurred")
    assert "no revision '9'" in medseg("restore", study.results, "a", 9, status=1).stderr
    assert "no result for the case 'x'" in medseg("history", study.results, "x", status=1).stderr


def test_edit_clears_the_flag_of_its_part_only_and_only_that_part_is_a_template(study):
    study.paint_file("labels/a.png", 1, slice(1, 2), slice(10, 12))
    study.run_transfer(settings=STRICT)
    row = study.read_summary()["a"]
    assert (row["status"], row["review_state"]) == ("review", "corrected")
    assert "chip (0.75)" in row["message"] and "bone" not in row["message"]
    assert [row["confidence"] for row in study.read_table("measurements.csv")[:2]] == ["1.0", "0.75"]
    (template,) = AtlasInputs([study.results]).load_templates()
    assert (template.labels.names, template.landmarks) == ({1: "bone"}, None)
    assert study.store.set_review_state("a", "accepted").summary.status == "ok"


def test_neighbour_that_an_edit_trims_and_a_registered_part_stay_unchecked(study, open_tab):
    study.paint_file("labels/a.png", 1, slice(12, 13), slice(5, 7))
    parts = open_tab(study.results).open_case("a")
    assert parts["bone"]["is_pinned"] and parts["chip"]["confidence"] == 0.75 and parts["chip"]["runs"] == [265, 267]
    open_tab(study.results).paint_structure("b", "bone", added=[21, 24], draft={"confidence": 0.2})
    summary = study.store.get_summary("b")
    assert (summary.status, summary.review_state, summary.message) == (
        "review",
        "",
        "confidence below 0.5: bone (0.20)",
    )


def test_later_prediction_updates_the_unchecked_parts_without_covering_an_edit(study):
    study.paint_file("labels/a.png", 2, slice(8, 9), slice(3, 5))
    study.set_atlas(height=6)
    study.run_transfer()
    assert (study.read_areas()["a"], study.read_areas("chip")["a"]) == (46, 6)


def test_truncation_follows_an_edit(study, open_tab):
    def is_truncated():
        study.store.write_tables()
        return study.read_table("measurements.csv")[0]["truncated"]

    tab = open_tab(study.results)
    tab.paint_structure("a", "bone", added=[80, 83])
    assert is_truncated() == "1"
    tab.paint_structure("a", "bone", added=[45, 47])
    assert is_truncated() == "1"
    tab.paint_structure("a", "bone", removed=[80, 82])
    assert is_truncated() == "0"


def test_undone_click_leaves_no_part(study, open_tab):
    tab, before = open_tab(study.results), (study.results / "landmarks/a.csv").read_text()
    for point in ([0, 3, 3], None):
        response = tab.post_edit("a", {"kind": "landmark", "name": "L37", "point": point}).json
    assert (response["catalog"], response["summary"]["review_state"]) == ([], "") and "L37" not in tab.open_case("a")
    assert (study.results / "landmarks/a.csv").read_text() == before


def test_prediction_without_the_own_annotation_is_kept_and_returns_when_the_edit_is_withdrawn(study):
    study.paint_file("labels/a.png", 1)
    study.run_transfer(learn=True)
    assert study.store.load_case("a").prediction.labels.get_mask(1).sum() == 42
    assert study.store.load_independent_prediction("a").labels.get_mask(1).sum() == 32
    case = study.store.restore_case("a", "0")
    assert (case.annotation.labels.get_mask(1).sum(), case.summary.review_state) == (32, "")


def test_edit_of_an_old_copy_changes_only_its_own_part_or_is_concurrent(study, open_tab):
    old_copies = {case_id: (study.results / f"labels/{case_id}.png").read_bytes() for case_id in "ab"}
    for case_id in "ab":
        open_tab(study.results).paint_structure(case_id, "bone", added=[21, 24])
    study.set_atlas(ids=(2, 1))
    study.run_transfer()
    for case_id, label in (("a", 2), ("b", 1)):
        (study.results / f"labels/{case_id}.png").write_bytes(old_copies[case_id])
        study.paint_file(f"labels/{case_id}.png", label, slice(14, 15), slice(10, 12))
    study.run_transfer()
    assert (study.read_areas()["a"], study.read_areas("chip")["a"], study.read_summary()["a"]["status"]) == (
        35,
        6,
        "ok",
    )
    assert "concurrent changes of bone" in study.read_summary()["b"]["message"]


def test_edited_file_of_the_image_that_had_the_name_before_is_not_applied(study):
    old_copy = (study.results / "labels/a.png").read_bytes()
    study.write_image("a.png", 3)
    study.run_transfer()
    (study.results / "labels/a.png").write_bytes(old_copy)
    study.paint_file("labels/a.png", 1)
    study.run_transfer()
    assert study.read_areas()["a"] == 32 and "had this name before" in study.read_summary()["a"]["message"]


def test_copy_of_an_image_is_measured_once_and_replaces_it_if_given_alone(study):
    study.paint_file("labels/a.png", 1)
    PIL.Image.open(study.directory / "scans/a.png").save(study.directory / "scans/anonymous.tif")
    study.run_transfer()
    assert study.read_areas() == {"a": 42, "b": 32} and study.read_summary()["anonymous"]["status"] == "duplicate"
    study.run_transfer("anonymous.tif")
    assert study.read_areas() == {"anonymous": 42, "b": 32} and list(study.read_summary()) == ["anonymous", "b"]


def test_cells_can_be_cleared_and_survive_a_rejection_an_old_copy_and_the_loss_of_the_table(study):
    path = study.results / "measurements.csv"
    old_copy = path.read_bytes()
    add_cells(path, "calliper", ["12.5", "", "13.5", "=1+1"])
    for action in (
        lambda: study.store.set_review_state("a", "rejected"),
        lambda: path.write_bytes(old_copy),
        lambda: path.write_text(path.read_text().replace("13.5\n", "\n")),
        lambda: (path.unlink(), shutil.rmtree(study.results / ".medseg")),
        lambda: study.store.set_review_state("a", ""),
    ):
        action()
        study.store.write_tables()
    assert [row["calliper"] for row in study.read_table("measurements.csv")] == ["12.5", "", "", "=1+1"]


def test_edited_old_copy_of_a_table_keeps_the_newer_cells(study):
    old_copy = (path := study.results / "summary.csv").read_bytes()
    add_cells(path, "first", ["kept", ""])
    study.store.write_tables()
    path.write_bytes(old_copy)
    add_cells(path, "second", ["", "added"])
    study.store.write_tables()
    assert [(row["first"], row["second"]) for row in study.read_table("summary.csv")] == [("kept", ""), ("", "added")]


def test_note_on_an_unreadable_image_stays_once_it_is_readable(study):
    (study.directory / "scans/c.png").write_bytes(b"truncated")
    study.run_transfer()
    add_cells(study.results / "summary.csv", "note", ["", "", "export again"])
    study.write_image("c.png", 3)
    study.run_transfer()
    assert (study.read_summary()["c"]["status"], study.read_summary()["c"]["note"]) == ("ok", "export again")


def test_saved_model_loses_the_parts_that_are_no_longer_checked(study):
    study.store.set_review_state("a", "accepted"), study.store.set_review_state("b", "accepted")
    templates = AtlasInputs([study.directory / "atlas", study.results]).load_templates()
    study.store.set_review_state("a", "rejected")
    assert {template.name for template in remove_withdrawn_parts(templates, study.store)} == {"template", "b"}


def test_unchanged_cases_are_not_read_again(study, monkeypatch):
    monkeypatch.setattr("medseg_cli.results.records._TIMESTAMP_RESOLUTION_NS", 0)
    study.run_transfer(exports=["coco"]), study.run_transfer()
    with monkeypatch.context() as patch:
        patch.delattr("medseg_cli.results.case.CaseFiles.read_record")
        patch.delattr("medseg_cli.io.cases.Source.hash_files")
        assert [summary.status for summary in study.run_transfer()] == ["ok", "ok"]
    study.paint_file("labels/b.png", 1)
    assert [summary.review_state for summary in study.store.write_tables()] == ["", "corrected"]


class TestAtlas:
    @pytest.fixture
    def atlas(self, study, open_tab):
        """An atlas that was made without the editor, whose case `a` the editor has added."""
        workspace = AtlasWorkspace(study.directory / "atlas", find_cases([study.directory / "scans"]), Settings())
        open_tab(workspace).paint_structure("a", "chip", added=[21, 24])
        return workspace

    def read_names(self, atlas):
        return {item.name: item.labels.names for item in AtlasInputs([atlas.directory]).load_templates()}

    def test_rename_reaches_files_that_the_editor_did_not_write(self, medseg, atlas):
        atlas.rename_part("structure", "chip", "fragment"), atlas.rename_part("landmark", "top", "apex")
        assert self.read_names(atlas) == {"a": {2: "fragment"}, "template": {1: "bone", 2: "fragment"}}
        assert read_atlas(atlas.directory)[1].landmarks.names == ("apex", "tip")
        assert [(row["action"], row["parts"]) for row in read_history(medseg, atlas.directory, "a")] == [
            ("edit", "fragment"),
            ("rename", "chip -> fragment"),
        ]

    def test_name_changed_in_the_table_is_a_rename(self, atlas):
        (atlas.directory / "labels/names.csv").write_text("id,name\n1,chip\n2,bone\n")
        assert self.read_names(atlas) == {"a": {2: "bone"}, "template": {1: "chip", 2: "bone"}}
        assert list(atlas.load_case("a").history.parts) == [("structure", "bone")]

    def test_deleted_file_removes_its_parts_restorably(self, medseg, atlas):
        (atlas.directory / "labels/a.png").unlink()
        assert list(self.read_names(atlas)) == ["template"]
        medseg("restore", atlas.directory, "a", read_history(medseg, atlas.directory, "a")[0]["revision"])
        assert list(self.read_names(atlas)) == ["a", "template"]
