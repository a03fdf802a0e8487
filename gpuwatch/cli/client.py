"""Talks to a running daemon over its Unix socket."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter

from gpuwatch.config.places import short_address, sockets_to_try
from gpuwatch.config.settings import Settings
from gpuwatch.errors import UserError

TIMEOUT_S = 10.0

T = TypeVar("T")


class Client:
    def __init__(self, socket: Path) -> None:
        self.socket = socket

    def get(self, path: str, shape: type[T], key: str | None = None, **query: str | float) -> T:
        """The reply, or its field `key`, as `shape`."""
        reply = self.request("GET", path, query=query)
        return TypeAdapter(shape).validate_python(reply[key] if key else reply)

    def request(
        self, method: str, path: str, body: object = None, query: Mapping[str, str | float] | None = None
    ) -> Any:
        try:
            reply = self._send(method, path, body, query)
        except (OSError, httpx.HTTPError) as error:
            raise UserError(f"the daemon at {self.socket} does not answer: {error}") from None
        is_json = reply.headers.get("content-type") == "application/json" and bool(reply.content)
        if reply.is_error:
            raise UserError(reply.json().get("detail") if is_json else f"the daemon answered {reply.status_code}")
        return reply.json() if is_json else None

    def answers(self) -> bool:
        try:
            self._send("GET", "/healthz")
        except (OSError, httpx.HTTPError):
            return False
        return True

    def _send(self, method: str, path: str, body: object = None, query: Any = None) -> httpx.Response:
        with short_address(self.socket) as address:
            transport = httpx.HTTPTransport(uds=address, verify=False)  # no TLS here, so no certificates to load
            with httpx.Client(transport=transport, timeout=TIMEOUT_S, trust_env=False) as client:
                return client.request(method, f"http://localhost{path}", json=body, params=query)


def find_daemon(settings: Settings) -> Client | None:
    return next((client for client in map(Client, sockets_to_try(settings)) if client.answers()), None)


def need_daemon(settings: Settings) -> Client:
    if client := find_daemon(settings):
        return client
    tried = ", ".join(map(str, sockets_to_try(settings)))
    raise UserError(f"no daemon answers at {tried}; start one, or name its folder with --state-dir")
