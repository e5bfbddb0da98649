// Opening, prefetching and reviewing cases, and keeping them in step with the server.
import { fetchJson, sendRequest } from "../api.js";
import { showNotice } from "../dom.js";
import { Plane } from "../geometry/plane.js";
import { ImagePixels } from "../viewer/image_pixels.js";
import { getOutlinePath } from "../viewer/overlay.js";
import { adoptCatalog } from "./catalog.js";
import { hasPendingEdits, saveEvents, waitUntilSaved } from "./save_queue.js";
import { CaseSession } from "./session.js";
import { state, updateState } from "./state.js";
import { CASE_FILTERS } from "./summary.js";

const PIXEL_CACHE_BYTES = 256 * 2 ** 20;
const PREFETCH_COUNT = 2;

/** @type {Map<string, CaseSession>} */
const sessions = new Map(); // by case id; edited ones are kept, so that undo survives navigation
const loadingCases = new Map(); // promises of { session, pixels } by case id, least recently used first

/** The cases that pass the filter and the search. The open case always passes the filter. */
export function listVisibleCases() {
  const matchesFilter = (summary) => summary.id === state.caseId || CASE_FILTERS[state.caseFilter](summary);
  const searchText = state.caseSearch.toLowerCase();
  return state.cases.filter((summary) => matchesFilter(summary) && summary.id.toLowerCase().includes(searchText));
}

function getAdjacentCaseId(offset) {
  const cases = listVisibleCases();
  return cases[cases.findIndex((summary) => summary.id === state.caseId) + offset]?.id;
}

/** Fetch the case into its session. The undo history survives, unless the image was replaced. */
async function fetchSession(caseId) {
  const adoptDocument = sessions.get(caseId)?.startRefresh();
  const caseDocument = await fetchJson("case", { caseId });
  if (sessions.get(caseId)?.image.digest === caseDocument.image.digest) adoptDocument?.(caseDocument);
  else sessions.set(caseId, new CaseSession(caseId, caseDocument));
  return sessions.get(caseId);
}

async function fetchCase(caseId) {
  const session = await fetchSession(caseId);
  const buffer = await (await sendRequest("pixels", { caseId })).arrayBuffer();
  return { session, pixels: new ImagePixels(buffer, session.image) };
}

function loadCase(caseId) {
  const promise = loadingCases.get(caseId) ?? fetchCase(caseId);
  loadingCases.delete(caseId);
  loadingCases.set(caseId, promise);
  promise.catch(() => loadingCases.delete(caseId));
  return promise;
}

/** Fill the outline cache, one structure per task so that the open case stays responsive. */
async function prepareOutlines({ session: { annotation, image } }) {
  for (const { runs } of annotation.values()) {
    if (runs) getOutlinePath(runs, new Plane(image.shape, 0, image.cursor[0]));
    await new Promise((resolve) => setTimeout(resolve));
  }
}

async function prefetchCases(byteCount) {
  const capacity = Math.min(Math.max(Math.floor(PIXEL_CACHE_BYTES / byteCount), 2), 8);
  const { caseId } = state;
  for (let offset = 1; offset <= Math.min(PREFETCH_COUNT, capacity - 1) && caseId === state.caseId; offset++) {
    const nextId = getAdjacentCaseId(offset);
    if (nextId !== undefined) await loadCase(nextId).then(prepareOutlines, () => {}); // opening it reports errors
  }
  for (const staleId of [...loadingCases.keys()].slice(0, -capacity)) {
    loadingCases.delete(staleId);
    if (!sessions.get(staleId)?.hasHistory && !hasPendingEdits(staleId)) sessions.delete(staleId);
  }
}

export async function openCase(caseId) {
  if (caseId === undefined) return;
  const wasCached = sessions.has(caseId);
  if (caseId !== state.caseId) updateState({ selectedKey: null });
  updateState({ caseId, loadError: "", session: null, annotation: new Map(), dragAnnotation: null, measurements: [] });
  history.replaceState(null, "", `#${encodeURIComponent(caseId)}`);
  const { session, pixels, error } = await loadCase(caseId).catch((error) => ({ error }));
  if (caseId !== state.caseId) return;
  if (error) return updateState({ loadError: error.message });
  const { annotation, image } = session;
  updateState({ session, pixels, annotation, cursor: image.cursor, windowRange: image.window_range });
  await Promise.all([wasCached && revalidateCase(session), prefetchCases(pixels.byteCount)]);
}

export const openAdjacentCase = (offset) => openCase(getAdjacentCaseId(offset));

/** Adopt the server's version of the case. @param {CaseSession} session */
async function revalidateCase(session) {
  const { caseId } = session;
  if ((await fetchSession(caseId)) === session) return;
  loadingCases.delete(caseId);
  if (caseId === state.caseId) await openCase(caseId);
}

/**
 * Follow a rename that the server has made. Every case is fetched again before its next edit.
 * @param {import("./session.js").Rename} rename
 */
export async function adoptRename(rename) {
  for (const session of sessions.values()) session.pendingRenames.push(rename);
  loadingCases.clear();
  await (state.session ? refreshOpenCase() : openCase(state.caseId).then(refreshOpenCase));
}

/** The case comes first: with its old revision, a name that the catalog has released would still mean the old part. */
async function refreshOpenCase() {
  await waitUntilSaved();
  if (state.session) await revalidateCase(state.session);
  adoptCatalog((await fetchJson("workspace")).catalog);
}

/** Reload the cases and the catalog. The list keeps its order unless `shouldSort`, so that "next" is predictable. */
export async function refreshCases(shouldSort) {
  await waitUntilSaved();
  const cases = await fetchJson("cases");
  const ranks = new Map(shouldSort ? [] : state.cases.map((summary, index) => [summary.id, index]));
  const getRank = (summary) => ranks.get(summary.id) ?? ranks.size;
  updateState({ cases: cases.toSorted((a, b) => getRank(a) - getRank(b)) });
  await refreshOpenCase();
}

export function reviewCase(reviewState) {
  state.session.saveReviewState(reviewState);
  if (reviewState) openAdjacentCase(1);
}

saveEvents.addEventListener("saved", (event) => {
  const { edit, response } = /** @type {CustomEvent} */ (event).detail;
  const { caseId } = edit;
  const session = sessions.get(caseId);
  updateState({ cases: state.cases.map((other) => (other.id === caseId ? response.summary : other)) });
  adoptCatalog(response.catalog);
  const hasOtherChanges = session ? session.handleSavedEdit(edit, response) : response.merge;
  if (hasOtherChanges) showNotice(`${caseId} had changed in another tab or run. Your edit was applied on top.`);
  if (session?.isOutdated && !hasPendingEdits(caseId)) revalidateCase(session);
});

saveEvents.addEventListener("refused", (event) => {
  const { edit, error } = /** @type {CustomEvent} */ (event).detail;
  showNotice(error.message);
  if (sessions.has(edit.caseId)) revalidateCase(sessions.get(edit.caseId));
});
