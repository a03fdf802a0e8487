"""Knows every process on the box a little, at the price of one short read now and then."""

from collections.abc import Collection
from dataclasses import dataclass

from gpuwatch.sampling.cgroups import parse_cgroup
from gpuwatch.sampling.procfs import ProcFs, Stat

SURVEY_EVERY_S = 3.5
LONGEST_REST_S = 29.0
BUSY_CORES = 0.1
SHORT_LIVED_S = 3.0  # a younger process is probably a compiler or a shell's helper


@dataclass(slots=True)
class Entry:
    stat: Stat
    read_at: float
    cpu_cores: float | None = None  # between the last two reads
    rest: float = SURVEY_EVERY_S  # doubles while the process stays quiet
    placed: bool = False  # whether its cgroup has been read


class Census:
    def __init__(self, procfs: ProcFs) -> None:
        self._procfs = procfs
        self._surveyed_at = float("-inf")
        self.entries: dict[int, Entry] = {}

    def survey(self, now: float, watched: Collection[int]) -> set[int] | None:
        """Finds processes that burn CPU or belong to a scheduler. `None` if the last survey is still fresh."""
        if now - self._surveyed_at < SURVEY_EVERY_S:
            return None
        self._surveyed_at = now
        alive, entries = self._procfs.pids(), self.entries
        for pid in entries.keys() - alive:
            del entries[pid]
        due = [pid for pid, entry in entries.items() if entry.read_at + entry.rest <= now and pid not in watched]
        notable = set()
        for pid in (*due, *(alive - entries.keys())):
            entry = self.read(pid, now)
            if entry and now - entry.stat.started >= SHORT_LIVED_S and self._is_notable(pid, entry, now):
                notable.add(pid)
        return notable

    def read(self, pid: int, now: float) -> Entry | None:
        """Reads a process afresh. A reused PID gets a new entry."""
        entry = self.entries.get(pid)
        if entry and entry.read_at == now:
            return entry
        stat = self._procfs.stat(pid)
        if stat is None:
            self.entries.pop(pid, None)
            return None
        if entry is None or entry.stat.started != stat.started:
            entry = self.entries[pid] = Entry(stat, now)
        else:
            entry.cpu_cores = max(0.0, stat.cpu_seconds - entry.stat.cpu_seconds) / (now - entry.read_at)
            entry.stat, entry.read_at = stat, now
        return entry

    def children(self) -> dict[int, list[int]]:
        children: dict[int, list[int]] = {}
        for pid, entry in self.entries.items():
            children.setdefault(entry.stat.parent, []).append(pid)
        return children

    def _is_notable(self, pid: int, entry: Entry, now: float) -> bool:
        stat, cores = entry.stat, entry.cpu_cores
        if stat.is_kernel_thread:
            entry.rest = 10 * LONGEST_REST_S
            return False
        if cores is None:
            cores = stat.cpu_seconds / (now - stat.started)
        else:
            # One that stirs is looked at again soon: it may have woken at the end of its rest.
            entry.rest = SURVEY_EVERY_S if cores >= BUSY_CORES / 5 else min(2 * entry.rest, LONGEST_REST_S)
        if cores >= BUSY_CORES:
            return True
        if entry.placed:
            return False
        entry.placed = True
        placement = parse_cgroup(self._procfs.cgroup(pid))
        return bool(placement.slurm_job or placement.pod_uid or stat.comm == b"slurmstepd")
