"""A box that exists only as a description: every reading is a function of time. For the demo and the tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuwatch.sampling.snapshot import Context, ContextKind, Driver, Gpu, Health, Host, Load, Process, Snapshot
from gpuwatch.text import MIB

UPTIME_AT_START = 10_000_000.0
DRIVER_BUFFER_S = 12.0


class Series:
    """A constant, or `(seconds, value)` steps that repeat."""

    def __init__(self, steps: float | Sequence[tuple[float, float]]) -> None:
        self._steps = [(1.0, steps)] if isinstance(steps, int | float) else list(steps)
        self._cycle = sum(seconds for seconds, _ in self._steps)

    def at(self, time: float) -> float:
        time = max(time, 0) % self._cycle
        for seconds, value in self._steps:
            if time < seconds:
                return value
            time -= seconds
        return self._steps[-1][1]

    def mean(self, start: float, end: float) -> float:
        if len(self._steps) == 1 or end <= max(start, 0):
            return self.at(end)
        start = max(start, 0)
        return round((self._area(end) - self._area(start)) / (end - start), 6)

    def _area(self, until: float) -> float:
        cycles, rest = divmod(until, self._cycle)
        area = 0.0
        for seconds, value in self._steps:
            area += value * (cycles * seconds + min(seconds, max(rest, 0)))
            rest -= seconds
        return area


ZERO = Series(0)


@dataclass(frozen=True)
class Card:
    name: str
    memory_mib: int
    power_limit_watts: float = 400
    idle_watts: float = 60
    unowned_mib: int = 0
    watts: Series | None = None  # these two follow utilization unless given
    memory_traffic_percent: Series | None = None
    xids_at_start: tuple[int, ...] = ()


@dataclass(frozen=True)
class Use:
    """A process's context on a card."""

    index: int
    memory_mib: Series
    percent: Series = ZERO
    kind: ContextKind = "compute"
    video: bool = False


@dataclass(frozen=True)
class Actor:
    process: Process
    cpu_cores: Series = ZERO
    uses: Sequence[Use] = ()
    state: str = "S"
    read_mib_per_second: Series = ZERO
    starts: float = 0.0
    ends: float = float("inf")


@dataclass
class SimulatedBox:
    cards: Sequence[Card]
    actors: Sequence[Actor]
    host: Host
    driver: Driver = Driver("550.90.07", "12.4")  # noqa: RUF009 - frozen

    def snapshot(self, time: float, span: float, wall: float) -> Snapshot:
        """The box `time` seconds after its start, as a look that covers the last `span` seconds finds it."""
        start = time - min(span, DRIVER_BUFFER_S)
        alive = {actor.process.pid: actor for actor in self.actors if actor.starts <= time < actor.ends}
        contexts: list[list[Context]] = [[] for _ in self.cards]
        for pid, actor in alive.items():
            for use in actor.uses:
                memory, share = int(use.memory_mib.at(time) * MIB), use.percent.mean(start, time) / 100
                contexts[use.index].append(Context(pid, use.kind, memory, share, use.video))
        return Snapshot(
            uptime=UPTIME_AT_START + time,
            wall=wall,
            host=self.host,
            driver=self.driver,
            gpus=tuple(self._gpu(index, tuple(found), start, time) for index, found in enumerate(contexts)),
            processes={
                pid: actor.process
                if actor.process.parent in (0, 1) or actor.process.parent in alive
                else replace(actor.process, parent=1)
                for pid, actor in alive.items()
            },
            loads={
                pid: Load(actor.state, actor.cpu_cores.mean(start, time), actor.read_mib_per_second.at(time) * MIB)
                for pid, actor in alive.items()
            },
        )

    def _gpu(self, index: int, contexts: tuple[Context, ...], start: float, time: float) -> Gpu:
        card = self.cards[index]
        busy = min(1.0, sum(context.utilization or 0 for context in contexts))
        watts = card.idle_watts + 0.9 * busy * (card.power_limit_watts - card.idle_watts)
        traffic = card.memory_traffic_percent
        return Gpu(
            uuid=f"GPU-{index:02x}00beef-0000-4000-8000-000000000000",
            index=index,
            name=card.name,
            minor=index,
            utilization=busy,
            memory_traffic=traffic.mean(start, time) / 100 if traffic else busy / 2,
            memory_used_bytes=card.unowned_mib * MIB + sum(context.memory_bytes or 0 for context in contexts),
            memory_total_bytes=card.memory_mib * MIB,
            power_watts=round(card.watts.at(time) if card.watts else watts, 1),
            contexts=contexts,
            xids=card.xids_at_start if start < 0 else (),
            health=Health(
                temperature_celsius=round(32 + 40 * busy),
                sm_clock_hertz=(1410 if busy else 345) * 10**6,
                memory_clock_hertz=1215 * 10**6,
                clock_limits=() if busy else ("idle",),
                power_limit_watts=card.power_limit_watts,
                energy_joules=round(card.idle_watts * (1000 + time)),
                uncorrected_ecc_errors=0,
                row_remap_failed=False,
            ),
        )
