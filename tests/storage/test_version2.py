"""The files in tests/fixtures/version2 were written by medseg 0.2, and must never be regenerated."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from medseg_cli import Segmenter
from medseg_cli.core.settings import Settings
from medseg_cli.core.settings.transfer import EncoderSettings
from medseg_cli.io.images import read_image
from medseg_cli.segmentation.model import Atlas
from medseg_cli.storage import hdf5

from .test_version1 import count_values

FIXTURES = Path(__file__).parents[1] / "fixtures/version2"
HDF5_PATHS = sorted(FIXTURES.rglob("*.h5"))


def test_fixtures_cover_the_kinds_that_changed_after_version_1():
    assert {hdf5.read_kind(path) for path in HDF5_PATHS} == {"result", "atlas", "sam", "scores", "shape"}


@pytest.mark.parametrize("path", HDF5_PATHS, ids=lambda path: f"{path.parent.name}/{path.name[:24]}")
def test_loading_and_saving_preserves_every_stored_value(path, tmp_path):
    kind = hdf5.read_kind(path)
    hdf5.save_file(tmp_path / "copy.h5", kind, hdf5.load_file(path, kind, object), hdf5.read_provenance(path))
    assert not count_values(path) - count_values(tmp_path / "copy.h5")


def test_correction_loads_with_its_added_structure():
    result = hdf5.load_member(FIXTURES / "results/corrections/corrected-editor.h5", "result")
    assert result.labels.names == {1: "ulna", 2: "radius", 3: "metacarpal 1", 4: "implant"}
    assert result.labels.get_mask(4).sum() == 24
    assert result.landmarks.points[result.landmarks.names.index("lunate")].tolist() == [20, 10]


@pytest.mark.parametrize(("name", "has_encoder"), [("results/atlas.h5", False), ("models/atlas-encoder.h5", True)])
def test_atlas_segments_as_in_version_2(name, has_encoder):
    atlas = hdf5.load_file(FIXTURES / name, "atlas", Atlas)
    settings = Settings(encoder=EncoderSettings(enabled=has_encoder))
    result = Segmenter(atlas, settings)(read_image(FIXTURES / "scans/untouched.png"))
    expected_ids = np.asarray(Image.open(FIXTURES / "results/labels/untouched.png"))
    is_foreground = (result.labels.ids > 0) | (expected_ids > 0)
    assert np.mean((result.labels.ids == expected_ids)[is_foreground]) > (0.8 if has_encoder else 0.95)
