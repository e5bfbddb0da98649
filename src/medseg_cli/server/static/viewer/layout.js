// Which viewports an image gets: one, three planes for a volume, or an overview and three sections for a long film.
import { getElement } from "../dom.js";
import { state, updateState, watchState } from "../model/state.js";
import { bindPointerEvents } from "./pointer.js";
import { Viewport } from "./viewport.js";

const LONG_FILM_ASPECT_RATIO = 2.6;
const SECTIONS = [
  [0, 0.36],
  [0.32, 0.68],
  [0.64, 1],
];
const VOLUME_PANES = [
  { axis: 0, title: "Axial", edgeLabels: "RA" },
  { axis: 1, title: "Coronal", edgeLabels: "RS" },
  { axis: 2, title: "Sagittal", edgeLabels: "AS" },
];

/** @type {Viewport[]} */
export let viewports = [];
/** @type {Viewport} */
export let activeViewport = null; // the one last under the pointer

/** @returns {[string, object[]]} The name of the layout, and the options of each viewport. */
function chooseLayout({ is_volume, shape, spacing }) {
  const aspectRatio = (shape[1] * spacing[1]) / (shape[2] * spacing[2]);
  if (is_volume) return ["volume", VOLUME_PANES];
  if (aspectRatio > LONG_FILM_ASPECT_RATIO)
    return ["tall", [{}, ...SECTIONS.map(([a, b]) => ({ region: [0, a, 1, b] }))]];
  if (aspectRatio < 1 / LONG_FILM_ASPECT_RATIO)
    return ["wide", [{}, ...SECTIONS.map(([a, b]) => ({ region: [a, 0, b, 1] }))]];
  return ["single", [{}]];
}

export function startViewer() {
  const container = getElement("viewports");
  new ResizeObserver(() => updateState()).observe(container);
  watchState(["session", "isSinglePane"], (session, isSinglePane) => {
    let [layout, panes] = session ? chooseLayout(session.image) : ["single", []];
    if (isSinglePane && panes.length > 1)
      [layout, panes] = ["single", [panes[layout === "volume" ? (activeViewport?.axis ?? 0) : 0]]];
    viewports = panes.map((pane) => new Viewport(session.image, pane));
    activeViewport = viewports[0] ?? activeViewport;
    for (const viewport of viewports) {
      bindPointerEvents(viewport);
      viewport.element.onpointerenter = () => (activeViewport = viewport);
    }
    Object.assign(container.dataset, { layout, case: session?.caseId ?? "" });
    container.replaceChildren(...viewports.map((viewport) => viewport.element));
  });
  watchState(null, () => {
    container.dataset.tool = state.tool;
    for (const viewport of viewports) viewport.drawLayers();
  });
}
