"""The operations that a definition file may name. Coordinates are world coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from medseg_cli.measurements import geometry
from medseg_cli.measurements.errors import UndefinedError
from medseg_cli.measurements.pixel_set import PixelSet, unite_pixel_sets

Kind = Literal["region", "point", "line", "measurement"]
Polylines = tuple[np.ndarray, ...]  # what the report draws for a value

MAX_AXIS_DEVIATION_DEGREES = 20.0  # the centroids of upright lungs deviate by up to 10


@dataclass(frozen=True, eq=False)
class Point:
    position: np.ndarray
    polylines: Polylines = ()


@dataclass(frozen=True, eq=False)
class Line:
    origin: np.ndarray
    direction: np.ndarray  # of length 1
    polylines: Polylines = ()


@dataclass(frozen=True, eq=False)
class Quantity:
    value: float
    polylines: Polylines = ()


def cut_region(region: PixelSet, along: Line, range: tuple[float, float]) -> PixelSet:
    low, high = region.get_extent(along.direction)
    fractions = (region.points @ along.direction - low) / (high - low)
    return region.select_pixels((fractions >= range[0]) & (fractions <= range[1]))


def find_centroid(region: PixelSet) -> Point:
    region.check_complete()
    return Point(region.points.mean(axis=0))


def find_extreme(region: PixelSet, along: Line) -> Point:
    """The point on the edge of `region` that is furthest along `along`. Tied pixels are averaged."""
    edge = region.get_extent(along.direction, sides=(1,))[1]
    coordinates = region.points @ along.direction
    centre = region.points[coordinates >= coordinates.max() - 1e-6].mean(axis=0)
    return Point(centre + (edge - centre @ along.direction) * along.direction)


def find_sphere_centre(region: PixelSet) -> Point:
    centre, radius = geometry.fit_sphere(region.outline)
    angles = np.linspace(0, 2 * np.pi, 33)
    circle = np.zeros((len(angles), len(centre)))
    circle[:, 0], circle[:, -1] = np.cos(angles), np.sin(angles)  # in 3D, in the coronal plane
    return Point(centre, (centre + radius * circle,))


def find_joint(first: PixelSet, second: PixelSet) -> Point:
    return Point(geometry.find_joint_centre(first.outline, second.outline, first.grid.spacing.max()))


def find_midpoint(first: Point, second: Point) -> Point:
    return Point((first.position + second.position) / 2, _merge_polylines(first, second))


def connect_points(start: Point, end: Point) -> Line:
    polylines = (*_merge_polylines(start, end), np.array([start.position, end.position]))
    return Line(start.position, geometry.normalize_vector(end.position - start.position), polylines)


def find_axis(region: PixelSet, towards: Point | None = None) -> Line:
    centroid, direction = region.points.mean(axis=0), geometry.compute_principal_axes(region.points)[0]
    if towards and (towards.position - centroid) @ direction < 0:
        direction = -direction
    return Line(centroid, direction, (_build_extent_segment(region, direction),))


def find_image_axis(first: PixelSet, second: PixelSet) -> Line:
    """The axis of the image that leads from `first` to `second`. It is undefined in an oblique image."""
    origin = first.points.mean(axis=0)
    direction = geometry.normalize_vector(second.points.mean(axis=0) - origin)
    axis = np.sign(direction) * (np.arange(len(direction)) == np.abs(direction).argmax())
    if (angle := geometry.compute_angle(direction, axis)) > MAX_AXIS_DEVIATION_DEGREES:
        raise UndefinedError(f"{first.name} and {second.name} lie {angle:.0f} degrees off the image's axes")
    return Line(origin, axis)


def find_perpendicular(line: Line, point: Point) -> Line:
    """The line from `line` to `point`, at a right angle."""
    return connect_points(_project_point(point, line), point)


def measure_distance(point: Point, other: Point | Line) -> Quantity:
    end = _project_point(point, other) if isinstance(other, Line) else other
    segment = np.array([point.position, end.position])
    return Quantity(float(np.linalg.norm(segment[1] - segment[0])), (*_merge_polylines(point, other), segment))


def measure_width(region: PixelSet, along: Line | None = None) -> Quantity:
    direction = along.direction if along else np.eye(region.grid.ndim)[-1]
    segment = _build_extent_segment(region, direction)
    return Quantity(float(np.linalg.norm(segment[1] - segment[0])), (segment,))


def measure_length(region: PixelSet) -> Quantity:
    return measure_width(region, Line(region.points[0], geometry.compute_principal_axes(region.points)[0]))


def measure_area(region: PixelSet) -> Quantity:
    return _measure_size(region, "area", 2)


def measure_volume(region: PixelSet) -> Quantity:
    return _measure_size(region, "volume", 3)


def measure_angle(*operands: Any, positive_towards: Point | None = None, normal: Line | None = None) -> Quantity:
    """The angle between two lines, or at the second of three points.

    It is negative if the second line deviates away from the side of the first on which `positive_towards` lies. That
    side is anatomical, so a reflection keeps the sign. With `normal`, both are first projected along that line.
    """
    first, second = operands if len(operands) == 2 else (connect_points(operands[1], end) for end in operands[::2])
    vectors = [first.direction, second.direction]
    if normal:
        vectors = [geometry.normalize_vector(geometry.remove_component(vector, normal.direction)) for vector in vectors]
    angle = geometry.compute_angle(*vectors)
    if positive_towards:
        side = geometry.remove_component(positive_towards.position - first.origin, vectors[0])
        angle = -angle if side @ vectors[1] < 0 else angle
    return Quantity(angle, _merge_polylines(first, second))


def measure_cobb_angle(region: PixelSet) -> Quantity:
    """The largest angle between the outer endplates of two components. Those on the image border are skipped."""
    _check_ndim(region, "cobb", 2)
    direction, components = geometry.compute_principal_axes(region.points)[0], region.label_components()
    vertebrae = (region.select_pixels(components == index) for index in np.unique(components))
    outlines = [vertebra.outline for vertebra in vertebrae if not vertebra.on_border.any()]
    if len(outlines) < 2:
        raise UndefinedError(f"{region.name} has fewer than 2 complete components")
    outlines.sort(key=lambda outline: outline.mean(axis=0) @ direction)
    endplates = np.array([geometry.fit_endplates(outline, direction) for outline in outlines])
    vectors = endplates[:, :, 1] - endplates[:, :, 0]
    tilts = np.degrees(np.arcsin(vectors @ direction / np.linalg.norm(vectors, axis=-1)))
    angles = np.triu(abs(tilts[:, 0, None] - tilts[:, 1]), 1)
    upper, lower = np.unravel_index(angles.argmax(), angles.shape)
    return Quantity(float(angles.max()), (endplates[upper, 0], endplates[lower, 1]))


def divide_quantities(numerator: Quantity, denominator: Quantity) -> Quantity:
    if denominator.value == 0:
        raise UndefinedError("the denominator is 0")
    return Quantity(numerator.value / denominator.value, _merge_polylines(numerator, denominator))


def subtract_quantities(first: Quantity, second: Quantity) -> Quantity:
    return Quantity(first.value - second.value, _merge_polylines(first, second))


def _merge_polylines(*values: Point | Line | Quantity) -> Polylines:
    return tuple({id(polyline): polyline for value in values for polyline in value.polylines}.values())


def _project_point(point: Point, line: Line) -> Point:
    return Point(point.position - geometry.remove_component(point.position - line.origin, line.direction))


def _build_extent_segment(region: PixelSet, direction: np.ndarray) -> np.ndarray:
    offset = geometry.remove_component(region.points.mean(axis=0), direction)
    return offset + region.get_extent(direction)[:, None] * direction


def _measure_size(region: PixelSet, operation: str, ndim: int) -> Quantity:
    _check_ndim(region, operation, ndim)
    region.check_complete()
    return Quantity(len(region.flat_indices) * abs(float(np.linalg.det(region.grid.index_to_world))))


def _check_ndim(region: PixelSet, operation: str, ndim: int) -> None:
    if region.grid.ndim != ndim:
        raise UndefinedError(f"{operation} needs a {ndim}D image")


@dataclass(frozen=True)
class Operation:
    """`function` is None where the operands are alternative names to look up in the annotation."""

    function: Callable[..., Any] | None
    signatures: tuple[tuple[Kind, ...], ...] = ()  # the kinds of the operands; by default regions, which are united
    options: dict[str, str] = field(default_factory=dict)  # the kind or value type of each option
    required: tuple[str, ...] = ()
    dimension: tuple[int, int] = (0, 0)  # the exponents of length and angle


_TWO_POINTS: tuple[Kind, ...] = ("point", "point")
OPERATIONS: dict[Kind, dict[str, Operation]] = {
    "region": {
        "structure": Operation(None, options={"min_component": "fraction", "allow_truncated": "boolean"}),
        "union": Operation(unite_pixel_sets),
        "part": Operation(cut_region, options={"along": "line", "range": "range"}, required=("along", "range")),
    },
    "point": {
        "landmark": Operation(None),
        "centroid": Operation(find_centroid),
        "extreme": Operation(find_extreme, options={"along": "line"}, required=("along",)),
        "circle": Operation(find_sphere_centre),
        "sphere": Operation(find_sphere_centre),
        "joint": Operation(find_joint, (("region", "region"),)),
        "midpoint": Operation(find_midpoint, (_TWO_POINTS,)),
    },
    "line": {
        "through": Operation(connect_points, (_TWO_POINTS,)),
        "axis": Operation(find_axis, options={"towards": "point"}),
        "image_axis": Operation(find_image_axis, (("region", "region"),)),
        "perpendicular": Operation(find_perpendicular, (("line", "point"),)),
    },
    "measurement": {
        "distance": Operation(measure_distance, (("point", "line"), _TWO_POINTS), dimension=(1, 0)),
        "width": Operation(measure_width, options={"along": "line"}, dimension=(1, 0)),
        "length": Operation(measure_length, dimension=(1, 0)),
        "area": Operation(measure_area, dimension=(2, 0)),
        "volume": Operation(measure_volume, dimension=(3, 0)),
        "angle": Operation(
            measure_angle,
            (("line", "line"), ("point", "point", "point")),
            {"positive_towards": "point", "normal": "line"},
            dimension=(0, 1),
        ),
        "cobb": Operation(measure_cobb_angle, dimension=(0, 1)),
        "ratio": Operation(divide_quantities, (("measurement", "measurement"),)),
        "difference": Operation(subtract_quantities, (("measurement", "measurement"),)),
    },
}
