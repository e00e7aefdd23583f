// @ts-check
// One event: what was proposed, why it was decided so, what followed, and the evidence for all that.
import { download, get, may, post } from "../api.js";
import { h } from "../parts/dom.js";
import { unpack } from "../parts/drafts.js";
import { actionButton } from "../parts/forms.js";
import { HoldCard } from "../parts/hold.js";
import { card, empty, facts, heading, note, notice, table } from "../parts/layout.js";
import { reasoningCard } from "../parts/reasoning.js";
import { badge, block, code, excerpt, link, outcomeBadge, shortHash, time } from "../parts/values.js";

/** @param {import("../address.js").Route} route */
export async function eventScreen({ id, query, signal }) {
  const { tenant } = query;
  if (!may("read:sessions")) return [heading("A held action"), await holdPanel(id, tenant, signal)];
  const path = `/v1/events/${encodeURIComponent(id)}/explain`;
  const explainUnder = (/** @type {string} */ yml) => post(path, { yml }, { tenant });
  const explanation = await (query.draft ? explainUnder(await unpack(query.draft)) : get(path, { tenant }));
  const { event, recorded, candidate, related, approval, team_decision: teamDecision } = explanation;
  const reference =
    query.against &&
    (await explainUnder((await get(`/v1/policies/${encodeURIComponent(query.against)}`, { tenant })).yml)).candidate;
  const reasonings = [
    ["Under the recorded policy", recorded],
    ["Under the policy compared with", reference],
    ["Under the candidate", candidate],
  ];
  const reasoningCards = h(
    "div.columns",
    {},
    reasonings.map(([title, reasoning]) => reasoning && reasoningCard(title, reasoning, event.tenant)),
  );
  const lacking = Object.entries(explanation.lacking).map(
    ([field, cause]) => `${field} is ${String(cause).replace("_", " ")}`,
  );
  return [
    heading(
      [event.action ?? event.kind, " ", event.outcome && outcomeBadge(event)],
      [`#${event.seq} of ${event.tenant} · `, code(event.id)],
    ),
    approval && !event.detail?.history && (await holdPanel(event.id, event.tenant, signal)),
    lacking.length > 0 && notice("warn", `The record lacks some inputs: ${lacking.join("; ")}.`),
    candidate && [
      reasoningCards,
      note("Limits are counted here as they were recorded. A replay counts what the candidate would have let through."),
    ],
    h(
      "div.columns",
      {},
      contentCard(event),
      h(
        "div",
        {},
        event.outcome && decisionCard(explanation),
        teamDecision && teamDecisionCard(teamDecision),
        evidenceCard(event),
      ),
    ),
    !candidate && reasoningCards,
    event.outcome && laterEventsCard(related),
  ];
}

/** @param {string} id @param {string} tenant @param {AbortSignal} signal */
async function holdPanel(id, tenant, signal) {
  const isSelectable = false;
  const hold = new HoldCard(await get(`/v1/inbox/${encodeURIComponent(id)}`, { tenant }), isSelectable);
  let shownRevision = -1;
  const follow = (/** @type {any} */ { detail: { holds } }) => {
    if (holds && hold.isOpen && holds.revision !== shownRevision)
      hold.refresh().then(
        () => (shownRevision = holds.revision),
        () => null,
      );
  };
  addEventListener("overview", follow, { signal });
  return hold.element;
}

/** @param {any} event */
function contentCard(event) {
  const list = facts([
    ["Time (UTC)", time(event.at)],
    ["Agent", event.agent],
    ["By", event.actor],
    ["For", event.on_behalf_of],
    ["Target", event.target],
    ["Environment", event.environment],
    ["Session", event.session && link("sessions", event.session, { tenant: event.tenant }, event.session)],
    ["Request", event.request_id],
    ["Reason", !event.outcome && event.reason],
    ["Policy", !event.outcome && policyLink(event)],
    [event.outcome ? "Arguments" : "Content", event.args && block(event.args)],
    ["Context", event.context && block(event.context)],
    ["Model output", event.model_output && block(event.model_output)],
    ["Detail", detailBlock(event)],
  ]);
  return card(event.outcome ? "What was proposed" : "What happened", list);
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
  return block(detail);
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

/**
 * The link names the event's tenant, so that a rollback from there is for that tenant alone.
 * @param {any} event
 */
function policyLink({ policy_hash: hash, tenant }) {
  return hash && link("policies", hash, { tenant }, shortHash(hash));
}

/** @param {any} explanation */
function decisionCard({ event, recorded, agrees }) {
  const list = facts([
    ["Decided by", decider(event)],
    ["Rule", event.rule ?? (recorded && "None fired, so the default applied")],
    ["Reason", event.reason !== "no_rule_fired" && event.reason],
    ["Enforced", event.enforced === false && "No. The policy was only observing, so the action went ahead"],
    ["Signals", event.signals?.join(", ")],
    ["Risk", recorded?.risk.score > 0 && riskText(recorded.risk)],
    ["Route", event.route],
    ["Policy", policyLink(event)],
    ["Baseline", event.detail?.baseline_hash && shortHash(event.detail.baseline_hash)],
    ["Decided again", agreementBadge(agrees)],
  ]);
  return card("The decision", list);
}

/**
 * The server shows no event that fails its hashes, so one that has reached this screen has passed.
 * @param {any} event
 */
function evidenceCard(event) {
  const output = h("div");
  const save = () => download(`/v1/events/${event.id}/proof`, { tenant: event.tenant }, `${event.id}.proof`);
  return card(
    "Evidence",
    h(
      "p",
      {},
      badge("Hashes checked", "good"),
      " Its own hashes match, and so does the link from the next event, if there is one.",
    ),
    note("That finds an edit of this event. A rewritten chain is found by its proof, against a key that you trust."),
    facts([
      ["Entry hash", code(event.hash)],
      ["Payload hash", event.payload_hash && code(event.payload_hash)],
    ]),
    h("div.row", {}, actionButton("button", "Download proof", output, save)),
    output,
  );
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
  const list = facts([
    ["Statement", decision.statement],
    ["Approver", decision.approver],
    ["Agreed", decision.source.at],
    ["Source", decision.source.url && sourceLink(decision.source.url)],
  ]);
  return card("The team decision behind it", list);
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

/** @param {any[]} events the events that refer to a decision */
function laterEventsCard(events) {
  if (!events.length) {
    return card("Afterwards", empty("No approval, release or receipt is recorded for this decision."));
  }
  return card("Afterwards", table(["Time (UTC)", "Event", "By", "Note"], events.map(laterEventCells)));
}

/** @param {any} event */
function laterEventCells(event) {
  const showsArgs = event.kind !== "action.released" && event.args;
  return [
    time(event.at),
    event.kind,
    event.actor && `${event.actor} (${event.detail?.identified_by})`,
    [event.detail?.status, " ", showsArgs && excerpt(event.args)],
  ];
}
