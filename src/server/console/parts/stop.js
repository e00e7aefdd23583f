// @ts-check
// Shows a stop, with the button that ends it.
import { may, post, user } from "../api.js";
import { pollNow } from "../polling.js";
import { confirmThen } from "./dialog.js";
import { h } from "./dom.js";
import { time } from "./values.js";

/** @param {{tenant?: string | null, match: Record<string, string>}} stop */
export function describeStop({ tenant, match }) {
  const conditions = Object.entries(match).map(([field, glob]) => `${field} ${glob}`);
  const actions = conditions.length ? `actions with ${conditions.join(" and ")}` : "all actions";
  return `${actions} in ${tenant || "every tenant"}`;
}

/** @param {any} stop */
export function stopNotice(stop) {
  const mayResume = may("write:policies") && (stop.tenant || !user.tenant);
  const end = stop.expires_at ? [" until ", time(stop.expires_at)] : null;
  const text = h(
    "div",
    {},
    h("b", {}, `Stopped: ${describeStop(stop)}. `),
    stop.reason,
    h("small", {}, ` By ${stop.actor}, from `, time(stop.started_at), end, " UTC"),
  );
  return h("div.notice.bad.split", {}, text, mayResume && h("button", { onclick: () => resume(stop) }, "Resume"));
}

/** @param {any} stop */
async function resume(stop) {
  await confirmThen({
    title: "Resume?",
    body: h("p", {}, `From now on the policies decide ${describeStop(stop)} again, unless another stop covers them.`),
    verb: "End the stop",
    text: { label: "Reason (optional)" },
    work: (reason) => post(`/v1/stops/${stop.name}/resume`, { reason: reason || null }, { tenant: stop.tenant }),
  });
  pollNow();
}
