"""Reads a daemon's REST API over TCP."""

import os
import ssl
from typing import Any

import httpx

from gpuwatch.cli.client import TIMEOUT_S
from gpuwatch.config.values import check_token, check_url
from gpuwatch.errors import UserError

TOKEN_VARIABLE = "GPUWATCH_ACCESS_TOKEN"  # never the config's token, which is for this machine's own daemon


class Remote:
    def __init__(self, url: str) -> None:
        try:
            self._url = httpx.URL(check_url(url if "://" in url else f"http://{url.strip()}"))
        except (ValueError, httpx.InvalidURL):
            raise UserError("--url must look like http://gpu-7:21400") from None
        try:
            token = os.environ.get(TOKEN_VARIABLE)
            self._headers = {"Authorization": f"Bearer {check_token(token)}"} if token else {}
        except ValueError as error:
            raise UserError(f"{TOKEN_VARIABLE} {error}") from None
        self.address = str(self._url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self._tls = ssl.create_default_context()

    def get(self, path: str) -> Any:
        url = self._url.copy_with(path=self._url.path.rstrip("/") + path)
        try:
            reply = httpx.get(url, headers=self._headers, timeout=TIMEOUT_S, trust_env=False, verify=self._tls)
        except (OSError, UnicodeError, httpx.HTTPError) as error:
            raise UserError(f"no daemon answers at {self.address}: {error}") from None
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            raise UserError(f"the daemon at {self.address} wants its token; put it in {TOKEN_VARIABLE}")
        try:
            body = reply.json()
        except ValueError:
            raise UserError(f"what answers at {self.address} is not gpuwatch (HTTP {reply.status_code})") from None
        if not reply.is_success:
            detail = body.get("detail") if isinstance(body, dict) else None
            raise UserError(f"{self.address} answered {reply.status_code}: {detail or reply.reason_phrase}")
        return body
