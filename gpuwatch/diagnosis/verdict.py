"""What a short look can honestly say about one job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwatch.alerts.alert import GpuUse
from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box, Job
from gpuwatch.pipeline import Step
from gpuwatch.rules import gates, installs
from gpuwatch.rules.finding import Cause, Finding, Unknown
from gpuwatch.text import duration, gpu_list, percent

Outcome = Literal["waste", "unknown", "fine"]

IMPORTING_S = 60.0  # a younger program may not have loaded its framework yet

# Healthy work shows these too, for a while. A stopped or orphaned process is no passing phase.
_ALSO_SEEN_IN = {
    "idle_notebook": "A notebook whose owner is thinking",
    "idle_process": "A program that waits for its next input",
    "allotment_unused": "A job that is staging its data",
    "slow_storage": "A slow phase, such as evaluation,",
    "cpu_bound_input": "A slow phase, such as evaluation,",
    "collective_hang": "Waiting for one rank to save a checkpoint",
}


@dataclass(frozen=True, slots=True)
class JobVerdict:
    """With an unknown outcome, `finding` and `cause` are suspicions."""

    outcome: Outcome
    summary: str
    reason: str | None = None  # why it cannot tell, or what else would look like this waste
    cause: Cause | None = None
    finding: Finding | None = None


def judge(job: Job, step: Step, uses: Sequence[GpuUse], seconds: float, settings: Settings) -> JobVerdict:
    """`step` is the last of a look of `seconds`, and `uses` is what the job did in all of it."""
    findings = [one for one in step.verdicts if isinstance(one, Finding) and one.job and one.job.id == job.id]
    lasting = [finding for finding in findings if _has_lasted(finding, uses, seconds, settings)]
    if lasting:
        return _weigh(max(lasting, key=lambda finding: (not finding.excuse, finding.specificity or 0)), seconds)
    if busy := [use for use in uses if use.utilization]:
        mean, names = sum(use.utilization or 0 for use in busy) / len(busy), gpu_list(use.gpu for use in busy)
        return JobVerdict("fine", f"{job.name} keeps {names} {percent(mean)} busy")
    is_unknown = any(isinstance(one, Unknown) and one.subject in (None, job.id) for one in step.verdicts)
    if is_unknown or "maps" in job.profile.main.process.unreadable:
        reason = _why_unknown(job, step.box)
        return JobVerdict("unknown", f"{job.name} cannot be judged", reason, certain_cause(job, step.box))
    return _without_gpu_work(job, step.box, settings)


def certain_cause(job: Job, box: Box) -> Cause | None:
    """A CPU-only build is worth telling even where no rule speaks: in a job that rests, or without a driver."""
    profile, framework, driver = job.profile, job.profile.framework, box.snapshot.driver
    if not (framework and framework.backend == "cpu" and profile.may_be_training) or job.opened:
        return None
    if profile.cpu_choice or profile.opted_out:
        return None
    explanation = f"Its {installs.named(framework)} has no CUDA support."
    if box.is_blind:
        explanation += " No NVIDIA driver can be read here either, so see gpuwatch doctor before you reinstall."
    return Cause("cpu_only_build", explanation, installs.gpu_build(job, framework, driver))


def _is_passing(finding: Finding) -> bool:
    """An allotment that is unused while the job computes beside it is no phase."""
    return finding.cause.code in _ALSO_SEEN_IN and finding.kind != "stranded_gpus"


def _has_lasted(finding: Finding, uses: Sequence[GpuUse], seconds: float, settings: Settings) -> bool:
    """The rules speak of the last look. What only began then says little about the whole of it."""
    if finding.kind == "starved_gpu":
        return sum(use.utilization or 0 for use in uses) < settings.rules.starved_gpu.utilization_below
    is_pause = finding.excuse is not None and finding.excuse.code == "pausing"
    return not (is_pause or _is_passing(finding)) or (finding.held_for or 0) >= seconds / 2


def _weigh(finding: Finding, seconds: float) -> JobVerdict:
    summary, cause, excuse = finding.summary, finding.cause, finding.excuse
    if excuse and excuse.code in ("starting", "pausing"):
        doubt = f"{finding.job.name if finding.job else 'It'} may only be {excuse.code}"
        return JobVerdict("unknown", doubt, f"{_sentence(excuse.text)} So far, {summary}.", cause, finding)
    if excuse and finding.job:
        return JobVerdict("fine", f"{finding.job.name}: {excuse.text}")
    caveat = f"{_ALSO_SEEN_IN[cause.code]} looks the same for {duration(seconds)}." if _is_passing(finding) else None
    return JobVerdict("waste", summary, caveat, cause, finding)


def _without_gpu_work(job: Job, box: Box, settings: Settings) -> JobVerdict:
    profile, summary = job.profile, f"{job.name} has done no GPU work"
    if profile.cpu_choice and not job.allotment:
        return JobVerdict("fine", f"{job.name}: on the CPU by choice: {profile.cpu_choice}")
    if "shells" in profile.main.roles and not job.holdings:
        return JobVerdict("fine", f"{job.name} runs no job that holds a GPU or seems to be training")
    if profile.is_server:
        return JobVerdict("fine", f"{job.name}: {gates.SERVER.text}")
    if profile.framework and profile.framework.backend == "other":
        return JobVerdict("unknown", summary, "Its framework is built for another maker's GPUs, which are not watched.")
    cause = certain_cause(job, box)
    may_want_gpus = profile.may_be_training or job.holdings or (job.program_age < IMPORTING_S and not profile.framework)
    if may_want_gpus and not cause and (excuse := gates.starting(job.program_age, settings.patience)):
        return JobVerdict("unknown", summary, _sentence(excuse.text))
    if profile.training_signs or any(holding.is_blocked for holding in job.holdings):
        return JobVerdict("unknown", summary, "It may be between two phases. Check again while it is at work.", cause)
    is_idle = (job.activity.cpu_cores or 0) < settings.rules.training_without_gpu.busy_cores
    return JobVerdict("fine", f"{summary}, {'and is idle' if is_idle else 'but is not training'}", None, cause)


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _why_unknown(job: Job, box: Box) -> str:
    tenancies = [box.tenancies[holding.gpu.uuid] for holding in job.holdings] or list(box.tenancies.values())
    if box.is_blind:
        return "No GPU can be read."
    if "maps" in job.profile.main.process.unreadable and not (job.holdings and job.is_unsure):
        return f"Its processes cannot be read. Run this as {' or as '.join(dict.fromkeys([job.profile.user, 'root']))}."
    if lost := [tenancy.gpu.index for tenancy in tenancies if tenancy.gpu.status != "ok"]:
        return f"{gpu_list(lost)} cannot be read."
    if any(tenancy.gpu.slice_of for tenancy in tenancies):
        return "The driver reports no utilization for MIG slices."
    if any(tenancy.has_mps for tenancy in tenancies):
        return "Under MPS, the driver credits every client's work to the server."
    if job.is_unsure:
        return "The driver does not say whose the work on the GPUs is, so it may be this job's."
    return "Its processes have not all been read yet. Check again."
