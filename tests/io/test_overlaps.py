"""Overlapping structures stay whole through every reader and encoder."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import ndimage

from medseg_cli.core.annotation import Annotation, LabelMap, Template
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Image
from medseg_cli.history.actions import record_edit
from medseg_cli.history.atlas import AtlasStore
from medseg_cli.io import annotations, atlas
from medseg_cli.io.formats import coco, labelme, segmentations
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.images import to_volume_grid

NAMES = {2: "left lung", 5: "../L4/L5: 50%20", 9: "x" * 300, 300: "Heart", 301: "heart"}


def generate_labels(shape, seed):
    """Random overlapping structures with holes and islands."""
    noise = np.random.default_rng(seed).normal(size=(len(NAMES), *shape))
    indices = [np.flatnonzero(ndimage.gaussian_filter(field, seed % 3) > 0.02) for field in noise]
    return LabelMap.from_pixel_indices(dict(zip(NAMES, indices, strict=True)), shape, NAMES)


def get_structures(labels):
    return {name: np.flatnonzero(labels.get_mask(label)).tolist() for label, name in labels.names.items()}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["labelme.json", "coco.json", "a.seg.nrrd"])
def test_encoded_structures_read_back_whole(tmp_path, pixels, name, seed):
    labels = generate_labels(pixels.shape, seed)
    geometry = ImageGeometry("a", to_volume_grid(Image.from_pixels(pixels).grid))
    encoders = {
        "labelme.json": lambda: labelme.encode_annotation(Annotation(labels), geometry, "a.png"),
        "coco.json": lambda: coco.join_entries(
            [coco.encode_entry("a.png", geometry, Annotation(labels))], {name: label for label, name in NAMES.items()}
        ),
        "a.seg.nrrd": lambda: segmentations.encode_segmentation(labels, geometry),
    }
    (tmp_path / name).write_bytes(encoders[name]())
    assert get_structures(annotations.read_files([tmp_path / name], geometry).labels) == get_structures(labels)


@pytest.mark.parametrize("image_fixture", ["pixels", "voxels"])
def test_label_file_and_mask_directory_read_as_whole_structures(tmp_path, request, image_fixture):
    image = Image.from_pixels(request.getfixturevalue(image_fixture))
    labels = generate_labels(image.pixels.shape, 1)
    atlas.write_template(tmp_path, Template("a", image, labels))
    (template,) = atlas.read_atlas(tmp_path)
    assert template.labels.names == NAMES
    assert get_structures(template.labels) == get_structures(labels)
    np.testing.assert_array_equal(template.labels.ids, labels.ids)


def test_label_file_that_contradicts_masks_raises(files, pixels, ids):
    files.write_raster("images/a.png", pixels)
    files.write_raster("masks/a/lung.png", ids > 0)
    files.write_text("labels/names.csv", "1,lung\n2,nodule")
    files.write_raster("labels/a.png", ids)
    (template,) = atlas.read_atlas(files.directory)
    assert [template.labels.get_mask(label).sum() for label in (1, 2)] == [400, 24]
    ids[0, :3] = 1
    files.write_raster("labels/a.png", ids)
    with pytest.raises(
        InputError, match=r"a\.png and .*masks/a conflict: the labels and the mask differ in 3 pixels of 'lung'"
    ):
        atlas.read_atlas(files.directory)


def test_edit_that_ends_an_overlap_deletes_the_masks(tmp_path, pixels, ids):
    atlas.write_template(tmp_path, Template("a", Image.from_pixels(pixels), generate_labels(pixels.shape, 1)))
    store = AtlasStore(tmp_path)
    names = {1: "1", 2: "left lung"}
    store.modify_case(store.find_sources()["a"], lambda case: record_edit(case, Annotation(LabelMap(ids, names))))
    assert not (tmp_path / "masks/a").exists()
    np.testing.assert_array_equal(atlas.read_atlas(tmp_path)[0].labels.ids, ids)


def test_renumbering_and_hashing_cover_hidden_pixels(pixels, ids):
    image, inner = Image.from_pixels(pixels), (ids == 2) * np.uint8(2)
    whole = Template("a", image, LabelMap.from_layers([(ids > 0).astype(np.uint8), inner], {1: "lung", 2: "nodule"}))
    flattened = dataclasses.replace(whole, labels=LabelMap(ids, whole.labels.names))
    assert atlas.hash_templates([whole]) != atlas.hash_templates([flattened])
    _, renumbered = atlas.merge_templates([Template("b", image, LabelMap(ids, {1: "nodule", 2: "lung"})), whole])
    assert renumbered.labels.names == {1: "nodule", 2: "lung"}
    assert get_structures(renumbered.labels) == get_structures(whole.labels)


def test_nested_polygon_in_version_1_labelme_export_is_a_hole(files, read_template, pixels, ids):
    geometry = ImageGeometry("a", to_volume_grid(Image.from_pixels(pixels).grid))
    document = json.loads(labelme.encode_annotation(Annotation(LabelMap(ids, {1: "a", 2: "b"})), geometry, "a.png"))
    del document["medseg_overlaps"]
    document["shapes"] = [shape for shape in document["shapes"] if shape["label"] != "_background_"]
    np.testing.assert_array_equal(read_template(files.write_text("a.json", document)).labels.get_mask(1), ids == 1)


def test_overlap_depth_over_limit_raises(files, read_template):
    shapes = [{"label": f"s{index}", "shape_type": "rectangle", "points": [[0, 0], [9, 9]]} for index in range(33)]
    with pytest.raises(InputError, match="33 structures that cover one pixel are over the limit of 32"):
        read_template(files.write_text("a.json", {"shapes": shapes}))
