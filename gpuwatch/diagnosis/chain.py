"""The five things that must hold for a job to compute on a GPU, and which of them doesn't."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpuwatch.alerts.alert import GpuUse
from gpuwatch.diagnosis.verdict import JobVerdict
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.devices import visible_gpus
from gpuwatch.rules import installs
from gpuwatch.text import counted, gpu_list, percent, shorten, size

LinkName = Literal["driver", "build", "devices", "context", "kernels"]
LinkState = Literal["ok", "broken", "suspect", "unused", "unknown"]

# Every other cause lies in what the kernels do.
_BREAKS: dict[str, LinkName] = {
    "driver_too_old": "driver",
    "cpu_only_build": "build",
    "cuda_libraries_missing": "build",
    "gpus_hidden": "devices",
    "gpu_never_opened": "context",
    "allotment_unused": "context",
    "ranks_share_gpu": "context",
    "stray_contexts": "context",
}


@dataclass(frozen=True, slots=True)
class Link:
    name: LinkName
    state: LinkState
    detail: str


def chain(job: Job, box: Box, uses: Sequence[GpuUse], verdict: JobVerdict) -> tuple[Link, ...]:
    code = verdict.cause.code if verdict.cause else None
    links = _driver(box), _build(job, code), _devices(job, box), _context(job), _kernels(job, uses)
    culprit = _BREAKS.get(code, "kernels") if code else None
    state: LinkState = "broken" if verdict.outcome == "waste" or code == "cpu_only_build" else "suspect"
    return tuple(replace(link, state=state) if link.name == culprit else link for link in links)


def _driver(box: Box) -> Link:
    driver = box.snapshot.driver
    if driver.problem:
        return Link("driver", "broken", driver.detail or driver.problem)
    return Link("driver", "ok", f"{driver.version}, for CUDA up to {driver.cuda}" if driver.cuda else "loaded")


def _build(job: Job, code: str | None) -> Link:
    framework = job.profile.framework
    if framework is None:
        is_hidden = "maps" in job.profile.main.process.unreadable
        return Link("build", "unknown", "cannot be read" if is_hidden else "no framework that gpuwatch knows")
    name = installs.named(framework)
    if framework.backend == "cuda":
        lack = ", without cuBLAS or cuDNN loaded" if code == "cuda_libraries_missing" else ""
        return Link("build", "ok", f"{name}, built for CUDA {framework.cuda or ''}".rstrip() + lack)
    if framework.backend is None:
        return Link("build", "ok" if job.opened else "unknown", name)
    return Link(
        "build", "unused", f"{name}, built for {'the CPU only' if framework.backend == 'cpu' else 'other GPUs'}"
    )


def _devices(job: Job, box: Box) -> Link:
    process, gpus = job.profile.main.process, box.snapshot.gpus
    if job.allotment:
        return Link("devices", "ok", f"allotted {gpu_list(holding.gpu.index for holding in job.allotment)}")
    if box.is_blind or "environ" in process.unreadable:
        return Link("devices", "unknown", "its device list cannot be checked")
    cards = [gpu for gpu in gpus if not gpu.slice_of]
    if process.device_nodes == 0 and not job.opened:
        return Link("devices", "unused", "its container has no GPU devices")
    reachable = min(len(cards), process.device_nodes or len(cards))
    if (device_list := job.profile.env.get("CUDA_VISIBLE_DEVICES")) is None:
        return Link("devices", "ok", f"{counted(reachable, 'GPU')} visible")
    visible = visible_gpus(device_list, gpus[:reachable] if reachable < len(cards) else gpus)
    detail = f"CUDA_VISIBLE_DEVICES={shorten(device_list, 24)} selects {len(visible)} of {counted(reachable, 'GPU')}"
    return Link("devices", "ok" if visible or job.opened else "unused", detail)


def _context(job: Job) -> Link:
    if not job.opened:
        return Link("context", *(("unknown", "none seen") if job.is_unsure else ("unused", "no GPU opened")))
    memory = sum(holding.memory_bytes or 0 for holding in job.opened)
    processes = len({context.pid for holding in job.opened for context in holding.contexts})
    detail = f"{size(memory) if memory else 'open'} on {gpu_list(holding.gpu.index for holding in job.opened)}"
    detail += f", from {processes} processes" if processes > 1 else ""
    unopened = [holding.gpu.index for holding in job.allotment if not holding.is_open]
    return Link("context", "ok", f"{detail}; none on {gpu_list(unopened)}" if unopened else detail)


def _kernels(job: Job, uses: Sequence[GpuUse]) -> Link:
    busy = [use for use in uses if use.utilization]
    if not busy:
        return Link("kernels", *(("unknown", "cannot be seen") if job.is_unsure else ("unused", "none ran")))
    mean = sum(use.utilization or 0 for use in busy) / len(busy)
    detail = f"{percent(mean)} of the time on {gpu_list(use.gpu for use in busy)}"
    idle = [use.gpu for use in uses if use.utilization == 0]
    return Link("kernels", "ok", f"{detail}; none on {gpu_list(idle)}" if idle else detail)
