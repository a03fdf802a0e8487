"""One POST, bounded in time and in the size of its reply. Nothing that comes out of here can hold the URL."""

import json
import os
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from gpuwatch import __version__
from gpuwatch.notify.destination import Outcome
from gpuwatch.text import duration

if TYPE_CHECKING:
    import httpx

MAX_REPLY_BYTES = 256
LONGEST_RETRY_AFTER_S = 3600.0


def post(
    url: SecretStr,
    body: object,
    *,
    timeout: float,
    wall: float,
    headers: Mapping[str, SecretStr] | None = None,
    hints: Mapping[str, str] | None = None,
) -> Outcome:
    """A reply may echo a secret, so it is repeated only if it is a key of `hints`, which explains each."""
    request = _Request(url, json.dumps(body).encode(), headers or {}, hints or {}, timeout, wall)
    # The client's timeouts apply to each read, and not at all to a name lookup. A thread can be left behind.
    thread = threading.Thread(target=request.run, name="post", daemon=True)
    thread.start()
    thread.join(timeout)
    return request.end()


class _Request:
    def __init__(
        self,
        url: SecretStr,
        body: bytes,
        headers: Mapping[str, SecretStr],
        hints: Mapping[str, str],
        timeout: float,
        wall: float,
    ) -> None:
        self._url, self._body, self._headers, self._hints = url, body, headers, hints
        self._timeout, self._wall = timeout, wall
        self._outcome = Outcome("failed", f"no answer within {duration(timeout)}")
        self._lock, self._is_over = threading.Lock(), False
        self._connections: list[socket.socket] = []

    def run(self) -> None:
        import httpx  # only a daemon that sends pays for it

        try:
            client = httpx.Client(verify=_trusted_authorities(), timeout=self._timeout, follow_redirects=False)
        except Exception:
            self._outcome = Outcome("failed", "a proxy variable or SSL_CERT_FILE holds a value that cannot be used")
            return
        headers = httpx.Headers({"Content-Type": "application/json", "User-Agent": f"gpuwatch/{__version__}"})
        headers.update({name: value.get_secret_value() for name, value in self._headers.items()})
        headers["Accept-Encoding"] = "identity"
        url, trace = self._url.get_secret_value(), {"trace": self._keep_connection}
        try:
            with client, client.stream("POST", url, content=self._body, headers=headers, extensions=trace) as reply:
                self._outcome = _judge(reply, self._wall)
                if self._outcome.result != "delivered" and self._hints:
                    self._explain(reply)
        except (httpx.InvalidURL, UnicodeError):
            self._outcome = Outcome("refused", "the URL is not valid")
        except httpx.TimeoutException:
            pass  # the outcome says so already
        except Exception as error:
            self._outcome = Outcome("failed", _describe(error))

    def end(self) -> Outcome:
        """Cuts the connection, so that a request that was given up can't arrive after the next one."""
        with self._lock:
            outcome, self._is_over = self._outcome, True
            for connection in self._connections:
                with connection, suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        return outcome

    def _keep_connection(self, event: str, details: Mapping[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            with self._lock:
                if self._is_over:
                    details["return_value"].close()
                else:  # a copy, because TLS takes the original over
                    self._connections.append(details["return_value"].get_extra_info("socket").dup())

    def _explain(self, reply: "httpx.Response") -> None:
        with suppress(Exception):  # the status stands, whatever becomes of the body
            word = next(reply.iter_raw(MAX_REPLY_BYTES), b"").decode().strip()
            if word in self._hints:
                detail = f"HTTP {reply.status_code} {word}: {self._hints[word]}"
                self._outcome = Outcome(self._outcome.result, detail, self._outcome.retry_after)


def _judge(reply: "httpx.Response", wall: float) -> Outcome:
    status = f"HTTP {reply.status_code}"
    if reply.is_success:
        return Outcome("delivered", status)
    if reply.is_server_error or reply.status_code in (408, 429):
        return Outcome("failed", status, retry_after(reply.headers.get("Retry-After", ""), wall))
    return Outcome("refused", f"{status}: redirects are not followed" if reply.is_redirect else status)


def retry_after(header: str, wall: float) -> float:
    """Seconds, from a number or a date. 0 if it is neither."""
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - wall
    except (ValueError, OverflowError):
        return 0.0
    return min(max(0.0, seconds), LONGEST_RETRY_AFTER_S)


def _describe(error: BaseException) -> str:
    """In words of our own, because an exception's may quote the URL or a header."""
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its certificate is not trusted, or is for another name; SSL_CERT_FILE can name your authority"
        if isinstance(cause, ssl.SSLError):
            return "TLS failed; check whether the URL should start with http:// or https://"
        if isinstance(cause, socket.gaierror):
            return "its host name, or the proxy's, cannot be resolved"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno).lower()
    name = type(error).__name__
    known = {"ProxyError": "the proxy refused the connection", "RemoteProtocolError": "it closed without an HTTP reply"}
    return known.get(name, f"the request failed ({name})")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


@cache
def _trusted_authorities() -> ssl.SSLContext:
    """The client's own bundle, or SSL_CERT_FILE, and the system's, where a site keeps its private authority."""
    import httpx

    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context
