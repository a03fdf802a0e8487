"""Where the GPU-seconds went: held, busy and wasted."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuwatch.alerts.lifecycle import Changes, Episode
from gpuwatch.jobs.box import Box, Job
from gpuwatch.rules.finding import Finding

MAX_COUNTERS = 1000
OTHER_USERS = "(other)"


class Line(NamedTuple):
    """Whose seconds they are. `kind` and `cause` are empty while no alert fires."""

    job_id: str = ""
    job_name: str = ""
    user: str = ""
    kind: str = ""
    cause: str = ""


@dataclass(slots=True)
class Seconds:
    held: float = 0.0
    busy: float = 0.0
    wasted: float = 0.0
    wasted_job: float = 0.0  # of a job that blocks no GPU

    def add(self, other: "Seconds") -> None:
        self.held += other.held
        self.busy += other.busy
        self.wasted += other.wasted
        self.wasted_job += other.wasted_job


class Ledger:
    def __init__(self, charged_until: dict[str, float]) -> None:
        """`charged_until` has, by GPU UUID or job id, the uptime up to which waste has been counted."""
        self._charged_until = charged_until
        self.counters: dict[tuple[str, str], Seconds] = {}  # by kind and user, since start

    def book(self, box: Box, findings: Iterable[Finding], changes: Changes) -> dict[Line, Seconds]:
        """The seconds that this look accounts for. An alert that fires now is charged from when its condition began."""
        for finding in findings:
            self._counter(finding)  # a series must exist at 0 for Prometheus to see its first rise
        lines: dict[Line, Seconds] = {}
        fired, diagnosed = {alert.id for alert in changes.fired}, set()
        for episode, finding in changes.confirmed:
            is_new = episode.alert is not None and episode.alert.id in fired
            seconds = self._charge(episode, finding, box, max(episode.held_for, box.span) if is_new else box.span)
            job = finding.job
            if job:
                diagnosed.add(job.id)
                # What the job held before the alert fired moves under the alert's kind, like its waste.
                earlier = self._uncounted_past(episode, box) if is_new else 0.0
                seconds.add(_use(job, box, box.span + earlier))
                lines.setdefault(_line(job), Seconds()).add(_use(job, box, -earlier))
            else:
                seconds.held = seconds.wasted
            lines.setdefault(_line(job, finding), Seconds()).add(seconds)
        for job in box.jobs.values():
            if job.holdings and box.span and job.id not in diagnosed:
                lines.setdefault(_line(job), Seconds()).add(_use(job, box, box.span))
        for episode, _ in changes.confirmed:
            self._charged_until[f"diagnosed {episode.subject}"] = box.snapshot.uptime
        self._forget(box)
        return {line: seconds for line, seconds in lines.items() if seconds != Seconds()}

    def _charge(self, episode: Episode, finding: Finding, box: Box, seconds: float) -> Seconds:
        wasted = sum(self._claim(gpu.uuid, seconds, box) * box.weight(gpu) for gpu in finding.blocked)
        is_job_time = finding.job is not None and not finding.blocked
        charge = Seconds(wasted=wasted, wasted_job=self._claim(finding.subject, seconds, box) if is_job_time else 0.0)
        if counter := self._counter(finding):
            counter.add(charge)
        if episode.alert and wasted:
            episode.alert = replace(
                episode.alert, wasted_gpu_seconds=round(episode.alert.wasted_gpu_seconds + wasted, 3)
            )
        return charge

    def _claim(self, key: str, seconds: float, box: Box) -> float:
        """As much of the last `seconds` as no other alert has been charged for."""
        now = box.snapshot.uptime
        claimed = min(seconds, now - self._charged_until.get(key, now - seconds))
        self._charged_until[key] = now
        return max(claimed, 0.0)

    def _uncounted_past(self, episode: Episode, box: Box) -> float:
        return max(0.0, self._claim(f"diagnosed {episode.subject}", episode.held_for, box) - box.span)

    def _counter(self, finding: Finding) -> Seconds | None:
        if not (finding.job or finding.blocked):
            return None
        key: tuple[str, str] = finding.kind, finding.job.profile.user if finding.job else ""
        if key not in self.counters and len(self.counters) >= MAX_COUNTERS:
            key = finding.kind, OTHER_USERS
        return self.counters.setdefault(key, Seconds())

    def _forget(self, box: Box) -> None:
        if not box.is_blind:
            for key in list(self._charged_until):
                subject = key.removeprefix("diagnosed ")
                if subject not in box.jobs and subject not in box.tenancies:
                    del self._charged_until[key]


def _line(job: Job | None, finding: Finding | None = None) -> Line:
    owner = Line(job.id, job.name, job.profile.user) if job else Line()
    return owner._replace(kind=finding.kind, cause=finding.cause.code) if finding else owner


def _use(job: Job, box: Box, seconds: float) -> Seconds:
    use = Seconds()
    for holding in job.holdings:
        share = box.weight(holding.gpu) * seconds
        use.held += share
        use.busy += share * (holding.utilization or 0)
    return use
