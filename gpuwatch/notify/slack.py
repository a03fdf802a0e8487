"""A Slack incoming webhook."""

import time
from collections.abc import Sequence

from pydantic import SecretStr

from gpuwatch.config.settings import Settings
from gpuwatch.notify.destination import Outcome, address_of
from gpuwatch.notify.notice import Notice
from gpuwatch.notify.policy import Policy
from gpuwatch.notify.slack_message import Message, compose
from gpuwatch.notify.transport import post

SPACING_S = 1.0  # Slack takes about one message a second

_GONE = "the webhook no longer exists; make a new one"
_HINTS = {
    "action_prohibited": "an admin of the workspace forbids posting there",
    "channel_is_archived": "the webhook's channel is archived",
    "channel_not_found": "the webhook's channel no longer exists",
    "invalid_blocks": "Slack rejects the layout",
    "invalid_payload": "Slack rejects the message",
    "invalid_token": "the URL is wrong, or the webhook was revoked",
    "no_active_hooks": _GONE,
    "no_service": _GONE,
    "no_team": _GONE,
}


class Slack:
    name = "slack"

    def __init__(self, url: SecretStr, settings: Settings) -> None:
        self._url, self._settings = url, settings
        self.address = address_of(url)
        self.policy = Policy(
            min_severity=settings.slack.min_severity,
            for_people=True,
            first_reminder=settings.notify.first_reminder,
            later_reminders=settings.notify.later_reminders,
            group_wait=settings.slack.group_wait,
            spacing=SPACING_S,
        )

    def preview(self, notices: Sequence[Notice], wall: float) -> str:
        return self._compose(notices).text

    def send(self, notices: Sequence[Notice], wall: float) -> Outcome:
        message = self._compose(notices)
        plain = {"text": message.text, "unfurl_links": False, "unfurl_media": False}
        outcome = self._post(plain | {"blocks": message.blocks}, wall)
        if "invalid_blocks" in outcome.detail:
            time.sleep(SPACING_S)
            return self._post(plain, wall)
        return outcome

    def _compose(self, notices: Sequence[Notice]) -> Message:
        return compose(notices, self._settings.slack.users, self._settings.external_url)

    def _post(self, body: object, wall: float) -> Outcome:
        return post(self._url, body, timeout=self._settings.notify.timeout, wall=wall, hints=_HINTS)
