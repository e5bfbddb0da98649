import assert from "node:assert/strict";
import { afterEach, beforeEach, mock, test } from "node:test";
import {
  enqueueEdit,
  hasPendingEdits,
  RETRY_INTERVAL_MS,
  saveEvents,
  startSaveQueue,
  waitUntilSaved,
} from "../../src/medseg_cli/server/static/model/save_queue.js";
import { state } from "../../src/medseg_cli/server/static/model/state.js";
import { flushPromises, mockServer, mockStorage } from "./fixtures.js";

let server;
let storage;
let pageEvents;

const createEdit = (name, fields = {}) => ({
  caseId: "a",
  image_digest: "digest",
  revision: "r0",
  changes: [{ kind: /** @type {const} */ ("landmark"), name, point: [0, 0, 0] }],
  ...fields,
});
const listNames = (edits) => edits.flatMap((edit) => edit.changes.map((change) => change.name));
const listStoredNames = () => listNames(Object.values(storage).flatMap((item) => JSON.parse(item)));

function stopServer() {
  server.respond = () => {
    throw new TypeError("offline");
  };
}

/** Let the next retry succeed, and record only the requests from then on. */
async function restartServer() {
  await flushPromises();
  Object.assign(server, { bodies: [], respond: () => ({ revision: "r1" }) });
  mock.timers.tick(RETRY_INTERVAL_MS);
  await waitUntilSaved();
}

beforeEach((context) => {
  state.workspace = { mode: "annotate", key: "workspace" };
  [server, storage, pageEvents] = [mockServer(context), mockStorage(), new EventTarget()];
  globalThis.addEventListener = pageEvents.addEventListener.bind(pageEvents);
  mock.timers.enable({ apis: ["setTimeout"] });
});
afterEach(() => mock.timers.reset());

test("edits are sent in order, each with the revision that its case's previous edit returned", async () => {
  for (const edit of [createEdit("1"), createEdit("2", { caseId: "b" }), createEdit("3")]) enqueueEdit(edit);
  assert.equal(state.pendingEditCount, 3);
  await waitUntilSaved();
  assert.deepEqual(listNames(server.bodies), ["1", "2", "3"]);
  assert.deepEqual(
    server.bodies.map((body) => body.revision),
    ["r0", "r0", "r1"],
  );
  assert.equal(state.pendingEditCount, 0);
});

test("edits after a merge keep their stale revision", async () => {
  server.respond = () => ({ revision: "r9", merge: { previous_parts: [], parts: [] } });
  for (const name of "12") enqueueEdit(createEdit(name));
  await waitUntilSaved();
  assert.equal(server.bodies[1].revision, "r0");
});

test("a refused edit is reported and dropped, and the next is sent", async () => {
  server.respond = () => (server.bodies.length === 1 ? { status: 400, message: "invalid runs" } : { revision: "r1" });
  const onRefused = mock.fn();
  saveEvents.addEventListener("refused", onRefused, { once: true });
  for (const name of "12") enqueueEdit(createEdit(name));
  await waitUntilSaved();
  assert.equal(onRefused.mock.calls[0].arguments[0].detail.error.message, "invalid runs");
  assert.deepEqual(listNames(server.bodies), ["1", "2"]);
});

test("after status 500, edits are stored until a retry saves them", async () => {
  server.respond = () => ({ status: 500, message: "disk full" });
  for (const name of "12") enqueueEdit(createEdit(name));
  await flushPromises();
  assert.deepEqual([state.saveError, state.hasUnstoredEdits, listStoredNames()], ["disk full", false, ["1", "2"]]);
  await restartServer();
  assert.deepEqual([state.saveError, listNames(server.bodies), listStoredNames()], ["", ["1", "2"], []]);
});

test("an edit that exceeds the quota is reported and saved, and no later edit is stored without it", async () => {
  storage = mockStorage(1000);
  stopServer();
  const names = ["1", "2".repeat(1000), "3"];
  for (const name of names) enqueueEdit(createEdit(name));
  await flushPromises();
  assert.deepEqual([state.hasUnstoredEdits, listStoredNames()], [true, ["1"]]);
  await restartServer();
  assert.deepEqual([state.hasUnstoredEdits, listNames(server.bodies)], [false, names]);
});

test("edits are saved when access to localStorage throws", async () => {
  Object.defineProperty(globalThis, "localStorage", {
    get() {
      throw new DOMException("access denied", "SecurityError");
    },
  });
  startSaveQueue();
  stopServer();
  enqueueEdit(createEdit("1"));
  await flushPromises();
  assert.equal(state.hasUnstoredEdits, true);
  await restartServer();
  assert.deepEqual(listNames(server.bodies), ["1"]);
});

test("an edit that another page has saved is not stored again", async () => {
  stopServer();
  enqueueEdit(createEdit("1"));
  await flushPromises();
  storage.removeItem(Object.keys(storage)[0]);
  enqueueEdit(createEdit("2"));
  assert.deepEqual(listStoredNames(), ["2"]);
  await restartServer();
});

test("a new page resumes the stored edits of its workspace in order, and skips a corrupt item", async () => {
  storage.setItem("medseg:workspace:2", JSON.stringify([createEdit("3")]));
  storage.setItem("medseg:workspace:1", JSON.stringify([createEdit("1"), createEdit("2")]));
  storage.setItem("medseg:workspace:0", "{");
  storage.setItem("medseg:other:1", JSON.stringify([createEdit("other")]));
  startSaveQueue();
  assert.equal(hasPendingEdits("a"), true);
  await waitUntilSaved();
  assert.deepEqual(listNames(server.bodies), ["1", "2", "3"]);
  assert.deepEqual(Object.keys(storage), ["medseg:workspace:0", "medseg:other:1"]);
});

test("a closing page sends one request per case, which a review ends", async () => {
  startSaveQueue();
  stopServer();
  enqueueEdit(createEdit("1"));
  enqueueEdit(createEdit("2", { caseId: "b" }));
  enqueueEdit(createEdit("3", { review_state: "accepted" }));
  enqueueEdit(createEdit("4"));
  server.respond = () => ({});
  pageEvents.dispatchEvent(new Event("pagehide"));
  assert.deepEqual(
    server.bodies.slice(1).map((body) => [listNames([body]), body.review_state]),
    [
      [["1", "3"], "accepted"],
      [["4"], undefined],
      [["2"], undefined],
    ],
  );
  await restartServer();
});
