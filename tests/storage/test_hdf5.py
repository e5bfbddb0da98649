import json
import os
import subprocess
import sys

import h5py
import msgspec
import numpy as np
import pytest
from pydicom import examples

from medseg_cli.core.annotation import LabelMap, Landmarks
from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.image import Grid, Image
from medseg_cli.core.result import Pose, Result
from medseg_cli.core.settings import Settings
from medseg_cli.core.warp import Warp
from medseg_cli.io.images import read_image
from medseg_cli.storage import hdf5
from medseg_cli.storage.codecs import BOOL, FLOAT, Record
from medseg_cli.storage.schemas.features import Features
from medseg_cli.storage.schemas.flow import Flow
from medseg_cli.storage.schemas.result import Case
from medseg_cli.storage.versions import Schema, add_members, apply_steps, rename_members


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(0, 256, (30, 40), np.uint8)


@pytest.fixture
def provenance():
    return hdf5.Provenance(Settings(), {"image": "digest"})


@pytest.fixture
def features(tmp_path, pixels, provenance):
    hdf5.save_file(tmp_path / "a.h5", "features", Features(Image.from_pixels(pixels), descriptors=pixels), provenance)
    return tmp_path / "a.h5"


@pytest.fixture
def case():
    labels = LabelMap.from_pixel_indices({1: np.arange(8), 2: np.arange(6, 9)}, (3, 4), {1: "../a/b", 2: "é"})
    result = Result(0.5, "reason", labels, landmarks=Landmarks(("p",), np.ones((1, 2))), truncated_ids=(2,))
    return Case(result, Grid.from_shape((3, 4)))


def test_result_round_trip_preserves_overlaps_and_truncated_ids(tmp_path, case, provenance):
    hdf5.save_file(tmp_path / "a.h5", "result", case, provenance)
    result = hdf5.load_file(tmp_path / "a.h5", "result", Case).result
    assert (result.review_reason, result.truncated_ids, result.pose, result.energies) == ("reason", (2,), None, {})
    assert result.labels.names == case.result.labels.names
    assert [result.labels.get_mask(label).sum() for label in (1, 2)] == [8, 3]


def test_files_are_plain_hdf5_and_deterministic(tmp_path, case, provenance):
    for name in ("a.h5", "b.h5"):
        hdf5.save_file(tmp_path / name, "result", case, provenance)
    assert (tmp_path / "a.h5").read_bytes() == (tmp_path / "b.h5").read_bytes()
    assert hdf5.read_provenance(tmp_path / "a.h5").settings == json.loads(msgspec.json.encode(provenance.settings))
    with h5py.File(tmp_path / "a.h5") as file:
        assert {"kind", "format_version", "medseg_version", "settings", "inputs"} <= file.attrs.keys()
        np.testing.assert_array_equal(file["result/labels/ids"], case.result.labels.ids)


def test_member_table_must_list_exactly_the_dataclass_fields():
    with pytest.raises(TypeError, match=r"Pose differ in \['rotation_degrees', 'turn_degrees'\]"):
        Record(Pose, turn_degrees=FLOAT, scale=FLOAT, mirrored=BOOL, inverted=BOOL)


def test_missing_required_member_is_named(features):
    with h5py.File(features, "r+") as file:
        del file["image/grid/index_to_world"]
    with pytest.raises(InputError, match="'index_to_world' is missing"):
        read_image(features)


@pytest.mark.parametrize(("stored_version", "member_name"), [(1, "a"), (2, "b")])
def test_migrations_run_in_order_from_the_stored_version(stored_version, member_name):
    to_version_2 = [rename_members("items/*", a="b"), add_members("", count=2)]
    to_version_3 = [apply_steps("items", rename_members("*", b="c"))]
    tree = {"items": {"length": 2, "0": {member_name: 5}, "1": {}}, "count": 9}
    Schema(None, [to_version_2, to_version_3]).migrate_tree(tree, stored_version)
    assert tree == {"items": {"length": 2, "0": {"c": 5}, "1": {}}, "count": 2 if stored_version == 1 else 9}


def test_stored_settings_are_opaque(features):
    with h5py.File(features, "r+") as file:
        file.attrs["settings"] = '{"removed_setting": 1}'
    assert hdf5.read_provenance(features).settings == {"removed_setting": 1}


def test_is_current_compares_inputs_and_settings(features, provenance):
    assert hdf5.is_current(features, provenance)
    assert not hdf5.is_current(features, hdf5.Provenance(Settings("thesis"), provenance.inputs))
    assert not hdf5.is_current(features, hdf5.Provenance(provenance.settings, {"image": "other"}))
    features.write_bytes(features.read_bytes()[:999])
    assert not hdf5.is_current(features, provenance)


def test_features_file_loads_as_its_image_without_patient_tags(tmp_path, provenance):
    image = read_image(examples.get_path("ct"))
    hdf5.save_file(tmp_path / "a.h5", "features", Features(image), provenance)
    loaded = read_image(tmp_path / "a.h5")
    assert (loaded.digest, loaded.grid.spacing_source) == (image.digest, "PixelSpacing/ImagePlane")
    assert str(examples.ct.PatientName).encode() not in (tmp_path / "a.h5").read_bytes()


@pytest.mark.parametrize("dense", [False, True])
def test_flow_file_loads_as_its_moving_image(tmp_path, pixels, provenance, dense):
    flow = np.broadcast_to(np.float32([2, -3]), (30, 40, 2))
    warp = Warp.from_flow(flow) if dense else Warp.from_matrix(np.array([[1, 0, 2], [0, 1, -3], [0, 0, 1.0]]))
    moving = Image.from_pixels(pixels[:20])
    hdf5.save_file(tmp_path / "a.h5", "flow", Flow(moving, Image.from_pixels(pixels), warp, 1.5), provenance)
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["flow"][()], flow, strict=True)
    assert read_image(tmp_path / "a.h5").digest == moving.digest
    assert hdf5.load_file(tmp_path / "a.h5", "flow", Flow).energy == 1.5


def test_wrong_kind_newer_version_and_foreign_files_are_rejected(tmp_path, features, case, provenance):
    with pytest.raises(InputError, match=r"a\.h5: .*flow file: wrong kind, 'features'$"):
        hdf5.load_file(features, "flow", Flow)
    hdf5.save_file(tmp_path / "b.h5", "result", case, provenance)
    with pytest.raises(InputError, match="'result' holds no image"):
        read_image(tmp_path / "b.h5")
    with h5py.File(features, "r+") as file:
        file.attrs["format_version"] += 1
    with pytest.raises(InputError, match="from a newer medseg"):
        read_image(features)
    with pytest.raises(UsageError, match="a newer medseg wrote it"):
        hdf5.check_replaceable(features, "features")
    h5py.File(features, "w").close()
    with pytest.raises(InputError, match="medseg did not write it"):
        read_image(features)
    (tmp_path / "c.h5").write_text("text")
    with pytest.raises(InputError, match="not HDF5"):
        read_image(tmp_path / "c.h5")


@pytest.mark.parametrize("mechanism", ["link", "storage", "virtual"])
def test_data_in_other_files_is_not_read(tmp_path, features, pixels, mechanism):
    other = tmp_path / "other.h5"
    other.write_bytes(features.read_bytes())
    with h5py.File(features, "r+") as file:
        del file["image/pixels"]
        if mechanism == "link":
            file["image/pixels"] = h5py.ExternalLink(other, "descriptors")
        elif mechanism == "storage":
            file.create_dataset("image/pixels", pixels.shape, "u1", external=[(other, 0, pixels.size)])
        else:
            layout = h5py.VirtualLayout(pixels.shape, "u1")
            layout[:] = h5py.VirtualSource(other, "descriptors", pixels.shape)
            file.create_virtual_dataset("image/pixels", layout)
    with pytest.raises(InputError, match="not followed"):
        read_image(features)


def test_oversized_dataset_is_refused_before_allocating(features):
    with h5py.File(features, "r+") as file:
        file.create_dataset("gvf", (2**20, 2**20), "u1", chunks=True)
    with pytest.raises(InputError, match="over the limit"):
        hdf5.load_member(features, "gvf")


def test_file_that_h5py_holds_open_is_readable(features, pixels):
    with h5py.File(features):
        np.testing.assert_array_equal(read_image(features).pixels, pixels)


def test_writing_works_with_hdf5_locking_enabled_and_fails_cleanly_on_a_full_disk(features, tmp_path):
    script = """
import resource, sys
from pathlib import Path
from medseg_cli.storage import hdf5
arguments = "features", hdf5.load_file(Path("a.h5"), "features", object), hdf5.read_provenance(Path("a.h5"))
hdf5.save_file(Path("complete.h5"), *arguments)
for limit in range(0, Path("complete.h5").stat().st_size, 500):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        hdf5.save_file(Path("truncated.h5"), *arguments)
    except OSError as error:
        print(error.strerror)
"""
    environment = os.environ | {"HDF5_USE_FILE_LOCKING": "TRUE"}
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert (process.returncode, process.stderr, set(process.stdout.splitlines())) == (0, b"", {b"File too large"})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.h5", "complete.h5"]
