// @ts-check
// The list of sessions, the most recently active first.
import { pick } from "../address.js";
import { get, tenantNames } from "../api.js";
import { filterForm, pager, rangeFields, tenantField, textField } from "../parts/forms.js";
import { card, empty, heading, problem, table } from "../parts/layout.js";
import { badge, counted, link, time } from "../parts/values.js";

/** @param {import("../address.js").Route} route */
export async function sessionsScreen({ query }) {
  const list = (/** @type {any} */ { sessions, next_cursor: nextCursor }) => {
    if (!sessions.length) return empty("No session matches these filters.");
    const rows = table(["Session", "Agent", "Tenant", "Last active (UTC)", "Decisions"], sessions.map(sessionCells));
    return [rows, pager(`${counted(sessions.length, "session")} shown`, query.cursor, nextCursor)];
  };
  const reading = get("/v1/sessions", pick(query, ["tenant", "agent", "since", "until", "cursor"])).then(list, problem);
  const [content, tenants] = await Promise.all([reading, tenantNames()]);
  return [
    heading(
      "Sessions",
      "Open one to see its timeline and try another policy on it. The search box finds one by part of its name.",
    ),
    filterForm(tenantField(query, tenants), textField("Agent", "agent", query, "any"), ...rangeFields(query)),
    card(null, content),
  ];
}

/** @param {any} session */
function sessionCells(session) {
  return [
    link("sessions", session.session_id, { tenant: session.tenant }, session.session_id),
    session.agent,
    session.tenant,
    time(session.last_at),
    Object.entries(session.outcomes).flatMap(([outcome, count]) => [badge(`${count} ${outcome}`, outcome), " "]),
  ];
}
