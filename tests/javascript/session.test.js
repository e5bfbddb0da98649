import assert from "node:assert/strict";
import { afterEach, beforeEach, test } from "node:test";
import { editPart, indexParts, isPinned, paintStructure } from "../../src/medseg_cli/server/static/model/annotation.js";
import { saveEvents, waitUntilSaved } from "../../src/medseg_cli/server/static/model/save_queue.js";
import { CaseSession } from "../../src/medseg_cli/server/static/model/session.js";
import { state } from "../../src/medseg_cli/server/static/model/state.js";
import { createLandmark, createStructure, mockServer } from "./fixtures.js";

const PREDICTED = { confidence: 0.4, is_uncertain: true, is_truncated: true };
const PREDICTED_DRAFT = { confidence: 0.4, is_truncated: true };

let server;
/** @type {CaseSession} */
let session;

/** @returns {any} */
const createDocument = (parts, revision = "r0") => ({ image: { digest: "digest" }, revision, parts });
const openSession = (...parts) => (session = new CaseSession("a", createDocument(parts)));
const getGeometries = () =>
  Object.fromEntries(session.annotation.values().map((part) => [part.name, part.runs ?? part.point?.[2]]));
const moveLandmark = (name, x) =>
  session.commitAnnotation(editPart(session.annotation, { kind: "landmark", name }, { point: [0, 0, x] }));
const paintRuns = (name, stroke) =>
  session.commitAnnotation(paintStructure(session.annotation, createStructure(name, []), stroke, false));

async function refreshSession(...parts) {
  await waitUntilSaved();
  session.startRefresh()(createDocument(parts, "refreshed"));
}

async function getLastChanges() {
  await waitUntilSaved();
  return server.bodies.at(-1).changes;
}

saveEvents.addEventListener("saved", (event) => {
  const { edit, response } = /** @type {CustomEvent} */ (event).detail;
  session.handleSavedEdit(edit, response);
});
beforeEach((context) => {
  state.workspace = { mode: "annotate", key: "workspace" };
  server = mockServer(context);
});
afterEach(waitUntilSaved);

test("undo and redo send differences, and a new edit clears the redo stack", async () => {
  openSession(createStructure("bone", [0, 10]));
  paintRuns("bone", { added: [5, 20] });
  session.undoEdit();
  assert.deepEqual(await getLastChanges(), [{ kind: "structure", name: "bone", added: [], removed: [10, 20] }]);
  session.redoEdit();
  assert.deepEqual(getGeometries(), { bone: [0, 20] });
  session.undoEdit();
  moveLandmark("tip", 1);
  session.redoEdit();
  assert.deepEqual(getGeometries(), { bone: [0, 10], tip: 1 });
});

test("an undone click removes its part", async () => {
  openSession();
  moveLandmark("L01", 1);
  session.undoEdit();
  assert.equal(session.annotation.size, 0);
  assert.deepEqual(await getLastChanges(), [{ kind: "landmark", name: "L01", point: null }]);
});

test("a stroke that changes no pixel leaves no part and no step", () => {
  openSession();
  paintRuns("structure 1", { removed: [0, 5] });
  assert.deepEqual([session.annotation.size, session.hasHistory, server.bodies], [0, false, []]);
});

test("a prediction, a trimmed neighbour and an undo to a prediction are sent as drafts", async () => {
  const getDrafts = async () => (await getLastChanges()).map((change) => change.draft);
  openSession();
  session.commitAnnotation(indexParts([createStructure("a", [0, 10], PREDICTED), createStructure("b", [10, 20], {})]));
  assert.deepEqual(await getDrafts(), [PREDICTED_DRAFT, { confidence: null, is_truncated: false }]);
  paintRuns("b", { added: [8, 10] });
  assert.deepEqual(await getDrafts(), [PREDICTED_DRAFT, undefined]);
  paintRuns("a", { removed: [0, 1] });
  assert.deepEqual(await getDrafts(), [undefined]);
  assert.equal(session.annotation.get("structure:a").is_truncated, undefined);
  session.undoEdit();
  assert.deepEqual(await getDrafts(), [PREDICTED_DRAFT]);
});

test("a released pin survives a refresh, and does not turn an edited part into a draft", async () => {
  openSession(createStructure("a", [0, 10]));
  session.togglePin(session.annotation.get("structure:a"));
  await refreshSession(createStructure("a", [0, 10]));
  assert.equal(isPinned(session.annotation.get("structure:a")), false);
  paintRuns("b", { added: [8, 12] });
  assert.deepEqual(
    (await getLastChanges()).map((change) => change.draft),
    [undefined, undefined],
  );
});

test("undo restores a cleared structure that the server no longer lists", async () => {
  openSession(createStructure("bone", [0, 10]));
  paintRuns("bone", { removed: [0, 10] });
  await refreshSession();
  session.undoEdit();
  assert.deepEqual(await getLastChanges(), [{ kind: "structure", name: "bone", added: [0, 10], removed: [] }]);
});

test("undo keeps the parts and pixels that another tab added", async () => {
  openSession(createStructure("bone", [0, 10]));
  paintRuns("bone", { added: [10, 20] });
  await refreshSession(createStructure("bone", [0, 20, 30, 40]), createLandmark("tip", 7));
  session.undoEdit();
  assert.deepEqual(getGeometries(), { bone: [0, 10, 30, 40], tip: 7 });
  session.redoEdit();
  assert.deepEqual(getGeometries(), { bone: [0, 20, 30, 40], tip: 7 });
});

test("undo skips a landmark or a prediction that was replaced since", async () => {
  openSession();
  session.commitAnnotation(indexParts([createStructure("bone", [0, 10], PREDICTED)]));
  moveLandmark("tip", 1);
  await refreshSession(createStructure("bone", [2, 12], PREDICTED), createLandmark("tip", 7));
  assert.deepEqual([session.undoEdit(), session.undoEdit()], [false, false]);
  assert.deepEqual(getGeometries(), { bone: [2, 12], tip: 7 });
});

test("undo of a merged edit restores the other tab's version, and older steps remain", async () => {
  openSession(createLandmark("tip", 1));
  moveLandmark("base", 5);
  await waitUntilSaved();
  const [previous_parts, parts] = [2, 3].map((x) => [createLandmark("tip", x), createLandmark("base", 5)]);
  server.respond = (body) => ({ revision: "merged", merge: body.revision === "r1" && { previous_parts, parts } });
  moveLandmark("tip", 3);
  await waitUntilSaved();
  session.undoEdit();
  session.undoEdit();
  assert.deepEqual(getGeometries(), { tip: 2 });
});

test("an edit that was applied twice, after a lost response, can be undone", async () => {
  openSession(createStructure("bone", [0, 10]));
  server.respond = () => ({ revision: "r1", merge: { previous_parts: [], parts: [] } });
  paintRuns("bone", { removed: [0, 10] });
  await waitUntilSaved();
  session.undoEdit();
  assert.deepEqual(getGeometries(), { bone: [0, 10] });
});

test("a rename takes effect in both stacks together with the new revision", async () => {
  openSession();
  for (const x of [1, 2, 3]) moveLandmark("L01", x);
  session.pendingRenames.push({ kind: "landmark", name: "L01", new_name: "tip" });
  session.undoEdit();
  assert.equal((await getLastChanges())[0].name, "L01");
  await refreshSession(createLandmark("tip", 2));
  session.redoEdit();
  assert.deepEqual(await getLastChanges(), [{ kind: "landmark", name: "tip", point: [0, 0, 3] }]);
  assert.equal(server.bodies.at(-1).revision, "refreshed");
  session.undoEdit();
  session.undoEdit();
  assert.deepEqual(getGeometries(), { tip: 1 });
});

test("undo follows a rename that was not announced", async () => {
  openSession(createLandmark("L01", 1));
  moveLandmark("L01", 2);
  await refreshSession(createLandmark("base", 9), createLandmark("tip", 2));
  session.undoEdit();
  assert.deepEqual(getGeometries(), { base: 9, tip: 1 });
});

test("a deleted structure is restored separately when another has taken its name", async () => {
  openSession(createStructure("a", [0, 10]), createStructure("b", [20, 30]));
  paintRuns("b", { removed: [20, 30] });
  session.pendingRenames.push({ kind: "structure", name: "a", new_name: "b" });
  await refreshSession(createStructure("b", [0, 10]));
  session.undoEdit();
  assert.deepEqual(getGeometries(), { b: [0, 10], "b (old)": [20, 30] });
});

test("a review outdates the session, and keeps its history", async () => {
  openSession(createLandmark("tip", 1, PREDICTED));
  moveLandmark("tip", 2);
  session.saveReviewState("accepted");
  await waitUntilSaved();
  assert.equal(session.isOutdated, true);
  await refreshSession(createLandmark("tip", 2));
  session.undoEdit();
  assert.deepEqual([session.isOutdated, getGeometries()], [false, { tip: 1 }]);
});

test("a fetch that started before an edit is not adopted", async () => {
  openSession(createLandmark("tip", 1));
  const adoptDocument = session.startRefresh();
  moveLandmark("tip", 2);
  await waitUntilSaved();
  adoptDocument(createDocument([createLandmark("tip", 1)]));
  assert.deepEqual([session.isOutdated, getGeometries()], [true, { tip: 2 }]);
});
