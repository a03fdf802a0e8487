"""The real box."""

import os
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from gpuwatch.sampling.gpu_reader import GpuReader
from gpuwatch.sampling.process_reader import ProcessReader
from gpuwatch.sampling.procfs import ProcFs
from gpuwatch.sampling.snapshot import Host, Snapshot
from gpuwatch.text import printable

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's fixed inode number for it


class LiveBox:
    def __init__(self, host_name: str | None = None, focus: Collection[int] = ()) -> None:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.host = Host(host_name or printable(socket.gethostname()), boot_id, blind_spot=find_blind_spot())
        self._gpus = GpuReader()
        self._processes = ProcessReader(ProcFs(), focus)

    def sample(self) -> Snapshot:
        """Call it from one thread that outlives the box: the NVML reader ends with the thread that started it."""
        driver, gpus = self._gpus.read()
        gpu_pids = {context.pid for gpu in gpus for context in gpu.contexts if context.kind != "graphics"}
        now, wall = time.clock_gettime(time.CLOCK_BOOTTIME), time.time()
        processes, loads = self._processes.read(now, gpu_pids)
        return Snapshot(now, wall, self.host, driver, gpus, processes, loads, self._processes.settling)

    def close(self) -> None:
        self._gpus.close()
        self._processes.close()


def find_blind_spot() -> Literal["pid_namespace", "hidepid"] | None:
    """Why processes on this machine may be missing from /proc, if they may."""
    with suppress(OSError):
        if Path("/proc/self/ns/pid").stat().st_ino == _HOST_PID_NAMESPACE:
            return None if os.access("/proc/1/stat", os.R_OK) else "hidepid"
    try:
        # A system container with an init of its own is the whole world to the jobs inside it.
        return None if psutil.Process(1).name() in ("systemd", "init") else "pid_namespace"
    except psutil.Error:
        return "hidepid"
