// The values of the `--define` measurements. They follow landmarks during a drag, and structures once saved.
import { coalesceCalls, fetchJson } from "../api.js";
import { createElement, getElement } from "../dom.js";
import { state, updateState, watchState } from "../model/state.js";

const fetchMeasurements = coalesceCalls(async () => {
  const { session } = state;
  if (!session) return;
  const landmarks = [...(state.dragAnnotation ?? state.annotation).values()].filter((part) => part.kind === "landmark");
  const measurements = await fetchJson("measurements", { caseId: session.caseId, body: { landmarks } });
  if (session === state.session) updateState({ measurements });
});

function createRow({ name, text, reason }) {
  return createElement(
    "li",
    { title: reason, onpointerenter: () => updateState({ highlightedMeasurement: name }) },
    createElement("span", {}, name),
    createElement("output", {}, text || "–"),
  );
}

export function startMeasurements() {
  const list = getElement("measurement-list");
  getElement("measurements").hidden = false;
  list.onpointerleave = () => updateState({ highlightedMeasurement: null });
  watchState(["annotation", "dragAnnotation", "pendingEditCount"], fetchMeasurements);
  watchState(["measurements"], (measurements) => list.replaceChildren(...measurements.map(createRow)));
}
