// @ts-check
// What surrounds every screen: the navigation, the search box, the account, and the banner of stops.
import { address, go } from "./address.js";
import { get, may, user } from "./api.js";
import { fill, h } from "./parts/dom.js";
import { stopNotice } from "./parts/stop.js";
import { number } from "./parts/values.js";
import { poll } from "./polling.js";
import { SECTIONS } from "./sections.js";

/** The banner names this many stops, and counts the rest. */
const STOPS_SHOWN_MAX = 3;

const [nav, search, account, banner] = ["nav", "#search", "#account", "#banner"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);
const waiting = h("span.count");
let shown = new AbortController();
/** What the banner shows, as JSON. It is drawn again only when that changes, so that it is announced once. */
let bannerState = "";

export function hideFrame() {
  shown.abort();
  bannerState = "";
  [nav, search, account, banner].forEach((part) => fill(part));
}

/** @param {() => void} signOut */
export function showFrame(signOut) {
  hideFrame();
  shown = new AbortController();
  const sections = Object.entries(SECTIONS).filter(([, section]) => !section.under && may(...section.scopes));
  fill(
    nav,
    sections.map(([name, { title }]) =>
      h("a", { href: address(name), "data-name": name }, title, name === "approvals" && waiting),
    ),
  );
  fill(search, may("read:sessions") && searchBox());
  const who = h("span", {}, h("b", {}, user.name), user.tenant && h("small", {}, user.tenant));
  fill(account, who, h("button", { onclick: signOut }, "Sign out"));
  if (!sections.length) return;
  const { signal } = shown;
  showOverview(signal);
  poll(signal, () => showOverview(signal));
}

/** @param {string} name */
export function markSection(name) {
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = link.dataset.name === name ? "page" : null;
}

function searchBox() {
  const input = h("input", {
    type: "search",
    "aria-label": "Search",
    placeholder: "Id, hash or name",
    required: true,
  });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    go(address("search", { q: input.value.trim() }));
  };
  return h("form", { role: "search", onsubmit: submit }, input);
}

/** @param {AbortSignal} signal */
async function showOverview(signal) {
  const overview = await get("/v1/overview").catch((error) => ({ failure: error.message }));
  if (signal.aborted) return;
  const { stops = [], holds, failure } = overview;
  const count = may("write:approvals") ? holds?.mine : holds?.open;
  fill(waiting, count ? number(count) : null);
  dispatchEvent(new CustomEvent("overview", { detail: overview }));
  if (bannerState === JSON.stringify([stops, failure])) return;
  bannerState = JSON.stringify([stops, failure]);
  const more = stops.length - STOPS_SHOWN_MAX;
  fill(
    banner,
    failure && h("p.notice.warn", {}, `${failure} What is shown may be out of date, and so may any stops.`),
    stops.slice(0, STOPS_SHOWN_MAX).map(stopNotice),
    more > 0 && h("p.notice.bad", {}, h("a", { href: address("stops") }, `${more} more in force`)),
  );
}
