// @ts-check
// The pages that show the trail: activity, one event, and the status of the chains.
import * as ui from "./parts.js";
const { h, api, badge, card, code, link, note, time } = ui;

const OUTCOMES = ["block", "require_approval", "warn", "allow"];
const EVENT_COLUMNS = ["Time (UTC)", "Outcome", "Action", "Who", "Tenant", "Rule"];
/** As live events come in, the oldest rows beyond this many are removed. */
const ROWS_MAX = 1000;
/** A line of a server-sent event that carries data starts with this. */
const DATA_PREFIX = "data:";

/** @param {any} event */
function outcomeBadge(event) {
  return [
    badge(event.outcome ?? event.kind, event.outcome ?? "none"),
    event.enforced === false && h("small", {}, " not enforced"),
  ];
}

// Activity

/** @param {ui.Route} route */
export async function activityPage({ query, signal }) {
  // The stream is opened before the first page is read, so that no event can fall between the two.
  const stream = await ui.send(`/v1/events/stream?${query}`, { signal });
  const path = `/v1/events?${query}`;
  const [page, { hours }, tenants] = await Promise.all([api(path), api(`/v1/stats?${query}`), ui.tenants()]);
  const table = ui.table(EVENT_COLUMNS, page.events.map(eventCells));
  const tbody = table.tBodies[0];
  const summary = h("div");
  const liveStatus = h("span", {}, badge("Live", "good"));
  const noEvents = noEventsMessage(query);
  const firstPageIds = new Set(page.events.map((/** @type {any} */ event) => event.id));

  function showSummary() {
    noEvents.hidden = tbody.rows.length > 0;
    ui.fill(summary, activitySummary(hours));
  }

  /** @param {any[]} events */
  function addLiveEvents(events) {
    for (const event of events) {
      if (firstPageIds.has(event.id)) continue;
      tbody.prepend(ui.row(EVENT_COLUMNS, eventCells(event)));
      if (event.outcome) countDecision(hours, event);
    }
    while (tbody.rows.length > ROWS_MAX) tbody.lastChild.remove();
    showSummary();
  }

  const showPaused = () => ui.fill(liveStatus, badge("Paused: reload to catch up", "warn"));
  readStream(stream, addLiveEvents).then(showPaused, showPaused);
  showSummary();

  const showMore = ui.showMoreButton(path, page, (next) => {
    for (const event of next.events) {
      tbody.append(ui.row(EVENT_COLUMNS, eventCells(event)));
    }
  });
  return [
    ui.heading("Activity", "Every decision, recorded before it was answered."),
    activityFilters(query, tenants),
    summary,
    card(["Audit log ", liveStatus], table, noEvents, showMore),
  ];
}

/** @param {any} event */
function eventCells(event) {
  return [
    time(event.at),
    outcomeBadge(event),
    link("events", event.id, event.tenant, event.action ?? event.kind),
    event.actor ?? event.agent,
    event.tenant,
    event.rule ?? event.route,
  ];
}

/** @param {URLSearchParams} query */
function noEventsMessage(query) {
  if (query.size) return ui.empty("No event matches these filters.");
  return ui.empty(
    "Nothing is recorded yet. Run ",
    code("precedent demo"),
    ", or send a proposal to ",
    code("POST /v1/decisions"),
    ".",
  );
}

/** @param {URLSearchParams} query @param {string[]} tenants */
function activityFilters(query, tenants) {
  return ui.filterForm(
    "activity",
    ui.choiceField("Tenant", "tenant", query, tenants),
    ui.choiceField("Outcome", "outcome", query, OUTCOMES),
    ui.textField("Action", "action", query, "payments.*"),
    ui.textField("Agent", "agent", query, "any"),
    ui.textField("Since", "since", query, "7d, or a date"),
    ui.textField("Where", "where", query, "args.n: {gt: 5}"),
  );
}

/** @param {ui.HourlyCounts} hours */
function activitySummary(hours) {
  const outcomeTile = (/** @type {string} */ label, /** @type {string} */ outcome) => {
    const total = Object.values(hours).reduce((sum, counts) => sum + (counts[outcome] ?? 0), 0);
    return ui.tile(label, total, outcome);
  };
  const tiles = ui.tiles(
    outcomeTile("allowed", "allow"),
    outcomeTile("warned", "warn"),
    outcomeTile("held for approval", "require_approval"),
    outcomeTile("blocked", "block"),
  );
  const chart = ui.chart(hours, OUTCOMES, "Decisions over time");
  return [tiles, chart && card(null, chart)];
}

/** @param {ui.HourlyCounts} hours @param {any} decision */
function countDecision(hours, decision) {
  const hour = `${decision.at.slice(0, "2000-01-01T00".length)}:00:00.000Z`;
  hours[hour] ??= {};
  const counts = hours[hour];
  counts[decision.outcome] = (counts[decision.outcome] ?? 0) + 1;
}

/**
 * Passes on the events of a stream as they arrive, until the stream ends.
 * @param {Response} stream
 * @param {(events: any[]) => void} onEvents
 */
async function readStream(stream, onEvents) {
  if (!stream.body) return;
  const reader = stream.body.pipeThrough(new TextDecoderStream()).getReader();
  let incompleteLine = "";
  while (true) {
    const chunk = await reader.read();
    if (chunk.done) return;
    const lines = (incompleteLine + chunk.value).split("\n");
    incompleteLine = lines.pop() ?? "";
    const dataLines = lines.filter((line) => line.startsWith(DATA_PREFIX));
    onEvents(dataLines.map((line) => ui.parseJson(line.slice(DATA_PREFIX.length))));
  }
}

// One event

/** @param {ui.Route} route */
export async function eventPage({ id, query }) {
  const explanation = await api(`/v1/events/${encodeURIComponent(id)}/explain?${query}`);
  const { event, recorded, related, team_decision: teamDecision } = explanation;
  const title = [event.action ?? event.kind, " ", ...(event.action ? outcomeBadge(event) : [])];
  const rightColumn = h("div", {}, recordCard(explanation), teamDecision && teamDecisionCard(teamDecision));
  return [
    ui.heading(title, [`#${event.seq} of ${event.tenant} · `, code(event.id)]),
    approximationWarning(explanation),
    h("div.columns", {}, contentCard(event), rightColumn),
    recorded?.rules.length > 0 && rulesCard(recorded.rules),
    event.outcome && laterEventsCard(related),
  ];
}

/** @param {any} explanation */
function approximationWarning({ lacking, recorded }) {
  const missingInputs = Object.entries(lacking).map(([path, cause]) => `${path} is ${cause}`);
  const reasons = missingInputs.concat(recorded?.approximation ?? []);
  if (!reasons.length) return null;
  return h("p.problem", {}, `This is an approximation: ${reasons.join("; ")}.`);
}

/** @param {any} event */
function contentCard(event) {
  const facts = ui.facts([
    ["Time (UTC)", time(event.at)],
    ["Agent", event.agent],
    ["By", event.actor],
    ["For", event.on_behalf_of],
    ["Target", event.target],
    ["Environment", event.environment],
    ["Session", event.session && link("sessions", event.session, event.tenant, event.session)],
    ["Request", event.request_id],
    ["Arguments", event.args && ui.block(event.args)],
    ["Context", event.context && ui.block(event.context)],
    ["Model output", event.model_output && ui.block(event.model_output)],
    ["Detail", detailBlock(event)],
  ]);
  return card(event.outcome ? "What was proposed" : "What happened", facts);
}

/**
 * The `detail` of an event that is not a decision.
 * @param {any} event
 */
function detailBlock(event) {
  if (event.outcome) return null;
  let detail = event.detail;
  if (event.kind === "policy.activated") {
    // A policy's text has a page of its own, which the Policy link leads to.
    detail = { ...detail, document: undefined, baseline: undefined, source: undefined, yml: undefined };
  }
  if (!detail || JSON.stringify(detail) === "{}") return null;
  return ui.block(detail);
}

/**
 * Says what decided, if there was more than the tenant's policy that could.
 * @param {any} event
 */
function decider({ outcome, detail }) {
  if (!outcome || !detail) return null;
  if (detail.stop) return "A stop, whatever the policies say";
  return detail.baseline_hash && (detail.decided_by === "baseline" ? "The baseline" : "The tenant's policy");
}

/** @param {any} explanation */
function recordCard({ event, recorded, agrees, approval }) {
  const facts = ui.facts([
    ["Decided by", decider(event)],
    ["Rule", event.rule ?? (recorded && "None fired, so the default applied")],
    ["Reason", event.reason !== "no_rule_fired" && event.reason],
    ["Signals", event.signals?.join(", ")],
    ["Risk", recorded?.risk && riskText(recorded.risk)],
    ["Route", event.route],
    ["Approval", approval && !event.detail?.history && badge(approval)],
    ["Policy", event.policy_hash && link("policies", event.policy_hash, "", ui.shortHash(event.policy_hash))],
    ["Baseline", event.detail?.baseline_hash && code(ui.shortHash(event.detail.baseline_hash))],
    ["Decided again", agreementBadge(agrees)],
    ["Payload hash", event.payload_hash && code(event.payload_hash)],
    ["Entry hash", code(event.hash)],
  ]);
  return card(event.outcome ? "The decision" : "The record", facts);
}

/** @param {any} risk */
function riskText(risk) {
  const keywords = Object.keys(risk.keywords).join(", ") || "none";
  return `${risk.score} of 100; threshold ${risk.threshold ?? "none"}; keywords: ${keywords}`;
}

/** @param {boolean | null} agrees whether deciding again gave the recorded outcome, or null if that is not known */
function agreementBadge(agrees) {
  if (agrees === null) return null;
  return agrees ? badge("Agrees with the record", "good") : badge("Does not agree", "bad");
}

/** @param {any} decision */
function teamDecisionCard(decision) {
  const facts = ui.facts([
    ["Statement", decision.statement],
    ["Approver", decision.approver],
    ["Agreed", decision.source.at],
    ["Source", decision.source.url && sourceLink(decision.source.url)],
  ]);
  return card("The team decision behind it", facts);
}

/**
 * Only a web address becomes a link. Anything else is shown as text.
 * @param {string} url
 */
function sourceLink(url) {
  const isWebAddress = /^https?:\/\/[!-~]+$/.test(url);
  if (!isWebAddress) return url;
  return h("a", { href: url, rel: "noopener noreferrer", target: "_blank" }, url);
}

/** @param {any[]} rules */
function rulesCard(rules) {
  const rows = rules.map((rule) => [
    badge(rule.status),
    [h("b", {}, rule.id), " ", h("small", {}, rule.outcome, rule.advisory && ", advisory")],
    rule.checks.map(checkLine),
  ]);
  return card("Rule by rule", ui.table(["Result", "Rule", "What settled it"], rows));
}

/**
 * A rule's condition and the value that it was tested on. For a limit, the events that count towards it follow.
 * @param {any} check
 */
function checkLine(check) {
  const counted = check.earlier?.map(countedEventLine);
  return h("div", {}, code(check.condition), h("small", {}, " ← "), code(check.value), counted);
}

/** @param {any} counted */
function countedEventLine(counted) {
  const amount = counted.unreadable ?? counted.amount;
  return h("div", {}, link("events", counted.id, "", time(counted.at)), ` ${counted.action} +${amount}`);
}

/** @param {any[]} events the events that refer to a decision */
function laterEventsCard(events) {
  if (!events.length) {
    return card("Afterwards", ui.empty("No approval, release or receipt is recorded for this decision."));
  }
  return card("Afterwards", ui.table(["Time (UTC)", "Event", "By", "Note"], events.map(laterEventCells)));
}

/** @param {any} event */
function laterEventCells(event) {
  const showsArgs = event.kind !== "action.released" && event.args;
  return [
    time(event.at),
    event.kind,
    event.actor && `${event.actor} (${event.detail.identified_by})`,
    [event.detail?.status, " ", showsArgs && code(JSON.stringify(event.args))],
  ];
}

// Chain status

export async function chainPage() {
  const verification = await api("/v1/verify");
  const { intact } = verification;
  return [
    ui.heading("Chain status", "Every hash was recomputed just now."),
    ui.tiles(
      ui.tile("status", intact ? "Intact" : "Broken", intact ? "good" : "bad"),
      ui.tile("events verified", verification.events),
      ui.tile("with erased inputs", verification.erased),
    ),
    card(null, chainsTable(verification)),
    note(
      "This does not prove that nothing was cut off the end. For that, keep the output of ",
      code("precedent audit checkpoint"),
      " elsewhere, and verify against it.",
    ),
  ];
}

/** @param {{chains: any[], breaks: any[]}} verification */
function chainsTable({ chains, breaks }) {
  if (!chains.length) return ui.empty("Nothing is recorded yet, so there is nothing to verify.");
  const rows = chains.map((chain) => {
    const fault = breaks.find((candidate) => candidate.tenant === chain.tenant);
    return [chain.tenant, chainStatus(fault), ui.number(chain.seq), ui.shortHash(chain.hash)];
  });
  return ui.table(["Chain", "Status", "Events", "Last hash"], rows);
}

/** @param {any} [fault] */
function chainStatus(fault) {
  if (!fault) return badge("Intact", "good");
  return [badge(`Broken at #${fault.seq}: ${fault.cause}`, "bad"), note(fault.detail)];
}
