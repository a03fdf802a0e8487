"""Takes a short look at the real machine."""

import logging
import os
import re
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

from gpuwatch.config.settings import Settings
from gpuwatch.diagnosis.checkup import Checkup, Examination
from gpuwatch.diagnosis.targets import Target, without
from gpuwatch.sampling.live import LiveBox
from gpuwatch.sampling.pacing import paced
from gpuwatch.sampling.snapshot import Snapshot

INTERVAL_S = 2.0  # CPU use is the difference between two looks this far apart


def check(settings: Settings, target: str | None = None, seconds: float = 0) -> Checkup:
    pid = _process_of(int(target)) if target and target.isdecimal() else None
    examination = Examination(settings, Target(target, pid) if target else None)
    for snapshot in snapshots(settings, seconds, [pid] if pid else []):
        examination.take(snapshot)
    return examination.conclude()


def snapshots(settings: Settings, seconds: float = 0, focus: Collection[int] = ()) -> Iterator[Snapshot]:
    """At least two. A driver that is not there is not waited for."""
    logging.getLogger("gpuwatch").setLevel(logging.ERROR)  # the verdict says what the warnings would
    has_seen_gpus = False
    with closing(LiveBox(settings.host_name, focus)) as box:
        for number, snapshot in enumerate(paced(box, INTERVAL_S, max(seconds, INTERVAL_S))):
            yield without(os.getpid(), snapshot)
            has_seen_gpus |= bool(snapshot.gpus)
            if number and not has_seen_gpus and snapshot.driver.problem != "hung":
                return


def _process_of(pid: int) -> int:
    """htop lists threads as if they were processes."""
    with suppress(OSError):
        if match := re.search(rb"^Tgid:\s+([0-9]+)", Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE):
            return int(match[1])
    return pid
