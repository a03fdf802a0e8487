"""One piece of news about one alert. A message carries one or several."""

from dataclasses import dataclass
from typing import Literal

from gpuwatch.alerts.alert import Alert

Event = Literal["firing", "escalated", "reminder", "resolved", "test"]


@dataclass(frozen=True, slots=True)
class Notice:
    """The store keeps this by field name."""

    event: Event
    alert: Alert
    number: int = 0  # its place in the queue
    queued_at: float = 0.0
