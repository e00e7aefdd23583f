// @ts-check
// Edits a policy and puts it in force.
import { address, go } from "../address.js";
import { get, may } from "../api.js";
import { reviewChange, scopeName } from "../parts/change.js";
import { confirmThen } from "../parts/dialog.js";
import { differences } from "../parts/diff.js";
import { fill, h } from "../parts/dom.js";
import { Editor } from "../parts/editor.js";
import { actionButton, formValues, textField } from "../parts/forms.js";
import { card, heading, notice } from "../parts/layout.js";
import { counted, number, shortHash } from "../parts/values.js";

/** @param {import("../address.js").Route} route */
export async function editScreen(route) {
  const editor = await Editor.open(route);
  const { tenant } = editor;
  const output = h("div", { "aria-live": "polite" });
  editor.onEdit = () => fill(output);
  const apply = async () => {
    if (!(await editor.check())) return;
    const change = {
      title: `Apply this policy to ${scopeName(tenant)}?`,
      verb: "Apply",
      path: "/v1/policies",
      body: { yml: editor.text },
    };
    if (!(await reviewChange({ ...change, tenant, seen: editor.base }))) return;
    editor.forget();
    go(address("policies", { tenant }));
  };
  const replay = async () =>
    go(address("replay", { ...(await editor.addressValues()), since: "7d", against: "current" }));
  const isStale = editor.base !== editor.inForce.policy_hash;
  const actions = [
    may("write:policies") && !isStale && actionButton("button.primary", "Review and apply", output, apply),
    may("read:sessions") && actionButton("button", "Open in Replay", output, replay),
    may("read:sessions") && actionButton("button", "Suggest a draft", output, () => suggest(editor, output)),
  ];
  return [
    heading(
      tenant ? `Edit the policy of ${tenant}` : "Edit the default policy",
      "Nothing changes until you have seen its effect and confirmed it.",
    ),
    isStale && (await staleCard(editor)),
    card(null, editor.element, h("div.row", {}, actions), output),
  ];
}

/**
 * A draft cannot be applied over a change that its author has not seen.
 * @param {Editor} editor
 */
async function staleCard(editor) {
  const { tenant, inForce, base } = editor;
  const compared = await get(`/v1/policies/${inForce.policy_hash}`, { tenant, against: base }).catch(() => null);
  const goOn = () => editor.rebase().then(() => go());
  return h(
    "section.card.alarm",
    {},
    h("h2", {}, "The policy has changed since this draft was begun"),
    h(
      "p",
      {},
      "It was ",
      shortHash(base),
      " and is now ",
      shortHash(inForce.policy_hash),
      ". Applying the draft undoes that change, unless you carry it over.",
    ),
    compared && differences(compared.diff, "Then", "Now"),
    h("div.row", {}, h("button", { onclick: goOn }, "I have seen this change")),
  );
}

/** @param {Editor} editor @param {Element} output */
function suggest(editor, output) {
  const range = h(
    "form",
    { onsubmit: (/** @type {Event} */ event) => event.preventDefault() },
    textField("History since (UTC)", "since", { since: "30d" }),
  );
  return confirmThen({
    title: "Start from a suggested draft?",
    body: [
      h(
        "p",
        {},
        "It takes the history as good behaviour, and holds what is unlike it. It replaces the text in the editor.",
      ),
      range,
    ],
    verb: "Suggest",
    async work() {
      const { yaml, trial } = await get("/v1/policies/suggestion", { tenant: editor.tenant, ...formValues(range) });
      editor.replaceText(yaml);
      const load =
        trial &&
        `A draft from the first four fifths of this history would have held ${number(trial.held)} of ${counted(trial.sessions, "session")} in the last fifth. `;
      fill(output, notice("plain", load, "It has none of the rules now in force, so read it before you apply it."));
    },
  });
}
