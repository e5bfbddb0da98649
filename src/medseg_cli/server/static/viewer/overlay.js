// Drawing of annotations, in CSS pixels. Uncertain structures are dashed; uncertain landmarks are hollow diamonds.
// Drafts are dotted structures and hollow circles.
import { getContours, simplifyContour } from "../geometry/contours.js";
import { getPartKey, isPinned } from "../model/annotation.js";
import { isDraft, listParts } from "../model/catalog.js";
import { state } from "../model/state.js";

const UNCERTAIN_COLOR = "#ff8a4d";
const MEASUREMENT_COLOR = "#6cb6ff";
const LANDMARK_DEPTH_SLICES = 2.5; // how far from a slice a landmark still shows

const pathCache = new WeakMap();
let latestTolerance = 0; // in image pixels

export function listVisibleParts(kind) {
  const parts = state.showOverlay ? listParts(state.dragAnnotation ?? state.annotation) : [];
  return parts.filter((part) => part.kind === kind && !state.hiddenKeys.has(getPartKey(part)));
}

export function listVisibleLandmarks({ axis, index }) {
  return listVisibleParts("landmark").filter(
    ({ point }) => point && Math.abs(point[axis] - index) <= LANDMARK_DEPTH_SLICES,
  );
}

export function buildPath(polylines, isClosed) {
  const path = new Path2D();
  for (const polyline of polylines) {
    for (const [index, [x, y]] of polyline.entries()) path[index ? "lineTo" : "moveTo"](x, y);
    if (isClosed) path.closePath();
  }
  return path;
}

/** Stroke `path` over a dark halo, so that it shows on bone and on air. */
export function strokePath(context, path, color, lineWidth = 1.5) {
  Object.assign(context, { lineWidth: lineWidth + 2, strokeStyle: "#000a" }).stroke(path);
  Object.assign(context, { lineWidth, strokeStyle: color }).stroke(path);
}

export function buildCircle([x, y], radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

export function drawMarker(context, path, color) {
  Object.assign(context, { lineWidth: 2.5, strokeStyle: "#000c" }).stroke(path);
  Object.assign(context, { fillStyle: color }).fill(path);
}

function drawText(context, text, [x, y], color) {
  Object.assign(context, {
    font: "600 11px system-ui",
    lineJoin: "round",
    lineWidth: 3,
    strokeStyle: "#000d",
    fillStyle: color,
  });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

/** The outline of a mask as a cached path, simplified for the zoom that was drawn last. */
export function getOutlinePath(runs, plane) {
  const [contours, tolerance] = [getContours(runs, plane), latestTolerance];
  if (pathCache.get(contours)?.tolerance !== tolerance) {
    const simplify = (contour) => simplifyContour(contour, tolerance).map((index) => contour[index]);
    pathCache.set(contours, { tolerance, path: buildPath(tolerance ? contours.map(simplify) : contours, true) });
  }
  return pathCache.get(contours).path;
}

export function drawStructures(context, { plane, matrix }, structures) {
  // At most half a screen pixel, in powers of two so that most zoom steps keep their paths.
  latestTolerance = Math.floor(2 ** Math.floor(Math.log2(0.5 / Math.max(matrix.a, matrix.d))));
  for (const structure of structures) {
    const path = new Path2D();
    path.addPath(getOutlinePath(structure.runs, plane), matrix);
    Object.assign(context, { globalAlpha: state.opacity, fillStyle: structure.color }).fill(path);
    context.setLineDash(structure.is_uncertain ? [5, 5] : isDraft(structure) ? [2, 3] : []);
    const lineWidth = getPartKey(structure) === state.selectedKey || structure.is_uncertain ? 2 : 1.2;
    Object.assign(context, { globalAlpha: 1, lineWidth, lineJoin: "bevel", strokeStyle: structure.color }).stroke(path);
  }
}

export function drawLandmarks(context, viewport) {
  const { plane } = viewport;
  for (const landmark of listVisibleLandmarks(plane)) {
    const [x, y] = viewport.toScreen(plane.projectPoint(landmark.point));
    const isSelected = getPartKey(landmark) === state.selectedKey;
    context.globalAlpha = Math.abs(landmark.point[plane.axis] - plane.index) <= 0.5 ? 1 : 0.45;
    if (landmark.is_uncertain) {
      strokePath(context, new Path2D(`M${x - 6} ${y}l6 -6l6 6l-6 6z`), UNCERTAIN_COLOR, 2);
    } else if (isPinned(landmark)) {
      drawMarker(context, new Path2D(`M${x - 3} ${y - 3}h6v6h-6z`), landmark.color);
    } else if (isDraft(landmark)) {
      strokePath(context, buildCircle([x, y], 3.5), landmark.color);
    } else {
      drawMarker(context, buildCircle([x, y], 3), landmark.color);
    }
    if (isSelected) strokePath(context, buildCircle([x, y], 10), "#fff");
    if (isSelected || state.showNames) drawText(context, landmark.name, [x + (isSelected ? 13 : 7), y - 6], "#fff");
  }
  context.globalAlpha = 1;
}

export function drawMeasurements(context, viewport) {
  for (const { name, lines } of state.showOverlay ? state.measurements : []) {
    const polylines = lines.map((line) => line.map((point) => viewport.toScreen(viewport.plane.projectPoint(point))));
    context.globalAlpha = [null, name].includes(state.highlightedMeasurement) ? 0.9 : 0.15;
    strokePath(context, buildPath(polylines), MEASUREMENT_COLOR, 1.2);
  }
  context.globalAlpha = 1;
}

/** Mark the slices of the other two planes, leaving their intersection clear. */
export function drawCrosshair(context, viewport) {
  const [x, y] = viewport.toScreen(viewport.plane.projectPoint(state.cursor));
  const path = new Path2D(`M0 ${y}H${x - 14}m28 0H${viewport.size[0]}M${x} 0V${y - 14}m0 28V${viewport.size[1]}`);
  Object.assign(context, { lineWidth: 1, strokeStyle: "#6cb6ff66" }).stroke(path);
}
