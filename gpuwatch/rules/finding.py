"""What a rule says about one subject at one look."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from gpuwatch.jobs.box import Job
from gpuwatch.kinds import Kind, Severity
from gpuwatch.sampling.snapshot import Gpu

HOST = "host"

Fact = bool | int | float | str | list[int] | list[str] | None


class Specificity(IntEnum):
    """A job gets one diagnosis: the highest of those that hold."""

    STRAY_CONTEXTS = 1
    STARVED = 2
    STRANDED = 3
    CROWDED = 4
    WITHOUT_GPU = 5
    IDLE = 6
    STALLED = 7


@dataclass(frozen=True, slots=True)
class Cause:
    """The prose of a `fix` is in `#` comments, which say where the rest goes unless it is for a shell.

    Beside shell commands they have no quotes, brackets or semicolons: an interactive zsh would parse those.
    """

    code: str
    explanation: str
    fix: str


@dataclass(frozen=True, slots=True)
class Excuse:
    """Why a finding raises no alert, for now or for good."""

    code: Literal["starting", "pausing", "choice", "server", "ignored"]
    text: str


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    severity: Severity
    summary: str
    cause: Cause
    job: Job | None = None
    gpus: Sequence[Gpu] = ()
    blocked: Sequence[Gpu] = ()  # those of `gpus` that nobody else can use
    evidence: dict[str, Fact] = field(default_factory=dict)
    specificity: Specificity | None = None
    held_for: float | None = None  # where the job's history tells; otherwise the lifecycle counts
    excuse: Excuse | None = None

    @property
    def subject(self) -> str:
        return self.job.id if self.job else self.gpus[0].uuid if self.gpus else HOST


@dataclass(frozen=True, slots=True)
class Unknown:
    """The readings can't tell. Without a subject, that goes for every subject."""

    kind: Kind
    subject: str | None = None


Verdict = Finding | Unknown
