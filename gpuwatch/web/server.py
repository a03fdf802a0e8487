"""Serves the app on TCP and on a Unix socket, with uvicorn."""

import asyncio
import errno
import logging
import os
import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from gpuwatch.config.places import short_address
from gpuwatch.config.settings import Access
from gpuwatch.config.values import Address
from gpuwatch.errors import UserError

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 400
REQUEST_DEADLINE_S = 10.0


class _Connection(H11Protocol):
    """Adds the peer's uid on a Unix socket, and hangs up on a client that never finishes a request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        peer = transport.get_extra_info("socket")
        if peer.family == socket.AF_UNIX:
            _, uid, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            self.app_state = {"peer_uid": uid}
        self._deadline = self.loop.call_later(REQUEST_DEADLINE_S, transport.abort)

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._deadline = self.loop.call_later(2 * REQUEST_DEADLINE_S, self.transport.abort)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)


class Server(uvicorn.Server):
    """Sleeps until `stop` is set: uvicorn's own loop wakes ten times a second."""

    def __init__(self, app: ASGIApp, stop: asyncio.Event, tls: ssl.SSLContext | None = None) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=1,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)
        self._stop = stop

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon handles them

    async def main_loop(self) -> None:
        await self._stop.wait()


def listen_on(address: Address) -> socket.socket:
    try:
        family, _, _, _, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(place, family=family, backlog=512, dualstack_ipv6=address.host == "::")
    except (OSError, ValueError) as error:
        is_taken = getattr(error, "errno", None) == errno.EADDRINUSE
        reason = "the port is taken, perhaps by another gpuwatch" if is_taken else getattr(error, "strerror", error)
        raise UserError(f"cannot listen on {address}: {reason}; choose another address with --listen") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def listen_locally(path: Path) -> socket.socket | None:
    """Anyone may connect: what they may do depends on their uid. Monitoring goes on without the socket."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        with short_address(path) as address:
            if path.is_socket():
                with socket.socket(socket.AF_UNIX) as probe:
                    if probe.connect_ex(address) == 0:
                        raise OSError(errno.EADDRINUSE, "another gpuwatch answers there")
                path.unlink()
            listener.bind(address)
        path.chmod(0o666)
        listener.listen(512)
    except OSError as error:
        log.error("cannot listen on %s: %s; local commands will not find the daemon", path, error.strerror or error)
        listener.close()
        return None
    return listener


def load_tls(access: Access, context: ssl.SSLContext | None = None) -> ssl.SSLContext | None:
    """Given the context that is in use, renews its certificate."""
    if not (access.tls_cert and access.tls_key):
        return None
    for key, path in (("tls_cert", access.tls_cert), ("tls_key", access.tls_key)):
        try:
            os.close(os.open(path, os.O_RDONLY))
        except OSError as error:
            raise UserError(f"access.{key}: {path} cannot be read: {error.strerror}") from None
    fresh = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        fresh.load_cert_chain(access.tls_cert, access.tls_key, password=bytes)
    except OSError:
        raise UserError(
            "access.tls_cert and access.tls_key are not a PEM certificate and its unencrypted key"
        ) from None
    if context:
        with suppress(OSError):
            context.load_cert_chain(access.tls_cert, access.tls_key, password=bytes)
    return context or fresh
