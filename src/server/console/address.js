// @ts-check
// The address holds all of a view's state, as `#/<screen>/<id>?<query>`, so that any view can be reloaded or sent.

/** @typedef {Record<string, string | null | undefined>} Values */

/**
 * What a screen is asked to show. `signal` is aborted when the user leaves.
 * @typedef {{screen: string, id: string, query: Record<string, string>, signal: AbortSignal}} Route
 */

/**
 * A query string of the values that are not empty, with its question mark.
 * @param {Values} values
 */
export function queryString(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(/** @type {string[][]} */ (given))}` : "";
}

/** @param {string} screen @param {Values} [query] @param {string} [id] */
export function address(screen, query = {}, id = "") {
  return `#/${screen}${id && `/${encodeURIComponent(id)}`}${queryString(query)}`;
}

export function current() {
  const url = new URL(location.hash.slice("#".length).replace(/^\/*/, "/"), location.origin);
  const [, screen = "", id = ""] = url.pathname.split("/");
  return { screen, id: decodeURIComponent(id), query: Object.fromEntries(url.searchParams) };
}

/**
 * The current address with some values changed. An empty value is removed.
 * @param {Values} changes
 */
export function changed(changes) {
  const { screen, id, query } = current();
  return address(screen, { ...query, ...changes }, id);
}

/**
 * Writes values into the address without showing the screen again.
 * @param {Values} changes
 */
export function remember(changes) {
  history.replaceState(history.state, "", changed(changes));
}

/**
 * Shows an address, also if it is the current one.
 * @param {string} [target]
 */
export function go(target = location.hash) {
  if (target === location.hash) dispatchEvent(new Event("hashchange"));
  else location.hash = target;
}

/** @param {Values} values @param {string[]} names @returns {Values} */
export function pick(values, names) {
  return Object.fromEntries(names.filter((name) => values[name]).map((name) => [name, values[name]]));
}
