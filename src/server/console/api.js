// @ts-check
// Calls the API with the user's token, and puts its failures into plain words.
import { queryString } from "./address.js";
import { renew, storedToken } from "./credentials.js";

export const NOT_FOUND = 404;
export const CONFLICT = 409;
const UNAUTHORIZED = 401;
/** This event is sent to the window when the server refuses the token. */
export const REFUSED = "token-refused";

/** @type {Record<number, string>} */
const MESSAGES = {
  401: "Your sign-in is no longer valid.",
  429: "The server is busy. Try again in a moment.",
};

/** @typedef {import("./address.js").Values} Values */

/** Who is signed in, as `/v1/whoami` gives it. */
export const user = { id: "", name: "", tenant: "", scopes: /** @type {string[]} */ ([]) };

export async function loadUser() {
  const token = await get("/v1/whoami");
  Object.assign(user, {
    id: token.id,
    name: token.user ?? token.agent ?? token.id,
    tenant: token.tenant ?? "",
    scopes: token.scopes,
  });
}

/** @param {string[]} scopes any one of these will do */
export function may(...scopes) {
  return user.scopes.some((scope) => scope === "admin" || scopes.includes(scope));
}

/**
 * The server words some advice for the command line. That is left out, and a flag is called by its field's name.
 * @param {string} detail
 */
export function plainWords(detail) {
  const clauses = detail.split("; ").filter((clause, index) => index === 0 || !/`precedent |with --user/.test(clause));
  const text = clauses.join("; ").replace(/(^|\s)--(since|until|tenant|where|agent|session|policy)\b/g, "$1$2");
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}

/**
 * Gives the response if it is a success. A refusal is thrown as an error that has the problem document's members.
 * @param {string} method @param {string} path @param {Values} query @param {object} [body]
 */
async function send(method, path, query, body) {
  const sendOnce = () => {
    const headers = { authorization: `Bearer ${storedToken()}`, "content-type": "application/json" };
    return fetch(path + queryString(query), { method, headers, body: body && JSON.stringify(body) });
  };
  const token = storedToken();
  let response;
  try {
    response = await sendOnce();
    if (response.status === UNAUTHORIZED && (await renew(token))) response = await sendOnce();
  } catch (cause) {
    const doubt = method === "GET" ? "" : " What you sent may or may not have arrived.";
    throw new Error(`The server cannot be reached. Check your connection.${doubt}`, { cause });
  }
  if (response.ok) return response;
  if (response.status === UNAUTHORIZED && token === storedToken()) dispatchEvent(new Event(REFUSED));
  const problem = await response.json().catch(() => ({ detail: "the server could not answer; try again in a moment" }));
  const message = MESSAGES[response.status] ?? plainWords(problem.detail);
  throw Object.assign(new Error(message), { status: response.status, errors: problem.errors });
}

/**
 * A reviver for `JSON.parse` that keeps the digits of a number which JavaScript would change. A whole number that is
 * written with `.0` stays an ordinary number.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source: string}} [context]
 */
function keepDigits(_key, value, context) {
  if (typeof value !== "number" || !context) return value;
  if (String(value) === context.source || context.source.endsWith(".0")) return value;
  return /** @type {any} */ (JSON).rawJSON(context.source);
}

/** @param {string} method @param {string} path @param {Values} query @param {object} [body] @returns {Promise<any>} */
export async function call(method, path, query, body) {
  const response = await send(method, path, query, body);
  return JSON.parse(await response.text(), keepDigits);
}

/** @param {string} path @param {Values} [query] */
export function get(path, query = {}) {
  return call("GET", path, query);
}

/** @param {string} path @param {object} body @param {Values} [query] */
export function post(path, body, query = {}) {
  return call("POST", path, query, body);
}

/**
 * Has the browser save a route's answer. A plain link would not carry the token.
 * @param {string} path @param {Values} query @param {string} fileName
 */
export async function download(path, query, fileName) {
  const response = await send("GET", path, query);
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(await response.blob()),
    download: fileName,
  });
  link.click();
  URL.revokeObjectURL(link.href);
}

/**
 * The name of every tenant that the user may list, with those whose chain is damaged.
 * @returns {Promise<string[]>}
 */
export async function tenantNames() {
  if (user.tenant || !may("read:sessions")) return [];
  const listing = await get("/v1/tenants");
  return [...listing.tenants.map((/** @type {any} */ entry) => entry.tenant), ...(listing.damaged ?? [])];
}
