import { setImmediate } from "node:timers/promises";

/** @import { Part } from "../../src/medseg_cli/server/static/model/annotation.js" */

/** @type {(name: string, runs: number[], fields?: Partial<Part>) => Part} */
export const createStructure = (name, runs, fields = { is_pinned: true }) => ({
  kind: "structure",
  name,
  runs,
  ...fields,
});

/** @type {(name: string, x: number, fields?: Partial<Part>) => Part} */
export const createLandmark = (name, x, fields = { is_pinned: true }) => ({
  kind: "landmark",
  name,
  point: [0, 0, x],
  ...fields,
});

/** Run the promise callbacks that follow a mocked response. */
export const flushPromises = () => setImmediate();

/** Replace `fetch`. `server.respond(body)` returns the JSON response, or throws to fail the request. */
export function mockServer(context) {
  const server = {
    bodies: [],
    /** @type {(body: any) => any} */
    respond: () => ({ revision: `r${server.bodies.length}` }),
  };
  context.mock.method(globalThis, "fetch", async (_url, { body }) => {
    server.bodies.push(JSON.parse(body));
    const { status = 200, ...content } = server.respond(server.bodies.at(-1));
    return { ok: status === 200, status, json: async () => content, text: async () => content.message };
  });
  return server;
}

/** Replace `localStorage`. As in a browser, the items are its enumerable properties. */
export function mockStorage(quotaCharacters = Infinity) {
  const storage = Object.create({
    getItem: (key) => storage[key] ?? null,
    removeItem: (key) => delete storage[key],
    setItem(key, value) {
      if (Object.values(storage).join("").length + value.length > quotaCharacters) {
        throw new DOMException("quota exceeded", "QuotaExceededError");
      }
      storage[key] = value;
    },
  });
  Object.defineProperty(globalThis, "localStorage", { value: storage, configurable: true });
  return storage;
}
