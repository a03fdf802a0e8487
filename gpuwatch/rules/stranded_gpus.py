"""A job holds, or was allotted, several GPUs and computes on only some."""

from collections.abc import Sequence

from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.history import RECENT_S, is_spinning
from gpuwatch.jobs.holdings import BARE_CONTEXT_BYTES, Holding
from gpuwatch.rules import gates
from gpuwatch.rules.finding import Cause, Excuse, Finding, Specificity, Unknown, Verdict
from gpuwatch.text import counted, duration, gpu_list, size

_SPREAD = {
    "PyTorch": "wrap the model in DistributedDataParallel and start it with torchrun --nproc-per-node {count}",
    "TensorFlow": "build the model in the scope of a tf.distribute.MirroredStrategy",
    "JAX": "shard the batch over all of jax.devices",
}


def judge(job: Job, box: Box, settings: Settings) -> Verdict | None:
    if len(job.holdings) < 2:
        return None
    allowed = gates.allowed_pause(job, settings.patience)
    candidates = [holding for holding in job.holdings if not (holding.utilization or job.only_serves_on(holding))]
    idle = [
        holding
        for holding in candidates
        if holding.utilization == 0 and (not job.past(holding).has_computed or job.past(holding).idle_for >= allowed)
    ]
    if not idle:
        return Unknown("stranded_gpus", job.id) if any(holding.utilization is None for holding in candidates) else None
    used = [holding for holding in job.holdings if holding not in idle]
    if not any(_is_at_work(job, holding) for holding in used):
        # While the whole job rests, its GPUs are neither stranded nor back at work.
        return Unknown("stranded_gpus", job.id) if used else None
    idle_for = max(_stranded_for(job, holding) for holding in idle)
    idle = [holding for holding in idle if _stranded_for(job, holding) >= min(idle_for, RECENT_S)]
    verb = "holds" if all(holding.is_open for holding in idle) else "was allotted"
    return Finding(
        "stranded_gpus",
        "warning",
        f"{job.name} {verb} {len(job.holdings)} GPUs but has computed only on {_names(used)} for {duration(idle_for)}",
        _cause(job, used, idle),
        job,
        gpus=[holding.gpu for holding in idle],
        blocked=[holding.gpu for holding in idle if holding.is_blocked],
        evidence={
            "computing_gpus": [holding.gpu.index for holding in used],
            "allotted_gpus": [holding.gpu.index for holding in job.allotment],
            "idle_memory_bytes": sum(holding.memory_bytes or 0 for holding in idle),
        },
        specificity=Specificity.STRANDED,
        held_for=idle_for,
        excuse=gates.starting(job.program_age, settings.patience) or _taking_turns(job, used, idle_for, settings),
    )


def _is_at_work(job: Job, holding: Holding) -> bool:
    if job.only_serves_on(holding):
        return bool(job.allotment)
    return holding.utilization is not None and job.past(holding).is_at_work


def _stranded_for(job: Job, holding: Holding) -> float:
    """A long start-up, with every GPU idle, doesn't count. A server is at work even while it waits."""
    past = job.past(holding)
    return past.idle_for if job.profile.is_server else past.left_out_for


def _taking_turns(job: Job, used: Sequence[Holding], idle_for: float, settings: Settings) -> Excuse | None:
    """In a short look, a GPU may only be waiting for its turn."""
    work_moves = len(used) > 1 and any(not h.utilization or is_spinning(h, settings.rules) for h in used)
    if work_moves and idle_for < RECENT_S:
        return Excuse("pausing", "its work moves from GPU to GPU, and the idle ones may be next")
    return None


def _cause(job: Job, used: Sequence[Holding], idle: Sequence[Holding]) -> Cause:
    opened, fix = [holding for holding in idle if holding.is_open], _fix(job, used)
    if not opened:
        return Cause(
            "allotment_unused",
            f"It has not opened {_names(idle)} of its allotment, which the scheduler can give to nobody else. "
            "Probably the program was started for fewer GPUs than the job asked for.",
            fix,
        )
    resting = sorted(pid for pid, home in job.homes().items() if home in opened)
    working = {pid for holding in used for pid in job.past(holding).computed_at}
    working = working or {context.pid for holding in used for context in holding.contexts}
    if members := [job.profile.members[pid] for pid in resting if pid not in working]:
        who = ", ".join(f"rank {m.rank}" if m.rank else f"process {m.process.pid}" for m in members[:8])
        return Cause(
            "idle_rank",
            f"On {_names(opened)}, {who} computes nothing while the rest of the job does. It is probably waiting, "
            "has no share of the data, or has put its model on another device.",
            "# Each rank must select its own GPU before it builds the model. To see where it waits:\n"
            f"py-spy dump --pid {members[0].process.pid}",
        )
    framework, memory = job.profile.framework, sum(holding.memory_bytes or 0 for holding in opened)
    taken = f" ({size(memory)} in all)" if memory else ""
    if framework and framework.name in ("TensorFlow", "JAX"):
        return Cause(
            "framework_grabs_all_gpus",
            f"{framework.name} opens every GPU that it can see, but computes on one unless told otherwise. "
            f"It has taken memory on {_names(opened)}{taken}.",
            fix,
        )
    is_bare = memory <= BARE_CONTEXT_BYTES * len(opened)
    reason = "Probably a call touched them before the device was chosen." if is_bare else "Its work is not spread."
    if "maps" in job.profile.main.process.unreadable:
        reason = "Its framework cannot be read without its owner's rights; TensorFlow and JAX do this by default."
    return Cause("work_not_spread", f"It holds memory on {_names(opened)}{taken} but runs nothing there. {reason}", fix)


def _fix(job: Job, used: Sequence[Holding]) -> str:
    framework, count = job.profile.framework, len(job.holdings)
    how = _SPREAD.get(framework.name if framework else "", "start one process for each").format(count=count)
    spread = f"# To use all {count}, {how}."
    if job.allotment and job.profile.scheduler == "slurm":
        ask = f"# Otherwise ask for {counted(len(used), 'GPU')} next time, in the script or on the command line:"
        return f"{spread}\n{ask}\n#SBATCH --gres=gpu:{len(used)}"
    if job.allotment:
        limits = f'resources: {{limits: {{nvidia.com/gpu: "{len(used)}"}}}}'
        return f"{spread}\n# Otherwise ask for fewer in the spec of the pod:\n{limits}"
    # Inside a container the GPUs are numbered afresh, and only UUIDs mean the same.
    in_container = job.profile.main.process.placement.container_id
    devices = ",".join(holding.gpu.uuid if in_container else str(holding.gpu.index) for holding in used)
    if job.profile.is_notebook:
        return (
            f"{spread}\n# Otherwise restart the kernel, and put this before any other import:\n"
            f'import os; os.environ["CUDA_VISIBLE_DEVICES"] = "{devices}"'
        )
    return f"{spread}\n# Otherwise restart it on only what it uses:\nexport CUDA_VISIBLE_DEVICES={devices}"


def _names(holdings: Sequence[Holding]) -> str:
    return gpu_list(holding.gpu.index for holding in holdings)
