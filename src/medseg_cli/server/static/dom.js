// DOM helpers. Text enters the page only as text nodes, never as markup.
const NOTICE_DURATION_MS = 7000;

/** @type {(id: string) => any} */
export const getElement = (id) => document.getElementById(id);

/** @type {(tag: string, properties?: Record<string, any>, ...children: any[]) => any} */
export function createElement(tag, { dataset, style, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.dataset, dataset);
  Object.assign(element.style, style);
  element.append(...children);
  return element;
}

/** @type {(selector: string) => NodeListOf<any>} */
export const findElements = (selector) => document.querySelectorAll(selector);

export function createIcon(name) {
  const [icon, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `static/icons.svg#${name}`);
  icon.append(use);
  return icon;
}

export function showNotice(text) {
  const notice = createElement("p", { onclick: () => notice.remove() }, text);
  getElement("notices").replaceChildren(notice);
  setTimeout(() => notice.remove(), NOTICE_DURATION_MS);
}
