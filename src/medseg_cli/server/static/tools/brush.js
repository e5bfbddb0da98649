import { Plane } from "../geometry/plane.js";
import { rasterizeStroke } from "../geometry/rasterize.js";
import { uniteRuns } from "../geometry/runs.js";
import { paintStructure } from "../model/annotation.js";
import { findPart, selectTargetStructure } from "../model/catalog.js";
import { state, updateState } from "../model/state.js";
import { buildCircle, listVisibleParts, strokePath } from "../viewer/overlay.js";
import { findStructureAt } from "./select.js";

const MIN_RADIUS_PIXELS = 0.71; // reaches a pixel centre from any position

/** The runs that the brush covers from `start` to `end`: in one slice, or as a sphere in several. */
function rasterizeBrush({ plane, matrix, image, spacing }, start, end) {
  const radii = [matrix.a, matrix.d].map((scale) => Math.max(state.brushRadius / scale, MIN_RADIUS_PIXELS));
  const radiusSlices = state.isBrushSpherical ? (radii[0] * spacing[0]) / image.spacing[plane.axis] : 1;
  let runs = [];
  for (let index = 0; index < image.shape[plane.axis]; index++) {
    const scale = Math.sqrt(1 - ((index - plane.index) / radiusSlices) ** 2);
    if (!(scale > 0)) continue;
    const sliceRuns = rasterizeStroke(
      start,
      end,
      radii.map((radius) => radius * scale),
      plane,
    );
    runs = uniteRuns(runs, new Plane(image.shape, plane.axis, index).embedRuns(sliceRuns));
  }
  return runs;
}

/** The eraser works on the selected structure, or on all visible ones if none is selected. */
function listTargetStructures(pointer, isErasing) {
  const isStructureSelected = findPart(state.selectedKey)?.kind === "structure";
  return isErasing && !isStructureSelected
    ? listVisibleParts("structure")
    : [selectTargetStructure(findStructureAt(pointer))];
}

export function createBrushTool({ erases }) {
  const onHover = ({ viewport, screenPosition }) => updateState({ toolPreview: { viewport, screenPosition } });
  return {
    hint: erases ? "Drag to erase the selected structure, or all if none is selected." : "Drag to paint. Alt erases.",
    onHover,
    onLeave: () => updateState({ toolPreview: null }),
    onPress(startPointer) {
      const isErasing = erases || startPointer.event.altKey;
      const structures = listTargetStructures(startPointer, isErasing);
      let previousPosition = startPointer.position;
      const onMove = (pointer) => {
        const stroke = {
          [isErasing ? "removed" : "added"]: rasterizeBrush(pointer.viewport, previousPosition, pointer.position),
        };
        const paintStroke = (annotation, structure) =>
          paintStructure(annotation, structure, stroke, state.allowOverlap);
        updateState({ dragAnnotation: structures.reduce(paintStroke, state.dragAnnotation ?? state.annotation) });
        previousPosition = pointer.position;
        onHover(pointer);
      };
      onMove(startPointer);
      return { onMove, onRelease: () => state.dragAnnotation && state.session.commitAnnotation(state.dragAnnotation) };
    },
    drawPreview(context, viewport) {
      if (state.toolPreview?.viewport !== viewport) return;
      strokePath(context, buildCircle(state.toolPreview.screenPosition, state.brushRadius), "#fff", 1);
    },
  };
}
