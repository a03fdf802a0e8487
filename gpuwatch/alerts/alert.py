"""An alert, as the API serves it and the store keeps it. Give a new field a default, and rename none."""

from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Literal

from gpuwatch.jobs.box import Job
from gpuwatch.jobs.profile import Scheduler
from gpuwatch.kinds import Kind, Severity
from gpuwatch.rules.finding import Cause, Fact

State = Literal["pending", "firing", "resolved"]
Resolution = Literal["cleared", "job_ended", "superseded", "ignored"]


@dataclass(frozen=True, slots=True)
class JobRef:
    """Whose job it is. `command` has its secrets masked, and is null for a remote reader without the token."""

    id: str
    name: str
    user: str
    command: str | None
    pids: tuple[int, ...]
    uid: int | None = None
    scheduler: Scheduler | None = None
    cluster: str | None = None
    container: str | None = None
    pod: str | None = None
    namespace: str | None = None


@dataclass(frozen=True, slots=True)
class GpuUse:
    """One job's use of one GPU at the last look. Null is unknown."""

    gpu: int
    uuid: str
    utilization: float | None
    memory_bytes: int | None
    allotted: bool = False


@dataclass(frozen=True, slots=True)
class Alert:
    """One episode of one kind about one job, GPU or host."""

    id: str
    kind: Kind
    state: State
    severity: Severity
    host: str
    gpus: tuple[int, ...]
    job: JobRef | None
    summary: str
    cause: Cause
    evidence: dict[str, Fact]
    silenced: bool
    started_at: datetime
    resolved_at: datetime | None
    fired_at: datetime | None = None
    resolution: Resolution | None = None
    held_for_seconds: float = 0.0
    gpu_uuids: tuple[str, ...] = ()
    blocked_gpus: tuple[int, ...] = ()
    usage: tuple[GpuUse, ...] = ()
    wasted_gpu_seconds: float = 0.0
    simulated: bool = False

    def without_command(self) -> "Alert":
        return replace(self, job=replace(self.job, command=None)) if self.job else self


def job_ref(job: Job) -> JobRef:
    profile, process = job.profile, job.profile.main.process
    container_id = process.placement.container_id
    return JobRef(
        id=job.id,
        name=profile.name,
        user=profile.user,
        command=profile.command,
        pids=tuple(profile.members),
        uid=process.uid,
        scheduler=profile.scheduler,
        cluster=profile.env.get("SLURM_CLUSTER_NAME") if profile.scheduler == "slurm" else None,
        container=process.container_name or (container_id and container_id[:12]),
        pod=process.pod_name,
        namespace=process.pod_namespace,
    )


def gpu_uses(job: Job) -> tuple[GpuUse, ...]:
    return tuple(GpuUse(h.gpu.index, h.gpu.uuid, h.utilization, h.memory_bytes, h.is_allotted) for h in job.holdings)


def moment(wall: float) -> datetime:
    return datetime.fromtimestamp(int(wall), timezone.utc)
