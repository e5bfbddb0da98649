// The case list. Only the rows in view exist in the DOM.
import { createElement, getElement } from "../dom.js";
import { listVisibleCases, openCase } from "../model/cases.js";
import { state, updateState, watchState } from "../model/state.js";
import { CASE_FILTERS, getDisplayStatus, isDone } from "../model/summary.js";

const ROW_HEIGHT = 46; // as in style.css

function createRow(summary, index) {
  const { id, status, review_state, confidence, message } = summary;
  const detail = isDone(summary) ? review_state : [review_state, message || status].filter(Boolean).join("; ");
  return createElement(
    "li",
    {
      role: "option",
      ariaSelected: id === state.caseId,
      title: `${id}\n${detail}`,
      dataset: { status: getDisplayStatus(summary) },
      style: { top: `${index * ROW_HEIGHT}px` },
      onpointerdown: () => id !== state.caseId && openCase(id),
    },
    createElement("strong", {}, id),
    createElement("output", {}, confidence?.toFixed(2) ?? ""),
    createElement("small", {}, detail),
  );
}

function renderRows() {
  const { scrollTop, clientHeight } = getElement("case-scroller");
  const cases = listVisibleCases();
  const start = Math.floor(scrollTop / ROW_HEIGHT);
  const rows = cases.slice(start, start + Math.ceil(clientHeight / ROW_HEIGHT) + 1);
  getElement("case-list").style.height = `${cases.length * ROW_HEIGHT}px`;
  getElement("case-list").replaceChildren(...rows.map((summary, offset) => createRow(summary, start + offset)));
}

function scrollToOpenCase() {
  const scroller = getElement("case-scroller");
  const top = listVisibleCases().findIndex((summary) => summary.id === state.caseId) * ROW_HEIGHT;
  renderRows();
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + 2 * ROW_HEIGHT - scroller.clientHeight), top);
}

function renderFilters(cases, caseFilter) {
  const isReview = state.workspace.mode === "review";
  const labels = { all: "All", open: "To do", flagged: isReview ? "Flagged" : "Priority", done: "Done" };
  const createButton = ([name, matchesFilter]) =>
    createElement(
      "button",
      { ariaPressed: name === caseFilter, onclick: () => updateState({ caseFilter: name }) },
      createElement("b", {}, cases.filter(matchesFilter).length),
      labels[name],
    );
  getElement("case-filters").replaceChildren(...Object.entries(CASE_FILTERS).map(createButton));
  const doneCount = cases.filter(isReview ? isDone : ({ status }) => status === "annotated").length;
  Object.assign(getElement("progress"), { max: cases.length, value: doneCount });
  getElement("progress-text").textContent = `${doneCount} of ${cases.length} ${isReview ? "reviewed" : "annotated"}`;
}

export function startCaseList() {
  getElement("case-scroller").onscroll = renderRows;
  new ResizeObserver(renderRows).observe(getElement("case-scroller"));
  getElement("case-search").oninput = (event) => updateState({ caseSearch: event.target.value });
  watchState(["caseId", "caseFilter", "caseSearch"], scrollToOpenCase);
  watchState(["cases"], renderRows);
  watchState(["cases", "caseFilter"], renderFilters);
}
