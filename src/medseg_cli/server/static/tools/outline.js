import { coalesceCalls, fetchJson } from "../api.js";
import { measureDistance } from "../geometry/contours.js";
import { rasterizePolygons } from "../geometry/rasterize.js";
import { paintStructure } from "../model/annotation.js";
import { selectTargetStructure } from "../model/catalog.js";
import { state, updateState } from "../model/state.js";
import { buildCircle, buildPath, drawMarker, strokePath } from "../viewer/overlay.js";

// In CSS pixels.
const CLOSE_RADIUS = 8;
const MIN_VERTEX_DISTANCE = 4;

/** The path from `start` to `end` along image edges, by the server's intelligent scissors. */
function fetchEdgePath({ viewport, plane, session, windowRange }, start, end) {
  const step = Math.max(Math.round(1 / viewport.matrix.a), 1);
  const body = { axis: plane.axis, index: plane.index, start, end, step, window_range: windowRange };
  return fetchJson("scissors", { caseId: session.caseId, body });
}

/** A polygon tool. Each edge is straight, or with `snapsToEdges` follows the image. */
export function createOutlineTool({ snapsToEdges }) {
  let shape = null; // { viewport, plane, vertices: [{ position, path, pathReady }], previewPath, ... }

  function addVertex(position) {
    const vertex = { position, path: [position] };
    if (snapsToEdges && shape.vertices.length) {
      vertex.pathReady = fetchEdgePath(shape, shape.vertices.at(-1).position, position).then((path) => {
        vertex.path = path;
        updateState();
      });
    }
    shape.vertices.push(vertex);
    shape.previewPath = [];
    updateState();
  }

  const updatePreview = coalesceCalls(async (position) => {
    const anchor = shape?.vertices.at(-1);
    const path = anchor && snapsToEdges ? await fetchEdgePath(shape, anchor.position, position) : [position];
    if (anchor && anchor === shape?.vertices.at(-1)) shape.previewPath = path;
    updateState();
  });

  const isNearVertex = ({ viewport, screenPosition }, index, radius) =>
    measureDistance(viewport.toScreen(shape.vertices.at(index).position), screenPosition) < radius;

  const tool = {
    hint: `${snapsToEdges ? "Click along an edge" : "Click corners or drag"}; Enter closes. Start with Alt to cut out.`,
    onHover: ({ viewport, position }) => shape?.viewport === viewport && updatePreview(position),
    onPress(pointer) {
      const { viewport, position, event } = pointer;
      if (shape?.viewport !== viewport || shape.plane.key !== viewport.plane.key) {
        const { session, windowRange } = state;
        shape = { viewport, plane: viewport.plane, session, windowRange, isCutting: event.altKey, vertices: [] };
      }
      if (shape.vertices.length > 2 && isNearVertex(pointer, 0, CLOSE_RADIUS)) {
        tool.finishShape();
        return {};
      }
      if (!shape.vertices.length || !isNearVertex(pointer, -1, MIN_VERTEX_DISTANCE)) addVertex(position);
      const startCount = shape.vertices.length;
      return {
        onMove: (next) =>
          shape && !snapsToEdges && !isNearVertex(next, -1, MIN_VERTEX_DISTANCE) && addVertex(next.position),
        // A freehand drag that returns to the first vertex closes the shape.
        onRelease: (last) =>
          shape?.vertices.length > startCount + 4 && isNearVertex(last, 0, 2 * CLOSE_RADIUS) && tool.finishShape(),
      };
    },
    async finishShape() {
      if (!(shape?.vertices.length > 2)) return;
      addVertex(shape.vertices[0].position);
      const { vertices, plane, session, isCutting } = shape;
      const structure = selectTargetStructure();
      tool.cancelShape();
      await Promise.allSettled(vertices.map((vertex) => vertex.pathReady));
      const runs = plane.embedRuns(rasterizePolygons([vertices.flatMap((vertex) => vertex.path)], plane));
      const change = { [isCutting ? "removed" : "added"]: runs };
      session.commitAnnotation(paintStructure(session.annotation, structure, change, state.allowOverlap));
    },
    /** Returns whether a shape was in progress. */
    removeVertex() {
      if (!shape) return false;
      shape.vertices.pop();
      shape = shape.vertices.length ? { ...shape, previewPath: [] } : null;
      updateState();
      return true;
    },
    cancelShape() {
      shape = null;
      updateState();
    },
    drawPreview(context, viewport) {
      if (shape?.viewport !== viewport) return;
      const positions = [...shape.vertices.flatMap((vertex) => vertex.path), ...shape.previewPath];
      strokePath(
        context,
        buildPath([positions.map((position) => viewport.toScreen(position))]),
        shape.isCutting ? "#ff7878" : "#6cffc4",
      );
      for (const [index, { position }] of shape.vertices.entries()) {
        drawMarker(context, buildCircle(viewport.toScreen(position), index ? 2 : 4.5), "#fff");
      }
    },
  };
  return tool;
}
