"""Small boxes written in a line or two, in the terms of the case format (tests/rig/README.md)."""

import shlex
from copy import deepcopy
from dataclasses import dataclass, field

from gpuwatch.config.settings import Settings
from gpuwatch.pipeline import Pipeline
from tests.support.cases import CaseBox

MINUTE = 60


def process(command, id="job", **keys):
    """An hour-old CUDA PyTorch process that keeps a core busy, unless `keys` say otherwise."""
    return {"id": id, "argv": shlex.split(command), "stack": "torch-cuda", "cpu": 1.0, "age_s": 3600} | keys


def plain(command, id, **keys):
    return process(command, id, **{"stack": "none", "cpu": 0, "age_s": 7200} | keys)


def on(index, sm=0, memory=20_000, **keys):
    return {"index": index, "sm": sm, "memory_mib": memory} | keys


def ranks(*uses, command="python train.py", **keys):
    """torchrun, and one rank for each list of contexts."""
    launcher = plain(f"torchrun --nproc-per-node {len(uses)} train.py", "launcher")
    return [launcher] + [
        process(command, f"rank{n}", parent="launcher", env={"RANK": n, "LOCAL_RANK": n}, gpus=gpus, **keys)
        for n, gpus in enumerate(uses)
    ]


def slurm(job_id, gpus, *children):
    """A batch job that was allotted these GPUs, as in "2,3"."""
    cgroup = f"/system.slice/slurmstepd.scope/job_{job_id}/step_batch"
    env = {"SLURM_JOB_ID": job_id} | ({"SLURM_JOB_GPUS": gpus} if gpus else {})
    return [
        plain(f"slurmstepd: [{job_id}.batch]", f"stepd{job_id}", uid=0, cgroup=f"{cgroup}/slurm"),
        plain("bash slurm_script", f"script{job_id}", parent=f"stepd{job_id}", env=env, cgroup=f"{cgroup}/user/task_0"),
        *({"parent": f"script{job_id}"} | child for child in children),
    ]


def scene(*processes, gpus=2, gpu=None, **top):
    """`gpus` is a count or a list of tables, and `gpu` has keys for all of them."""
    card = {"name": "A100", "memory_mib": 40_960, "power_limit_w": 400} | (gpu or {})
    cards = [card | own for own in ([{}] * gpus if isinstance(gpus, int) else gpus)]
    return CaseBox(deepcopy({"title": "scene", "gpu": cards, "process": list(processes)} | top))


@dataclass
class Outcome:
    fired: list = field(default_factory=list)  # (seconds, alert)
    resolved: list = field(default_factory=list)
    steps: list = field(default_factory=list)

    @property
    def diagnoses(self):
        return [(alert.kind, alert.cause.code) for _, alert in self.fired]

    @property
    def alert(self):
        """The only one that fired."""
        [(_, alert)] = self.fired
        return alert

    @property
    def fired_after(self):
        [(seconds, _)] = self.fired
        return seconds


def play(box, minutes=3, interval=10, **settings):
    pipeline, outcome = Pipeline(Settings.model_validate(settings)), Outcome()
    for look, snapshot in enumerate(box.snapshots(minutes * MINUTE, interval)):
        step = pipeline.step(snapshot)
        outcome.fired += [(look * interval, alert) for alert in step.changes.fired]
        outcome.resolved += [(look * interval, alert) for alert in step.changes.resolved]
        outcome.steps.append(step)
    assert not pipeline.rule_errors
    return outcome
