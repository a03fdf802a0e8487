// Each GPU: its state, its last half hour, its memory and its jobs.

import { bar, sparkline } from "./charts.js";
import { el } from "./dom.js";
import { alertedFirst, alertLink, jobItem, shortList } from "./jobs.js";
import { GIB, counted, dotted, percent, size } from "./text.js";

const STATES = { busy: "Busy", held: "Held, idle", free: "Free", lost: "Lost", unknown: "Unknown" };
const COLUMNS = ["State", "Utilization, last 30 min", "Now", "Memory", "Jobs"];
const JOBS_SHOWN = 3;

export function gpusSection(state) {
  const cards = state.gpus.filter((gpu) => !gpu.slice_of);
  if (!cards.length) return el("section", { id: "gpus" }, el("h2", "GPUs"), el("p.note", whyNoGpus(state.host)));
  const isUniform = cards.every((card) => card.name === cards[0].name);
  const rows = cards.map((card) => [
    cardRow(card, isUniform, state),
    state.gpus.filter((gpu) => gpu.slice_of === card.uuid).map((slice, number) => sliceRow(slice, number, state)),
  ]);
  const models = isUniform && `${cards.length} × ${cards[0].name}`;
  const headings = el(
    "div.columns",
    { "aria-hidden": "true" },
    COLUMNS.map((name) => el("span", name)),
  );
  return el(
    "section",
    { id: "gpus" },
    el("h2", "GPUs ", el("span.aside", tally(state.gpus)), " ", el("span.aside.models", models)),
    el("div.panel", headings, el("ul", rows)),
  );
}

function whyNoGpus({ driver }) {
  if (!driver.problem) return "The driver reports no GPUs.";
  return `The GPUs cannot be seen, so their state is unknown: ${driver.detail || driver.problem}`;
}

function tally(gpus) {
  const units = gpus.filter((gpu) => !gpu.is_sliced);
  const counts = Object.keys(STATES).map((name) => [name, units.filter((gpu) => gpu.state === name).length]);
  return dotted(...counts.map(([name, count]) => count && `${count} ${name === "held" ? "held but idle" : name}`));
}

function cardRow(gpu, isUniform, state) {
  const { temperature_celsius: heat } = gpu.health;
  const power = gpu.power_watts !== null && `${Math.round(gpu.power_watts)} W`;
  const trend = state.trends.gpus.find((one) => one.uuid === gpu.uuid);
  const gap = gpu.is_sliced ? "Not reported under MIG" : "No readings";
  return el(
    `li.gpu.${gpu.state}`,
    { "data-key": gpu.uuid },
    el(
      "div.which",
      el("h3", { title: gpu.uuid }, `GPU ${gpu.index}`),
      stateLabel(gpu),
      !isUniform && el("span.model", gpu.name),
    ),
    el("div.trend", trend ? sparkline(trend.utilization, state.trends.step_seconds) : el("span.aside", gap)),
    el(
      "div.now",
      unseen("Utilization "),
      el("strong", percent(gpu.utilization)),
      el("span.aside", dotted(power, heat !== null && `${heat} °C`)),
    ),
    memory(gpu),
    tenants(gpu, state),
  );
}

function sliceRow(gpu, number, state) {
  const title = el("h4", { title: gpu.uuid }, unseen(`GPU ${gpu.index}, `), `Slice ${number}`);
  return el(
    `li.gpu.slice.${gpu.state}`,
    { "data-key": gpu.uuid },
    el("div.which", title, stateLabel(gpu)),
    memory(gpu),
    tenants(gpu, state),
  );
}

function stateLabel(gpu) {
  if (gpu.status === "hung") return el("span.state", "No answer");
  return el("span.state", gpu.is_sliced && gpu.status === "ok" ? "MIG" : STATES[gpu.state]);
}

function memory({ memory_used_bytes: used, memory_total_bytes: total }) {
  const isKnown = used !== null && total;
  const text = isKnown ? `${(used / GIB).toFixed(1)} of ${Math.round(total / GIB)} GiB` : size(used);
  return el("div.memory", unseen("Memory "), el("span.aside", text), bar(isKnown ? used / total : null));
}

function tenants(gpu, state) {
  const held = state.jobs.flatMap((job) =>
    job.gpus.filter((use) => use.uuid === gpu.uuid).map((use) => ({ job, use })),
  );
  const strangers = gpu.processes.filter((process) => process.job_id === null).length;
  const isShared = held.length + strangers > 1;
  const alerts = state.alerts.filter((alert) => alert.gpu_uuids.includes(gpu.uuid));
  const items = alertedFirst(held, alerts).map(({ job, use, alert }) =>
    jobItem(job, shareOf(use, isShared), alert, state),
  );
  return el(
    "div.tenants",
    alerts.filter((alert) => !alert.job).map(alertLink),
    items.length > 0 && shortList(items, JOBS_SHOWN),
    strangers > 0 && el("span.aside", `${counted(strangers, "process")} outside any known job`),
  );
}

/** A job that has the GPU to itself would only repeat the GPU's own figures. */
function shareOf(use, isShared) {
  if (use.allotted && !use.memory_bytes) return "allotted";
  return isShared
    ? dotted(use.utilization !== null && percent(use.utilization), use.memory_bytes !== null && size(use.memory_bytes))
    : "";
}

function unseen(text) {
  return el("span.unseen", text);
}
