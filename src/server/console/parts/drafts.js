// @ts-check
// Keeps an edited policy: packed into the address, for reloads and links, and in this browser, for coming back later.
import { user } from "../api.js";

/** A link may not unpack to more than the largest policy. */
const POLICY_BYTES_MAX = 1 << 20;

/** @typedef {{text: string, base: string}} Draft `base` is the hash of the version that it was started from. */

/** @param {string} text */
export async function pack(text) {
  const packed = await new Response(
    new Blob([text]).stream().pipeThrough(new CompressionStream("deflate-raw")),
  ).arrayBuffer();
  const binary = Array.from(new Uint8Array(packed), (byte) => String.fromCharCode(byte)).join("");
  return btoa(binary).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

/** @param {string} packed */
export async function unpack(packed) {
  let length = 0;
  const limit = new TransformStream({
    transform(chunk, controller) {
      length += chunk.length;
      if (length > POLICY_BYTES_MAX) throw new RangeError("too long");
      controller.enqueue(chunk);
    },
  });
  try {
    const bytes = Uint8Array.from(atob(packed.replaceAll("-", "+").replaceAll("_", "/")), (character) =>
      character.charCodeAt(0),
    );
    return await new Response(
      new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate-raw")).pipeThrough(limit),
    ).text();
  } catch (cause) {
    throw new Error("The policy in this link is cut short or damaged. Ask for the link again.", { cause });
  }
}

/** @param {string} tenant */
function storageKey(tenant) {
  return `draft ${JSON.stringify([user.name, tenant])}`;
}

/** @param {string} tenant @returns {Draft | null} */
export function savedDraft(tenant) {
  return JSON.parse(localStorage.getItem(storageKey(tenant)) ?? "null");
}

/** @param {string} tenant @param {Draft | null} draft */
export function saveDraft(tenant, draft) {
  if (draft) localStorage.setItem(storageKey(tenant), JSON.stringify(draft));
  else localStorage.removeItem(storageKey(tenant));
}
