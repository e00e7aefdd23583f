// @ts-check
// Signs in, and shows the page that the address names.
import * as govern from "./govern.js";
import * as ui from "./parts.js";
import * as replay from "./replay.js";
import * as trail from "./trail.js";
const { h, fill } = ui;

/** @typedef {(place: ui.Place) => Promise<any[]>} Page */
/** Each section's name, its page, and its page for one thing. @type {Record<string, [string, Page, Page?]>} */
const SECTIONS = {
  activity: ["Activity", trail.activity],
  sessions: ["Sessions", replay.sessions, replay.session],
  replay: ["Replay", replay.range],
  approvals: ["Approvals", govern.approvals],
  policies: ["Policies", govern.policies, govern.policies],
  chain: ["Chain", trail.chain],
};

const [main, nav, account] = ["main", "nav", "#account"].map((name) => /** @type {HTMLElement} */ (document.querySelector(name)));
let leaving = new AbortController();

/** The token lives in this tab alone, and is never sent by itself as a cookie would be. @param {string | null} token */
function keep(token) {
  if (token) sessionStorage.setItem("token", token);
  else sessionStorage.removeItem("token");
}

/** @param {any} [error] */
function signIn(error) {
  const input = h("input", { type: "password", autocomplete: "off", required: true });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    keep(input.value.trim());
    show();
  };
  fill(nav);
  fill(account);
  fill(main, ui.heading("Sign in", "Open the link that the server printed, or paste a token."),
    ui.card(null, h("form.row", { onsubmit: submit }, h("label", {}, "Token", input), h("button.primary", {}, "Sign in")), error && ui.problem(error),
      h("p.soft", {}, "To make one: ", h("code", {}, "precedent token create --scope read:sessions,write:approvals --user NAME"))));
  input.focus();
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  if (location.hash.startsWith("#token=")) {
    keep(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/activity");
  }
  if (!sessionStorage.getItem("token")) return signIn();
  const [path, search] = location.hash.slice(2).split("?");
  const [name, id = ""] = path.split("/");
  const current = Object.hasOwn(SECTIONS, name) ? name : "activity";
  const [title, list, one] = SECTIONS[current];
  document.title = `${title} · precedent`;
  fill(nav, Object.entries(SECTIONS).map(([key, [label]]) => h("a", { href: `#/${key}`, "aria-current": key === current && "page" }, label)));
  fill(main, ui.empty("Loading…"));
  try {
    const token = await ui.api("/v1/whoami");
    fill(account, h("span", {}, token.user ?? token.agent ?? token.id), h("button", { onclick: () => (keep(null), show()) }, "Sign out"));
    const page = name === "events" ? trail.event : (id && one) || list;
    const content = await page({ id: decodeURIComponent(id), query: new URLSearchParams(search), signal });
    if (!signal.aborted) fill(main, ...content);
  } catch (/** @type {any} */ error) {
    if (signal.aborted) return;
    if (error.status === 401) return keep(null), signIn(new Error("That token is unknown, revoked or expired."));
    fill(main, ui.heading(title, "This page could not be shown."), ui.problem(error), h("p", {}, h("a", { href: `#/${current}` }, `Back to ${title}`)));
  }
  main.focus({ preventScroll: true });
}

addEventListener("hashchange", show);
show();
