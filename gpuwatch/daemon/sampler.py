"""The sampling loop, in a thread of its own so that nothing the driver does can hold up HTTP or a stop."""

import logging
import threading
import time
from collections.abc import Iterator

from prometheus_client import Metric

from gpuwatch.daemon import systemd
from gpuwatch.daemon.monitor import Monitor
from gpuwatch.pipeline import Step
from gpuwatch.sampling.snapshot import Source
from gpuwatch.text import counted
from gpuwatch.web.board import Board
from gpuwatch.web.metrics import family

log = logging.getLogger(__name__)

LATE_BY_S = 1.0


class Sampler:
    def __init__(self, source: Source, monitor: Monitor, board: Board) -> None:
        self._source, self._monitor, self._board = source, monitor, board
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sample", daemon=True)
        self._samples = self._late = self._failures = 0
        self._seconds = 0.0
        self._status = ""
        board.health_metrics.append(self._health)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._source.close()
        self._thread.join(1.0)  # a reader that is stuck in the driver is left behind

    def _run(self) -> None:
        due = time.monotonic()
        while not self._stop.wait(max(0.0, due - time.monotonic())):
            began = time.monotonic()
            self._late += began - due > LATE_BY_S and self._samples > 1
            self._look()
            self._samples += 1
            self._seconds += time.monotonic() - began
            due = max(due, began - LATE_BY_S) + self._board.settings.interval

    def _look(self) -> None:
        try:
            snapshot = self._source.sample()
            if self._stop.is_set():
                return  # a sample that the stop cut short says nothing about the driver
            status = _status(self._monitor.take(snapshot))
        except Exception as error:
            self._failures += 1
            status = f"sampling fails: {type(error).__name__}"
            if status != self._status:
                log.exception("a look at the box failed; repeats are only counted")
        news = [] if status == self._status else [f"STATUS={status}"]
        self._status = status
        systemd.notify("WATCHDOG=1" if self._samples else "READY=1", *news)

    def _health(self) -> Iterator[Metric]:
        yield family("sample_interval_seconds", "The configured time between looks.", self._board.settings.interval)
        yield family("samples_total", "Looks taken.", self._samples)
        yield family("sampling_seconds_total", "Time spent on looks, waiting included.", round(self._seconds, 4))
        yield family("late_samples_total", "Looks that began over a second late.", self._late)
        yield family("sample_failures_total", "Looks that failed inside gpuwatch.", self._failures)


def _status(step: Step) -> str:
    snapshot, firing = step.box.snapshot, sum(alert.state == "firing" for alert in step.alerts)
    if step.box.is_blind:
        return f"cannot see the GPUs: {snapshot.driver.detail}"
    return (
        f"{counted(len(snapshot.gpus), 'GPU')}, {counted(len(step.box.jobs), 'job')}, {counted(firing, 'alert')} firing"
    )
