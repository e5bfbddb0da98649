"""Landmark refinement on noisy copies of one texture, with known registration errors."""

from functools import partial

import numpy as np
import pytest
from scipy import ndimage

from medseg_cli.core.annotation import Landmarks, Template
from medseg_cli.core.image import Image
from medseg_cli.core.settings import Settings
from medseg_cli.registration.image_pyramid import ImagePyramid
from medseg_cli.segmentation.confidence import compute_landmark_confidence
from medseg_cli.segmentation.landmark_refinement import (
    MIN_TRAINING_IMAGE_COUNT,
    MISMATCH_COLUMN,
    STEP_SIZE,
    fit_landmark_refiner,
)

POINTS = {2: np.array([[30.3, 28.6], [41.5, 44.2]]), 3: np.array([[13.3, 14.6, 15.2], [17.5, 16.2, 13.8]])}
SHAPES = {2: (72, 72), 3: (30, 30, 30)}


def generate_image(ndim, noise_seed, texture_seed=100):
    texture, noise = (np.random.default_rng(seed).standard_normal(SHAPES[ndim]) for seed in (texture_seed, noise_seed))
    return Image.from_pixels((ndimage.gaussian_filter(texture, 1.5) + 0.01 * noise).astype(np.float32))


def fit_refiner(point_sets, registrations):
    ndim = point_sets[0].shape[1]
    images = [generate_image(ndim, seed) for seed in range(len(registrations))]
    templates = [Template("t", images[k], None, Landmarks(("a", "b"), points)) for k, points in enumerate(point_sets)]
    return fit_landmark_refiner(templates, list(map(ImagePyramid, images)), registrations)


@pytest.fixture(scope="module", params=[2, 3])
def ndim(request):
    return request.param


@pytest.fixture(scope="module")
def image(ndim):
    return ImagePyramid(generate_image(ndim, noise_seed=50))


@pytest.fixture(scope="module")
def refiner(ndim, build_registration):
    return fit_refiner([POINTS[ndim]], [build_registration(SHAPES[ndim])] * MIN_TRAINING_IMAGE_COUNT)


def test_refinement_removes_step_size_of_the_registration_error(ndim, image, refiner, build_registration):
    error = np.array([1.5, -1.2, 0.9][:ndim])
    points, _ = refiner.refine_landmarks(image, build_registration(SHAPES[ndim], error))
    np.testing.assert_allclose(points, POINTS[ndim] + (1 - STEP_SIZE[ndim]) * error, atol=0.3)


def test_confidence_requires_a_matching_patch_and_a_high_consensus_weight(ndim, image, refiner, build_registration):
    reliable, unreliable = (build_registration(SHAPES[ndim], consensus_weight=weight) for weight in (1, 0.01))
    unrelated_image = ImagePyramid(generate_image(ndim, noise_seed=50, texture_seed=101))
    matching, inconsistent, unrelated = (
        refiner.refine_landmarks(*arguments)[1]
        for arguments in ((image, reliable), (image, unreliable), (unrelated_image, reliable))
    )
    assert matching[:, MISMATCH_COLUMN].max() < 0.1 and unrelated[:, MISMATCH_COLUMN].min() > 0.25
    compute_confidence = partial(compute_landmark_confidence, has_embedding=True)
    assert (
        compute_confidence(inconsistent).max() < Settings().transfer.review_below < compute_confidence(matching).min()
    )
    assert compute_confidence(unrelated).max() < 0.75 and compute_confidence(matching).min() > 0.9


def test_bias_compensates_for_the_registration_error_of_the_template(build_registration):
    error, exact = np.array([2.5, -1.25]), build_registration(SHAPES[2])  # a point of the search grid
    refiner = fit_refiner([POINTS[2]], [build_registration(SHAPES[2], error), *[exact] * 7])
    np.testing.assert_allclose(refiner.coordinates, POINTS[2] - error, atol=1e-3)
    np.testing.assert_allclose(refiner.bias, [-error] * 2, atol=0.2)
    points, _ = refiner.refine_landmarks(ImagePyramid(generate_image(2, noise_seed=50)), exact)
    assert (np.abs(points - POINTS[2]) < 0.5 * np.abs(error)).all()


def test_too_few_images_give_the_warped_mean_of_the_annotated_points(ndim, image, build_registration):
    first, second = POINTS[ndim] + [[0], [np.nan]], POINTS[ndim] + 2
    refiner = fit_refiner([first, second], [build_registration(SHAPES[ndim])] * (MIN_TRAINING_IMAGE_COUNT - 1))
    points, _ = refiner.refine_landmarks(image, build_registration(SHAPES[ndim], translation=3))
    np.testing.assert_allclose(points, POINTS[ndim] + [[4], [5]], atol=1e-3)


def test_landmark_that_no_template_annotates_stays_nan(build_registration):
    expected, registration = POINTS[2] + [[0], [np.nan]], build_registration(SHAPES[2])
    refiner = fit_refiner([expected], [registration] * MIN_TRAINING_IMAGE_COUNT)
    points, _ = refiner.refine_landmarks(ImagePyramid(generate_image(2, noise_seed=50)), registration)
    np.testing.assert_allclose(points, expected, atol=0.1)
