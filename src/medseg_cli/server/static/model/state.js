// The page's state. Values are replaced, never mutated, so watchers compare them by identity.
/** @import { ImagePixels } from "../viewer/image_pixels.js" */
/** @import { Annotation } from "./annotation.js" */
/** @import { CaseSession } from "./session.js" */
/** @import { Summary } from "./summary.js" */

export const state = {
  /** @type {{mode: "annotate" | "review", key: string}} */
  workspace: null,
  /** @type {Summary[]} */
  cases: [],
  caseFilter: "all",
  caseSearch: "",
  /** @type {string} */
  caseId: null,
  loadError: "",
  /** @type {CaseSession} */
  session: null, // the case on display
  /** @type {ImagePixels} */
  pixels: null,
  /** @type {Annotation} */
  annotation: new Map(),
  /** @type {Annotation} */
  dragAnnotation: null, // replaces `annotation` during a drag
  /** @type {Annotation} */
  catalog: new Map(), // the workspace's part names and colours, by key
  /** @type {string} */
  selectedKey: null,
  hiddenKeys: new Set(),
  tool: "select",
  toolPreview: null, // what the tool draws: { viewport, ... }
  brushRadius: 12, // in CSS pixels
  isBrushSpherical: false,
  allowOverlap: true,
  autoRegister: false,
  isRegistering: false,
  cursor: [0, 0, 0], // the slice index along each axis
  windowRange: [0, 1],
  opacity: 0.25,
  showOverlay: true,
  showNames: false,
  isSinglePane: false,
  measurements: [],
  highlightedMeasurement: null,
  saveError: "",
  hasUnstoredEdits: false, // whether closing the page would lose unsaved edits
  pendingEditCount: 0,
};

const watchers = [];
let isFrameRequested = false;

/** Wrap `callback` so that it runs only if an argument differs from the previous call. */
export function skipRepeatedCalls(callback) {
  let previous = null;
  return (...values) => {
    if (previous?.every((value, index) => value === values[index])) return;
    previous = values;
    callback(...values);
  };
}

/**
 * Run `callback` in the frame after any of `keys` changes; without `keys`, after every update.
 * @param {(keyof typeof state)[] | null} keys
 */
export function watchState(keys, callback) {
  const runIfChanged = keys ? skipRepeatedCalls(callback) : callback;
  watchers.push(() => runIfChanged(...(keys ?? []).map((key) => state[key])));
}

/** @param {Partial<typeof state>} changes */
export function updateState(changes = {}) {
  Object.assign(state, changes);
  if (isFrameRequested) return;
  isFrameRequested = true;
  requestAnimationFrame(() => {
    isFrameRequested = false;
    for (const runWatcher of watchers) runWatcher();
  });
}
