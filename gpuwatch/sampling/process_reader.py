"""Chooses the processes that deserve a close look, and follows them."""

from collections.abc import Collection, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial

from gpuwatch.sampling.census import BUSY_CORES, Census, Entry
from gpuwatch.sampling.inspection import inspect
from gpuwatch.sampling.inspector import Inspector
from gpuwatch.sampling.procfs import ProcFs, Stat
from gpuwatch.sampling.snapshot import Load, Process

LOADS_EVERY_S = 1.9  # CPU time comes in ticks of 10 ms, so shorter spans are mostly noise
DISK_EVERY_S = 14.0
FORGET_AFTER_S = 60.0
GIVE_UP_AFTER_S = 20.0
FIRST_WAIT_S, WAIT_S = 2.0, 0.2
STILL_STARTING_AGES_S = (8.0, 30.0, 120.0, 540.0)
LATE_IMPORT_BYTES = 200 * 2**20


@dataclass(slots=True)
class _Watch:
    started: float
    wanted_at: float
    process: Process | None = None
    inspection: Future[Process] | None = None
    inspected_at: float = 0.0
    inspected_stat: Stat | None = None
    has_held_gpu: bool = False
    load: Load = Load()  # noqa: RUF009 - frozen
    disk_read_at: float = float("-inf")
    disk_bytes: int | None = None
    disk_rate: float | None = None

    @property
    def leads_a_job(self) -> bool:
        """Whether it, and all that it starts, stays of interest even when quiet."""
        if self.has_held_gpu or self.process is None:
            return self.has_held_gpu
        process = self.process
        is_gpu_pod = process.placement.pod_uid and process.env.get("NVIDIA_VISIBLE_DEVICES", "")[:4] in ("GPU-", "MIG-")
        return bool(process.frameworks or process.placement.slurm_job or is_gpu_pod or process.comm == "slurmstepd")


class ProcessReader:
    def __init__(self, procfs: ProcFs, focus: Collection[int] = ()) -> None:
        """The processes in `focus`, and their descendants, are followed whatever they do."""
        self._procfs, self._focus = procfs, focus
        self._census, self._inspector = Census(procfs), Inspector()
        self._watches: dict[int, _Watch] = {}
        self._gpu_pids: Collection[int] = ()
        self._first_read_at: float | None = None
        self._read_at = float("-inf")
        self._result: tuple[dict[int, Process], dict[int, Load]] = {}, {}
        self.settling = True

    def read(self, now: float, gpu_pids: Collection[int]) -> tuple[dict[int, Process], dict[int, Load]]:
        if now - self._read_at < LOADS_EVERY_S and gpu_pids == self._gpu_pids:
            return self._result
        is_first = self._first_read_at is None
        self._first_read_at = self._first_read_at or now
        notable = self._census.survey(now, self._watches)
        self._read_at, self._gpu_pids = now, gpu_pids
        for pid in list(self._watches):
            self._refresh(pid, now)
        self._want((*gpu_pids, *self._focus, *(notable or ())), now)
        self._collect(now, FIRST_WAIT_S if is_first else WAIT_S)
        if notable is not None:
            self._want(self._families(), now)
            self._collect(now, FIRST_WAIT_S if is_first else WAIT_S)
            self._forget_the_quiet(now)
        processes = self._inspected()
        self.settling = len(processes) < len(self._watches) and now - self._first_read_at < 2 * GIVE_UP_AFTER_S
        self._result = processes, {pid: self._watches[pid].load for pid in processes}
        return self._result

    def close(self) -> None:
        self._inspector.close()

    def _want(self, pids: Iterable[int], now: float) -> None:
        for pid in pids:
            while pid:  # and each of its ancestors
                watch = self._watches.get(pid)
                if watch and watch.wanted_at == now:
                    break
                if (entry := self._census.read(pid, now)) is None:
                    break
                if watch is None:
                    self._watches[pid] = _Watch(entry.stat.started, now)
                    self._refresh(pid, now)
                else:
                    watch.wanted_at = now
                pid = entry.stat.parent

    def _families(self) -> list[int]:
        children, entries = self._census.children(), self._census.entries
        busy = [pid for pid in self._watches if pid in entries and (entries[pid].cpu_cores or 0) >= BUSY_CORES]
        family = {pid for pid, watch in self._watches.items() if watch.leads_a_job} | set(self._focus)
        unvisited = list(family)
        while unvisited:
            found = [child for child in children.get(unvisited.pop(), ()) if child not in family]
            family.update(found)
            unvisited += found
        return [*busy, *family]

    def _refresh(self, pid: int, now: float) -> None:
        watch, entry = self._watches[pid], self._census.read(pid, now)
        if entry is None or entry.stat.started != watch.started:
            self._drop(pid)
            return
        stat = entry.stat
        if watch.process and watch.process.parent != stat.parent:
            watch.process = replace(watch.process, parent=stat.parent)
        self._measure(pid, watch, entry, now)
        is_new_on_gpu = not watch.has_held_gpu and pid in self._gpu_pids
        if watch.inspection is None and (is_new_on_gpu or _is_outdated(watch, stat, now)):
            watch.has_held_gpu |= is_new_on_gpu
            watch.inspection = self._inspector.submit(partial(inspect, self._procfs, pid, stat))
            watch.inspected_at, watch.inspected_stat = now, stat

    def _measure(self, pid: int, watch: _Watch, entry: Entry, now: float) -> None:
        if now - watch.disk_read_at >= DISK_EVERY_S:
            total = self._procfs.bytes_read(pid)
            if total is not None and watch.disk_bytes is not None:
                watch.disk_rate = max(0, total - watch.disk_bytes) / (now - watch.disk_read_at)
            watch.disk_bytes, watch.disk_read_at = total, now
        watch.load = Load(entry.stat.state, entry.cpu_cores, watch.disk_rate)

    def _collect(self, now: float, patience: float) -> None:
        running = {pid: watch.inspection for pid, watch in self._watches.items() if watch.inspection}
        if not running:
            return
        self._inspector.keep_moving()
        wait([future for pid, future in running.items() if self._watches[pid].inspected_at == now], patience)
        for pid, future in running.items():
            watch, entry = self._watches[pid], self._census.entries.get(pid)
            if future.done():
                watch.inspection = None
            # The PID may have been reused while its files were read.
            stat = self._procfs.stat(pid) if future.done() else entry and entry.stat
            if not stat or stat.started != watch.started:
                self._drop(pid)
            elif future.done() and not future.exception():
                watch.process = _merged(watch.process, replace(future.result(), parent=stat.parent))
            elif watch.process is None and (future.done() or now - watch.inspected_at > GIVE_UP_AFTER_S):
                watch.process = Process(pid, stat.started, stat.parent, stat.name, unreadable=("environ", "maps", "fd"))

    def _forget_the_quiet(self, now: float) -> None:
        for pid in [pid for pid, watch in self._watches.items() if now - watch.wanted_at > FORGET_AFTER_S]:
            self._drop(pid)

    def _drop(self, pid: int) -> None:
        if inspection := self._watches.pop(pid).inspection:
            inspection.cancel()

    def _inspected(self) -> dict[int, Process]:
        """Leaves out a process until it and its ancestors are known, so that it is never put in the wrong job."""
        processes = {pid: watch.process for pid, watch in self._watches.items() if watch.process}
        unknown = self._watches.keys() - processes.keys()
        while unknown:
            unknown = {pid for pid, process in processes.items() if process.parent in unknown}
            for pid in unknown:
                del processes[pid]
        return processes


def _is_outdated(watch: _Watch, stat: Stat, now: float) -> bool:
    before, process = watch.inspected_stat, watch.process
    if before is None or process is None:
        return True
    if stat.state == "Z":
        return False  # nothing is left to read, and what was read earlier says more
    if stat.comm != before.comm or stat.stack_address != before.stack_address:
        return True
    age_then, age = watch.inspected_at - stat.started, now - stat.started
    if age_then < STILL_STARTING_AGES_S[-1] and any(age_then < step <= age for step in STILL_STARTING_AGES_S):
        return True
    # A notebook may import its framework hours after it started.
    has_grown = stat.virtual_bytes > 1.25 * before.virtual_bytes + LATE_IMPORT_BYTES
    return has_grown and all(framework.backend is None for framework in process.frameworks)


def _merged(earlier: Process | None, latest: Process) -> Process:
    if earlier and latest.env_wiped and not earlier.env_wiped:
        latest = replace(latest, env=earlier.env, env_wiped=False)
    return earlier if earlier is not None and earlier == latest else latest
