// @ts-check
// One session as it was recorded, with its prompts and results, and beside that what a candidate would have decided.
import { current, remember } from "../address.js";
import { get } from "../api.js";
import { fill, h } from "../parts/dom.js";
import { Editor } from "../parts/editor.js";
import { actionButton, pager } from "../parts/forms.js";
import { card, empty, heading, note, table } from "../parts/layout.js";
import { ReplayJob } from "../parts/replay-job.js";
import { CAVEAT, reportWarnings } from "../parts/report.js";
import { badge, counted, excerpt, link, outcomeBadge, recordedReason, shortHash, time } from "../parts/values.js";

const PAGE_EVENTS = "200";
const PAGE_LINES = "1000";
/** @type {Record<string, string>} */
const LABELS = { "prompt.recorded": "Prompt", "receipt.recorded": "Result" };

/** @param {import("../address.js").Route} route */
export async function sessionScreen(route) {
  const { id, query, signal } = route;
  const page = await get("/v1/events", { session: id, tenant: query.tenant, cursor: query.cursor, limit: PAGE_EVENTS });
  if (!page.events.length) return [heading(id), card(null, empty("There is no session with this name."))];
  const { tenant } = page.events[0];
  // Two tenants can each have a session of this name.
  const events = page.events
    .filter((/** @type {any} */ event) => event.tenant === tenant)
    .sort((/** @type {any} */ a, /** @type {any} */ b) => a.seq - b.seq);
  if (!signal.aborted) remember({ tenant });
  const editor = await Editor.open({ ...route, query: { ...query, tenant } });
  const timeline = h("div", {}, timelineTable(events, null));
  const job = new ReplayJob(editor, signal, async ({ id: jobId, report }) => {
    const lines = await linesOf(jobId);
    if (current().query.job === jobId) fill(timeline, timelineTable(events, lines));
    return [
      h("p", {}, h("b", {}, `${report.changed_count} changed`), " under the candidate ", shortHash(report.policy_hash)),
      reportWarnings(report),
    ];
  });
  editor.onEdit = () => {
    job.clear();
    fill(timeline, timelineTable(events, null));
  };
  const filters = { tenant, session: id };
  job.resume(filters);
  const run = h(
    "div.row.centred",
    {},
    actionButton("button.primary", "Run replay", job.output, () => job.run(filters)),
    h("small", {}, CAVEAT),
  );
  const position =
    page.remaining > 0 && `The latest are shown. The next page has ${counted(page.remaining, "earlier event")}.`;
  return [
    heading(
      id,
      `A session of ${events.find((/** @type {any} */ event) => event.agent)?.agent ?? "an agent"} in ${tenant}.`,
    ),
    h(
      "details.card",
      { open: Boolean(query.job) },
      h("summary", {}, "Try another policy on this session"),
      editor.element,
      run,
      job.output,
    ),
    card("Timeline", timeline, pager(position, query.cursor, page.next_cursor)),
  ];
}

/**
 * The job's changed and not replayed decisions, by the id of their events.
 * @param {string} jobId
 */
async function linesOf(jobId) {
  const lines = new Map();
  let cursor = null;
  do {
    const page = await get(`/v1/replays/${jobId}/lines`, { cursor, limit: PAGE_LINES });
    if (page.left_out) throw new Error("This session has more changes than can be shown.");
    for (const line of page.lines) lines.set(line.audit_event_id, line);
    cursor = page.next_cursor;
  } while (cursor);
  return lines;
}

/** @param {any[]} events @param {Map<string, any> | null} lines */
function timelineTable(events, lines) {
  const labels = ["Time (UTC)", "Step", "Recorded", ...(lines ? ["Under the candidate"] : [])];
  const candidate = lines ? { draft: current().query.draft } : {};
  const rows = events.map((event) => {
    const step = link(
      "events",
      event.id,
      { tenant: event.tenant, ...candidate },
      event.outcome ? event.action : (LABELS[event.kind] ?? event.kind),
    );
    const content = event.kind === "prompt.recorded" ? event.args?.text : event.args;
    const shown =
      content == null
        ? event.withheld && note("Not stored")
        : event.kind !== "action.released" && h("div", {}, excerpt(content));
    const recorded = event.outcome
      ? [outcomeBadge(event), note(recordedReason(event))]
      : [event.detail?.status, event.actor && `by ${event.actor}`];
    return [
      time(event.at),
      [step, shown],
      recorded,
      ...(lines ? [event.outcome && replayedCell(lines.get(event.id))] : []),
    ];
  });
  return h("div.timeline", {}, table(labels, rows));
}

/** @param {any} [line] */
function replayedCell(line) {
  if (!line) return badge("Unchanged", "none");
  const result = line.not_replayed ? badge("Not replayed", "warn") : [badge(line.replayed), " ", badge(line.change)];
  return [h("span.differs", {}, result), note(line.detail === "no_rule_fired" ? "No rule fires" : line.detail)];
}
