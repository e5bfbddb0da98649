// What the case list and the header derive from a case's summary.

/** @typedef {{id: string, status: string, review_state: string, confidence: number | null, message: string}} Summary */

/** A corrected case is not done while its other parts are flagged. @param {Summary} summary */
export const isDone = ({ review_state, status }) =>
  Boolean(review_state) && !(review_state === "corrected" && status === "review");

/** @param {Summary} summary */
export const getDisplayStatus = (summary) => (isDone(summary) ? summary.review_state : summary.status);

/** @type {Record<string, (summary: Summary) => boolean>} */
export const CASE_FILTERS = {
  all: () => true,
  open: (summary) => !isDone(summary),
  flagged: (summary) => !["ok", "new"].includes(summary.status) && !isDone(summary),
  done: isDone,
};
