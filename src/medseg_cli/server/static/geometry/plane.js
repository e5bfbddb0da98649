import { appendRun, visitRowSpans } from "./runs.js";

/**
 * Slice `index` along `axis` of an array of `shape`. A 2D image has the shape [1, height, width].
 * A position [x, y] is continuous, with pixel i covering [i, i + 1); a point holds three float indices.
 */
export class Plane {
  /** @param {number[]} shape @param {number} axis @param {number} index */
  constructor(shape, axis, index) {
    this.shape = shape;
    this.axis = axis;
    this.index = index;
    this.key = `${axis}:${index}`;
    this.rowAxis = axis === 0 ? 1 : 0;
    this.columnAxis = axis === 2 ? 1 : 2;
    this.height = shape[this.rowAxis];
    this.width = shape[this.columnAxis];
    this.strides = [shape[1] * shape[2], shape[2], 1];
  }

  getFlatIndex(row, column) {
    const { strides } = this;
    return this.index * strides[this.axis] + row * strides[this.rowAxis] + column * strides[this.columnAxis];
  }

  projectPoint(point) {
    return [point[this.columnAxis] + 0.5, point[this.rowAxis] + 0.5];
  }

  /** The point at `position`, clamped to the image. */
  getPoint([x, y], depth = this.index) {
    const point = [depth, depth, depth];
    point[this.rowAxis] = Math.min(Math.max(y - 0.5, 0), this.height - 1);
    point[this.columnAxis] = Math.min(Math.max(x - 0.5, 0), this.width - 1);
    return point;
  }

  /** The runs of this slice, from those of the whole array. */
  extractRuns(arrayRuns) {
    const { shape, axis, index, width } = this;
    const runs = [];
    visitRowSpans(arrayRuns, shape[2], (arrayRow, start, end) => {
      const [z, y] = [Math.floor(arrayRow / shape[1]), arrayRow % shape[1]];
      if (axis === 0 && z === index) appendRun(runs, y * width + start, y * width + end);
      if (axis === 1 && y === index) appendRun(runs, z * width + start, z * width + end);
      if (axis === 2 && start <= index && index < end) appendRun(runs, arrayRow, arrayRow + 1);
    });
    return runs;
  }

  /** The inverse of `extractRuns`. */
  embedRuns(sliceRuns) {
    const runs = [];
    visitRowSpans(sliceRuns, this.width, (row, start, end) => {
      const length = this.axis === 2 ? 1 : end - start;
      for (let column = start; column < end; column += length) {
        const flatIndex = this.getFlatIndex(row, column);
        appendRun(runs, flatIndex, flatIndex + length);
      }
    });
    return runs;
  }
}
