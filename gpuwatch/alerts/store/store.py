"""What is stored, and when. Changes wait in memory until a commit succeeds."""

import logging
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from gpuwatch.alerts.alert import Alert
from gpuwatch.alerts.filters import AlertFilter
from gpuwatch.alerts.ledger import Line, Seconds
from gpuwatch.alerts.store.database import FILE_NAME, Database, Statement, query, refuse_newer
from gpuwatch.errors import UserError

log = logging.getLogger(__name__)

MAX_PAST_ALERTS, MAX_USAGE_ROWS = 20_000, 500_000
MAX_UNSAVED_ALERTS, MAX_UNSAVED_USAGE_ROWS = 2_000, 20_000
HOUR = 3600

_USAGE = (
    "SELECT job_id, job_name, user, kind, cause, sum(held), sum(busy), sum(wasted), sum(wasted_job) "
    "FROM usage WHERE hour >= ? GROUP BY job_id, job_name, user, kind, cause"
)
_ADD_USAGE = (
    "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (hour, job_id, job_name, user, kind, cause) DO UPDATE SET held = held + excluded.held, "
    "busy = busy + excluded.busy, wasted = wasted + excluded.wasted, wasted_job = wasted_job + excluded.wasted_job"
)
_ALERT = TypeAdapter(Alert)

T = TypeVar("T")


class Store:
    """Safe from any thread. Live state is JSON documents in named collections; history is in tables."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.dropped: Counter[str] = Counter({"past_alerts": 0, "usage_rows": 0})  # to stay within a cap
        self._lock, self._depth = threading.RLock(), 0
        self._documents = {(row[0], row[1]): row[2] for row in database.read("SELECT * FROM documents")}
        self._changed: set[tuple[str, str]] = set()
        self._file_number = database.files_set_aside
        self._alerts: dict[int, Alert] = {}  # by position
        self._position = max((row[0] or 0 for row in database.read("SELECT max(position) FROM past_alerts")), default=0)
        self._usage: dict[tuple[int, Line], Seconds] = {}
        self._pruning: list[Statement] = []

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits all that is changed inside it together, when the outermost one ends. Don't wait inside it."""
        with self._lock:
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                self._commit()

    def load(self, collection: str, adapter: TypeAdapter[T]) -> dict[str, T]:
        with self._lock:
            bodies = {key: body for (name, key), body in self._documents.items() if name == collection}
        loaded = {}
        for key, body in bodies.items():
            try:
                loaded[key] = adapter.validate_json(body)
            except ValidationError:
                log.error("the stored %s %r cannot be understood, and is left out", collection, key)
        return loaded

    def put(self, collection: str, key: str, value: T, adapter: TypeAdapter[T]) -> None:
        body = adapter.dump_json(value).decode()
        with self.transaction():
            self._documents[collection, key] = body
            self._changed.add((collection, key))

    def delete(self, collection: str, key: str) -> None:
        with self.transaction():
            if self._documents.pop((collection, key), None) is not None:
                self._changed.add((collection, key))

    def archive(self, alert: Alert) -> None:
        with self.transaction():
            resolved_at = alert.resolved_at or alert.started_at
            self._position = max(self._position + 1, int(resolved_at.timestamp() * 1000))
            self._alerts[self._position] = alert
            if len(self._alerts) > MAX_UNSAVED_ALERTS:
                del self._alerts[next(iter(self._alerts))]
                self.dropped["past_alerts"] += 1

    def past_alerts(self, wanted: AlertFilter, limit: int, before: int | None = None) -> list[tuple[int, Alert]]:
        """Newest first, each with its position. `before` is a position too."""
        before = 2**62 if before is None else before
        with self._lock:
            found = {at: alert for at, alert in self._alerts.items() if at < before and wanted.matches(alert)}
        condition, parameters = wanted.as_sql()
        sql = (
            f"SELECT position, body FROM past_alerts WHERE position < ? AND {condition} ORDER BY position DESC LIMIT ?"
        )
        found |= {at: _ALERT.validate_json(body) for at, body in self.database.read(sql, [before, *parameters, limit])}
        return sorted(found.items(), reverse=True)[:limit]

    def add_usage(self, wall: float, lines: Mapping[Line, Seconds]) -> None:
        """Saved with the next commit."""
        hour = int(wall // HOUR) * HOUR
        with self._lock:
            for line, seconds in lines.items():
                if (hour, line) in self._usage or len(self._usage) < MAX_UNSAVED_USAGE_ROWS:
                    self._usage.setdefault((hour, line), Seconds()).add(seconds)
                else:
                    self.dropped["usage_rows"] += 1

    def usage(self, since_hour: float) -> list[tuple[Line, Seconds]]:
        with self._lock:
            self._commit()  # so that only a store that can't be written leaves anything unsaved
            unsaved = [(line, replace(seconds)) for (hour, line), seconds in self._usage.items() if hour >= since_hour]
        return [*_lines(self.database.read(_USAGE, [since_hour])), *unsaved]

    def prune(self, older_than: float) -> None:
        """Drops history from before that time, and the oldest beyond the caps."""
        pruning: list[Statement] = [
            ("DELETE FROM past_alerts WHERE resolved_at < ?", [older_than]),
            ("DELETE FROM usage WHERE hour < ?", [older_than - HOUR]),
        ]
        caps = (
            ("past_alerts", "past_alerts", "position", MAX_PAST_ALERTS),
            ("usage_rows", "usage", "hour", MAX_USAGE_ROWS),
        )
        for name, table, order, cap in caps:
            for (newest,) in self.database.read(f"SELECT {order} FROM {table} ORDER BY 1 DESC LIMIT 1 OFFSET {cap}"):
                pruning.append((f"DELETE FROM {table} WHERE {order} <= ?", [newest]))
                counts = self.database.read(f"SELECT count(*) FROM {table} WHERE {order} <= ?", [newest])
                self.dropped[name] += sum(count for (count,) in counts)
        with self.transaction():
            self._pruning = pruning

    def close(self) -> None:
        with self._lock:
            self.database.retry_now()
            self._commit()
            if self.database.problem:
                log.error("the store still cannot be written, so what has changed since it failed is lost")
            self.database.close()

    def _commit(self) -> None:
        if not self._depth and self.database.write(self._statements):
            self._changed, self._alerts, self._usage, self._pruning = set(), {}, {}, []
            self._file_number = self.database.files_set_aside

    def _statements(self) -> Iterator[Statement]:
        is_new_file = self._file_number != self.database.files_set_aside
        for key in self._documents if is_new_file else self._changed:
            if key in self._documents:
                yield "INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", [*key, self._documents[key]]
            else:
                yield "DELETE FROM documents WHERE collection = ? AND key = ?", key
        for position, alert in self._alerts.items():
            yield "INSERT OR REPLACE INTO past_alerts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", [position, *_row(alert)]
        for (hour, line), seconds in self._usage.items():
            yield _ADD_USAGE, [hour, *line, seconds.held, seconds.busy, seconds.wasted, seconds.wasted_job]
        yield from self._pruning


def _row(alert: Alert) -> list[object]:
    resolved_at, job = (alert.resolved_at or alert.started_at).timestamp(), alert.job
    gpus, body = f",{','.join(map(str, alert.gpus))},", _ALERT.dump_json(alert).decode()
    return [
        alert.id,
        resolved_at,
        alert.kind,
        alert.severity,
        job and job.user,
        job and job.id,
        gpus,
        alert.silenced,
        body,
    ]


def read_usage(folder: Path, since_hour: float) -> list[tuple[Line, Seconds]]:
    """For a command that finds no daemon. It changes nothing."""
    path = folder / FILE_NAME
    refuse_newer(path)
    if not path.exists():
        raise UserError(f"no daemon answers, and {folder} has no store; name the state folder with --state-dir")
    try:
        return _lines(query(path, _USAGE, [since_hour]))
    except sqlite3.Error as error:
        raise UserError(f"the store {path} cannot be read: {error}. The daemon sets a corrupt one aside.") from None


def _lines(rows: list[Any]) -> list[tuple[Line, Seconds]]:
    return [(Line(*row[:5]), Seconds(*row[5:])) for row in rows]
