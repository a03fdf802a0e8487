"""Runs inspections in the background, so that a process whose files block delays nothing else."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from gpuwatch.sampling.snapshot import Process

log = logging.getLogger(__name__)

MAX_THREADS = 8
STUCK_AFTER_S = 2.0


class Inspector:
    """One thread, and one more for each that is stuck. They are daemons: an executor's would hold up the exit."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[], Process], Future[Process]] | None] = queue.SimpleQueue()
        self._busy_since: list[float | None] = []  # one entry a thread

    def submit(self, inspection: Callable[[], Process]) -> Future[Process]:
        future: Future[Process] = Future()
        self._queue.put((inspection, future))
        return future

    def keep_moving(self) -> None:
        stuck_before = time.monotonic() - STUCK_AFTER_S
        all_stuck = all(since is not None and since < stuck_before for since in self._busy_since)
        if all_stuck and len(self._busy_since) < MAX_THREADS and not self._queue.empty():
            self._busy_since.append(None)
            threading.Thread(target=self._work, args=(len(self._busy_since) - 1,), name="inspect", daemon=True).start()

    def close(self) -> None:
        for _ in self._busy_since:
            self._queue.put(None)

    def _work(self, number: int) -> None:
        while task := self._queue.get():
            inspection, future = task
            if not future.set_running_or_notify_cancel():
                continue
            self._busy_since[number] = time.monotonic()
            try:
                future.set_result(inspection())
            except Exception as error:
                log.exception("could not inspect a process")
                future.set_exception(error)
            self._busy_since[number] = None
