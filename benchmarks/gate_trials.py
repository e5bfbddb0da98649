"""One trial of the accuracy gate: fit the default method on some cases of a set, and score it on others."""

import hashlib
import io
import tomllib
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

import medseg_cli as medseg
from medseg_cli.core import affine, atomic
from medseg_cli.core.review import Assessment, blank_missing_landmarks, get_review_reason
from medseg_cli.encoder.architecture import ENCODER_NAME
from medseg_cli.encoder.session import Encoder
from medseg_cli.segmentation.segmenter import Segmenter

SET_OPTIONS = tomllib.loads(Path(__file__).with_name("gate_sets.toml").read_text())
DISTURBANCES = ("rotated", "mirrored", "inverted", "off-centre", "cropped")


@dataclass(frozen=True)
class Trial:
    set_name: str
    template_count: int = 1
    first: int = 0  # the index of the first template
    query_count: int = 0  # the last cases of the set; 0 for all that are not templates
    batch_size: int = 0  # queries per fit; 0 for one fit
    disturbance: str = ""

    @property
    def name(self):
        return "_".join(map(str, vars(self).values())).rstrip("_")


def cache_tokens(directory):
    """Make the encoder store each output in `directory`, by the hash of its input."""
    encode_pixels = Encoder.encode_pixels

    def encode_cached(self, pixels):
        content = repr((ENCODER_NAME, pixels.shape)).encode() + pixels.astype(np.float32).tobytes()
        if not (path := directory / f"{hashlib.sha256(content).hexdigest()}.npy").exists():
            np.save(stream := io.BytesIO(), encode_pixels(self, pixels))
            atomic.write_bytes(path, stream.getvalue())
        return np.load(path)

    Encoder.encode_pixels = encode_cached


def read_set(directory):
    first_case = SET_OPTIONS.get(directory.name, {}).get("first_case")
    return sorted(medseg.read_atlas(directory), key=lambda case: case.name != first_case)


def run_trial(trial, cases, settings, map_function):
    """Return one row of `score_case` per query."""
    cases = cases[trial.first :] + cases[: trial.first]
    templates, queries = cases[: trial.template_count], cases[trial.template_count :][-trial.query_count :]
    if trial.disturbance:
        generator = np.random.default_rng(0)
        queries = [disturb_case(case, trial.disturbance, generator) for case in queries]
    rows = []
    for batch in batched(queries, trial.batch_size or len(queries), strict=False):
        atlas = medseg.learn(templates, [case.image for case in batch], settings, map_function)
        segmenter = Segmenter(atlas, settings)
        rows += map_function(lambda case, segmenter=segmenter: score_case(trial, segmenter, case, settings), batch)
    return rows


def disturb_case(case, disturbance, generator):
    """Change a 2D case, with its ground truth, as a careless export would. Half are mirrored or inverted."""
    angle = generator.uniform(0, 2 * np.pi) * (disturbance == "rotated")
    is_selected, shape = generator.random() < 0.5, np.array(case.image.grid.shape)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear[:, 1] *= -1 if disturbance == "mirrored" and is_selected else 1
    new_shape = np.rint(np.abs(linear) @ shape * {"off-centre": 1.6, "cropped": 0.9}.get(disturbance, 1)).astype(int)
    offset = generator.uniform(-0.25, 0.25, 2) * shape * (disturbance == "off-centre")
    matrix = affine.build_matrix(linear, (new_shape - 1) / 2 + offset - linear @ (shape - 1) / 2)

    def warp_array(array, interpolation):
        return cv2.warpAffine(array, matrix[np.ix_([1, 0], [1, 0, 2])], new_shape[::-1].tolist(), flags=interpolation)

    pixels, labels, landmarks = warp_array(case.image.pixels, cv2.INTER_LINEAR), case.labels, case.landmarks
    pixels = pixels.max() - pixels if disturbance == "inverted" and is_selected else pixels
    return medseg.Template(
        case.name,
        medseg.Image(pixels, replace(case.image.grid, shape=pixels.shape)),
        labels and medseg.LabelMap.from_layers([warp_array(a, cv2.INTER_NEAREST) for a in labels.layers], labels.names),
        landmarks and medseg.Landmarks(landmarks.names, affine.transform_points(matrix, landmarks.points)),
    )


def score_case(trial, segmenter, case, settings):
    """The true error of each part, beside the evidence and the flags that the method computed without it."""
    result, evidence = segmenter.predict_with_evidence(case.image)
    assessment = Assessment.from_result(blank_missing_landmarks(result, case.image.grid.shape))
    row = {
        "name": case.name,
        "has_embedding": segmenter.atlas.registration_model.embedding_model is not None,
        "flags": [result.review_reason, result.truncated_ids, np.any(result.landmark_missing)],
        "is_ok": not get_review_reason(assessment, settings.transfer),
        "confidence": result.confidence,
        "structure_evidence": evidence.structures,
        "landmark_evidence": evidence.landmarks,
        "dice": {},
    }
    for label in case.labels.present_ids if case.labels else ():
        expected, actual = case.labels.get_mask(label), result.labels.get_mask(label)
        row["dice"][label] = 2 * (expected & actual).sum() / (expected.sum() + actual.sum())
    if case.landmarks:
        linear, points = case.image.grid.index_to_world[:-1, :-1].T, case.landmarks.points
        linear = linear * get_scale(trial.set_name, points)
        is_visible = affine.is_inside(points, case.image.grid.shape)
        row["errors"] = np.linalg.norm((result.landmarks.points - points) @ linear, axis=1)[is_visible]
        row["landmark_evidence"] = evidence.landmarks[is_visible]
        row["diagonal"] = np.linalg.norm(np.ptp(points @ linear, axis=0))
    return row


def get_scale(set_name, points):
    """Millimetres per unit of the image's grid; 1 if the set does not say."""
    options = SET_OPTIONS.get(set_name, {})
    if reference := options.get("reference_length"):
        return reference["mm"] / np.linalg.norm(np.subtract(*points[reference["landmarks"]]))
    return options.get("spacing_mm", 1.0)


def judge_case(row):
    """Return whether a case is wrong, and whether it is right. docs/benchmarks.md defines both."""
    lowest_dice = min(row["dice"].values(), default=1)
    largest_error = row["errors"].max() / row["diagonal"] if "errors" in row else 0
    return lowest_dice < 0.7 or largest_error > 0.08, lowest_dice >= 0.85 and largest_error <= 0.03
