// @ts-check
// Keeps a view live by short requests. A browser allows six connections to a server, so open streams would freeze tabs.

const VISIBLE_MILLIS = 2000;
const HIDDEN_MILLIS = 20_000;
/** This event is sent to the window to make every poll ask at once. */
const POLL_NOW = "poll-now";

export function pollNow() {
  dispatchEvent(new Event(POLL_NOW));
}

/**
 * Calls `work` again and again until `signal` is aborted. A failure is passed over, since the page's own poll shows it.
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} work
 */
export async function poll(signal, work) {
  while (!signal.aborted) {
    await nextTurn();
    if (!signal.aborted) await work().catch(() => null);
  }
}

async function nextTurn() {
  const ended = new AbortController();
  await new Promise((resume) => {
    setTimeout(resume, document.hidden ? HIDDEN_MILLIS : VISIBLE_MILLIS);
    addEventListener(POLL_NOW, resume, { signal: ended.signal });
    document.addEventListener("visibilitychange", resume, { signal: ended.signal });
  });
  ended.abort();
}
