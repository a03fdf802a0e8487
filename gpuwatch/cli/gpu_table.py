"""A bar for each GPU, and whose it is."""

from collections.abc import Iterator, Sequence

from gpuwatch.alerts.alert import Alert
from gpuwatch.cli.screen import Part, Screen
from gpuwatch.text import GIB, bar, counted, percent, shorten
from gpuwatch.web.views import GpuView, JobView

LONGEST_NAME = 28


def draw_gpus(screen: Screen, gpus: Sequence[GpuView], jobs: Sequence[JobView], alerts: Sequence[Alert]) -> None:
    by_id = {job.id: job for job in jobs}
    rows: list[list[Part | list[Part]]] = [
        [
            "  MIG" if gpu.slice_of else f"GPU {gpu.index}",
            drawn_bar(gpu.utilization),
            percent(gpu.utilization),
            _memory(gpu),
            list(_tenants(gpu, by_id, [alert for alert in alerts if gpu.uuid in alert.gpu_uuids])),
        ]
        for gpu in gpus
    ]
    screen.table(rows, right=(2, 3))


def drawn_bar(ratio: float | None) -> list[Part]:
    cells = bar(ratio)
    filled = cells.count("█")
    return [(cells[:filled], "green"), (cells[filled:], "dim")]


def _memory(gpu: GpuView) -> str:
    if gpu.memory_used_bytes is None or gpu.memory_total_bytes is None:
        return "n/a"
    return f"{gpu.memory_used_bytes / GIB:.1f}/{gpu.memory_total_bytes / GIB:.0f} GiB"


def _tenants(gpu: GpuView, jobs: dict[str, JobView], alerts: Sequence[Alert]) -> Iterator[Part]:
    if any(alert.kind == "gpu_fault" for alert in alerts) or gpu.state == "lost":
        yield "LOST " if gpu.state == "lost" else "FAULT ", "bold red"
    elif gpu.health.uncorrected_ecc_errors:  # from before gpuwatch looked, so no alert
        yield f"({counted(gpu.health.uncorrected_ecc_errors, 'ECC error')}) ", "yellow"
    blamed = {alert.job.id for alert in alerts if alert.job}
    known = [jobs[job_id] for job_id in gpu.job_ids if job_id in jobs]
    for position, job in enumerate(sorted(known, key=lambda job: job.id not in blamed)):
        use = next((use.utilization for use in job.gpus if use.uuid == gpu.uuid), None)
        detail = percent(use) if len(gpu.job_ids) > 1 else f"({job.user})"
        yield ", " * bool(position)
        yield f"{shorten(job.name, LONGEST_NAME)} {detail}", "yellow" if job.id in blamed else ""
    if others := len(gpu.job_ids) - len(known):
        yield ", " * bool(known) + ("another job" if others == 1 else f"{others} other jobs"), "dim"
    elif not known and gpu.state != "lost":
        yield "free" if gpu.state == "free" and not alerts else "in slices" if gpu.is_sliced else "no job", "dim"
