"""Draws `gpuwatch check`: each job's verdict, its chain with the broken link marked, the GPUs, and the fix."""

from gpuwatch.alerts.alert import Alert
from gpuwatch.cli.gpu_table import draw_gpus
from gpuwatch.cli.screen import MARKS, Mark, Part, Screen
from gpuwatch.diagnosis.chain import Link, LinkState
from gpuwatch.diagnosis.checkup import CheckedJob, Checkup
from gpuwatch.diagnosis.verdict import Outcome
from gpuwatch.rules.finding import Cause
from gpuwatch.text import counted, duration

_NO_PAUSE = ("suspended", "orphaned")
_OUTCOME_MARKS: dict[Outcome, Mark] = {"waste": "bad", "unknown": "doubt", "fine": "good"}
_LINK_MARKS: dict[LinkState, Mark] = {
    "ok": "good",
    "broken": "bad",
    "suspect": "doubt",
    "unused": "none",
    "unknown": "none",
}
_LINK_STYLES: dict[LinkState, str] = {"broken": "bold red", "suspect": "bold yellow", "unused": "dim", "unknown": "dim"}


def draw_checkup(screen: Screen, checkup: Checkup, *, in_full: bool) -> None:
    """Unless `in_full`, a job with nothing to fix gets one line."""
    for alert in checkup.alerts:
        if alert.job is None:
            _draw_box_alert(screen, alert)
    for job in checkup.jobs:
        if in_full or (job.cause and job.verdict != "fine"):
            _draw_job(screen, job, checkup)
        else:
            owner, reason = (f" ({job.user}, {_identity(job)})", "dim"), f". {job.reason}" if job.reason else ""
            screen.say(job.summary, owner, reason, lead=[MARKS[_OUTCOME_MARKS[job.verdict]], " "])
    if checkup.gpus and not checkup.jobs:
        screen.say("No job holds a GPU or seems to be training. Give a PID to ask about one.")
    screen.gap()
    draw_gpus(screen, checkup.gpus, checkup.jobs, checkup.alerts)
    screen.gap()
    if checkup.gpus:
        screen.say((_caveat(checkup), "dim"))
    for limit in () if in_full and checkup.verdict != "unknown" else checkup.host.limits:
        screen.say((limit, "dim"))


def draw_cause(screen: Screen, cause: Cause, *, is_sure: bool = True) -> None:
    screen.say(("Why: " if is_sure else "Suspected: ", "bold"), cause.explanation)
    screen.gap()
    screen.say(("Fix:" if is_sure else "If it lasts:", "bold"))
    screen.fix(cause.fix)
    screen.gap()


def _draw_box_alert(screen: Screen, alert: Alert) -> None:
    screen.say((alert.summary, "bold"), lead=[MARKS["bad"], " "])
    screen.gap()
    draw_cause(screen, alert.cause)


def _draw_job(screen: Screen, job: CheckedJob, checkup: Checkup) -> None:
    screen.gap()
    age = duration(max(0, (checkup.host.sampled_at - job.started_at).total_seconds()))
    screen.say((job.summary, "bold"), lead=[MARKS[_OUTCOME_MARKS[job.verdict]], " "])
    size = f" · {counted(len(job.pids), 'process')}" if len(job.pids) > 1 else ""
    screen.say((f"{job.user} · {_identity(job)}{size} · running for {age}", "dim"), lead=["  "])
    if job.reason:
        screen.say(("Cannot tell. " if job.verdict == "unknown" else "", "yellow"), job.reason, lead=["  "])
    screen.gap()
    for link in job.chain:
        _draw_link(screen, link)
    screen.gap()
    if job.cause:
        draw_cause(screen, job.cause, is_sure=all(link.state != "suspect" for link in job.chain))


def _draw_link(screen: Screen, link: Link) -> None:
    style = _LINK_STYLES.get(link.state, "")
    lead: list[Part] = ["  ", MARKS[_LINK_MARKS[link.state]], (f" {link.name.capitalize():9}", style)]
    screen.say((link.detail, style), lead=lead)


def _identity(job: CheckedJob) -> str:
    where = f"Slurm job {job.id}, " if job.scheduler == "slurm" else f"pod {job.pod}, " if job.pod else ""
    return f"{where}PID {job.main_pid}"


def _caveat(checkup: Checkup) -> str:
    watched = f"Watched for {duration(checkup.seconds)}."
    if checkup.verdict == "fine":
        return f"{watched} Waste that comes and goes can hide from so short a look; gpuwatch run watches a whole job."
    at_work = [job for job in checkup.jobs if not (job.reason or (job.cause and job.cause.code in _NO_PAUSE))]
    links = (link for job in at_work for link in job.chain)
    if any(link.name == "kernels" and link.state == "broken" for link in links):
        return f"{watched} A longer pause, as for a checkpoint or evaluation, looks the same: if in doubt, check again."
    return watched
