// An annotation is an immutable Map of parts by key.
import { subtractRuns, uniteRuns } from "../geometry/runs.js";

/**
 * @typedef {object} Part A structure has `runs`; a landmark has a `point` or null.
 * @property {"structure" | "landmark"} kind
 * @property {string} name
 * @property {number[]} [runs]
 * @property {number[] | null} [point]
 * @property {string} [color]
 * @property {boolean} [is_pinned] Edited or accepted. Otherwise the part is predicted.
 * @property {boolean} [pinOverride] The user's choice for re-registration. It is not saved.
 * @property {number} [confidence]
 * @property {boolean} [is_uncertain]
 * @property {boolean} [is_truncated]
 * @property {boolean} [has_conflict]
 *
 * @typedef {Map<string, Part>} Annotation
 *
 * @typedef {object} Change The difference between two versions of a part, as the server applies it.
 * @property {Part["kind"]} kind
 * @property {string} name
 * @property {number[]} [added]
 * @property {number[]} [removed]
 * @property {number[] | null} [point]
 * @property {{confidence: number | null, is_truncated: boolean}} [draft] Set if the new version is predicted.
 */

/** @param {Part} part */
export const getPartKey = ({ kind, name }) => `${kind}:${name}`;
/** @type {(parts: Part[]) => Annotation} */
export const indexParts = (parts) => new Map(parts.map((part) => [getPartKey(part), part]));
/** @param {Part["kind"]} kind */
export const getEmptyGeometry = (kind) => (kind === "structure" ? { runs: [] } : { point: null });
/** @param {Part} [part] */
export const isPresent = (part) => Boolean(part?.point || part?.runs?.length);
/** Whether re-registration keeps the part. @param {Part} part */
export const isPinned = (part) => part.pinOverride ?? Boolean(part.is_pinned);

const POINT_TOLERANCE_PIXELS = 1e-6; // the server converts points to the stored axes and back

/** A missing part equals an empty one. @type {(first?: Part, second?: Part) => boolean} */
export function hasSameGeometry(first, second) {
  if (!isPresent(first) || !isPresent(second)) return isPresent(first) === isPresent(second);
  const [a, b] = [first.runs ?? first.point, second.runs ?? second.point];
  return a === b || (a.length === b.length && a.every((value, i) => Math.abs(value - b[i]) < POINT_TOLERANCE_PIXELS));
}

/**
 * Set the `geometry` of `part` manually. That pins it, and clears the flags of its prediction.
 * @type {(annotation: Annotation, part: Part, geometry: Pick<Part, "runs" | "point">) => Annotation}
 */
export function editPart(annotation, { kind, name, color }, geometry) {
  return new Map(annotation).set(getPartKey({ kind, name }), { kind, name, color, ...geometry, is_pinned: true });
}

/**
 * Add and remove runs of `structure`. Unless `allowOverlap`, the other structures lose the added pixels.
 * @param {Annotation} annotation
 * @param {Part} structure
 * @param {Pick<Change, "added" | "removed">} stroke
 * @param {boolean} allowOverlap
 */
export function paintStructure(annotation, structure, { added = [], removed = [] }, allowOverlap) {
  const key = getPartKey(structure);
  const current = annotation.get(key) ?? structure;
  const result = editPart(annotation, current, { runs: uniteRuns(subtractRuns(current.runs, removed), added) });
  for (const [otherKey, other] of allowOverlap ? [] : annotation) {
    if (otherKey === key || !other.runs) continue;
    const runs = subtractRuns(other.runs, added);
    if (subtractRuns(other.runs, runs).length) result.set(otherKey, { ...other, runs });
  }
  return result;
}

/**
 * The change that makes `after` from `before`. One of them may be missing.
 * @type {(before?: Part, after?: Part) => Change}
 */
export function diffParts(before, after) {
  const { kind, name } = after ?? before;
  const [oldRuns, newRuns] = [before?.runs ?? [], after?.runs ?? []];
  const difference =
    kind === "landmark"
      ? { point: after?.point ?? null }
      : { added: subtractRuns(newRuns, oldRuns), removed: subtractRuns(oldRuns, newRuns) };
  if (!after || after.is_pinned) return { kind, name, ...difference };
  const draft = { confidence: after.confidence ?? null, is_truncated: Boolean(after.is_truncated) };
  return { kind, name, ...difference, draft };
}
