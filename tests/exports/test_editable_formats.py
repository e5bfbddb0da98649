"""labelme, COCO, Slicer and ImageJ, which medseg also reads."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from pycocotools.coco import COCO
from read_roi import read_roi_zip
from skimage.measure import points_in_poly

from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks, Template
from medseg_cli.io.atlas import read_atlas, write_template
from medseg_cli.io.images import read_image

EXPORTED_FILES = {
    "labelme": ["a.json"],
    "coco": ["annotations.json"],
    "slicer": ["a.seg.nrrd", "a.mrk.json"],
    "imagej": ["a.zip"],
}
LANDMARKS = Landmarks(("q", "p"), np.array([[3.25, 20.5], [28, 0.125]]))
SHAPE = (30, 40)


def fill_polygons(polygons):
    """Rasterise x, y polygons with scikit-image: a pixel is covered if an odd number of them contain its centre."""
    centres = np.indices(SHAPE)[::-1].reshape(2, -1).T + 0.5
    return sum(points_in_poly(centres, np.reshape(polygon, (-1, 2))) for polygon in polygons).reshape(SHAPE) % 2 == 1


@pytest.mark.parametrize("format_name", EXPORTED_FILES)
@pytest.mark.parametrize("seed", range(8))
def test_export_reads_back_as_the_same_annotation(study, assert_masks_equal, get_masks, format_name, seed):
    image_path = study.write_dicom() if seed % 3 else study.write_png()
    labels = study.create_labels(SHAPE, seed, overlap=seed >= 4)
    study.add_case(image_path, labels, LANDMARKS)
    study.run_export(format_name)
    templates = read_atlas(None, [(image_path, study.output / name) for name in EXPORTED_FILES[format_name]])
    if format_name in ("labelme", "slicer"):  # these include the image
        templates += read_atlas(study.output)
    for template in templates:
        assert_masks_equal(get_masks(template.labels), labels)
        assert template.landmarks.names == LANDMARKS.names
        np.testing.assert_allclose(template.landmarks.points, LANDMARKS.points, atol=1e-3)


def test_pycocotools_reads_whole_structures_and_keypoints(study, assert_masks_equal):
    labels = study.create_labels(SHAPE, 2, overlap=True)
    study.add_case(study.write_png(), labels, LANDMARKS)
    study.run_export("coco")
    dataset = COCO(study.output / "annotations.json")
    *structures, keypoints = dataset.anns.values()
    # pycocotools fills polygons on a coarser lattice, so they are filled by pixel centres here.
    masks = {
        dataset.cats[item["category_id"]]["name"]: dataset.annToMask(item) > 0
        if isinstance(item["segmentation"], dict)
        else fill_polygons(item["segmentation"])
        for item in structures
    }
    assert {(type(item["segmentation"]), item["iscrowd"]) for item in structures} == {(dict, 0), (list, 0)}
    assert_masks_equal(masks, labels)
    assert keypoints["keypoints"] == [20.5, 3.25, 2, 0.125, 28, 2]
    assert dataset.imgs == {1: {"id": 1, "file_name": "a.png", "height": 30, "width": 40}}


def test_coco_separates_structures_that_corrections_added_under_one_id(study):
    ids = np.zeros(SHAPE, np.uint8)
    ids[:5], ids[10:12] = 1, 2
    for case_id, name in (("a", "screw"), ("b", "plate")):
        study.add_case(study.write_png(f"{case_id}.png"), LabelMap(ids % 2, {1: "bone"}))
        study.store.save_correction(case_id, Annotation(LabelMap(ids, {1: "bone", 2: name})))
    study.run_export("coco")
    dataset = COCO(study.output / "annotations.json")
    items = [
        (item["image_id"], dataset.cats[item["category_id"]]["name"], item["area"]) for item in dataset.anns.values()
    ]
    assert items == [(1, "bone", 200), (1, "screw", 80), (2, "bone", 200), (2, "plate", 80)]


def test_read_roi_reads_whole_structures_and_points(study):
    labels = study.create_labels(SHAPE, 1, overlap=True)
    study.add_case(study.write_png(), labels, LANDMARKS)
    rectangle = np.zeros(SHAPE, np.uint8)
    rectangle[4:9, 30:] = 1
    study.add_case(study.write_png("b.png"), LabelMap(rectangle, {1: "bone"}))
    study.run_export("imagej")
    assert study.list_exported_files() == ["a.zip", "b.zip"]
    *areas, first_point, _ = read_roi_zip(study.output / "a.zip").values()
    for roi, label in zip(areas, labels.names, strict=True):
        np.testing.assert_array_equal(fill_polygons(roi["paths"]), labels.get_mask(label))
    assert (first_point["name"], first_point["type"], first_point["x"], first_point["y"]) == (
        "q",
        "point",
        [20.5],
        [3.25],
    )
    roi = read_roi_zip(study.output / "b.zip")["bone"]
    assert sorted(zip(roi["x"], roi["y"], strict=True)) == [(30, 4), (30, 9), (40, 4), (40, 9)]


@pytest.mark.parametrize(("shape", "overlap"), [((8, 10, 12), False), ((8, 10, 12), True), ((20, 1, 24), False)])
def test_simpleitk_finds_the_slicer_export_on_the_volume(study, assert_masks_equal, get_masks, shape, overlap):
    image_path = study.write_volume(shape)
    labels = study.create_labels(read_image(image_path).grid.shape, 1, overlap)
    study.add_case(image_path, labels, Landmarks(("p",), np.array([[1.0, 2, 3][: labels.ids.ndim]])))
    study.run_export("slicer")
    assert_masks_equal(get_masks(read_atlas(None, [(image_path, study.output / "a.seg.nrrd")])[0].labels), labels)
    image, segmentation = sitk.ReadImage(image_path), sitk.ReadImage(study.output / "a.seg.nrrd")
    resampled = sitk.GetArrayFromImage(sitk.Resample(segmentation, image, interpolator=sitk.sitkNearestNeighbor))
    layers = resampled.reshape(*labels.ids.shape, -1)
    for index, label in enumerate(labels.names):
        layer_index, value = (int(segmentation.GetMetaData(f"Segment{index}_{key}")) for key in ("Layer", "LabelValue"))
        np.testing.assert_array_equal(layers[..., layer_index] == value, labels.get_mask(label))
    position = json.loads((study.output / "a.mrk.json").read_text())["markups"][0]["controlPoints"][0]["position"]
    assert image.TransformPhysicalPointToIndex(position) == ((3, 2, 1) if shape[1] > 1 else (2, 0, 1))


def test_labelme_polygons_have_few_vertices_and_an_edit_changes_only_its_edges(study):
    rows, columns = np.ogrid[:1500, :1000]
    ids = (np.hypot((rows - 750) / 300, (columns - 500) / 80) < 1).astype(np.uint8)
    study.add_case(image_path := study.write_png(shape=ids.shape), LabelMap(ids, {1: "bone"}))
    study.run_export("labelme")
    document = json.loads((study.output / "a.json").read_text())
    (shape,) = document["shapes"]
    assert len(shape["points"]) < 25  # of 1520 pixel edges

    def read_ids():
        (study.output / "a.json").write_text(json.dumps(document))
        return read_atlas(None, [(image_path, study.output / "a.json")])[0].labels.ids

    np.testing.assert_array_equal(read_ids(), ids)
    min(shape["points"], key=lambda xy: xy[1])[1] -= 40
    edited_ids = read_ids()
    np.testing.assert_array_equal(edited_ids[550:], ids[550:])
    assert edited_ids[420].any() and not ids[:450].any()
    del shape["medseg_edges"]  # as other tools see it
    assert 0 < (read_ids() != edited_ids).sum() < 0.02 * ids.sum()


def test_edited_labelme_file_joins_an_atlas_under_its_ids(study):
    atlas, ids = study.directory / "atlas", np.zeros(SHAPE, np.uint8)
    ids[4:20, 5:30], ids[8:12, 10:16] = 4, 8
    labels = LabelMap(ids, {4: "ulna", 8: "radius"})
    write_template(atlas, Template("t", read_image(study.write_png("t.png")), labels, LANDMARKS))
    shutil.copy(study.write_png(), atlas / "images")
    study.add_case(study.write_png(), labels, Landmarks(("q", "p"), np.array([[-9.0, 1], [4, 3]])))
    study.run_export("labelme")
    document = json.loads((study.output / "a.json").read_text())
    document["shapes"].append({"label": "radius", "shape_type": "rectangle", "points": [[0, 25], [9, 30]]})
    (atlas / "labels/a.json").write_text(json.dumps(document))

    template = next(template for template in read_atlas(atlas) if template.name == "a")
    ids[25:, :9] = 8
    assert template.labels.names == labels.names
    np.testing.assert_array_equal(template.labels.ids, ids)
    assert template.landmarks.names == ("q", "p")
    np.testing.assert_array_equal(template.landmarks.points, [[np.nan, np.nan], [4, 3]])


@pytest.mark.parametrize(("suffix", "orientation"), [*((".jpg", value) for value in range(2, 9)), (".tif", 6)])
def test_imagej_rois_are_in_stored_pixels(study, suffix, orientation):
    stored = np.zeros(SHAPE, np.uint8)
    stored[8:16, :24] = 255
    (exif := PIL.Image.Exif())[0x0112] = orientation
    PIL.Image.fromarray(stored).save(image_path := study.directory / f"scans/a{suffix}", exif=exif)
    ids = (read_image(image_path).pixels > 127).astype(np.uint8)
    landmarks = Landmarks(("centre",), np.argwhere(ids).mean(axis=0, keepdims=True))
    study.add_case(image_path, LabelMap(ids, {1: "bone"}), landmarks)
    study.run_export("imagej")
    area, point = read_roi_zip(study.output / "a.zip").values()
    assert sorted(zip(area["x"], area["y"], strict=True)) == [(0, 8), (0, 16), (24, 8), (24, 16)]
    assert (point["x"], point["y"]) == ([11.5], [11.5])
    (template,) = read_atlas(None, [(image_path, study.output / "a.zip")])
    np.testing.assert_array_equal(template.labels.ids, ids)
    np.testing.assert_allclose(template.landmarks.points, landmarks.points)
