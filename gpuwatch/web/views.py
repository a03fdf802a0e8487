"""GPUs and jobs as the API and the commands show them. Null is unknown. Add fields; rename none."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gpuwatch.alerts.alert import GpuUse, JobRef, gpu_uses, job_ref, moment
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.holdings import NOTICEABLE
from gpuwatch.sampling.snapshot import Driver, Framework, Gpu, GpuStatus, Health

GpuState = Literal["busy", "held", "free", "lost", "unknown"]

_WITHOUT = {
    "environ": "its environment, so its device list and allotment",
    "maps": "its libraries, so its framework",
    "fd": "its open files",
}
BLIND_SPOTS = {
    "pid_namespace": "gpuwatch runs outside the host's PID namespace: it sees only the processes of its own "
    "container, and cannot tell whose the other GPU work or memory is. Run it on the host, or with --pid=host.",
    "hidepid": "/proc is mounted with hidepid, so other users' processes are hidden from this user.",
}


@dataclass(frozen=True, slots=True)
class HostView:
    """The machine at the last look. `limits` says in words what gpuwatch cannot see or do."""

    name: str
    simulated: bool
    driver: Driver
    sampled_at: datetime
    limits: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ProcessView:
    pid: int
    job_id: str | None
    memory_bytes: int | None
    utilization: float | None


@dataclass(frozen=True, slots=True)
class GpuView:
    """A card, or a MIG slice of the card `slice_of`. `held` is held or allotted, but not computing."""

    index: int
    uuid: str
    name: str
    status: GpuStatus
    state: GpuState
    slice_of: str | None
    is_sliced: bool
    utilization: float | None
    memory_traffic: float | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    power_watts: float | None
    health: Health
    job_ids: tuple[str, ...]
    processes: tuple[ProcessView, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class JobView(JobRef):
    """`missing` lists what could not be read for lack of rights."""

    started_at: datetime
    framework: Framework | None
    role: Literal["training", "server", "notebook", "other"]
    training_signs: tuple[str, ...]
    cpu_cores: float | None
    gpus: tuple[GpuUse, ...]
    missing: tuple[str, ...]


def host_view(box: Box) -> HostView:
    host, limits = box.snapshot.host, []
    if host.blind_spot:
        limits.append(BLIND_SPOTS[host.blind_spot])
    if any(process.unreadable for process in box.snapshot.processes.values() if process.uid):
        limits.append(
            "Some processes belong to other users and cannot be read in full. Their GPU use is seen, but not their "
            "framework or allotment, and a job of theirs that holds no GPU is missed."
        )
    if any(gpu.is_sliced for gpu in box.snapshot.gpus):
        limits.append("The driver reports no utilization for MIG slices, so work on them is not judged.")
    return HostView(host.name, host.simulated, box.snapshot.driver, moment(box.snapshot.wall), tuple(limits))


def gpu_views(box: Box) -> list[GpuView]:
    holders: dict[str, list[str]] = {}
    owners: dict[int, str] = {}
    for job in box.jobs.values():
        for holding in job.holdings:
            holders.setdefault(holding.gpu.uuid, []).append(job.id)
            owners.update((context.pid, job.id) for context in holding.contexts)
    return [
        GpuView(
            index=gpu.index,
            uuid=gpu.uuid,
            name=gpu.name,
            status=gpu.status,
            state=_state(gpu, box, has_jobs=gpu.uuid in holders),
            slice_of=gpu.slice_of,
            is_sliced=gpu.is_sliced,
            utilization=gpu.utilization,
            memory_traffic=gpu.memory_traffic,
            memory_used_bytes=gpu.memory_used_bytes,
            memory_total_bytes=gpu.memory_total_bytes,
            power_watts=gpu.power_watts,
            health=gpu.health,
            job_ids=tuple(holders.get(gpu.uuid, ())),
            processes=tuple(ProcessView(c.pid, owners.get(c.pid), c.memory_bytes, c.utilization) for c in gpu.contexts),
        )
        for gpu in box.snapshot.gpus
    ]


def job_view(job: Job, box: Box) -> JobView:
    profile, reference, cores = job.profile, job_ref(job), job.activity.cpu_cores
    quiet_role: Literal["server", "notebook", "other"]
    quiet_role = "server" if profile.is_server else "notebook" if profile.is_notebook else "other"
    return JobView(
        **{name: getattr(reference, name) for name in JobRef.__dataclass_fields__},
        started_at=moment(box.snapshot.wall - job.program_age),
        framework=profile.framework,
        role="training" if profile.training_signs and not profile.is_notebook else quiet_role,
        training_signs=profile.training_signs,
        cpu_cores=None if cores is None else round(cores, 2),
        gpus=gpu_uses(job),
        missing=tuple(_WITHOUT.get(name, name) for name in profile.main.process.unreadable),
    )


def _state(gpu: Gpu, box: Box, *, has_jobs: bool) -> GpuState:
    if gpu.status != "ok":
        return "lost"
    if gpu in box.free_gpus:
        return "free"
    if gpu.utilization is None:
        return "unknown"
    return "busy" if gpu.utilization >= (0.005 if has_jobs else NOTICEABLE) else "held"
