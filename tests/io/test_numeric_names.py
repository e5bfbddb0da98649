"""Structures whose names are numbers, such as ribs or teeth, keep their identity under any assignment of ids."""

import numpy as np
import pytest

from medseg_cli.core.annotation import Annotation, LabelMap
from medseg_cli.core.image import Image
from medseg_cli.io import atlas, masks
from medseg_cli.io.formats import coco, labelme, raster, segmentations
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.images import to_volume_grid
from medseg_cli.io.loaded_cases import LoadedCase, read_pair
from medseg_cli.io.merging import unify_label_ids

SHAPE = (40, 24)
IMAGE = Image.from_pixels(np.arange(960, dtype=np.uint8).reshape(SHAPE))
GEOMETRY = ImageGeometry("a", to_volume_grid(IMAGE.grid))
NAMES = ["1", "2", "3", "4", "5", "255", "jaw"]
FORMATS = ["labels", "labels and masks", "masks", "labelme", "coco", "slicer"]


def build_labels(names, *, overlap=False):
    """The pixels of a structure depend only on its name. With `overlap`, each shares a row with the next."""
    indices = {}
    for label, name in names.items():
        mask, top = np.zeros(SHAPE, bool), 4 * NAMES.index(name)
        mask[top : top + 4 + overlap, 2:20] = True
        indices[label] = np.flatnonzero(mask)
    return LabelMap.from_pixel_indices(indices, SHAPE, names)


def generate_labels(rng, *, overlap=False):
    count = rng.integers(1, 6)
    ids, names = rng.permutation(5)[:count] + 1, rng.permutation(NAMES)[:count]
    return build_labels(dict(zip(ids.tolist(), names.tolist(), strict=True)), overlap=overlap)


def get_structures(labels):
    assert len(set(labels.names.values())) == len(labels.names)
    return {name: np.flatnonzero(labels.get_mask(label)).tolist() for label, name in labels.names.items()}


def write_atlas(directory, labels, file_format):
    files = {"images/a.png": raster.encode_png(IMAGE.pixels)}
    if "labels" in file_format:
        files["labels/a.png"] = masks.encode_labels(labels.ids, IMAGE.grid)[1]
        files["labels/names.csv"] = masks.format_names(labels.names).encode()
    if "masks" in file_format:
        files |= {f"masks/a/{name}": data for name, data in masks.encode_masks(labels, IMAGE.grid).items()}
    if file_format == "labelme":
        files["labels/a.json"] = labelme.encode_annotation(Annotation(labels), GEOMETRY, "a.png")
    if file_format == "coco":
        ids = {name: label for label, name in labels.names.items()}
        files["labels/a.json"] = coco.join_entries([coco.encode_entry("a.png", GEOMETRY, Annotation(labels))], ids)
    if file_format == "slicer":
        files["labels/a.seg.nrrd"] = segmentations.encode_segmentation(labels, GEOMETRY)
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


@pytest.mark.parametrize("seed", range(20))
def test_atlases_of_every_format_keep_their_structures_when_read_and_merged(tmp_path, seed):
    rng = np.random.default_rng(seed)
    formats = rng.permutation(FORMATS).tolist()
    label_maps = [generate_labels(rng, overlap=name != "labels") for name in formats]
    directories = [write_atlas(tmp_path / name, labels, name) for name, labels in zip(formats, label_maps, strict=True)]
    separate = [template for directory in directories for template in atlas.read_atlas(directory)]
    for templates in (separate, atlas.read_atlas(directories), atlas.merge_templates(separate)):
        assert [get_structures(item.labels) for item in templates] == list(map(get_structures, label_maps))
    named_ids = {item for template in templates for item in template.labels.names.items()}
    assert len(named_ids) == len(dict(named_ids)) == len({name for _, name in named_ids})


@pytest.mark.parametrize("seed", range(40))
def test_prediction_and_truth_are_compared_by_name(seed):
    rng = np.random.default_rng(seed)
    label_maps = [generate_labels(rng), generate_labels(rng)]
    pair = read_pair(*(LoadedCase("a", Annotation(labels), IMAGE.grid) for labels in label_maps))
    actual = [get_structures(annotation.labels) for annotation in (pair.prediction, pair.ground_truth)]
    assert actual == list(map(get_structures, label_maps))


@pytest.mark.parametrize("seed", range(2))
def test_saved_model_and_its_results_keep_numeric_names(medseg, tmp_path, seed):
    ids = (np.random.default_rng(seed).permutation(3) + 1).tolist()
    labels = build_labels(dict(zip(ids, "234", strict=True)))
    directory, options = write_atlas(tmp_path / "atlas", labels, "labels"), ("--set", "encoder.enabled=false")
    medseg("transfer", "--atlas", directory, directory / "images", "-o", tmp_path / "first", *options)
    medseg(
        "transfer", "--atlas", tmp_path / "first/atlas.h5", directory / "images", "-o", tmp_path / "second", *options
    )
    (template,) = atlas.read_atlas(None, [(directory / "images/a.png", tmp_path / "second/labels/a.png")])
    assert get_structures(template.labels) == get_structures(labels)


@pytest.mark.parametrize(
    ("names", "placeholders"), [({1: "jaw", 2: "3"}, None), ({1: "jaw"}, {255: "255"}), ({1: "jaw"}, {1: "1"})]
)
def test_result_of_an_unnamed_atlas_is_compared_by_id_unless_names_are_numbers(names, placeholders):
    prediction = build_labels(placeholders or {1: "1", 2: "2"})
    pair = read_pair(*(LoadedCase("a", Annotation(item), IMAGE.grid) for item in (prediction, build_labels(names))))
    assert set(pair.prediction.labels.names.values()) == ({"jaw"} if placeholders else {"1", "2"})


@pytest.mark.parametrize("is_table_beside_mask", [True, False])
def test_unlisted_id_stays_distinct_from_a_structure_named_by_that_number(tmp_path, is_table_beside_mask):
    (tmp_path / "a.png").write_bytes(masks.encode_labels(build_labels({1: "1", 2: "2"}).ids, IMAGE.grid)[1])
    annotation = masks.read_mask(tmp_path / "a.png", GEOMETRY, {"1": "2"} if is_table_beside_mask else {})
    assert unify_label_ids([annotation], {"1": "2"})[0].names == {1: "2", 2: "id 2"}


def test_mask_file_names_are_unambiguous():
    names = {1: "Rib", 2: "rib", 3: "1", 4: "id=2", 5: "x" * 300, 6: "5"}
    stems = masks.get_mask_file_names(names)
    assert stems == {1: "id=1", 2: "id=2", 3: "1", 4: "id%3D2", 5: "id=5", 6: "5"}
    table = {str(label): name for label, name in names.items()}
    assert masks.parse_mask_file_names(list(stems.values()), table) == list(names.values())


def test_bare_id_that_version_2_wrote_is_read_as_its_name():
    assert masks.parse_mask_file_names(["1", "2", "3"], {"1": "Rib", "2": "rib", "4": "3"}) == ["Rib", "rib", "3"]
