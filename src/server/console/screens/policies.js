// @ts-check
// The policy in force for one tenant or for the default, and its history.
import { address, go } from "../address.js";
import { get, may, tenantNames, user } from "../api.js";
import { reviewChange, scopeName } from "../parts/change.js";
import { h } from "../parts/dom.js";
import { savedDraft } from "../parts/drafts.js";
import { actionButton, formValues, tenantField } from "../parts/forms.js";
import { card, folded, heading, note, notice, table } from "../parts/layout.js";
import { badge, block, link, shortHash, time } from "../parts/values.js";

/** The tenant whose chain records the default policy. */
export const DEFAULTS = "_default";

/**
 * The changes for a tenant or for the default, newest first, and whether the tenant has a policy of its own.
 * @param {string} tenant
 */
export async function historyOf(tenant) {
  const listing = await get("/v1/policies", { tenant: tenant || DEFAULTS }).catch((error) =>
    tenant ? Promise.reject(error) : get("/v1/policies"),
  );
  /** @type {any[]} */
  const versions = listing.versions
    .filter((/** @type {any} */ version) => [tenant, DEFAULTS].includes(version.tenant))
    .reverse();
  const own = versions.find((version) => version.tenant === tenant);
  return { versions, hasOwn: Boolean(own && !own.inherited) };
}

/** @param {import("../address.js").Route} route */
export async function policiesScreen({ query }) {
  const tenant = user.tenant || query.tenant || "";
  const [{ versions, hasOwn }, inForce, baseline, tenants] = await Promise.all([
    historyOf(tenant),
    get("/v1/policies/current", { tenant }),
    get("/v1/baseline"),
    tenantNames(),
  ]);
  const output = h("div");
  const choose = (/** @type {any} */ event) => {
    event.preventDefault();
    go(address("policies", formValues(event.currentTarget)));
  };
  const unset = async () => {
    const change = {
      title: `Return ${tenant} to the default?`,
      verb: "Return to the default",
      path: "/v1/policies/unset",
      body: {},
    };
    if (await reviewChange({ ...change, tenant, seen: inForce.policy_hash })) go();
  };
  const editLabel = savedDraft(tenant) ? "Go on with your draft" : "Edit";
  const actions = [
    may("write:policies") && h("a.button.primary", { href: address("edit", { tenant }) }, editLabel),
    may("write:policies") && hasOwn && actionButton("button", "Return to the default", output, unset),
    may("read:sessions") && h("a.button", { href: address("replay", { tenant }) }, "Replay a change"),
  ];
  const tenantsState = hasOwn ? "It has a policy of its own." : "It follows the default policy.";
  return [
    heading("Policies", "Every version is kept. A rollback is a new event, so nothing is lost."),
    h("form.row.narrow", { onchange: choose, onsubmit: choose }, tenantField(query, tenants, "The default")),
    !versions.length && notice("warn", "No policy is applied, so everything is blocked."),
    card(
      [`In force for ${scopeName(tenant)}: `, shortHash(inForce.policy_hash)],
      note(tenant ? tenantsState : "It governs every tenant that has no policy of its own."),
      h("div.row", {}, actions),
      output,
      block(inForce.yml),
      baseline.yml ? folded("The baseline, which applies on top", block(baseline.yml)) : note("No baseline is set."),
    ),
    versions.length > 0 && historyCard(versions, tenant, hasOwn),
  ];
}

/** @param {any[]} versions @param {string} tenant @param {boolean} hasOwn */
function historyCard(versions, tenant, hasOwn) {
  const inForce = versions.find((version) => version.tenant === (hasOwn ? tenant : DEFAULTS));
  const rows = versions.map((version) => [
    [
      link("policies", version.policy_hash, { tenant: tenant || DEFAULTS }, shortHash(version.policy_hash)),
      " ",
      version === inForce && badge("In force", "good"),
    ],
    version.tenant === DEFAULTS ? "The default" : version.tenant,
    time(version.at),
    version.actor,
    [
      version.rollback && badge("Rollback", "warn"),
      version.inherited && badge("Back to the default", "none"),
      " ",
      version.reason,
    ],
  ]);
  return card("History", table(["Version", "For", "Since (UTC)", "By", "Note"], rows));
}
