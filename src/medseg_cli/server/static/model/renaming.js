// Renaming a part in every case. Other tabs of this browser are told, so that their undo history follows too.
/** @import { Rename } from "./session.js" */
import { sendRequest } from "../api.js";
import { getPartKey } from "./annotation.js";
import { adoptRename } from "./cases.js";
import { waitUntilSaved } from "./save_queue.js";
import { state, updateState } from "./state.js";

/** @type {BroadcastChannel} */
let channel = null;

/** @param {Rename} rename */
async function followRename(rename) {
  const [oldKey, newKey] = [rename.name, rename.new_name].map((name) => getPartKey({ kind: rename.kind, name }));
  const replaceKey = (key) => (key === oldKey ? newKey : key);
  await adoptRename(rename);
  const hiddenKeys = new Set([...state.hiddenKeys].map(replaceKey));
  updateState({ selectedKey: replaceKey(state.selectedKey), hiddenKeys });
}

/** @param {Rename} rename */
export async function renamePart(rename) {
  await waitUntilSaved();
  await sendRequest("catalog/rename", { body: rename });
  channel.postMessage(rename);
  await followRename(rename);
}

export function startRenameChannel() {
  channel = new BroadcastChannel(`medseg:${state.workspace.key}:renames`);
  channel.onmessage = ({ data }) => followRename(data);
}
