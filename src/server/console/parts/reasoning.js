// @ts-check
// Shows how a policy decides one action, rule by rule.
import { h } from "./dom.js";
import { card, folded, note, notice, table } from "./layout.js";
import { badge, code, counted, link, shortHash, time } from "./values.js";

/**
 * One condition, with the value that it was tested on first. Any events that it rests on follow.
 * @param {any} check @param {string} tenant
 */
export function checkLine(check, tenant) {
  const address = check.condition.match(/^origin of (.*)/s)?.[1];
  const earlier = (check.earlier ?? []).map((/** @type {any} */ event) =>
    h(
      "small",
      {},
      link("events", event.id, { tenant }, time(event.at)),
      ` ${event.action}`,
      !address && ` +${event.unreadable ?? event.amount}`,
    ),
  );
  const explanation = address ? check.value.replace(/^\w+: this address/, "This address") : check.condition;
  return h("div.check", {}, h("b", {}, code(address ?? check.value)), h("small", {}, explanation), earlier);
}

/** @param {string} title @param {any} reasoning @param {string} tenant */
export function reasoningCard(title, reasoning, tenant) {
  const cells = (/** @type {any} */ rule) => [
    [h("b", {}, rule.id), note(rule.outcome.replace("_", " "), rule.advisory && ", advisory")],
    badge(rule.status),
    rule.checks.map((/** @type {any} */ check) => checkLine(check, tenant)),
  ];
  const rulesTable = (/** @type {any[]} */ rules) => table(["Rule", "Result", "What settled it"], rules.map(cells));
  const fired = reasoning.rules.filter((/** @type {any} */ rule) => rule.status !== "not_matched");
  const others = reasoning.rules.filter((/** @type {any} */ rule) => rule.status === "not_matched");
  const decider = reasoning.rule ? ` by ${reasoning.rule}` : " by the default";
  return card(
    title,
    h("p", {}, badge(reasoning.outcome), decider, ", in version ", shortHash(reasoning.policy_hash)),
    reasoning.approximation && notice("warn", `This is an approximation: ${reasoning.approximation}.`),
    fired.length > 0 && rulesTable(fired),
    others.length > 0 && folded(`${counted(others.length, "rule")} did not fire`, rulesTable(others)),
  );
}
