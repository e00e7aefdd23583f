// @ts-check
// Signs the user in, and shows the screen that the address names.
import { address, current, go } from "./address.js";
import { REFUSED, loadUser, may } from "./api.js";
import { finish, storeToken, storedToken } from "./credentials.js";
import { hideFrame, markSection, showFrame } from "./frame.js";
import { fill, h } from "./parts/dom.js";
import { empty, heading, problem } from "./parts/layout.js";
import { SECTIONS } from "./sections.js";
import { signInScreen } from "./screens/sign-in.js";

/** The link that the server prints carries a token after this prefix. */
const SIGN_IN_PREFIX = "#token=";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
/** Aborted when the user leaves the screen that is shown. */
let shown = new AbortController();
/** The token for which the frame was drawn. */
let signedInWith = /** @type {string | null} */ (null);

/** @param {Error} [error] */
function showSignIn(error) {
  shown.abort();
  signedInWith = null;
  hideFrame();
  document.title = "Sign in · precedent";
  fill(main, signInScreen(show, error));
  main.querySelector("input")?.focus();
}

function signOut() {
  storeToken(null);
  showSignIn();
}

/** @param {AbortSignal} signal */
async function content(signal) {
  if (signedInWith !== storedToken()) {
    await loadUser();
    signedInWith = storedToken();
    showFrame(signOut);
  }
  const route = { ...current(), signal };
  const section = Object.hasOwn(SECTIONS, route.screen) ? SECTIONS[route.screen] : null;
  const first = Object.keys(SECTIONS).find((name) => may(...SECTIONS[name].scopes));
  if (!section && first) {
    history.replaceState(null, "", address(first));
    return content(signal);
  }
  document.title = `${section?.title ?? "No access"} · precedent`;
  markSection(section?.under ?? route.screen);
  if (!section || !may(...section.scopes)) {
    return [
      heading("No access", "Your sign-in does not cover this page. Ask an administrator, or sign in as someone else."),
    ];
  }
  return (route.id && section.itemScreen ? section.itemScreen : section.screen)(route);
}

async function show() {
  shown.abort();
  shown = new AbortController();
  const { signal } = shown;
  const scrolledTo = history.state?.scrolledTo ?? 0;
  if (location.hash.startsWith(SIGN_IN_PREFIX)) {
    storeToken(location.hash.slice(SIGN_IN_PREFIX.length).replace(/[^!-~]/g, ""));
    history.replaceState(null, "", "#/");
  }
  if (!storedToken()) return showSignIn();
  main.ariaBusy = "true";
  fill(main, empty("Loading…"));
  const children = await content(signal).catch((error) => [
    heading("This page could not be shown"),
    problem(error),
    h(
      "p.row",
      {},
      h("button", { onclick: () => go() }, "Try again"),
      h("button", { onclick: () => history.back() }, "Go back"),
    ),
  ]);
  if (signal.aborted) return;
  fill(main, ...children);
  main.ariaBusy = null;
  main.focus({ preventScroll: true });
  scrollTo(0, scrolledTo);
  addEventListener("scrollend", () => history.replaceState({ scrolledTo: scrollY }, ""), { signal });
}

history.scrollRestoration = "manual";
addEventListener("hashchange", show);
addEventListener(REFUSED, () => {
  storeToken(null);
  main.ariaBusy = null;
  showSignIn(new Error("That token is unknown, revoked or expired."));
});
// Another tab has signed in or out. A renewed token changes nothing that is shown.
addEventListener("storage", (event) => {
  const isRenewal = event.oldValue && event.newValue && localStorage.getItem("refreshToken");
  if (event.key === "token" && !isRenewal) show();
});
finish().then(show, showSignIn);
