// Which box this is, how fresh the readings are, and what gpuwatch cannot see on it.

import { Refusal } from "./api.js";
import { el } from "./dom.js";
import { dotted, duration } from "./text.js";

const LIVE_FOR_S = 60; // for a tab that comes back into view, until the daemon has answered

export function title(state) {
  const firing = state?.alerts.filter((alert) => alert.state === "firing" && !alert.silenced).length;
  return dotted(state && !state.isCurrent && "Stale", firing && `${firing} firing`, state?.host?.name, "gpuwatch");
}

/** `age` is that of the last look, in seconds, or null. */
export function masthead(state, age) {
  const { name, simulated, driver } = state?.host ?? {};
  const isSimulated = simulated || state?.alerts.some((alert) => alert.simulated);
  return [
    el("h1", el("img", { src: "page/icon.svg", alt: "" }), el("span.product", "gpuwatch "), name && el("bdi", name)),
    isSimulated && el("span.tag.simulated", "Simulated: no real GPUs or jobs"),
    el("span.driver", dotted(driver?.version && `Driver ${driver.version}`, driver?.cuda && `CUDA ${driver.cuda}`)),
    freshness(state, age),
  ];
}

function freshness(state, age) {
  if (age === null) return el("span.freshness", "No readings");
  if (!state.isCurrent || age > LIVE_FOR_S) return el("span.freshness", `Last reading ${duration(age)} ago`);
  return state.host.driver.problem ? el("span.freshness", "Cannot see the GPUs") : el("span.freshness.live", "Live");
}

/** It holds no running figure, since a screen reader speaks each change to it. */
export function warning(state, failure) {
  const shown = state?.host || state?.alerts.length ? " What is shown below is old." : "";
  const say = (headline, advice) => el("p", el("strong", `${headline}${shown} `), advice);
  if (failure?.wantsToken) return say("gpuwatch wants its token.", "Reload, and give it as the password.");
  if (failure instanceof Refusal)
    return say(`gpuwatch or its proxy answers ${failure.message}.`, "This page keeps trying.");
  if (failure) return say("gpuwatch cannot be reached.", "This page keeps trying.");
  if (state.status === "stale") return say("Sampling has stopped.", "The daemon’s log may say why.");
  return state.isCurrent ? null : say("gpuwatch is starting.", "Its first look takes a few seconds.");
}

export function limitsSection({ host }) {
  if (!host.limits.length) return null;
  const limits = host.limits.map((limit) => el("li", limit));
  return el("section", { id: "limits" }, el("h2", "What gpuwatch cannot see or do here"), el("ul.note", limits));
}
