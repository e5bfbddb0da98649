"""Every setting, as one typed and validated object."""

from typing import Literal

from msgspec.structs import replace

from medseg_cli.core.settings.base import Section
from medseg_cli.core.settings.landmarks import LandmarkSettings, PointSettings, SamSettings
from medseg_cli.core.settings.thesis import ThesisSettings
from medseg_cli.core.settings.transfer import EncoderSettings, PoseSettings, TransferSettings


class Settings(Section, frozen=True):
    """`preset` selects the method: the most accurate one, or the published one."""

    preset: Literal["default", "thesis"] = "default"
    pose: PoseSettings = PoseSettings()
    transfer: TransferSettings = TransferSettings()
    encoder: EncoderSettings = EncoderSettings()
    thesis: ThesisSettings = ThesisSettings()
    points: PointSettings = PointSettings()
    landmarks: LandmarkSettings = LandmarkSettings()
    sam: SamSettings = SamSettings()


def remove_paths(settings: Settings) -> Settings:
    """Return the settings that output files record. The location of the weights affects no result."""
    return replace(settings, encoder=replace(settings.encoder, directory=""))


def select_settings(settings: Settings, *keys: str) -> Settings:
    """Keep `preset` and the tables or dotted keys in `keys`, and reset all other settings to their defaults.

    The result is both the parameter object of a stage and its cache key, so the key cannot omit a parameter.
    """
    selected = Settings(settings.preset)
    for key in keys:
        table_name, _, name = key.partition(".")
        table = getattr(settings, table_name)
        if name:
            table = replace(getattr(selected, table_name), **{name: getattr(table, name)})
        selected = replace(selected, **{table_name: table})
    return selected
