"""Inference with the encoder."""

import threading
from functools import cache
from typing import Any

import numpy as np

from medseg_cli.core.errors import EncoderError, InputError, format_error
from medseg_cli.core.settings.transfer import EncoderSettings
from medseg_cli.encoder.architecture import ENCODER_NAME, PATCH_SIZE
from medseg_cli.encoder.weights import open_session, prepare_graph_file

_open_lock = threading.Lock()  # concurrent cases download and convert the weights once


class Encoder:
    """Thread-safe and picklable."""

    def __init__(self, weights_directory: str) -> None:
        self._weights_directory = weights_directory
        self._session = open_session(prepare_graph_file(weights_directory))

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_encoder, (self._weights_directory,)

    def encode_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """One float16 token per patch, `(rows, columns, channels)`. The sides of `pixels` are multiples of 14."""
        (tokens,) = self._session.run(None, {"pixels": pixels.astype(np.float32)[None, None]})
        return tokens[0, 1:].reshape(*np.floor_divide(pixels.shape, PATCH_SIZE), -1).astype(np.float16)


_create_encoder = cache(Encoder)


def find_encoder(settings: EncoderSettings) -> Encoder | None:
    """The encoder, or None if it is disabled. Raise `EncoderError` if its weights are unavailable."""
    return _open_encoder(settings.directory) if settings.enabled else None


def require_encoder(encoder_name: str, settings: EncoderSettings) -> Encoder:
    """The encoder that a saved model names."""
    if encoder_name != ENCODER_NAME or not settings.enabled:
        raise InputError(f"the model needs the encoder {encoder_name}; set encoder.enabled=true, or fit it again")
    return _open_encoder(settings.directory)


def _open_encoder(weights_directory: str) -> Encoder:
    with _open_lock:
        try:
            return _create_encoder(weights_directory)
        except OSError as error:
            raise EncoderError(
                f"the method needs the encoder {ENCODER_NAME}, but {format_error(error)}; "
                "set encoder.directory to its weights, or fit a less accurate model with encoder.enabled=false"
            ) from error
