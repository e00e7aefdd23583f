// @ts-check
// Shows how two policies differ, rule by rule.
import { h } from "./dom.js";
import { note, table } from "./layout.js";
import { badge, code } from "./values.js";

/** @param {any} diff @param {string} before @param {string} after the names of the two sides */
export function differences(diff, before, after) {
  const rows = [
    ...changeRows([{ id: "", changes: diff.settings }], "setting", "warn"),
    ...changeRows(diff.removed, "removed", "bad"),
    ...changeRows(diff.added, "added", "good"),
    ...changeRows(diff.changed, "changed", "changed"),
  ];
  if (!rows.length && !diff.reordered) return note("The two have the same rules and settings.");
  return [
    rows.length > 0 && h("div.diff", {}, table(["Rule", "Part", before, after], rows)),
    diff.reordered && h("p", {}, "The rules stand in another order."),
  ];
}

/**
 * One row for each changed part of each rule.
 * @param {any[]} rules
 * @param {string} word
 * @param {string} tone
 */
function changeRows(rules, word, tone) {
  const rows = [];
  for (const rule of rules) {
    for (const change of rule.changes) {
      rows.push([[badge(word, tone), " ", rule.id], change.path, diffValue(change.from), diffValue(change.to)]);
    }
  }
  return rows;
}

/** @param {string | null} value */
function diffValue(value) {
  return value === null ? h("span.soft", {}, "not set") : code(value);
}
