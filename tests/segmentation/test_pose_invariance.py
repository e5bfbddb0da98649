"""The default method segments images in any pose, and reports the pose."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from medseg_cli.core import affine
from medseg_cli.core.image import Grid, Image
from medseg_cli.core.settings import Settings
from medseg_cli.core.settings.transfer import PoseSettings
from medseg_cli.phantoms.hand_ct import generate_hand_ct
from medseg_cli.phantoms.pelvis import generate_pelvis
from medseg_cli.segmentation.segmenter import Segmenter

REFLECTION = np.diag([1.0, -1.0])


def build_rotation(degrees):
    """Anticlockwise on screen, where rows increase downwards: 90 degrees maps the right edge to the top."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def replace_pixels(case, pixels):
    return replace(case, image=Image(np.ascontiguousarray(pixels), case.image.grid))


def replace_mirror_setting(segmenter, mirror):
    return Segmenter(segmenter.atlas, Settings(pose=PoseSettings(mirror=mirror)))


@pytest.fixture(scope="module")
def baseline_pose(single_atlas_segmenter, cases):
    return single_atlas_segmenter(cases[2].image).pose


@pytest.mark.parametrize(
    ("degrees", "scale", "mirrored", "inverted"),
    [
        *((degrees, 1, False, False) for degrees in (0, 23, 90, 142, 180, -52, -113)),
        (0, 0.5, False, False),
        (0, 2, False, False),
        (0, 1, True, False),
        (0, 1, False, True),
        (67, 1.4, True, False),
        (-160, 0.8, True, True),
    ],
)
def test_hand_is_segmented_in_any_pose(
    single_atlas_segmenter,
    cases,
    baseline_pose,
    transform_case,
    compute_dice,
    compute_errors,
    degrees,
    scale,
    mirrored,
    inverted,
    needs_review,
):
    case = transform_case(cases[2], scale * build_rotation(degrees) @ (REFLECTION if mirrored else np.eye(2)))
    result = single_atlas_segmenter(replace_pixels(case, 255 - case.image.pixels).image if inverted else case.image)
    assert compute_dice(result, case).mean() > (0.85 if scale >= 1 else 0.75)
    assert compute_errors(result, case).mean() < 0.5 * max(scale, 1)
    assert (result.pose.mirrored, result.pose.inverted) == (mirrored, inverted) and not needs_review(result)
    expected_degrees = degrees + baseline_pose.rotation_degrees * (-1 if mirrored else 1)
    assert abs((result.pose.rotation_degrees - expected_degrees + 180) % 360 - 180) < 3
    assert result.pose.scale == pytest.approx(scale * baseline_pose.scale, rel=0.1)


@pytest.mark.parametrize(("degrees", "scale", "mirrored", "inverted"), [(142, 2, False, False), (-52, 0.8, True, True)])
def test_hand_is_segmented_in_any_pose_without_the_encoder(
    gradient_segmenter, cases, transform_case, compute_dice, needs_review, degrees, scale, mirrored, inverted
):
    case = transform_case(cases[2], scale * build_rotation(degrees) @ (REFLECTION if mirrored else np.eye(2)))
    result = gradient_segmenter(replace_pixels(case, 255 - case.image.pixels).image if inverted else case.image)
    assert compute_dice(result, case).mean() > 0.85
    assert (result.pose.mirrored, result.pose.inverted) == (mirrored, inverted) and not needs_review(result)


def test_positive_rotation_is_anticlockwise(single_atlas_segmenter, cases):
    assert single_atlas_segmenter(
        Image.from_pixels(np.rot90(cases[0].image.pixels))
    ).pose.rotation_degrees == pytest.approx(90, abs=1)


@pytest.mark.parametrize("margins", [((130, 30), (10, 118)), ((0, 0), (150, 0))], ids=["half-size", "off-centre"])
def test_hand_is_segmented_anywhere_in_a_larger_field_of_view(
    single_atlas_segmenter, cases, pad_case, compute_dice, margins
):
    case = pad_case(cases[3], margins)
    assert compute_dice(single_atlas_segmenter(case.image), case).mean() > 0.88


@pytest.mark.parametrize(("cropped_rows", "fill_value"), [(0, 0), (0, 255), (30, 0), (30, 255)])
def test_labels_do_not_extend_into_padding(
    single_atlas_segmenter, cases, pad_case, compute_dice, cropped_rows, fill_value
):
    case = pad_case(pad_case(cases[1], ((0, -cropped_rows), (0, 0))), ((40, 40), (40, 40)), fill_value)
    result = single_atlas_segmenter(case.image)
    assert compute_dice(result, case).mean() > 0.85
    assert np.count_nonzero(result.labels.ids) == np.count_nonzero(result.labels.ids[38:-38, 38:-38])


def test_anisotropic_pixels_are_segmented_in_world_space(single_atlas_segmenter, cases, transform_case, compute_dice):
    case = transform_case(cases[2], np.diag([1.0, 2.0]))
    grid = replace(case.image.grid, index_to_world=case.image.grid.index_to_world @ np.diag([1, 0.5, 1]))
    assert compute_dice(single_atlas_segmenter(Image(case.image.pixels, grid)), case).mean() > 0.88


def test_mirror_never_prevents_reflection(single_atlas_segmenter, cases, transform_case):
    assert not replace_mirror_setting(single_atlas_segmenter, "never")(
        transform_case(cases[2], REFLECTION).image
    ).pose.mirrored


@pytest.fixture(scope="module")
def pelvises():
    return [generate_pelvis(index, size=160) for index in range(3)]


@pytest.fixture(scope="module")
def pelvis_segmenter(pelvises, build_segmenter):
    return build_segmenter(pelvises[0])


def get_side(labels, name):
    """-1 where a structure is centred in the left half of the image, 1 in the right."""
    (id_,) = (id_ for id_, label_name in labels.names.items() if label_name == name)
    return np.sign(np.nonzero(labels.ids == id_)[1].mean() - labels.ids.shape[1] / 2)


@pytest.mark.parametrize(("index", "mirrored"), [(0, True), (1, False), (1, True), (2, False), (2, True)])
def test_pelvis_sides_are_never_swapped(pelvis_segmenter, pelvises, transform_case, index, mirrored, needs_review):
    result = pelvis_segmenter(transform_case(pelvises[index], REFLECTION if mirrored else np.eye(2)).image)
    assert not result.pose.mirrored and not needs_review(result)
    for name in ("femur left", "femur right", "pelvis left", "pelvis right"):
        assert get_side(result.labels, name) == get_side(pelvises[0].labels, name)


@pytest.mark.parametrize("degrees", [90, 180])
def test_rotated_pelvis_keeps_its_sides(pelvis_segmenter, pelvises, transform_case, compute_dice, degrees):
    case = transform_case(pelvises[1], build_rotation(degrees))
    assert compute_dice(pelvis_segmenter(case.image), case).min() > 0.7


def test_annotated_hip_with_an_implant_is_not_swapped_for_the_contralateral_hip(
    pelvises, build_segmenter, select_structures
):
    segmenter = build_segmenter(select_structures(pelvises[0], 2, 5))
    for case in pelvises[1:]:
        result = segmenter(
            replace_pixels(case, np.where(np.isin(case.labels.ids, (2, 5)), np.uint8(255), case.image.pixels)).image
        )
        assert not result.pose.mirrored
        assert get_side(result.labels, "femur left") == get_side(case.labels, "femur left")


@pytest.fixture(scope="module")
def scans():
    return [generate_hand_ct(index, size=64) for index in range(2)]


@pytest.fixture(scope="module")
def volume_segmenter(scans, build_segmenter):
    return build_segmenter(scans[0])


@pytest.mark.parametrize("rotation", [(0, 0, 0), (180, 0, 0), (0, 90, 0), (40, -70, 100), (-95, 30, 20)], ids=str)
def test_volume_is_segmented_in_any_rotation(volume_segmenter, scans, transform_case, compute_errors, rotation):
    case = transform_case(scans[1], Rotation.from_rotvec(rotation, degrees=True).as_matrix())
    result = volume_segmenter(case.image)
    assert compute_errors(result, case).mean() < 1 and not result.pose.mirrored
    assert result.pose.rotation_degrees == pytest.approx(np.linalg.norm(rotation), abs=10)
    prediction, ground_truth = result.labels.ids > 0, case.labels.ids > 0
    assert (prediction & ground_truth).sum() / (prediction | ground_truth).sum() > 0.75


def test_volume_of_the_other_side_is_reflected_unless_mirror_is_never(
    volume_segmenter, scans, transform_case, compute_errors
):
    case = transform_case(scans[0], np.diag([1.0, 1, -1]))
    assert not replace_mirror_setting(volume_segmenter, "never")(case.image).pose.mirrored
    for segmenter in (volume_segmenter, replace_mirror_setting(volume_segmenter, "allow")):
        result = segmenter(case.image)
        assert result.pose.mirrored and compute_errors(result, case).mean() < 0.5


def test_result_is_independent_of_storage_axis_order(volume_segmenter, scans):
    image = scans[1].image
    pixels = np.ascontiguousarray(image.pixels[::-1].transpose(2, 0, 1))
    to_original = affine.build_matrix([[0, -1, 0], [0, 0, 1], [1, 0, 0]], [len(image.pixels) - 1, 0, 0])
    expected, permuted = (
        volume_segmenter(image),
        volume_segmenter(Image(pixels, Grid(pixels.shape, image.grid.index_to_world @ to_original, "phantom"))),
    )
    assert not permuted.pose.mirrored
    differences = np.abs(affine.transform_points(to_original, permuted.landmarks.points) - expected.landmarks.points)
    assert differences.max() < 0.01  # voxels
    assert (permuted.labels.ids.transpose(1, 2, 0)[::-1] == expected.labels.ids)[expected.labels.ids > 0].mean() > 0.99


def test_thick_slices_are_registered_in_world_space(volume_segmenter, compute_errors):
    case = generate_hand_ct(1, size=(40, 36, 72))
    assert compute_errors(volume_segmenter(case.image), case).mean() < 1
