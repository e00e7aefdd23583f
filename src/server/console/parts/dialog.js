// @ts-check
// Asks for a confirmation before something is changed.
import { h } from "./dom.js";
import { actionButton } from "./forms.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {import("./dom.js").Child} body
 * @property {string} verb the label of the button that goes ahead
 * @property {boolean} [isDangerous]
 * @property {{label: string, isRequired?: boolean, value?: string}} [text] a reason or a comment to ask for
 * @property {string} [acknowledgement] a statement that must be ticked
 * @property {(text: string) => Promise<unknown>} work its failure is shown in the dialog, which then stays open
 */

/**
 * Gives whether the work was done.
 * @param {Question} question
 * @returns {Promise<boolean>}
 */
export function confirmThen({ title, body, verb, isDangerous, text, acknowledgement, work }) {
  const output = h("div");
  const input = h("input", {
    required: text?.isRequired,
    pattern: ".*\\S.*",
    maxlength: 1000,
    value: text?.value,
    autocomplete: "off",
  });
  const confirm = actionButton(isDangerous ? "button.danger" : "button.primary", verb, output, async () => {
    if (!form.reportValidity()) return;
    await work(input.value.trim());
    dialog.close("done");
  });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    confirm.click();
  };
  const form = h(
    "form",
    { onsubmit: submit },
    text && h("label", {}, text.label, input),
    acknowledgement && h("label.tick", {}, h("input", { type: "checkbox", required: true }), acknowledgement),
    output,
    h("div.row.end", {}, h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), confirm),
  );
  // The title takes the focus, so that a long dialog opens at its top.
  const heading = h("h2", { id: "dialog-title", tabindex: -1, autofocus: true }, title);
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" }, heading, body, form);
  document.body.append(dialog);
  dialog.showModal();
  addEventListener("hashchange", () => dialog.close(), { once: true });
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}
