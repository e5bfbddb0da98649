"""A rerun never discards what a person typed into a table that a command wrote."""

import re

import pytest

EDITS = {
    "inserted column": lambda data: re.sub(rb",([^,\n]*)\n", rb",typed,\1\n", data),
    "first column": lambda data: re.sub(rb"(?m)^(?=.)", b"typed,", data),
    "last column": lambda data: data.replace(b"\n", b",typed\n"),
    "changed cell": lambda data: re.sub(rb"\d\.\d+", b"123.456", data, count=1),
    "added row": lambda data: data + b"typed\n",
    "spreadsheet": lambda data: b"\xef\xbb\xbf" + data.replace(b",", b";").replace(b"\n", b";typed\r\n"),
}


@pytest.fixture(params=["measure", "score"])
def run_command(request, medseg, tmp_path):
    """Write `output/table.csv` for phantoms of the given size, and return the outcome."""
    (definitions := tmp_path / "size.toml").write_text('[measurements]\nsize = { area = "rectangle" }\n')

    def run_with_size(size, status=0):
        directory = tmp_path / str(size)
        if not directory.exists():
            medseg("phantom", "rectangles", "-n", 2, "--size", size, "-o", directory)
        command = ["measure", directory] if request.param == "measure" else ["evaluate", "score", directory, directory]
        return medseg(*command, "--define", definitions, "-o", tmp_path / "output/table.csv", status=status)

    return run_with_size


@pytest.mark.parametrize("edit", EDITS)
def test_edited_table_is_refused(run_command, tmp_path, edit):
    run_command(32)
    (path := tmp_path / "output/table.csv").write_bytes(edited := EDITS[edit](path.read_bytes()))
    assert "table.csv: was edited" in run_command(48, status=2).stderr
    assert path.read_bytes() == edited


@pytest.mark.parametrize("edit", ["changed cell", "added row"])
def test_edited_table_without_checksums_is_kept_as_a_backup(run_command, tmp_path, edit):
    run_command(32)
    (tmp_path / "output/.table.csv.checksums").unlink()
    (path := tmp_path / "output/table.csv").write_bytes(edited := EDITS[edit](path.read_bytes()))
    run_command(32)
    assert [backup.read_bytes() for backup in path.parent.glob("table.csv.*.bak")] == [edited] != [path.read_bytes()]


@pytest.mark.parametrize("has_checksums", [True, False])
def test_unmodified_table_is_replaced_silently(run_command, tmp_path, has_checksums):
    run_command(32)
    first_version = (path := tmp_path / "output/table.csv").read_bytes()
    if not has_checksums:
        (tmp_path / "output/.table.csv.checksums").unlink()
    assert run_command(48).output == ""
    assert path.read_bytes() != first_version
    path.write_bytes(first_version)  # as when an earlier version is checked out
    assert run_command(40).output == ""
    assert len(list(path.parent.glob("*.bak"))) == (not has_checksums)
    assert not (path.parent / ".medseg").exists()


def test_shape_archives_an_edited_table_that_it_rewrites_or_no_longer_writes(medseg, tmp_path):
    medseg("phantom", "rectangles", "-n", 4, "--size", 32, "-o", tmp_path / "cases")
    groups = tmp_path / "groups.csv"
    groups.write_text("case,group\n" + "".join(f"rectangles-00{index},{index % 2}\n" for index in range(4)))
    medseg("shape", tmp_path / "cases", "-o", tmp_path / "shape", "--groups", groups, "--permutations", 99)
    edited = {}
    for path in (tmp_path / "shape/scores.csv", tmp_path / "shape/group_test.csv"):
        path.write_bytes(edited.setdefault(path.name, EDITS["inserted column"](path.read_bytes())))
    medseg("shape", tmp_path / "cases", "-o", tmp_path / "shape")
    for name, data in edited.items():
        assert data in [path.read_bytes() for path in (tmp_path / "shape").rglob(name)]
