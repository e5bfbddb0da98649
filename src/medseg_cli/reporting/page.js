// biome-ignore lint/suspicious/noRedundantUseStrict: the report inlines this file as a classic script
"use strict";
const getElement = (selector) => document.querySelector(selector);
const cards = [...document.querySelectorAll("article")];
const [dialog, viewport, caseDetails] = ["dialog", "#viewport", "#case-details"].map(getElement);
let currentCard = null;

function applyFilters() {
  const status = getElement("[name=status]:checked").value;
  const text = getElement("#search").value.toLowerCase();
  for (const card of cards) {
    const matchesSearch = card.querySelector("h2").textContent.toLowerCase().includes(text);
    card.hidden = !matchesSearch || (status !== "" && card.dataset.status !== status);
  }
  for (const layer of ["overlay", "truth"])
    document.body.classList.toggle(`no-${layer}`, !getElement(`#${layer}`)?.checked);
}

function toggleLayer(layer) {
  const checkbox = getElement(`#${layer}`);
  if (checkbox) checkbox.checked = !checkbox.checked;
  applyFilters();
}

function highlightElement(element) {
  const overlay = viewport.querySelector(".overlay");
  if (overlay) overlay.src = overlay.src.split("#")[0] + (element && `#${element}`);
  for (const path of viewport.querySelectorAll("path"))
    path.classList.toggle("highlighted", path.classList[0] === element);
}

function buildTable({ header, rows }) {
  const table = document.createElement("table");
  const addRow = (tag, cells) => {
    const row = table.insertRow();
    row.append(...cells.map((textContent) => Object.assign(document.createElement(tag), { textContent })));
    return row;
  };
  addRow("th", header);
  for (const [element, ...cells] of rows) {
    Object.assign(addRow("td", cells), { className: element, onmouseenter: () => highlightElement(element) });
  }
  table.onmouseleave = () => highlightElement("");
  return table;
}

function openCase(card) {
  if (!card) return;
  currentCard = card;
  viewport.classList.remove("zoomed");
  viewport.replaceChildren(card.querySelector("figure").cloneNode(true));
  caseDetails.dataset.status = card.dataset.status;
  caseDetails.replaceChildren(
    card.querySelector(".summary").cloneNode(true),
    ...JSON.parse(card.dataset.tables).map(buildTable),
  );
  if (!dialog.open) dialog.showModal();
}

function moveSelection(offset) {
  const visibleCards = cards.filter((card) => !card.hidden);
  openCase(visibleCards[visibleCards.indexOf(currentCard) + offset]);
}

getElement("header").oninput = applyFilters;
getElement("#cases").onclick = (event) => openCase(event.target.closest("article"));
getElement("#previous").onclick = () => moveSelection(-1);
getElement("#next").onclick = () => moveSelection(1);
getElement("#toggle").onclick = () => toggleLayer("overlay");
getElement("#close").onclick = () => dialog.close();
dialog.onclose = () => currentCard.focus();
viewport.onclick = () => viewport.classList.toggle("zoomed");
viewport.onmousemove = (event) => (viewport.firstChild.style.transformOrigin = `${event.clientX}px ${event.clientY}px`);
document.onkeydown = (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (target.id === "search" || event.ctrlKey || event.metaKey || event.altKey) return;
  const actions = { o: () => toggleLayer("overlay"), t: () => toggleLayer("truth") };
  if (dialog.open) Object.assign(actions, { arrowleft: () => moveSelection(-1), arrowright: () => moveSelection(1) });
  else if (cards.includes(target)) actions.enter = () => openCase(target);
  const action = actions[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
};
applyFilters(); // the browser may have restored the controls
