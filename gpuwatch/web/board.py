"""Where the sampling thread publishes, and where every reply comes from."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import Metric

from gpuwatch.alerts.alert import Alert
from gpuwatch.alerts.silences import Silences
from gpuwatch.alerts.store.store import Store
from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box
from gpuwatch.web.trends import Trends


@dataclass(frozen=True, slots=True)
class Published:
    box: Box
    at: float  # on the board's clock
    wasted_gpu_seconds: Mapping[tuple[str, str], float]  # by kind and user
    wasted_job_seconds: Mapping[tuple[str, str], float]
    xid_counts: Mapping[tuple[str, int], int]  # by UUID and code


class Board:
    """Each attribute is replaced whole, so readers need no lock."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        clock: Callable[[], float] = time.monotonic,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self.settings, self.store, self.clock, self.wall = settings, store, clock, wall
        self.silences = Silences(store)
        self.trends = Trends()
        self.live_alerts: Sequence[Alert] = ()
        self.health_metrics: list[Callable[[], Iterable[Metric]]] = []  # the daemon's parts add theirs
        self.troubles: list[Callable[[], Iterable[str]]] = []  # likewise, in words
        self._published: Published | None = None
        self._started_at = clock()

    @property
    def published(self) -> Published | None:
        return self._published

    @published.setter
    def published(self, look: Published) -> None:
        self.trends.record(look.at, look.box.snapshot.gpus)
        self._published = look

    @property
    def is_stale(self) -> bool:
        """Whether sampling has stopped. A hung driver delays a look or two, but doesn't stop it."""
        latest = self.published.at if self.published else self._started_at
        return self.clock() - latest > 3 * self.settings.interval + 15

    @property
    def box(self) -> Box | None:
        """Old readings are withdrawn rather than served as current."""
        published = self.published
        return published.box if published and not self.is_stale else None

    @property
    def alerts(self) -> list[Alert]:
        return self.silences.apply(self.live_alerts, self.wall())
