"""Left and right, from what files state and from the content."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from medseg_cli.core.image import Image
from medseg_cli.core.patient import PatientOrientation, predict_axis_map
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.images import read_image
from medseg_cli.phantoms.pelvis import generate_pelvis


def store_image(image, convert_pixels, axes="", laterality=""):
    pixels = np.ascontiguousarray(convert_pixels(image.pixels))
    return Image(pixels, replace(image.grid, shape=pixels.shape), orientation=PatientOrientation(axes, laterality))


def state_template(template, *statement):
    return replace(template, image=store_image(template.image, np.asarray, *statement))


@pytest.mark.parametrize(
    ("template", "image", "expected"),
    [
        ((), (), None),
        (("FL",), ("HL",), [[-1, 0], [0, 1]]),
        ((), ("LF",), [[0, 1], [1, 0]]),
        (("", "left"), ("", "right"), [[1, 0], [0, -1]]),
        (("FL", "left"), ("FR", "right"), [[1, 0], [0, 1]]),
        (("FA", "left"), ("FA", "right"), [[1, 0], [0, 1]]),
        (("FA",), ("FL",), None),
    ],
)
def test_statements_imply_an_axis_map(template, image, expected):
    np.testing.assert_equal(predict_axis_map(PatientOrientation(*template), PatientOrientation(*image)), expected)


@pytest.mark.parametrize(("axes", "expected"), [("FL", ["right", "left"]), ("FR", ["left", "right"]), ("", ["", ""])])
def test_halves_of_a_bilateral_image_have_the_side_of_the_patient(axes, expected):
    assert [PatientOrientation(axes).select_image_side(side).laterality for side in ("left", "right")] == expected


@pytest.fixture(scope="module")
def pelvis_segmenter(build_segmenter):
    return build_segmenter(state_template(generate_pelvis(0, size=160), "FL", "left"))


@pytest.mark.parametrize(
    ("convert", "axes"),
    [(np.asarray, "FL"), (np.fliplr, "FR"), (np.flipud, "HL"), (np.flip, "HR"), (np.transpose, "LF")],
)
def test_symmetric_anatomy_follows_the_stated_axes_and_not_the_laterality(pelvis_segmenter, convert, axes):
    case = generate_pelvis(1, size=160)
    result = pelvis_segmenter(store_image(case.image, convert, axes, "right"))
    assert result.review_reason is None and np.mean(result.labels.ids == convert(case.labels.ids)) > 0.9


@pytest.mark.parametrize("convert", [np.flipud, np.flip])
def test_symmetric_anatomy_upside_down_without_a_statement_is_flagged(pelvis_segmenter, convert):
    result = pelvis_segmenter(store_image(generate_pelvis(1, size=160).image, convert))
    assert "tells left from right" in result.review_reason


def test_hand_that_contradicts_its_stated_side_follows_its_content_and_is_flagged(cases, build_segmenter):
    segmenter = build_segmenter(state_template(cases[0], "FL", "left"))
    for laterality, is_flagged in (("right", False), ("", False), ("left", True)):
        result = segmenter(store_image(cases[1].image, np.fliplr, "FL", laterality))
        assert result.pose.mirrored and ("contradicts" in (result.review_reason or "")) == is_flagged


def test_real_chests_are_mirrored_or_flagged_by_their_hearts(build_segmenter):
    if not (paths := sorted(Path(os.environ.get("MEDSEG_DATA", ""), "thorax/images").glob("*"))):
        pytest.skip("MEDSEG_DATA has no thorax/ directory")
    segmenter = build_segmenter(*read_atlas(paths[0]))
    for image in map(read_image, paths[1:5]):
        assert segmenter(image).review_reason is None
        assert "mirror image" in segmenter(store_image(image, np.fliplr)).review_reason
        assert segmenter(store_image(image, np.flipud)).pose.mirrored
        assert not segmenter(store_image(image, np.flip)).pose.mirrored
