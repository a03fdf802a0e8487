"""Draws `gpuwatch status`: whether the data can be trusted, then alerts, GPUs and jobs."""

from collections import Counter
from collections.abc import Sequence

from gpuwatch.alerts.alert import Alert
from gpuwatch.cli.gpu_table import draw_gpus
from gpuwatch.cli.screen import MARKS, Mark, Part, Screen
from gpuwatch.diagnosis.overview import Overview
from gpuwatch.text import counted, duration, gpu_list, percent, shorten
from gpuwatch.web.views import HostView, JobView

MOST_JOBS = 12
_BANNERS = {
    "stale": "STALE: the daemon has stopped sampling. It has no readings, and any alerts below are old. Read its log.",
    "starting": "STARTING: the daemon has not finished its first look. Try again in a few seconds.",
    "blind": "BLIND: the GPUs cannot be read, so no waste can be seen. gpuwatch doctor says why.",
}


def draw_overview(screen: Screen, overview: Overview, *, with_fixes: bool = False) -> None:
    _draw_heading(screen, overview)
    screen.gap()
    if overview.status == "ok" and not overview.alerts:
        screen.say("No alerts." if overview.daemon else "No waste seen.", lead=[MARKS["good"], " "])
    for alert in overview.alerts:
        _draw_alert(screen, alert, with_fix=with_fixes)
    screen.gap()
    draw_gpus(screen, overview.gpus, overview.jobs, overview.alerts)
    screen.gap()
    if overview.host and overview.jobs:
        _draw_jobs(screen, overview.jobs, overview.alerts, overview.host)
    screen.gap()
    for limit in overview.host.limits if overview.host else ():
        screen.say((limit, "dim"))
    if overview.alerts and not with_fixes:
        screen.say(("Add --fixes for each alert's cause and fix.", "dim"))


def _draw_heading(screen: Screen, overview: Overview) -> None:
    host = overview.host
    if host:
        models = Counter(gpu.name for gpu in overview.gpus if not gpu.slice_of)
        facts = [f"{count} x {name}" for name, count in models.items()]
        facts += [f"driver {host.driver.version}"] if host.driver.version else []
        screen.say((host.name, "bold"), *(f" · {fact}" for fact in facts))
    if overview.daemon:
        when = f", as of {host.sampled_at.astimezone():%H:%M:%S}" if host else ""
        screen.say((f"From the daemon at {overview.daemon}{when}", "dim"))
    else:
        screen.say(("No daemon answers, so this is a two-second look. gpuwatch check looks longer.", "dim"))
    if (host and host.simulated) or any(alert.simulated for alert in overview.alerts):
        screen.say(("SIMULATED: these GPUs, jobs and users are made up.", "bold magenta"))
    if banner := _BANNERS.get(overview.status):
        screen.say((banner, "bold red"))


def _draw_alert(screen: Screen, alert: Alert, *, with_fix: bool) -> None:
    mark: Mark = "doubt" if alert.state == "pending" else "note" if alert.severity == "info" else "bad"
    tags = [alert.severity] * (alert.severity != "warning") + ["pending"] * (alert.state == "pending")
    tags += ["silenced"] * alert.silenced
    owner: list[Part] = [(f"{alert.job.user}: ", "bold")] if alert.job else []
    screen.say(*owner, alert.summary, (f" ({', '.join(tags)})" if tags else "", "dim"), lead=[MARKS[mark], " "])
    if with_fix:
        screen.say(alert.cause.explanation, lead=["  "])
        screen.fix(alert.cause.fix)
        screen.gap()


def _draw_jobs(screen: Screen, jobs: Sequence[JobView], alerts: Sequence[Alert], host: HostView) -> None:
    kinds = {one.job.id: one.kind + "?" * (one.state == "pending") for one in reversed(alerts) if one.job}
    ordered = sorted(jobs, key=lambda job: (job.id not in kinds, not job.gpus))
    shown = ordered[: max(MOST_JOBS, len(kinds))]
    rows: list[list[Part]] = [[(name, "bold") for name in ("VERDICT", "USER", "NAME", "GPUS", "AGE", "JOB")]]
    rows += [
        [
            (kinds[job.id], "yellow")
            if job.id in kinds
            else ("unknown", "dim")
            if host.driver.problem
            else _doing(job),
            shorten(job.user, 10),
            shorten(job.name, 16),
            shorten(gpu_list(use.gpu for use in job.gpus).partition(" ")[2].replace(" ", ""), 8) or "-",
            " ".join(duration(max(0, (host.sampled_at - job.started_at).total_seconds())).split()[:2]),
            (job.id, "dim"),
        ]
        for job in shown
    ]
    screen.table(rows, right=(4,))
    if hidden := len(jobs) - len(shown):
        screen.say((f"and {counted(hidden, 'more job')} without an alert; --json lists them all", "dim"))


def _doing(job: JobView) -> Part:
    if busy := [use.utilization for use in job.gpus if use.utilization]:
        return f"{percent(sum(busy) / len(busy))} busy", "green"
    if any(use.utilization is None for use in job.gpus):
        return "unknown", "dim"
    return "no GPU seen" if not job.gpus else "idle server" if job.role == "server" else "idle now", "dim"
