"""Every setting, with its default. docs/config.md says what each is for."""

import re
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from gpuwatch.config.values import (
    Address,
    Duration,
    FilePath,
    Kinds,
    Listen,
    SecretUrl,
    SeverityName,
    Switch,
    Token,
    Url,
    Words,
    one_of,
)
from gpuwatch.kinds import Kind

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0

Hold = Annotated[Duration, Field(alias="for")]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, hide_input_in_errors=True)


class RuleSettings(Table):
    enabled: Switch = True
    hold: Hold = 2 * MINUTE


class TrainingWithoutGpu(RuleSettings):
    busy_cores: float = Field(default=0.25, ge=0.1, le=1024)


class StarvedGpu(RuleSettings):
    hold: Hold = 10 * MINUTE
    utilization_below: float = Field(default=0.2, gt=0, le=1)


class IdleAllocation(RuleSettings):
    hold: Hold = 30 * MINUTE


class StalledJob(RuleSettings):
    hold: Hold = 15 * MINUTE
    power_below: float = Field(default=0.55, gt=0, le=1)


class Fault(RuleSettings):
    hold: Hold = MINUTE


class GpuFault(Fault):
    clear_after: Duration = DAY


class Rules(Table):
    stranded_gpus: RuleSettings = RuleSettings()
    training_without_gpu: TrainingWithoutGpu = TrainingWithoutGpu()
    starved_gpu: StarvedGpu = StarvedGpu()
    idle_allocation: IdleAllocation = IdleAllocation()
    stalled_job: StalledJob = StalledJob()
    crowded_gpu: RuleSettings = RuleSettings()
    gpu_fault: GpuFault = GpuFault()
    monitor_blind: Fault = Fault()

    def of(self, kind: Kind) -> RuleSettings:
        settings: RuleSettings = getattr(self, kind)
        return settings


class Patience(Table):
    startup_grace: Duration = 10 * MINUTE
    pause: Duration = 15 * MINUTE


class Ignore(Table):
    """Matches when every key that is given does. `user` and `command` are shell-style patterns."""

    user: Words = ()
    command: Words = ()
    kind: Kinds = ()

    @model_validator(mode="after")
    def _says_something(self) -> "Ignore":
        if not (self.user or self.command or self.kind):
            raise ValueError("needs a user, a command or a kind; empty, it would ignore everything")
        return self


class Programs(Table):
    """Patterns to add to those in jobs/programs.toml, which explains each role."""

    shells: Words = ()
    boundaries: Words = ()
    launchers: Words = ()
    wrappers: Words = ()
    trainers: Words = ()
    notebooks: Words = ()
    servers: Words = ()
    tools: Words = ()
    helpers: Words = ()
    gpu_services: Words = ()


class Access(Table):
    token: Token | None = None
    token_file: FilePath | None = None
    require_token: Switch = False
    allowed_hosts: Words = ()
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    socket: FilePath | None = None

    @model_validator(mode="after")
    def _tls_is_whole(self) -> "Access":
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("tls_cert and tls_key go together")
        return self


class Notify(Table):
    dry_run: Switch = False
    first_reminder: Duration = 4 * HOUR
    later_reminders: Duration = DAY
    timeout: Duration = 10.0

    @field_validator("timeout")
    @classmethod
    def _lets_a_send_finish(cls, seconds: float) -> float:
        if not 1 <= seconds <= 5 * MINUTE:
            raise ValueError("must be between 1s and 5m")
        return seconds

    @field_validator("first_reminder", "later_reminders")
    @classmethod
    def _is_not_a_flood(cls, seconds: float) -> float:
        if 0 < seconds < MINUTE:
            raise ValueError("must be at least 1m, or 0 for none; a bare number is seconds, so write hours as 4h")
        return seconds


class Slack(Table):
    webhook_url: SecretUrl | None = None
    webhook_url_file: FilePath | None = None
    min_severity: SeverityName = "warning"
    group_wait: Duration = 10.0
    users: dict[str, str] = {}

    @field_validator("group_wait")
    @classmethod
    def _leaves_news_fresh(cls, seconds: float) -> float:
        if seconds > 10 * MINUTE:
            raise ValueError("must be at most 10m")
        return seconds

    @field_validator("users")
    @classmethod
    def _are_member_ids(cls, users: dict[str, str]) -> dict[str, str]:
        for user, member in users.items():
            if not re.fullmatch(r"[UW][A-Z0-9]{2,20}", member.upper()):
                raise ValueError(f"{user!r} needs a Slack member id such as U024BE7LH, not a name")
        return {user: member.upper() for user, member in users.items()}


class Webhook(Table):
    url: SecretUrl | None = None
    url_file: FilePath | None = None
    min_severity: SeverityName = "warning"
    headers: dict[str, SecretStr] = {}

    @field_validator("headers")
    @classmethod
    def _are_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        values = {name: value.get_secret_value().strip() for name, value in headers.items()}
        for name, value in values.items():
            if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or not re.fullmatch(r"[ -~]*", value):
                raise ValueError(f"{name!r} needs a plain name and a value of printable ASCII")
            if name.lower() in ("content-length", "transfer-encoding"):
                raise ValueError(f"{name!r} is set by gpuwatch itself")
        return {name: SecretStr(value) for name, value in values.items()}


class Alertmanager(Table):
    url: SecretUrl | None = None
    url_file: FilePath | None = None
    min_severity: SeverityName = "info"


class Settings(Table):
    listen: Listen = Address("127.0.0.1", 21400)
    state_dir: FilePath | None = None
    interval: Duration = 5.0
    retention: Duration = 90 * DAY
    host_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,253}$")] | None = None
    external_url: Url | None = None
    log_level: Annotated[str, one_of("debug", "info", "warning", "error")] = "info"
    patience: Patience = Patience()
    rules: Rules = Rules()
    ignore: tuple[Ignore, ...] = ()
    programs: Programs = Programs()
    access: Access = Access()
    notify: Notify = Notify()
    slack: Slack = Slack()
    webhook: Webhook = Webhook()
    alertmanager: Alertmanager = Alertmanager()

    @field_validator("interval")
    @classmethod
    def _fits_the_driver(cls, seconds: float) -> float:
        if not 0.1 <= seconds <= 10:
            raise ValueError("must be between 0.1s and 10s: the driver keeps only about 12 s of samples")
        return seconds

    @field_validator("retention")
    @classmethod
    def _keeps_something(cls, seconds: float) -> float:
        if seconds < HOUR:
            raise ValueError("must be at least 1h; a bare number is seconds, so write days as 90d")
        return seconds
