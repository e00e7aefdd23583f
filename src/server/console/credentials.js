// @ts-check
// Keeps the user's token, and gets one from the company's OpenID provider by authorization code with PKCE.

const ROUTE = "/console/sign-in";
const redirectUri = `${location.origin}/`;

export function storedToken() {
  return localStorage.getItem("token");
}

/**
 * Keeps the token for all of this browser's tabs. Unlike a cookie, the browser never sends it by itself.
 * @param {string | null} token
 * @param {string | null} [refreshToken]
 */
export function storeToken(token, refreshToken) {
  for (const [name, value] of Object.entries({ token, refreshToken })) {
    if (value) {
      localStorage.setItem(name, value);
    } else {
      localStorage.removeItem(name);
    }
  }
}

/** @param {string} query @param {RequestInit} [options] */
async function ask(query, options) {
  const response = await fetch(ROUTE + query, options);
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.detail), answer);
  return answer;
}

/** @param {object} proof */
async function exchange(proof) {
  const issued = await ask("", { method: "POST", body: JSON.stringify(proof) });
  storeToken(issued.access_token, issued.refresh_token);
}

export async function isOffered() {
  return (await ask("")).is_offered;
}

/** Leaves for the provider's page. */
export async function begin() {
  const { url, state, verifier } = await ask(`?${new URLSearchParams({ redirect_uri: redirectUri })}`);
  sessionStorage.setItem("signIn", JSON.stringify({ state, verifier, page: location.hash }));
  location.assign(url);
}

/** Takes the provider's answer, if the address holds one. */
export async function finish() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const begun = JSON.parse(sessionStorage.getItem("signIn") ?? "{}");
  sessionStorage.removeItem("signIn");
  history.replaceState(null, "", `/${begun.page ?? ""}`);
  // A link that someone else made has another state. It would sign this tab in as them.
  if (answer.get("state") !== begun.state) throw new Error("That sign-in did not begin in this tab. Try again.");
  if (!answer.has("code"))
    throw new Error(`The provider refused: ${answer.get("error_description") ?? answer.get("error")}`);
  await exchange({ code: answer.get("code"), verifier: begun.verifier, redirect_uri: redirectUri });
}

/**
 * Gets a new access token in place of one that was refused. Gives whether there is a new one.
 * @param {string | null} refused
 * @returns {Promise<boolean>}
 */
export async function renew(refused) {
  const once = async () => {
    const refreshToken = localStorage.getItem("refreshToken");
    if (storedToken() === refused && refreshToken) {
      await exchange({ refresh_token: refreshToken }).catch((error) => {
        // A provider that cannot be reached has not signed anyone out.
        if (error.status !== 401) throw error;
      });
    }
    return Boolean(storedToken()) && storedToken() !== refused;
  };
  // A refresh token may work only once, so the requests of all tabs take turns. Locks need HTTPS or loopback.
  return navigator.locks ? navigator.locks.request("renewal", once) : once();
}
