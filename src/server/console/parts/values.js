// @ts-check
// Shows single values: numbers, times, hashes, outcomes and links.
import { address } from "../address.js";
import { may } from "../api.js";
import { h } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

const SHORT_HASH_LENGTH = 12;
const EXCERPT_LENGTH = 110;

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

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * A decision's outcome. One that was only observed must not look like one that stopped something.
 * @param {any} event
 */
export function outcomeBadge(event) {
  if (!event.outcome) return badge(event.kind.replace(".", " "), "none");
  const isOnlyObserved = event.enforced === false && ["block", "require_approval"].includes(event.outcome);
  return isOnlyObserved ? badge(`observed: would ${event.outcome}`, "observed") : badge(event.outcome);
}

/**
 * Why a decision came out as it was recorded.
 * @param {any} event
 */
export function recordedReason(event) {
  if (event.reason === "no_rule_fired") return h("span.soft", {}, "No rule fired");
  return [event.rule, event.reason].filter(Boolean).join(": ");
}

/**
 * A link to one event, session or policy version. A user who could not open it gets the label alone.
 * @param {string} screen @param {string} id @param {import("../address.js").Values} query @param {Child} label
 */
export function link(screen, id, query, label) {
  const isOpen = may("read:sessions") || (screen === "policies" && may("write:policies"));
  return isOpen ? h("a", { href: address(screen, query, id) }, label) : h("span", {}, label);
}

/**
 * Shows text as it is, and any other value as indented JSON.
 * @param {unknown} value
 */
export function block(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return h("pre", { tabindex: 0 }, text);
}

/**
 * A value on one line, which opens to all of it if it is long.
 * @param {unknown} value
 */
export function excerpt(value) {
  const line = typeof value === "string" ? value : JSON.stringify(value);
  if (line.length <= EXCERPT_LENGTH) return code(line);
  return h("details", {}, h("summary", {}, code(`${line.slice(0, EXCERPT_LENGTH)}…`)), block(value));
}
