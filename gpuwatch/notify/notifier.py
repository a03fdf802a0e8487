"""The daemon's way in: keeps a courier for each destination in the settings, and gives them each look's news."""

import time
from collections.abc import Iterable, Iterator

from prometheus_client import Metric
from pydantic import SecretStr

from gpuwatch.alerts.alert import Alert
from gpuwatch.config.settings import Settings
from gpuwatch.notify.alertmanager import Alertmanager
from gpuwatch.notify.courier import Courier
from gpuwatch.notify.destination import Destination
from gpuwatch.notify.dry_run import DryRun
from gpuwatch.notify.outbox import Outbox, stored_outboxes
from gpuwatch.notify.policy import Look
from gpuwatch.notify.slack import Slack
from gpuwatch.notify.webhook import Webhook
from gpuwatch.web.board import Board
from gpuwatch.web.metrics import family

LAST_SEND_S = 1.0  # at a stop, how long a send may still take; one that takes longer is repeated at the next start


def destinations(settings: Settings) -> list[Destination]:
    """Those that have a URL, once secrets have been read."""
    urls = (
        (Slack, settings.slack.webhook_url),
        (Webhook, settings.webhook.url),
        (Alertmanager, settings.alertmanager.url),
    )
    return [kind(url, settings) for kind, url in urls if url]


class Notifier:
    """Its owner calls it from one thread at a time. No thread runs before `start`."""

    def __init__(self, board: Board) -> None:
        self._board, self._is_running = board, False
        self.couriers: dict[str, Courier] = {}  # replaced, never changed: the metrics read it from another thread
        self.configure(board.settings)
        board.health_metrics.append(self._health)
        board.troubles.append(self._troubles)

    def configure(self, settings: Settings) -> None:
        wanted = destinations(settings)
        if settings.notify.dry_run:
            wanted = [DryRun(destination) for destination in wanted or [Slack(SecretStr(""), settings)]]
        before, self.couriers = self.couriers, {one.name: self._courier_for(one) for one in wanted}
        for name in stored_outboxes(self._board.store) - self.couriers.keys():
            if name in before:
                before[name].stop()
            (before[name].outbox if name in before else self._open_outbox(name)).discard()
        if self._is_running:
            self.start()

    def start(self) -> None:
        self._is_running = True
        for courier in self.couriers.values():
            courier.start()

    def stop(self) -> None:
        deadline = time.monotonic() + LAST_SEND_S
        for courier in self.couriers.values():
            courier.stop()
        for courier in self.couriers.values():
            courier.join(deadline - time.monotonic())

    def news(self, alerts: Iterable[Alert], resolved: Iterable[Alert], wall: float) -> Look | None:
        """The look, if any destination should hear of it. Nothing is written."""
        if not self.couriers:
            return None
        firing = self._board.silences.apply((alert for alert in alerts if alert.state == "firing"), wall)
        look = Look({alert.id: alert for alert in firing}, {alert.id: alert for alert in resolved}, wall)
        answers = [courier.outbox.has_news(courier.destination.policy, look) for courier in self.couriers.values()]
        return look if any(answers) else None

    def enqueue(self, look: Look) -> None:
        """Call it in the transaction that saves the alerts, and `wake` after that."""
        for courier in self.couriers.values():
            courier.outbox.enqueue(courier.destination.policy, look)

    def wake(self) -> None:
        for courier in self.couriers.values():
            courier.wake()

    def _courier_for(self, destination: Destination) -> Courier:
        if courier := self.couriers.get(destination.name):
            courier.redirect(destination)
            return courier
        return Courier(destination, self._open_outbox(destination.name), self._is_silenced, self._board.wall)

    def _open_outbox(self, name: str) -> Outbox:
        return Outbox(name, self._board.store, self._board.clock)

    def _is_silenced(self, alert: Alert) -> bool:
        return self._board.silences.apply([alert], self._board.wall())[0].silenced

    def _troubles(self) -> Iterator[str]:
        for name, courier in self.couriers.items():
            if courier.complaint:
                yield f"The last message to {name} was not delivered: {courier.complaint}."

    def _health(self) -> Iterator[Metric]:
        couriers = [({"destination": name}, courier) for name, courier in self.couriers.items()]
        attempts = ((labels, courier.attempts) for labels, courier in couriers)
        yield family("notification_attempts_total", "Tries to deliver a message.", attempts)
        failures = ((labels, courier.failures) for labels, courier in couriers)
        yield family("notification_failures_total", "Tries that failed or were refused.", failures)
        waiting = ((labels, len(courier.outbox)) for labels, courier in couriers)
        yield family("outbox_messages", "Messages that wait, before any are grouped.", waiting)
        ages = ((labels, round(one.outbox.overdue_by(one.destination.policy), 3)) for labels, one in couriers)
        yield family("outbox_oldest_age_seconds", "How long the oldest message has waited since it was due.", ages)
        dropped = (
            (labels | {"reason": reason}, count)
            for labels, courier in couriers
            for reason, count in courier.outbox.dropped.items()
        )
        yield family("outbox_dropped_total", "Messages given up: refused, over the cap, or a day old.", dropped)
