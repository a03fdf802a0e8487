"""Measures what a Prometheus exporter costs the box it watches. Prints one JSON object."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import time
from pathlib import Path

from launch import running_box

SCRAPE_EVERY_S = 15
WARM_UP_S = 10


def children(pid: int) -> list[int]:
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]


def family(pid: int) -> list[int]:
    return [pid, *(member for child in children(pid) for member in family(child))]


def cpu_seconds(pids: list[int]) -> float:
    """Each process's CPU clock, which counts nanoseconds, plus the ticks of children it has reaped."""
    own = sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split() for pid in pids)
    return own + sum(int(ticks) for stat in stats for ticks in stat[13:15]) / os.sysconf("SC_CLK_TCK")


def memory_mib(pids: list[int]) -> float:
    """Proportional set size: a page shared by two of the processes counts once."""
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def main(args: argparse.Namespace) -> int:
    with running_box(args.case, args.command, quiet=True) as box:
        box.wait_for("/metrics", 120)
        time.sleep(WARM_UP_S)
        [init] = children(box.process.pid)
        [exporter] = [pid for pid in children(init) if not Path(f"/proc/{pid}/exe").readlink().is_relative_to("/srv")]
        cpu, calls, start = cpu_seconds(family(exporter)), box.nvml_calls(), time.monotonic()
        while (left := start + args.seconds - time.monotonic()) > 0:
            box.get("/metrics")
            time.sleep(min(SCRAPE_EVERY_S, left))
        seconds = time.monotonic() - start
        figures = {
            "cpu_percent_of_core": round((cpu_seconds(family(exporter)) - cpu) / seconds * 100, 2),
            "nvml_calls_per_second": round((box.nvml_calls() - calls) / seconds, 1),
            "memory_mib": round(memory_mib(family(exporter)), 1),
        }
        scrapes = []
        for _ in range(20):
            time.sleep(0.13)
            start = time.perf_counter()
            page = box.get("/metrics")
            scrapes.append(time.perf_counter() - start)
        figures["scrape_median_ms"] = round(statistics.median(scrapes) * 1000, 1)
        figures["series"] = sum(not line.startswith(b"#") for line in page.splitlines())
    print(json.dumps(figures))
    return 0
