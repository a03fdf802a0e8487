"""What one look at the box yields. `None` always means unknown, never zero.

Recordings hold these records by field name: give a new field a default, and rename none.
Ratios run from 0 to 1. `uptime` and `started` are seconds since boot, which no clock change moves.
"""

from dataclasses import dataclass, field
from typing import Literal, Protocol

ContextKind = Literal[
    "compute",
    "graphics",
    "mixed",  # both compute and graphics
    "mps",  # a client of an MPS server
    "unlisted",  # has utilization samples, but is in none of the driver's process lists
]
GpuStatus = Literal["ok", "lost", "hung"]
CLOCK_LIMIT_NAMES = {  # by NVML's bit
    0x1: "idle",
    0x2: "application_clocks",
    0x4: "power_cap",
    0x8: "hardware_slowdown",
    0x10: "sync_boost",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
    0x100: "display_clock",
}


@dataclass(frozen=True, slots=True)
class Context:
    """One process on one GPU."""

    pid: int
    kind: ContextKind = "compute"
    memory_bytes: int | None = None
    utilization: float | None = None
    video: bool = False


@dataclass(frozen=True, slots=True)
class Health:
    """A GPU's slow-changing readings."""

    temperature_celsius: int | None = None
    sm_clock_hertz: int | None = None
    memory_clock_hertz: int | None = None
    clock_limits: tuple[str, ...] | None = None
    power_limit_watts: float | None = None
    energy_joules: float | None = None
    uncorrected_ecc_errors: int | None = None
    row_remap_failed: bool | None = None


@dataclass(frozen=True, slots=True)
class Gpu:
    """A card, or a MIG slice of one. A slice has its card's index and its own UUID."""

    uuid: str
    index: int
    name: str
    status: GpuStatus = "ok"
    minor: int | None = None  # the N of /dev/nvidiaN
    slice_of: str | None = None
    is_sliced: bool = False
    utilization: float | None = None  # the mean since the last look
    memory_traffic: float | None = None  # share of time that memory was read or written
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    power_watts: float | None = None
    contexts: tuple[Context, ...] = ()
    lists_processes: bool = True
    xids: tuple[int, ...] = ()  # raised since the last look
    health: Health = Health()


@dataclass(frozen=True, slots=True)
class Driver:
    version: str | None = None
    cuda: str | None = None  # the newest CUDA that it runs, as "12.4"
    problem: Literal["unavailable", "mismatch", "hung"] | None = None
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Framework:
    name: str
    version: str | None = None
    backend: Literal["cuda", "cpu", "other"] | None = None  # what it was built for; other is ROCm or XPU
    cuda: str | None = None
    environment: str | None = None  # the folder of its venv or conda environment


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a process's cgroup puts it."""

    slurm_job: str | None = None  # the job id, or the SLUID that Slurm 26.05 writes in its place
    pod_uid: str | None = None
    container_id: str | None = None
    service: str | None = None


@dataclass(frozen=True, slots=True)
class Process:
    """What rarely changes about a process. Its text is printable, and its secrets are masked."""

    pid: int
    started: float
    parent: int
    comm: str
    uid: int | None = None
    user: str = "unknown"
    argv: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)  # allow-listed variables only
    env_wiped: bool = False  # by setproctitle
    placement: Placement = Placement()
    container_name: str | None = None
    pod_name: str | None = None
    pod_namespace: str | None = None
    frameworks: tuple[Framework, ...] = ()
    cuda_libraries: tuple[str, ...] = ()  # "cuda" is the driver's own; then "cudart", "cublas", "cudnn"
    threads: tuple[str, ...] = ()  # telling names only
    has_gpu_open: bool = False
    logs_metrics: bool = False  # holds a wandb, MLflow or TensorBoard file open
    listens: bool = False  # on a TCP port
    device_nodes: int | None = None  # how many /dev/nvidiaN it can see
    unreadable: tuple[str, ...] = ()  # /proc files that were refused: "environ", "maps", "fd"


@dataclass(frozen=True, slots=True)
class Load:
    """What a process did since the last look."""

    state: str = "S"
    cpu_cores: float | None = None
    read_bytes_per_second: float | None = None


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    boot_id: str
    simulated: bool = False
    blind_spot: Literal["pid_namespace", "hidepid"] | None = None  # why some processes can't be seen at all


@dataclass(frozen=True, slots=True)
class Snapshot:
    """`processes` holds those worth a close look, and all their ancestors. `loads` has the same keys."""

    uptime: float
    wall: float
    host: Host
    driver: Driver
    gpus: tuple[Gpu, ...]
    processes: dict[int, Process]
    loads: dict[int, Load]
    settling: bool = False  # just started, with processes still to be read: a missing job may yet appear

    __pydantic_config__ = {"allow_inf_nan": False}  # noqa: RUF012 - for reading recordings


class Source(Protocol):
    def sample(self) -> Snapshot: ...

    def close(self) -> None:
        """May be called from another thread, and cuts a sample that waits for the driver short."""
