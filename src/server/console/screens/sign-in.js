// @ts-check
// Signing in, with the company's account or a token. The address stays, so that a link leads where it was meant to.
import { begin, isOffered, storeToken } from "../credentials.js";
import { fill, h } from "../parts/dom.js";
import { actionButton } from "../parts/forms.js";
import { card, heading, note, problem } from "../parts/layout.js";

/** @param {() => void} onToken @param {Error} [error] why the last sign-in ended */
export function signInScreen(onToken, error) {
  const output = h("div", {}, error && problem(error));
  const input = h("input", { type: "password", autocomplete: "off", required: true });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const token = input.value.trim();
    // No other character can be sent in a header.
    if (!/^[!-~]+$/.test(token)) {
      fill(output, problem(new Error("That is no token: it has a space or a special character. Copy it again.")));
      return;
    }
    storeToken(token);
    onToken();
  };
  const company = h("div");
  const offer = () => fill(company, actionButton("button.primary", "Sign in with your company account", output, begin));
  isOffered().then(
    (offered) => offered && offer(),
    () => null,
  );
  const form = h("form.row", { onsubmit: submit }, h("label", {}, "Token", input), h("button", {}, "Sign in"));
  const advice = note("An administrator can give you a token. You stay signed in on this browser until you sign out.");
  return h("div.narrow", {}, heading("Sign in"), card(null, company, form, output, advice));
}
