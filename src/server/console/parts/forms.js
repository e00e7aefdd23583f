// @ts-check
// Buttons, fields, filters and paging.
import { changed, go } from "../address.js";
import { user } from "../api.js";
import { fill, h } from "./dom.js";
import { problem } from "./layout.js";
import { number } from "./values.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("../address.js").Values} Values */

/**
 * A button that runs `work`, one run at a time, and shows a failure in `output`.
 * @param {string} spec
 * @param {string} label
 * @param {Element} output
 * @param {() => Promise<unknown>} work
 */
export function actionButton(spec, label, output, work) {
  const button = h(spec, { type: "button" }, label);
  button.addEventListener("click", async () => {
    // The `disabled` attribute is not used, since it would take the keyboard's focus away.
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    output.querySelector(":scope > [role=alert]")?.remove();
    try {
      await work();
    } catch (error) {
      fill(output, problem(error));
    }
    button.ariaDisabled = null;
  });
  return button;
}

/** @param {string} label @param {string} name @param {Values} given @param {string} [placeholder] */
export function textField(label, name, given, placeholder) {
  return h(
    "label",
    {},
    label,
    h("input", { name, value: given[name], placeholder, autocomplete: "off", autocapitalize: "off" }),
  );
}

/** @param {string} label @param {string} name @param {Values} given @param {string[][]} choices values, with their labels */
export function choiceField(label, name, given, choices) {
  const chosen = given[name] ?? "";
  const all = chosen && !choices.some(([value]) => value === chosen) ? [...choices, [chosen, chosen]] : choices;
  const options = all.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("label", {}, label, h("select", { name, "aria-label": label }, options));
}

/**
 * A user who is bound to one tenant gets no field, and one who may not list tenants types the name.
 * @param {Values} given @param {string[]} tenants @param {string} [forNone] what it means to choose no tenant
 */
export function tenantField(given, tenants, forNone = "All") {
  if (user.tenant) return null;
  if (!tenants.length) return textField("Tenant", "tenant", given, forNone);
  return choiceField("Tenant", "tenant", given, [["", forNone], ...tenants.map((name) => [name, name])]);
}

/** @param {Values} given */
export function rangeFields(given) {
  return [
    textField("Since (UTC)", "since", given, "7d or 2026-01-31 14:00"),
    textField("Until (UTC)", "until", given, "now"),
  ];
}

/**
 * The values of a form. A time with no zone is taken to be in UTC, as its label says.
 * @param {HTMLFormElement} form
 * @returns {Record<string, string>}
 */
export function formValues(form) {
  const entries = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  const withZone = (/** @type {string} */ text) =>
    text.replace(
      /^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d)(:\d\d)?$/,
      (_, day, time, seconds) => `${day}T${time}${seconds ?? ":00"}Z`,
    );
  return Object.fromEntries(
    entries.map(([name, value]) => [name, ["since", "until"].includes(name) ? withZone(value) : value]),
  );
}

/**
 * A form that puts its values in the address, and starts again at the first page. A narrow screen shows it folded.
 * @param {Child[]} fields
 */
export function filterForm(...fields) {
  const apply = (/** @type {any} */ event) => {
    event.preventDefault();
    go(changed({ ...formValues(event.target), cursor: null }));
  };
  const form = h("form.row", { onsubmit: apply }, ...fields, h("button", {}, "Filter"));
  const inUse = Object.values(formValues(form)).filter(Boolean).length;
  const summary = h("summary", {}, inUse ? `Filters (${inUse})` : "Filters");
  return h("details.filters", { open: matchMedia("(min-width: 761px)").matches }, summary, form);
}

/**
 * Links to the first and the next page. The browser's Back leads to the one before.
 * @param {Child} position what part of the list is shown
 * @param {string | undefined} cursor that of this page
 * @param {string | null} nextCursor
 */
export function pager(position, cursor, nextCursor) {
  return h(
    "div.row.pager",
    {},
    h("span.soft", {}, position),
    cursor && h("a.button", { href: changed({ cursor: null }) }, "First page"),
    nextCursor && h("a.button", { href: changed({ cursor: nextCursor }) }, "Next page"),
  );
}

/** @param {number} skipped @param {number} shown @param {number} total */
export function pagePosition(skipped, shown, total) {
  return shown ? `${number(skipped + 1)} to ${number(skipped + shown)} of ${number(total)}` : "";
}
