"""Run-length masks: ascending flat indices `[start, end, start, end, ...]`, each end exclusive."""

from collections.abc import Sequence

import numpy as np

type Runs = Sequence[int] | np.ndarray


def encode_runs(layer: np.ndarray) -> dict[int, np.ndarray]:
    """The runs of each nonzero id in `layer`."""
    ids = layer.ravel()
    boundaries = np.concatenate([[0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [ids.size]])
    spans, span_ids = np.column_stack([boundaries[:-1], boundaries[1:]]), ids[boundaries[:-1]]
    return {label: spans[span_ids == label].ravel() for label in np.unique(span_ids).tolist() if label}


def decode_runs(runs: Runs) -> np.ndarray:
    """The flat indices that `runs` covers."""
    starts, ends = np.array(runs, np.int64).reshape(-1, 2).T
    lengths = ends - starts
    return np.arange(lengths.sum()) + np.repeat(ends - lengths.cumsum(), lengths)


def update_runs(runs: Runs, added: Runs = (), removed: Runs = ()) -> np.ndarray:
    """`runs` without `removed` and with `added`."""
    operands = [np.asarray(operand, np.int64) for operand in (runs, added, removed)]
    boundaries = np.unique(np.concatenate(operands))
    in_runs, in_added, in_removed = (
        np.searchsorted(operand, boundaries, side="right") % 2 == 1 for operand in operands
    )
    return boundaries[np.diff(in_runs & ~in_removed | in_added, prepend=False)]


def check_runs(runs: Sequence[int], pixel_count: int) -> None:
    if len(runs) % 2 or (np.diff([-1, *runs, pixel_count + 1]) <= 0).any():
        raise ValueError(f"runs must be pairs of strictly ascending indices from 0 to {pixel_count}")
