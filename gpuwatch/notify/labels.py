"""An alert in Alertmanager's terms. Routes and receivers rely on these names: add freely, and rename none."""

from datetime import datetime

from gpuwatch.alerts.alert import Alert
from gpuwatch.notify.notice import Notice


def subject(alert: Alert) -> str:
    """What the alert is about. A Slurm job has the same subject on each of its hosts."""
    if alert.job and alert.job.scheduler == "slurm":
        return f"slurm/{alert.job.cluster or ''}/{alert.job.id}"
    if alert.job:
        return f"{alert.host}/{alert.job.id}"
    return f"{alert.host}/{alert.gpu_uuids[0]}" if alert.gpu_uuids else alert.host


def identity(alert: Alert) -> dict[str, str]:
    """A receiver takes an alert for a new one when any of these changes."""
    known = {
        "alertname": alert.kind,
        "kind": alert.kind,
        "severity": alert.severity,
        "host": alert.host,
        "user": alert.job and alert.job.user,
        "job_id": alert.job and alert.job.id,
        "subject": subject(alert),
        "source": "gpuwatch",
        "simulated": "true" if alert.simulated else None,
    }
    return {name: value for name, value in known.items() if value}


def labels(notice: Notice) -> dict[str, str]:
    return identity(notice.alert) | ({"test": "true"} if notice.event == "test" else {})


def annotations(notice: Notice) -> dict[str, str]:
    alert = notice.alert
    known = {
        "summary": mark(notice) + alert.summary,
        "cause": alert.cause.code,
        "explanation": alert.cause.explanation,
        "fix": alert.cause.fix,
        "job_name": alert.job and alert.job.name,
        "gpus": ",".join(map(str, alert.gpus)),
        "alert_id": alert.id,
        "resolution": alert.resolution,
    }
    return {name: value for name, value in known.items() if value}


def mark(notice: Notice) -> str:
    """The prefix that keeps a reader from taking made-up news for real."""
    return "[Test] " if notice.event == "test" else "[Simulated] " if notice.alert.simulated else ""


def link(alert: Alert, external_url: str | None) -> str:
    return f"{external_url.rstrip('/')}/#alert-{alert.id}" if external_url else ""


def timestamp(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")
