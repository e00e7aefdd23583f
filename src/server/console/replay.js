// @ts-check
// The pages that try a candidate policy on one session or on a range of the trail.
import * as ui from "./parts.js";
const { h, api, badge, card, code, link, note, number, time } = ui;

const CAVEAT =
  "Replay changes nothing. The model is not run again, so it cannot say what an agent would have done next.";
const SESSION_COLUMNS = ["Session", "Agent", "Tenant", "Last active (UTC)", "Decisions"];
/** The editor scrolls so that a line with an error is this many lines from its top. */
const ERROR_LINE_FROM_TOP = 4;
/** A group of changes with more agents than this shows only their number. */
const AGENTS_NAMED_MAX = 2;
const JOB_POLL_MILLIS = 150;

// The policy editor

/**
 * An editor for a candidate, which starts from the policy in force.
 * @param {string | null} tenant
 * @param {Element} output where `showError` writes
 */
async function policyEditor(tenant, output) {
  const textarea = h("textarea", { spellcheck: "false", name: "yml" });
  const inForce = await api(`/v1/policies/current?${ui.query({ tenant })}`);
  textarea.value = inForce.yml;

  /**
   * Shows an error in the policy and selects its line. Any other error is thrown again.
   * @param {any} error
   */
  function showError(error) {
    const lineNumber = error.errors?.[0]?.line;
    if (!lineNumber) throw error;
    const line = selectLine(textarea, lineNumber);
    ui.fill(output, ui.problem(error), ui.block(`${lineNumber} | ${line}`));
  }

  return { textarea, showError, element: h("label", {}, "Candidate policy (YAML)", textarea) };
}

/**
 * Selects a line, scrolls to it, and gives its text.
 * @param {HTMLTextAreaElement} textarea
 * @param {number} lineNumber counted from 1
 */
function selectLine(textarea, lineNumber) {
  const lines = textarea.value.split("\n");
  const line = lines[lineNumber - 1] ?? "";
  let start = 0;
  for (const earlier of lines.slice(0, lineNumber - 1)) {
    start += earlier.length + "\n".length;
  }
  textarea.focus();
  textarea.setSelectionRange(start, start + line.length);
  textarea.scrollTop = ((lineNumber - ERROR_LINE_FROM_TOP) / lines.length) * textarea.scrollHeight;
  return line;
}

// The list of sessions

/** @param {ui.Route} route */
export async function sessionsPage({ query }) {
  const path = `/v1/sessions?${query}`;
  const [page, tenants] = await Promise.all([api(path), ui.tenants()]);
  const table = ui.table(SESSION_COLUMNS, page.sessions.map(sessionCells));
  const noMatch = ui.empty("No session matches. A proposal joins one by its ", code("session"), " field.");
  const showMore = ui.showMoreButton(path, page, (next) => {
    for (const session of next.sessions) {
      table.tBodies[0].append(ui.row(SESSION_COLUMNS, sessionCells(session)));
    }
  });
  return [
    ui.heading("Sessions", "Open one to see its timeline and try another policy on it."),
    ui.filterForm(
      "sessions",
      ui.choiceField("Tenant", "tenant", query, tenants),
      ui.textField("Agent", "agent", query, "any"),
      ui.textField("Session", "session", query, "its exact id"),
      ui.textField("Since", "since", query, "7d, or a date"),
    ),
    card(null, page.sessions.length ? table : noMatch, showMore),
  ];
}

/** @param {any} session */
function sessionCells(session) {
  return [
    link("sessions", session.session_id, session.tenant, session.session_id),
    session.agent,
    session.tenant,
    time(session.last_at),
    Object.entries(session.outcomes).flatMap(([outcome, count]) => [badge(`${count} ${outcome}`, outcome), " "]),
  ];
}

// One session

/** @param {ui.Route} route */
export async function sessionPage({ id, query }) {
  const path = `/v1/sessions/${encodeURIComponent(id)}`;
  const recorded = await api(`${path}?${query}`);
  const output = h("div", { "aria-live": "polite" });
  const editor = await policyEditor(query.get("tenant"), output);
  const timeline = h("div", {}, recordedTimeline(recorded));

  async function runReplay() {
    let replayed;
    try {
      replayed = await api(`${path}/replay?${query}`, { yml: editor.textarea.value });
    } catch (error) {
      ui.fill(timeline, recordedTimeline(recorded));
      editor.showError(error);
      return;
    }
    const changed = h("b", {}, `${replayed.changed_count} changed`);
    ui.fill(output, h("p", {}, changed, " under the candidate ", code(replayed.policy_hash)));
    ui.fill(timeline, comparedTimeline(replayed));
  }

  const button = ui.actionButton("button.primary", "Run replay", output, runReplay);
  const agent = recorded.decisions[0]?.agent ?? "an agent";
  const count = recorded.decisions.length;
  return [
    ui.heading(id, `A session of ${agent}, with ${count} ${count === 1 ? "event" : "events"}.`),
    card("Replay with new policy", editor.element, h("div.row.centred", {}, button, h("small", {}, CAVEAT)), output),
    card("Timeline", timeline),
  ];
}

/** @param {any} session */
function recordedTimeline(session) {
  const rows = session.decisions.map((/** @type {any} */ decision) => [...recordedCells(decision), whyCell(decision)]);
  return [ui.table(["Time (UTC)", "Action", "Recorded", "Why"], rows), unsupportedNote(session)];
}

/** @param {any} session */
function comparedTimeline(session) {
  const rows = session.decisions.map((/** @type {any} */ decision) => [
    ...recordedCells(decision),
    decision.replayed && badge(decision.replayed),
    resultCell(decision),
    whyCell(decision),
  ]);
  return [ui.table(["Time (UTC)", "Action", "Recorded", "Replayed", "Result", "Why"], rows), unsupportedNote(session)];
}

/** @param {any} decision */
function recordedCells(decision) {
  const label = decision.kind === "action.decided" ? decision.action : decision.kind;
  return [time(decision.at), link("events", decision.audit_event_id, decision.tenant, label), badge(decision.original)];
}

/** @param {any} decision */
function resultCell(decision) {
  if (decision.not_replayed) return badge("Not replayed", "warn");
  if (!decision.changed) return badge("Unchanged", "none");
  return [h("span.differs", {}, badge("Changed", decision.change)), " ", h("small", {}, decision.change)];
}

/** @param {any} decision */
function whyCell(decision) {
  return decision.detail === "no_rule_fired" ? h("span.soft", {}, "No rule fired") : decision.detail;
}

/** @param {any} session */
function unsupportedNote(session) {
  if (!session.unsupported_kinds.length) return null;
  return note(`Decided elsewhere, and so not replayed: ${session.unsupported_kinds.join(", ")}.`);
}

// A range of the trail

/** @param {ui.Route} route */
export async function rangePage({ query, signal }) {
  const output = h("div.report", { "aria-live": "polite" });
  const [editor, tenants] = await Promise.all([policyEditor(query.get("tenant"), output), ui.tenants()]);

  async function runReplay() {
    let job;
    try {
      job = await api("/v1/replays", ui.formValues(form));
    } catch (error) {
      editor.showError(error);
      return;
    }
    await followJob(job, output, signal);
  }

  const controls = h(
    "div.row",
    {},
    ui.choiceField("Tenant", "tenant", query, tenants),
    ui.textField("Since", "since", query, "7d, or a date"),
    ui.textField("Until", "until", query, "now"),
    ui.textField("Agent", "agent", query, "any"),
    ui.actionButton("button.primary", "Run replay", output, runReplay),
  );
  const form = h(
    "form",
    { onsubmit: (/** @type {Event} */ event) => event.preventDefault() },
    editor.element,
    controls,
  );
  const heading = ui.heading("Replay", "Change a rule, and see what it would have decided differently.");
  return [heading, card(null, form), output];
}

/**
 * Shows a job's progress and then its report. The job is cancelled if the user leaves the page.
 * @param {any} job
 * @param {Element} output
 * @param {AbortSignal} signal
 */
async function followJob(job, output, signal) {
  const path = `/v1/replays/${job.id}`;
  const progress = h("progress");
  const cancel = ui.actionButton("button", "Cancel", output, () => api(path, undefined, "DELETE"));
  ui.fill(output, card("Replaying…", progress, cancel));
  while (job.status === "running") {
    await new Promise((resume) => setTimeout(resume, JOB_POLL_MILLIS));
    job = await api(path, undefined, signal.aborted ? "DELETE" : "GET");
    progress.value = job.progress.read / Math.max(1, job.progress.total);
  }
  if (job.error) throw new Error(job.error);
  ui.fill(output, job.report ? reportView(job.report) : card(null, ui.empty("The replay was cancelled.")));
  output.scrollIntoView();
}

/** @param {any} report */
function reportView(report) {
  const compared = report.compared < report.total ? `${number(report.compared)} of ` : "";
  const chart = ui.chart(report.timeline, ["loosened", "tightened", "rerouted"], "Changes over time");
  const notes = reportNotes(report).map((text) => h("p", {}, text));
  return [
    h("p", {}, `${compared}${number(report.total)} decisions replayed under `, code(report.policy_hash)),
    ui.tiles(
      ui.tile("loosened", report.loosened, report.loosened ? "loosened" : ""),
      ui.tile("tightened", report.tightened, "tightened"),
      ui.tile("rerouted", report.rerouted, "rerouted"),
      ui.tile("not replayed", report.not_replayed.count),
      ui.tile("unchanged", report.compared - report.changed_count),
    ),
    changesCard(report, "loosened", "Loosened"),
    chart && card("Changes over time", chart),
    changesCard(report, "tightened", "Tightened"),
    changesCard(report, "rerouted", "Rerouted"),
    h("div.columns", {}, outcomesCard(report), approvalLoadCard(report)),
    card("Notes", notes),
  ];
}

/** @param {any} report @param {string} change @param {string} title */
function changesCard(report, change, title) {
  const count = report[change];
  if (!count) return null;
  const groups = report.groups.filter((/** @type {any} */ group) => group.change === change);
  const table = ui.table(["Count", "Change", "Action", "Rule", "Agents", "Examples"], groups.map(groupCells));
  const spec = change === "loosened" ? "section.card.alarm" : "section.card";
  return h(spec, {}, h("h2", {}, `${title}: ${number(count)}`), table);
}

/** @param {any} group */
function groupCells(group) {
  const agents = Object.keys(group.agents);
  const hadAnotherRule = group.original_rule && group.original_rule !== group.rule;
  return [
    number(group.count),
    [badge(group.from), " → ", badge(group.to), group.nuance && note(group.nuance)],
    group.action,
    [group.rule ?? "the default", hadAnotherRule && note(`was ${group.original_rule}`)],
    agents.length > AGENTS_NAMED_MAX ? `${agents.length} agents` : agents.join(", "),
    group.examples.flatMap((/** @type {any} */ example) => [exampleLink(example), " "]),
  ];
}

/** @param {any} example */
function exampleLink(example) {
  return link("events", `${example.tenant}#${example.seq}`, "", `#${example.seq}`);
}

/** @param {any} report */
function outcomesCard(report) {
  const rows = Object.keys(report.before).map((outcome) => [
    badge(outcome),
    number(report.before[outcome]),
    number(report.after[outcome]),
  ]);
  return card("Before and after", ui.table(["Outcome", "Before", "After"], rows));
}

/** @param {any} report */
function approvalLoadCard(report) {
  if (!report.approvals.length) return null;
  const rows = report.approvals.map((/** @type {any} */ load) => [
    load.approvers,
    load.before_per_day,
    load.after_per_day,
  ]);
  return card("Approvals a day", ui.table(["Approvers", "Before", "After"], rows));
}

/** @param {any} report */
function reportNotes(report) {
  const notes = [];
  if (report.changed_by_missing_default > 0) {
    const count = number(report.changed_by_missing_default);
    notes.push(`The candidate has no default, so it blocks ${count} actions that no rule matches.`);
  }
  for (const skipped of report.not_replayed.details) {
    const need = skipped.rule ? `; ${skipped.rule} needs ${skipped.field}` : "";
    notes.push(`Not replayed: ${number(skipped.count)} (${skipped.reason})${need}.`);
  }
  if (report.never_fired.length > 0) {
    notes.push(`Rules that never fired: ${report.never_fired.join(", ")}.`);
  }
  if (report.undecided_rules.length > 0) {
    const rules = report.undecided_rules.join(", ");
    notes.push(`Rules that may have fired, on decisions whose inputs are lacking: ${rules}.`);
  }
  for (const unknown of report.unknown_fields) {
    const ending = unknown.nearest ? `; did you mean ${unknown.nearest}?` : ".";
    notes.push(`No record has ${unknown.field}${ending}`);
  }
  notes.push(CAVEAT);
  return notes;
}
