// @ts-check
// Verifies the hash chains. That reads the whole history, so it is done on request.
import { changed, go } from "../address.js";
import { get, plainWords } from "../api.js";
import { fill, h } from "../parts/dom.js";
import { card, empty, heading, note, problem, table, tile, tiles } from "../parts/layout.js";
import { badge, number, shortHash } from "../parts/values.js";

/** @param {import("../address.js").Route} route */
export async function chainScreen({ query }) {
  const content = h("div");
  if (query.verify) {
    fill(content, card("Recomputing every hash…", h("progress", { "aria-label": "Verifying" })));
    get("/v1/verify", { tenant: query.tenant })
      .then(verificationView, problem)
      .then((view) => fill(content, view));
  } else {
    fill(content, chainsCard(await get("/v1/tenants")));
  }
  return [
    heading(
      "Chain",
      "Each tenant's events form a hash chain.",
      h("button.primary", { onclick: () => go(changed({ verify: "all", tenant: null })) }, "Verify all"),
    ),
    content,
    note(
      "Verifying does not prove that a chain was not cut short or rewritten whole. For that, keep signed checkpoints elsewhere.",
    ),
  ];
}

/** @param {any} listing */
function chainsCard({ tenants, damaged = [] }) {
  const verify = (/** @type {string} */ tenant) => h("a", { href: changed({ verify: "one", tenant }) }, "Verify");
  const rows = [
    ...damaged.map((/** @type {string} */ tenant) => [tenant, badge("Cannot be read", "bad"), "", verify(tenant)]),
    ...tenants.map((/** @type {any} */ { tenant, events }) => [
      tenant,
      badge("Not verified yet", "none"),
      number(events),
      verify(tenant),
    ]),
  ];
  return card(
    null,
    rows.length ? table(["Chain", "Status", "Events", "Check"], rows) : empty("No tenant has a chain yet."),
  );
}

/** @param {any} verification */
function verificationView({ intact, events, erased, chains, breaks }) {
  if (!chains.length && !breaks.length)
    return card(null, empty("Nothing is recorded yet, so there is nothing to verify."));
  const sound = chains.filter(
    (/** @type {any} */ chain) => !breaks.some((/** @type {any} */ fault) => fault.tenant === chain.tenant),
  );
  const rows = [
    ...breaks.map((/** @type {any} */ fault) => [
      fault.tenant,
      [badge(`Broken at #${fault.seq}: ${fault.cause}`, "bad"), note(plainWords(fault.detail))],
      "",
      "",
    ]),
    ...sound.map((/** @type {any} */ chain) => [
      chain.tenant,
      badge("Intact", "good"),
      number(chain.seq),
      shortHash(chain.hash),
    ]),
  ];
  return [
    tiles(
      tile("status", intact ? "Intact" : "Broken", intact ? "good" : "bad"),
      tile("events verified just now", events),
      tile("with erased inputs", erased),
    ),
    card(null, table(["Chain", "Status", "Events", "Last hash"], rows)),
  ];
}
