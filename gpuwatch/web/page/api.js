// Asks the daemon. Every path is relative, so the page works under a proxy's prefix.

const TIMEOUT_MS = 8000;

export class Refusal extends Error {
  constructor(status) {
    super(`HTTP ${status}`);
    this.wantsToken = status === 401;
  }
}

async function get(path, ...tolerated) {
  const url = new URL(path, location.href);
  url.username = url.password = ""; // fetch refuses them in a URL; the browser sends what it has remembered
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok && !tolerated.includes(response.status)) throw new Refusal(response.status);
  return response.status === 404 ? null : response.json();
}

/** Everything that the page shows. `linked` is the alert `linkedId`, live or past, or null if there is none. */
export async function fetchState(linkedId, known) {
  const names = ["alerts", "gpus", "jobs", "trends"];
  const [{ alerts }, { host, gpus }, { jobs }, trends] = await Promise.all(names.map((name) => get(`api/v1/${name}`)));
  const status = host ? "ok" : (await get("healthz", 503)).status;
  // A resolved alert no longer changes, so it is asked for once.
  const isSettled = known?.linkedId === linkedId && known.linked?.state === "resolved";
  let linked = alerts.find((alert) => alert.id === linkedId) ?? (isSettled ? known.linked : null);
  if (linkedId && !linked) linked = await get(`api/v1/alerts/${linkedId}`, 404);
  return { status, alerts, host, gpus, jobs, trends, linkedId, linked };
}
