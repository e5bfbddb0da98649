"""The `features` stage."""

import logging
from dataclasses import replace
from functools import cached_property

from medseg_cli.core.errors import EncoderError
from medseg_cli.core.image import Image
from medseg_cli.core.settings import Settings, select_settings
from medseg_cli.encoder.architecture import ENCODER_NAME
from medseg_cli.encoder.session import Encoder, find_encoder
from medseg_cli.features.keypoints import compute_point_features
from medseg_cli.io.cases import Source
from medseg_cli.pipeline.stage_files import DESCRIPTOR_MEMBERS, POINT_MEMBERS, get_dense_features, load_point_features
from medseg_cli.registration.embedding import embed_image
from medseg_cli.reporting.preview import Preview, render_features_preview
from medseg_cli.storage.hdf5 import Provenance
from medseg_cli.storage.schemas.features import Features
from medseg_cli.thesis.feature_flow import get_descriptor_parameters

DESCRIPTOR_KEYS = tuple(
    f"thesis.{name}"
    for name in ("descriptor", "prefilter", "bilateral_pixels", "bilateral_range", "max_side", "max_voxels")
)


class FeatureStage:
    """`with_points` adds the gradient vector flow, the interest points and their descriptors."""

    kind = "features"

    def __init__(self, settings: Settings, with_points: bool) -> None:
        self._settings = select_settings(settings, "encoder", *DESCRIPTOR_KEYS, *(["points"] if with_points else []))
        self._with_points, self._with_embedding = with_points, settings.preset != "thesis"

    def build_provenance(self, source: Source, image: Image) -> Provenance:
        inputs = {"image": image.digest} | ({"points": "yes"} if self._with_points else {})
        return Provenance(self._settings, inputs | ({"encoder": ENCODER_NAME} if self._needs_tokens(image) else {}))

    def compute_value(self, source: Source, image: Image) -> Features:
        settings = self._settings
        dense = get_dense_features(source, image, settings, get_descriptor_parameters(settings))
        arrays = {name: features.descriptors for name, features in zip(DESCRIPTOR_MEMBERS, dense, strict=False)}
        arrays |= {"working_pixels": dense[0].pixels, "working_to_image": dense[0].grid.to_image}
        if self._with_points:
            points = load_point_features(source, settings.points) or compute_point_features(image, settings.points)
            arrays |= dict(zip(POINT_MEMBERS, vars(points).values(), strict=True))
        encoder = self._encoder if self._needs_tokens(image) else None
        embedding = embed_image(encoder, image).values if encoder else None
        return Features(replace(image, embedding=embedding), **arrays)

    def render_preview(self, value: Features) -> Preview:
        return render_features_preview(value.image, value.points)

    def _needs_tokens(self, image: Image) -> bool:
        return self._with_embedding and self._settings.encoder.enabled and image.grid.ndim == 2

    @cached_property
    def _encoder(self) -> Encoder | None:
        """Stored tokens only save time: a later stage computes the same ones, or fails, if they are absent."""
        try:
            return find_encoder(self._settings.encoder)
        except EncoderError as error:
            logging.getLogger(__name__).warning("no tokens are stored: %s", error)
            return None
