"""Alertmanager's API v2."""

import json
from collections.abc import Sequence
from urllib.parse import urlsplit

from pydantic import SecretStr

from gpuwatch.alerts.alert import moment
from gpuwatch.config.settings import Settings
from gpuwatch.notify.destination import Outcome, address_of
from gpuwatch.notify.labels import annotations, labels, link, timestamp
from gpuwatch.notify.notice import Notice
from gpuwatch.notify.policy import Policy
from gpuwatch.notify.transport import post

ROUTE = "/api/v2/alerts"
RESEND_EVERY_S = 60.0
LAPSES_AFTER_S = 300.0  # outlasts a restart, but not a host that has died
BATCH_SIZE = 100


class Alertmanager:
    name = "alertmanager"

    def __init__(self, url: SecretStr, settings: Settings) -> None:
        parts = urlsplit(url.get_secret_value())
        self._url = SecretStr(parts._replace(path=parts.path.rstrip("/").removesuffix(ROUTE) + ROUTE).geturl())
        self._settings = settings
        self.address = address_of(self._url)
        self.policy = Policy(
            min_severity=settings.alertmanager.min_severity, resend_every=RESEND_EVERY_S, batch_size=BATCH_SIZE
        )

    def preview(self, notices: Sequence[Notice], wall: float) -> str:
        """Leaves out the re-sends, which would fill the log."""
        return "\n".join(json.dumps(self._entry(notice, wall)) for notice in notices if notice.event != "reminder")

    def send(self, notices: Sequence[Notice], wall: float) -> Outcome:
        body = [self._entry(notice, wall) for notice in notices]
        return post(self._url, body, timeout=self._settings.notify.timeout, wall=wall)

    def _entry(self, notice: Notice, wall: float) -> dict[str, object]:
        alert = notice.alert
        ends_at = alert.resolved_at or moment(wall + LAPSES_AFTER_S)
        entry: dict[str, object] = {
            "labels": labels(notice),
            "annotations": annotations(notice),
            # Alertmanager skips group_wait for an alert that is already old. And the wall clock may have stepped back.
            "startsAt": timestamp(min(alert.fired_at or alert.started_at, moment(wall))),
            "endsAt": timestamp(ends_at),
        }
        if url := link(alert, self._settings.external_url):
            entry["generatorURL"] = url
        return entry
