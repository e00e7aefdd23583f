// @ts-check
// Builds elements. Text reaches the page only as text nodes, through `h` and `fill`.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child Content for an element. False and null stand for nothing. */

const SVG_TAGS = ["svg", "rect", "title"];
const INVISIBLE_CHARACTERS = /(?![\n\t])[\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}\u2028\u2029]/gu;

/**
 * Spells out characters that could hide from a reader, or reorder what the reader sees.
 * @param {string} text
 */
function visible(text) {
  return text.replace(INVISIBLE_CHARACTERS, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * Makes an element.
 * @param {string} spec the tag and its classes, as in `div.card.alarm`
 * @param {Record<string, any>} attributes one whose name starts with `on` is an event listener
 * @param {Child[]} children
 * @returns {any}
 */
export function h(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice("on".length), value);
    } else if (value !== false && value != null) {
      element.setAttribute(name, value);
    }
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's content.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const leaves = /** @type {unknown[]} */ (children).flat(Infinity);
  const shown = leaves.filter((leaf) => leaf !== false && leaf != null && leaf !== "");
  const nodes = shown.map((leaf) => (leaf instanceof Node ? leaf : visible(String(leaf))));
  element.replaceChildren(...nodes);
  return element;
}
