// @ts-check
// The approvals inbox, and policy versions.
import * as ui from "./parts.js";
const { h, api, badge, card, link, time } = ui;

/** @param {any} approval */
function request(approval) {
  const { event, id, tenant } = approval;
  const [out, comment, status] = [h("div", { "aria-live": "polite" }), h("input", { autocomplete: "off" }), h("span")];
  const show = (/** @type {any} */ now) => {
    ui.fill(status, badge(now.status), h("small", {}, ` ${now.granted_by.length} of ${now.quorum}`));
    controls.hidden = now.status !== "pending";
  };
  const vote = (/** @type {string} */ verb) => async () => {
    await api(`/v1/approvals/${id}/${verb}?${ui.query({ tenant })}`, comment.value ? { comment: comment.value } : {});
    show(await api(`/v1/approvals/${id}?${ui.query({ tenant })}`));
    ui.fill(out, h("p.soft", {}, verb === "grant" ? "Your approval is recorded." : "Your denial is recorded."));
  };
  const controls = h("div", {}, h("div.row", {}, h("label", {}, "Comment (optional)", comment), ui.action("button.primary", "Approve", out, vote("grant")), ui.action("button", "Deny", out, vote("deny"))));
  show(approval);
  return card([link("events", id, tenant, event.action), " ", status], ui.facts([
    ["Why it is held", [event.rule, event.reason].filter(Boolean).join(": ")], ["Agent", `${event.agent} in ${tenant}${event.on_behalf_of ? `, for ${event.on_behalf_of}` : ""}`],
    ["Target", event.target], ["Approvers", approval.approvers.join(", ") || "Anyone but the requester"], ["Expires (UTC)", time(approval.expires_at)],
    ["Arguments", event.args ? ui.block(event.args) : event.payload_hash && "Not stored"], ["Model output", event.model_output && ui.block(event.model_output)],
  ]), controls, out);
}

export async function approvals() {
  const { approvals, standing_grants: grants } = await api("/v1/approvals");
  return [
    ui.heading("Approvals", "Actions that wait for a person. An approval lets that very action go ahead, once."),
    approvals.length ? h("div.columns", {}, approvals.slice(0, 200).map(request)) : card(null, ui.empty("Nothing is waiting. Actions that a require_approval rule holds will appear here.")),
    approvals.length > 200 && h("p.soft", {}, `These are the oldest 200 of ${ui.number(approvals.length)}.`),
    grants.length > 0 && card("Standing grants", ui.table(["Scope", "By", "Until (UTC)"],
      grants.map((/** @type {any} */ grant) => [link("events", grant.id, "", JSON.stringify(grant.scope)), grant.by.user, time(grant.expires_at)]))),
  ];
}

/** @param {any} diff */
function differences(diff) {
  const side = (/** @type {string | null} */ value) => (value === null ? h("span.soft", {}, "not set") : h("code", {}, value));
  const lines = (/** @type {any[]} */ rules, /** @type {string} */ word, /** @type {string} */ tone) =>
    rules.flatMap((rule) => rule.changes.map((/** @type {any} */ change) => [[badge(word, tone), " ", rule.id], change.path, side(change.from), side(change.to)]));
  const rows = [...lines([{ id: "", changes: diff.settings }], "setting", "warn"), ...lines(diff.removed, "removed", "bad"), ...lines(diff.added, "added", "good"), ...lines(diff.changed, "changed", "changed")];
  return [rows.length > 0 && h("div.diff", {}, ui.table(["Rule", "Part", "In force", "This version"], rows)), diff.reordered && h("p", {}, "The rules stand in another order.")];
}

/** @param {ui.Place} place */
export async function policies({ id, query }) {
  const versions = (await api("/v1/policies")).versions.reverse();
  const own = (/** @type {any} */ version) => (version.tenant === "_default" ? "" : version.tenant);
  const isLatest = (/** @type {any} */ version) => versions.find((/** @type {any} */ other) => other.tenant === version.tenant) === version;
  const cells = (/** @type {any} */ version) => [
    [link("policies", version.policy_hash, own(version), ui.short(version.policy_hash)), " ", isLatest(version) && !version.inherited && badge("In force", "good")],
    own(version) || "The default", time(version.at), version.actor, [version.rollback && badge("Rollback", "warn"), version.inherited && "Follows the default", " ", version.reason],
  ];
  const top = ui.heading("Policies", "Every version is kept. A rollback is a new event, so nothing is lost.");
  if (!versions.length) return [top, card(null, ui.empty("No policy is applied, so everything is blocked. ", h("code", {}, "precedent init"), " writes one to start from."))];
  const [hash, tenant] = id ? [id, query.get("tenant")] : [versions[0].policy_hash, own(versions[0])];
  const [shown, current] = await Promise.all([hash, "current"].map((name) => api(`/v1/policies/${encodeURIComponent(name)}?${ui.query({ tenant, against: "current" })}`)));
  const out = h("div");
  const rollBack = ui.action("button.primary", "Roll back to this version", out, async () => {
    if (!confirm(`Put this version in force for ${tenant || "every tenant with no policy of its own"}?`)) return;
    await api("/v1/policies/rollback", { policy_hash: shown.policy_hash, tenant: tenant || null, expect: current.policy_hash });
    dispatchEvent(new Event("hashchange"));
  });
  return [
    top, card("History", ui.table(["Version", "For", "Since (UTC)", "By", "Note"], versions.map(cells))),
    shown.policy_hash !== current.policy_hash && card("How it differs from the version in force", differences(shown.diff), h("div.row", {}, rollBack), out),
    card(["Version ", ui.short(shown.policy_hash)], ui.block(shown.yml)),
  ];
}
