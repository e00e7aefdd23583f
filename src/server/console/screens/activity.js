// @ts-check
// The trail, newest first. Its first page is live, and any past hour can be reached and paged through.
import { changed, go, pick } from "../address.js";
import { download, get, tenantNames } from "../api.js";
import { chart } from "../parts/chart.js";
import { fill, h } from "../parts/dom.js";
import { eventsTable } from "../parts/events.js";
import { actionButton, choiceField, filterForm, pager, rangeFields, tenantField, textField } from "../parts/forms.js";
import { card, empty, heading, note, problem, tile, tiles } from "../parts/layout.js";
import { badge, code, counted, time } from "../parts/values.js";
import { poll } from "../polling.js";

const FILTERS = ["tenant", "outcome", "action", "agent", "rule", "session", "kind", "since", "until", "where"];
const OUTCOMES = { block: "blocked", require_approval: "held for approval", warn: "warned", allow: "allowed" };
/** With no start given, the totals cover this long before the newest event, whatever the length of the history. */
const TOTALS_MILLIS = 7 * 24 * 3_600_000;

/** @typedef {import("../address.js").Values} Values */

/** @param {import("../address.js").Route} route */
export async function activityScreen({ query, signal }) {
  const filters = pick(query, FILTERS);
  const isLive = !query.cursor && !query.until;
  const [list, totals, output] = [h("div"), h("div"), h("div")];
  let shownEvents = /** @type {any[]} */ ([]);

  async function load() {
    const page = await get("/v1/events", { ...filters, cursor: query.cursor });
    shownEvents = page.events;
    const position = `${counted(page.events.length, "event")} shown, and ${counted(page.remaining, "older one")}`;
    fill(
      list,
      page.events.length
        ? [eventsTable(page.events), pager(position, query.cursor, page.next_cursor)]
        : noEvents(filters),
    );
    const summary = await summaryOf(
      filters,
      query.cursor ? null : page.events.find((/** @type {any} */ event) => event.outcome),
    );
    fill(totals, summary);
  }

  const [tenants] = await Promise.all([tenantNames(), load().catch((error) => fill(list, problem(error)))]);
  if (isLive) {
    poll(signal, async () => {
      const news = await get("/v1/events", { ...filters, since: shownEvents[0]?.at ?? filters.since, limit: "1" });
      // The list stays as it is while the keyboard is in it.
      if (news.events[0]?.id !== shownEvents[0]?.id && !list.contains(document.activeElement)) await load();
    });
  }
  const save = (/** @type {string} */ format) => () =>
    download("/v1/events/export", { ...filters, format }, `events.${format}`);
  const downloads = [
    actionButton("button", "Download CSV", output, save("csv")),
    actionButton("button", "Download JSON Lines", output, save("jsonl")),
  ];
  return [
    heading("Activity", "Every decision, recorded before it was answered.", ...downloads),
    output,
    filterForm(
      tenantField(query, tenants),
      choiceField("Outcome", "outcome", query, [["", "All"], ...Object.entries(OUTCOMES)]),
      textField("Action", "action", query, "payments.*"),
      textField("Agent", "agent", query, "any"),
      textField("Rule", "rule", query, "any"),
      ...rangeFields(query),
      textField("Where", "where", query, "args.n: {gt: 5}"),
      ...["session", "kind"].map((name) => query[name] && textField(name === "kind" ? "Kind" : "Session", name, query)),
    ),
    totals,
    card(["Events ", isLive && badge("Live", "good")], list),
  ];
}

/** @param {Values} filters */
function noEvents(filters) {
  if (Object.keys(filters).length) return empty("No event matches these filters.");
  return empty(
    "Nothing is recorded yet. Run ",
    code("precedent demo"),
    ", or send a proposal to ",
    code("POST /v1/decisions"),
    ".",
  );
}

/** @param {Values} filters @param {any} newest the first event of the first page */
async function summaryOf(filters, newest) {
  if (!newest) return null;
  const since = filters.since ?? new Date(Math.max(0, Date.parse(newest.at) - TOTALS_MILLIS)).toISOString();
  /** @type {{hours: import("../parts/chart.js").HourlyCounts}} */
  const { hours } = await get("/v1/stats", { ...filters, since });
  const total = (/** @type {string} */ outcome) =>
    Object.values(hours).reduce((sum, counts) => sum + (counts[outcome] ?? 0), 0);
  const bars = chart(hours, Object.keys(OUTCOMES), "Decisions over time", (from, to) =>
    go(changed({ since: from, until: to })),
  );
  const range = !filters.since && ["The totals cover the week from ", time(since), " UTC. "];
  return [
    tiles(
      Object.entries(OUTCOMES)
        .reverse()
        .map(([outcome, label]) => tile(label, total(outcome), outcome)),
    ),
    bars &&
      card(null, bars, note(range, "They include decisions that were only observed. Choose a bar to open its hours.")),
  ];
}
