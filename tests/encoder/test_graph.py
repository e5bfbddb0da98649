"""The quantised graph, against the output of the reference implementation of DINOv2."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load

from medseg_cli.encoder.architecture import OUTPUT_LAYERS
from medseg_cli.encoder.graph import build_graph
from medseg_cli.encoder.weights import open_session, read_weights
from medseg_cli.features.local import normalize_vectors


def test_tokens_of_each_layer_match_the_reference_implementation():
    reference = np.load(Path(__file__).parents[1] / "fixtures/dinov2/reference.npz")
    session = open_session(build_graph(load(read_weights(""))).SerializeToString())
    (tokens,) = session.run(None, {"pixels": (reference["pixels"] / np.float32(255))[None, None]})
    # Without the mean, which all tokens share, the cosine tests what distinguishes the patches.
    actual, expected = (
        normalize_vectors((patches - patches.mean(axis=0)).reshape(len(patches), len(OUTPUT_LAYERS), -1))
        for patches in (tokens[0, 1:], reference["tokens"][1:].astype(np.float32))
    )
    cosines = (actual * expected).sum(axis=-1)
    assert cosines.mean(axis=0).min() > 0.97 and cosines.min() > 0.9
