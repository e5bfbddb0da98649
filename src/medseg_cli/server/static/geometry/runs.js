// Run-length masks: ascending flat indices [start, end, start, end, ...], each end exclusive. Never mutated.

function combineRuns(first, second, isInside) {
  const result = [];
  for (let i = 0, j = 0; i < first.length || j < second.length;) {
    const boundary = Math.min(first[i] ?? Infinity, second[j] ?? Infinity);
    if (first[i] === boundary) i++;
    if (second[j] === boundary) j++;
    if (isInside(i & 1, j & 1) !== (result.length & 1)) result.push(boundary);
  }
  return result;
}

/** @type {(first: number[], second: number[]) => number[]} */
export const uniteRuns = (first, second) => combineRuns(first, second, (a, b) => a | b);
/** @type {(first: number[], second: number[]) => number[]} */
export const subtractRuns = (first, second) => combineRuns(first, second, (a, b) => a & ~b);
export const containsIndex = (runs, index) => (runs.findLastIndex((boundary) => boundary <= index) & 1) === 0;
export const countPixels = (runs) => runs.reduce((sum, boundary, i) => sum + (i & 1 ? boundary : -boundary), 0);

/** Append [start, end) in place. `start` must not precede the start of the last run. */
export function appendRun(runs, start, end) {
  if (end <= start) return;
  if (runs.at(-1) >= start) runs[runs.length - 1] = Math.max(end, runs.at(-1));
  else runs.push(start, end);
}

/** Call `visit(row, startColumn, endColumn)` for each run, split at the row ends. */
export function visitRowSpans(runs, width, visit) {
  for (let i = 0; i < runs.length; i += 2) {
    for (let row = Math.floor(runs[i] / width); row * width < runs[i + 1]; row++) {
      visit(row, Math.max(runs[i] - row * width, 0), Math.min(runs[i + 1] - row * width, width));
    }
  }
}
