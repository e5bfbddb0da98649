import { measureDistance } from "../geometry/contours.js";
import { editPart, getPartKey } from "../model/annotation.js";
import { createPart, listParts } from "../model/catalog.js";
import { registerCase } from "../model/registration.js";
import { state, updateState } from "../model/state.js";
import { listVisibleLandmarks } from "../viewer/overlay.js";

const HIT_RADIUS = 10; // CSS pixels

export function findLandmarkAt({ viewport, screenPosition }) {
  const getDistance = (landmark) =>
    measureDistance(viewport.toScreen(viewport.plane.projectPoint(landmark.point)), screenPosition);
  const candidates = listVisibleLandmarks(viewport.plane).filter((landmark) => getDistance(landmark) <= HIT_RADIUS);
  return candidates.sort((a, b) => getDistance(a) - getDistance(b))[0];
}

/** Move `landmark` with the pointer, in the viewport's plane. A click without movement only selects it. */
export function startLandmarkDrag(landmark, { viewport: { plane }, position: startPosition }) {
  const offset = plane.projectPoint(landmark.point).map((value, index) => value - startPosition[index]);
  updateState({ selectedKey: getPartKey(landmark) });
  return {
    onMove({ position, movement }) {
      if (!movement.some(Boolean)) return;
      const point = plane.getPoint(
        position.map((value, index) => value + offset[index]),
        landmark.point[plane.axis],
      );
      updateState({ dragAnnotation: editPart(state.annotation, landmark, { point }) });
    },
    onRelease() {
      if (!state.dragAnnotation) return;
      state.session.commitAnnotation(state.dragAnnotation);
      if (state.autoRegister) registerCase();
    },
  };
}

/** The selected landmark if it has no point yet, or else the first such landmark. */
function findUnsetLandmark() {
  const landmarks = listParts().filter((part) => part.kind === "landmark" && !part.point);
  return landmarks.find((landmark) => getPartKey(landmark) === state.selectedKey) ?? landmarks[0];
}

/** Each click sets the next unset landmark, or a new one. */
export const landmarkTool = {
  hint: "Click to set the next landmark. Drag one to move it.",
  onPress(pointer) {
    const existingLandmark = findLandmarkAt(pointer);
    if (existingLandmark) return startLandmarkDrag(existingLandmark, pointer);
    const landmark = findUnsetLandmark() ?? createPart("landmark");
    const point = pointer.viewport.plane.getPoint(pointer.position);
    updateState({ dragAnnotation: editPart(state.annotation, landmark, { point }) });
    const { onMove, onRelease } = startLandmarkDrag({ ...landmark, point }, pointer);
    return {
      onMove,
      onRelease() {
        onRelease();
        updateState({ selectedKey: getPartKey(findUnsetLandmark() ?? landmark) });
      },
    };
  },
};
