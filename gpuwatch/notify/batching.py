"""Chooses which of the queued notices make the next message, and when it is due. No I/O and no clock."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuwatch.alerts.alert import Alert
from gpuwatch.notify.labels import subject
from gpuwatch.notify.notice import Event, Notice
from gpuwatch.notify.policy import Policy

MAX_GROUP_WAITS = 6  # a sweep that keeps growing is announced all the same
FIRST_GAP_S, LONGEST_GAP_S = 600.0, 4 * 3600.0
CALM_AFTER_S = 3600.0


@dataclass(frozen=True, slots=True)
class Batch:
    notices: Sequence[Notice]
    due_at: float


@dataclass(frozen=True, slots=True)
class Pace:
    """Holds back the next message on a topic. The store keeps this by field name."""

    until: float
    gap: float


def next_batch(policy: Policy, queue: Sequence[Notice], paces: Mapping[str, Pace]) -> Batch | None:
    if not queue:
        return None
    return _next_group(queue, paces, policy.group_wait) if policy.for_people else _next_run(queue, policy.batch_size)


def paced(paces: Mapping[str, Pace], sent: Notice, now: float) -> dict[str, Pace]:
    """The paces after a message. Each one on the same topic doubles the gap before the next."""
    kept = {key: pace for key, pace in paces.items() if now < pace.until + CALM_AFTER_S}
    if sent.event in ("firing", "resolved"):  # the others are as rare as the announcements that they follow
        key = topic(sent.event, sent.alert)
        gap = min(2 * kept[key].gap, LONGEST_GAP_S) if key in kept else FIRST_GAP_S
        kept[key] = Pace(now + gap, gap)
    return kept


def topic(event: Event, alert: Alert) -> str:
    """The same for the jobs of a sweep, and for each life of a job that restarts. Their names may be numbered."""
    about = f"{alert.job.user} {re.sub('[0-9]+', '#', alert.job.name)}" if alert.job else subject(alert)
    return f"{event} {alert.kind} {alert.cause.code} {alert.severity} {about}"


def _next_run(queue: Sequence[Notice], size: int) -> Batch:
    """The head of the queue, up to the first notice that must arrive after one of those before it."""
    run: dict[tuple[str, str], Notice] = {}
    for notice in queue[:size]:
        if run.setdefault((notice.alert.kind, subject(notice.alert)), notice) is not notice:
            break
    return Batch(list(run.values()), queue[0].queued_at)


def _next_group(queue: Sequence[Notice], paces: Mapping[str, Pace], wait: float) -> Batch:
    earliest: dict[str, Notice] = {}
    groups: dict[str, list[Notice]] = {}
    for notice in queue:
        if earliest.setdefault(notice.alert.id, notice) is notice:
            groups.setdefault(topic(notice.event, notice.alert), []).append(notice)

    def due_at(key: str) -> float:
        gathered_at = min(groups[key][-1].queued_at + wait, groups[key][0].queued_at + MAX_GROUP_WAITS * wait)
        return max(gathered_at, paces[key].until) if key in paces else gathered_at

    first = min(groups, key=due_at)
    # An alert that ended before it could be announced needs no second message to say so.
    announced = {notice.alert.id for notice in groups[first] if notice.event == "firing"}
    endings = [notice for notice in queue if notice.event == "resolved" and notice.alert.id in announced]
    return Batch([*groups[first], *endings], due_at(first))
