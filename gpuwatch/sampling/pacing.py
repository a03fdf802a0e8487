"""Samples a source at a steady pace, for the commands that watch a while."""

import time
from collections.abc import Iterator

from gpuwatch.sampling.snapshot import Snapshot, Source


def paced(source: Source, interval: float, seconds: float = float("inf")) -> Iterator[Snapshot]:
    """The first snapshot comes at once, and the last `seconds` after it."""
    yield source.sample()
    due = time.monotonic()
    end = due + seconds
    while due < end:
        due = min(max(due + interval, time.monotonic()), end)
        time.sleep(max(0.0, due - time.monotonic()))
        yield source.sample()
