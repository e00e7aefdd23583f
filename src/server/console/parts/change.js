// @ts-check
// Puts a policy in force, after stating for whom, with what effect, and under which baseline.
import { CONFLICT, get, post } from "../api.js";
import { confirmThen } from "./dialog.js";
import { differences } from "./diff.js";
import { h } from "./dom.js";
import { facts, folded, notice } from "./layout.js";
import { changeCards, reportWarnings } from "./report.js";
import { counted, number, shortHash, time } from "./values.js";

/** A change of the default names this many of the tenants that it governs. */
const TENANTS_NAMED_MAX = 12;
const STALE =
  "Someone has changed this policy since this page showed it. Nothing was changed. Reload to see their change.";

/** @param {string} tenant empty for the default policy */
export function scopeName(tenant) {
  return tenant ? `the tenant ${tenant}` : "the default";
}

/**
 * @typedef {object} Change
 * @property {string} title
 * @property {string} verb
 * @property {string} path the route that makes it
 * @property {object} body what that route needs besides the options of every change
 * @property {string} tenant empty for the default policy
 * @property {string} seen the hash of the version in force that the user was shown
 * @property {string} [caution]
 */

/**
 * Gives whether the change was made.
 * @param {Change} change
 */
export async function reviewChange({ title, verb, path, body, tenant, seen, caution }) {
  const send = (/** @type {object} */ options) =>
    post(path, { ...body, tenant: tenant || null, expect: seen, ...options }).catch((error) => {
      throw error.status === CONFLICT ? new Error(STALE) : error;
    });
  const [trial, baseline] = await Promise.all([send({ dry_run: true }), get("/v1/baseline")]);
  const report = trial.replay;
  const isLooser = report.loosened > 0 || report.weakened_rules?.length > 0;
  const statement = facts([
    ["Scope", scopeText(tenant, trial.governs)],
    ["Version", [shortHash(trial.in_force), " → ", shortHash(trial.policy_hash)]],
    [
      "Baseline",
      baseline.policy_hash
        ? [shortHash(baseline.policy_hash), " still applies on top, and this cannot loosen it"]
        : "None is set",
    ],
    ["Effect", effectText(report)],
  ]);
  return confirmThen({
    title,
    body: [
      statement,
      caution && notice("warn", caution),
      isLooser && notice("bad", h("b", {}, "This loosens the policy."), " Actions that are stopped now may go ahead."),
      reportWarnings(report),
      report.changed_count > 0 && folded("The changed decisions", changeCards(report)),
      folded("The changed rules", differences(trial.diff, "In force", "After")),
    ],
    verb,
    isDangerous: isLooser,
    text: { label: "Reason, for the record", isRequired: true },
    acknowledgement: isLooser ? "I mean to loosen it" : undefined,
    work: (reason) => send({ reason }),
  });
}

/** @param {string} tenant @param {string[]} governed */
function scopeText(tenant, governed) {
  if (tenant) return `Only the tenant ${tenant}`;
  const names =
    governed.slice(0, TENANTS_NAMED_MAX).join(", ") + (governed.length > TENANTS_NAMED_MAX ? " and more" : "");
  return `The default: every new tenant, and ${counted(governed.length, "tenant")} with no policy of its own${names && ` (${names})`}`;
}

/** @param {any} report */
function effectText(report) {
  if (!report.total) return "Unknown, since there is no history to try it on";
  const counts = `${number(report.loosened)} loosened, ${number(report.tightened)} tightened and ${number(report.rerouted)} rerouted`;
  return [
    `${counts}, of ${counted(report.total, "decision")} from `,
    time(report.first_at),
    " to ",
    time(report.last_at),
    " UTC",
  ];
}
