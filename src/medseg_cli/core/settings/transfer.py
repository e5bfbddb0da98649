"""Settings of pose search and label transfer."""

from typing import Annotated, Literal

from msgspec import Meta

from medseg_cli.core.settings.base import Section

Mirror = Literal["auto", "allow", "never"]
Optimiser = Literal["bp-liu", "bp-m", "bp-s", "expansion", "swap", "trw-s"]


class PoseSettings(Section, frozen=True):
    """`mirror = "auto"` mirrors an image on clear evidence from its header or its content."""

    mirror: Mirror = "auto"


class TransferSettings(Section, frozen=True):
    optimiser: Optimiser = "bp-liu"  # of the label MRF, in both presets
    cohort: Annotated[int, Meta(ge=0, le=256)] = 32  # the maximum number of unannotated training images
    review_below: Annotated[float, Meta(ge=0, le=1)] = 0.5  # a less confident part gives its case status `review`
    review_parts: tuple[str, ...] = ()  # the structures and landmarks that decide the status; empty for all


class EncoderSettings(Section, frozen=True):
    """The pretrained image encoder of the default method."""

    enabled: bool = True
    directory: str = ""  # a local directory with the weights; empty for the default location
