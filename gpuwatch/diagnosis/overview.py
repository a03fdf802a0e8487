"""The machine at a glance, from a daemon or from a look of our own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from gpuwatch.alerts.alert import Alert
from gpuwatch.diagnosis.checkup import Checkup
from gpuwatch.errors import UserError
from gpuwatch.web.views import GpuView, HostView, JobView

Freshness = Literal["ok", "starting", "blind", "stale"]


@dataclass(frozen=True, slots=True)
class Overview:
    """What `status --json` prints. Add fields; rename none."""

    daemon: str | None  # its socket or URL; null after a look of our own
    status: Freshness
    alerts: list[Alert]
    host: HostView | None  # null while the daemon is starting or stale
    gpus: list[GpuView]
    jobs: list[JobView]


def from_daemon(address: str, get: Callable[[str], Any]) -> Overview:
    """`get` gives the JSON at a path, and raises `UserError` for any other answer."""
    try:
        replies = get("/api/v1/alerts") | get("/api/v1/jobs") | get("/api/v1/gpus")
        host = replies["host"]
        status = _why_no_readings(get) if host is None else "blind" if host["driver"]["problem"] else "ok"
        return TypeAdapter(Overview).validate_python(replies | {"daemon": address, "status": status})
    except (ValidationError, KeyError, TypeError):
        raise UserError(
            f"what answers at {address} is not gpuwatch, or is a version that this one can't read"
        ) from None


def from_checkup(checkup: Checkup) -> Overview:
    status: Freshness = "blind" if checkup.host.driver.problem else "ok"
    return Overview(None, status, checkup.alerts, checkup.host, checkup.gpus, list(checkup.jobs))


def _why_no_readings(get: Callable[[str], Any]) -> Freshness:
    try:
        get("/healthz")
    except UserError:
        return "stale"
    return "starting"
