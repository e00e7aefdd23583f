// @ts-check
// The parts that every page is made of. Text reaches the page only as text nodes, through `h` and `fill`.
import { renew, storedToken } from "./sign-in.js";

export const UNAUTHORIZED = 401;

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child Content for an element. False and null stand for nothing. */
/** @typedef {{id: string, query: URLSearchParams, signal: AbortSignal}} Route What a page is asked to show. */

// Building elements

const SVG_TAGS = ["svg", "rect", "title"];
const INVISIBLE_CHARACTERS = /(?![\n\t])[\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}\u2028\u2029]/gu;

/**
 * Spells out characters that could hide from a reader, or reorder what the reader sees.
 * @param {string} text
 */
function visible(text) {
  return text.replace(INVISIBLE_CHARACTERS, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * Makes an element.
 * @param {string} spec the tag and its classes, as in `div.card.alarm`
 * @param {Record<string, any>} attributes one whose name starts with `on` is an event listener
 * @param {Child[]} children
 * @returns {any}
 */
export function h(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice("on".length), value);
    } else if (value !== false && value != null) {
      element.setAttribute(name, value);
    }
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's content.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const leaves = /** @type {unknown[]} */ (children).flat(Infinity);
  const shown = leaves.filter((leaf) => leaf !== false && leaf != null);
  const nodes = shown.map((leaf) => (leaf instanceof Node ? leaf : visible(String(leaf))));
  element.replaceChildren(...nodes);
  return element;
}

// Calling the API

/**
 * Sends a request with the user's token.
 * @param {string} path
 * @param {RequestInit} options
 */
export async function send(path, options = {}) {
  const sendOnce = () => {
    const headers = { authorization: `Bearer ${storedToken()}`, "content-type": "application/json" };
    return fetch(path, { ...options, headers });
  };
  const response = await sendOnce();
  return response.status === UNAUTHORIZED && (await renew()) ? sendOnce() : response;
}

/**
 * A reviver for `JSON.parse` that keeps the digits of a number which JavaScript would change. A whole number that is
 * written with `.0` stays an ordinary number.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source: string}} [context]
 */
function keepDigits(_key, value, context) {
  if (typeof value !== "number" || !context) return value;
  if (String(value) === context.source || context.source.endsWith(".0")) return value;
  return /** @type {any} */ (JSON).rawJSON(context.source);
}

/** @param {string} text */
export function parseJson(text) {
  return JSON.parse(text, keepDigits);
}

/**
 * Gives a route's answer. A refusal is thrown as an error that has the members of the problem document.
 * @param {string} path
 * @param {object} [body]
 * @param {string} [method]
 * @returns {Promise<any>}
 */
export async function api(path, body, method = body ? "POST" : "GET") {
  const response = await send(path, { method, body: body && JSON.stringify(body) });
  const answer = parseJson(await response.text());
  if (!response.ok) throw Object.assign(new Error(answer.detail), answer);
  return answer;
}

/**
 * A query string of the values that are not empty.
 * @param {Record<string, string | null | undefined>} values
 */
export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return new URLSearchParams(/** @type {string[][]} */ (given));
}

/**
 * The name of every tenant, including those whose chain is damaged.
 * @returns {Promise<string[]>}
 */
export async function tenants() {
  const listing = await api("/v1/tenants");
  const readable = listing.tenants.map((/** @type {any} */ entry) => entry.tenant);
  const damaged = listing.damaged ?? [];
  return [...readable, ...damaged];
}

// Showing values

const SHORT_HASH_LENGTH = 12;

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en");
}

/** @param {string} at a time as in RFC 3339 */
export function time(at) {
  const toTheSecond = at.slice(0, "2000-01-01T00:00:00".length).replace("T", " ");
  return h("time", { datetime: at, title: at }, toTheSecond);
}

/** @param {Child} text */
export function code(text) {
  return h("code", {}, text);
}

/** @param {string} hash */
export function shortHash(hash) {
  return h("code", { title: hash }, hash.slice(0, SHORT_HASH_LENGTH));
}

/**
 * @param {string} word
 * @param {string} [tone] the class that colours the badge. It may come from data, so only a plain word is used.
 */
export function badge(word, tone = word) {
  const spec = /^[a-z_]+$/.test(tone) ? `span.badge.${tone}` : "span.badge";
  return h(spec, {}, word.replaceAll("_", " "));
}

/**
 * A link to the page of one event, session or policy.
 * @param {string} section
 * @param {string} id
 * @param {string} tenant
 * @param {Child} label
 */
export function link(section, id, tenant, label) {
  return h("a", { href: `#/${section}/${encodeURIComponent(id)}?${query({ tenant })}` }, label);
}

/**
 * Shows text as it is, and any other value as indented JSON.
 * @param {unknown} value
 */
export function block(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return h("pre", { tabindex: 0 }, text);
}

// Laying out a page

/** @param {Child} title @param {Child} about */
export function heading(title, about) {
  return h("div", {}, h("h1", {}, title), note(about));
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
  return h("p.problem", { role: "alert" }, error.message);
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
export function row(labels, cells) {
  const elements = cells.map((cell, index) => h("td", { "data-label": labels[index] }, h("div", {}, cell)));
  return h("tr", {}, elements);
}

/** @param {string[]} labels @param {Child[][]} rows */
export function table(labels, rows) {
  const headers = labels.map((label) => h("th", { scope: "col" }, label));
  const body = rows.map((cells) => row(labels, cells));
  return h("table", {}, h("thead", {}, h("tr", {}, headers)), h("tbody", {}, body));
}

// Buttons and forms

/**
 * A button that runs `work`, one run at a time, and shows a failure in `output`.
 * @param {string} spec
 * @param {string} label
 * @param {Element} output
 * @param {() => Promise<unknown>} work
 */
export function actionButton(spec, label, output, work) {
  const button = h(spec, { type: "button" }, label);
  button.addEventListener("click", async () => {
    // The `disabled` attribute is not used, since it would take the keyboard's focus away.
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    try {
      await work();
    } catch (error) {
      fill(output, problem(error));
    }
    button.ariaDisabled = null;
  });
  return button;
}

/**
 * A button that fetches a listing's further pages. Gives nothing if the first page is the last.
 * @param {string} path the path and query of the listing
 * @param {any} firstPage
 * @param {(page: any) => void} addPage
 */
export function showMoreButton(path, firstPage, addPage) {
  let cursor = firstPage.next_cursor;
  if (!cursor) return null;
  const output = h("div");
  const button = actionButton("button", "Show more", output, async () => {
    const page = await api(`${path}&${query({ cursor })}`);
    cursor = page.next_cursor;
    addPage(page);
    button.hidden = !cursor;
  });
  return h("div.row", {}, button, output);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {URLSearchParams} given the current values, by name
 * @param {string} placeholder
 */
export function textField(label, name, given, placeholder) {
  return h("label", {}, label, h("input", { name, value: given.get(name), placeholder, autocomplete: "off" }));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {URLSearchParams} given the current values, by name
 * @param {string[]} choices
 */
export function choiceField(label, name, given, choices) {
  const values = ["", ...choices];
  const options = values.map((value) => h("option", { value, selected: value === given.get(name) }, value || "All"));
  return h("label", {}, label, h("select", { name }, options));
}

/**
 * The values of a form that are not empty.
 * @param {HTMLFormElement} form
 * @returns {Record<string, string>}
 */
export function formValues(form) {
  const values = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));
  return Object.fromEntries(query(values));
}

/**
 * A form of filters. It puts them in the address, so that a view can be shared.
 * @param {string} section
 * @param {Child[]} fields
 */
export function filterForm(section, ...fields) {
  const apply = (/** @type {any} */ event) => {
    event.preventDefault();
    location.hash = `#/${section}?${query(formValues(event.target))}`;
  };
  return h("form.row", { onsubmit: apply }, ...fields, h("button", {}, "Filter"));
}

// Charts

const HOUR_MILLIS = 3_600_000;
/** A bar covers as many hours as it takes to stay within this many bars. */
const BARS_MOST = 96;
const BARS_LEAST = 12;
/** The share of its slot that a bar fills. */
const BAR_WIDTH = 0.8;

/** @typedef {Record<string, Record<string, number>>} HourlyCounts For each hour, a count of each kind. */

/**
 * Adds hourly counts up into bars. Each bar is a list with the count of each kind.
 * @param {HourlyCounts} hours
 * @param {string[]} kinds
 */
function groupIntoBars(hours, kinds) {
  const times = Object.keys(hours).sort().map(Date.parse);
  const start = times[0];
  const span = times[times.length - 1] - start;
  const hoursPerBar = Math.ceil((span + HOUR_MILLIS) / HOUR_MILLIS / BARS_MOST);
  const barMillis = hoursPerBar * HOUR_MILLIS;
  const length = Math.max(BARS_LEAST, Math.floor(span / barMillis) + 1);
  const bars = Array.from({ length }, () => kinds.map(() => 0));
  for (const [at, counts] of Object.entries(hours)) {
    const bar = bars[Math.floor((Date.parse(at) - start) / barMillis)];
    for (const [index, kind] of kinds.entries()) {
      bar[index] += counts[kind] ?? 0;
    }
  }
  return { bars, start, hoursPerBar };
}

/**
 * Stacked bars over time. Gives nothing if there are no counts.
 * @param {HourlyCounts} hours
 * @param {string[]} kinds from the bottom of a bar to its top
 * @param {string} label
 */
export function chart(hours, kinds, label) {
  if (!Object.keys(hours).length) return null;
  const { bars, start, hoursPerBar } = groupIntoBars(hours, kinds);
  const totals = bars.map((bar) => bar.reduce((sum, count) => sum + count));
  const tallest = Math.max(...totals);
  const startOfBar = (/** @type {number} */ index) => {
    const at = new Date(start + index * hoursPerBar * HOUR_MILLIS);
    return at.toISOString().slice(0, "2000-01-01T00:00".length).replace("T", " ");
  };

  const rects = [];
  for (const [x, bar] of bars.entries()) {
    let y = tallest;
    for (const [index, height] of bar.entries()) {
      if (height === 0) continue;
      y -= height;
      const tooltip = h("title", {}, `${height} ${kinds[index]} from ${startOfBar(x)}`);
      rects.push(h(`rect.${kinds[index]}`, { x, y, width: BAR_WIDTH, height }, tooltip));
    }
  }
  const viewBox = `0 0 ${bars.length} ${tallest}`;
  const svg = h("svg.chart", { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": label }, rects);
  const axis = h(
    "div.axis",
    {},
    h("span", {}, startOfBar(0)),
    h("span", {}, `${hoursPerBar} h a bar, at most ${number(tallest)}`),
    h("span", {}, `${startOfBar(bars.length)} UTC`),
  );
  return h("div", {}, svg, axis);
}
