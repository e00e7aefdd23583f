// @ts-check
// The stops in force, and the form that starts one.
import { get, may, post, tenantNames, user } from "../api.js";
import { confirmThen } from "../parts/dialog.js";
import { fill, h } from "../parts/dom.js";
import { formValues, tenantField, textField } from "../parts/forms.js";
import { card, empty, heading, note } from "../parts/layout.js";
import { describeStop, stopNotice } from "../parts/stop.js";
import { pollNow } from "../polling.js";

/** @param {import("../address.js").Route} route */
export async function stopsScreen({ query, signal }) {
  const [overview, tenants] = await Promise.all([get("/v1/overview"), tenantNames()]);
  const list = h("div");
  let shown = "";
  const show = (/** @type {any} */ { stops }) => {
    if (!stops || shown === JSON.stringify(stops)) return;
    shown = JSON.stringify(stops);
    fill(list, stops.length ? stops.map(stopNotice) : empty("No stop is in force."));
  };
  show(overview);
  addEventListener("overview", (/** @type {any} */ event) => show(event.detail), { signal });
  return [
    heading("Stops", "A stop blocks every matching action at once, whatever the policies and approvals say."),
    may("write:policies") &&
      card("Stop agents", stopForm(query, tenants), note("An empty field matches everything, and * matches any text.")),
    card("In force", list),
  ];
}

/** @param {import("../address.js").Values} query @param {string[]} tenants */
function stopForm(query, tenants) {
  const submit = async (/** @type {any} */ event) => {
    event.preventDefault();
    const { tenant, for: span, ...globs } = formValues(event.target);
    const stop = {
      tenant: user.tenant || tenant || null,
      match: Object.fromEntries(Object.entries(globs).filter(([, glob]) => glob)),
    };
    await confirmThen({
      title: "Stop now?",
      body: h("p", {}, `This blocks ${describeStop(stop)}, ${span ? `for ${span}` : "until someone resumes them"}.`),
      verb: "Stop now",
      isDangerous: true,
      text: { label: "Reason, which the agents are told", isRequired: true },
      work: (reason) => post("/v1/stops", { ...stop, reason, for: span || null }),
    });
    pollNow();
  };
  return h(
    "form.row",
    { onsubmit: submit },
    tenantField(query, tenants, "Every tenant"),
    textField("Agent", "agent", query, "any"),
    textField("Action", "action", query, "any"),
    textField("Session", "session", query, "any"),
    textField("For", "for", query, "30m, or no end"),
    h("button.danger", {}, "Stop"),
  );
}
