"""Silences stop messages about the alerts that they match. The alerts themselves stay visible."""

import secrets
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import TypeAdapter

from gpuwatch.alerts.alert import Alert
from gpuwatch.alerts.filters import AlertFilter
from gpuwatch.alerts.store.store import Store
from gpuwatch.errors import UserError
from gpuwatch.kinds import Kind

MAX_SILENCES, MAX_SILENCES_PER_USER = 1000, 50
_COLLECTION = "silences"


@dataclass(frozen=True, slots=True)
class Silence:
    """Matches the alerts that agree with each of `job`, `user`, `gpu` and `kind` that is set."""

    created_at: datetime
    ends_at: datetime
    comment: str
    author: str
    job: str | None = None
    user: str | None = None
    gpu: int | None = None
    kind: Kind | None = None
    owner_uid: int | None = None  # set for an ordinary user's silence, which reaches only their own jobs
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def matchers(self) -> str:
        given = {"job": self.job, "user": self.user, "GPU": self.gpu, "kind": self.kind}
        return ", ".join(f"{name} {value}" for name, value in given.items() if value is not None)

    def matches(self, alert: Alert) -> bool:
        is_in_reach = self.owner_uid is None or (alert.job is not None and alert.job.uid == self.owner_uid)
        return is_in_reach and AlertFilter(kind=self.kind, user=self.user, job_id=self.job, gpu=self.gpu).matches(alert)


_SILENCE = TypeAdapter(Silence)


class Silences:
    """Safe from any thread: the dictionary is replaced, never changed."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._silences = store.load(_COLLECTION, _SILENCE)

    def active(self, now: float) -> list[Silence]:
        return [silence for silence in self._silences.values() if silence.ends_at.timestamp() > now]

    def apply(self, alerts: Iterable[Alert], now: float) -> list[Alert]:
        active = self.active(now)
        return [replace(alert, silenced=True) if any(s.matches(alert) for s in active) else alert for alert in alerts]

    def add(self, silence: Silence) -> None:
        with self._lock, self._store.transaction():
            active = self.active(silence.created_at.timestamp())
            own = [other for other in active if other.owner_uid == silence.owner_uid]
            if len(own) >= (MAX_SILENCES if silence.owner_uid is None else MAX_SILENCES_PER_USER):
                raise UserError(f"you already have {len(own)} silences, the most allowed; remove one first")
            for ended in self._silences.keys() - {other.id for other in active}:
                self._store.delete(_COLLECTION, ended)
            self._store.put(_COLLECTION, silence.id, silence, _SILENCE)
            self._silences = {one.id: one for one in (*active, silence)}

    def remove(self, silence_id: str) -> None:
        with self._lock:
            self._store.delete(_COLLECTION, silence_id)
            self._silences = {key: silence for key, silence in self._silences.items() if key != silence_id}
