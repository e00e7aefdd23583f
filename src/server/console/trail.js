// @ts-check
// Activity, one event's page, and chain status.
import * as ui from "./parts.js";
const { h, api, badge, card, link, time } = ui;

const OUTCOMES = ["block", "require_approval", "warn", "allow"];
const COLUMNS = ["Time (UTC)", "Outcome", "Action", "Who", "Tenant", "Rule"];

/** @param {any} event */
const outcome = (event) =>
  [badge(event.outcome ?? event.kind, event.outcome ?? "none"), event.enforced === false && h("small", {}, " not enforced")];

/** @param {any} event */
const cells = (event) => [
  time(event.at), outcome(event), link("events", event.id, event.tenant, event.action ?? event.kind),
  event.actor ?? event.agent, event.tenant, event.rule ?? event.route,
];

/** @param {ui.Place} place */
export async function activity({ query, signal }) {
  const stream = await ui.send(`/v1/events/stream?${query}`, { signal });
  const [page, { hours }, tenants] = await Promise.all([api(`/v1/events?${query}`), api(`/v1/stats?${query}`), ui.tenants()]);
  const [list, summary, live] = [ui.table(COLUMNS, page.events.map(cells)), h("div"), h("span", {}, badge("Live", "good"))];
  const none = ui.empty(query.size ? "No event matches these filters." : ["Nothing is recorded yet. Run ", h("code", {}, "precedent demo"), ", or send a proposal to ", h("code", {}, "POST /v1/decisions"), "."]);
  const draw = () => {
    const total = (/** @type {string} */ kind) => Object.values(hours).reduce((sum, counts) => sum + (counts[kind] ?? 0), 0);
    const bars = ui.chart(hours, OUTCOMES, "Decisions over time");
    none.hidden = list.tBodies[0].rows.length > 0;
    ui.fill(summary, ui.tiles([["allowed", total("allow"), "allow"], ["warned", total("warn"), "warn"], ["held for approval", total("require_approval"), "require_approval"], ["blocked", total("block"), "block"]]), bars && card(null, bars));
  };
  const shown = new Set(page.events.map((/** @type {any} */ event) => event.id));
  follow(stream, (events) => {
    for (const event of events.filter((each) => !shown.has(each.id))) {
      list.tBodies[0].prepend(ui.row(COLUMNS, cells(event)));
      if (!event.outcome) continue;
      const counts = (hours[`${event.at.slice(0, 13)}:00:00.000Z`] ??= {});
      counts[event.outcome] = (counts[event.outcome] ?? 0) + 1;
    }
    while (list.tBodies[0].rows.length > 1000) list.tBodies[0].lastChild.remove();
    draw();
  }).catch(() => null).then(() => ui.fill(live, badge("Paused: reload to catch up", "warn")));
  draw();
  return [
    ui.heading("Activity", "Every decision, recorded before it was answered."),
    ui.filters("activity", ui.field("Tenant", "tenant", query, tenants), ui.field("Outcome", "outcome", query, OUTCOMES), ui.field("Action", "action", query, "payments.*"),
      ui.field("Agent", "agent", query, "any"), ui.field("Since", "since", query, "7d, or a date"), ui.field("Where", "where", query, "args.n: {gt: 5}")),
    summary,
    card(["Audit log ", live], list, none, ui.more(`/v1/events?${query}`, page, (next) =>
      list.tBodies[0].append(...next.events.map((/** @type {any} */ event) => ui.row(COLUMNS, cells(event)))))),
  ];
}

/** @param {Response} stream @param {(events: any[]) => void} take */
async function follow(stream, take) {
  const reader = stream.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; reader && !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    take(lines.filter((line) => line.startsWith("data:")).map((line) => ui.parse(line.slice(5))));
  }
}

/** Only a web address becomes a link. @param {string} url */
const source = (url) => (/^https?:\/\/[!-~]+$/.test(url) ? h("a", { href: url, rel: "noopener noreferrer", target: "_blank" }, url) : url);

/** @param {any} rule */
const trace = (rule) => [
  badge(rule.status), [h("b", {}, rule.id), " ", h("small", {}, rule.outcome, rule.advisory && ", advisory")],
  rule.checks.map((/** @type {any} */ check) => h("div", {}, h("code", {}, check.condition), h("small", {}, " ← "), h("code", {}, check.value),
    check.earlier?.map((/** @type {any} */ earlier) => h("div", {}, link("events", earlier.id, "", time(earlier.at)), ` ${earlier.action} +${earlier.unreadable ?? earlier.amount}`)))),
];

/** @param {ui.Place} place */
export async function event({ id, query }) {
  const { event, recorded, agrees, lacking, team_decision: team, approval, related } = await api(`/v1/events/${encodeURIComponent(id)}/explain?${query}`);
  const gaps = Object.entries(lacking).map(([path, cause]) => `${path} is ${cause}`).concat(recorded?.approximation ?? []);
  const risk = recorded?.risk;
  // A policy's text has a page of its own, which the Policy link leads to.
  const detail = event.kind === "policy.activated" ? { ...event.detail, document: undefined, source: undefined, yml: undefined } : event.detail;
  const sequel = (/** @type {any} */ later) => [
    time(later.at), later.kind, later.actor && `${later.actor} (${later.detail.identified_by})`,
    [later.detail?.status, " ", later.kind !== "action.released" && later.args && h("code", {}, JSON.stringify(later.args))],
  ];
  return [
    ui.heading([event.action ?? event.kind, " ", ...(event.action ? outcome(event) : [])], [`#${event.seq} of ${event.tenant} · `, h("code", {}, event.id)]),
    gaps.length > 0 && h("p.problem", {}, `This is an approximation: ${gaps.join("; ")}.`),
    h("div.columns", {},
      card(event.outcome ? "What was proposed" : "What happened", ui.facts([
        ["Time (UTC)", time(event.at)], ["Agent", event.agent], ["By", event.actor], ["For", event.on_behalf_of], ["Target", event.target], ["Environment", event.environment],
        ["Session", event.session && link("sessions", event.session, event.tenant, event.session)], ["Request", event.request_id],
        ["Arguments", event.args && ui.block(event.args)], ["Context", event.context && ui.block(event.context)], ["Model output", event.model_output && ui.block(event.model_output)],
        ["Detail", !event.outcome && detail && JSON.stringify(detail) !== "{}" && ui.block(detail)],
      ])),
      h("div", {},
        card(event.outcome ? "The decision" : "The record", ui.facts([
          ["Rule", event.rule ?? (recorded && "None fired, so the default applied")], ["Reason", event.reason !== "no_rule_fired" && event.reason], ["Signals", event.signals?.join(", ")],
          ["Risk", risk && `${risk.score} of 100; threshold ${risk.threshold ?? "none"}; keywords: ${Object.keys(risk.keywords).join(", ") || "none"}`],
          ["Route", event.route], ["Approval", approval && !event.detail?.history && badge(approval)], ["Policy", event.policy_hash && link("policies", event.policy_hash, "", ui.short(event.policy_hash))],
          ["Decided again", agrees !== null && (agrees ? badge("Agrees with the record", "good") : badge("Does not agree", "bad"))],
          ["Payload hash", event.payload_hash && h("code", {}, event.payload_hash)], ["Entry hash", h("code", {}, event.hash)],
        ])),
        team && card("The team decision behind it", ui.facts([["Statement", team.statement], ["Approver", team.approver], ["Agreed", team.source.at], ["Source", team.source.url && source(team.source.url)]])))),
    recorded?.rules.length > 0 && card("Rule by rule", ui.table(["Result", "Rule", "What settled it"], recorded.rules.map(trace))),
    event.outcome && card("Afterwards", related.length ? ui.table(["Time (UTC)", "Event", "By", "Note"], related.map(sequel)) : ui.empty("No approval, release or receipt is recorded for this decision.")),
  ];
}

export async function chain() {
  const found = await api("/v1/verify");
  const status = (/** @type {string} */ tenant) => {
    const fault = found.breaks.find((/** @type {any} */ each) => each.tenant === tenant);
    return fault ? [badge(`Broken at #${fault.seq}: ${fault.cause}`, "bad"), h("p.soft", {}, fault.detail)] : badge("Intact", "good");
  };
  return [
    ui.heading("Chain status", "Every hash was recomputed just now."),
    ui.tiles([["status", found.intact ? "Intact" : "Broken", found.intact ? "good" : "bad"], ["events verified", found.events], ["with erased inputs", found.erased]]),
    card(null, found.chains.length
      ? ui.table(["Chain", "Status", "Events", "Last hash"], found.chains.map((/** @type {any} */ each) => [each.tenant, status(each.tenant), ui.number(each.seq), ui.short(each.hash)]))
      : ui.empty("Nothing is recorded yet, so there is nothing to verify.")),
    h("p.soft", {}, "This does not prove that nothing was cut off the end. For that, keep the output of ", h("code", {}, "precedent audit checkpoint"), " elsewhere, and verify against it."),
  ];
}
