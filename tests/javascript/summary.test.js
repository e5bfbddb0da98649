import assert from "node:assert/strict";
import { test } from "node:test";
import { getDisplayStatus, isDone } from "../../src/medseg_cli/server/static/model/summary.js";

for (const [status, review_state, expected] of /** @type {const} */ ([
  ["ok", "", [false, "ok"]],
  ["ok", "corrected", [true, "corrected"]],
  ["review", "corrected", [false, "review"]],
  ["review", "rejected", [true, "rejected"]],
  ["draft", "", [false, "draft"]],
  ["annotated", "template", [true, "template"]],
])) {
  test(`status "${status}" with review_state "${review_state}" is displayed as "${expected[1]}"`, () => {
    const summary = { id: "a", status, review_state, confidence: null, message: "" };
    assert.deepEqual([isDone(summary), getDisplayStatus(summary)], expected);
  });
}
