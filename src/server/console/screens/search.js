// @ts-check
// What one search box finds: events by id or hash, and agents and sessions by part of their names.
import { address, pick } from "../address.js";
import { get, tenantNames } from "../api.js";
import { h } from "../parts/dom.js";
import { eventsTable } from "../parts/events.js";
import { filterForm, rangeFields, tenantField, textField } from "../parts/forms.js";
import { card, empty, heading, note, notice, problem, table } from "../parts/layout.js";
import { link, time } from "../parts/values.js";

/** @param {import("../address.js").Route} route */
export async function searchScreen({ query }) {
  const searching = query.q
    ? get("/v1/search", pick(query, ["q", "tenant", "since", "until"])).then(results, problem)
    : null;
  const [found, tenants] = await Promise.all([searching, tenantNames()]);
  return [
    heading("Search", query.q),
    filterForm(textField("Find", "q", query), tenantField(query, tenants), ...rangeFields(query)),
    found,
  ];
}

/** @param {any} found */
function results({ events, agents, sessions, since, has_more: hasMore }) {
  const names = (/** @type {string} */ label, /** @type {any[]} */ items, /** @type {(item: any) => Node} */ linkTo) =>
    items.length > 0 &&
    card(
      `${label}s`,
      table(
        [label, "Tenant", "Last active (UTC)"],
        items.map((item) => [linkTo(item), item.tenant, time(item.last_at)]),
      ),
    );
  return [
    hasMore && notice("warn", "There are more matches than are shown. Type more of the name, or narrow the range."),
    events.length > 0 && card("Events", eventsTable(events)),
    names("Agent", agents, ({ name, tenant }) => h("a", { href: address("activity", { tenant, agent: name }) }, name)),
    names("Session", sessions, ({ name, tenant }) => link("sessions", name, { tenant }, name)),
    events.length + agents.length + sessions.length === 0 && card(null, empty("Nothing was found.")),
    note(
      "Whole ids and hashes are found at any age. Names were sought from ",
      time(since),
      " UTC; set Since to look further back.",
    ),
  ];
}
