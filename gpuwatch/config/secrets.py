"""Reads the secrets that settings keep in files or systemd credentials. Only commands that need them do."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import SecretStr

from gpuwatch.config.settings import Settings
from gpuwatch.config.values import check_token, check_url
from gpuwatch.errors import UserError

MAX_SECRET_BYTES = 8192
_SECRETS: tuple[tuple[str, str, Callable[[str], str]], ...] = (
    ("access", "token", check_token),
    ("slack", "webhook_url", check_url),
    ("webhook", "url", check_url),
    ("alertmanager", "url", check_url),
)


def with_secrets(settings: Settings, environment: Mapping[str, str] = os.environ) -> Settings:
    """Fills each secret from its `_file` key, or else from a credential named like `slack_webhook_url`."""
    credentials = Path(folder) if (folder := environment.get("CREDENTIALS_DIRECTORY")) else None
    for section, key, check in _SECRETS:
        table = getattr(settings, section)
        value, file = getattr(table, key), getattr(table, f"{key}_file")
        if value and file:
            raise UserError(f"{section}.{key} and {section}.{key}_file are both set; keep one")
        if credentials and not value and (credentials / (file or f"{section}_{key}")).exists():
            file = credentials / (file or f"{section}_{key}")
        if file:
            secret = _read(file, f"{section}.{key}_file", check)
            settings = settings.model_copy(update={section: table.model_copy(update={key: secret})})
    if settings.access.require_token and not settings.access.token:
        raise UserError("access.require_token is on, but neither access.token nor access.token_file is set")
    return settings


def _read(file: Path, key: str, check: Callable[[str], str]) -> SecretStr:
    try:
        with file.open("rb") as stream:
            return SecretStr(check(stream.read(MAX_SECRET_BYTES).decode("utf-8-sig", errors="replace")))
    except OSError as error:
        # The secret itself, put under the wrong key, must not be echoed as a path.
        name = f"{file} " if file.is_absolute() else "its relative path, which starts at the working folder, "
        raise UserError(f"{key}: {name}cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise UserError(f"{key}: the text in {file} {error}") from None
