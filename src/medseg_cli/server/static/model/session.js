/** @import { Annotation, Part } from "./annotation.js" */
/** @import { Edit, Merge } from "./save_queue.js" */
/** @import { Step } from "./steps.js" */
import { diffParts, getPartKey, hasSameGeometry, indexParts, isPinned, isPresent } from "./annotation.js";
import { enqueueEdit, hasPendingEdits } from "./save_queue.js";
import { state, updateState } from "./state.js";
import { applyStep, createStep, findRenames, getVersionsKey, rebaseStep, renameInSteps, revertStep } from "./steps.js";

/**
 * @typedef {object} ImageDescription
 * @property {string} digest
 * @property {string} dtype
 * @property {number[]} shape
 * @property {number[]} spacing
 * @property {boolean} is_volume
 * @property {number[]} window_range
 * @property {number[]} cursor
 *
 * @typedef {{image: ImageDescription, revision: string, read_only_reason: string, parts: Part[]}} CaseDocument
 * @typedef {{kind: Part["kind"], name: string, new_name: string}} Rename
 */

/** One open case: its annotation and undo history. Every change is queued for saving. */
export class CaseSession {
  /** @type {Step[]} */
  undoStack = [];
  /** @type {Step[]} */
  redoStack = [];
  /**
   * The server reads an edit's names as of its `revision`, so a rename takes effect with the next revision adopted.
   * @type {Rename[]}
   */
  pendingRenames = [];
  isOutdated = false; // whether the case must be fetched again once its edits are saved
  #eventCount = 0; // of edits, responses and fetches; each one invalidates the fetches in flight
  /** @type {WeakMap<Edit, Step>} */
  #stepsByEdit = new WeakMap();

  /** @param {string} caseId @param {CaseDocument} caseDocument */
  constructor(caseId, caseDocument) {
    this.caseId = caseId;
    this.image = caseDocument.image;
    this.readOnlyReason = caseDocument.read_only_reason;
    this.revision = caseDocument.revision;
    this.annotation = indexParts(caseDocument.parts);
  }

  get hasHistory() {
    return this.undoStack.length + this.redoStack.length > 0;
  }

  /** Call before fetching the case. The returned function adopts the response, unless a later event outdates it. */
  startRefresh() {
    const eventCount = ++this.#eventCount;
    this.isOutdated = true;
    return (/** @type {CaseDocument} */ { revision, parts }) => {
      if (eventCount === this.#eventCount) this.#adoptParts(revision, parts);
    };
  }

  /**
   * Returns whether the response shows a change by another tab or run. A `merge` may also only adjust the edit.
   * @param {Edit} edit @param {{revision: string, merge?: Merge}} response
   */
  handleSavedEdit(edit, { revision, merge }) {
    const step = this.#stepsByEdit.get(edit) ?? [];
    let hasOtherChanges = false;
    this.#eventCount++;
    if (merge) {
      const previous = indexParts(merge.previous_parts);
      hasOtherChanges =
        !hasPendingEdits(this.caseId) && createStep(revertStep(this.annotation, step), previous).length > 0;
      rebaseStep(step, createStep(previous, indexParts(merge.parts)));
      this.#adoptParts(revision, merge.parts);
    } else if (edit.revision === this.revision) this.revision = revision;
    // Only the server knows the part states after a review, whether a cleared part remains, and a new part's colour.
    const changesPartList = step.some(
      (versions) => !isPresent(versions.after) || !(versions.before || state.catalog.has(getVersionsKey(versions))),
    );
    this.isOutdated ||= edit.review_state !== undefined || changesPartList;
    return hasOtherChanges;
  }

  /** Save the parts of `annotation` whose geometry is new, as one undo step. @param {Annotation} annotation */
  commitAnnotation(annotation) {
    if (state.session === this) updateState({ dragAnnotation: null });
    if (this.readOnlyReason) throw new Error(this.readOnlyReason);
    if (this.#saveAnnotation(annotation, this.undoStack)) this.redoStack = [];
  }

  /** Returns false if nothing was left of the step to revert. */
  undoEdit() {
    return this.#revertLastStep(this.undoStack, this.redoStack);
  }

  redoEdit() {
    return this.#revertLastStep(this.redoStack, this.undoStack);
  }

  /** @param {Part} part */
  togglePin(part) {
    this.#setAnnotation(new Map(this.annotation).set(getPartKey(part), { ...part, pinOverride: !isPinned(part) }));
  }

  /** @param {Edit["review_state"]} reviewState */
  saveReviewState(reviewState) {
    this.#enqueueEdit({ changes: [], review_state: reviewState });
  }

  /**
   * Show what the server holds, unless that would hide an unsaved edit.
   * @param {string} revision @param {Part[]} parts
   */
  #adoptParts(revision, parts) {
    if (hasPendingEdits(this.caseId) || (state.session === this && state.dragAnnotation)) return;
    // A rename in another browser is not announced.
    if (!this.pendingRenames.length) this.pendingRenames = findRenames(this.annotation, indexParts(parts));
    for (const { kind, name, new_name } of this.pendingRenames.splice(0)) {
      renameInSteps([...this.undoStack, ...this.redoStack], kind, name, new_name);
    }
    this.revision = revision;
    this.isOutdated = false;
    const annotation = indexParts(parts.map((part) => this.#reuseLocalFields(part)));
    if (JSON.stringify([...annotation]) !== JSON.stringify([...this.annotation])) this.#setAnnotation(annotation);
  }

  /** An unchanged part keeps its pin, and its `runs` array, by which the outlines are cached. @param {Part} part */
  #reuseLocalFields(part) {
    const local = this.annotation.get(getPartKey(part));
    return local && hasSameGeometry(local, part) ? { ...part, runs: local.runs, pinOverride: local.pinOverride } : part;
  }

  /** @param {Step[]} sourceStack @param {Step[]} targetStack */
  #revertLastStep(sourceStack, targetStack) {
    return !sourceStack.length || this.#saveAnnotation(revertStep(this.annotation, sourceStack.pop()), targetStack);
  }

  /** Returns whether any geometry changed. @param {Annotation} annotation @param {Step[]} stack */
  #saveAnnotation(annotation, stack) {
    const step = createStep(this.annotation, annotation);
    if (!step.length) return false;
    stack.push(step);
    this.#setAnnotation(applyStep(this.annotation, step));
    const edit = this.#enqueueEdit({ changes: step.map(({ before, after }) => diffParts(before, after)) });
    this.#stepsByEdit.set(edit, step);
    return true;
  }

  /** @param {Pick<Edit, "changes" | "review_state">} fields */
  #enqueueEdit(fields) {
    const edit = { caseId: this.caseId, image_digest: this.image.digest, revision: this.revision, ...fields };
    this.#eventCount++;
    enqueueEdit(edit);
    return edit;
  }

  /** @param {Annotation} annotation */
  #setAnnotation(annotation) {
    this.annotation = annotation;
    if (state.session === this) updateState({ annotation });
  }
}
