// Mouse, pen and touch input of a viewport. The left button goes to the tool; the others navigate.
import { getElement } from "../dom.js";
import { state, updateState } from "../model/state.js";
import { TOOLS } from "../tools/index.js";

const [MIDDLE_BUTTON, RIGHT_BUTTON] = [1, 2];
const WHEEL_DELTA_PER_SLICE = 40;

let isSpacePressed = false;
addEventListener("keydown", ({ code }) => (isSpacePressed ||= code === "Space"));
addEventListener("keyup", ({ code }) => (isSpacePressed &&= code !== "Space"));
addEventListener("blur", () => (isSpacePressed = false));

// A drag is { onMove(pointer), onRelease(pointer) }, both optional.
const startPanDrag = ({ viewport }) => ({ onMove: ({ movement }) => viewport.panView(movement) });

/** Horizontal movement changes the window's width, and vertical movement its level. */
const startWindowDrag = () => ({
  onMove({ movement: [x, y] }) {
    const [low, high] = state.windowRange;
    const level = (low + high) / 2 + (y * (high - low)) / 400;
    const halfWidth = ((high - low) / 2) * Math.exp(x / 200);
    updateState({ windowRange: [level - halfWidth, level + halfWidth] });
  },
});

function showPixelValue({ viewport: { plane, image }, position }) {
  const point = plane.getPoint(position).map(Math.round);
  const [row, column] = [point[plane.rowAxis], point[plane.columnAxis]];
  const value = Number(state.pixels.values[plane.getFlatIndex(row, column)].toPrecision(6));
  getElement("pixel-value").textContent = image.is_volume ? `value ${value}` : `x ${column}  y ${row}  value ${value}`;
}

export function bindPointerEvents(viewport) {
  const { element } = viewport;
  let drag = null;
  let previousScreenPosition = [0, 0];
  let wheelDelta = 0;

  const listen = (type, handler) =>
    element.addEventListener(type, (event) => {
      if (state.session?.image !== viewport.image) return;
      const bounds = element.getBoundingClientRect();
      const screenPosition = [event.clientX - bounds.left, event.clientY - bounds.top];
      const movement = screenPosition.map((value, index) => value - previousScreenPosition[index]);
      previousScreenPosition = screenPosition;
      handler({ viewport, event, screenPosition, movement, position: viewport.toPlane(screenPosition) });
    });

  listen("pointerdown", (pointer) => {
    const { button, pointerId } = pointer.event;
    element.setPointerCapture(pointerId);
    if (button === RIGHT_BUTTON) drag = startWindowDrag();
    else if (button === MIDDLE_BUTTON || isSpacePressed) drag = startPanDrag(pointer);
    else drag = TOOLS[state.tool].onPress(pointer) ?? startPanDrag(pointer);
  });
  listen("pointermove", (pointer) => {
    showPixelValue(pointer);
    if (drag) drag.onMove?.(pointer);
    else TOOLS[state.tool].onHover?.(pointer);
  });
  listen("lostpointercapture", (pointer) => {
    const finishedDrag = drag;
    drag = null;
    finishedDrag?.onRelease?.(pointer);
  });
  listen("pointerleave", () => TOOLS[state.tool].onLeave?.());
  listen("dblclick", () => TOOLS[state.tool].finishShape?.());
  listen("contextmenu", ({ event }) => event.preventDefault());
  listen("wheel", ({ event, screenPosition }) => {
    event.preventDefault();
    if (!viewport.image.is_volume || event.ctrlKey || event.metaKey) {
      return viewport.zoomView(Math.exp(-event.deltaY / 400), screenPosition);
    }
    wheelDelta += event.deltaY;
    if (Math.abs(wheelDelta) < WHEEL_DELTA_PER_SLICE) return;
    viewport.stepSlice(Math.sign(wheelDelta));
    wheelDelta = 0;
  });
}
