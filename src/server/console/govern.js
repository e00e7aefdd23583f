// @ts-check
// The pages on which people change what the gate allows: approvals and policy versions.
import * as ui from "./parts.js";
const { h, api, badge, card, code, link, note, time } = ui;

const APPROVALS_SHOWN_MAX = 200;
/** The tenant whose chain records the default policy. */
const DEFAULTS_TENANT = "_default";

// Approvals

export async function approvalsPage() {
  const { approvals, standing_grants: grants } = await api("/v1/approvals");
  const cards = approvals.slice(0, APPROVALS_SHOWN_MAX).map(approvalCard);
  const nothingWaits = ui.empty("Nothing is waiting. Actions that a require_approval rule holds will appear here.");
  const hasMore = approvals.length > APPROVALS_SHOWN_MAX;
  return [
    ui.heading("Approvals", "Actions that wait for a person. An approval lets that very action go ahead, once."),
    cards.length ? h("div.columns", {}, cards) : card(null, nothingWaits),
    hasMore && note(`These are the oldest ${APPROVALS_SHOWN_MAX} of ${ui.number(approvals.length)}.`),
    grants.length > 0 && card("Standing grants", ui.table(["Scope", "By", "Until (UTC)"], grants.map(grantCells))),
  ];
}

/** @param {any} grant */
function grantCells(grant) {
  return [link("events", grant.id, "", JSON.stringify(grant.scope)), grant.by.user, time(grant.expires_at)];
}

/** @param {any} approval */
function approvalCard(approval) {
  const { event, id, tenant } = approval;
  const output = h("div", { "aria-live": "polite" });
  const comment = h("input", { autocomplete: "off" });
  const status = h("span");
  const approve = ui.actionButton("button.primary", "Approve", output, () => vote("grant"));
  const deny = ui.actionButton("button", "Deny", output, () => vote("deny"));
  const controls = h("div", {}, h("div.row", {}, h("label", {}, "Comment (optional)", comment), approve, deny));

  /** @param {any} current */
  function showStatus(current) {
    ui.fill(status, badge(current.status), h("small", {}, ` ${current.granted_by.length} of ${current.quorum}`));
    controls.hidden = current.status !== "pending";
  }

  /** @param {"grant" | "deny"} verb */
  async function vote(verb) {
    const query = ui.query({ tenant });
    const body = comment.value ? { comment: comment.value } : {};
    await api(`/v1/approvals/${id}/${verb}?${query}`, body);
    showStatus(await api(`/v1/approvals/${id}?${query}`));
    ui.fill(output, note(verb === "grant" ? "Your approval is recorded." : "Your denial is recorded."));
  }

  showStatus(approval);
  const title = [link("events", id, tenant, event.action), " ", status];
  return card(title, approvalFacts(approval), controls, output);
}

/** @param {any} approval */
function approvalFacts(approval) {
  const { event, tenant } = approval;
  const onBehalfOf = event.on_behalf_of ? `, for ${event.on_behalf_of}` : "";
  return ui.facts([
    ["Why it is held", [event.rule, event.reason].filter(Boolean).join(": ")],
    ["Agent", `${event.agent} in ${tenant}${onBehalfOf}`],
    ["Target", event.target],
    ["Approvers", approval.approvers.join(", ") || "Anyone but the requester"],
    ["Expires (UTC)", time(approval.expires_at)],
    ["Arguments", event.args ? ui.block(event.args) : event.payload_hash && "Not stored"],
    ["Model output", event.model_output && ui.block(event.model_output)],
  ]);
}

// Policies

/**
 * The history of versions, and the version that the address names or else the newest.
 * @param {ui.Route} route
 */
export async function policiesPage({ id, query }) {
  const listing = await api("/v1/policies");
  const newestFirst = listing.versions.reverse();
  const heading = ui.heading("Policies", "Every version is kept. A rollback is a new event, so nothing is lost.");
  if (!newestFirst.length) {
    const advice = [code("precedent init"), " writes one to start from."];
    return [heading, card(null, ui.empty("No policy is applied, so everything is blocked. ", advice))];
  }
  const hash = id || newestFirst[0].policy_hash;
  const tenant = id ? query.get("tenant") : tenantOf(newestFirst[0]);
  const [shown, inForce] = await Promise.all([fetchVersion(hash, tenant), fetchVersion("current", tenant)]);
  return [
    heading,
    historyCard(newestFirst),
    shown.policy_hash !== inForce.policy_hash && rollbackCard(shown, inForce, tenant),
    card(["Version ", ui.shortHash(shown.policy_hash)], ui.block(shown.yml)),
  ];
}

/**
 * The tenant that a version is for. It is empty for the default policy.
 * @param {any} version
 */
function tenantOf(version) {
  return version.tenant === DEFAULTS_TENANT ? "" : version.tenant;
}

/** @param {string} name @param {string | null} tenant */
function fetchVersion(name, tenant) {
  return api(`/v1/policies/${encodeURIComponent(name)}?${ui.query({ tenant, against: "current" })}`);
}

/** @param {any[]} newestFirst */
function historyCard(newestFirst) {
  const rows = newestFirst.map((version) => {
    const isTenantsNewest = newestFirst.find((other) => other.tenant === version.tenant) === version;
    const isInForce = isTenantsNewest && !version.inherited;
    const versionLink = link("policies", version.policy_hash, tenantOf(version), ui.shortHash(version.policy_hash));
    return [
      [versionLink, " ", isInForce && badge("In force", "good")],
      tenantOf(version) || "The default",
      time(version.at),
      version.actor,
      [version.rollback && badge("Rollback", "warn"), version.inherited && "Follows the default", " ", version.reason],
    ];
  });
  return card("History", ui.table(["Version", "For", "Since (UTC)", "By", "Note"], rows));
}

/** @param {any} shown @param {any} inForce @param {string | null} tenant */
function rollbackCard(shown, inForce, tenant) {
  const output = h("div");
  const button = ui.actionButton("button.primary", "Roll back to this version", output, async () => {
    if (!confirm(`Put this version in force for ${tenant || "every tenant with no policy of its own"}?`)) return;
    const body = { policy_hash: shown.policy_hash, tenant: tenant || null, expect: inForce.policy_hash };
    await api("/v1/policies/rollback", body);
    // This makes the app load the page again.
    dispatchEvent(new Event("hashchange"));
  });
  return card("How it differs from the version in force", differences(shown.diff), h("div.row", {}, button), output);
}

/** @param {any} diff */
function differences(diff) {
  const rows = [
    ...changeRows([{ id: "", changes: diff.settings }], "setting", "warn"),
    ...changeRows(diff.removed, "removed", "bad"),
    ...changeRows(diff.added, "added", "good"),
    ...changeRows(diff.changed, "changed", "changed"),
  ];
  return [
    rows.length > 0 && h("div.diff", {}, ui.table(["Rule", "Part", "In force", "This version"], rows)),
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
