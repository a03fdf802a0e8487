"""Follows one command from start to end, and decides what to tell its owner, and when."""

from dataclasses import dataclass, replace

from gpuwatch.alerts.alert import Alert, GpuUse
from gpuwatch.config.settings import Settings
from gpuwatch.diagnosis.tally import Tally
from gpuwatch.diagnosis.targets import jobs_under
from gpuwatch.diagnosis.verdict import certain_cause
from gpuwatch.jobs.box import Job
from gpuwatch.pipeline import Pipeline, Step
from gpuwatch.rules.finding import Cause, Finding
from gpuwatch.sampling.snapshot import Snapshot

CERTAIN = "cpu_only_build"
CERTAIN_AFTER_S = 3.0  # of work on the CPU: importing a framework is not yet training


@dataclass(frozen=True, slots=True)
class Note:
    summary: str
    cause: Cause | None = None
    is_repeat: bool = False


@dataclass(frozen=True, slots=True)
class Summary:
    seconds: float
    remark: str  # ends the sentence that says how long the job ran
    gpus: list[tuple[GpuUse, float]]  # each with the seconds that its mean covers
    notes: list[Note]


class Companion:
    """As patient as the daemon, except about a cause that no waiting can change."""

    def __init__(self, settings: Settings, pid: int) -> None:
        self._settings, self._pid = settings, pid
        self._pipeline, self._tally = Pipeline(settings, focus=[pid]), Tally()
        self._job_ids: set[str] = set()
        self._told: dict[str, Note] = {}  # by cause, so that a sweep's hundredth trial is not told off again
        self._certain: Note | None = None  # kept for the summary, in case the job ends before it is due
        self._has_seen_gpus = self._was_unsure = False
        self._blindness: str | None = None
        self._watched = 0.0

    def take(self, snapshot: Snapshot) -> list[Note]:
        """The notes that are due now."""
        step = self._pipeline.step(snapshot)
        box = step.box
        # A job stays ours when the script that started it has gone.
        self._job_ids = {job.id for job in jobs_under(self._pid, box)} | (self._job_ids & box.jobs.keys())
        jobs = [job for job in box.jobs.values() if job.id in self._job_ids]
        self._tally.add((holding for job in jobs for holding in job.holdings), box.span)
        self._watched += box.span
        self._has_seen_gpus |= bool(snapshot.gpus)
        self._blindness = snapshot.driver.detail if box.is_blind else None
        self._was_unsure |= not box.is_blind and any(job.is_unsure for job in jobs)
        found = {
            alert.cause.code: Note(alert.summary, alert.cause)
            for alert in step.alerts
            if alert.state == "firing" and _concerns(alert, jobs)
        }
        for job in jobs:
            if cause := self._certain_cause(job, step):
                self._certain = Note(f"{job.name} cannot use a GPU", cause)
                if job.history.cpu_spell.seconds >= CERTAIN_AFTER_S or box.is_blind:
                    found.setdefault(cause.code, self._certain)
        due = [note for code, note in found.items() if code not in self._told]
        self._told |= found
        return due

    def conclude(self, seconds: float) -> Summary:
        """A note that has been told may have scrolled away, so it is repeated."""
        notes = [replace(note, is_repeat=True) for note in self._told.values()]
        if self._certain and CERTAIN not in self._told and not any(use.utilization for use in self._tally.uses):
            notes.append(self._certain)
        gpus = [(use, self._tally.seconds_on(use.uuid)) for use in self._tally.uses]
        return Summary(seconds, "." if gpus else self._why_no_gpus(), gpus, notes)

    def _certain_cause(self, job: Job, step: Step) -> Cause | None:
        """The rule's own wording and excuses, where it has spoken."""
        if not self._settings.rules.training_without_gpu.enabled:
            return None
        for verdict in step.verdicts:
            if isinstance(verdict, Finding) and verdict.job is job and verdict.cause.code == CERTAIN:
                self._certain = None
                return None if verdict.excuse else verdict.cause
        return certain_cause(job, step.box)

    def _why_no_gpus(self) -> str:
        if self._blindness and not self._has_seen_gpus:
            return f". The GPUs could not be read ({self._blindness}); gpuwatch doctor says why."
        if not self._watched:
            return ", too soon to measure its use of GPUs."
        if self._was_unsure:
            return ". The driver did not say whose the work on the GPUs was."
        return " and was not seen on any GPU."


def _concerns(alert: Alert, jobs: list[Job]) -> bool:
    if alert.job:
        return any(job.id == alert.job.id for job in jobs)
    held = {holding.gpu.index for job in jobs for holding in job.holdings}
    return alert.kind == "monitor_blind" or (alert.kind == "gpu_fault" and not held.isdisjoint(alert.gpus))
