"""Run-length masks and display orientation, against plain arrays."""

import itertools

import numpy as np
import pytest

from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks
from medseg_cli.core.image import Grid
from medseg_cli.core.runs import decode_runs, encode_runs, update_runs
from medseg_cli.server.orientation import DisplayOrientation
from medseg_cli.server.parts import decode_labels, decode_landmarks, encode_annotation


def test_update_runs_equals_boolean_operations():
    generator = np.random.default_rng(0)
    for _ in range(100):
        masks = generator.random((3, 30)) < generator.choice([0, 0.3, 0.7, 1], (3, 1))
        runs = update_runs(*(encode_runs(mask.astype(np.uint8)).get(1, []) for mask in masks))
        assert decode_runs(runs).tolist() == np.flatnonzero(masks[0] & ~masks[2] | masks[1]).tolist()


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_volume_is_displayed_inferior_posterior_left_and_restored(axes):
    generator, shape = np.random.default_rng(0), (3, 4, 5)
    for signs in itertools.product((1, -1), repeat=3):
        index_to_world = np.eye(4)
        index_to_world[:3, :3] = np.diag(signs)[list(axes)]
        orientation = DisplayOrientation(Grid(shape, index_to_world, "header"))
        world_steps = np.diff(orientation.restore_points(np.vstack([np.zeros(3), np.eye(3)])), axis=0).cumsum(axis=0)
        assert np.array_equal(world_steps @ index_to_world[:3, :3].T, np.diag([-1, 1, 1]))

        layers = [(generator.random(shape) < 0.5).astype(np.uint8) * label for label in (2, 5)]
        labels = LabelMap.from_layers(layers, {2: "lung", 5: "heart"})
        landmarks = Landmarks(("apex", "unset"), np.array([[0.0, 1, 3], [np.nan] * 3]))
        parts = encode_annotation(Annotation(labels, landmarks), orientation)
        restored_labels = decode_labels(parts, orientation, labels.names)
        assert all(np.array_equal(restored_labels.get_mask(label), labels.get_mask(label)) for label in (2, 5))
        assert np.array_equal(decode_landmarks(parts, orientation).points, landmarks.points, equal_nan=True)
        flat_indices = orientation.orient_array(np.arange(60).reshape(shape))
        assert flat_indices[tuple(map(int, parts[2].point))] == np.ravel_multi_index((0, 1, 3), shape)
