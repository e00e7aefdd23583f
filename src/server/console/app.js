// @ts-check
// Signs the user in, and shows the page that the address names.
import * as govern from "./govern.js";
import * as ui from "./parts.js";
import * as replay from "./replay.js";
import * as company from "./sign-in.js";
import * as trail from "./trail.js";
const { h, fill } = ui;
const { storeToken, storedToken } = company;

/** @typedef {(route: ui.Route) => Promise<any[]>} Page */

/**
 * The sections of the navigation bar. `itemPage` is shown when the address has an id after the section's name.
 * @type {Record<string, {title: string, page: Page, itemPage?: Page}>}
 */
const SECTIONS = {
  activity: { title: "Activity", page: trail.activityPage },
  sessions: { title: "Sessions", page: replay.sessionsPage, itemPage: replay.sessionPage },
  replay: { title: "Replay", page: replay.rangePage },
  approvals: { title: "Approvals", page: govern.approvalsPage },
  policies: { title: "Policies", page: govern.policiesPage, itemPage: govern.policiesPage },
  chain: { title: "Chain", page: trail.chainPage },
};

/** The link that the server prints carries a token after this prefix. */
const SIGN_IN_PREFIX = "#token=";


const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const nav = /** @type {HTMLElement} */ (document.querySelector("nav"));
const account = /** @type {HTMLElement} */ (document.querySelector("#account"));

/** Aborted when the user leaves the page that is shown, which ends that page's requests. */
let currentPage = new AbortController();

/** @param {Error} [error] */
function showSignIn(error) {
  const input = h("input", { type: "password", autocomplete: "off", required: true });
  const signIn = (/** @type {Event} */ event) => {
    event.preventDefault();
    storeToken(input.value.trim());
    show();
  };
  const form = h("form.row", { onsubmit: signIn }, h("label", {}, "Token", input), h("button.primary", {}, "Sign in"));
  const companyButton = h("p");
  offerCompanySignIn(companyButton);
  const command = ui.code("precedent token create --scope read:sessions,write:approvals --user NAME");
  fill(nav);
  fill(account);
  fill(
    main,
    ui.heading("Sign in", "Open the link that the server printed, or paste a token."),
    ui.card(null, companyButton, form, error && ui.problem(error), ui.note("To make one: ", command)),
  );
  input.focus();
}

/** @param {HTMLElement} place */
async function offerCompanySignIn(place) {
  if (!(await company.isOffered().catch(() => false))) {
    place.remove();
    return;
  }
  const begin = () => company.begin().catch(showSignIn);
  fill(place, h("button.primary", { onclick: begin }, "Sign in with your company account"));
}

function signOut() {
  storeToken(null);
  show();
}

/** @param {string} current the name of the section that is shown */
function showNavigation(current) {
  const links = Object.entries(SECTIONS).map(([name, section]) =>
    h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, section.title),
  );
  fill(nav, links);
}

async function showAccount() {
  const token = await ui.api("/v1/whoami");
  const name = token.user ?? token.agent ?? token.id;
  fill(account, h("span", {}, name), h("button", { onclick: signOut }, "Sign out"));
}

/** @param {string} sectionName @param {any} error */
function showFailure(sectionName, error) {
  const { title } = SECTIONS[sectionName];
  const back = h("a", { href: `#/${sectionName}` }, `Back to ${title}`);
  fill(main, ui.heading(title, "This page could not be shown."), ui.problem(error), h("p", {}, back));
}

/** Reads an address of the form `#/<name>/<id>?<query>`. */
function readAddress() {
  const [path, search] = location.hash.slice("#/".length).split("?");
  const [name, encodedId = ""] = path.split("/");
  const sectionName = Object.hasOwn(SECTIONS, name) ? name : "activity";
  const section = SECTIONS[sectionName];
  let page = section.page;
  if (name === "events") {
    // An event's page has no entry in the navigation bar. It belongs to Activity.
    page = trail.eventPage;
  } else if (encodedId && section.itemPage) {
    page = section.itemPage;
  }
  return { sectionName, page, encodedId, query: new URLSearchParams(search) };
}

async function show() {
  currentPage.abort();
  currentPage = new AbortController();
  const { signal } = currentPage;
  if (location.hash.startsWith(SIGN_IN_PREFIX)) {
    storeToken(location.hash.slice(SIGN_IN_PREFIX.length));
    history.replaceState(null, "", "#/activity");
  }
  if (!storedToken()) {
    showSignIn();
    return;
  }
  const { sectionName, page, encodedId, query } = readAddress();
  document.title = `${SECTIONS[sectionName].title} · precedent`;
  showNavigation(sectionName);
  fill(main, ui.empty("Loading…"));
  try {
    await showAccount();
    const content = await page({ id: decodeURIComponent(encodedId), query, signal });
    if (!signal.aborted) fill(main, ...content);
  } catch (/** @type {any} */ error) {
    if (signal.aborted) return;
    if (error.status === ui.UNAUTHORIZED) {
      storeToken(null);
      showSignIn(new Error("That token is unknown, revoked or expired."));
      return;
    }
    showFailure(sectionName, error);
  }
  main.focus({ preventScroll: true });
}

addEventListener("hashchange", show);
company.finish().then(show, showSignIn);
