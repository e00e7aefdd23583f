// @ts-check
// Stacked bars over time.
import { h } from "./dom.js";
import { number } from "./values.js";

const HOUR_MILLIS = 3_600_000;
/** A bar covers as many hours as it takes to stay within this many bars. */
const BARS_MOST = 96;
const BARS_LEAST = 12;
/** The share of its slot that a bar fills. */
const BAR_WIDTH = 0.8;

/** @typedef {Record<string, Record<string, number>>} HourlyCounts For each hour, a count of each kind. */

/**
 * Adds hourly counts up into bars. Each bar is a list with the count of each kind.
 * @param {HourlyCounts} hours
 * @param {string[]} kinds
 */
function groupIntoBars(hours, kinds) {
  const times = Object.keys(hours).sort().map(Date.parse);
  const start = times[0];
  const span = times[times.length - 1] - start;
  const hoursPerBar = Math.ceil((span + HOUR_MILLIS) / HOUR_MILLIS / BARS_MOST);
  const barMillis = hoursPerBar * HOUR_MILLIS;
  const length = Math.max(BARS_LEAST, Math.floor(span / barMillis) + 1);
  const bars = Array.from({ length }, () => kinds.map(() => 0));
  for (const [at, counts] of Object.entries(hours)) {
    const bar = bars[Math.floor((Date.parse(at) - start) / barMillis)];
    for (const [index, kind] of kinds.entries()) {
      bar[index] += counts[kind] ?? 0;
    }
  }
  return { bars, start, hoursPerBar };
}

/**
 * Stacked bars over time. Gives nothing if there are no counts.
 * @param {HourlyCounts} hours
 * @param {string[]} kinds from the bottom of a bar to its top
 * @param {string} label
 * @param {(since: string, until: string) => void} [choose] is called with the range of a bar that is clicked
 */
export function chart(hours, kinds, label, choose) {
  if (!Object.keys(hours).length) return null;
  const { bars, start, hoursPerBar } = groupIntoBars(hours, kinds);
  const totals = bars.map((bar) => bar.reduce((sum, count) => sum + count));
  const tallest = Math.max(...totals);
  const timeOfBar = (/** @type {number} */ index) => new Date(start + index * hoursPerBar * HOUR_MILLIS).toISOString();
  const startOfBar = (/** @type {number} */ index) =>
    timeOfBar(index).slice(0, "2000-01-01T00:00".length).replace("T", " ");

  const rects = [];
  for (const [x, bar] of bars.entries()) {
    let y = tallest;
    for (const [index, height] of bar.entries()) {
      if (height === 0) continue;
      y -= height;
      const tooltip = h("title", {}, `${height} ${kinds[index]} from ${startOfBar(x)}`);
      rects.push(
        h(
          `rect.${kinds[index]}`,
          { x, y, width: BAR_WIDTH, height, onclick: () => choose?.(timeOfBar(x), timeOfBar(x + 1)) },
          tooltip,
        ),
      );
    }
  }
  const viewBox = `0 0 ${bars.length} ${tallest}`;
  const svg = h(
    choose ? "svg.chart.choosable" : "svg.chart",
    { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": label },
    rects,
  );
  const axis = h(
    "div.axis",
    {},
    h("span", {}, startOfBar(0)),
    h("span", {}, `${hoursPerBar} h a bar, at most ${number(tallest)}`),
    h("span", {}, `${startOfBar(bars.length)} UTC`),
  );
  const legend = h(
    "div.legend",
    {},
    kinds.map((kind) => h(`span.${kind}`, {}, kind.replaceAll("_", " "))),
  );
  return h("div", {}, legend, svg, axis);
}
