"""Decides who is asking, and turns away what must not reach a route."""

import base64
import hmac
import ipaddress
import os
import re
import socket
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from gpuwatch.config.settings import Settings
from gpuwatch.web.board import Board

MAX_BODY_BYTES, MAX_TARGET_BYTES = 16 * 1024, 4096
HEALTH_ROUTES = ("/healthz", "/readyz")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="gpuwatch"'}
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")

Refusal = tuple[int, str]


@dataclass(frozen=True, slots=True)
class Caller:
    uid: int | None  # known on the Unix socket
    has_token: bool
    is_local: bool

    @property
    def is_admin(self) -> bool:
        return self.has_token or self.uid in (0, os.geteuid())

    @property
    def sees_commands(self) -> bool:
        return self.has_token or self.is_local


async def _caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["gpuwatch.caller"]
    return caller


Asker = Annotated[Caller, Depends(_caller_of)]


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, board: Board) -> None:
        self._app, self._board = app, board

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            settings, headers = self._board.settings, Headers(scope=scope)
            scope["gpuwatch.caller"] = caller = _identify(scope, headers, settings)
            if refusal := _malformed(scope, headers) or _forbidden(scope, headers, caller, settings):
                status, reason = refusal
                extra = {"Connection": "close", **(_CHALLENGE if status == 401 else {})}
                await JSONResponse({"detail": reason}, status, extra)(scope, receive, send)
                return
        await self._app(scope, receive, send)


def _identify(scope: Scope, headers: Headers, settings: Settings) -> Caller:
    uid, token = scope.get("state", {}).get("peer_uid"), settings.access.token
    has_token = bool(token and hmac.compare_digest(_offered_token(headers), token.get_secret_value().encode()))
    is_direct = uid is not None or _is_loopback((scope.get("client") or [""])[0])
    return Caller(uid, has_token, is_local=is_direct and not any(name in headers for name in _PROXY_HEADERS))


def _offered_token(headers: Headers) -> bytes:
    """A Bearer token, or the password of Basic with any user name."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip().encode() if scheme.lower() == "bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _malformed(scope: Scope, headers: Headers) -> Refusal | None:
    length = headers.get("content-length", "0")
    if len(scope["path"]) + len(scope["query_string"]) > MAX_TARGET_BYTES:
        return 414, f"the URL is over {MAX_TARGET_BYTES} bytes"
    if "transfer-encoding" in headers:
        return 411, "send a Content-Length"
    if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > MAX_BODY_BYTES:
        return 413, f"the body is over {MAX_BODY_BYTES} bytes"
    return None


def _forbidden(scope: Scope, headers: Headers, caller: Caller, settings: Settings) -> Refusal | None:
    if caller.uid is not None:
        return None
    # A web page can point a name of its own at 127.0.0.1, and then read what it answers.
    if _is_loopback((scope.get("server") or [""])[0]) and not _is_own_host(headers.get("host", "localhost"), settings):
        return 403, "this Host header is not known; add the name to access.allowed_hosts"
    changes_something = scope["method"] not in ("GET", "HEAD", "OPTIONS")
    if changes_something and not settings.access.token:
        return 403, "over TCP, changes need access.token, and none is set; on this machine, use `gpuwatch silence`"
    needs_token = changes_something or (settings.access.require_token and scope["path"] not in HEALTH_ROUTES)
    if needs_token and not caller.has_token:
        return 401, "give the token, as Bearer or as the password of Basic"
    # A browser that remembers the password would send it with another site's form, too.
    if scope["method"] == "POST" and not headers.get("content-type", "").lower().startswith("application/json"):
        return 415, "send Content-Type: application/json"
    return None


def _is_own_host(header: str, settings: Settings) -> bool:
    name = re.sub(r":[0-9]*$", "", header.lower()).strip("[]").removesuffix(".")
    own = ("localhost", "0.0.0.0", socket.gethostname(), settings.host_name, settings.listen.host)
    named = (urlsplit(settings.external_url or "").hostname, *settings.access.allowed_hosts)
    return _is_loopback(name) or name in (known.lower() for known in (*own, *named) if known)


def _is_loopback(address: str) -> bool:
    try:
        return address == "127.0.0.1" or ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False
