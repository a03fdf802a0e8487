"""Chooses alerts, among the live ones and in the store alike."""

from dataclasses import asdict, dataclass

from gpuwatch.alerts.alert import Alert
from gpuwatch.kinds import Kind, Severity


@dataclass(frozen=True, slots=True)
class AlertFilter:
    """An alert matches when it agrees with every field that is set."""

    id: str | None = None
    kind: Kind | None = None
    severity: Severity | None = None
    user: str | None = None
    job_id: str | None = None
    gpu: int | None = None
    silenced: bool | None = None

    def matches(self, alert: Alert) -> bool:
        return (
            self.id in (None, alert.id)
            and self.kind in (None, alert.kind)
            and self.severity in (None, alert.severity)
            and self.user in (None, alert.job and alert.job.user)
            and self.job_id in (None, alert.job and alert.job.id)
            and self.gpu in (None, *alert.gpus)
            and self.silenced in (None, alert.silenced)
        )

    def as_sql(self) -> tuple[str, list[object]]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        tests = ["instr(gpus, ',' || ? || ',')" if name == "gpu" else f"{name} = ?" for name in given]
        return " AND ".join(tests) or "1", list(given.values())
