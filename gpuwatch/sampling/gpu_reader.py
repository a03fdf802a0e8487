"""Reads the GPUs through a child process, and outlives whatever the driver does to that child."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from gpuwatch.sampling.nvml_child import ChildDiedError, NvmlChild
from gpuwatch.sampling.snapshot import Driver, Gpu, GpuStatus

log = logging.getLogger(__name__)

CALL_DEADLINE_S = 5.0
OPEN_DEADLINE_S = 45.0  # without persistence mode, waking eight GPUs takes many seconds
LONGEST_RETRY_S = 15.0
MAX_UNKILLABLE = 3
_HUNG = Driver(problem="hung", detail="NVML does not answer")


@dataclass
class _Quarantine:
    """A GPU that hung or crashed the reader. A child of its own tries it, so that it delays no other GPU."""

    status: GpuStatus
    probe: NvmlChild | None = None
    retry_at: float = 0.0


class GpuReader:
    def __init__(
        self,
        spawn: Callable[[], NvmlChild] = NvmlChild,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._spawn, self._clock = spawn, clock
        self._child: NvmlChild | None = None
        self._driver: Driver | None = None  # set once the child has opened NVML
        self._failure = _HUNG
        self._retry_at = self._retry_delay = 0.0
        self._abandoned: list[NvmlChild] = []
        self._quarantined: dict[int, _Quarantine] = {}
        self._last_seen: dict[int, Gpu] = {}
        self._closed = False

    def read(self) -> tuple[Driver, tuple[Gpu, ...]]:
        """The driver and its GPUs. A driver with a problem has no GPUs: old readings are never repeated."""
        self._abandoned = [child for child in self._abandoned if not child.reap()]
        try:
            child = self._connect()
            if child is None or self._driver is None:
                return self._failure, ()
            driver, count = self._driver, child.ask(CALL_DEADLINE_S, "count")
            if isinstance(count, Driver):
                return self._fail(count), ()
            gpus = tuple(gpu for index in range(count) for gpu in self._read_gpu(index))
        except TimeoutError:
            return self._fail(_HUNG), ()
        except (ChildDiedError, OSError) as error:
            return self._fail(Driver(problem="unavailable", detail=str(error))), ()
        if not gpus:
            detail = "access to every GPU is denied" if count else "the driver has no GPU"
            return self._fail(Driver(problem="unavailable", detail=detail)), ()
        self._retry_delay = 0.0
        return driver, gpus

    def close(self) -> None:
        self._closed = True
        for child in (self._child, *(entry.probe for entry in list(self._quarantined.values()))):
            if child:
                child.kill()

    def _connect(self) -> NvmlChild | None:
        """A child with NVML open, if there is one yet. A slow opening carries on between looks."""
        if self._child and self._driver:
            return self._child
        patience = 0.0
        if self._child is None:
            if self._clock() < self._retry_at or not self._may_spawn():
                return None
            self._child, patience = self._spawn(), CALL_DEADLINE_S
            self._child.send(("open",))
        try:
            driver = self._child.reply(patience)
        except TimeoutError:
            if self._clock() - self._child.started > OPEN_DEADLINE_S:
                raise
            self._failure = _HUNG
            return None
        if driver.problem:
            self._fail(driver)
            return None
        log.info("driver %s is open", driver.version)
        self._driver = driver
        return self._child

    def _read_gpu(self, index: int) -> list[Gpu]:
        if index in self._quarantined and not self._has_recovered(index):
            return [self._unreadable(index, self._quarantined[index].status)]
        if (child := self._connect()) is None:
            raise TimeoutError if self._failure.problem == "hung" else ChildDiedError(self._failure.detail)
        try:
            gpus: list[Gpu] | None = child.ask(CALL_DEADLINE_S, "read", index)
        except (TimeoutError, ChildDiedError) as error:
            status: GpuStatus = "hung" if isinstance(error, TimeoutError) else "lost"
            if not self._closed:
                log.warning("reading GPU %d %s; the others are read without it", index, str(error) or "hung")
            self._quarantined[index] = _Quarantine(status)
            self._drop_child()
            return [self._unreadable(index, status)]
        if gpus is None:
            return [self._unreadable(index, "lost")]
        if gpus:
            self._last_seen[index] = gpus[0]
        return gpus

    def _has_recovered(self, index: int) -> bool:
        entry, now = self._quarantined[index], self._clock()
        if entry.probe is None:
            # The last place is kept for the main child.
            if now >= entry.retry_at and self._may_spawn(spare=1):
                entry.probe = self._spawn()
                entry.probe.send(("open",), ("read", index))
            return False
        try:
            recovered = bool(entry.probe.reply(0))
        except TimeoutError:
            if now - entry.probe.started < OPEN_DEADLINE_S:
                return False
            recovered = False
        except ChildDiedError:
            recovered = False
        self._abandon(entry.probe)
        entry.probe, entry.retry_at = None, now + LONGEST_RETRY_S
        if recovered:
            del self._quarantined[index]
        return recovered

    def _unreadable(self, index: int, status: GpuStatus) -> Gpu:
        known = self._last_seen.get(index) or Gpu(f"unknown-{index}", index, "unknown")
        return Gpu(known.uuid, index, known.name, status, known.minor, lists_processes=False)

    def _fail(self, failure: Driver) -> Driver:
        """Gives the child up. The next is a new process, because a loaded library outlives a driver upgrade."""
        if (failure != self._failure or not self._retry_delay) and not self._closed:
            log.warning("cannot read the GPUs: %s; retrying", failure.detail)
        self._drop_child()
        for entry in self._quarantined.values():
            self._abandon(entry.probe)
        self._quarantined.clear()  # it was the driver, not those GPUs
        self._failure, self._retry_at = failure, self._clock() + self._retry_delay
        self._retry_delay = min(max(2 * self._retry_delay, 2.0), LONGEST_RETRY_S)
        return failure

    def _drop_child(self) -> None:
        self._abandon(self._child)
        self._child = self._driver = None

    def _abandon(self, child: NvmlChild | None) -> None:
        if child:
            child.kill()
            self._abandoned.append(child)

    def _may_spawn(self, spare: int = 0) -> bool:
        return not self._closed and len(self._abandoned) + spare < MAX_UNKILLABLE
