"""Loading from `encoder.directory`, and commands that run without the weights."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from medseg_cli.core.errors import InputError
from medseg_cli.core.settings.transfer import EncoderSettings
from medseg_cli.encoder.architecture import ENCODER_NAME, PATCH_SIZE, WEIGHTS_FILE
from medseg_cli.encoder.session import find_encoder
from medseg_cli.encoder.weights import prepare_graph_file, read_weights
from medseg_cli.io.atlas import write_template
from medseg_cli.io.images import read_image
from medseg_cli.phantoms.hand import generate_hand


@pytest.fixture
def use_empty_cache(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def transfer(medseg, tmp_path):
    """Transfer to one small image. With `weights_directory`, that is the only source of weights."""
    for name, index in (("atlas", 0), ("query", 1)):
        write_template(tmp_path / name, generate_hand(index, size=80))

    def run_transfer(atlas, output, weights_directory="", status=0):
        flags = ("--set", f"encoder.directory={weights_directory}", "--set", "transfer.review_below=0")
        return medseg("transfer", "--atlas", atlas, tmp_path / "query/images", *flags, "-o", output, status=status)

    return run_transfer


def has_embedding_model(directory):
    with h5py.File(directory / "atlas.h5") as file:
        return "registration_model/embedding_model" in file


def test_local_directory_gives_the_same_encoder_and_damaged_cache_is_rebuilt(tmp_path, use_empty_cache):
    pixels = np.random.default_rng(0).random((4 * PATCH_SIZE, 5 * PATCH_SIZE))
    expected = find_encoder(EncoderSettings()).encode_pixels(pixels)
    (tmp_path / WEIGHTS_FILE).write_bytes(read_weights(""))
    use_empty_cache()
    np.testing.assert_array_equal(
        find_encoder(EncoderSettings(directory=str(tmp_path))).encode_pixels(pixels), expected
    )
    assert {path.suffix for path in (tmp_path / "cache/medseg").iterdir()} == {".onnx", ".sha256"}
    assert find_encoder(EncoderSettings(directory=str(tmp_path / "missing")))
    graph_path = tmp_path / f"cache/medseg/{ENCODER_NAME}.onnx"
    content = graph_path.read_bytes()
    graph_path.write_bytes(content[: 1 << 20] + bytes(4096) + content[(1 << 20) + 4096 :])
    with pytest.raises(FileNotFoundError):
        prepare_graph_file(str(tmp_path / "missing"))
    assert prepare_graph_file(str(tmp_path)).read_bytes() == content
    graph_path.with_suffix(".sha256").unlink()  # as version 0.2 left it
    assert prepare_graph_file(str(tmp_path / "missing")).read_bytes() == content
    shutil.rmtree(tmp_path / "cache")


def test_weights_with_another_sha256_are_refused(tmp_path, use_empty_cache):
    (tmp_path / WEIGHTS_FILE).write_bytes(b"other weights")
    use_empty_cache()
    with pytest.raises(InputError, match=f"{WEIGHTS_FILE}: its SHA-256 differs"):
        find_encoder(EncoderSettings(directory=str(tmp_path)))
    assert not list((tmp_path / "cache/medseg").iterdir())


def test_commands_without_weights_fail_with_one_line_and_change_nothing(medseg, contents, tmp_path, use_empty_cache):
    for index in range(3):
        write_template(tmp_path / "atlas", generate_hand(index, size=80))
    atlas, images, output = tmp_path / "atlas", tmp_path / "atlas/images", tmp_path / "output"
    (plan_path := tmp_path / "sweep.toml").write_text('method = "transfer"\n')
    medseg("features", images, "-o", output / "features")
    expected = contents(output)
    use_empty_cache()
    for command in (
        ("transfer", "--atlas", atlas, images, "-o", output / "transfer"),
        ("flow", images / "hand-000.png", images, "-o", output / "flow"),
        ("landmarks", images, "-o", output / "landmarks"),
        ("sam", "train", "--atlas", atlas, "-o", output / "sam.h5"),
        ("evaluate", "sweep", plan_path, "--atlas", atlas, "-o", output / "sweep"),
        ("suggest", images),
        ("annotate", images, "--atlas", output / "atlas"),
    ):
        result = medseg(*command, "--quiet", "--set", f"encoder.directory={tmp_path / 'missing'}", status=1)
        (error,) = result.stderr.splitlines()
        assert f"needs the encoder {ENCODER_NAME}" in error and "encoder.enabled=false" in error
    assert {name: data for name, data in contents(output).items() if ".medseg" not in name} == {
        name: data for name, data in expected.items() if ".medseg" not in name
    }


def test_features_without_weights_warn_and_leave_the_tokens_to_later_stages(tmp_path, use_empty_cache):
    write_template(tmp_path, generate_hand(0, size=80))
    use_empty_cache()
    arguments = "features", "images", "-o", "x.h5", "--set", "encoder.directory=missing"
    command = sys.executable, "-m", "medseg_cli", *arguments
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "no tokens are stored" in result.stderr and read_image(tmp_path / "x.h5").embedding is None


def test_replacement_of_a_fallback_model_is_reported_under_quiet(medseg, tmp_path):
    write_template(tmp_path / "atlas", generate_hand(0, size=80))
    command = "transfer", "--quiet", "--atlas", tmp_path / "atlas", tmp_path / "atlas/images", "-o", tmp_path / "out"
    medseg(*command, "--set", "encoder.enabled=false")
    with h5py.File(tmp_path / "out/atlas.h5", "r+") as file:
        file.attrs["settings"] = file.attrs["settings"].replace("false", "true")
    (warning,) = medseg(*command).stderr.splitlines()
    assert "was fitted without the encoder's weights" in warning and has_embedding_model(tmp_path / "out")
    assert medseg(*command).stderr == ""


def test_model_that_needs_unavailable_weights_gives_a_one_line_error(transfer, tmp_path, use_empty_cache):
    transfer(tmp_path / "atlas", tmp_path / "fitted")
    assert has_embedding_model(tmp_path / "fitted")
    use_empty_cache()
    result = transfer(tmp_path / "fitted/atlas.h5", tmp_path / "out", tmp_path / "missing", status=1)
    (error,) = result.stderr.splitlines()
    assert f"needs the encoder {ENCODER_NAME}" in error and "encoder.directory" in error
    assert not list(tmp_path.glob("out/labels/*.png"))
