// @ts-check
// Tries a candidate on a range of the trail. Every changed and not replayed decision can be listed and downloaded.
import { address, changed, current, go, pick, remember } from "../address.js";
import { download, get, may, tenantNames } from "../api.js";
import { h } from "../parts/dom.js";
import { Editor } from "../parts/editor.js";
import {
  actionButton,
  choiceField,
  formValues,
  pagePosition,
  pager,
  rangeFields,
  tenantField,
  textField,
} from "../parts/forms.js";
import { card, facts, heading, note, notice, table } from "../parts/layout.js";
import { ReplayJob } from "../parts/replay-job.js";
import { CAVEAT, changeCards, reportTiles, reportWarnings, totalsCards } from "../parts/report.js";
import { badge, counted, link, number, shortHash, time } from "../parts/values.js";

const FILTERS = ["tenant", "since", "until", "agent", "against"];

/** @param {import("../address.js").Route} route */
export async function replayScreen(route) {
  const { query, signal } = route;
  const [editor, tenants] = await Promise.all([Editor.open(route), tenantNames()]);
  const job = new ReplayJob(editor, signal, (finished) =>
    current().query.group ? listView(finished) : reportView(finished, editor),
  );
  editor.onEdit = () => job.clear();
  const filters = () => pick(formValues(form), FILTERS);
  const onChange = (/** @type {any} */ { target }) => {
    // Each tenant has a policy and a draft of its own.
    if (target.name === "tenant") return go(address("replay", filters()));
    remember(formValues(form));
    job.clear();
  };
  const run = actionButton("button.primary", "Run replay", job.output, async () => {
    remember({ group: null, cursor: null });
    await job.run(filters());
    if (job.output.hasChildNodes()) job.output.scrollIntoView();
  });
  const form = h(
    "form.row",
    { onchange: onChange, onsubmit: (/** @type {Event} */ event) => event.preventDefault() },
    tenantField(query, tenants, "All, from the default policy"),
    ...rangeFields(query),
    textField("Agent", "agent", query, "any"),
    choiceField("Compare with", "against", query, [
      ["", "What was recorded"],
      ["current", "The policy in force"],
    ]),
  );
  const resuming = job.resume(pick(query, FILTERS));
  if (query.group) {
    await resuming;
    return [
      heading("Replay", null, h("a.button", { href: changed({ group: null, cursor: null }) }, "Back to the report")),
      job.output,
    ];
  }
  return [
    heading("Replay", "Change a rule, and see what it would have decided differently."),
    card(null, form, editor.element, h("div.row.centred", {}, run, h("small", {}, CAVEAT))),
    job.output,
  ];
}

/** @param {any} job */
function statement({ range, report }) {
  const bound = (/** @type {string | null} */ at, /** @type {string} */ otherwise) => (at ? time(at) : otherwise);
  const against =
    report.against === "current"
      ? "Each tenant's policy in force"
      : report.against && ["The policy in force, ", shortHash(report.against)];
  const { agent } = current().query;
  return facts([
    [
      "Range (UTC)",
      [
        `${range.tenant ?? "All tenants"}${agent ? `, agents ${agent}` : ""}, from `,
        bound(range.since, "the start"),
        " to ",
        bound(range.until, "the latest"),
      ],
    ],
    [
      "Found",
      [
        counted(report.total, "decision"),
        report.first_at && [" from ", time(report.first_at), " to ", time(report.last_at)],
      ].flat(),
    ],
    ["Candidate", shortHash(report.policy_hash)],
    ["Compared with", against ?? "What was recorded"],
    ["Baseline", report.baseline_hash ? shortHash(report.baseline_hash) : "None"],
  ]);
}

/** @param {any} job @param {string} [group] */
function downloads(job, group) {
  const output = h("div");
  const save = (/** @type {string} */ format) => () =>
    download(`/v1/replays/${job.id}/lines`, { group, format }, `changes.${format}`);
  return [
    actionButton("button", "Download CSV", output, save("csv")),
    actionButton("button", "Download JSON Lines", output, save("jsonl")),
    output,
  ];
}

/** @param {any} job @param {Editor} editor */
async function reportView(job, editor) {
  const { report } = job;
  const notable = report.changed_count + report.not_replayed.count;
  const actions = [
    notable > 0 && h("a.button", { href: changed({ group: "all" }) }, `List all ${number(notable)}`),
    report.not_replayed.count > 0 &&
      h(
        "a.button",
        { href: changed({ group: "not_replayed" }) },
        `List ${number(report.not_replayed.count)} not replayed`,
      ),
    ...(notable > 0 ? downloads(job) : []),
    may("write:policies") &&
      h("a.button", { href: address("edit", await editor.addressValues()) }, "Go on to apply it"),
  ];
  return [
    card("Report", statement(job), h("div.row", {}, actions)),
    reportTiles(report),
    reportWarnings(report),
    changeCards(report, (index) => changed({ group: String(index) })),
    totalsCards(report),
  ];
}

/** @param {any} job */
async function listView(job) {
  const { query } = current();
  const group = query.group === "all" ? undefined : query.group;
  const page = await get(`/v1/replays/${job.id}/lines`, { group, cursor: query.cursor });
  const against = job.report.against ?? undefined;
  const rows = page.lines.map((/** @type {any} */ line) => [
    time(line.at),
    link("events", line.audit_event_id, { tenant: line.tenant, draft: query.draft, against }, line.action),
    `${line.agent} in ${line.tenant}`,
    [badge(line.original), " → ", line.replayed ? badge(line.replayed) : badge("Not replayed", "warn")],
    line.detail === "no_rule_fired" ? "No rule fires" : line.detail,
  ]);
  return [
    card(null, statement(job), h("div.row", {}, downloads(job, group))),
    page.left_out > 0 &&
      notice(
        "warn",
        `${counted(page.left_out, "later decision")} did not fit on the server, and cannot be listed. Narrow the range.`,
      ),
    card(
      "Decisions",
      note("Open one to see it under both policies."),
      table(["Time (UTC)", "Action", "Agent", "Change", "Why"], rows),
      pager(pagePosition(page.skipped, rows.length, page.matching), query.cursor, page.next_cursor),
    ),
  ];
}
