"""Fixtures that every test may use."""

import hashlib
import logging
import os
import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from medseg_cli.cli.main import medseg as command_line
from medseg_cli.pipeline.environment import prepare_environment

prepare_environment()
logging.getLogger("medseg_cli.cli.compiling").disabled = True  # any test may be the first to compile


@pytest.fixture(scope="session")
def medseg():
    """Run a command line in this process, and check its exit status."""

    def run_command(*arguments, status=0):
        result = CliRunner().invoke(command_line, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_command


@pytest.fixture(scope="session")
def hands(medseg, tmp_path_factory):
    """A read-only directory with small phantom hands: one in `atlas/`, and it with five more in `truth/`."""
    directory = tmp_path_factory.mktemp("hands")
    for name, count in (("atlas", 1), ("truth", 6)):
        medseg("phantom", "hand", "-n", count, "--size", 192, "-o", directory / name)
    return directory


@pytest.fixture(scope="session")
def shell_environment():
    """The environment for subprocesses, with `medseg` on the PATH."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="session")
def contents():
    """Read a directory's files: the bytes, or for HDF5 the values. `inputs=False` omits input hashes and paths."""

    import h5py  # only after prepare_environment

    def read_members(path, inputs):
        with h5py.File(path) as file:
            values_by_name = {"": {key: value for key, value in file.attrs.items() if inputs or key != "inputs"}}
            file.visititems(
                lambda name, node: values_by_name.update(
                    {name: (repr(dict(node.attrs)), hash_dataset(node) if isinstance(node, h5py.Dataset) else None)}
                )
            )
        return repr(values_by_name)

    def hash_dataset(dataset):
        values = dataset[()]
        return hashlib.sha256(repr(values.tolist()).encode() if values.dtype == object else values.data).hexdigest()

    def read_bytes(path, inputs):
        data = path.read_bytes()
        return (
            data if inputs or path.name != "summary.csv" else re.sub(rb",[^,\n]*(,[^,\n]*\n)", rb"\1", data)
        )  # less `source`

    def read_files(directory, pattern="**/*", inputs=True):
        files = {str(path.relative_to(directory)): path for path in directory.glob(pattern) if path.is_file()}
        assert files, f"nothing matches {directory / pattern}"
        return {
            name: read_members(path, inputs) if path.suffix == ".h5" else read_bytes(path, inputs)
            for name, path in files.items()
            if not name.startswith((".medseg", "history/outputs", "history/tables"))  # logs of earlier outputs
        }

    return read_files


def pytest_addoption(parser):
    parser.addoption("--stateful-examples", type=int, default=5, help="The number of random action sequences.")
