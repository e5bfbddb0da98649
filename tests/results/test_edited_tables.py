"""Tables that a spreadsheet has saved, and an atlas's names.csv."""

import csv
import shutil

import pytest

from medseg_cli.core.errors import InputError
from medseg_cli.core.settings import Settings
from medseg_cli.server.atlas_workspace import AtlasWorkspace


def create_cases(study, case_ids):
    for seed, case_id in enumerate(case_ids, 1):
        study.write_image(f"{case_id}.png", seed)
    study.run_transfer()


def save_with_notes(path, saved_ids, delimiter=";", encoding="cp1252"):
    """Add a column `note` that holds each row's true case id, and replace the ids by `saved_ids`."""
    header, *rows = csv.reader(path.read_text().splitlines())
    rows = [[*header, "note"], *([saved_ids.get(row[0], row[0]), *row[1:], f"of {row[0]}"] for row in rows)]
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


@pytest.mark.parametrize("table", ["summary.csv", "measurements.csv"])
@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "cp1252"), ("\t", "utf-16")])
def test_cells_stay_with_case_ids_that_a_spreadsheet_reformats(create_study, tmp_path, table, delimiter, encoding):
    saved_ids = {"003": "3", "1.10": "1,1", "1e5": "1.00E+05", "12345678901234567": "1.23457E+16", "é": "é"}
    create_cases(study := create_study(tmp_path), saved_ids)
    save_with_notes(study.results / table, saved_ids, delimiter, encoding)
    study.run_transfer()
    assert {(row["case"], row["note"]) for row in study.read_table(table)} == {(key, f"of {key}") for key in saved_ids}


@pytest.mark.parametrize("case_ids", [("003", "03"), ("003", "3")])
def test_ambiguous_case_id_is_an_error_until_it_is_written_in_full(create_study, tmp_path, case_ids):
    create_cases(study := create_study(tmp_path), case_ids)
    original = (path := study.results / "summary.csv").read_bytes()
    save_with_notes(path, dict.fromkeys(case_ids, "3"))
    with pytest.raises(InputError, match=f"'3' may be 003 or {case_ids[1]}"):
        study.run_transfer()
    path.write_bytes(original)
    save_with_notes(path, {})
    study.run_transfer()
    assert [row["note"] for row in study.read_table("summary.csv")] == [f"of {case_id}" for case_id in case_ids]


def test_cells_of_an_unknown_case_id_are_reported_and_archived(study, caplog):
    save_with_notes(path := study.results / "summary.csv", {"a": "05/01/2024"})
    content = path.read_bytes()
    study.run_transfer()
    assert "there is no case '05/01/2024'" in caplog.text and study.contains_file(content)


@pytest.mark.parametrize("names", ["1,bone\n2,bone", "1,rib\n2,rib"])
def test_one_name_for_two_ids_of_an_atlas_is_an_error_and_renames_nothing(study, open_tab, names):
    atlas = study.directory / "atlas"
    open_tab(AtlasWorkspace(atlas, [], Settings())).paint_structure("template", "bone", added=[21, 24])
    (atlas / "labels/names.csv").write_text(f"id,name\n{names}\n")
    with pytest.raises(InputError, match="several ids have the name"):
        AtlasWorkspace(atlas, [], Settings())
    (atlas / "labels/names.csv").write_text("id,name\n1,rib\n2,chip\n")
    assert set(open_tab(AtlasWorkspace(atlas, [], Settings())).open_case("template")) == {"rib", "chip", "top", "tip"}


def test_listing_the_history_of_an_atlas_writes_nothing(medseg, study):
    atlas = study.directory / "atlas"
    paths = set(atlas.rglob("*"))
    assert "import" in medseg("history", atlas, "template").stdout
    assert set(atlas.rglob("*")) == paths


def test_merging_a_copy_with_the_original_names_table_keeps_a_rename(study, open_tab):
    atlas, copy = study.directory / "atlas", study.directory / "copy"
    shutil.copytree(atlas, copy)
    AtlasWorkspace(atlas, [], Settings()).rename_part("structure", "bone", "femur")
    open_tab(AtlasWorkspace(copy, [], Settings())).paint_structure("template", "chip", added=[300, 303])
    shutil.copytree(copy, atlas, dirs_exist_ok=True)
    parts = open_tab(AtlasWorkspace(atlas, [], Settings())).open_case("template")
    assert set(parts) == {"femur", "chip", "top", "tip"} and parts["chip"]["runs"][-2:] == [300, 303]
