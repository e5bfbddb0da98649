import base64

import numpy as np
import pytest

from medseg_cli.core.errors import InputError
from medseg_cli.io import loaded_cases
from medseg_cli.io.atlas import hash_templates, read_atlas
from medseg_cli.io.layout import find_annotated_cases

BOX = {"shapes": [{"label": "bone", "shape_type": "rectangle", "points": [[5, 4], [30, 20]]}]}


@pytest.mark.parametrize(
    ("image", "annotation", "atlas"),
    [
        ("images/a.1.png", "labels/a.1.png", "."),
        ("images/a.1.png", "labels/a.1.json", "images/a.1.png"),
        ("images/a.1.png", "images/a.1.json", "."),
        ("images/a.1.png", "masks/a.1_mask.png", "."),
        ("a.1.png", "labels/a.1.png", "."),
        ("a.1.png", "a.1.json", "."),
        ("a.1.png", "a.1.json", "a.1.png"),
        ("a.1.png", "a.1.json", "a.1.json"),
        ("a.1.png", "renamed.json", "."),
        ("a.1.tif", "a.1.png", "."),
        ("a.1.png", "a.1.tif", "a.1.png"),
        ("a.1.png", "a.1_mask.png", "."),
        ("a.1.png", "a.1/bone.png", "."),
    ],
)
def test_all_atlas_layouts_give_equal_templates(files, pixels, ids, image, annotation, atlas):
    directory = files.write_raster(image, pixels).parent
    files.write_raster(directory / "not annotated.png", pixels.T)
    for unrelated_name in ("notes.txt", "a.1.txt", ".DS_Store", "._a.1.json", "table.csv"):
        files.write_text(unrelated_name, "words")
    files.write_text("settings.json", {"zoom": 2})
    if annotation.endswith(".json"):
        files.write_text(annotation, BOX | {"imagePath": "a.1.png"})
    else:
        files.write_raster(annotation, ids > 0)
    (template,) = read_atlas(files.get_path(atlas))
    assert template.name == "a.1"
    np.testing.assert_array_equal(template.image.pixels, pixels)
    np.testing.assert_array_equal(template.labels.ids, ids > 0)


@pytest.mark.parametrize(
    ("series", "mask", "atlas"), [("images/ct", "labels/ct", "."), ("ct", "ct", "."), ("ct", "ct", "ct")]
)
def test_dicom_series_is_read_as_template(files, voxels, series, mask, atlas):
    files.write_series(series, voxels)
    files.write_volume(f"{mask}.nii.gz", (voxels > 0).astype(np.uint8), (0.8, 0.5, 2.5), (10, 20, 30))
    np.testing.assert_array_equal(read_atlas(files.get_path(atlas))[0].labels.ids, voxels > 0)


def test_classes_are_merged_by_name(files, pixels, ids):
    pairs = []
    for directory, mask, names in (
        ("a", ids, "1,radius\n2,ulna"),
        ("b", ids, "1,ulna\n2,carpal"),
        ("c", ids * 0 + 7, "7,ulna"),
    ):
        files.write_text(f"{directory}/names.csv", names)
        pairs.append(
            (files.write_raster(f"{directory}/x.png", pixels), files.write_raster(f"{directory}/mask.png", mask))
        )
    first, second, third = (template.labels for template in read_atlas(None, pairs))
    assert (first.names, second.names, third.names) == ({1: "radius", 2: "ulna"}, {2: "ulna", 3: "carpal"}, {2: "ulna"})
    np.testing.assert_array_equal(second.ids, np.array([0, 2, 3])[ids])


def test_template_lists_only_its_present_structures(files, pixels, ids):
    files.write_text("labels/names.csv", "id,name\n1,radius\n2,bone\n")
    for stem in "abc":
        files.write_raster(f"images/{stem}.png", pixels)
    files.write_text("labels/a.json", BOX)
    files.write_raster("labels/b.png", ids)
    files.write_raster("labels/c.png", ids % 2)
    names = [template.labels.names for template in read_atlas(files.directory)]
    assert names == [{2: "bone"}, {1: "radius", 2: "bone"}, {1: "radius"}]


@pytest.mark.parametrize(("other", "names"), [(255, {1: "1"}), (2, {2: "2"})])
def test_only_binary_masks_merge_into_one_structure(files, pixels, ids, other, names):
    for stem, foreground in (("a", 1), ("b", other)):
        files.write_raster(f"images/{stem}.png", pixels)
        files.write_raster(f"labels/{stem}.png", (ids > 0) * np.uint8(foreground))
    assert [template.labels.names for template in read_atlas(files.directory)] == [{1: "1"}, names]


def test_landmarks_are_merged_by_name_or_else_by_order(files, pixels):
    tables = {"a": "q,3,4", "b": "p,1,2\nq,3,4", "c": "q,3,4\np,1,2", "d": "F-1,1,2\nF-2,3,4"}
    for stem, text in tables.items():
        files.write_raster(f"{stem}.png", pixels)
        files.write_text(f"{stem}.csv", text)
    partial, *complete = (template.landmarks for template in read_atlas(files.directory))
    assert all((landmarks.names, landmarks.points.tolist()) == (("p", "q"), [[2, 1], [4, 3]]) for landmarks in complete)
    np.testing.assert_array_equal(partial.points, [[np.nan, np.nan], [4, 3]])
    files.write_text("d.csv", "F-1,1,2")
    with pytest.raises(InputError, match="cannot be matched"):
        read_atlas(files.directory)


def test_image_in_two_pairs_is_one_template(files, pixels, ids):
    image = files.write_raster("a.png", pixels)
    pairs = [(image, files.write_raster("m.png", ids)), (image, files.write_text("p.csv", "p,1,2"))]
    (template,) = read_atlas(None, pairs)
    assert (len(template.labels.names), template.landmarks.names) == (2, ("p",))
    files.write_text("p.csv", "p,1,3")
    assert hash_templates(read_atlas(None, pairs)) != hash_templates([template])


def test_invalid_atlas_raises(files, pixels, ids, voxels):
    with pytest.raises(InputError, match="no such file"):
        read_atlas(files.get_path("gone"))
    files.write_raster("images/a.png", pixels)
    with pytest.raises(InputError, match="no annotated image"):
        read_atlas(files.directory)
    files.write_raster("labels/a.png", ids * 0)
    with pytest.raises(InputError, match=r"labels/a\.png: is empty"):
        read_atlas(files.directory)
    files.write_raster("labels/a.png", ids)
    with pytest.raises(InputError, match="is 3D, unlike the first"):
        read_atlas(files.directory, [(files.write_volume("v.nii", voxels), files.write_text("p.csv", "1,2,3"))])
    files.write_text("labels/a.json", BOX)
    with pytest.raises(InputError, match="both hold labels"):
        read_atlas(files.directory)


def read_scoring_pair(files):
    prediction, ground_truth = (find_annotated_cases(files.get_path(name)) for name in ("prediction", "ground_truth"))
    return loaded_cases.read_pair(prediction.get("a"), ground_truth["a"])


def test_prediction_takes_ground_truth_ids(files, pixels, ids):
    files.write_dicom("ground_truth/images/a.dcm", pixels, PixelSpacing=(0.2, 0.3))
    files.write_raster("ground_truth/labels/a.png", ids)
    files.write_text("ground_truth/labels/names.csv", "1,radius\n2,ulna")
    files.write_raster("prediction/labels/a.png", np.array([0, 2, 1], np.uint8)[ids])
    files.write_text("prediction/labels/names.csv", "2,radius\n1,ulna")
    pair = read_scoring_pair(files)
    np.testing.assert_array_equal(pair.prediction.labels.ids, ids)
    assert pair.grid.spacing.tolist() == [0.2, 0.3]


@pytest.mark.parametrize("foreground", [1, 255])
def test_masks_without_images_are_ground_truth(files, ids, foreground):
    files.write_raster("ground_truth/a.png", (ids > 0) * np.uint8(foreground))
    files.write_raster("prediction/labels/a.png", ids > 0)
    files.write_text("prediction/labels/names.csv", "1,lungs")
    pair = read_scoring_pair(files)
    assert pair.ground_truth.labels.names == pair.prediction.labels.names == {1: "lungs"}


def test_points_without_images_are_ground_truth(files):
    files.write_text("ground_truth/landmarks/a.csv", "name,x,y,z\np,-5,2,3\nq,1,2,3")
    files.write_text("prediction/landmarks/b.csv", "name,x,y,z\nq,1,2,7")
    assert read_scoring_pair(files).prediction.landmarks is None
    files.get_path("prediction/landmarks/b.csv").rename(files.get_path("prediction/landmarks/a.csv"))
    pair = read_scoring_pair(files)
    assert pair.grid.unit == "mm"
    np.testing.assert_array_equal(
        pair.prediction.landmarks.points - pair.ground_truth.landmarks.points, [[np.nan] * 3, [4, 0, 0]]
    )


def test_names_are_merged_regardless_of_letter_case(files, pixels):
    for stem, label, text in (("a", "Bone", "Hip,1,2\nKnee,3,4"), ("b", "bone", "KNEE,3,4\nHIP,1,2")):
        files.write_raster(f"{stem}.png", pixels)
        files.write_text(f"{stem}.csv", text)
        files.write_text(f"{stem}.json", {"shapes": [BOX["shapes"][0] | {"label": label}]})
    _, template = read_atlas(files.directory)
    assert (template.labels.names, template.landmarks.names) == ({1: "Bone"}, ("Hip", "Knee"))
    assert template.landmarks.points.tolist() == [[2, 1], [4, 3]]


def test_several_atlases_are_merged_without_duplicates(files, pixels, ids):
    for directory, names in (("a", "1,radius\n2,ulna"), ("b", "1,ulna\n2,radius")):
        files.write_raster(f"{directory}/images/{directory}.png", pixels)
        files.write_raster(f"{directory}/labels/{directory}.png", ids)
        files.write_text(f"{directory}/labels/names.csv", names)
    first, second = read_atlas([files.get_path(name) for name in ("a", "b", "b/../a")])
    assert first.labels.names == second.labels.names == {1: "radius", 2: "ulna"}
    np.testing.assert_array_equal(second.labels.ids, np.array([0, 2, 1])[ids])


def test_text_file_of_points_annotates_its_image(files, pixels):
    files.write_raster("a.png", pixels)
    files.write_text("a.txt", "1\t2\n3\t4\n")
    assert read_atlas(files.directory)[0].landmarks.points.tolist() == [[2, 1], [4, 3]]


@pytest.mark.parametrize("atlas_path", ["atlas", "atlas/a.json"])
def test_labelme_file_supplies_its_embedded_image(files, pixels, ids, atlas_path):
    image_data = base64.b64encode(files.write_raster("a.png", pixels).read_bytes()).decode()
    files.write_text("atlas/a.json", BOX | {"imagePath": "a.png", "imageData": image_data})
    (template,) = read_atlas(files.get_path(atlas_path))
    np.testing.assert_array_equal(template.image.pixels, pixels)
    np.testing.assert_array_equal(template.labels.ids, ids > 0)


@pytest.mark.parametrize(
    ("image_names", "labels", "lung_area"),
    [
        (["a_0001_0000", "a_0001_0001"], {"background": 0, "lung": 1, "nodule": 2}, 376),
        (["a_0001_0000"], {"background": 0, "lung": [1, 2], "nodule": 2}, 400),
        (["a_0001"], {"0": "background", "1": "lung", "2": "nodule"}, 376),
    ],
    ids=["channels", "regions", "decathlon"],
)
def test_nnunet_dataset_is_an_atlas(files, pixels, ids, image_names, labels, lung_area):
    for channel, name in enumerate(image_names):
        files.write_raster(f"imagesTr/{name}.png", pixels >> channel)
    files.write_raster("labelsTr/a_0001.png", ids)
    files.write_text("dataset.json", {"labels": labels})
    (template,) = read_atlas(files.directory)
    assert (template.name, template.labels.names) == ("a_0001", {1: "lung", 2: "nodule"})
    assert [template.labels.get_mask(label).sum() for label in (1, 2)] == [lung_area, 24]
    np.testing.assert_array_equal(template.image.pixels, pixels)


@pytest.mark.parametrize(
    ("names", "is_paired"),
    [
        (("b-1", "b-2"), True),
        (("F_1-1", "F_1-2"), True),
        (("0012-0034", "0005-0007"), True),
        (("F-2", "F-1"), False),
        (("T1", "T2"), False),
        (("base", "apex"), False),
    ],
)
def test_only_numbered_landmarks_are_paired_by_order(files, pixels, names, is_paired):
    for stem, (first, second) in {"a": ("L1", "L2"), "b": names}.items():
        files.write_raster(f"{stem}.png", pixels)
        files.write_text(f"{stem}.csv", f"name,x,y\n{first},1,2\n{second},3,4")
    if is_paired:
        assert read_atlas(files.directory)[1].landmarks.names == ("L1", "L2")
    else:
        with pytest.raises(InputError, match="give corresponding points the same name"):
            read_atlas(files.directory)


def test_landmark_files_of_one_image_are_concatenated_unless_they_share_a_name(files, voxels):
    files.write_volume("images/a.nii", voxels)
    for name, label in (("F", "tip"), ("OC", "OC-1")):
        markups = {"markups": [{"controlPoints": [{"label": label, "position": [1, 2, 3]}]}]}
        files.write_text(f"landmarks/a/{name}.mrk.json", markups)
    assert read_atlas(files.directory)[0].landmarks.names == ("tip", "OC-1")
    files.write_text("landmarks/a.csv", "name,x,y,z\ntip,1,1,1")
    with pytest.raises(InputError, match="both hold the landmark 'tip'"):
        read_atlas(files.directory)


def test_class_masks_take_the_names_and_background_of_labelmap(files, pixels, ids):
    files.write_raster("JPEGImages/a.png", pixels)
    files.write_raster("SegmentationClass/a.png", np.array([[9, 9, 200], [0, 0, 0], [7, 7, 7]], np.uint8)[ids])
    files.write_text(
        "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:9,9,200::\nlung:0,0,0::\nnodule:7,7,7::"
    )
    labels = read_atlas(files.directory)[0].labels
    assert labels.names == {1: "lung", 2: "nodule"}
    np.testing.assert_array_equal(labels.ids, ids)
