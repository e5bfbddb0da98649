// Every command, with its keys. The toolbar, the keyboard and the help dialog all derive from this table.
import { createElement, createIcon, findElements, getElement, showNotice } from "./dom.js";
import { getPartKey } from "./model/annotation.js";
import { openAdjacentCase, reviewCase } from "./model/cases.js";
import { listParts } from "./model/catalog.js";
import { registerCase } from "./model/registration.js";
import { state, updateState, watchState } from "./model/state.js";
import { deleteSelectedPart, selectPart } from "./panels/part_list.js";
import { TOOLS } from "./tools/index.js";
import { activeViewport, viewports } from "./viewer/layout.js";

/**
 * @typedef {object} Command
 * @property {string} label
 * @property {string[]} keys
 * @property {() => unknown} run
 * @property {() => boolean} [isActive]
 * @property {boolean} [needsCase]
 * @property {boolean} [repeats] Whether a held key repeats it.
 */

/** @returns {[string, Command]} */
const defineTool = (tool, label, key) => [
  tool,
  { label, keys: [key], run: () => updateState({ tool }), isActive: () => state.tool === tool },
];
/** @returns {[string, Command]} */
const defineToggle = (setting, label, key) => [
  setting,
  { label, keys: [key], run: () => updateState({ [setting]: !state[setting] }), isActive: () => state[setting] },
];
const defineReview = (reviewState, label, key) => ({
  label,
  keys: [key],
  run: () => reviewCase(reviewState),
});
const scaleBrush = (factor) => updateState({ brushRadius: Math.min(Math.max(state.brushRadius * factor, 1), 80) });

function selectNextUncertainPart() {
  const parts = listParts().filter((part) => part.is_uncertain);
  selectPart(parts[(parts.findIndex((part) => getPartKey(part) === state.selectedKey) + 1) % parts.length]);
}

function resetView() {
  for (const viewport of viewports) viewport.fitView();
  updateState({ windowRange: state.session.image.window_range });
}

function cancelGesture() {
  if (TOOLS[state.tool].removeVertex?.()) TOOLS[state.tool].cancelShape();
  else updateState({ tool: "select", selectedKey: null });
}

let isRemovingVertices = false; // until the next click or other command

/** A series of key presses that removes vertices ends at the first vertex, and never reaches the selected part. */
function deleteVertexOrPart() {
  if (TOOLS[state.tool].removeVertex?.()) isRemovingVertices = true;
  else if (!isRemovingVertices) deleteSelectedPart();
}

/** @param {boolean} isReverted */
function reportRevert(isReverted) {
  if (!isReverted) showNotice("Skipped an edit that another tab or run has replaced.");
}

/** @type {Map<string, Command>} */
const COMMANDS = new Map([
  ["accept", defineReview("accepted", "Accept or confirm, and go to the next case", "A")],
  ["reject", defineReview("rejected", "Reject, and go to the next case", "X")],
  ["unreview", defineReview("", "Withdraw the review", "U")],
  ["next", { label: "Next case", keys: ["N", "ArrowRight"], needsCase: false, run: () => openAdjacentCase(1) }],
  ["previous", { label: "Previous case", keys: ["P", "ArrowLeft"], needsCase: false, run: () => openAdjacentCase(-1) }],
  defineTool("select", "Select and drag", "V"),
  defineTool("landmark", "Set landmarks", "L"),
  defineTool("outline", "Draw an outline", "O"),
  defineTool("scissors", "Draw an edge-snapping outline", "S"),
  defineTool("brush", "Brush", "B"),
  defineTool("eraser", "Eraser", "E"),
  ["shrinkBrush", { label: "Smaller brush", keys: ["["], repeats: true, run: () => scaleBrush(0.8) }],
  ["growBrush", { label: "Larger brush", keys: ["]"], repeats: true, run: () => scaleBrush(1.25) }],
  ["finish", { label: "Close the outline", keys: ["Enter"], run: () => TOOLS[state.tool].finishShape?.() }],
  ["cancel", { label: "Cancel the outline, or deselect", keys: ["Escape"], run: cancelGesture }],
  [
    "delete",
    {
      label: "Delete a vertex or a part",
      keys: ["Delete", "Backspace"],
      run: deleteVertexOrPart,
    },
  ],
  [
    "undo",
    {
      label: "Undo",
      keys: ["Ctrl+Z"],
      run: () => TOOLS[state.tool].removeVertex?.() || reportRevert(state.session.undoEdit()),
    },
  ],
  ["redo", { label: "Redo", keys: ["Ctrl+Shift+Z", "Ctrl+Y"], run: () => reportRevert(state.session.redoEdit()) }],
  [
    "register",
    {
      label: "Register through the pinned landmarks",
      keys: ["R"],
      isActive: () => state.isRegistering,
      run: registerCase,
    },
  ],
  ["uncertain", { label: "Next uncertain part", keys: ["D"], run: selectNextUncertainPart }],
  [
    "previousSlice",
    { label: "Previous slice", keys: ["ArrowUp"], repeats: true, run: () => activeViewport.stepSlice(-1) },
  ],
  ["nextSlice", { label: "Next slice", keys: ["ArrowDown"], repeats: true, run: () => activeViewport.stepSlice(1) }],
  ["zoomIn", { label: "Zoom in", keys: ["+", "="], repeats: true, run: () => activeViewport.zoomView(1.4) }],
  ["zoomOut", { label: "Zoom out", keys: ["-"], repeats: true, run: () => activeViewport.zoomView(1 / 1.4) }],
  ["fit", { label: "Reset the zoom and the window", keys: ["F"], run: resetView }],
  defineToggle("showOverlay", "Show the overlay", "H"),
  defineToggle("showNames", "Show landmark names", "T"),
  defineToggle("isSinglePane", "Single pane", "G"),
  ["help", { label: "Keys", keys: ["?"], needsCase: false, run: () => getElement("help").showModal() }],
]);

const formatKey = (key) => ({ ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" })[key] ?? key;

/** No command runs during a drag, and most need a loaded case. */
function runCommand({ run, needsCase = true }) {
  isRemovingVertices &&= run === deleteVertexOrPart;
  if (!state.dragAnnotation && (state.session || !needsCase)) run();
}

function handleKey(event, commands) {
  if (event.target.matches("input:is([type=text], [type=search], [type=number])") || getElement("help").open) return;
  const isShortcut = (event.ctrlKey || event.metaKey) && !event.altKey;
  const prefix = isShortcut ? `Ctrl+${event.shiftKey ? "Shift+" : ""}` : "";
  const key = prefix + (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  const command = commands.find(({ keys }) => keys.includes(key));
  if (!command || (key === "Enter" && event.target.matches("button")) || (event.altKey && key.startsWith("Arrow")))
    return;
  event.preventDefault();
  if (!event.repeat || command.repeats) runCommand(command);
}

/** @type {(target: Element) => HTMLElement | null} */
const findControl = (target) => target.closest("button, [type=checkbox], [type=range]");

export function startCommands() {
  const commands = [...COMMANDS.values()];
  addEventListener("keydown", (event) => handleKey(event, commands));
  addEventListener("pointerdown", () => (isRemovingVertices = false));
  // A clicked button gives up the focus, so that Space and Enter keep their meaning in the viewer.
  addEventListener("click", ({ target, detail }) => detail && target instanceof Element && findControl(target)?.blur());
  for (const button of findElements("[data-command]")) {
    const command = COMMANDS.get(button.dataset.command);
    const key = formatKey(command.keys[0]);
    button.append(button.textContent ? createElement("kbd", {}, key) : createIcon(button.dataset.command));
    Object.assign(button, { title: `${command.label} (${key})`, onclick: () => runCommand(command) });
    if (command.isActive) watchState(null, () => (button.ariaPressed = command.isActive()));
  }
  const createHelpRow = ({ label, keys }) =>
    createElement(
      "li",
      {},
      createElement("span", {}, label),
      ...keys.map((key) => createElement("kbd", {}, formatKey(key))),
    );
  getElement("help-list").prepend(...commands.map(createHelpRow));
  watchState(["tool", "session"], () => {
    for (const tool of Object.values(TOOLS)) if (tool !== TOOLS[state.tool]) tool.cancelShape?.();
  });
  watchState(["session"], () => TOOLS[state.tool].cancelShape?.());
}
