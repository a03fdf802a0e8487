"""Pending, firing, resolved: one state machine for every kind. Its clocks count watched time, never the wall clock."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from hashlib import blake2s

from gpuwatch.alerts.alert import Alert, Resolution, gpu_uses, job_ref, moment
from gpuwatch.config.settings import Rules
from gpuwatch.jobs.box import Box
from gpuwatch.kinds import Kind
from gpuwatch.rules.finding import Finding, Unknown, Verdict

SHOW_AFTER_S = 15.0  # a briefer finding is not worth showing as pending
CLEAR_FOR_S = 30.0
GONE_FOR_S = 15.0


@dataclass(slots=True)
class Episode:
    """The store keeps this by field name."""

    kind: Kind
    subject: str
    specificity: int = 0  # 0 competes with nothing
    held_for: float = 0.0
    clear_for: float = 0.0
    alert: Alert | None = None  # once it is shown

    @property
    def is_firing(self) -> bool:
        return self.alert is not None and self.alert.state == "firing"


@dataclass(slots=True)
class Changes:
    shown: list[Alert] = field(default_factory=list)  # each began, as pending or firing
    fired: list[Alert] = field(default_factory=list)
    resolved: list[Alert] = field(default_factory=list)  # each had been firing
    confirmed: list[tuple[Episode, Finding]] = field(default_factory=list)  # firing, and found again at this look


def advance(episodes: dict[str, Episode], verdicts: Iterable[Verdict], box: Box, rules: Rules) -> Changes:
    """Moves `episodes` on by one look."""
    changes = Changes()
    findings, ignored, unknown = _sort(verdicts)
    for key, episode in list(episodes.items()):
        if not rules.of(episode.kind).enabled or key in ignored:
            _close(episodes, key, "ignored", box, changes)
        elif key not in findings and unknown.isdisjoint(
            {Unknown(episode.kind), Unknown(episode.kind, episode.subject)}
        ):
            episode.clear_for += box.span
            has_ended = bool(episode.alert and episode.alert.job and episode.subject not in box.jobs)
            if not episode.is_firing or episode.clear_for >= (GONE_FOR_S if has_ended else CLEAR_FOR_S):
                _close(episodes, key, "job_ended" if has_ended else "cleared", box, changes)
    for key, finding in findings.items():
        episode = episodes.get(key) or episodes.setdefault(
            key, Episode(finding.kind, finding.subject, held_for=-box.span)
        )
        episode.held_for = episode.held_for + box.span if finding.held_for is None else finding.held_for
        episode.specificity, episode.clear_for = int(finding.specificity or 0), 0.0
    leading = _highest(episodes.values())
    for key, finding in findings.items():
        episode = episodes[key]
        if episode.is_firing or episode.specificity >= leading.get(episode.subject, 0) or not episode.specificity:
            _show(episode, finding, box, rules.of(episode.kind).hold, changes)
    firing = _highest(episode for episode in episodes.values() if episode.is_firing)
    for key, episode in list(episodes.items()):
        if episode.is_firing and 0 < episode.specificity < firing[episode.subject]:
            _close(episodes, key, "superseded", box, changes)
        elif episode.is_firing and key in findings:
            changes.confirmed.append((episode, findings[key]))
    return changes


def shown_alerts(episodes: Iterable[Episode]) -> list[Alert]:
    """Firing alerts, and for each subject the most specific of its pending ones."""
    leading = _highest(episodes := list(episodes))
    return [
        episode.alert
        for episode in episodes
        if episode.alert and (episode.is_firing or episode.specificity in (0, leading[episode.subject]))
    ]


def end_all(episodes: dict[str, Episode], wall: float) -> list[Alert]:
    """After a reboot, nothing that was seen before still holds."""
    firing = [episode.alert for episode in episodes.values() if episode.alert and episode.is_firing]
    episodes.clear()
    return [_resolved(alert, "job_ended" if alert.job else "cleared", wall) for alert in firing]


def _sort(verdicts: Iterable[Verdict]) -> tuple[dict[str, Finding], set[str], set[Unknown]]:
    findings, ignored, unknown = {}, set(), set()
    for verdict in verdicts:
        if isinstance(verdict, Unknown):
            unknown.add(verdict)
        elif verdict.excuse is None:
            findings[f"{verdict.kind} {verdict.subject}"] = verdict
        elif verdict.excuse.code == "ignored":
            ignored.add(f"{verdict.kind} {verdict.subject}")
    return findings, ignored, unknown


def _highest(episodes: Iterable[Episode]) -> dict[str, int]:
    highest: dict[str, int] = {}
    for episode in episodes:
        highest[episode.subject] = max(episode.specificity, highest.get(episode.subject, 0))
    return highest


def _show(episode: Episode, finding: Finding, box: Box, hold: float, changes: Changes) -> None:
    before, snapshot = episode.alert, box.snapshot
    if before is None and episode.held_for < min(hold, SHOW_AFTER_S):
        return
    fires = not episode.is_firing and episode.held_for >= hold
    seed = f"{snapshot.host.name} {snapshot.host.boot_id} {episode.kind} {episode.subject} {snapshot.wall}"
    episode.alert = Alert(
        id=before.id if before else blake2s(seed.encode(), digest_size=8).hexdigest(),
        kind=finding.kind,
        state="firing" if fires or episode.is_firing else "pending",
        severity=finding.severity,
        host=snapshot.host.name,
        gpus=tuple(sorted({gpu.index for gpu in finding.gpus})),
        job=job_ref(finding.job) if finding.job else None,
        summary=finding.summary,
        cause=finding.cause,
        evidence=finding.evidence,
        silenced=False,
        started_at=before.started_at if before else moment(snapshot.wall - episode.held_for),
        resolved_at=None,
        fired_at=moment(snapshot.wall) if fires else before.fired_at if before else None,
        held_for_seconds=round(episode.held_for, 1),
        gpu_uuids=tuple(gpu.uuid for gpu in finding.gpus),
        blocked_gpus=tuple(sorted({gpu.index for gpu in finding.blocked})),
        usage=gpu_uses(finding.job) if finding.job else (),
        wasted_gpu_seconds=before.wasted_gpu_seconds if before else 0.0,
        simulated=snapshot.host.simulated,
    )
    if before is None:
        changes.shown.append(episode.alert)
    if fires:
        changes.fired.append(episode.alert)


def _close(episodes: dict[str, Episode], key: str, resolution: Resolution, box: Box, changes: Changes) -> None:
    episode = episodes.pop(key)
    if episode.alert and episode.is_firing:
        changes.resolved.append(_resolved(episode.alert, resolution, box.snapshot.wall))


def _resolved(alert: Alert, resolution: Resolution, wall: float) -> Alert:
    resolved_at = max(moment(wall), alert.fired_at or alert.started_at)  # the wall clock may have stepped back
    return replace(alert, state="resolved", resolved_at=resolved_at, resolution=resolution)
