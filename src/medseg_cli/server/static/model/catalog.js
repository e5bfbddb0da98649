// The names and colours of parts, which all cases of a workspace share.
/** @import { Part } from "./annotation.js" */
import { fetchJson } from "../api.js";
import { getEmptyGeometry, getPartKey, indexParts, isPresent } from "./annotation.js";
import { waitUntilSaved } from "./save_queue.js";
import { state, updateState } from "./state.js";

const PLACEHOLDER_COLOR = "#e4e9f0"; // until the server assigns one

/** Names that the user has added, until the server lists them. @type {Set<Part>} */
const pendingEntries = new Set();

/** The parts of `annotation` and of the catalog, in their catalog colours. An atlas has the catalog's order. */
export function listParts(annotation = state.annotation) {
  const leadingKeys = state.workspace.mode === "annotate" ? state.catalog.keys() : [];
  return [...new Set([...leadingKeys, ...annotation.keys(), ...state.catalog.keys()])].map((key) => {
    const entry = state.catalog.get(key);
    const part = annotation.get(key) ?? { ...entry, ...getEmptyGeometry(entry.kind) };
    return { ...part, color: entry?.color ?? part.color ?? PLACEHOLDER_COLOR };
  });
}

export const findPart = (key) => listParts().find((part) => getPartKey(part) === key);

/** Whether `part` is a prediction in an atlas that nobody has confirmed. @param {Part} part */
export const isDraft = (part) => state.workspace.mode === "annotate" && isPresent(part) && !part.is_pinned;

/** An unchanged catalog keeps its identity, so that the lists are not rebuilt. @param {Part[]} entries */
export function adoptCatalog(entries) {
  const catalog = indexParts([...entries, ...pendingEntries]);
  if (JSON.stringify([...catalog]) !== JSON.stringify([...state.catalog])) updateState({ catalog });
}

/** @param {"set" | "remove"} action @param {Part} entry */
export async function postCatalogChange(action, entry) {
  await waitUntilSaved();
  const request = fetchJson(`catalog/${action}`, { body: entry });
  adoptCatalog(await request.finally(() => pendingEntries.delete(entry)));
}

function generateName(kind) {
  for (let number = 1; ; number++) {
    const name = kind === "landmark" ? `L${String(number).padStart(2, "0")}` : `structure ${number}`;
    if (!findPart(getPartKey({ kind, name }))) return name;
  }
}

/** Add a name that the user typed to the catalog. @param {Part["kind"]} kind @param {string} name */
export function addPart(kind, name) {
  const entry = { kind, name };
  if (!findPart(getPartKey(entry))) {
    pendingEntries.add(entry);
    adoptCatalog([...state.catalog.values()]);
    postCatalogChange("set", entry);
  }
  return findPart(getPartKey(entry));
}

/**
 * An empty part with a generated name. It is not added to the catalog, so it exists only while a case has it.
 * @type {(kind: Part["kind"]) => Part}
 */
export const createPart = (kind) => ({ kind, name: generateName(kind), ...getEmptyGeometry(kind) });

/** Select the structure to draw: the selected one, else `fallback`, else the first empty one, else a new one. */
export function selectTargetStructure(fallback) {
  const structures = listParts().filter((part) => part.kind === "structure");
  const selected = structures.find((part) => getPartKey(part) === state.selectedKey);
  const structure = selected ?? fallback ?? structures.find((part) => !isPresent(part)) ?? createPart("structure");
  updateState({ selectedKey: getPartKey(structure) });
  return structure;
}
