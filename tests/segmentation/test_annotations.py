"""Templates with different kinds of annotation, and images of different shapes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from medseg_cli.core import affine
from medseg_cli.core.annotation import LabelMap, Landmarks, Template
from medseg_cli.core.image import Image
from medseg_cli.core.review import Assessment, get_review_reason
from medseg_cli.core.settings import Settings
from medseg_cli.phantoms.hand import generate_hand


def remove_landmarks(case, indices):
    points = case.landmarks.points.copy()
    points[indices] = np.nan
    return replace(case, landmarks=Landmarks(case.landmarks.names, points))


def test_template_annotation_is_reproduced(cohort_segmenter, cases, compute_dice, compute_errors):
    result = cohort_segmenter(cases[0].image)
    assert compute_dice(result, cases[0]).mean() > 0.95 and compute_errors(result, cases[0]).max() < 0.3


def test_several_templates_are_more_accurate_than_one(
    single_atlas_segmenter, cases, build_segmenter, compute_dice, compute_errors
):
    def compute_scores(segmenter):
        results = [(segmenter(case.image), case) for case in cases[5:]]
        return np.mean([compute_dice(*pair) for pair in results]), np.mean([compute_errors(*pair) for pair in results])

    (one_dice, one_error), (many_dice, many_error) = (
        compute_scores(single_atlas_segmenter),
        compute_scores(build_segmenter(*cases[:5])),
    )
    assert many_dice > one_dice and many_error < one_error


def test_partially_annotated_templates_complement_each_other(
    cases, build_segmenter, select_structures, compute_dice, compute_errors
):
    def remove_annotations(case, structure, landmark):
        labels = select_structures(case, *(set(case.labels.names) - {structure})).labels
        return replace(remove_landmarks(case, [landmark, 20]), labels=labels)

    result = build_segmenter(
        remove_annotations(cases[0], 6, 3), remove_annotations(cases[1], 10, 7), remove_annotations(cases[3], 10, 7)
    )(cases[2].image)
    assert result.labels.names == cases[0].labels.names and compute_dice(result, cases[2])[[5, 9]].min() > 0.85
    assert np.delete(compute_errors(result, cases[2]), 20).max() < 1.5
    assert np.isnan(result.landmarks.points[20]).all() and np.flatnonzero(result.landmark_missing).tolist() == [20]
    reason = get_review_reason(Assessment.from_result(result), Settings().transfer)
    assert reason == f"outside the image or not found: {result.landmarks.names[20]}"


def test_templates_of_one_part_leave_the_accuracy_and_confidence_of_the_others_unchanged(
    cases, cohort_segmenter, build_segmenter, select_structures, compute_dice, compute_errors
):
    def compute_means(segmenter):
        """Per part, except structure 10 and landmark 7."""
        pairs = [(segmenter(case.image), case) for case in cases[5:]]
        dice, errors = (np.mean([score(*pair) for pair in pairs], axis=0) for score in (compute_dice, compute_errors))
        confidences = np.mean([list(result.structure_confidence.values()) for result, _ in pairs], axis=0)
        return np.delete(dice, 9), np.delete(errors, 7), np.delete(confidences, 9)

    other_landmarks = np.arange(len(cases[0].landmarks.names)) != 7
    partial_templates = [select_structures(case, 10) for case in cases[1:4]]
    partial_templates.append(replace(remove_landmarks(cases[4], other_landmarks), labels=None))
    actual, expected = compute_means(build_segmenter(cases[0], *partial_templates)), compute_means(cohort_segmenter)
    dice, errors, confidences = map(np.subtract, actual, expected, strict=True)
    assert dice.mean() > -0.005 and dice.min() > -0.03
    assert errors.mean() < 0.05 and errors.max() < 0.5
    assert abs(confidences.mean()) < 0.02


def test_later_template_may_annotate_more_than_the_first(
    cases, build_segmenter, select_structures, compute_dice, compute_errors
):
    result = build_segmenter(select_structures(cases[0], 1), cases[1])(cases[2].image)
    assert compute_dice(result, cases[2]).min() > 0.7 and compute_errors(result, cases[2]).mean() < 0.5


def test_labels_without_landmarks_keep_large_ids(cases, build_segmenter, compute_dice):
    def renumber_labels(case):
        lookup_table = np.r_[0, 65535 - 1000 * np.arange(23)].astype(np.uint16)
        names = {int(lookup_table[k]): name for k, name in case.labels.names.items()}
        return Template(case.name, case.image, LabelMap(lookup_table[case.labels.ids], names))

    template, case = renumber_labels(cases[0]), renumber_labels(cases[1])
    result = build_segmenter(template, use_encoder=False)(case.image)
    assert compute_dice(result, case).min() > 0.75 and result.landmarks is None
    assert result.labels.names == template.labels.names
    assert result.structure_confidence.keys() == template.labels.names.keys()


def test_landmarks_without_labels_are_located(landmark_segmenter, cases, compute_errors, needs_review):
    result = landmark_segmenter(cases[5].image)
    assert result.labels is None and result.landmarks.names == cases[0].landmarks.names
    assert compute_errors(result, cases[5]).mean() < 0.7 and not needs_review(result)


def test_single_landmark_is_located(cases, build_segmenter, compute_errors, needs_review):
    template, case = (
        Template(source.name, source.image, None, Landmarks(source.landmarks.names[5:6], source.landmarks.points[5:6]))
        for source in (cases[0], cases[5])
    )
    result = build_segmenter(template, cohort=[source.image for source in cases[1:4]])(case.image)
    assert result.labels is None and result.landmarks.names == template.landmarks.names
    assert compute_errors(result, case).item() < 0.7 and not needs_review(result)


def test_single_small_structure_is_segmented(cases, build_segmenter, select_structures, compute_dice):
    template, case = select_structures(cases[0], 21), select_structures(cases[1], 21)
    assert compute_dice(build_segmenter(template)(case.image), case).item() > 0.75


def test_tiny_structure_in_a_large_image_is_found_and_a_lost_one_has_zero_confidence(build_segmenter):
    pixels = np.kron(generate_hand(size=350).image.pixels, np.ones((4, 4), np.uint8))
    ids = np.zeros_like(pixels)
    ids[801:805, 501:505], ids[821, 521] = 1, 2
    segmenter = build_segmenter(Template("markers", Image.from_pixels(pixels), LabelMap(ids, {1: "4x4", 2: "1x1"})))
    result = segmenter(Image.from_pixels(pixels[8:]))
    assert (result.labels.ids[ids[8:] == 1] == 1).mean() > 0.5
    assert ndimage.binary_dilation(ids[8:], iterations=3)[result.labels.ids > 0].all()
    assert result.labels.get_mask(2).any() or result.structure_confidence[2] == 0


def generate_deformed_textures(shape, translation):
    """A random texture with two structures, and a deformed copy that is also translated along the last axis."""
    points = affine.build_grid_points(shape)
    scene = ndimage.gaussian_filter(np.random.default_rng(0).random(np.add(shape, 40), np.float32), 1.5)
    displacement = 0.03 * min(shape) * np.sin(2 * np.pi * np.roll(points / np.float32(shape), 1, axis=-1))
    displacement[..., -1] += translation
    for coordinates in (points, points + displacement):
        foreground = np.linalg.norm(((coordinates + 0.5) / shape - 0.5) / 0.35, axis=-1) < 1
        ids = (foreground * (1 + (coordinates[..., 0] + 0.5 > shape[0] / 2))).astype(np.uint8)
        pixels = ndimage.map_coordinates(scene, np.moveaxis(coordinates, -1, 0) + 20, order=1) + np.float32(0.05) * ids
        yield Template("texture", Image.from_pixels(pixels), LabelMap(ids, {1: "upper", 2: "lower"}))


@pytest.mark.parametrize(
    ("shape", "translation"),
    [((320, 40), 5), ((40, 320), 15), ((24, 20), 1), ((14, 16, 15), 1), ((6, 40, 44), 2)],
    ids=str,
)
def test_elongated_and_very_small_images_are_segmented(build_segmenter, compute_dice, shape, translation):
    template, case = generate_deformed_textures(shape, translation)
    assert compute_dice(build_segmenter(template)(case.image), case).min() > 0.88
