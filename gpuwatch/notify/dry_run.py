"""Stands in for a destination, and logs what it would have been sent."""

import logging
from collections.abc import Sequence

from gpuwatch.notify.destination import Destination, Outcome
from gpuwatch.notify.notice import Notice

log = logging.getLogger(__name__)


class DryRun:
    address = "dry run"

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self.name, self.policy = destination.name, destination.policy

    def preview(self, notices: Sequence[Notice], wall: float) -> str:
        return self._destination.preview(notices, wall)

    def send(self, notices: Sequence[Notice], wall: float) -> Outcome:
        if message := self.preview(notices, wall):
            log.info("dry run; %s would get:\n%s", self.name, message)
        return Outcome("delivered", "logged")
