// @ts-check
// A table of events.
import { table } from "./layout.js";
import { link, outcomeBadge, time } from "./values.js";

/** @param {any[]} events */
export function eventsTable(events) {
  const rows = events.map((event) => [
    time(event.at),
    outcomeBadge(event),
    link("events", event.id, { tenant: event.tenant }, event.action ?? event.kind),
    event.actor ?? event.agent,
    event.tenant,
    event.rule ?? event.route,
  ]);
  return table(["Time (UTC)", "Outcome", "Action", "Who", "Tenant", "Rule"], rows);
}
