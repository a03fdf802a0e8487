"""Values as people type them. Each parser's `ValueError` says what was expected."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, PlainValidator, SecretStr

from gpuwatch.kinds import KINDS, SEVERITIES, Kind, Severity

LONGEST_DURATION_S = 3650 * 86400
_UNITS = {
    0.001: ("ms",),
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
    604800: ("w", "week", "weeks"),
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_duration(value: object) -> float:
    """Seconds, from `90s`, `2m`, `1h30m`, `1 day` or a bare number."""
    text = str(value).strip().lower()
    parts = re.findall(rf"({_NUMBER})\s*([a-z]+)", text[:100])
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(rf"(?:{_NUMBER}\s*[a-z]+\s*){{1,6}}", text) and all(unit in _SECONDS for _, unit in parts):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    else:
        raise ValueError(f"{value!r} is not a duration; write one like 90s, 2m, 1h30m or 7d")
    if seconds > LONGEST_DURATION_S:
        raise ValueError(f"{value!r} is longer than ten years")
    return seconds


def parse_address(value: object) -> Address:
    """`HOST:PORT`, `[IPV6]:PORT`, a bare port on loopback, or `:PORT` on every interface."""
    if isinstance(value, Address):
        return value
    match = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", str(value).strip(), re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{value!r} is not an address; write one like 127.0.0.1:21400 or [::1]:21400")
    host = match[1] or ("127.0.0.1" if match[2] is None else match[2] or "0.0.0.0")
    return Address(host.lower(), int(match[3]))


def check_url(url: str) -> str:
    """The message never repeats the URL, which may be a secret."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url:
        raise ValueError("must be an http:// or https:// URL without spaces")
    return url


def check_token(token: str) -> str:
    token = token.strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("must be printable ASCII without spaces; make one with: openssl rand -hex 24")
    return token


def nearest(word: str, choices: Any) -> str:
    """The valid name that comes closest, or all of them, as the end of a message."""
    if close := get_close_matches(word.lower(), list(choices), 1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(choices)}"


def one_of(*choices: str) -> BeforeValidator:
    def choose(value: object) -> str:
        word = str(value).strip().lower()
        if word not in choices:
            raise ValueError(f"{value!r} is not known; {nearest(word, choices)}")
        return word

    return BeforeValidator(choose)


def _stripped(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


def _path(value: object) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("must be a path")
    try:
        return Path(str(value).strip()).expanduser()
    except RuntimeError as error:
        raise ValueError(f"{value!r} starts with a home folder that doesn't exist") from error


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple | dict) else [value]


Duration = Annotated[float, BeforeValidator(parse_duration)]
Listen = Annotated[Address, PlainValidator(parse_address)]
Switch = Annotated[bool, BeforeValidator(_stripped)]
FilePath = Annotated[Path, PlainValidator(_path)]
Url = Annotated[str, AfterValidator(check_url)]
SecretUrl = Annotated[SecretStr, AfterValidator(lambda url: SecretStr(check_url(url.get_secret_value())))]
Token = Annotated[SecretStr, AfterValidator(lambda token: SecretStr(check_token(token.get_secret_value())))]
Words = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Kinds = Annotated[tuple[Annotated[Kind, one_of(*KINDS)], ...], BeforeValidator(_listed)]
SeverityName = Annotated[Severity, one_of(*SEVERITIES)]
