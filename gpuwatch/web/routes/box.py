"""The GPUs and jobs at the last look."""

from dataclasses import dataclass, replace

from fastapi import APIRouter

from gpuwatch.jobs.box import Box
from gpuwatch.web.access import Asker
from gpuwatch.web.board import Board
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
    return GpuList(_host(box, board), gpu_views(box)) if box else GpuList(None, [])


@router.get("/jobs")
async def list_jobs(board: Current, caller: Asker) -> JobList:
    """Every job that holds a GPU, has loaded a framework, or belongs to a scheduler."""
    if (box := board.box) is None:
        return JobList(None, [])
    jobs = [job_view(job, box) for job in box.jobs.values()]
    return JobList(_host(box, board), jobs if caller.sees_commands else [replace(job, command=None) for job in jobs])


def _host(box: Box, board: Board) -> HostView:
    view = host_view(box)
    return replace(view, limits=(*(trouble for find in board.troubles for trouble in find()), *view.limits))
