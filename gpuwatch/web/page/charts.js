// Bars and sparklines. Unknown is never drawn as 0.

import { svg } from "./dom.js";
import { duration, percent } from "./text.js";

const HEIGHT = 100;

/** The figure stands beside it in text, so a screen reader skips it. */
export function bar(ratio) {
  const share = ratio ? Math.min(100, Math.max(2, Math.round(ratio * 100))) : 0;
  const fill = share && svg("rect", { width: `${share}%`, height: "100%" });
  return svg(ratio === null ? "svg.bar.unknown" : "svg.bar", { "aria-hidden": "true" }, fill);
}

export function sparkline(values, stepSeconds) {
  const runs = knownRuns(values);
  const line = (run) =>
    `M${run.from} ${run.heights[0]}${run.heights.map((y, n) => `L${run.from + n + 0.5} ${y}`).join("")}h.5`;
  const area = (run) => `${line(run)}V${HEIGHT}H${run.from}Z`;
  return svg(
    "svg.sparkline",
    { viewBox: `0 0 ${values.length} ${HEIGHT}`, preserveAspectRatio: "none" },
    { role: "img", "aria-label": inWords(values, stepSeconds) },
    svg("path.axis", { d: `M0 ${HEIGHT}H${values.length}` }),
    svg("path.area", { d: runs.map(area).join("") }),
    svg("path.line", { d: runs.map(line).join("") }),
  );
}

function knownRuns(values) {
  const runs = [];
  values.forEach((value, step) => {
    if (value === null) return;
    if (step === 0 || values[step - 1] === null) runs.push({ from: step, heights: [] });
    runs.at(-1).heights.push(Math.round(HEIGHT * (1 - value)));
  });
  return runs;
}

function inWords(values, stepSeconds) {
  const known = values.filter((value) => value !== null);
  const mean = known.reduce((sum, value) => sum + value, 0) / known.length;
  const gaps = values.length - known.length;
  return (
    `Utilization in the last ${duration(values.length * stepSeconds)}: ${percent(mean)} on average, ` +
    `at most ${percent(Math.max(...known))}${gaps ? `; unknown for ${duration(gaps * stepSeconds)}` : ""}`
  );
}
