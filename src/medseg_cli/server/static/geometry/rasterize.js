// Shapes to runs. A shape covers the pixels whose centres it contains.
import { appendRun } from "./runs.js";

/** Fill closed polygons of [x, y] vertices by the nonzero winding rule. */
export function rasterizePolygons(polygons, { width, height }) {
  const crossings = [];
  for (const polygon of polygons) {
    polygon.forEach(([x1, y1], index) => {
      const [x0, y0] = polygon.at(index - 1);
      const endRow = Math.min(Math.ceil(Math.max(y0, y1) - 0.5), height);
      for (let row = Math.max(Math.ceil(Math.min(y0, y1) - 0.5), 0); row < endRow; row++) {
        const x = x0 + ((row + 0.5 - y0) * (x1 - x0)) / (y1 - y0);
        crossings.push([row * width + Math.min(Math.max(Math.ceil(x - 0.5), 0), width), Math.sign(y1 - y0)]);
      }
    });
  }
  crossings.sort((a, b) => a[0] - b[0]);
  const runs = [];
  let winding = 0;
  crossings.forEach(([flatIndex, direction], index) => {
    winding += direction;
    if (winding) appendRun(runs, flatIndex, crossings[index + 1][0]);
  });
  return runs;
}

/**
 * The area that an ellipse with `radii` sweeps from `start` to `end`.
 * @type {(start: number[], end: number[], radii: number[], plane: {width: number, height: number}) => number[]}
 */
export function rasterizeStroke(start, end, [radiusX, radiusY], plane) {
  const HALF_VERTEX_COUNT = 24;
  const heading = Math.atan2((end[1] - start[1]) / radiusY, (end[0] - start[0]) / radiusX);
  const buildCap = (/** @type {number[]} */ [x, y], startAngle) =>
    Array.from({ length: HALF_VERTEX_COUNT + 1 }, (_, index) => {
      const angle = startAngle + (index * Math.PI) / HALF_VERTEX_COUNT;
      return [x + radiusX * Math.cos(angle), y + radiusY * Math.sin(angle)];
    });
  return rasterizePolygons(
    [[...buildCap(end, heading - Math.PI / 2), ...buildCap(start, heading + Math.PI / 2)]],
    plane,
  );
}
