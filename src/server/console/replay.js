// @ts-check
// Sessions, and replay of a session or a range.
import * as ui from "./parts.js";
const { h, api, badge, card, link, time, number } = ui;

const LIMITS = "Replay changes nothing. The model is not run again, so it cannot say what an agent would have done next.";

/** A candidate to edit, starting from the policy in force. An error selects its line. @param {string} tenant @param {Element} out */
async function editor(tenant, out) {
  const area = h("textarea", { spellcheck: "false", name: "yml" });
  area.value = (await api(`/v1/policies/current?${ui.query({ tenant })}`)).yml;
  const blame = (/** @type {any} */ error) => {
    const line = error.errors?.[0]?.line;
    if (!line) throw error;
    const lines = area.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((/** @type {number} */ sum, /** @type {string} */ text) => sum + text.length + 1, 0);
    area.focus();
    area.setSelectionRange(start, start + (lines[line - 1] ?? "").length);
    area.scrollTop = ((line - 4) / lines.length) * area.scrollHeight;
    ui.fill(out, ui.problem(error), ui.block(`${line} | ${lines[line - 1] ?? ""}`));
  };
  return { area, blame, element: h("label", {}, "Candidate policy (YAML)", area) };
}

/** @param {ui.Place} place */
export async function sessions({ query }) {
  const [page, tenants] = await Promise.all([api(`/v1/sessions?${query}`), ui.tenants()]);
  const columns = ["Session", "Agent", "Tenant", "Last active (UTC)", "Decisions"];
  const cells = (/** @type {any} */ session) => [
    link("sessions", session.session_id, session.tenant, session.session_id), session.agent, session.tenant, time(session.last_at),
    Object.entries(session.outcomes).flatMap(([outcome, count]) => [badge(`${count} ${outcome}`, outcome), " "]),
  ];
  const list = ui.table(columns, page.sessions.map(cells));
  return [
    ui.heading("Sessions", "Open one to see its timeline and try another policy on it."),
    ui.filters("sessions", ui.field("Tenant", "tenant", query, tenants), ui.field("Agent", "agent", query, "any"), ui.field("Session", "session", query, "its exact id"), ui.field("Since", "since", query, "7d, or a date")),
    card(null, page.sessions.length ? list : ui.empty("No session matches. A proposal joins one by its ", h("code", {}, "session"), " field."),
      ui.more(`/v1/sessions?${query}`, page, (next) => list.tBodies[0].append(...next.sessions.map((/** @type {any} */ each) => ui.row(columns, cells(each)))))),
  ];
}

/** @param {any} replayed @param {boolean} compared */
function timeline(replayed, compared) {
  const mark = (/** @type {any} */ line) =>
    line.not_replayed ? badge("Not replayed", "warn") : line.changed ? [h("span.differs", {}, badge("Changed", line.change)), " ", h("small", {}, line.change)] : badge("Unchanged", "none");
  const cells = (/** @type {any} */ line) => [
    time(line.at), link("events", line.audit_event_id, line.tenant, line.kind === "action.decided" ? line.action : line.kind), badge(line.original),
    ...(compared ? [line.replayed && badge(line.replayed), mark(line)] : []), line.detail === "no_rule_fired" ? h("span.soft", {}, "No rule fired") : line.detail,
  ];
  return [
    ui.table(["Time (UTC)", "Action", "Recorded", ...(compared ? ["Replayed", "Result"] : []), "Why"], replayed.decisions.map(cells)),
    replayed.unsupported_kinds.length > 0 && h("p.soft", {}, `Decided elsewhere, and so not replayed: ${replayed.unsupported_kinds.join(", ")}.`),
  ];
}

/** @param {ui.Place} place */
export async function session({ id, query }) {
  const path = `/v1/sessions/${encodeURIComponent(id)}`;
  const [recorded, out] = [await api(`${path}?${query}`), h("div", { "aria-live": "polite" })];
  const [{ area, blame, element }, lines] = [await editor(query.get("tenant") ?? "", out), h("div", {}, timeline(recorded, false))];
  const run = ui.action("button.primary", "Run replay", out, () => api(`${path}/replay?${query}`, { yml: area.value }).then((replayed) => {
    ui.fill(out, h("p", {}, h("b", {}, `${replayed.changed_count} changed`), " under the candidate ", h("code", {}, replayed.policy_hash)));
    ui.fill(lines, timeline(replayed, true));
  }, (error) => {
    ui.fill(lines, timeline(recorded, false));
    blame(error);
  }));
  return [
    ui.heading(id, `A session of ${recorded.decisions[0]?.agent ?? "an agent"}, with ${recorded.decisions.length} ${recorded.decisions.length === 1 ? "event" : "events"}.`),
    card("Replay with new policy", element, h("div.row.centred", {}, run, h("small", {}, LIMITS)), out),
    card("Timeline", lines),
  ];
}

/** @param {any} report */
function findings(report) {
  const changes = (/** @type {string} */ change, /** @type {string} */ title) => report[change] > 0 &&
    h(change === "loosened" ? "section.card.alarm" : "section.card", {}, h("h2", {}, `${title}: ${number(report[change])}`),
      ui.table(["Count", "Change", "Action", "Rule", "Agents", "Examples"], report.groups.filter((/** @type {any} */ group) => group.change === change).map((/** @type {any} */ group) => [
        number(group.count), [badge(group.from), " → ", badge(group.to), group.nuance && h("p.soft", {}, group.nuance)], group.action,
        [group.rule ?? "the default", group.original_rule && group.original_rule !== group.rule && h("p.soft", {}, `was ${group.original_rule}`)],
        Object.keys(group.agents).length > 2 ? `${Object.keys(group.agents).length} agents` : Object.keys(group.agents).join(", "),
        group.examples.flatMap((/** @type {any} */ example) => [link("events", `${example.tenant}#${example.seq}`, "", `#${example.seq}`), " "]),
      ])));
  const notes = [
    report.changed_by_missing_default > 0 && `The candidate has no default, so it blocks ${number(report.changed_by_missing_default)} actions that no rule matches.`,
    ...report.not_replayed.details.map((/** @type {any} */ each) => `Not replayed: ${number(each.count)} (${each.reason})${each.rule ? `; ${each.rule} needs ${each.field}` : ""}.`),
    report.never_fired.length > 0 && `Rules that never fired: ${report.never_fired.join(", ")}.`,
    report.undecided_rules.length > 0 && `Rules that may have fired, on decisions whose inputs are lacking: ${report.undecided_rules.join(", ")}.`,
    ...report.unknown_fields.map((/** @type {any} */ each) => `No record has ${each.field}${each.nearest ? `; did you mean ${each.nearest}?` : "."}`),
    LIMITS,
  ];
  const bars = ui.chart(report.timeline, ["loosened", "tightened", "rerouted"], "Changes over time");
  return [
    h("p", {}, `${report.compared < report.total ? `${number(report.compared)} of ` : ""}${number(report.total)} decisions replayed under `, h("code", {}, report.policy_hash)),
    ui.tiles([["loosened", report.loosened, report.loosened ? "loosened" : ""], ["tightened", report.tightened, "tightened"], ["rerouted", report.rerouted, "rerouted"], ["not replayed", report.not_replayed.count], ["unchanged", report.compared - report.changed_count]]),
    changes("loosened", "Loosened"), bars && card("Changes over time", bars), changes("tightened", "Tightened"), changes("rerouted", "Rerouted"),
    h("div.columns", {},
      card("Before and after", ui.table(["Outcome", "Before", "After"], Object.keys(report.before).map((outcome) => [badge(outcome), number(report.before[outcome]), number(report.after[outcome])]))),
      report.approvals.length > 0 && card("Approvals a day", ui.table(["Approvers", "Before", "After"], report.approvals.map((/** @type {any} */ load) => [load.approvers, load.before_per_day, load.after_per_day])))),
    card("Notes", notes.map((note) => note && h("p", {}, note))),
  ];
}

/** @param {ui.Place} place */
export async function range({ query, signal }) {
  const out = h("div.report", { "aria-live": "polite" });
  const [{ blame, element }, tenants] = await Promise.all([editor(query.get("tenant") ?? "", out), ui.tenants()]);
  const watch = async (/** @type {any} */ job) => {
    const [bar, path] = [h("progress"), `/v1/replays/${job.id}`];
    ui.fill(out, card("Replaying…", bar, ui.action("button", "Cancel", out, () => api(path, undefined, "DELETE"))));
    while (job.status === "running") {
      await new Promise((resume) => setTimeout(resume, 150));
      job = await api(path, undefined, signal.aborted ? "DELETE" : "GET");
      bar.value = job.progress.read / Math.max(1, job.progress.total);
    }
    if (job.error) throw new Error(job.error);
    ui.fill(out, job.report ? findings(job.report) : card(null, ui.empty("The replay was cancelled.")));
    out.scrollIntoView();
  };
  const run = ui.action("button.primary", "Run replay", out, () => api("/v1/replays", ui.values(form)).then(watch, blame));
  const form = h("form", { onsubmit: (/** @type {Event} */ event) => event.preventDefault() }, element,
    h("div.row", {}, ui.field("Tenant", "tenant", query, tenants), ui.field("Since", "since", query, "7d, or a date"), ui.field("Until", "until", query, "now"), ui.field("Agent", "agent", query, "any"), run));
  return [ui.heading("Replay", "Change a rule, and see what it would have decided differently."), card(null, form), out];
}
