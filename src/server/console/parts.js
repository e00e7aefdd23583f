// @ts-check
// The pieces that every page is made of. Text reaches the page only as text nodes, through `h`.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */
/** @typedef {{id: string, query: URLSearchParams, signal: AbortSignal}} Place */

/** Spells out characters that could hide from a reader or reorder what they see. @param {string} text */
export const visible = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}\u2028\u2029]/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);

/** @param {string} spec `tag.class` @param {Record<string, any>} attributes @param {Child[]} children @returns {any} */
export function h(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = ["svg", "rect", "title"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  const shown = /** @type {unknown[]} */ (children).flat(Infinity).filter((child) => child !== false && child != null);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : visible(String(child)))));
  return element;
}

/** @param {string} path @param {RequestInit} options */
export function send(path, options = {}) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}`, "content-type": "application/json" };
  return fetch(path, { ...options, headers });
}

/** A number that JavaScript would change keeps its digits. @param {string} text */
export const parse = (text) =>
  JSON.parse(text, /** @type {any} */ ((/** @type {string} */ _, /** @type {unknown} */ value, /** @type {any} */ context) =>
    typeof value === "number" && context && String(value) !== context.source && !/\.0$/.test(context.source)
      ? /** @type {any} */ (JSON).rawJSON(context.source)
      : value));

/** @param {string} path @param {object} [body] @param {string} [method] @returns {Promise<any>} */
export async function api(path, body, method = body ? "POST" : "GET") {
  const response = await send(path, { method, body: body && JSON.stringify(body) });
  const answer = parse(await response.text());
  if (!response.ok) throw Object.assign(new Error(answer.detail), answer);
  return answer;
}

/** @param {Record<string, string | null | undefined>} values */
export const query = (values) =>
  new URLSearchParams(/** @type {string[][]} */ (Object.entries(values).filter(([, value]) => value)));

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");
/** @param {string} at */
export const time = (at) => h("time", { datetime: at, title: at }, at.slice(0, 19).replace("T", " "));
/** @param {string} hash */
export const short = (hash) => h("code", { title: hash }, hash.slice(0, 12));
/** @param {string} word @param {string} [tone] */
export const badge = (word, tone = word) =>
  h(/^[a-z_]+$/.test(tone) ? `span.badge.${tone}` : "span.badge", {}, word.replaceAll("_", " "));
/** @param {string} section @param {string} id @param {string} tenant @param {Child} label */
export const link = (section, id, tenant, label) =>
  h("a", { href: `#/${section}/${encodeURIComponent(id)}?${query({ tenant })}` }, label);
/** @param {Child} title @param {Child} about */
export const heading = (title, about) => h("div", {}, h("h1", {}, title), h("p.soft", {}, about));
/** @param {Child} title @param {Child[]} children */
export const card = (title, ...children) => h("section.card", {}, title ? h("h2", {}, title) : null, ...children);
/** @param {Child[]} children */
export const empty = (...children) => h("p.empty", {}, ...children);
/** @param {any} error */
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
/** @param {unknown} value */
export const block = (value) => h("pre", { tabindex: 0 }, typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** @param {[string, string | number, string?][]} figures each a label, a figure and a tone */
export const tiles = (figures) =>
  h("div.tiles", {}, figures.map(([label, figure, tone]) =>
    h(tone ? `div.card.${tone}` : "div.card", {}, h("b", {}, typeof figure === "number" ? number(figure) : figure), h("span", {}, label))));

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h("dl", {}, pairs.filter(([, value]) => value).flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** @param {string[]} labels @param {Child[]} cells */
export const row = (labels, cells) =>
  h("tr", {}, cells.map((cell, index) => h("td", { "data-label": labels[index] }, h("div", {}, cell))));

/** @param {string[]} labels @param {Child[][]} rows */
export const table = (labels, rows) =>
  h("table", {}, h("thead", {}, h("tr", {}, labels.map((label) => h("th", { scope: "col" }, label)))),
    h("tbody", {}, rows.map((cells) => row(labels, cells))));

/** A button whose work shows its failure in `out`. @param {string} spec @param {string} label @param {Element} out @param {() => Promise<unknown>} work */
export function action(spec, label, out, work) {
  const button = h(spec, { type: "button" }, label);
  button.addEventListener("click", async () => {
    // `disabled` would take the keyboard's focus away.
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    await work().catch((error) => fill(out, problem(error)));
    button.ariaDisabled = null;
  });
  return button;
}

/** @param {string} label @param {string} name @param {URLSearchParams} given @param {string | string[]} hint a placeholder, or the choices */
export function field(label, name, given, hint) {
  const options = (/** @type {string[]} */ choices) =>
    ["", ...choices].map((value) => h("option", { value, selected: value === given.get(name) }, value || "All"));
  return h("label", {}, label, Array.isArray(hint)
    ? h("select", { name }, options(hint))
    : h("input", { name, value: given.get(name), placeholder: hint, autocomplete: "off" }));
}

/** @param {HTMLFormElement} form @returns {Record<string, string>} */
export const values = (form) => Object.fromEntries(query(/** @type {any} */ (Object.fromEntries(new FormData(form)))));

/** Filters live in the address, so that a view can be shared. @param {string} section @param {Child[]} fields */
export function filters(section, ...fields) {
  const apply = (/** @type {any} */ event) => {
    event.preventDefault();
    location.hash = `#/${section}?${query(values(event.target))}`;
  };
  return h("form.row", { onsubmit: apply }, ...fields, h("button", {}, "Filter"));
}

/** @returns {Promise<string[]>} */
export async function tenants() {
  const listing = await api("/v1/tenants");
  return [...listing.tenants.map((/** @type {any} */ each) => each.tenant), ...(listing.damaged ?? [])];
}

/** Stacked bars over time. @param {Record<string, Record<string, number>>} hours @param {string[]} kinds @param {string} label */
export function chart(hours, kinds, label) {
  const hour = 3_600_000;
  const times = Object.keys(hours).sort().map(Date.parse);
  if (!times.length) return null;
  const [first, last] = [times[0], times[times.length - 1]];
  const step = Math.ceil((last - first + hour) / hour / 96) * hour;
  const bars = Array.from({ length: Math.max(12, Math.floor((last - first) / step) + 1) }, () => kinds.map(() => 0));
  for (const [at, counts] of Object.entries(hours)) {
    kinds.forEach((kind, index) => (bars[Math.floor((Date.parse(at) - first) / step)][index] += counts[kind] ?? 0));
  }
  const most = Math.max(...bars.map((bar) => bar.reduce((sum, count) => sum + count)));
  const spelt = (/** @type {number} */ index) => new Date(first + index * step).toISOString().slice(0, 16).replace("T", " ");
  const rects = bars.flatMap((bar, x) => {
    let y = most;
    return bar.map((height, index) => height > 0 &&
      h(`rect.${kinds[index]}`, { x, y: (y -= height), width: 0.8, height }, h("title", {}, `${height} ${kinds[index]} from ${spelt(x)}`)));
  });
  return h("div", {}, h("svg.chart", { viewBox: `0 0 ${bars.length} ${most}`, preserveAspectRatio: "none", role: "img", "aria-label": label }, rects),
    h("div.axis", {}, h("span", {}, spelt(0)), h("span", {}, `${step / hour} h a bar, at most ${number(most)}`), h("span", {}, `${spelt(bars.length)} UTC`)));
}

/** A button that adds pages to a table. @param {string} path @param {any} page @param {(page: any) => void} add */
export function more(path, page, add) {
  const out = h("div");
  const button = action("button", "Show more", out, async () => {
    page = await api(`${path}&${query({ cursor: page.next_cursor })}`);
    add(page);
    button.hidden = !page.next_cursor;
  });
  return page.next_cursor && h("div.row", {}, button, out);
}
