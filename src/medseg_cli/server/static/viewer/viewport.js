import { createElement } from "../dom.js";
import { Plane } from "../geometry/plane.js";
import { skipRepeatedCalls, state, updateState } from "../model/state.js";
import { TOOLS } from "../tools/index.js";
import { drawCrosshair, drawLandmarks, drawMeasurements, drawStructures, listVisibleParts } from "./overlay.js";

const FIT_FRACTION = 0.97;
const [MIN_ZOOM, MAX_PIXEL_SIZE] = [0.25, 128]; // relative to the fitted view; in CSS pixels

/** One pane: a slice along `axis`, in three canvases that are redrawn independently. */
export class Viewport {
  size = [0, 0];
  matrix = new DOMMatrix(); // from plane positions to CSS pixels
  isFitted = true;

  /** `region` is the [left, top, right, bottom] to fit, as fractions of the plane. */
  constructor(image, { axis = 0, region = [0, 0, 1, 1], title = "", edgeLabels = "" }) {
    this.image = image;
    this.axis = axis;
    this.region = region;
    this.title = title;
    this.spacing = [this.plane.columnAxis, this.plane.rowAxis].map((index) => image.spacing[index]);
    this.canvases = [0, 1, 2].map(() => createElement("canvas"));
    this.caption = createElement("figcaption");
    const labels = [...edgeLabels].map((letter, index) =>
      createElement("b", { className: ["left", "top"][index] }, letter),
    );
    this.element = createElement("figure", { className: "viewport" }, ...this.canvases, this.caption, ...labels);
  }

  get plane() {
    return new Plane(this.image.shape, this.axis, state.cursor[this.axis]);
  }

  /** @param {number[]} position */
  toScreen([x, y]) {
    return [this.matrix.a * x + this.matrix.e, this.matrix.d * y + this.matrix.f];
  }

  /** @param {number[]} screenPosition */
  toPlane([x, y]) {
    return [(x - this.matrix.e) / this.matrix.a, (y - this.matrix.f) / this.matrix.d];
  }

  #computeFittedMatrix() {
    const { width, height } = this.plane;
    const [left, top, right, bottom] = this.region;
    const extent = [(right - left) * width * this.spacing[0], (bottom - top) * height * this.spacing[1]];
    const scale = FIT_FRACTION * Math.min(this.size[0] / extent[0], this.size[1] / extent[1]);
    return new DOMMatrix()
      .translate(this.size[0] / 2, this.size[1] / 2)
      .scale(scale * this.spacing[0], scale * this.spacing[1])
      .translate((-width * (left + right)) / 2, (-height * (top + bottom)) / 2);
  }

  #setMatrix(matrix, isFitted = false) {
    Object.assign(this, { matrix, isFitted });
    updateState();
  }

  fitView() {
    this.#setMatrix(this.#computeFittedMatrix(), true);
  }

  /** @param {number[]} offset */
  panView([x, y]) {
    this.#setMatrix(new DOMMatrix().translate(x, y).multiply(this.matrix));
  }

  zoomView(factor, [x, y] = this.size.map((length) => length / 2)) {
    const minScale = MIN_ZOOM * this.#computeFittedMatrix().a;
    const scale = Math.max(Math.min(this.matrix.a * factor, MAX_PIXEL_SIZE), minScale) / this.matrix.a;
    this.#setMatrix(new DOMMatrix().scale(scale, scale, 1, x, y).multiply(this.matrix));
  }

  /** Centre a zoomed view on `point` if that is out of view. */
  revealPoint(point) {
    const offset = this.toScreen(this.plane.projectPoint(point)).map((value, index) => this.size[index] / 2 - value);
    if (!this.isFitted && offset.some((value, index) => Math.abs(value) > 0.45 * this.size[index]))
      this.panView(offset);
  }

  stepSlice(offset) {
    const index = Math.min(Math.max(state.cursor[this.axis] + offset, 0), this.image.shape[this.axis] - 1);
    updateState({ cursor: state.cursor.with(this.axis, index) });
  }

  #resizeCanvases = skipRepeatedCalls((width, height, ratio) => {
    this.size = [width, height];
    for (const canvas of this.canvases) Object.assign(canvas, { width: width * ratio, height: height * ratio });
    this.matrix = this.isFitted ? this.#computeFittedMatrix() : DOMMatrix.fromMatrix(this.matrix);
  });

  #clearCanvas(index) {
    const context = this.canvases[index].getContext("2d");
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }

  #drawImage = skipRepeatedCalls((matrix, sliceIndex, windowRange) => {
    const context = this.#clearCanvas(0);
    state.pixels.drawPlane(context, this.plane, context.getTransform().multiply(matrix), windowRange);
    const sliceText = this.image.is_volume ? ` ${sliceIndex + 1} / ${this.image.shape[this.axis]}` : "";
    this.caption.textContent = this.title + sliceText;
  });

  #drawStructures = skipRepeatedCalls(() => drawStructures(this.#clearCanvas(1), this, listVisibleParts("structure")));

  drawLayers() {
    const { clientWidth, clientHeight } = this.element;
    if (!clientWidth || !clientHeight) return;
    this.#resizeCanvases(clientWidth, clientHeight, devicePixelRatio);
    const { matrix, plane } = this;
    this.#drawImage(matrix, plane.index, state.windowRange);
    const structures = listVisibleParts("structure");
    const appearance = structures.flatMap(({ runs, color, is_uncertain, is_pinned }) => [
      runs.length && runs,
      color,
      is_uncertain,
      is_pinned,
    ]);
    this.#drawStructures(matrix, plane.index, state.opacity, state.selectedKey, structures.length, ...appearance);
    const context = this.#clearCanvas(2);
    if (this.image.is_volume) drawCrosshair(context, this);
    drawMeasurements(context, this);
    TOOLS[state.tool].drawPreview?.(context, this);
    drawLandmarks(context, this);
  }
}
