// The lists of structures and landmarks: select, create, rename, colour, hide, pin and delete.
import { createElement, createIcon, findElements, getElement, showNotice } from "../dom.js";
import { editPart, getEmptyGeometry, getPartKey, isPinned, isPresent } from "../model/annotation.js";
import { addPart, findPart, isDraft, listParts, postCatalogChange } from "../model/catalog.js";
import { renamePart } from "../model/renaming.js";
import { state, updateState, watchState } from "../model/state.js";
import { viewports } from "../viewer/layout.js";

const PART_KINDS = /** @type {const} */ (["structure", "landmark"]);

/** A landmark's point, or the centre of a structure's middle run. */
function getRepresentativePoint({ point, runs }) {
  const [, height, width] = state.session.image.shape;
  if (!runs) return point;
  const runIndex = 2 * Math.floor(runs.length / 4);
  const flatIndex = Math.floor((runs[runIndex] + runs[runIndex + 1]) / 2);
  return [Math.floor(flatIndex / width / height), Math.floor(flatIndex / width) % height, flatIndex % width];
}

export function selectPart(part) {
  if (!part) return;
  updateState({ selectedKey: getPartKey(part) });
  if (!isPresent(part)) return activateDrawingTool(part.kind);
  const point = getRepresentativePoint(part);
  const { shape } = state.session.image;
  updateState({ cursor: point.map((value, axis) => Math.min(Math.max(Math.round(value), 0), shape[axis] - 1)) });
  for (const viewport of viewports) viewport.revealPoint(point);
}

function activateDrawingTool(kind) {
  if (kind === "landmark") updateState({ tool: "landmark" });
  else if (["select", "landmark", "eraser"].includes(state.tool)) updateState({ tool: "outline" });
}

/** Clear the selected part in this case. If it is empty already, remove its name from the catalog. */
export function deleteSelectedPart() {
  const part = findPart(state.selectedKey);
  if (!part) return;
  const { kind, name } = part;
  if (!isPresent(part)) return postCatalogChange("remove", { kind, name });
  state.session.commitAnnotation(editPart(state.annotation, part, getEmptyGeometry(kind)));
  showNotice(`Cleared ${name} in this case. Ctrl+Z restores it.`);
}

/** A text field that passes its value to `onSubmit` on Enter or blur. Escape cancels. */
function createNameInput(value, onSubmit) {
  const input = createElement("input", { type: "text", value, placeholder: "Name", ariaLabel: "Name", maxLength: 100 });
  input.onkeydown = ({ key }) => {
    if (key === "Escape") input.value = value;
    if (key === "Escape" || key === "Enter") input.blur();
  };
  input.onblur = () => {
    const name = input.value.normalize().trim().replace(/\s+/g, " ");
    if (name && name !== value) onSubmit(name);
    requestAnimationFrame(renderLists);
  };
  queueMicrotask(() => {
    input.select();
    input.focus();
  });
  return input;
}

function startRename({ kind, name }, label) {
  label.replaceWith(createNameInput(name, (newName) => renamePart({ kind, name, new_name: newName })));
}

/** @param {import("../model/annotation.js").Part} part */
function describeState(part) {
  if (part.has_conflict) return "conflict";
  if (part.is_pinned) return "";
  const flag = part.is_truncated ? "truncated" : isDraft(part) ? "draft" : "";
  return `${flag} ${part.confidence?.toFixed(2) ?? ""}`.trim();
}

function createToggle(icon, title, isPressed, onclick) {
  return createElement(
    "button",
    { className: icon, title, ariaPressed: Boolean(isPressed), onclick },
    createIcon(icon),
  );
}

function createRow(part) {
  const { kind, name, color, is_uncertain } = part;
  const key = getPartKey(part);
  const label = createElement("span", { title: name, onclick: () => selectPart(findPart(key)) }, name);
  if (state.workspace.mode === "annotate") label.ondblclick = () => startRename(part, label);
  const toggleHidden = () => updateState({ hiddenKeys: state.hiddenKeys.symmetricDifference(new Set([key])) });
  const saveColor = (event) => postCatalogChange("set", { kind, name, color: event.target.value });
  return createElement(
    "li",
    { role: "option", dataset: { key, isPresent: isPresent(part), isUncertain: Boolean(is_uncertain) } },
    createElement("input", { type: "color", value: color, title: "Colour", onchange: saveColor }),
    label,
    createElement("output", { title: "State and confidence" }, describeState(part)),
    createToggle("pin", "Pinned: re-registration keeps it", isPinned(part), () => state.session.togglePin(part)),
    createToggle("hide", "Hide", state.hiddenKeys.has(key), toggleHidden),
  );
}

function renderLists() {
  if (document.activeElement.matches(".parts input[type=text]")) return;
  for (const kind of PART_KINDS) {
    const parts = state.session ? listParts().filter((part) => part.kind === kind) : [];
    getElement(`${kind}-list`).replaceChildren(...parts.map(createRow));
    getElement(`${kind}-count`).textContent = parts.length ? `${parts.filter(isPresent).length} / ${parts.length}` : "";
  }
  highlightSelection();
}

function highlightSelection() {
  for (const row of findElements(".parts li")) row.ariaSelected = row.dataset.key === state.selectedKey;
}

export function startPartList() {
  for (const kind of PART_KINDS) {
    getElement(`add-${kind}`).onclick = () => {
      const input = createNameInput("", (name) => selectPart(addPart(kind, name)));
      getElement(`${kind}-list`).append(createElement("li", {}, input));
    };
  }
  watchState(["annotation", "catalog", "hiddenKeys"], renderLists);
  watchState(["selectedKey"], () => {
    highlightSelection();
    document.querySelector(".parts [aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  });
}
