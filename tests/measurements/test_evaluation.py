"""Measurements of constructed geometry whose exact values are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medseg_cli.core import affine
from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks
from medseg_cli.core.image import Grid
from medseg_cli.core.result import Result
from medseg_cli.measurements.definitions import load_definitions, parse_definitions
from medseg_cli.measurements.evaluation import evaluate_definitions, get_truncated_names
from medseg_cli.measurements.regions import measure_regions

GRID = Grid((60, 160), np.diag([2.0, 0.5, 1]), "test")  # 120 mm high and 80 mm wide
VOLUME_GRID = Grid((20, 40, 40), np.diag([2.0, 1, 1, 1]), "test")


def get_world_points(grid):
    return affine.transform_points(grid.index_to_world, affine.build_grid_points(grid.shape).astype(float))


def make_box(*slices, grid=GRID):
    mask = np.zeros(grid.shape, bool)
    mask[slices] = True
    return mask


def make_annotation(grid=GRID, **parts):
    """A part is a mask, or the world coordinates of a landmark in array order."""
    masks = {name: part for name, part in parts.items() if isinstance(part, np.ndarray) and part.dtype == bool}
    points = {name: part for name, part in parts.items() if name not in masks}
    names = dict(enumerate(masks, 1))
    pixel_indices = {label: np.flatnonzero(masks[name]) for label, name in names.items()}
    world_points = np.reshape(list(points.values()), (-1, grid.ndim)).astype(float)
    indices = affine.transform_points(np.linalg.inv(grid.index_to_world), world_points)
    return Annotation(LabelMap.from_pixel_indices(pixel_indices, grid.shape, names), Landmarks(tuple(points), indices))


def evaluate_text(text, grid=GRID, **parts):
    return evaluate_definitions(parse_definitions(text), make_annotation(grid, **parts), grid)


def get_values(text, grid=GRID, **parts):
    return {name: item.value for name, item in evaluate_text(text, grid, **parts).items()}


def test_landmark_measurements_use_anisotropic_spacing():
    text = """
        [points]
        middle = { midpoint = ["a", "c"] }
        [lines]
        ba = { through = ["b", "a"] }
        ac = { through = ["a", "c"] }
        [measurements]
        hypotenuse = { distance = ["a", "c"] }
        median = { distance = ["b", "middle"] }
        altitude = { distance = ["b", "ac"] }
        right = { angle = ["a", "b", "c"] }
        slope = { angle = ["ac", "x"] }
        vertical = { angle = ["ba", "-y"] }
        ratio = { ratio = ["median", "hypotenuse"] }
        difference = { difference = ["slope", "right"] }
    """
    measurements = evaluate_text(text, a=(10, 10), b=(40, 10), c=(40, 50))
    slope = np.degrees(np.arctan(3 / 4))
    assert [item.value for item in measurements.values()] == pytest.approx([50, 25, 24, 90, slope, 0, 0.5, slope - 90])
    assert [item.unit for item in measurements.values()] == ["mm"] * 3 + ["°"] * 3 + ["", "°"]
    np.testing.assert_allclose(measurements["hypotenuse"].lines, [[[5, 20], [20, 100]]])


def test_extents_and_areas_use_whole_overlapping_structures():
    text = """
        [regions]
        both = { union = ["large", "small"] }
        upper_half = { part = "large", along = "y", range = [0, 0.5] }
        [points]
        top = { extreme = "large", along = "-y" }
        centre = { centroid = "large" }
        [measurements]
        width = { width = ["large", "small"] }
        height = { width = "large", along = "y" }
        length = { length = "large" }
        area = { area = "large" }
        union_area = { area = "both" }
        half_area = { area = "upper_half" }
        radius = { distance = ["top", "centre"] }
    """
    parts = {"large": make_box(slice(10, 30), slice(20, 60)), "small": make_box(slice(10, 15), slice(50, 70))}
    assert list(get_values(text, **parts).values()) == pytest.approx([25, 40, 40, 800, 850, 400, 20])
    regions = measure_regions(make_annotation(**parts).labels, GRID, {})
    assert (regions[0].size, regions[0].length) == pytest.approx((800, 40))


def test_volume_and_projected_angle_in_3d():
    text = """
        [measurements]
        volume = { volume = "box" }
        depth = { width = "box", along = "z" }
        angle = { angle = ["a", "b", "c"] }
        axial = { angle = ["a", "b", "c"], normal = "z" }
        area = { area = "box" }
    """
    box = make_box(slice(2, 7), slice(5, 9), slice(3, 6), grid=VOLUME_GRID)
    values = get_values(text, VOLUME_GRID, box=box, a=(1, 0, 1), b=(0, 0, 0), c=(1, 1, 0))
    assert values == pytest.approx({"volume": 120, "depth": 10, "angle": 60, "axial": 90, "area": None})


@pytest.mark.parametrize("grid", [GRID, VOLUME_GRID])
def test_sphere_fit_ignores_cut_face_and_protrusion(grid):
    centre = np.array([20.3, 19.6, 21.2])[: grid.ndim]
    offsets = get_world_points(grid) - centre
    protrusion = np.linalg.norm(offsets - 14 * np.eye(grid.ndim)[-1], axis=-1) < 3
    text = """
        [regions]
        cap = { part = "ball", along = "x", range = [0.3, 1] }
        [points]
        fitted = { sphere = "cap" }
        [measurements]
        error = { distance = ["fitted", "centre"] }
    """
    ball = (np.linalg.norm(offsets, axis=-1) < 14) | protrusion
    assert get_values(text, grid, ball=ball, centre=centre)["error"] < grid.spacing.max() / 4


def test_joint_centre_is_middle_of_facing_surfaces():
    text = '[points]\nknee = { joint = ["upper", "lower"] }\n[measurements]\nerror = { distance = ["knee", "centre"] }'
    upper, lower = make_box(slice(5, 25), slice(40, 100)), make_box(slice(27, 55), slice(40, 100))
    assert get_values(text, upper=upper, lower=lower, centre=(51, 34.75))["error"] < 0.1


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.floats(1, 179), st.sampled_from([-1, 1]), st.floats(0, 6.3), st.booleans(), st.sampled_from([2, 3]))
def test_signed_angle_is_invariant_to_rotation_and_reflection(degrees, sign, rotation, is_mirrored, ndim):
    radians = np.radians(sign * degrees)
    points = np.array([[1, 0, 0], [0, 0, 0], [np.cos(radians), np.sin(radians), 0], [0.5, 2, 0]])
    axis = (0, 0, 1) if ndim == 2 else (0.6, 0, 0.8)
    points = Rotation.from_rotvec(rotation * np.array(axis)).apply(points * (-1 if is_mirrored else 1, 1, 1))
    text = '[measurements]\nangle = { angle = ["a", "b", "c"], positive_towards = "d" }'
    landmarks = dict(zip("abcd", points[:, :ndim], strict=True))
    assert get_values(text, GRID if ndim == 2 else VOLUME_GRID, **landmarks)["angle"] == pytest.approx(sign * degrees)


def test_missing_and_truncated_inputs_leave_only_their_measurements_blank():
    text = """
        [regions]
        tolerant = { structure = "cut", allow_truncated = true }
        [measurements]
        width = { width = "cut" }
        height = { width = "cut", along = "y" }
        ratio = { ratio = ["width", "height"] }
        area = { area = "cut" }
        visible_area = { area = "tolerant" }
        empty = { area = "empty" }
        distance = { distance = ["a", "blank"] }
        degenerate = { angle = ["a", "a", "a"] }
    """
    cut = np.linalg.norm(get_world_points(GRID) - (10, 40), axis=-1) < 20
    measurements = evaluate_text(text, cut=cut, empty=np.zeros(GRID.shape, bool), a=(1, 1), blank=(np.nan, np.nan))
    assert {name: item.reason for name, item in measurements.items() if item.value is None} == {
        **dict.fromkeys(["height", "ratio", "area"], "cut is truncated by the image border"),
        "empty": "empty is missing",
        "distance": "blank is missing",
        "degenerate": "a line has length 0",
    }


def test_parts_flagged_by_the_method_are_blank():
    annotation = make_annotation(box=make_box(slice(5, 9), slice(5, 9)), a=(1, 1), b=(2, 2))
    result = Result(
        1, None, annotation.labels, {}, annotation.landmarks, None, np.array([False, True]), truncated_ids=(1,)
    )
    definitions = parse_definitions('[measurements]\nwidth = { width = "box" }\nab = { distance = ["a", "b"] }')
    measurements = evaluate_definitions(definitions, annotation, GRID, get_truncated_names(result))
    assert [item.reason for item in measurements.values()] == [
        "box is truncated by the image border",
        "b is not visible in the image",
    ]


def make_capsule(points, start, end, radius):
    start, vector = np.array(start), np.subtract(end, start)
    fractions = np.clip((points - start) @ vector / (vector @ vector), 0, 1)
    return np.linalg.norm(points - start - fractions[..., None] * vector, axis=-1) < radius


@pytest.mark.parametrize("valgus_degrees", [-8, 5])
def test_hka_of_constructed_leg_is_invariant_to_orientation(valgus_degrees):
    """The hip is above the knee at x = 70, and lateral is towards x = 0."""
    points = get_world_points(Grid.from_shape((500, 140)))
    bones = [((30, 70), (30, 70.1), 14), ((30, 70), (50, 46), 8), ((42, 44), (190, 70), 8), ((190, 70), (260, 70), 8)]
    femur = np.any([make_capsule(points, *bone) for bone in bones], axis=0)
    femur[5:8, 120:123] = True  # segmentation noise
    tibia = make_capsule(points, (282, 70), (482, 70 - 200 * np.tan(np.radians(valgus_degrees))), 8)
    for transform in (np.asarray, np.fliplr, np.flipud, np.rot90):
        grid = Grid.from_shape(transform(femur).shape)
        annotation = make_annotation(grid, femur=transform(femur), tibia=transform(tibia))
        angle = evaluate_definitions(load_definitions("hka"), annotation, grid)["HKA"].value
        assert angle == pytest.approx(valgus_degrees, abs=0.2)


def test_cobb_angle_is_between_most_tilted_endplates():
    grid = Grid((330, 240), np.diag([1, 0.5, 1]), "test")
    points, spine = get_world_points(grid), np.zeros(grid.shape, bool)
    for index, tilt in enumerate(np.radians([25, 4, 14, 3, -9, -2])):  # the first one is on the border
        rotation = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
        spine |= (abs((points - (10 + 58 * index, 60)) @ rotation) < (18, 30)).all(axis=-1)
    measurements = evaluate_definitions(load_definitions("cobb"), make_annotation(grid, vertebra=spine), grid)
    assert measurements["Cobb"].value == pytest.approx(23, abs=0.7)


@pytest.mark.parametrize(
    ("name", "parts", "expected"),
    [
        (
            "ctr",
            {
                "Heart": make_box(slice(30, 50), slice(60, 120)) | make_box(3, 3),
                "right lung": make_box(slice(5, 50), slice(20, 70)),
                "left-lung": make_box(slice(5, 50), slice(90, 140)),
            },
            [30, 60, 0.5],
        ),
        ("cephalometric", {"L00": (0, 0), "L01": (0, 9), "L04": (5, 4), "L05": (9, 9)}, [45, 90, -45]),
        (
            "acetabular-index",
            {
                "triradiate_right": (9, 10),
                "triradiate_left": (9, 30),
                "acetabular_rim_right": (4, 5),
                "acetabular_rim_left": (8, 30 + np.sqrt(3)),
            },
            [45, 30],
        ),
        (
            "metacarpals",
            {f"metacarpal {n}": make_box(slice(5, 15 + n), slice(20 * n, 20 * n + 9)) for n in range(1, 6)},
            [22, 24, 26, 28, 30],
        ),
    ],
)
def test_built_in_definitions_give_exact_values(name, parts, expected):
    assert list(get_values(load_definitions(name).text, **parts).values()) == pytest.approx(expected)


def test_ctr_is_the_same_after_a_quarter_turn_and_blank_in_an_oblique_image():
    ids = np.zeros((100, 100), np.uint8)
    ids[30:70, 20:45], ids[30:70, 55:80], ids[60:70, 40:64] = 1, 2, 3

    def measure_ctr(array):
        annotation = Annotation(LabelMap(np.ascontiguousarray(array), {1: "right_lung", 2: "left_lung", 3: "heart"}))
        return evaluate_definitions(load_definitions("ctr"), annotation, Grid.from_shape(array.shape))["CTR"]

    assert [measure_ctr(np.rot90(ids, turns)).value for turns in range(4)] == pytest.approx([0.4] * 4)
    assert "off the image's axes" in measure_ctr(ndimage.rotate(ids, 40, order=0)).reason
