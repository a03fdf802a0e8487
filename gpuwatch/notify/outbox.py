"""What one destination has been told, and what still waits for it, kept in the store."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from pydantic import TypeAdapter

from gpuwatch.alerts.alert import Alert
from gpuwatch.alerts.store.store import Store
from gpuwatch.notify import batching
from gpuwatch.notify.batching import Batch, Pace
from gpuwatch.notify.labels import identity
from gpuwatch.notify.notice import Event, Notice
from gpuwatch.notify.policy import Decision, Look, Policy, Told, decide
from gpuwatch.text import counted

log = logging.getLogger(__name__)

MAX_NOTICES = 1000
MAX_AGE_S = 86400.0

Loss = Literal["refused", "overflow", "expired"]


@dataclass(frozen=True, slots=True)
class Route:
    """The store keeps this by field name."""

    address: str = ""  # a digest, never the URL
    clock_offset: float = 0.0
    paces: dict[str, Pace] = field(default_factory=dict)


_ROUTES = "routes"
_ROUTE, _NOTICE, _TOLD = TypeAdapter(Route), TypeAdapter(Notice), TypeAdapter(Told)


def stored_outboxes(store: Store) -> set[str]:
    return set(store.load(_ROUTES, _ROUTE))


class Outbox:
    """Safe from any thread. Its times come from a monotonic clock, so a step of the wall clock changes nothing."""

    def __init__(self, name: str, store: Store, clock: Callable[[], float]) -> None:
        self.dropped = Counter[str](dict.fromkeys(get_args(Loss), 0))
        self._name, self._store, self._clock = name, store, clock
        self._lock = threading.Lock()
        self._queue_collection, self._told_collection = f"outbox/{name}", f"told/{name}"
        stored = store.load(self._queue_collection, _NOTICE).values()
        self._queue = {notice.number: notice for notice in sorted(stored, key=lambda notice: notice.number)}
        self._last_number = max(self._queue, default=0)
        self._told = store.load(self._told_collection, _TOLD)
        self._firing: Mapping[str, Alert] = {}
        self._route = store.load(_ROUTES, _ROUTE).get(name, Route())
        self._resume_clock()

    def __len__(self) -> int:
        return len(self._queue)

    def now(self) -> float:
        return self._clock() + self._route.clock_offset

    def overdue_by(self, policy: Policy) -> float:
        """For how long the next message has been due. One that is held back on purpose is not late."""
        with self._lock:
            batch = batching.next_batch(policy, list(self._queue.values()), self._route.paces)
        return max(0.0, self.now() - batch.due_at) if batch else 0.0

    def direct_to(self, address: str) -> None:
        """A new address has heard nothing, so all that fires is announced there."""
        with self._changing():
            if address != self._route.address:
                unannounced = {notice.alert.id for notice in self._queue.values() if notice.event == "firing"}
                self._forget({*self._told, *self._queued_ids()} - unannounced)
                self._set_route(replace(self._route, address=address, paces={}))

    def discard(self) -> None:
        with self._changing():
            if self._queue:
                log.warning("%s is no longer set; dropped %s for it", self._name, counted(len(self), "message"))
            self._forget({*self._told, *self._queued_ids()})
            self._route = Route()
            self._store.delete(_ROUTES, self._name)

    def has_news(self, policy: Policy, look: Look) -> bool:
        """Writes nothing, so it can be asked at every look."""
        with self._lock:
            self._firing = look.firing
            return any(self._decide(policy, look))

    def enqueue(self, policy: Policy, look: Look) -> None:
        with self._changing():
            for action, alert in list(self._decide(policy, look)):
                if action == "forget":
                    self._withdraw(alert)
                else:
                    self._add(action, alert.without_command())
            self._give_up(list(self._queue.values())[:-MAX_NOTICES], "overflow")

    def next_batch(self, policy: Policy, is_silenced: Callable[[Alert], bool]) -> Batch | None:
        """Its notices stay queued until they are settled. It holds none that has yet to be committed."""
        with self._changing():
            too_old = self.now() - MAX_AGE_S
            self._give_up([notice for notice in self._queue.values() if notice.queued_at < too_old], "expired")
            while batch := batching.next_batch(policy, list(self._queue.values()), self._route.paces):
                notices = [self._refreshed(notice) for notice in batch.notices]
                if not (silenced := [notice.alert for notice in notices if is_silenced(notice.alert)]):
                    return Batch(notices, batch.due_at)
                for alert in silenced:
                    self._withdraw(alert)
            return None

    def settle(self, policy: Policy, notices: Sequence[Notice], address: str, *, was_delivered: bool) -> None:
        with self._changing():
            if address != self._route.address:
                return  # it changed during the send
            if not was_delivered:
                self._give_up(notices, "refused")
                return
            now = self.now()
            self._remove(notices)
            for notice in notices:
                if told := self._told.get(notice.alert.id):
                    self._set_told(replace(told, at=now))
            if policy.for_people:
                self._set_route(replace(self._route, paces=batching.paced(self._route.paces, notices[0], now)))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        # The store first: a courier then waits until the look that is being recorded has been committed.
        with self._store.transaction(), self._lock:
            yield

    def _resume_clock(self) -> None:
        """The monotonic clock starts again at a reboot, and this one must not run backwards."""
        times = [notice.queued_at for notice in self._queue.values()] + [told.at for told in self._told.values()]
        times += [pace.until - pace.gap for pace in self._route.paces.values()]
        if times and (behind := max(times) - self.now()) > 0:
            self._set_route(replace(self._route, clock_offset=self._route.clock_offset + behind))

    def _decide(self, policy: Policy, look: Look) -> Iterator[Decision]:
        return decide(policy, self._told, self._queued_ids(), look, self.now())

    def _queued_ids(self) -> set[str]:
        return {notice.alert.id for notice in self._queue.values()}

    def _notices_of(self, alert: Alert) -> list[Notice]:
        return [notice for notice in self._queue.values() if notice.alert.id == alert.id]

    def _refreshed(self, notice: Notice) -> Notice:
        """A notice that has waited gets the latest figures."""
        latest = self._firing.get(notice.alert.id)
        if notice.event == "resolved" or latest is None or identity(latest) != identity(notice.alert):
            return notice
        return replace(notice, alert=latest.without_command())

    def _add(self, event: Event, alert: Alert) -> None:
        now, before = self.now(), self._told.get(alert.id)
        if event == "resolved":
            self._remove([notice for notice in self._notices_of(alert) if notice.event in ("reminder", "escalated")])
            self._delete_told(alert.id)
        elif before and event == "reminder":  # it keeps the highest severity that was announced
            self._set_told(replace(before, at=now, repeats=before.repeats + 1))
        else:
            self._set_told(Told(alert, now, before.repeats + 1 if before and before.is_lost else 0))
        self._last_number += 1
        self._queue[self._last_number] = notice = Notice(event, alert, self._last_number, now)
        self._store.put(self._queue_collection, str(notice.number), notice, _NOTICE)

    def _give_up(self, notices: Iterable[Notice], reason: Loss) -> None:
        count = 0
        for notice in (notice for notice in notices if notice.number in self._queue):
            count += 1
            self._remove([notice])
            if notice.event == "firing":
                self._drop_sequels(notice.alert)
        self.dropped[reason] += count
        if count and reason != "refused":  # the courier logs those, with the reply
            why = f"over {MAX_NOTICES} were waiting" if reason == "overflow" else "undelivered after a day"
            log.error("dropped %s for %s: %s", counted(count, "message"), self._name, why)

    def _drop_sequels(self, alert: Alert) -> None:
        """Whoever never heard that an alert fired need not hear that it ended."""
        for sequel in self._notices_of(alert):
            self._remove([sequel])
            if sequel.event == "resolved":
                return
        if told := self._told.get(alert.id):
            self._set_told(replace(told, is_lost=True))

    def _withdraw(self, alert: Alert) -> None:
        """Should the alert be announced after all, as when its silence ends, nothing holds that back."""
        self._forget({alert.id})
        if alert.state == "firing" and (key := batching.topic("firing", alert)) in self._route.paces:
            paces = {other: pace for other, pace in self._route.paces.items() if other != key}
            self._set_route(replace(self._route, paces=paces))

    def _forget(self, alert_ids: set[str]) -> None:
        self._remove([notice for notice in self._queue.values() if notice.alert.id in alert_ids])
        for alert_id in alert_ids:
            self._delete_told(alert_id)

    def _remove(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            self._queue.pop(notice.number, None)
            self._store.delete(self._queue_collection, str(notice.number))

    def _set_told(self, told: Told) -> None:
        self._told[told.alert.id] = told
        self._store.put(self._told_collection, told.alert.id, told, _TOLD)

    def _delete_told(self, alert_id: str) -> None:
        self._told.pop(alert_id, None)
        self._store.delete(self._told_collection, alert_id)

    def _set_route(self, route: Route) -> None:
        self._route = route
        self._store.put(_ROUTES, self._name, route, _ROUTE)
