"""Reads a case file (format: README.md) into plain GPUs and processes, copies expanded."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuwatch import toml

FAULTS = {"ok": 0, "not_loaded": 9, "lost": 15, "mismatch": 18, "unknown": 999, "hang": -1, "crash": -2}
UNSUPPORTED = {"power": 1, "process_utilization": 2, "process_memory": 4, "process_list": 8,
               "utilization": 16, "memory": 32, "samples": 64}  # fmt: skip
# The newest CUDA that each driver branch runs, as NVML encodes it.
CUDA_OF_DRIVER = {0: 8000, 384: 9000, 390: 9010, 396: 9020, 410: 10000, 418: 10010, 440: 10020, 450: 11000,
                  455: 11010, 460: 11020, 465: 11030, 470: 11040, 495: 11050, 510: 11060, 515: 11070,
                  520: 11080, 525: 12000, 530: 12010, 535: 12020, 545: 12030, 550: 12040, 555: 12050,
                  560: 12060, 565: 12070, 570: 12080, 575: 12090, 580: 13000, 590: 13010}  # fmt: skip

RawSeries = float | str | list[list[Any]] | None


class Series:
    """A constant, or [seconds, value] steps that repeat."""

    def __init__(self, raw: RawSeries) -> None:
        steps = [] if raw is None else raw if isinstance(raw, list) else [[1, raw]]
        self.steps = [(float(seconds), float(FAULTS.get(value, value))) for seconds, value in steps]

    def area(self, until: float) -> float:
        """The integral from time 0 to `until`; negative times mirror the cycle's mean."""
        cycle = sum(seconds for seconds, _ in self.steps)
        if not cycle:
            return 0.0
        cycles, rest = divmod(until, cycle)
        total = cycles * sum(seconds * value for seconds, value in self.steps)
        for seconds, value in self.steps:
            total += min(seconds, max(rest, 0)) * value
            rest -= seconds
        return total

    def __str__(self) -> str:
        return " ".join([str(len(self.steps)), *(f"{s:g} {v:g}" for s, v in self.steps)])


@dataclass
class Gpu:
    name: str
    memory_mib: int
    power_limit_w: float = 300
    idle_power_w: float | None = None
    extra_memory_mib: int = 0
    unsupported: list[str] = field(default_factory=list)
    garbage_samples: bool = False
    mig_slices: int = 0
    power_w: RawSeries = None
    memory_util: RawSeries = None
    fault: RawSeries = None
    throttle_reasons: RawSeries = None
    xid: RawSeries = None
    ecc_uncorrected: RawSeries = None


@dataclass
class Context:
    index: int
    memory_mib: RawSeries = 0
    sm: RawSeries = 0
    type: str = "C"
    mig_slice: int = 0
    encoder: int = 0


@dataclass
class Process:
    id: str
    argv: list[str]
    parent: str | None = None
    uid: int = 1000
    age_s: float = 1800
    starts_s: float = 0
    ends_s: float | None = None
    stack: str = "none"
    role: str | None = None
    cpu: RawSeries = None
    read_mib_s: RawSeries = None
    state: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    cgroup: str | None = None
    open_files: list[str] = field(default_factory=list)
    gpus: list[Context] = field(default_factory=list)
    filler: bool = False
    foreign_pid: bool = False
    no_devices: bool = False


@dataclass
class Case:
    path: Path
    title: str
    driver: str
    driver_fault: RawSeries
    gpus: list[Gpu]
    processes: list[Process]
    expect: list[dict[str, Any]]
    allow: list[str]

    def __post_init__(self) -> None:
        self.copies: dict[str, list[int]] = {}  # by id: positions in `processes`
        self.children: dict[str | None, list[int]] = {}
        for number, process in enumerate(self.processes):
            self.copies.setdefault(process.id, []).append(number)
            self.children.setdefault(process.parent, []).append(number)

    def parent_of(self, process: Process) -> Process | None:
        return self.processes[self.copies[process.parent][0]] if process.parent else None

    @property
    def cuda(self) -> int:
        branch = int(self.driver.split(".")[0])
        return CUDA_OF_DRIVER[max(known for known in CUDA_OF_DRIVER if known <= branch)]


def load(path: Path) -> Case:
    return build(toml.loads(path.read_text()), path)


def build(raw: dict[str, Any], path: Path) -> Case:
    gpus = []
    for table in raw.get("gpu", []):
        count = table.pop("count", 1)
        gpus += [Gpu(**table) for _ in range(count)]
    processes = [copy for table in raw.get("process", []) for copy in _copies(table)]
    case = Case(path, raw["title"], raw.get("driver", "550.90.07"), raw.get("driver_fault"), gpus, processes,
                raw.get("expect", []), raw.get("allow", []))  # fmt: skip
    _check(case)
    return case


def _copies(table: dict[str, Any]) -> list[Process]:
    def fill(text: Any, number: int) -> str:
        return str(text).replace("{i}", str(number))

    def indexes(index: Any, number: int) -> list[int]:
        return [number] if index == "i" else index if isinstance(index, list) else [index]

    count = table.pop("count", 1)
    return [
        Process(**table | {
            "argv": [fill(word, i) for word in table["argv"]],
            "env": {name: fill(value, i) for name, value in table.get("env", {}).items()},
            "cgroup": fill(table["cgroup"], i) if "cgroup" in table else None,
            "gpus": [Context(**use | {"index": index}) for use in table.get("gpus", [])
                     for index in indexes(use["index"], i)],
        })
        for i in range(count)
    ]  # fmt: skip


def _check(case: Case) -> None:
    ids = {process.id for process in case.processes}
    named = [p.parent for p in case.processes] + [expect.get("process") for expect in case.expect]
    if unknown := set(named) - ids - {None}:
        raise ValueError(f"{case.path}: no process has the id {unknown}")
    if any(numbers[-1] - numbers[0] >= len(numbers) for numbers in case.copies.values()):
        raise ValueError(f"{case.path}: two processes have the same id")
    if any(not 0 <= use.index < len(case.gpus) for p in case.processes for use in p.gpus):
        raise ValueError(f"{case.path}: a process uses a GPU that the box lacks")
