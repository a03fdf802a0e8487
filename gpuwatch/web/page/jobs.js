// A job in one line, which unfolds; and the jobs that hold no GPU.

import { el, fold } from "./dom.js";
import { counted, dotted, duration, secondsBetween } from "./text.js";

const JOBS_SHOWN = 8;
const PIDS_SHOWN = 12;

export function jobItem(job, figures, alert, state) {
  const summary = [el("bdi.job-name", job.name), " ", el("bdi.owner", job.user), " ", el("span.figures", figures)];
  return el("li.job", { "data-key": job.id }, fold(summary, jobFacts(job, state)), alert && alertLink(alert));
}

/** Adds each entry's `alert`. Those that have one come first, so that no fold hides them; the rest keep their order. */
export function alertedFirst(entries, alerts) {
  const marked = entries.map((entry) => ({ ...entry, alert: alerts.find((alert) => alert.job?.id === entry.job.id) }));
  return marked.sort((a, b) => !a.alert - !b.alert);
}

/** The first few items, and the rest behind a fold. */
export function shortList(items, shown) {
  if (items.length <= shown + 1) return el("ul.jobs", items);
  const rest = fold(`${items.length - shown} more`, el("ul.jobs", items.slice(shown)));
  return el("ul.jobs", items.slice(0, shown), el("li.more", rest));
}

export function alertLink(alert) {
  const words = alert.state === "pending" ? "Pending" : alert.silenced ? "Silenced" : "Alert";
  const label = { href: `#alert-${alert.id}`, title: alert.summary, "aria-label": `${words}: ${alert.summary}` };
  return el(`a.flag.${words === "Alert" ? alert.severity : "pending"}`, label, words);
}

export function placeOf(job) {
  if (job.pod) return `pod ${job.namespace ? `${job.namespace}/` : ""}${job.pod}`;
  return job.container && `container ${job.container}`;
}

export function otherJobsSection(state) {
  const jobs = state.jobs.filter((job) => !job.gpus.length).map((job) => ({ job }));
  if (!jobs.length) return null;
  const items = alertedFirst(jobs, state.alerts).map(({ job, alert }) =>
    jobItem(job, dotted(frameworkOf(job), coresOf(job)), alert, state),
  );
  const title = state.host.driver.problem ? "Jobs whose GPU use is unknown" : "Jobs that hold no GPU";
  return el("section", { id: "other-jobs" }, el("h2", title), el("div.panel", shortList(items, JOBS_SHOWN)));
}

function jobFacts(job, state) {
  const unshown = job.pids.length - PIDS_SHOWN;
  const facts = {
    Job: job.scheduler ? `${job.id} (${job.scheduler})` : job.id,
    Runs: dotted(`for ${duration(secondsBetween(job.started_at, state.host.sampled_at))}`, placeOf(job), coresOf(job)),
    Framework: frameworkOf(job),
    PIDs: job.pids.slice(0, PIDS_SHOWN).join(" ") + (unshown > 0 ? ` and ${unshown} more` : ""),
    Command: job.command && el("code", job.command),
    Unreadable: job.missing.join("; "),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return el(
    "dl.facts",
    known.map(([name, value]) => [el("dt", name), el("dd", value)]),
  );
}

function frameworkOf({ framework }) {
  return framework && [framework.name, framework.version].filter(Boolean).join(" ");
}

function coresOf({ cpu_cores: cores }) {
  return cores !== null && counted(Number(cores.toFixed(1)), "CPU core");
}
