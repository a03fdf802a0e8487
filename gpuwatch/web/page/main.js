// Keeps the page up to date while it is in view, and follows links to alerts.

import { alertsSection } from "./alerts.js";
import { fetchState } from "./api.js";
import { copy } from "./code.js";
import { update } from "./dom.js";
import { gpusSection } from "./gpus.js";
import { limitsSection, masthead, title, warning } from "./host.js";
import { otherJobsSection } from "./jobs.js";

const REFRESH_MS = 5000;

const byId = (id) => document.getElementById(id);

let state = null; // the last answer
let answeredAt = 0;
let failure = null; // why the last request got none
let timer = 0;
let latestRequest = 0;
let visitedId = null;

function linkedId() {
  return location.hash.match(/^#alert-([\w-]{1,100})$/)?.[1] ?? null;
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const [answer, error] = await fetchState(linkedId(), state).then(
    (fetched) => [fetched, null],
    (reason) => [null, reason],
  );
  if (request !== latestRequest) return;
  // Asking again without the token would raise one password prompt after another.
  if (!document.hidden && !error?.wantsToken) timer = setTimeout(refresh, REFRESH_MS);
  failure = error;
  if (answer) accept(answer);
  draw();
  visitLinkedAlert();
}

function accept(answer) {
  const known = new Set(state?.alerts.filter(isFiring).map((alert) => alert.id));
  const news = answer.alerts.filter((alert) => isFiring(alert) && !known.has(alert.id));
  if (state && news.length) announce(`New alert: ${news.map((alert) => alert.summary).join(". ")}`);
  // The daemon withdraws old readings. Marked as old, they are more use than an empty page.
  const { host, gpus, jobs } = answer.host || !state ? answer : state;
  state = { ...answer, host, gpus, jobs };
  answeredAt = Date.now();
}

function isFiring(alert) {
  return alert.state === "firing" && !alert.silenced;
}

function draw() {
  const view = state && { ...state, isCurrent: !failure && state.status === "ok" && state.host !== null };
  // The browser's clock only ever measures a stretch of time: it need not agree with the daemon's.
  const age = state?.trends.age_seconds == null ? null : state.trends.age_seconds + (Date.now() - answeredAt) / 1000;
  document.title = title(view);
  document.body.classList.toggle("stale", !view?.isCurrent);
  update(byId("masthead"), masthead(view, age));
  update(byId("warning"), [warning(view, failure)]);
  if (!view) return;
  update(byId("content"), [
    alertsSection(view),
    view.host && [gpusSection(view), otherJobsSection(view), limitsSection(view)],
  ]);
}

/** Once for each link, so that later refreshes leave the scroll alone. */
function visitLinkedAlert() {
  if (!state || state.linkedId === visitedId) return;
  visitedId = state.linkedId;
  const card = byId(`alert-${visitedId}`);
  card?.focus({ preventScroll: true });
  card?.scrollIntoView({ block: "nearest" });
}

function announce(text) {
  byId("announcer").textContent = text;
}

document.addEventListener("click", async ({ target }) => {
  if (target.matches("button.copy")) announce(await copy(target));
});
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return clearTimeout(timer);
  if (state) draw();
  refresh();
});
window.addEventListener("hashchange", refresh);
refresh();
