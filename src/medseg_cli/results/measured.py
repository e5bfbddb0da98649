"""The measurement definitions of a result directory, which every later update of its tables applies."""

from pathlib import Path

from medseg_cli.core import atomic
from medseg_cli.io.cases import STATE_DIRECTORY
from medseg_cli.measurements.definitions import Definitions, load_definitions

DEFINITIONS_FILE = "medseg-definitions.toml"
_VERSION_2_PATH = f"{STATE_DIRECTORY}/definitions.toml"


def write_definitions(directory: Path, definitions: Definitions) -> None:
    atomic.write_text(directory / DEFINITIONS_FILE, definitions.text)


def load_saved_definitions(directory: Path) -> Definitions | None:
    path = next((path for name in (DEFINITIONS_FILE, _VERSION_2_PATH) if (path := directory / name).is_file()), None)
    return load_definitions(path) if path else None


def migrate_definitions(directory: Path) -> None:
    if (path := directory / _VERSION_2_PATH).is_file() and not (directory / DEFINITIONS_FILE).exists():
        path.replace(directory / DEFINITIONS_FILE)
