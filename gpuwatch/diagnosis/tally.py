"""Adds up the use of each GPU over several looks."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuwatch.alerts.alert import GpuUse
from gpuwatch.jobs.holdings import Holding


@dataclass(slots=True)
class Mean:
    """Weighted by time. An unknown reading is left out, never counted as 0."""

    total: float = 0.0
    seconds: float = 0.0

    def add(self, value: float | None, seconds: float) -> None:
        if value is not None:
            self.total += value * seconds
            self.seconds += seconds

    @property
    def value(self) -> float | None:
        return self.total / self.seconds if self.seconds else None


class Tally:
    """The GPUs of one job, or of several jobs taken together."""

    def __init__(self) -> None:
        self._means: dict[str, Mean] = {}
        self._uses: dict[str, GpuUse] = {}

    def add(self, holdings: Iterable[Holding], seconds: float) -> None:
        by_gpu: dict[str, list[Holding]] = {}
        for holding in holdings:
            by_gpu.setdefault(holding.gpu.uuid, []).append(holding)
        for uuid, found in by_gpu.items():
            mean, before = self._means.setdefault(uuid, Mean()), self._uses.get(uuid)
            shares = [holding.utilization for holding in found if holding.utilization is not None]
            mean.add(min(sum(shares), 1.0) if shares else None, seconds)
            sizes = [holding.memory_bytes for holding in found if holding.memory_bytes is not None]
            peak = before.memory_bytes if before else None
            peak = max(sum(sizes), peak or 0) if sizes else peak
            is_allotted = any(holding.is_allotted for holding in found)
            self._uses[uuid] = GpuUse(found[0].gpu.index, uuid, mean.value, peak, is_allotted)

    @property
    def uses(self) -> tuple[GpuUse, ...]:
        """For each GPU, the mean utilization while it was held, and the most memory."""
        return tuple(sorted(self._uses.values(), key=lambda use: use.gpu))

    def seconds_on(self, uuid: str) -> float:
        return self._means[uuid].seconds
