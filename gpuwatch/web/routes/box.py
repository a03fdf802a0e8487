"""The GPUs and jobs at the last look."""

from dataclasses import dataclass, replace

from fastapi import APIRouter

from gpuwatch.web.access import Asker
from gpuwatch.web.routes.common import Current
from gpuwatch.web.views import GpuView, HostView, JobView, gpu_views, host_view, job_view

router = APIRouter(prefix="/api/v1", tags=["box"])


@dataclass(frozen=True, slots=True)
class GpuList:
    """`host` is null before the first look and while sampling has stopped. A blind driver has no GPUs."""

    host: HostView | None
    gpus: list[GpuView]


@dataclass(frozen=True, slots=True)
class JobList:
    host: HostView | None
    jobs: list[JobView]


@router.get("/gpus")
async def list_gpus(board: Current) -> GpuList:
    """Every GPU and MIG slice."""
    box = board.box
    return GpuList(host_view(box), gpu_views(box)) if box else GpuList(None, [])


@router.get("/jobs")
async def list_jobs(board: Current, caller: Asker) -> JobList:
    """Every job that holds a GPU, has loaded a framework, or belongs to a scheduler."""
    if (box := board.box) is None:
        return JobList(None, [])
    jobs = [job_view(job, box) for job in box.jobs.values()]
    return JobList(host_view(box), jobs if caller.sees_commands else [replace(job, command=None) for job in jobs])
