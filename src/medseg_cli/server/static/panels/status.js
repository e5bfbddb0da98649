// The header, the display controls and the status bar.
import { findElements, getElement } from "../dom.js";
import { state, updateState, watchState } from "../model/state.js";
import { getDisplayStatus } from "../model/summary.js";
import { TOOLS } from "../tools/index.js";

const formatNumber = (value) => Number(value.toPrecision(6));

function showCaseHeader() {
  const summary = state.cases.find(({ id }) => id === state.caseId);
  if (!summary) return;
  const status = getDisplayStatus(summary);
  const message = state.session?.readOnlyReason || summary.message;
  getElement("case-name").textContent = summary.id;
  Object.assign(getElement("case-status"), { textContent: status }).dataset.status = status;
  Object.assign(getElement("case-message"), { textContent: message, title: message });
  getElement("draft-banner").hidden = status !== "draft";
  getElement("placeholder").textContent = state.session ? "" : state.loadError || "Loading…";
}

function showSaveStatus(saveError, pendingEditCount, hasUnstoredEdits) {
  const element = getElement("save-status");
  element.dataset.status = saveError ? "failed" : pendingEditCount ? "pending" : "ok";
  const storageText = hasUnstoredEdits
    ? "keep this tab open, because the browser could not store the edits"
    : "this browser keeps the edits";
  if (saveError) element.textContent = `Not saved: ${saveError}. Retrying; ${storageText}.`;
  else element.textContent = pendingEditCount ? "Saving…" : "Saved";
}

/** Keep each input that has `data-setting` in step with that key of the state. */
function bindSettings() {
  for (const input of findElements("[data-setting]")) {
    const property = input.type === "checkbox" ? "checked" : "valueAsNumber";
    input.oninput = () => updateState({ [input.dataset.setting]: input[property] });
    watchState([input.dataset.setting], (value) => (input[property] = value));
  }
}

function bindWindowInputs() {
  const [level, width] = ["window-level", "window-width"].map(getElement);
  level.onchange = width.onchange = () => {
    const windowRange = [-0.5, 0.5].map((side) => level.valueAsNumber + side * width.valueAsNumber);
    if (windowRange[0] < windowRange[1]) updateState({ windowRange });
  };
  level.onkeydown = width.onkeydown = ({ key, target }) => key === "Enter" && target.blur();
  watchState(["windowRange"], ([low, high]) => {
    if (document.activeElement !== level) level.value = formatNumber((low + high) / 2);
    if (document.activeElement !== width) width.value = formatNumber(high - low);
  });
}

export function startStatusPanels() {
  bindSettings();
  bindWindowInputs();
  watchState(["cases", "caseId", "session", "loadError"], showCaseHeader);
  watchState(["saveError", "pendingEditCount", "hasUnstoredEdits"], showSaveStatus);
  watchState(["tool", "isRegistering", "session"], (tool, isRegistering, session) => {
    getElement("hint").textContent = isRegistering ? "Registering…" : TOOLS[tool].hint;
    Object.assign(document.body.dataset, { tool, isVolume: Boolean(session?.image.is_volume) });
  });
}
