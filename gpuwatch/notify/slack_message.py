"""Words notices for a reader on a phone, as Block Kit and as plain text, within Slack's limits."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from urllib.parse import quote

from gpuwatch.alerts.alert import Alert, GpuUse
from gpuwatch.notify.labels import link, mark
from gpuwatch.notify.notice import Notice
from gpuwatch.text import bar, counted, duration, gpu_list, percent, printable, shorten, size

# Slack allows 150 characters in a header and 3000 in a section, and has refused about 13000 in all.
MAX_HEADER, MAX_PROSE, MAX_CODE = 150, 1000, 2000
MAX_NAME, MAX_BARS, MAX_JOB_IDS = 50, 16, 10

_ICONS = {"info": "🔵", "warning": "🟠", "critical": "🔴"}
_LEADS = {"reminder": "Still firing: ", "escalated": "Now more urgent: ", "resolved": "Resolved: "}
_ENDINGS = {
    "cleared": "It has cleared.",
    "job_ended": "The job has ended.",
    "ignored": "It is now ignored.",
    "superseded": "Another alert replaces it.",
}


@dataclass(frozen=True, slots=True)
class Message:
    text: str
    blocks: list[object]


@dataclass(frozen=True, slots=True)
class _Part:
    text: str
    block: object


def compose(notices: Sequence[Notice], members: Mapping[str, str], external_url: str | None) -> Message:
    """The notices share a topic. One alert stands for them all: the newest that still fires, if any does."""
    alerts = list({notice.alert.id: notice.alert for notice in notices}.values())
    example = next((alert for alert in reversed(alerts) if alert.state == "firing"), alerts[-1])
    parts = [_header(_title(notices[0], example, len(_job_ids(alerts))))]
    if notices[0].event == "resolved":
        parts += _resolution(example, alerts)
    else:
        parts += _diagnosis(example, alerts, members)
    if url := link(example, external_url):
        parts.append(_markup(f"<{_escaped(quote(url, safe='%/:=&?#~+!$,;@()*[]'), MAX_PROSE)}|Open in gpuwatch>"))
    return Message("\n".join(part.text for part in parts), [part.block for part in parts])


def _title(notice: Notice, alert: Alert, job_count: int) -> str:
    what = gpu_list(alert.gpus) if alert.gpus else "gpuwatch"
    if job := alert.job:
        name = shorten(job.name, MAX_NAME)
        what = f"{job.user}'s {name}" if job_count == 1 else f"{job.user}'s {job_count} jobs like {name}"
    icon = "✅" if notice.event == "resolved" else _ICONS[alert.severity]
    return f"{icon} {mark(notice)}{_LEADS.get(notice.event, '')}{what} on {alert.host}"


def _diagnosis(alert: Alert, alerts: Sequence[Alert], members: Mapping[str, str]) -> Iterator[_Part]:
    if alert.job and alert.job.user in members:
        yield _markup(f"<@{members[alert.job.user]}>")
    yield _prose(f"{alert.summary}.")
    if len(alerts) > 1:
        yield _prose(_roll_call(alerts))
    elif alert.resolution:
        yield _prose(f"This is already over. {_ENDINGS[alert.resolution]}")
    if alert.usage:
        yield _code("", _chart(alert.usage, alert.gpus))
    yield _prose(f"Likely cause: {alert.cause.explanation}")
    yield _code("*Fix*\n", alert.cause.fix)
    yield _code(
        "*If this is intended*\n" if alert.job else "*To silence it meanwhile*\n",
        f"# On {alert.host}:\n{_silence_command(alert, len(_job_ids(alerts)))}",
    )


def _resolution(alert: Alert, alerts: Sequence[Alert]) -> Iterator[_Part]:
    wasted = sum(one.wasted_gpu_seconds for one in alerts) / 3600
    cost = f" {wasted:.1f} GPU-hours were wasted." if wasted >= 0.05 else ""
    if len(alerts) > 1:
        yield _prose(_roll_call(alerts) + cost)
    else:
        yield _prose(f"{_ENDINGS[alert.resolution or 'cleared']} It lasted {duration(alert.held_for_seconds)}.{cost}")
    yield _prose(f"The alert was: {alert.summary}.")


def _roll_call(alerts: Sequence[Alert]) -> str:
    firing = [alert for alert in alerts if alert.state == "firing"]
    ids = _job_ids(firing or alerts)
    more = f" and {len(ids) - MAX_JOB_IDS} more" if len(ids) > MAX_JOB_IDS else ""
    jobs = f" {'Job' if len(ids) == 1 else 'Jobs'} {', '.join(ids[:MAX_JOB_IDS])}{more}." if ids else ""
    if len(firing) == len(alerts):
        return f"{len(alerts)} alerts like this are firing.{jobs}"
    if firing:
        return (
            f"Of {len(alerts)} alerts like this, {len(firing)} still {'fires' if len(firing) == 1 else 'fire'}.{jobs}"
        )
    return f"{len(alerts)} alerts like this are over.{jobs}"


def _job_ids(alerts: Sequence[Alert]) -> list[str]:
    """One job may have several alerts in a group, if its trouble comes and goes."""
    return list(dict.fromkeys(alert.job.id for alert in alerts if alert.job))


def _chart(usage: Sequence[GpuUse], blamed: Sequence[int]) -> str:
    """Where not all fit, the GPUs that the alert names come first."""
    shown = sorted(sorted(usage, key=lambda use: use.gpu not in blamed)[:MAX_BARS], key=lambda use: use.gpu)
    width = len(str(shown[-1].gpu))
    rows = [
        f"GPU {use.gpu:<{width}} {bar(use.utilization)} {percent(use.utilization):>4}"
        + (f" {size(use.memory_bytes):>9}" if use.memory_bytes else "")
        for use in shown
    ]
    return "\n".join(rows + [f"and {counted(len(usage) - MAX_BARS, 'more GPU')}"] * (len(usage) > MAX_BARS))


def _silence_command(alert: Alert, job_count: int) -> str:
    if alert.job:
        matchers = ["--job", alert.job.id] if job_count == 1 else ["--user", alert.job.user, "--kind", alert.kind]
    else:
        matchers = [*(["--gpu", str(alert.gpus[0])] if alert.gpus else []), "--kind", alert.kind]
    return "sudo " * (not alert.job) + f'gpuwatch silence add {shlex.join(matchers)} --for 1d --comment "why"'


def _header(text: str) -> _Part:
    text = _escaped(text, MAX_HEADER)
    return _Part(text, {"type": "header", "text": {"type": "plain_text", "text": text, "emoji": False}})


def _prose(text: str) -> _Part:
    """Plain text, in which a job's name can't turn into a link, an emoji or italics."""
    text = _escaped(text, MAX_PROSE)
    return _Part(text, {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}})


def _markup(text: str) -> _Part:
    """`verbatim` keeps Slack from reading a bare @here as a mention."""
    return _Part(text, {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}})


def _code(heading: str, code: str) -> _Part:
    """Cut between lines only, since half a command may do something else. A look-alike replaces a fence in it."""
    defused = re.sub("`{3,}", lambda fence: "\u02cb" * len(fence[0]), code)
    lines = [_escaped(line, MAX_CODE) for line in defused.split("\n")]
    fitting = sum(total < MAX_CODE - 10 for total in accumulate(len(line) + 1 for line in lines))
    if fitting < len(lines):
        lines[fitting:] = ["# The rest is too long for Slack; gpuwatch status shows it."]
    return _markup("\n".join([f"{heading}```", *lines, "```"]))


def _escaped(text: str, limit: int) -> str:
    """Escaping comes first, since it lengthens the text. The cut then leaves no half of an escape behind."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return text if len(text) <= limit else re.sub("&[a-z]*…$", "…", shorten(text, limit))
