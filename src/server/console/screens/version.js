// @ts-check
// One version of a policy, beside the one in force, and the rollback to it.
import { address, go } from "../address.js";
import { get, may, user } from "../api.js";
import { reviewChange, scopeName } from "../parts/change.js";
import { differences } from "../parts/diff.js";
import { h } from "../parts/dom.js";
import { actionButton } from "../parts/forms.js";
import { card, heading, note, notice } from "../parts/layout.js";
import { block, shortHash } from "../parts/values.js";
import { DEFAULTS, historyOf } from "./policies.js";

/** @param {import("../address.js").Route} route */
export async function versionScreen({ id, query }) {
  // The default is changed only from an address that names it. One that names nothing offers no rollback.
  const scope = user.tenant || query.tenant;
  const tenant = scope === DEFAULTS ? "" : (scope ?? "");
  const inForce = await get("/v1/policies/current", { tenant });
  const [shown, { versions }] = await Promise.all([
    get(`/v1/policies/${encodeURIComponent(id)}`, { tenant, against: inForce.policy_hash }),
    historyOf(tenant),
  ]);
  const policies = address("policies", { tenant });
  const output = h("div");
  const wasInForce = versions.some((version) => version.policy_hash === shown.policy_hash);
  const rollBack = async () => {
    const isDone = await reviewChange({
      title: `Roll ${scopeName(tenant)} back?`,
      verb: "Roll back",
      path: "/v1/policies/rollback",
      body: { policy_hash: shown.policy_hash },
      tenant,
      seen: inForce.policy_hash,
      caution: wasInForce ? undefined : `This version was never in force for ${scopeName(tenant)}.`,
    });
    if (isDone) go(policies);
  };
  const button =
    may("write:policies") &&
    h("div.row", {}, actionButton("button.primary", "Roll back to this version", output, rollBack));
  const comparison =
    shown.policy_hash === inForce.policy_hash
      ? notice("good", `This version is in force for ${scopeName(tenant)}.`)
      : card(
          `How it differs from the version in force for ${scopeName(tenant)}`,
          differences(shown.diff, "In force", "This version"),
          button,
          output,
        );
  return [
    heading(["Version ", shortHash(shown.policy_hash)], null, h("a.button", { href: policies }, "All versions")),
    scope ? comparison : note("To compare it or roll back to it, open it from a tenant's history."),
    card(null, block(shown.yml)),
  ];
}
