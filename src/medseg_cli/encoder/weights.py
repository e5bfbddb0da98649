"""Verification, conversion and caching of the encoder's weights."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from medseg_cli.core import atomic
from medseg_cli.core.cache import get_private_cache_directory
from medseg_cli.core.resampling import gaussian_blur
from medseg_cli.encoder.architecture import (
    ENCODER_NAME,
    PATCH_SIZE,
    POSITION_DIRECTION_COUNT,
    REPOSITORY,
    REVISION,
    WEIGHTS_FILE,
    WEIGHTS_SHA256,
)
from medseg_cli.encoder.download import download_weights


def prepare_graph_file(weights_directory: str) -> Path:
    """Return the cached ONNX graph, after building it if it is missing or differs from its recorded checksum."""
    graph_path = get_private_cache_directory() / f"{ENCODER_NAME}.onnx"
    checksum_path = graph_path.with_suffix(".sha256")
    if (checksum := _hash_file(graph_path)) and checksum_path.exists() and checksum_path.read_bytes() == checksum:
        return graph_path
    try:
        atomic.write_bytes(graph_path, _convert_weights(read_weights(weights_directory)))
    except OSError:
        if checksum_path.exists() or not _is_loadable(graph_path):  # version 0.2 recorded no checksum
            raise
    atomic.write_bytes(checksum_path, _hash_file(graph_path))
    return graph_path


def read_weights(weights_directory: str) -> bytes:
    """Return the verified weights from `weights_directory` or, if that is empty, from a cache or the hub."""
    if weights_directory:
        path = Path(weights_directory).expanduser() / WEIGHTS_FILE
        return _verify_weights(path.read_bytes(), str(path))
    from huggingface_hub import try_to_load_from_cache

    cache_path = get_private_cache_directory() / f"{ENCODER_NAME}.safetensors"
    for candidate in (cache_path, try_to_load_from_cache(REPOSITORY, WEIGHTS_FILE, revision=REVISION)):
        if isinstance(candidate, str | Path):
            with suppress(OSError):
                return _verify_weights(Path(candidate).read_bytes(), str(candidate))
    atomic.write_bytes(cache_path, content := _verify_weights(download_weights(), f"the download of {WEIGHTS_FILE}"))
    return content


def open_session(graph: Path | bytes) -> Any:
    """An ONNX Runtime session on one thread, so that its output does not depend on the job count."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # by default, ONNX Runtime uploads usage events and a device identifier
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _find_position_directions(graph: bytes) -> np.ndarray:
    """The directions in which the tokens of noise vary with position. They would match positions, not anatomy."""
    session, rng, total = open_session(graph), np.random.default_rng(0), np.float32(0)
    for index in range(6):
        noise = gaussian_blur(rng.normal(0.5, 0.25, (20 * PATCH_SIZE,) * 2).astype(np.float32), 1 + index % 2)
        total += session.run(None, {"pixels": noise.clip(0, 1)[None, None]})[0][0, 1:]
    directions = np.linalg.svd(total - total.mean(axis=0), full_matrices=False)[2]
    return np.ascontiguousarray(directions[:POSITION_DIRECTION_COUNT].T)


def _verify_weights(content: bytes, description: str) -> bytes:
    if hashlib.sha256(content).hexdigest() != WEIGHTS_SHA256:
        raise OSError(f"{description}: its SHA-256 differs from that of {REPOSITORY}")
    return content


def _convert_weights(content: bytes) -> bytes:
    from safetensors.numpy import load

    from medseg_cli.encoder.graph import build_graph

    weights = load(content)
    directions = _find_position_directions(build_graph(weights).SerializeToString())
    return build_graph(weights, directions).SerializeToString()


def _hash_file(path: Path) -> bytes:
    """Return the hexadecimal SHA-256, which is empty if `path` cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
    return b""


def _is_loadable(graph_path: Path) -> bool:
    with suppress(Exception):  # ONNX Runtime's errors have no other base class
        return bool(open_session(graph_path))
    return False
