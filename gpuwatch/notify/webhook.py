"""A webhook that gets what Alertmanager would send it, one alert a request."""

import json
from collections.abc import Sequence
from hashlib import blake2s

from pydantic import SecretStr

from gpuwatch.config.settings import Settings
from gpuwatch.notify.destination import Outcome, address_of
from gpuwatch.notify.labels import annotations, labels, link, timestamp
from gpuwatch.notify.notice import Notice
from gpuwatch.notify.policy import Policy
from gpuwatch.notify.transport import post

NOT_ENDED = "0001-01-01T00:00:00Z"


class Webhook:
    name = "webhook"

    def __init__(self, url: SecretStr, settings: Settings) -> None:
        self._url, self._settings = url, settings
        self.address = address_of(url)
        self.policy = Policy(
            min_severity=settings.webhook.min_severity,
            first_reminder=settings.notify.first_reminder,
            later_reminders=settings.notify.later_reminders,
        )

    def preview(self, notices: Sequence[Notice], wall: float) -> str:
        return json.dumps(self._body(notices[0]))

    def send(self, notices: Sequence[Notice], wall: float) -> Outcome:
        timeout, headers = self._settings.notify.timeout, self._settings.webhook.headers
        return post(self._url, self._body(notices[0]), timeout=timeout, wall=wall, headers=headers)

    def _body(self, notice: Notice) -> dict[str, object]:
        alert, external_url = notice.alert, self._settings.external_url
        own_labels, own_annotations = labels(notice), annotations(notice)
        selector = ", ".join(f"{name}={json.dumps(value)}" for name, value in sorted(own_labels.items()))
        entry = {
            "status": alert.state,
            "labels": own_labels,
            "annotations": own_annotations,
            "startsAt": timestamp(alert.started_at),
            "endsAt": timestamp(alert.resolved_at) if alert.resolved_at else NOT_ENDED,
            "generatorURL": link(alert, external_url),
            "fingerprint": blake2s(selector.encode(), digest_size=8).hexdigest(),
        }
        return {
            "version": "4",
            "groupKey": f"{{}}:{{{selector}}}",
            "truncatedAlerts": 0,
            "status": alert.state,
            "receiver": "gpuwatch",
            "groupLabels": own_labels,
            "commonLabels": own_labels,
            "commonAnnotations": own_annotations,
            "externalURL": external_url or "",
            "alerts": [entry],
        }
