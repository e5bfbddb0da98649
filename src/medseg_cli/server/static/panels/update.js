// "Update the rest": starts a background `transfer`, and shows its progress.
import { fetchJson } from "../api.js";
import { getElement, showNotice } from "../dom.js";
import { refreshCases } from "../model/cases.js";
import { waitUntilSaved } from "../model/save_queue.js";

const POLL_INTERVAL_MS = 700;

function showProgress({ is_running, completed_count, total_count }) {
  const runningText = completed_count ? `Updating ${completed_count} of ${total_count}` : "Learning…";
  Object.assign(getElement("update"), {
    disabled: is_running,
    textContent: is_running ? runningText : "Update the rest",
  });
  getElement("update").style.setProperty(
    "--progress",
    `${is_running ? (100 * completed_count) / (total_count || 1) : 0}%`,
  );
}

function describeUpdate({ completed_count, total_count, rejected_count, corrected_count }) {
  const sentences = [
    `Updated ${completed_count} of ${total_count} cases.`,
    rejected_count && `Rejected cases (${rejected_count}) were predicted again, and stay rejected.`,
    corrected_count && `In corrected cases (${corrected_count}), only the unchecked parts were predicted again.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

async function followUpdate(progress) {
  for (; progress.is_running; progress = await fetchJson("update")) {
    showProgress(progress);
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
  showProgress(progress);
  await refreshCases(true);
  showNotice(progress.error || describeUpdate(progress));
}

export async function startUpdateButton() {
  getElement("update").onclick = async () => {
    await waitUntilSaved();
    await followUpdate(await fetchJson("update", { body: {} }));
  };
  const progress = await fetchJson("update");
  if (progress.is_running) await followUpdate(progress);
}
