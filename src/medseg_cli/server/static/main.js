import { fetchJson } from "./api.js";
import { startCommands } from "./commands.js";
import { getElement, showNotice } from "./dom.js";
import { indexParts } from "./model/annotation.js";
import { openCase, refreshCases } from "./model/cases.js";
import { startRenameChannel } from "./model/renaming.js";
import { startSaveQueue } from "./model/save_queue.js";
import { state, updateState } from "./model/state.js";
import { startCaseList } from "./panels/case_list.js";
import { startMeasurements } from "./panels/measurements.js";
import { startPartList } from "./panels/part_list.js";
import { startStatusPanels } from "./panels/status.js";
import { startUpdateButton } from "./panels/update.js";
import { startViewer } from "./viewer/layout.js";

addEventListener("unhandledrejection", (event) => showNotice(event.reason.message));
addEventListener("error", (event) => event.error && showNotice(event.error.message));

const workspace = await fetchJson("workspace");
updateState({ workspace, catalog: indexParts(workspace.catalog) });
document.title = `${workspace.title} · medseg ${workspace.mode}`;
document.body.dataset.mode = workspace.mode;
getElement("workspace-title").textContent = workspace.title;

startSaveQueue();
startRenameChannel();
startViewer();
startCommands();
startCaseList();
startPartList();
startStatusPanels();
if (workspace.has_measurements) startMeasurements();
if (workspace.mode === "review") startUpdateButton();

await refreshCases(true);
addEventListener("focus", () => refreshCases(false));
const requestedId = decodeURIComponent(location.hash.slice(1));
await openCase((state.cases.find(({ id }) => id === requestedId) ?? state.cases[0])?.id);
// Structures overlap in a projection, but a voxel usually belongs to one.
updateState({ allowOverlap: !state.session?.image.is_volume });
