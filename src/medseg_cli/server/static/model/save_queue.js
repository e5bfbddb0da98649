// Sends edits to the server in order, one request each so that each is a revision, and retries while that fails.
/** @import { Change, Part } from "./annotation.js" */
import { coalesceCalls, fetchJson } from "../api.js";
import { readStoredEdits, removeStoredEdit, storeEdit } from "./edit_storage.js";
import { state, updateState } from "./state.js";

/**
 * @typedef {object} Edit
 * @property {string} caseId
 * @property {string} image_digest
 * @property {string} revision
 * @property {Change[]} changes
 * @property {"" | "accepted" | "rejected"} [review_state]
 *
 * @typedef {{previous_parts: Part[], parts: Part[]}} Merge
 */

export const RETRY_INTERVAL_MS = 1500;
const REFUSAL_STATUSES = [400, 404, 409, 413, 422];

/** @type {Edit[]} */
const pendingEdits = [];
/** @type {(() => void)[]} */
const idleResolvers = [];

/** Emits "saved" with the detail `{ edit, response }`, and "refused" with `{ edit, error }`. */
export const saveEvents = new EventTarget();
/** @param {string} caseId */
export const hasPendingEdits = (caseId) => pendingEdits.some((edit) => edit.caseId === caseId);

export async function waitUntilSaved() {
  if (pendingEdits.length) await new Promise((resolve) => idleResolvers.push(() => resolve(null)));
}

/** @param {Edit} edit */
export function enqueueEdit(edit) {
  pendingEdits.push(edit);
  publishQueue(state.saveError);
  sendPendingEdits();
}

/** @param {string} saveError */
function publishQueue(saveError) {
  // `every` stops at the first failure: an edit is a difference, and is invalid without its predecessors.
  const hasUnstoredEdits = Boolean(saveError) && !pendingEdits.every(storeEdit);
  updateState({ saveError, hasUnstoredEdits, pendingEditCount: pendingEdits.length });
}

const sendPendingEdits = coalesceCalls(async () => {
  while (pendingEdits.length) {
    const [edit] = pendingEdits;
    const response = await fetchJson("edits", { caseId: edit.caseId, body: edit }).catch((error) => ({ error }));
    const { error } = response;
    if (error && !REFUSAL_STATUSES.includes(error.status)) {
      publishQueue(error.status ? error.message : "the server does not respond");
      await new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
      continue;
    }
    removeStoredEdit(pendingEdits.shift());
    // After a merge, later edits keep their stale revision, so that the last response brings the merged case.
    for (const next of error || response.merge ? [] : pendingEdits) {
      if (next.caseId === edit.caseId && next.revision === edit.revision) next.revision = response.revision;
    }
    publishQueue("");
    saveEvents.dispatchEvent(new CustomEvent(error ? "refused" : "saved", { detail: { edit, response, error } }));
  }
  for (const resolve of idleResolvers.splice(0)) resolve();
});

/** A closing page cannot order its requests, so it sends one per case. A review ends a request. */
function flushPendingEdits() {
  for (const [caseId, edits] of Map.groupBy(pendingEdits, (edit) => edit.caseId)) {
    while (edits.length) {
      const batch = edits.splice(0, edits.findIndex((edit) => edit.review_state !== undefined) + 1 || edits.length);
      const body = { ...batch.at(-1), revision: batch[0].revision, changes: batch.flatMap((edit) => edit.changes) };
      fetchJson("edits", { caseId, body, keepalive: true });
    }
  }
}

/** Resume the edits that an earlier page could not save, and flush this page's when it closes. */
export function startSaveQueue() {
  for (const edit of readStoredEdits()) enqueueEdit(edit);
  addEventListener("beforeunload", (event) => pendingEdits.length && event.preventDefault());
  addEventListener("pagehide", flushPendingEdits);
}
