"""Runs snapshots through the pipeline at full speed, and keeps the alerts' timeline."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from gpuwatch.alerts.alert import Alert, moment
from gpuwatch.config.settings import Settings
from gpuwatch.pipeline import Pipeline
from gpuwatch.sampling.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Event:
    """`seconds` counts from the first snapshot. A pending alert that never fires is `dropped`."""

    seconds: float
    at: datetime
    event: Literal["pending", "firing", "resolved", "dropped"]
    alert: Alert


@dataclass(slots=True)
class Timeline:
    snapshots: int = 0
    seconds: float = 0.0
    events: list[Event] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)  # pending or firing at the end


class Replay:
    def __init__(self, settings: Settings) -> None:
        self.timeline = Timeline()
        self._pipeline = Pipeline(settings)
        self._uptime: float | None = None

    def take(self, snapshot: Snapshot) -> None:
        timeline, step = self.timeline, self._pipeline.step(snapshot)
        timeline.snapshots += 1
        timeline.seconds += 0.0 if self._uptime is None else max(0.0, snapshot.uptime - self._uptime)
        self._uptime = snapshot.uptime
        seconds, at = round(timeline.seconds, 1), moment(snapshot.wall)
        before, after = ({alert.id: alert for alert in alerts} for alerts in (timeline.alerts, step.alerts))
        dropped = (alert for alert in before.values() if alert.state == "pending" and alert.id not in after)
        begun = (alert for alert in after.values() if alert.id not in before or before[alert.id].state != alert.state)
        timeline.events += [Event(seconds, at, "dropped", alert) for alert in dropped]
        timeline.events += [Event(seconds, at, alert.state, alert) for alert in (*step.changes.resolved, *begun)]
        timeline.alerts = step.alerts
