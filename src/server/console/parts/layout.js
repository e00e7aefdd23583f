// @ts-check
// Lays out a screen: headings, cards, notices, tiles, lists of facts and tables.
import { h } from "./dom.js";
import { number } from "./values.js";

/** @typedef {import("./dom.js").Child} Child */

/** @param {Child} title @param {Child} [about] @param {Child[]} actions */
export function heading(title, about, ...actions) {
  return h("div.heading", {}, h("div", {}, h("h1", {}, title), about && note(about)), h("div.row", {}, ...actions));
}

/** @param {"good" | "warn" | "bad" | "plain"} tone @param {Child[]} children */
export function notice(tone, ...children) {
  return h(`div.notice.${tone}`, {}, ...children);
}

/** @param {string} label @param {Child[]} children */
export function folded(label, ...children) {
  return h("details", {}, h("summary", {}, label), ...children);
}

/** @param {Child} title @param {Child[]} children */
export function card(title, ...children) {
  return h("section.card", {}, title ? h("h2", {}, title) : null, ...children);
}

/**
 * A paragraph in a softer colour.
 * @param {Child[]} children
 */
export function note(...children) {
  return h("p.soft", {}, ...children);
}

/**
 * The message that stands in for a list with no items.
 * @param {Child[]} children
 */
export function empty(...children) {
  return h("p.empty", {}, ...children);
}

/** @param {any} error */
export function problem(error) {
  return h("p.notice.bad", { role: "alert" }, error.message);
}

/**
 * One headline figure, for `tiles`.
 * @param {string} label
 * @param {string | number} figure
 * @param {string} [tone]
 */
export function tile(label, figure, tone) {
  const spec = tone ? `div.card.${tone}` : "div.card";
  const text = typeof figure === "number" ? number(figure) : figure;
  return h(spec, {}, h("b", {}, text), h("span", {}, label));
}

/** @param {Child[]} children */
export function tiles(...children) {
  return h("div.tiles", {}, ...children);
}

/**
 * A list of names and values. A name whose value is empty is left out.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  const items = given.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", {}, items);
}

/**
 * A table's row. Each cell carries its column's label, which a narrow screen shows beside it.
 * @param {string[]} labels
 * @param {Child[]} cells
 */
function row(labels, cells) {
  const elements = cells.map((cell, index) => h("td", { "data-label": labels[index] }, h("div", {}, cell)));
  return h("tr", {}, elements);
}

/** @param {string[]} labels @param {Child[][]} rows */
export function table(labels, rows) {
  const headers = labels.map((label) => h("th", { scope: "col" }, label));
  const body = rows.map((cells) => row(labels, cells));
  return h("table", {}, h("thead", {}, h("tr", {}, headers)), h("tbody", {}, body));
}
