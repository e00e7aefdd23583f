// @ts-check
// The console's screens, by the name that stands in the address.
import { activityScreen } from "./screens/activity.js";
import { approvalsScreen } from "./screens/approvals.js";
import { chainScreen } from "./screens/chain.js";
import { editScreen } from "./screens/edit.js";
import { eventScreen } from "./screens/event.js";
import { policiesScreen } from "./screens/policies.js";
import { replayScreen } from "./screens/replay.js";
import { searchScreen } from "./screens/search.js";
import { sessionScreen } from "./screens/session.js";
import { sessionsScreen } from "./screens/sessions.js";
import { stopsScreen } from "./screens/stops.js";
import { versionScreen } from "./screens/version.js";

const READ = "read:sessions";
const APPROVE = "write:approvals";
const POLICIES = "write:policies";

/** @typedef {(route: import("./address.js").Route) => Promise<any[]>} Screen */

/**
 * Any one of `scopes` opens a section. `itemScreen` is shown when the address has an id. A section that is `under`
 * another has no link of its own in the navigation.
 * @type {Record<string, {title: string, scopes: string[], screen: Screen, itemScreen?: Screen, under?: string}>}
 */
export const SECTIONS = {
  activity: { title: "Activity", scopes: [READ], screen: activityScreen },
  approvals: { title: "Approvals", scopes: [READ, APPROVE], screen: approvalsScreen },
  sessions: { title: "Sessions", scopes: [READ], screen: sessionsScreen, itemScreen: sessionScreen },
  policies: { title: "Policies", scopes: [READ, POLICIES], screen: policiesScreen, itemScreen: versionScreen },
  replay: { title: "Replay", scopes: [READ], screen: replayScreen },
  stops: { title: "Stops", scopes: [READ, APPROVE, POLICIES], screen: stopsScreen },
  chain: { title: "Chain", scopes: [READ], screen: chainScreen },
  events: { title: "Event", scopes: [READ, APPROVE], screen: eventScreen, under: "activity" },
  search: { title: "Search", scopes: [READ], screen: searchScreen, under: "activity" },
  edit: { title: "Edit a policy", scopes: [READ, POLICIES], screen: editScreen, under: "policies" },
};
