"""Plays recorded utilization as training jobs on default settings: python -m tests.bench.traces FILE.csv.gz ...

Columns: seconds, gpu, utilization_percent, memory_used_mib, memory_total_mib, power_watts, power_limit_watts.
Each value holds until the next. A trace has no processes, so it is played as one that keeps a core busy.
"""

import csv
import gzip
import sys
from collections import Counter
from pathlib import Path

from gpuwatch.config.settings import Settings
from gpuwatch.pipeline import Pipeline
from gpuwatch.sampling.snapshot import Context, Driver, Framework, Gpu, Health, Host, Load, Process, Snapshot
from gpuwatch.text import MIB

INTERVAL = Settings().interval
TORCH = Framework("PyTorch", "2.5.1+cu124", "cuda", "12.4")
PROCESSES = {2: Process(2, 0.0, 1, "python", 1000, "user1000", ("python", "train.py"), frameworks=(TORCH,))}


def snapshots(path):
    with gzip.open(path, "rt") as file:
        rows = [{name: float(text) if text else None for name, text in row.items()} for row in csv.DictReader(file)]
    gpus, time = {}, 0.0
    for row in sorted(rows, key=lambda row: row["seconds"]):
        while time < row["seconds"]:
            if gpus:
                host, driver = Host("trace", "boot"), Driver("550.90.07", "12.4")
                yield Snapshot(time, time, host, driver, tuple(gpus.values()), PROCESSES, {2: Load("R", 1.0)})
            time += INTERVAL
        gpus[row["gpu"]] = as_gpu(row)


def as_gpu(row):
    def scaled(name, factor):
        return None if row[name] is None else row[name] * factor

    busy, memory = scaled("utilization_percent", 0.01), scaled("memory_used_mib", MIB)
    return Gpu(
        f"GPU-{row['gpu']:g}",
        int(row["gpu"]),
        "recorded",
        utilization=busy,
        memory_traffic=0.0,  # not recorded; 0 is the reading most likely to raise a false stalled_job
        memory_used_bytes=memory,
        memory_total_bytes=scaled("memory_total_mib", MIB),
        power_watts=row["power_watts"],
        contexts=(Context(2, memory_bytes=memory, utilization=busy),),
        health=Health(power_limit_watts=row["power_limit_watts"]),
    )


def main(paths):
    hours, kinds = 0.0, Counter()
    for path in map(Path, paths):
        pipeline = Pipeline(Settings())
        for snapshot in snapshots(path):
            hours += INTERVAL / 3600
            for alert in pipeline.step(snapshot).changes.fired:
                kinds[alert.kind] += 1
                print(f"{path.name} at {snapshot.uptime / 60:.0f} min: {alert.kind}, {alert.severity}: {alert.summary}")
        assert not pipeline.rule_errors
    print(f"{len(paths)} traces, {hours:.1f} job-hours, {kinds.total() / hours:.3f} alerts a job-hour: {dict(kinds)}")


if __name__ == "__main__":
    main(sys.argv[1:])
