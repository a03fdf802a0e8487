"""Carries one outbox to its destination, in a thread of its own, and tries again after a failure."""

import logging
import random
import threading
from collections.abc import Callable, Sequence

from gpuwatch.alerts.alert import Alert
from gpuwatch.notify.destination import Destination, Outcome
from gpuwatch.notify.notice import Notice
from gpuwatch.notify.outbox import Outbox

log = logging.getLogger(__name__)

FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 60.0
JITTER = 0.25  # so that the hosts of a fleet, turned away together, don't come back together


def backoff(failures: int) -> float:
    return min(FIRST_RETRY_S * 2.0 ** min(failures - 1, 30), LONGEST_RETRY_S) * random.uniform(1, 1 + JITTER)


class Courier:
    def __init__(
        self, destination: Destination, outbox: Outbox, is_silenced: Callable[[Alert], bool], wall: Callable[[], float]
    ) -> None:
        self.outbox, self._is_silenced, self._wall = outbox, is_silenced, wall
        self.attempts = self.failures = 0
        self._failures_in_a_row, self._resting_until, self.complaint = 0, float("-inf"), ""
        self._woken, self._is_stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name=destination.name, daemon=True)
        self.destination = destination
        outbox.direct_to(destination.address)

    def redirect(self, destination: Destination) -> None:
        if destination.address != self.destination.address:
            self._failures_in_a_row, self._resting_until, self.complaint = 0, float("-inf"), ""
        self.destination = destination
        self.outbox.direct_to(destination.address)
        self.wake()

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._is_stopping = True
        self.wake()

    def join(self, seconds: float) -> None:
        if self._thread.is_alive():
            self._thread.join(seconds)

    def step(self) -> float | None:
        """Sends at most one message. Returns the seconds until there is more to do, or `None` if nothing waits."""
        destination, outbox = self.destination, self.outbox
        if (rest := self._resting_until - outbox.now()) > 0:
            return rest
        if not (batch := outbox.next_batch(destination.policy, self._is_silenced)):
            return None
        if (wait := batch.due_at - outbox.now()) > 0:
            return wait
        outcome = self._send(destination, batch.notices)
        rest = destination.policy.spacing
        if outcome.result == "failed":
            self._failures_in_a_row += 1
            rest = max(backoff(self._failures_in_a_row), outcome.retry_after)
        else:
            self._failures_in_a_row = 0
            was_delivered = outcome.result == "delivered"
            outbox.settle(destination.policy, batch.notices, destination.address, was_delivered=was_delivered)
        if destination.address == self.destination.address:
            self._resting_until = outbox.now() + rest
        return 0.0

    def _run(self) -> None:
        while True:
            self._woken.clear()
            if self._is_stopping:
                return
            try:
                wait = self.step()
            except Exception:
                log.exception("the outbox of %s failed", self.destination.name)
                wait = LONGEST_RETRY_S
            self._woken.wait(wait)

    def _send(self, destination: Destination, notices: Sequence[Notice]) -> Outcome:
        self.attempts += 1
        try:
            outcome = destination.send(notices, self._wall())
        except Exception:  # one message must not block all that follow it
            log.exception("a message for %s could not be made", destination.name)
            outcome = Outcome("refused", "a fault in gpuwatch")
        self.failures += outcome.result != "delivered"
        self._log(destination.name, outcome)
        return outcome

    def _log(self, name: str, outcome: Outcome) -> None:
        """An outage takes a line when it begins or changes and a line when it ends, however long it lasts."""
        if outcome.result == "refused":
            log.error("%s refused a message, which is dropped: %s", name, outcome.detail)
        elif outcome.result == "failed" and outcome.detail != self.complaint:
            log.warning("cannot deliver to %s: %s; retrying", name, outcome.detail)
        elif outcome.result == "delivered" and self.complaint:
            log.info("%s takes messages again", name)
        self.complaint = "" if outcome.result == "delivered" else outcome.detail
