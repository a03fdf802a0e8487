"""Finds the jobs that a person means by a PID or a job's id."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpuwatch.jobs.box import Box, Job
from gpuwatch.sampling.snapshot import Process, Snapshot


@dataclass(frozen=True, slots=True)
class Target:
    text: str
    pid: int | None = None  # where the text can be read as one


def jobs_meant(target: Target, box: Box) -> list[Job]:
    """A number can be both a PID and a Slurm job's id. The PID wins only where it leads to GPU work."""
    by_pid = jobs_under(target.pid, box) if target.pid else []
    if target.text in box.jobs and not any(map(concerns_gpus, by_pid)):
        return [box.jobs[target.text]]
    return by_pid


def jobs_under(pid: int, box: Box) -> list[Job]:
    """The process's own job and those that it started. A shell or a script stands only for the latter."""
    processes = box.snapshot.processes
    found = [job for job in box.jobs.values() if any(pid in _line(one, processes) for one in job.profile.members)]
    return [job for job in found if concerns_gpus(job)] or found


def concerns_gpus(job: Job) -> bool:
    return bool(job.holdings or job.profile.framework or job.profile.may_be_training)


def without(pid: int, snapshot: Snapshot) -> Snapshot:
    """Leaves a process and its descendants out, so that gpuwatch never takes itself for part of a job."""
    processes = snapshot.processes
    kept = {other: process for other, process in processes.items() if pid not in _line(other, processes)}
    return replace(snapshot, processes=kept, loads={other: snapshot.loads[other] for other in kept})


def _line(pid: int, processes: Mapping[int, Process]) -> Iterator[int]:
    """The PID, then its ancestors'."""
    seen = set()
    while pid in processes and pid not in seen:
        seen.add(pid)
        yield pid
        pid = processes[pid].parent
