// An undo step holds both versions of each part that one edit changed, so reverting it leaves all other work alone.
/** @import { Annotation, Part } from "./annotation.js" */
import { diffParts, getPartKey, hasSameGeometry, isPresent, paintStructure } from "./annotation.js";

/** @typedef {{before?: Part, after?: Part}[]} Step A version is missing if the case did not have the part. */

/** @param {Step[number]} versions */
export const getVersionsKey = ({ before, after }) => getPartKey(after ?? before);

/** @type {(before: Annotation, after: Annotation) => Step} */
export function createStep(before, after) {
  return [...new Set([...before.keys(), ...after.keys()])]
    .map((key) => ({ before: before.get(key), after: after.get(key) }))
    .filter((versions) => !hasSameGeometry(versions.before, versions.after));
}

/** @type {(annotation: Annotation, step: Step) => Annotation} */
export function applyStep(annotation, step) {
  const result = new Map(annotation);
  for (const versions of step) {
    if (versions.after) result.set(getVersionsKey(versions), versions.after);
    else result.delete(getVersionsKey(versions));
  }
  return result;
}

/**
 * `annotation` without the effect of `step`. If another tab or run has changed a part since, only the pixels of a
 * manual stroke are reverted; a newer point, prediction or deletion stays.
 * @type {(annotation: Annotation, step: Step) => Annotation}
 */
export function revertStep(annotation, step) {
  return step.reduce((result, { before, after }) => {
    const current = result.get(getVersionsKey({ before, after }));
    if (hasSameGeometry(current, after)) return applyStep(result, [{ before: after, after: before }]);
    const isStroke = isPresent(current) && current.runs && (before?.is_pinned || after?.is_pinned);
    return isStroke ? paintStructure(result, current, diffParts(after, before), true) : result;
  }, annotation);
}

/**
 * Make `step` hold the versions that the server replaced and saved, where it merged the edit into a newer case.
 * @type {(step: Step, serverStep: Step) => void}
 */
export function rebaseStep(step, serverStep) {
  const serverVersions = new Map(serverStep.map((versions) => [getVersionsKey(versions), versions]));
  for (const versions of step) Object.assign(versions, serverVersions.get(getVersionsKey(versions)));
}

/**
 * Rename a part in `steps`, in place. A deleted part that had `newName` gets a suffix, so that undo keeps them apart.
 * @type {(steps: Step[], kind: Part["kind"], name: string, newName: string) => void}
 */
export function renameInSteps(steps, kind, name, newName) {
  const findVersions = (partName) =>
    steps.flat().filter((versions) => getVersionsKey(versions) === getPartKey({ kind, name: partName }));
  const renamedVersions = findVersions(name);
  if (findVersions(newName).length) renameInSteps(steps, kind, newName, `${newName} (old)`);
  for (const versions of renamedVersions) {
    versions.before &&= { ...versions.before, name: newName };
    versions.after &&= { ...versions.after, name: newName };
  }
}

/**
 * The renames that `after` shows: a part has gone, and a new one has its geometry.
 * @type {(before: Annotation, after: Annotation) => import("./session.js").Rename[]}
 */
export function findRenames(before, after) {
  const listExclusiveParts = (first, second) =>
    [...first.values()].filter((part) => isPresent(part) && !second.has(getPartKey(part)));
  const newParts = listExclusiveParts(after, before);
  return listExclusiveParts(before, after).flatMap((part) => {
    const match = newParts.find((other) => other.kind === part.kind && hasSameGeometry(other, part));
    return match ? [{ kind: part.kind, name: part.name, new_name: match.name }] : [];
  });
}
