"""The /metrics page. It is built from the last look alone, so a dead job's series vanish unaided."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar, get_args

from prometheus_client import Metric, generate_latest

from gpuwatch import __version__
from gpuwatch.alerts.alert import Alert
from gpuwatch.jobs.box import Box
from gpuwatch.sampling.snapshot import CLOCK_LIMIT_NAMES
from gpuwatch.web.board import Board, Published
from gpuwatch.web.views import GpuState, GpuView, gpu_views

MAX_PROCESSES, MAX_JOBS, MAX_ALERT_SERIES = 512, 1024, 4096

T = TypeVar("T")
Labels = dict[str, str]
Series = Iterable[tuple[Labels, float | None]]

_GPU_READINGS: tuple[tuple[str, str, Callable[[GpuView], float | None]], ...] = (
    ("up", "1 if the GPU answers, 0 if it is lost or hangs.", lambda gpu: gpu.status == "ok"),
    ("utilization_ratio", "Share of time in which a kernel ran, since the last look.", lambda gpu: gpu.utilization),
    ("memory_traffic_ratio", "Share of time in which memory was read or written.", lambda gpu: gpu.memory_traffic),
    ("memory_used_bytes", "Memory in use.", lambda gpu: gpu.memory_used_bytes),
    ("memory_total_bytes", "Memory installed.", lambda gpu: gpu.memory_total_bytes),
    ("power_watts", "Power draw.", lambda gpu: gpu.power_watts),
    ("power_limit_watts", "Enforced power limit.", lambda gpu: gpu.health.power_limit_watts),
    ("energy_joules_total", "Energy used since the driver was loaded.", lambda gpu: gpu.health.energy_joules),
    ("temperature_celsius", "Core temperature.", lambda gpu: gpu.health.temperature_celsius),
    ("sm_clock_hertz", "SM clock.", lambda gpu: gpu.health.sm_clock_hertz),
    ("memory_clock_hertz", "Memory clock.", lambda gpu: gpu.health.memory_clock_hertz),
    ("ecc_uncorrected_errors_total", "Since the driver was loaded.", lambda gpu: gpu.health.uncorrected_ecc_errors),
    ("row_remap_failed", "1 if a faulty memory row could not be replaced.", lambda gpu: gpu.health.row_remap_failed),
)


class MetricsPage:
    """Renders at most once a look, and only when asked."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._key: object = None
        self._page = b""

    def render(self) -> bytes:
        board, published = self._board, self._board.published
        key = published and published.at, board.is_stale, board.silences.active(board.wall())
        if key != self._key:
            self._key, self._page = key, generate_latest(self)
        return self._page

    def collect(self) -> Iterator[Metric]:
        board, box, left_out = self._board, self._board.box, {"processes": 0, "jobs": 0, "alerts": 0}
        families = chain(
            [family("build_info", "The version of gpuwatch.", [({"version": __version__}, 1)])],
            _totals(board.published) if board.published else (),
            _box_families(box, left_out) if box else (),
            _alert_families(board.alerts, left_out),
            *(collect() for collect in board.health_metrics),
        )
        yield from (metric for metric in families if metric.samples)
        series = (({"of": name}, count) for name, count in left_out.items())
        yield family("series_left_out", "Processes, jobs or alert series beyond this page's caps.", series)


def family(name: str, help_text: str, series: Series | float | None) -> Metric:
    """A counter if the name ends in `_total`, else a gauge. A value that is unknown has no series."""
    name = f"gpuwatch_{name}"
    metric = Metric(name.removesuffix("_total"), help_text, "counter" if name.endswith("_total") else "gauge")
    for labels, value in series if isinstance(series, Iterable) else [({}, series)]:
        if value is not None:
            metric.add_sample(name, labels, value)
    return metric


def _totals(published: Published) -> Iterator[Metric]:
    yield family("last_sample_timestamp_seconds", "When the last look was taken.", published.box.snapshot.wall)
    for name, help_text, counts in (
        ("gpu", "Seconds for which firing alerts have blocked GPUs.", published.wasted_gpu_seconds),
        ("job", "Seconds of firing alerts about jobs that block no GPU.", published.wasted_job_seconds),
    ):
        series = (({"kind": kind, "user": user}, round(count, 3)) for (kind, user), count in counts.items())
        yield family(f"wasted_{name}_seconds_total", help_text, series)
    index_of = {gpu.uuid: str(gpu.index) for gpu in published.box.snapshot.gpus}
    xids = [(uuid, xid, count) for (uuid, xid), count in published.xid_counts.items() if uuid in index_of]
    series = (({"gpu": index_of[uuid], "uuid": uuid, "xid": str(xid)}, count) for uuid, xid, count in xids)
    yield family("gpu_xid_errors_total", "Xids seen since boot, a program's own included.", series)


def _box_families(box: Box, left_out: dict[str, int]) -> Iterator[Metric]:
    host, driver = box.snapshot.host, box.snapshot.driver
    about = {"host": host.name, "driver": driver.version or "", "cuda": driver.cuda or ""}
    about |= {"simulated": str(host.simulated).lower(), "blind_spot": host.blind_spot or ""}
    yield family("host_info", "The machine and its driver.", [(about, 1)])
    yield family("driver_up", "1 if the driver answers.", not box.is_blind)
    gpus = [({"gpu": str(view.index), "uuid": view.uuid}, view) for view in gpu_views(box)]
    yield from _gpu_families(gpus)
    processes = [(labels, process) for labels, gpu in gpus for process in gpu.processes]
    processes.sort(key=lambda entry: -(entry[1].memory_bytes or 0))
    labelled = [
        (labels | {"pid": str(process.pid), "job_id": process.job_id or ""}, process)
        for labels, process in _capped(processes, MAX_PROCESSES, left_out, "processes")
    ]
    memory = ((labels, process.memory_bytes) for labels, process in labelled)
    yield family("process_gpu_memory_bytes", "GPU memory that a process holds.", memory)
    utilization = ((labels, process.utilization) for labels, process in labelled)
    yield family("process_gpu_utilization_ratio", "Share of time in which a process's kernels ran.", utilization)
    yield from _job_families(box, left_out)


def _gpu_families(gpus: Sequence[tuple[Labels, GpuView]]) -> Iterator[Metric]:
    about = ((labels | {"name": gpu.name, "slice_of": gpu.slice_of or ""}, 1) for labels, gpu in gpus)
    yield family("gpu_info", "A GPU or a MIG slice.", about)
    for name, help_text, reading in _GPU_READINGS:
        yield family(f"gpu_{name}", help_text, ((labels, reading(gpu)) for labels, gpu in gpus))
    states = (
        (labels | {"state": state}, gpu.state == state)
        for labels, gpu in gpus
        if not gpu.is_sliced
        for state in get_args(GpuState)
    )
    yield family("gpu_state", "1 for the state that the GPU is in; held means held or allotted, but idle.", states)
    limits = (
        (labels | {"reason": reason}, reason in gpu.health.clock_limits)
        for labels, gpu in gpus
        if gpu.health.clock_limits is not None
        for reason in CLOCK_LIMIT_NAMES.values()
    )
    yield family("gpu_clock_limited", "1 if the clocks are held down for this reason.", limits)


def _job_families(box: Box, left_out: dict[str, int]) -> Iterator[Metric]:
    ranked = sorted(box.jobs.values(), key=lambda job: -len(job.holdings))
    jobs = [({"job_id": job.id, "user": job.profile.user}, job) for job in _capped(ranked, MAX_JOBS, left_out, "jobs")]
    about = (
        (labels | {"name": job.name, "framework": job.profile.framework.name if job.profile.framework else ""}, 1)
        for labels, job in jobs
    )
    yield family("job_info", "A job that holds, was allotted or could use a GPU.", about)
    cores = ((labels, job.activity.cpu_cores and round(job.activity.cpu_cores, 2)) for labels, job in jobs)
    yield family("job_cpu_cores", "CPU cores that a job keeps busy.", cores)
    held = [({"gpu": str(h.gpu.index), "uuid": h.gpu.uuid} | labels, h) for labels, job in jobs for h in job.holdings]
    utilization = ((labels, holding.utilization) for labels, holding in held)
    yield family(
        "job_gpu_utilization_ratio", "A job's share of time on a GPU that it holds or was allotted.", utilization
    )
    yield family(
        "job_gpu_memory_bytes", "GPU memory that a job holds.", ((labels, h.memory_bytes) for labels, h in held)
    )


def _alert_families(alerts: Iterable[Alert], left_out: dict[str, int]) -> Iterator[Metric]:
    silenced: dict[tuple[str, ...], bool] = {}  # slices of one card share their labels
    for alert in (alert for alert in alerts if alert.state == "firing"):
        job_id, user = (alert.job.id, alert.job.user) if alert.job else ("", "")
        for gpu in map(str, alert.gpus) if alert.gpus else [""]:
            silenced[alert.kind, alert.cause.code, alert.severity, job_id, user, gpu] = alert.silenced
    names = ("kind", "cause", "severity", "job_id", "user", "gpu")
    kept = _capped(list(silenced), MAX_ALERT_SERIES, left_out, "alerts")
    series = [(dict(zip(names, values, strict=True)), silenced[values]) for values in kept]
    yield family("alert_firing", "1 for each GPU of each firing alert.", ((labels, 1) for labels, _ in series))
    yield family("alert_silenced", "For each series of gpuwatch_alert_firing, 1 if it is silenced.", series)


def _capped(items: list[T], cap: int, left_out: dict[str, int], name: str) -> list[T]:
    left_out[name] = max(0, len(items) - cap)
    return items[:cap]
