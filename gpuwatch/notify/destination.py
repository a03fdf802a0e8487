"""What the outbox's courier needs of a place that takes messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2s
from typing import Literal, Protocol

from pydantic import SecretStr

from gpuwatch.notify.notice import Notice
from gpuwatch.notify.policy import Policy


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a send went. `failed` is worth another try, and `refused` is not. `detail` never holds a secret."""

    result: Literal["delivered", "failed", "refused"]
    detail: str
    retry_after: float = 0.0


class Destination(Protocol):
    name: str
    address: str  # changes when the messages start going elsewhere
    policy: Policy

    def preview(self, notices: Sequence[Notice], wall: float) -> str:
        """The message, for a log."""

    def send(self, notices: Sequence[Notice], wall: float) -> Outcome: ...


def address_of(url: SecretStr) -> str:
    """Long enough to tell two URLs apart, and too short to confirm a guess at one."""
    return blake2s(url.get_secret_value().encode(), digest_size=4).hexdigest()
