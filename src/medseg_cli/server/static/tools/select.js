import { getContours, measureDistance, simplifyContour } from "../geometry/contours.js";
import { rasterizePolygons } from "../geometry/rasterize.js";
import { containsIndex, countPixels, subtractRuns } from "../geometry/runs.js";
import { getPartKey, paintStructure } from "../model/annotation.js";
import { state, updateState } from "../model/state.js";
import { buildCircle, drawMarker, listVisibleParts } from "../viewer/overlay.js";
import { findLandmarkAt, startLandmarkDrag } from "./landmark.js";

// In CSS pixels.
const HIT_RADIUS = 7;
const HANDLE_TOLERANCE = 1.2;
const CLICK_TOLERANCE = 4;

const handleCache = new WeakMap();

const getSelectedStructure = () => listVisibleParts("structure").find((part) => getPartKey(part) === state.selectedKey);

/** The indices of the contour's vertices that get a handle at the viewport's zoom. */
function getHandleIndices(contour, viewport) {
  const tolerance = Math.max(HANDLE_TOLERANCE / viewport.matrix.a, 0.8);
  if (handleCache.get(contour)?.tolerance !== tolerance) {
    handleCache.set(contour, { tolerance, indices: simplifyContour(contour, tolerance) });
  }
  return handleCache.get(contour).indices;
}

/** The selected structure's handle under the pointer, or else any vertex of its outline there. */
function findVertexAt({ viewport, screenPosition }) {
  const structure = getSelectedStructure();
  const contours = structure ? getContours(structure.runs, viewport.plane) : [];
  for (const listIndices of [getHandleIndices, (contour) => contour.keys()]) {
    let nearest = { distance: HIT_RADIUS, structure, contours, contour: null, index: 0 };
    for (const contour of contours) {
      for (const index of listIndices(contour, viewport)) {
        const distance = measureDistance(viewport.toScreen(contour[index]), screenPosition);
        if (distance < nearest.distance) nearest = { distance, structure, contours, contour, index };
      }
    }
    if (nearest.contour) return nearest;
  }
}

/** Replace the outline between the two adjacent handles by straight edges to the pointer. The rest stays exact. */
function startVertexDrag({ structure, contours, contour, index }, { viewport }) {
  const { plane } = viewport;
  const handleIndices = getHandleIndices(contour, viewport);
  const next = handleIndices.find((other) => other > index) ?? handleIndices[0];
  const previous = handleIndices.findLast((other) => other < index) ?? handleIndices.at(-1);
  const fixedVertices = [...contour, ...contour].slice(next, previous + 1 + (previous < next ? contour.length : 0));
  const originalRuns = plane.extractRuns(structure.runs);
  return {
    onMove({ position, movement }) {
      if (!movement.some(Boolean)) return;
      const runs = rasterizePolygons(contours.with(contours.indexOf(contour), [...fixedVertices, position]), plane);
      const added = plane.embedRuns(subtractRuns(runs, originalRuns));
      const removed = plane.embedRuns(subtractRuns(originalRuns, runs));
      updateState({
        dragAnnotation: paintStructure(state.annotation, structure, { added, removed }, state.allowOverlap),
      });
    },
    onRelease: () => state.dragAnnotation && state.session.commitAnnotation(state.dragAnnotation),
  };
}

/** The smallest structure under the pointer. */
export function findStructureAt({ viewport: { plane }, position }) {
  const point = plane.getPoint(position).map(Math.round);
  const flatIndex = plane.getFlatIndex(point[plane.rowAxis], point[plane.columnAxis]);
  const structures = listVisibleParts("structure").filter(({ runs }) => containsIndex(runs, flatIndex));
  return structures.sort((a, b) => countPixels(a.runs) - countPixels(b.runs))[0];
}

/** Select the structure under the pointer, and move the other planes there. */
function selectStructureAt(pointer) {
  const structure = findStructureAt(pointer);
  const cursor = pointer.viewport.plane.getPoint(pointer.position).map(Math.round);
  updateState({ cursor, selectedKey: structure ? getPartKey(structure) : null });
}

function startBackgroundDrag(startPointer) {
  let pathLength = 0;
  return {
    onMove({ viewport, movement }) {
      pathLength += Math.hypot(...movement);
      if (pathLength > CLICK_TOLERANCE) viewport.panView(movement);
    },
    onRelease: () => pathLength <= CLICK_TOLERANCE && selectStructureAt(startPointer),
  };
}

export const selectTool = {
  hint: "Drag a landmark, or click a structure and drag its outline. Right-drag sets the window.",
  onPress(pointer) {
    const landmark = findLandmarkAt(pointer);
    if (landmark) return startLandmarkDrag(landmark, pointer);
    const vertex = findVertexAt(pointer);
    return vertex ? startVertexDrag(vertex, pointer) : startBackgroundDrag(pointer);
  },
  onHover(pointer) {
    const landmark = findLandmarkAt(pointer);
    pointer.viewport.element.title = landmark?.name ?? "";
    pointer.viewport.element.classList.toggle("draggable", Boolean(landmark ?? findVertexAt(pointer)));
  },
  drawPreview(context, viewport) {
    const structure = getSelectedStructure();
    for (const contour of structure && !state.dragAnnotation ? getContours(structure.runs, viewport.plane) : []) {
      for (const index of getHandleIndices(contour, viewport)) {
        drawMarker(context, buildCircle(viewport.toScreen(contour[index]), 2.2), "#fff");
      }
    }
  },
};
