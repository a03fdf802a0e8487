"""Takes each snapshot through the pipeline, stores what came of it with its messages, and publishes it."""

import logging
import threading
from collections.abc import Iterator

from prometheus_client import Metric
from pydantic import TypeAdapter

from gpuwatch.alerts.alert import Alert
from gpuwatch.alerts.lifecycle import shown_alerts
from gpuwatch.config.settings import Settings
from gpuwatch.kinds import KINDS
from gpuwatch.notify.notifier import Notifier
from gpuwatch.pipeline import Memory, Pipeline, Step
from gpuwatch.sampling.snapshot import Snapshot
from gpuwatch.web.board import Board, Published
from gpuwatch.web.metrics import family

log = logging.getLogger(__name__)

SAVE_EVERY_S, SAVE_EVERY_WHILE_CALM_S = 10.0, 30.0
PRUNE_EVERY_S = 3600.0
_MEMORY = TypeAdapter(Memory)


class Monitor:
    def __init__(self, board: Board) -> None:
        self._board, self._store = board, board.store
        self._pipeline = Pipeline(board.settings, self._store.load("pipeline", _MEMORY).get("memory"))
        self.notifier = Notifier(board)
        self._lock = threading.Lock()  # a reload or a stop comes from another thread
        self._saved_at = self._pruned_at = float("-inf")
        self._wall_offset = board.wall() - board.clock()
        board.live_alerts = shown_alerts(self._pipeline.memory.episodes.values())
        board.health_metrics.append(self._health)
        board.troubles.append(self._troubles)

    def take(self, snapshot: Snapshot) -> Step:
        with self._lock:
            step = self._pipeline.step(snapshot)
            self._record(step)
            self._publish(step)
        return step

    def configure(self, settings: Settings) -> None:
        with self._lock:
            self._board.settings = settings
            self._pipeline.configure(settings)
            self.notifier.configure(settings)

    def close(self) -> None:
        with self._lock:
            self.notifier.stop()
            self._save()
            self._store.close()

    def _record(self, step: Step) -> None:
        changes, now, wall = step.changes, self._board.clock(), step.box.snapshot.wall
        resolved = self._board.silences.apply(changes.resolved, wall)
        for alert in (*changes.fired, *resolved):
            _log(alert)
        self._store.add_usage(wall, step.seconds)
        period = SAVE_EVERY_S if self._pipeline.memory.episodes else SAVE_EVERY_WHILE_CALM_S
        news = self.notifier.news(step.alerts, resolved, wall)
        if news or changes.shown or changes.fired or resolved or now - self._saved_at >= period:
            with self._store.transaction():
                for alert in resolved:
                    self._store.archive(alert)
                if news:
                    self.notifier.enqueue(news)
                self._save()
        if news:
            self.notifier.wake()
        if now - self._pruned_at >= PRUNE_EVERY_S:
            self._pruned_at = now
            # A wall clock that leaps ahead must not take the history with it.
            self._store.prune(min(wall, now + self._wall_offset) - self._board.settings.retention)

    def _save(self) -> None:
        self._saved_at = self._board.clock()
        self._store.put("pipeline", "memory", self._pipeline.memory, _MEMORY)

    def _publish(self, step: Step) -> None:
        counters, cards = self._pipeline.ledger.counters, step.box.cards
        self._board.live_alerts = step.alerts
        self._board.published = Published(
            step.box,
            self._board.clock(),
            wasted_gpu_seconds={key: seconds.wasted for key, seconds in counters.items()},
            wasted_job_seconds={key: seconds.wasted_job for key, seconds in counters.items()},
            xid_counts={(uuid, xid): sign.count for uuid, card in cards.items() for xid, sign in card.xids.items()},
        )

    def _troubles(self) -> Iterator[str]:
        if problem := self._store.database.problem:
            yield f"The store cannot be written ({problem}), so a restart would lose recent alerts and silences."

    def _health(self) -> Iterator[Metric]:
        errors, database = self._pipeline.rule_errors, self._store.database
        yield family("rule_errors_total", "Times that a rule failed.", (({"kind": k}, errors[k]) for k in KINDS))
        yield family("store_up", "0 while the store cannot be written, and state is in memory.", not database.problem)
        yield family("store_files_set_aside_total", "Corrupt store files set aside.", database.files_set_aside)
        dropped = (({"of": name}, count) for name, count in self._store.dropped.items())
        yield family("store_dropped_total", "History dropped before its time, to stay within a cap.", dropped)


def _log(alert: Alert) -> None:
    owner = f" ({alert.job.user}, job {alert.job.id})" if alert.job else ""
    if alert.state == "firing":
        level = logging.INFO if alert.severity == "info" else logging.WARNING
        log.log(level, "firing %s%s: %s. %s", alert.kind, owner, alert.summary, alert.cause.explanation)
    else:
        log.info("resolved %s%s: %s", alert.kind, owner, alert.resolution)
