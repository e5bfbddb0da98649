// Unsaved edits in localStorage, where the next page finds them. It can be full or disabled, so nothing here throws.
/** @import { Edit } from "./save_queue.js" */
import { state } from "./state.js";

const pageId = `${Date.now()}-${crypto.randomUUID()}`;
const getKeyPrefix = () => `medseg:${state.workspace.key}:`;

/** The key to remove once an edit is saved. @type {WeakMap<Edit, string | null>} */
const storageKeys = new WeakMap();
let storedCount = 0;

/** @template T @param {() => T} callback @param {T} fallback */
function tryStorage(callback, fallback) {
  try {
    return callback();
  } catch {
    return fallback;
  }
}

/**
 * Returns whether `edit` is stored. It is written only once: when another page has saved and removed it, it must not
 * reappear and revert later edits.
 * @param {Edit} edit
 */
export function storeEdit(edit) {
  if (storageKeys.has(edit)) return true;
  return tryStorage(() => {
    const key = `${getKeyPrefix()}${pageId}:${String(storedCount++).padStart(9, "0")}`;
    localStorage.setItem(key, JSON.stringify([edit]));
    storageKeys.set(edit, key);
    return true;
  }, false);
}

/** @param {Edit} edit */
export function removeStoredEdit(edit) {
  if (storageKeys.get(edit)) tryStorage(() => localStorage.removeItem(storageKeys.get(edit)), undefined);
}

/** The stored edits of this workspace, oldest first. An item holds a list of edits. @returns {Edit[]} */
export function readStoredEdits() {
  const keys = tryStorage(() => Object.keys(localStorage), []).filter((key) => key.startsWith(getKeyPrefix()));
  return keys.sort().flatMap((key) =>
    tryStorage(() => {
      const edits = JSON.parse(localStorage.getItem(key));
      for (const edit of edits) storageKeys.set(edit, edit === edits.at(-1) ? key : null);
      return edits;
    }, []),
  );
}
