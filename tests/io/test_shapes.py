import base64
import dataclasses
import json

import numpy as np
import pytest
import roifile
from skimage.measure import grid_points_in_poly

from medseg_cli.core import limits
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Grid
from medseg_cli.io import annotations
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.formats.geometry import ImageGeometry

OUTER, INNER = [[5, 4], [30, 4], [30, 20], [5, 20]], [[10, 8], [16, 8], [16, 12], [10, 12]]


def build_labelme(*shapes, **extra):
    shape_dicts = [
        {"label": name, "shape_type": shape_type, "points": points, **extra} for name, shape_type, points in shapes
    ]
    return {"shapes": shape_dicts, "imageHeight": 30, "imageWidth": 40}


def build_mit_object(name, vertices, deleted=0):
    points = "".join(f"<pt><x>{x}</x><y>\n{y}\n</y></pt>" for x, y in vertices)
    return f"<object><name>{name}</name><deleted>{deleted}</deleted><polygon>{points}</polygon></object>"


def build_cvat(elements):
    image = f'<image name="x/scan.jpg" width="40" height="30">{elements}</image>'
    return f'<annotations><image name="other.png"/>{image}</annotations>'


def build_coco(*items):
    return {
        "images": [{"id": 1, "file_name": "other.png"}, {"id": 7, "file_name": "C:\\x\\scan.png"}],
        "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}, {"id": 3, "name": "c", "keypoints": ["tip"]}],
        "annotations": [{"image_id": 7, **item} for item in items],
    }


COCO_POINT = {"category_id": 3, "keypoints": [7, 9, 2], "bbox": [0, 0, 9, 9]}
EQUIVALENT_DOCUMENTS = {
    "labelme.json": build_labelme(
        ("b", "polygon", INNER), ("a", "rectangle", OUTER[2::-2]), ("tip", "point", [[7.5, 9.5]]), ("x", "line", INNER)
    ),
    "mit.xml": "<annotation>{}</annotation>".format(
        build_mit_object("b", INNER)
        + build_mit_object("a", OUTER)
        + build_mit_object("x", INNER, 1)
        + build_mit_object("tip", [[7.5, 9.5]])
    ),
    "cvat.xml": build_cvat(
        '<mask label="b" rle="0, 24" left="10" top="8" width="6" height="4"/><points label="tip" points="7.5,9.5"/>'
        '<polygon label="a" points="5,4;30,4;30,20;5,20" z_order="3"/>'
    ),
    "cvat-rotated.xml": build_cvat(
        '<box label="b" xtl="11" ytl="7" xbr="15" ybr="13" rotation="90"/>'
        '<box label="a" xtl="5" ytl="4" xbr="30" ybr="20"/>'
        '<skeleton label="s"><points label="tip" outside="0" points="7.5,9.5"/></skeleton>'
    ),
    "coco.json": build_coco(
        {"category_id": 2, "segmentation": {"size": [30, 40], "counts": [308, *[4, 26] * 5, 4, 738]}},
        {"category_id": 1, "segmentation": [np.ravel(OUTER).tolist()]},
        COCO_POINT,
    ),
    "coco-compressed.json": build_coco(
        {"category_id": 2, "segmentation": {"size": [30, 40], "counts": "d94j0000000000Xf0"}},
        {"category_id": 1, "bbox": [5, 4, 25, 16], "segmentation": []},
        COCO_POINT,
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_DOCUMENTS)
def test_all_shape_formats_give_equal_overlapping_structures(files, read_template, ids, name):
    template = read_template(files.write_text(name, EQUIVALENT_DOCUMENTS[name]))
    assert template.labels.names == {1: "a", 2: "b"}
    np.testing.assert_array_equal(template.labels.ids, ids)
    np.testing.assert_array_equal(template.labels.get_mask(1), ids > 0)
    assert (template.landmarks.names, template.landmarks.points.tolist()) == (("tip",), [[9, 7]])


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("a.json", build_labelme(("a", "circle", [[20.5, 15.5], [20.5, 22.8]]))),
        ("a.xml", build_cvat('<ellipse label="a" cx="20.5" cy="15.5" rx="7.3" ry="7.3"/>')),
    ],
)
def test_circle_covers_pixel_centres_within_radius(files, read_template, name, document):
    rows, columns = np.ogrid[:30, :40]
    disc = np.hypot(rows - 15, columns - 20) < 7.3
    np.testing.assert_array_equal(read_template(files.write_text(name, document)).labels.ids, disc)


def test_string_image_size_and_null_label_are_accepted(files, read_template):
    document = build_labelme((None, "polygon", OUTER), ("e\u0301\n", "polygon", INNER)) | {"imageWidth": "40"}
    assert read_template(files.write_text("a.json", document)).labels.names == {1: "unnamed", 2: "\u00e9"}


def test_compressed_coco_runs_decode_negative_deltas(files, read_template):
    runs = {"size": [30, 40], "counts": "05i0N20fR1"}  # 0, 5, 25, 3, 27, 3, 1137
    ids = read_template(files.write_text("a.json", build_coco({"category_id": 1, "segmentation": runs}))).labels.ids
    assert ids.sum(axis=0)[:4].tolist() == [5, 3, 3, 0]


def test_cvat_rotation_is_clockwise(files, read_template):
    elements = '<ellipse label="a" cx="20" cy="15" rx="12" ry="2" rotation="45"/>'
    ids = read_template(files.write_text("a.xml", build_cvat(elements))).labels.ids
    assert (ids[20, 25], ids[10, 25]) == (1, 0)


def test_labelme_mask_is_clipped_to_image(files, read_template, ids):
    mask = base64.b64encode(files.write_raster("m.png", ids).read_bytes()).decode()
    labels = read_template(
        files.write_text("a.json", build_labelme(("a", "mask", [[-8, 15], [31, 44]]), mask=mask))
    ).labels
    np.testing.assert_array_equal(labels.ids, np.pad(ids[:15, 8:] > 0, ((15, 0), (0, 8))))


@pytest.mark.parametrize("seed", range(10))
def test_random_polygon_matches_point_in_polygon_test(files, read_template, seed):
    vertices = np.random.default_rng(seed).uniform(-10, 50, (9, 2))
    labels = read_template(files.write_text("a.json", build_labelme(("a", "polygon", vertices.tolist())))).labels
    np.testing.assert_array_equal(labels.ids, grid_points_in_poly((30, 40), vertices[:, ::-1] - 0.5))


@pytest.mark.parametrize(
    ("name", "document", "cause"),
    [
        ("a.json", build_labelme(("a", "polygon", OUTER)) | {"imageWidth": 80}, "80 x 30 but its image is 40 x 30"),
        ("a.json", build_labelme(("a", "blob", OUTER)), "unknown shape type 'blob'"),
        ("a.json", build_labelme(("a", "polygon", [[1, float("nan")]] * 3)), "finite"),
        ("a.json", build_labelme(), "is empty"),
        ("a.json", {"shapes": [{"points": OUTER}]}, "'label' is missing"),
        ("a.json", {"shapes": 5}, "cannot be read"),
        ("a.json", {"other": 1}, "format is unknown"),
        ("a.json", '{"shapes": [', "not valid JSON"),
        ("a.json", "[" * 100_000, "nested over the limit"),
        ("a.json", "[" * 70 + "]" * 70, "nested over the limit"),
        ("a.xml", "<a>" * 70 + "</a>" * 70, "nested over the limit"),
        ("a.xml", "<annotation>", "not valid XML"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "bone">]><annotation>&b;</annotation>', "entities"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b SYSTEM "scan.png">]><annotation>&b;</annotation>', "entities"),
        (
            "a.xml",
            build_cvat('<mask label="a" rle="0, 9999999999" left="0" top="0" width="2" height="2"/>'),
            "do not sum",
        ),
        (
            "a.json",
            build_coco() | {"images": [{"id": k, "file_name": f"{k}.png"} for k in (1, 2)]},
            "0 of its 2 images",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_document_raises_one_line_error(files, read_template, name, document, cause):
    with pytest.raises(InputError, match=f"^{files.get_path(name)}: .*{cause}.*$"):
        read_template(files.write_text(name, document))


def test_file_over_size_limit_raises(files, read_template):
    with files.get_path("a.json").open("wb") as file:
        file.truncate(limits.MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(InputError, match="bytes are over the limit"):
        read_template(files.get_path("a.json"))


def test_paths_inside_annotations_are_not_followed(files, read_template, ids, pixels):
    files.write_raster("elsewhere.png", ids)
    mask = "<annotation><object><name>a</name><segm><mask>../elsewhere.png</mask></segm></object></annotation>"
    with pytest.raises(InputError, match="is missing"):
        read_template(files.write_text("in/a.xml", mask))
    files.write_text("atlas/a.json", build_labelme(("a", "polygon", OUTER)) | {"imagePath": "../elsewhere.png"})
    with pytest.raises(InputError, match="no annotated image"):
        read_atlas(files.get_path("atlas"))


def compute_areas(template):
    return {name: int(template.labels.get_mask(label).sum()) for label, name in template.labels.names.items()}


def test_labelme_sample_has_expected_areas(samples_directory):
    (template,) = read_atlas(samples_directory / "labelme-json")
    areas = compute_areas(template)
    assert areas.keys() == {"rectangle", "circle", "polygon", "octagon"}
    assert areas["rectangle"] == 100 * 100 + 151 * 102
    assert areas["circle"] == pytest.approx(np.pi * (30**2 + 41**2), rel=0.005)
    assert template.landmarks.points.tolist() == [[173.5, 344.5]]


def test_mit_labelme_sample_has_expected_areas(samples_directory, files, read_template):
    (template,) = read_atlas(samples_directory / "labelme-xml")
    assert compute_areas(template) == {"license plate": 3414, "window": pytest.approx(3840, rel=0.005)}
    image = files.write_raster("a.png", np.eye(64, dtype=np.uint8))
    assert read_template(samples_directory / "labelme-xml/with-deleted-objects.xml", image).labels.names == {1: "car"}


def test_coco_sample_matches_its_area_fields(samples_directory):
    templates = read_atlas(samples_directory / "coco")
    assert [template.name for template in templates] == ["2011_000003", "2011_000006", "2011_000025"]
    assert templates[0].labels.names == {5: "bottle", 15: "person"}
    items = json.loads((samples_directory / "coco/annotations.json").read_text())["annotations"]
    person_area = sum(item["area"] for item in items if (item["image_id"], item["category_id"]) == (0, 15))
    assert compute_areas(templates[0])["person"] == pytest.approx(person_area, rel=0.04)


def test_cvat_sample_is_named_by_attribute(samples_directory):
    geometry = ImageGeometry("0459_0182360969_02_WRI-R1_M006", Grid.from_shape((1, 881, 578)))
    labels = annotations.read_files([samples_directory / "cvat/annotations_val.xml"], geometry).labels
    assert {"Ulna", "Radius"} <= set(labels.names.values())
    assert labels.names[labels.ids[700, 385]] == "Ulna"


@pytest.mark.parametrize(("eraser_index", "area"), [(1, 240), (0, 400)])
def test_labelme_background_erases_only_earlier_shapes(files, read_template, eraser_index, area):
    shapes = [("a", "polygon", OUTER)]
    shapes.insert(eraser_index, ("_background_", "rectangle", [[20, 0], [40, 30]]))
    assert compute_areas(read_template(files.write_text("a.json", build_labelme(*shapes)))) == {"a": area}


@pytest.mark.parametrize("name", ["a.json", "a.xml"])
def test_point_names_shared_by_skeletons_get_a_prefix(files, read_template, name):
    skeleton = '<skeleton label="{}"><points label="tip" points="5,5"/><points label="{}" points="9,9"/></skeleton>'
    categories = [{"id": 1, "name": "a", "keypoints": ["tip", "p"]}, {"id": 2, "name": "b", "keypoints": ["tip", "q"]}]
    items = [{"category_id": label, "keypoints": [5, 5, 2, 9, 9, 2]} for label in (1, 2)]
    documents = {
        "a.json": build_coco(*items) | {"categories": categories},
        "a.xml": build_cvat(skeleton.format("a", "p") + skeleton.format("b", "q")),
    }
    assert read_template(files.write_text(name, documents[name])).landmarks.names == ("a tip", "p", "b tip", "q")


def build_roi(name, roi_type, points=OUTER, **fields):
    roi = roifile.ImagejRoi.frompoints(points, name=name)
    return dataclasses.replace(roi, roitype=roifile.ROI_TYPE[roi_type], **fields)


def test_imagej_roi_set_gives_structures_and_points(files, read_template, ids):
    box = {"roitype": roifile.ROI_TYPE.RECT, "left": 5, "top": 4, "right": 30, "bottom": 20}
    segments = [[(min(index, 1), *xy) for index, xy in enumerate(ring)] + [(4,)] for ring in (OUTER, INNER)]
    path = np.array([value for ring in segments for segment in ring for value in segment], np.float32)
    rois = [
        build_roi("polygon", "POLYGON", INNER),
        roifile.ImagejRoi(name="rectangle", **box),
        roifile.ImagejRoi(name="oval", **box | {"roitype": roifile.ROI_TYPE.OVAL}),
        roifile.ImagejRoi(name="ring", multi_coordinates=path, shape_roi_size=len(path), **box),
        build_roi("tip", "POINT", [[7.25, 9.5]]),
        build_roi("ruler", "POLYLINE"),
    ]
    roifile.roiwrite(files.get_path("RoiSet.zip"), rois)
    template = read_template(files.get_path("RoiSet.zip"))
    masks = {name: template.labels.get_mask(label) for label, name in template.labels.names.items()}
    rows, columns = np.ogrid[:30, :40]
    oval = np.hypot((rows - 11.5) / 8, (columns - 17) / 12.5) < 1
    np.testing.assert_equal(masks, {"polygon": ids == 2, "rectangle": ids > 0, "ring": ids == 1, "oval": oval})
    assert (template.landmarks.names, template.landmarks.points.tolist()) == (("tip",), [[9.5, 7.25]])


def test_imagej_spline_through_square_approximates_its_circumcircle(files, read_template):
    roi = build_roi("a", "POLYGON", [[10, 5], [30, 5], [30, 25], [10, 25]], options=roifile.ROI_OPTIONS.SPLINE_FIT)
    roi.tofile(files.get_path("a.roi"))
    assert compute_areas(read_template(files.get_path("a.roi")))["a"] == pytest.approx(200 * np.pi, rel=0.04)


def test_coco_box_is_rotated_by_its_attribute(files, read_template):
    box = {"image_id": 1, "category_id": 1, "bbox": [10, 13, 20, 4], "attributes": {"rotation": 90.0}}
    document = {"images": [{"id": 1, "file_name": "scan.png"}], "categories": [{"id": 1, "name": "bone"}]}
    indices = np.argwhere(read_template(files.write_text("a.json", document | {"annotations": [box]})).labels.ids)
    assert [indices.min(axis=0).tolist(), indices.max(axis=0).tolist()] == [[5, 18], [24, 21]]


def test_labelme_mask_corner_is_rounded(files, read_template):
    mask = base64.b64encode(files.write_raster("mask.png", np.ones((5, 6), np.uint8)).read_bytes()).decode()
    shape = {"label": "bone", "shape_type": "mask", "points": [[10.8, 20.3], [15.8, 24.3]], "mask": mask}
    ids = read_template(files.write_text("a.json", {"shapes": [shape]})).labels.ids
    assert np.argwhere(ids).min(axis=0).tolist() == [20, 11]
