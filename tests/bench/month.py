"""Thirty simulated days and 10,000 short jobs, with the store, outbox and /metrics: python -m tests.bench.month"""

import gc
import logging
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.board import StillDaemon
from tests.support.churn import ChurningBox

DAY = 86400


def live(folder, periods, seconds, retention):
    """Yields what the daemon holds at the end of each period."""
    daemon = StillDaemon(folder, ChurningBox(), retention=retention, notify={"dry_run": True})
    fired, itself = 0, psutil.Process()
    for _ in range(periods):
        for _ in range(seconds // 600):
            fired += sum(len(step.changes.fired) for step in daemon.run(600, 10))
            for courier in daemon.monitor.notifier.couriers.values():
                while (wait := courier.step()) is not None and wait <= 1:
                    daemon.time += wait
        series = sum(not line.startswith("#") for line in daemon.http.get("/metrics").text.splitlines())
        gc.collect()
        [(live_bytes,)] = daemon.board.store.database.read("SELECT sum(length(body)) FROM documents")
        yield {
            "alerts": fired,
            "objects": len(gc.get_objects()),
            "rss_mib": itself.memory_info().rss / 2**20,
            "descriptors": itself.num_fds(),
            "threads": itself.num_threads(),
            "series": series,
            "live_state_kib": live_bytes / 1024,
            "store_mib": sum(path.stat().st_size for path in folder.iterdir()) / 2**20,
        }


def growth(earlier, later, slack):
    """What has grown by more than its share of slack. The jobs that happen to be running move the counts a little."""
    return {
        name: (earlier[name], later[name]) for name, share in slack.items() if later[name] > (1 + share) * earlier[name]
    }


SLACK = {
    "objects": 0.01,
    "rss_mib": 0.03,
    "descriptors": 0,
    "threads": 0,
    "series": 0.1,
    "live_state_kib": 1,
    "store_mib": 0.05,
}


def main():
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        figures = []
        for day, row in enumerate(live(Path(folder), 30, DAY, "7d"), 1):
            figures.append(row)
            print(f"day {day:2}:", *(f"{name} {value:.6g}" for name, value in row.items()), sep="  ", flush=True)
    grown = growth(figures[9], figures[-1], SLACK)
    print(f"grew from day 10 to day 30: {grown or 'nothing'}")
    return int(bool(grown))


if __name__ == "__main__":
    sys.exit(main())
