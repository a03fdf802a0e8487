"""Runs every rule on a box, and honours what the owner and the admin have asked to be left alone."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from gpuwatch.config.settings import Ignore, Settings
from gpuwatch.jobs.box import Box, Job
from gpuwatch.kinds import KINDS, Kind
from gpuwatch.rules import (
    crowded_gpu,
    gpu_fault,
    idle_allocation,
    monitor_blind,
    stalled_job,
    starved_gpu,
    stranded_gpus,
    training_without_gpu,
)
from gpuwatch.rules.finding import Excuse, Finding, Unknown, Verdict

log = logging.getLogger(__name__)

JOB_RULES: dict[Kind, Callable[[Job, Box, Settings], Verdict | None]] = {
    "stalled_job": stalled_job.judge,
    "idle_allocation": idle_allocation.judge,
    "training_without_gpu": training_without_gpu.judge,
    "crowded_gpu": crowded_gpu.judge,
    "stranded_gpus": stranded_gpus.judge,
    "starved_gpu": starved_gpu.judge,
}
BOX_RULES: dict[Kind, Callable[[Box, Settings], Iterable[Verdict]]] = {
    "idle_allocation": idle_allocation.judge_box,
    "gpu_fault": gpu_fault.judge_box,
    "monitor_blind": monitor_blind.judge_box,
}


def judge(box: Box, settings: Settings, errors: Counter[Kind]) -> list[Verdict]:
    """A rule that fails is counted in `errors`, and its verdict is unknown."""
    verdicts: list[Verdict] = []
    for kind in KINDS:
        if not settings.rules.of(kind).enabled:
            continue
        if kind != "monitor_blind" and (box.is_blind or box.snapshot.settling):
            verdicts.append(Unknown(kind))
        if kind == "monitor_blind" or not box.is_blind:
            verdicts += _run(kind, box, settings, errors)
    return [_excused(verdict, settings) if isinstance(verdict, Finding) else verdict for verdict in verdicts]


def _run(kind: Kind, box: Box, settings: Settings, errors: Counter[Kind]) -> Iterator[Verdict]:
    def failed(subject: str | None) -> Unknown:
        errors[kind] += 1
        if errors[kind] == 1:
            log.exception("the %s rule failed; further failures are only counted", kind)
        return Unknown(kind, subject)

    if judge_job := JOB_RULES.get(kind):
        for job in box.jobs.values():
            try:
                if verdict := judge_job(job, box, settings):
                    yield verdict
            except Exception:
                yield failed(job.id)
    if judge_box := BOX_RULES.get(kind):
        try:
            yield from judge_box(box, settings)
        except Exception:
            yield failed(None)


def _excused(finding: Finding, settings: Settings) -> Finding:
    job = finding.job
    if any(_matches(rule, finding) for rule in settings.ignore):
        return replace(finding, excuse=Excuse("ignored", "an [[ignore]] rule in the config matches it"))
    if job and job.profile.opted_out and not job.allotment:
        return replace(finding, excuse=Excuse("choice", "left alone by choice: GPUWATCH_IGNORE is set"))
    return finding


def _matches(rule: Ignore, finding: Finding) -> bool:
    if rule.kind and finding.kind not in rule.kind:
        return False
    if finding.job is None:
        return not (rule.user or rule.command)
    profile = finding.job.profile
    commands = (profile.command, " ".join(profile.main.process.argv), profile.name)
    is_user = not rule.user or any(fnmatchcase(profile.user, pattern) for pattern in rule.user)
    return is_user and (not rule.command or any(fnmatchcase(text, p) for p in rule.command for text in commands))
