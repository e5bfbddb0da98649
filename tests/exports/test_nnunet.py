import json

import cv2
import numpy as np
import pytest
import SimpleITK as sitk

from medseg_cli.core.annotation import LabelMap
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.images import read_image


def read_array(path):
    if path.suffix == ".png":
        return cv2.imread(path, cv2.IMREAD_UNCHANGED)
    return sitk.GetArrayFromImage(sitk.ReadImage(path)).squeeze()


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(("input_type", "suffix"), [("png", ".png"), ("dicom", ".nii.gz"), ("volume", ".nii.gz")])
def test_dataset_holds_the_image_and_whole_structures(
    study, assert_masks_equal, get_masks, input_type, suffix, overlap
):
    image = read_image(image_path := getattr(study, f"write_{input_type}")())
    labels = study.create_labels(image.grid.shape, 1, overlap)
    study.add_case(image_path, labels)
    study.run_export("nnunet")
    assert study.list_exported_files() == ["dataset.json", f"imagesTr/a_0000{suffix}", f"labelsTr/a{suffix}"]
    description = json.loads((study.output / "dataset.json").read_text())
    assert (description["numTraining"], description["file_ending"]) == (1, suffix)
    all_values = set(np.hstack(list(description["labels"].values())).tolist())
    assert all_values == set(range(len(all_values))) and description["labels"].pop("background") == 0
    assert len(description.get("regions_class_order", [])) == (len(labels.names) if overlap else 0)
    values = read_array(study.output / f"labelsTr/a{suffix}")
    assert_masks_equal({name: np.isin(values, region) for name, region in description["labels"].items()}, labels)
    np.testing.assert_array_equal(read_array(study.output / f"imagesTr/a_0000{suffix}"), image.pixels)

    (template,) = read_atlas(study.output)
    assert_masks_equal(get_masks(template.labels), labels)
    assert template.image.grid.unit == image.grid.unit
    np.testing.assert_allclose(template.image.grid.index_to_world, image.grid.index_to_world, atol=1e-4)


def test_dataset_consists_of_exactly_the_latest_selection(study):
    labels = LabelMap(np.eye(30, 40, dtype=np.uint8), {1: "background"})
    for case_id in "ab":
        study.add_case(study.write_png(f"{case_id}.png"), labels)
    study.run_export("nnunet")
    study.store.set_review_state("b", "accepted")
    study.run_export("nnunet", "--review-state", "accepted")
    assert study.list_exported_files() == ["dataset.json", "imagesTr/b_0000.png", "labelsTr/b.png"]
    description = json.loads((study.output / "dataset.json").read_text())
    assert (description["numTraining"], description["labels"]) == (1, {"background": 0, "background (structure)": 1})


@pytest.mark.parametrize(
    ("input_type", "arguments", "expected_channel", "expected_warning"),
    [
        ("dicom", (), "CT", ""),
        ("hounsfield", (), "CT", "exporting as CT"),
        ("hounsfield", ("--modality", "other"), "intensity", ""),
        ("uniform", (), "intensity", "not exporting as CT"),
        ("uniform", ("--modality", "ct"), "CT", ""),
    ],
)
def test_channel_is_ct_by_statement_or_announced_inference(
    study, input_type, arguments, expected_channel, expected_warning
):
    path = study.write_series([0, 2, 4, 6]) if input_type == "dicom" else study.write_volume()
    if input_type == "hounsfield":
        sitk.WriteImage(sitk.Cast(sitk.ReadImage(path) > 0, sitk.sitkInt16) * 1040 - 1000, path)
    study.add_case(path, study.create_labels(read_image(path).grid.shape))
    message = study.run_export("nnunet", *arguments)
    assert expected_warning in message and bool(message) == bool(expected_warning)
    assert json.loads((study.output / "dataset.json").read_text())["channel_names"] == {"0": expected_channel}


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"Modality": "CT"}, "b is CT but a is not"), ({"ImagerPixelSpacing": None}, "no spacing")],
)
def test_inconsistent_images_are_refused(study, attributes, message):
    for path in (study.write_dicom(), study.write_dicom("b.dcm", **attributes)):
        study.add_case(path, study.create_labels((30, 40)))
    assert message in study.run_export("nnunet", status=1)
    assert study.list_exported_files() == []


def test_bilateral_cases_share_no_pixel(study):
    pixels = read_image(path := study.write_png()).pixels
    study.add_case(path, LabelMap((pixels > 128).astype(np.uint8), {1: "bone"}), image_sides=("left", "right"))
    study.run_export("nnunet")
    for directory, expected in (("imagesTr", pixels), ("labelsTr", pixels > 128)):
        halves = [read_array(path) for path in sorted((study.output / directory).iterdir())]
        np.testing.assert_array_equal(np.hstack(halves), expected)
