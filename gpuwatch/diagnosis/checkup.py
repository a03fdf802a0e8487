"""Takes the snapshots of one short look to a verdict on each job, and on the whole."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuwatch.alerts import lifecycle
from gpuwatch.alerts.alert import Alert
from gpuwatch.config.settings import Rules, Settings
from gpuwatch.diagnosis.chain import Link, chain
from gpuwatch.diagnosis.tally import Mean, Tally
from gpuwatch.diagnosis.targets import Target, jobs_meant
from gpuwatch.diagnosis.verdict import JobVerdict, Outcome, judge
from gpuwatch.errors import UserError
from gpuwatch.jobs.box import Box, Job
from gpuwatch.kinds import KINDS, SEVERITIES
from gpuwatch.pipeline import Pipeline, Step
from gpuwatch.rules.finding import Cause, Finding
from gpuwatch.sampling.snapshot import Snapshot
from gpuwatch.web.views import GpuView, HostView, JobView, gpu_views, host_view, job_view

BACKLOG_S = 12.0  # what the driver's buffer adds to the first look

_GRAVEST_FIRST: tuple[Outcome, ...] = ("waste", "unknown", "fine")
_WITHOUT_HOLDS = Rules.model_validate({kind: {"for": 0} for kind in KINDS})


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckedJob(JobView):
    """With an unknown verdict, `reason` says why, and `cause` is a suspicion. `gpus` has the means over the look."""

    main_pid: int
    verdict: Outcome
    summary: str
    reason: str | None
    cause: Cause | None
    chain: tuple[Link, ...]


@dataclass(frozen=True, slots=True)
class Checkup:
    """What `check --json` prints. Add fields; rename none."""

    verdict: Outcome
    seconds: float
    alerts: list[Alert]
    jobs: list[CheckedJob]  # the gravest first
    host: HostView
    gpus: list[GpuView]


class Examination:
    """Without a target, every job is judged."""

    def __init__(self, settings: Settings, target: Target | None = None) -> None:
        self._settings, self._target = settings, target
        self._pipeline = Pipeline(settings, focus=[target.pid] if target and target.pid else [])
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._utilization: dict[str, Mean] = defaultdict(Mean)
        self._last: Step | None = None
        self._has_seen_target = False
        self.seconds = 0.0

    def take(self, snapshot: Snapshot) -> None:
        """Raises as soon as the target is known not to exist."""
        step = self._pipeline.step(snapshot)
        box, covered = step.box, step.box.span if self._last else BACKLOG_S
        self._last, self.seconds = step, self.seconds + box.span
        for job in box.jobs.values():
            self._tallies[job.id].add(job.holdings, covered)
        for gpu in snapshot.gpus:
            self._utilization[gpu.uuid].add(gpu.utilization, covered)
        if self._target and not snapshot.settling:
            self._chosen(box)

    def conclude(self) -> Checkup:
        assert self._last, "no snapshot has been taken"
        step, box = self._last, self._last.box
        verdicts = [
            (job, judge(job, step, self._tallies[job.id].uses, self.seconds, self._settings))
            for job in self._chosen(box)
        ]
        verdicts.sort(key=lambda pair: _GRAVEST_FIRST.index(pair[1].outcome))
        about_box = self._about_the_box(step, [job for job, _ in verdicts])
        outcomes = {verdict.outcome for _, verdict in verdicts}
        outcomes |= {"waste" for finding in about_box if finding.kind != "monitor_blind"}
        outcomes |= {"unknown" if box.is_blind or box.snapshot.settling else "fine"}
        return Checkup(
            verdict=min(outcomes, key=_GRAVEST_FIRST.index),
            seconds=round(self.seconds, 1),
            alerts=_as_pending([*(verdict.finding for _, verdict in verdicts if verdict.finding), *about_box], box),
            jobs=[self._checked(job, box, verdict) for job, verdict in verdicts],
            host=host_view(box),
            gpus=[replace(gpu, utilization=self._utilization[gpu.uuid].value) for gpu in gpu_views(box)],
        )

    def _chosen(self, box: Box) -> list[Job]:
        if self._target is None:
            return [job for job in box.jobs.values() if job.holdings or job.profile.may_be_training]
        if jobs := jobs_meant(self._target, box):
            self._has_seen_target = True
            return jobs
        if self._has_seen_target:
            raise UserError(f"{self._target.text} ended while it was being watched")
        where = {
            None: "For a Slurm job on another node, use: srun --overlap --jobid ID gpuwatch check",
            "hidepid": "/proc hides other users' processes from you.",
            "pid_namespace": "Only this container's processes can be seen, by the PIDs that they have inside it.",
        }
        host = box.snapshot.host
        raise UserError(f"no process or job on {host.name} has the id {self._target.text}\n{where[host.blind_spot]}")

    def _about_the_box(self, step: Step, jobs: Sequence[Job]) -> list[Finding]:
        """Faults, blindness and unowned memory. Someone who asks about one job hears only of what touches it."""
        findings = [one for one in step.verdicts if isinstance(one, Finding) and not one.job and not one.excuse]
        if self._target is None:
            return findings
        held = {holding.gpu.index for job in jobs for holding in job.holdings}
        return [
            finding
            for finding in findings
            if finding.kind != "idle_allocation" and not (held and held.isdisjoint(gpu.index for gpu in finding.gpus))
        ]

    def _checked(self, job: Job, box: Box, verdict: JobVerdict) -> CheckedJob:
        uses = self._tallies[job.id].uses
        view = replace(job_view(job, box), gpus=uses)
        return CheckedJob(
            **{name: getattr(view, name) for name in JobView.__dataclass_fields__},
            main_pid=job.profile.main.process.pid,
            verdict=verdict.outcome,
            summary=verdict.summary,
            reason=verdict.reason,
            cause=verdict.cause,
            chain=chain(job, box, uses, verdict),
        )


def _as_pending(findings: Sequence[Finding], box: Box) -> list[Alert]:
    """The alerts that a daemon would have begun. An excused finding makes none."""
    alerts = lifecycle.advance({}, findings, box, _WITHOUT_HOLDS).shown
    alerts.sort(key=lambda alert: -SEVERITIES.index(alert.severity))
    return [replace(alert, state="pending", fired_at=None) for alert in alerts]
