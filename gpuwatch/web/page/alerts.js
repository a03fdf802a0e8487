// The alerts: what is wrong, whose it is, why, and the fix.

import { bar } from "./charts.js";
import { codeBlock } from "./code.js";
import { el, fold } from "./dom.js";
import { placeOf } from "./jobs.js";
import { counted, dotted, duration, percent, secondsBetween, shellQuoted, size } from "./text.js";

const SEVERITIES = { critical: "Critical", warning: "Warning", info: "Info" };
const RESOLUTIONS = {
  cleared: "the condition cleared",
  job_ended: "the job ended",
  superseded: "another alert took its place",
  ignored: "it is now ignored",
};

export function alertsSection(state) {
  const [firing, pending] = ["firing", "pending"].map((name) => state.alerts.filter((alert) => alert.state === name));
  const past = state.linked?.state === "resolved" ? [state.linked] : [];
  const tally = dotted(firing.length && `${firing.length} firing`, pending.length && `${pending.length} pending`);
  return el(
    "section",
    { id: "alerts" },
    el("h2", "Alerts ", el("span.aside", tally)),
    state.linkedId && !state.linked && missingAlert(state.linkedId),
    [...past, ...firing, ...pending].map((alert) => alertCard(alert, state)),
    !state.alerts.length && noAlerts(state),
  );
}

function missingAlert(id) {
  const text = "The alert in your link is not on record. It never fired, or is older than the history that is kept.";
  return el("p.note.linked", { id: `alert-${id}`, tabindex: -1 }, text);
}

/** Silence is good news only while gpuwatch can see. */
function noAlerts({ host, jobs, isCurrent }) {
  if (!isCurrent || host.driver.problem)
    return el("p.note", "No alerts are known, but there are no current readings to judge.");
  const scope = host.limits.length ? ", within the limits below" : "";
  return el("p.note.all-clear", el("strong", "No waste found. "), `Watching ${counted(jobs.length, "job")}${scope}.`);
}

function alertCard(alert, state) {
  const isLinked = alert.id === state.linkedId;
  const isUrgent = alert.state === "firing" && !alert.silenced;
  const body = el("div.diagnosis", advice(alert), usage(alert, state));
  const card = el(
    `article.alert.${alert.state}.${alert.severity}`,
    { id: `alert-${alert.id}`, tabindex: -1, "aria-labelledby": `summary-${alert.id}` },
    el("div.labels", labels(alert), el("span.when", when(alert, state.trends.now))),
    el("h3", { id: `summary-${alert.id}` }, el("a", { href: `#alert-${alert.id}` }, alert.summary)),
    fold("Cause and fix", body, isUrgent || (isLinked && alert.state !== "resolved")),
  );
  card.classList.toggle("linked", isLinked);
  card.classList.toggle("silenced", alert.silenced);
  return card;
}

function labels({ job, severity, silenced, state }) {
  const badge = { firing: SEVERITIES[severity], pending: `Pending (${severity})`, resolved: "Resolved" }[state];
  return [
    el("span.badge", badge),
    silenced && el("span.tag", "Silenced"),
    job && el("span.whose", el("bdi.owner", job.user), " · ", el("bdi", dotted(`job ${job.id}`, placeOf(job)))),
  ];
}

function when(alert, now) {
  const wasted = alert.wasted_gpu_seconds >= 360 && `${(alert.wasted_gpu_seconds / 3600).toFixed(1)} GPU-hours wasted`;
  if (alert.state !== "resolved") return dotted(`for ${duration(alert.held_for_seconds)}`, wasted);
  const how = RESOLUTIONS[alert.resolution];
  return dotted(`Resolved ${duration(secondsBetween(alert.resolved_at, now))} ago${how ? `: ${how}` : ""}`, wasted);
}

function advice(alert) {
  return el(
    "div.advice",
    el("p.cause", alert.cause.explanation),
    alert.cause.fix && codeBlock(alert.cause.fix, "the fix"),
    alert.state !== "resolved" && el("div.silencing", silencing(alert)),
  );
}

function silencing({ job, gpus, kind, silenced }) {
  if (silenced)
    return el("p", "No messages are sent. ", el("code", "gpuwatch silence list"), " says who silenced it, and why.");
  const subject = job ? `--job ${shellQuoted(job.id)}` : `--kind ${kind}${gpus.length ? ` --gpu ${gpus[0]}` : ""}`;
  const command = `${job ? "" : "sudo "}gpuwatch silence add ${subject} --for 1d --comment "why"`;
  return fold(
    job ? "Meant to be so? Silence it" : "Already known? Silence it",
    codeBlock(command, "the silence command"),
  );
}

function usage(alert, state) {
  const rows = alert.usage.length ? alert.usage.map((use) => gpuRow(use, alert)) : cpuRows(alert, state);
  const caption = state.isCurrent && alert.state !== "resolved" ? "The job’s use now" : "The job’s last known use";
  return rows && el("table.usage", el("caption", caption), el("tbody", rows));
}

function gpuRow(use, alert) {
  const memory = use.allotted && !use.memory_bytes ? "allotted" : size(use.memory_bytes);
  const cells = [el("td.wide", bar(use.utilization)), el("td.share", percent(use.utilization)), el("td.held", memory)];
  return row(`GPU ${use.gpu}`, cells, alert.gpu_uuids.includes(use.uuid));
}

/** For a job that has no GPU, what it uses instead. */
function cpuRows(alert, state) {
  const cores = alert.state !== "resolved" && state.jobs.find((job) => job.id === alert.job?.id)?.cpu_cores;
  if (!cores) return null;
  const busy = `${counted(Number(cores.toFixed(1)), "core")} busy`;
  return [row("GPU", el("td.wide", "none open"), true), row("CPU", el("td.wide", busy), false)];
}

function row(name, cells, isAtFault) {
  return el(isAtFault ? "tr.named" : "tr", el("th", { scope: "row" }, name), cells);
}
