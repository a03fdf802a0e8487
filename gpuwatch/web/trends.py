"""Each GPU's utilization over the last half hour, for the page's sparklines. Kept in memory only."""

from collections import deque
from collections.abc import Iterable

from gpuwatch.sampling.snapshot import Gpu

STEP_S = 15  # longer than the longest interval, so that a step without a reading is a real gap
STEPS = 120

_Totals = dict[str, tuple[float, int]]  # by UUID: the sum of a step's readings, and their count


class Trends:
    """One thread records and others read. Neither locks: a reader copies, and each copy is atomic."""

    def __init__(self) -> None:
        self._steps: deque[tuple[int, _Totals]] = deque(maxlen=STEPS)

    def record(self, at: float, gpus: Iterable[Gpu]) -> None:
        step = int(at // STEP_S)
        if not self._steps or self._steps[-1][0] != step:
            self._steps.append((step, {}))
        totals = self._steps[-1][1]
        for gpu in gpus:
            if gpu.utilization is not None:
                total, count = totals.get(gpu.uuid, (0.0, 0))
                totals[gpu.uuid] = total + gpu.utilization, count + 1

    def means(self, now: float) -> dict[str, list[float | None]]:
        """By UUID, `STEPS` means, the oldest first. A step without a reading is None."""
        steps, last = self._steps.copy(), int(now // STEP_S)
        if steps and steps[-1][0] == last - 1:
            last -= 1  # this step's first look is still to come, which is no gap
        series: dict[str, list[float | None]] = {}
        for step, totals in steps:
            if 0 <= last - step < STEPS:
                for uuid, (total, count) in totals.copy().items():
                    if uuid not in series:
                        series[uuid] = [None] * STEPS
                    series[uuid][step - last - 1] = round(total / count, 4)
        return series
