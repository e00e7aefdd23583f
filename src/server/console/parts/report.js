// @ts-check
// The parts of a replay's report.
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { card, note, notice, table, tile, tiles } from "./layout.js";
import { badge, counted, number } from "./values.js";

export const CAVEAT =
  "Replay changes nothing. The model is not run again, so it cannot say what an agent would have done next.";
const CHANGES = { loosened: "Loosened", tightened: "Tightened", rerouted: "Rerouted" };
/** A group of changes with more agents than this shows only their number. */
const AGENTS_NAMED_MAX = 2;

/** @param {any} report */
export function reportTiles(report) {
  return tiles(
    tile("loosened", report.loosened, report.loosened ? "loosened" : ""),
    tile("tightened", report.tightened, "tightened"),
    tile("rerouted", report.rerouted, "rerouted"),
    tile("not replayed", report.not_replayed.count, report.not_replayed.count ? "warn" : ""),
    tile("unchanged", report.compared - report.changed_count),
  );
}

/**
 * All that could make a reader trust the figures too much.
 * @param {any} report
 */
export function reportWarnings(report) {
  const warnings = [];
  if (!report.total) warnings.push("There was no decision to replay, so this says nothing about the candidate.");
  for (const rule of report.weakened_rules ?? []) {
    warnings.push(`The rule ${rule.id} is ${rule.change}: ${rule.why}.`);
  }
  if (report.changed_by_missing_default) {
    warnings.push(
      `The candidate has no default, so it blocks ${counted(report.changed_by_missing_default, "action")} that no rule matches.`,
    );
  }
  for (const { count, reason, rule, field } of report.not_replayed.details) {
    warnings.push(
      `Not replayed: ${number(count)} (${reason.replace("_", " ")})${rule ? `; ${rule} needs ${field}` : ""}.`,
    );
  }
  for (const { field, nearest } of report.unknown_fields) {
    warnings.push(`No record has ${field}${nearest ? `; did you mean ${nearest}?` : "."}`);
  }
  for (const { id, nearest_action: nearest } of report.rules) {
    if (nearest) warnings.push(`No recorded action matches the rule ${id}; did you mean ${nearest}?`);
  }
  const lists = [
    ["Rules that may have fired, on decisions whose inputs are lacking", report.undecided_rules],
    ["Rules that never fired", report.total ? report.never_fired : []],
    ["Decided elsewhere, and so not replayed", report.unsupported_kinds],
  ];
  warnings.push(...lists.filter(([, names]) => names.length).map(([title, names]) => `${title}: ${names.join(", ")}.`));
  return (
    warnings.length > 0 &&
    notice(
      "warn",
      h(
        "ul",
        {},
        warnings.map((text) => h("li", {}, text)),
      ),
    )
  );
}

/**
 * A card for each kind of change, with its groups.
 * @param {any} report
 * @param {(index: number) => string} [addressOf] gives the address that lists a group's decisions
 */
export function changeCards(report, addressOf) {
  const groups = report.groups.map((/** @type {any} */ group, /** @type {number} */ index) => ({
    ...group,
    href: addressOf?.(index),
  }));
  return Object.entries(CHANGES).map(([change, title]) => {
    const own = groups.filter((/** @type {any} */ group) => group.change === change);
    const spec = change === "loosened" ? "section.card.alarm" : "section.card";
    const rows = table(["Decisions", "Change", "Action", "Rule", "Agents"], own.map(groupCells));
    return own.length > 0 && h(spec, {}, h("h2", {}, `${title}: ${number(report[change])}`), rows);
  });
}

/** @param {any} group */
function groupCells(group) {
  const agents = Object.keys(group.agents);
  const hadAnotherRule = group.original_rule && group.original_rule !== group.rule;
  return [
    group.href ? h("a", { href: group.href }, `List ${number(group.count)}`) : number(group.count),
    [badge(group.from), " → ", badge(group.to), group.nuance && note(group.nuance)],
    group.action,
    [group.rule ?? "the default", hadAnotherRule && note(`was ${group.original_rule}`)],
    agents.length > AGENTS_NAMED_MAX ? `${agents.length} agents` : agents.join(", "),
  ];
}

/** @param {any} report */
export function totalsCards(report) {
  const bars = chart(report.timeline, Object.keys(CHANGES), "Changes over time");
  const outcomes = Object.keys(report.before).map((outcome) => [
    badge(outcome),
    number(report.before[outcome]),
    number(report.after[outcome]),
  ]);
  const loads = report.approvals.map((/** @type {any} */ load) => [
    load.approvers,
    String(load.before_per_day),
    String(load.after_per_day),
  ]);
  return [
    bars && card("Changes over time", bars),
    h(
      "div.columns",
      {},
      card("Before and after", table(["Outcome", "Before", "After"], outcomes)),
      loads.length > 0 && card("Approvals a day", table(["Approvers", "Before", "After"], loads)),
    ),
  ];
}
