// Text reaches the page only as text nodes, with escapes for the characters that would hide or reorder others.
const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\p{Surrogate}]/gu;
const visible = (text) => text.replace(HIDDEN, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const spacedName = (key) => key.replaceAll("_", " ");

function el(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  for (const child of children.flat(2)) {
    if (child || child === 0) element.append(child instanceof Node ? child : visible(String(child)));
  }
  return element;
}

// Unlike a handler in a property such as `onclick`, a listener that happens to return false cancels nothing.
function on(target, type, listener) {
  target.addEventListener(type, listener);
  return target;
}

const button = (label, listener, more) => on(el("button", { type: "button", ...more }, label), "click", listener);

function grid([headings, ...rows]) {
  const line = (cell, values) => el("tr", {}, values.map((value) => el(cell, {}, value)));
  const table = el("table", {}, el("thead", {}, line("th", headings)), el("tbody", {}, rows.map((r) => line("td", r))));
  return el("div", { className: "scroll", tabIndex: 0 }, table);
}

// What explorer.py wrote. On a page of several runs, an episode's id ends with its run's suffix, such as "~2".
const data = JSON.parse(byId("data").textContent);
const episodes = new Map(data.episodes.map((episode) => [episode.id, episode]));
const details = new Map(data.details.map((detail) => [detail.id, detail]));
const idInRun = (id) => id.split("~")[0];
const runOf = (id) => data.runs.find((run) => idInRun(id) + run.suffix === id);

