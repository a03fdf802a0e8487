"""The /proc files that are read for every process. Raw reads: psutil takes several times as long over each."""

import os
from typing import NamedTuple

from gpuwatch.text import printable

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_KERNEL_THREAD = 0x00200000


class Stat(NamedTuple):
    comm: bytes
    state: str
    parent: int
    is_kernel_thread: bool
    cpu_seconds: float
    started: float
    virtual_bytes: int
    stack_address: bytes  # moves on exec; "0" without the right to see it

    @property
    def name(self) -> str:
        return printable(self.comm.decode(errors="replace"))


def parse_stat(data: bytes) -> Stat | None:
    head, _, rest = data.rpartition(b") ")  # the name may itself hold ") "
    fields = rest.split(b" ", 26)
    try:
        return Stat(
            head.partition(b"(")[2],
            chr(fields[0][0]),
            int(fields[1]),
            bool(int(fields[6]) & _KERNEL_THREAD),
            (int(fields[11]) + int(fields[12])) / TICKS_PER_SECOND,
            int(fields[19]) / TICKS_PER_SECOND,
            int(fields[20]),
            fields[25],
        )
    except (IndexError, ValueError, OverflowError):
        return None


class ProcFs:
    def __init__(self, root: str = "/proc") -> None:
        self.root = root

    def pids(self) -> set[int]:
        return set(map(int, filter(str.isdigit, os.listdir(self.root))))  # noqa: PTH208 - a Path each is slow

    def stat(self, pid: int) -> Stat | None:
        return parse_stat(self._read(pid, "stat"))

    def cgroup(self, pid: int) -> str:
        return self._read(pid, "cgroup").decode(errors="replace")

    def bytes_read(self, pid: int) -> int | None:
        """From storage. Reads served by the page cache don't count."""
        value = self._read(pid, "io").partition(b"\nread_bytes: ")[2].partition(b"\n")[0]
        return int(value) if value.isdigit() else None

    def _read(self, pid: int, name: str) -> bytes:
        try:
            descriptor = os.open(f"{self.root}/{pid}/{name}", os.O_RDONLY)
            try:
                return os.read(descriptor, 8192)
            finally:
                os.close(descriptor)
        except OSError:
            return b""
