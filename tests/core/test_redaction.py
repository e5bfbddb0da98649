"""Removing directories from error messages."""

from pathlib import Path

import pytest

from medseg_cli.core.redaction import remove_directories


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Jane Doe/x.png: cannot identify 'Jane Doe/x.png'", "x.png: cannot identify 'x.png'"),
        ("../O'Brien, J/10:30/x.png: is blank", "x.png: is blank"),
        ("x.png: /data/Jane Doe/x.csv: has no points", "x.png: x.csv: has no points"),
        ("x.png: /a b/x.csv and '/c d/x.pts' differ", "x.png: x.csv and 'x.pts' differ"),
        ("x.png: is not PNG/JPEG: 2 mm/px, 1 / 2", "x.png: is not PNG/JPEG: 2 mm/px, 1 / 2"),
    ],
)
def test_paths_are_reduced_to_file_names(message, expected):
    assert remove_directories(message) == expected


def test_given_directory_is_removed_from_relative_paths():
    assert (
        remove_directories("dice < 0.9; Doe: J/labels/x.png is blank", Path("Doe: J")) == "dice < 0.9; x.png is blank"
    )
