"""From a snapshot to alerts. No I/O and no clock: the daemon, the commands, replay and the tests all run this."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from gpuwatch.alerts import lifecycle
from gpuwatch.alerts.alert import Alert
from gpuwatch.alerts.ledger import Ledger, Line, Seconds
from gpuwatch.alerts.lifecycle import Changes, Episode
from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box
from gpuwatch.jobs.tracker import Past, Tracker
from gpuwatch.kinds import SEVERITIES, Kind
from gpuwatch.rules import runner
from gpuwatch.rules.finding import Finding, Verdict
from gpuwatch.sampling.snapshot import Snapshot


@dataclass(slots=True)
class Memory:
    """All that a restart must not lose. The store keeps it by field name."""

    past: Past = field(default_factory=Past)
    episodes: dict[str, Episode] = field(default_factory=dict)
    charged_until: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Step:
    """What one look came to."""

    box: Box
    verdicts: list[Verdict]
    alerts: list[Alert]  # pending and firing, the most urgent first
    changes: Changes
    seconds: dict[Line, Seconds]


class Pipeline:
    def __init__(self, settings: Settings, memory: Memory | None = None, focus: Collection[int] = ()) -> None:
        self.memory = memory or Memory()
        self.ledger = Ledger(self.memory.charged_until)
        self.rule_errors: Counter[Kind] = Counter()
        self._focus = focus
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        self._tracker = Tracker(settings, self.memory.past, self._focus)

    def step(self, snapshot: Snapshot) -> Step:
        memory, ended = self.memory, []
        if snapshot.host.boot_id != memory.past.boot_id:
            ended = lifecycle.end_all(memory.episodes, snapshot.wall)
            memory.past = Past(snapshot.host.boot_id)
            memory.charged_until.clear()
            self.configure(self._settings)
        box = self._tracker.update(snapshot)
        verdicts = runner.judge(box, self._settings, self.rule_errors)
        changes = lifecycle.advance(memory.episodes, verdicts, box, self._settings.rules)
        changes.resolved += ended
        seconds = self.ledger.book(box, (verdict for verdict in verdicts if isinstance(verdict, Finding)), changes)
        return Step(
            box, verdicts, sorted(lifecycle.shown_alerts(memory.episodes.values()), key=_urgency), changes, seconds
        )


def _urgency(alert: Alert) -> tuple[object, ...]:
    return alert.state != "firing", -SEVERITIES.index(alert.severity), alert.started_at, -len(alert.gpus), alert.id
