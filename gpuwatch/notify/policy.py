"""Decides what a destination should hear about, from what it has been told. No I/O and no clock."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from gpuwatch.alerts.alert import Alert, Resolution, moment
from gpuwatch.kinds import SEVERITIES, Severity
from gpuwatch.notify.labels import identity
from gpuwatch.notify.notice import Event

Decision = tuple[Event | Literal["forget"], Alert]


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """How one destination wants its news. People want few messages; a program wants each change, in order."""

    min_severity: Severity
    for_people: bool = False
    first_reminder: float = 0.0  # 0 is never
    later_reminders: float = 0.0
    resend_every: float = 0.0  # for a receiver that forgets what is not repeated
    group_wait: float = 0.0
    batch_size: int = 1
    spacing: float = 0.0  # between one request and the next


@dataclass(frozen=True, slots=True)
class Told:
    """A firing alert that has been queued for a destination. The store keeps this by field name."""

    alert: Alert
    at: float
    repeats: int = 0
    is_lost: bool = False  # its announcement was given up


@dataclass(frozen=True, slots=True)
class Look:
    """The alerts at one look, by id, with silences applied."""

    firing: Mapping[str, Alert]
    resolved: Mapping[str, Alert]
    wall: float


def decide(
    policy: Policy, told: Mapping[str, Told], queued: Container[str], look: Look, now: float
) -> Iterator[Decision]:
    """`queued` has the ids of the alerts with a notice still waiting. To forget one is to withdraw those too."""
    for alert_id, before in told.items():
        if alert_id not in look.firing:
            # An alert can vanish without resolving, if the pipeline's memory was lost.
            yield _close(policy, before, look.resolved.get(alert_id) or _ended(before.alert, "cleared", look.wall))
    for alert in look.firing.values():
        known = told.get(alert.id)
        if alert.silenced:
            if known:
                yield "forget", alert
            continue
        if known and not policy.for_people and identity(alert) != identity(known.alert):
            yield _close(policy, known, _ended(known.alert, "superseded", look.wall))
            known = None
        if _rank(alert.severity) < _rank(policy.min_severity):
            continue
        if known is None:
            yield "firing", alert
        elif alert.id not in queued and (event := _repeat(policy, known, alert, now)):
            yield "firing" if known.is_lost else event, alert


def _close(policy: Policy, told: Told, alert: Alert) -> Decision:
    is_quiet = alert.silenced or told.is_lost or (policy.for_people and alert.resolution == "superseded")
    return "forget" if is_quiet else "resolved", alert


def _repeat(policy: Policy, told: Told, alert: Alert, now: float) -> Event | None:
    if _rank(alert.severity) > _rank(told.alert.severity):
        return "escalated"
    if policy.resend_every:  # on a grid, so that all alerts share one request
        return "reminder" if now // policy.resend_every > told.at // policy.resend_every else None
    wait = policy.later_reminders if told.repeats else policy.first_reminder
    return "reminder" if 0 < wait <= now - told.at and (alert.blocked_gpus or told.is_lost) else None


def _ended(alert: Alert, resolution: Resolution, wall: float) -> Alert:
    return replace(alert, state="resolved", resolution=resolution, resolved_at=max(moment(wall), alert.started_at))


def _rank(severity: Severity) -> int:
    return SEVERITIES.index(severity)
