"""GPUs are held, or allotted, and nothing is being done with them."""

import shlex
from collections.abc import Iterator

from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.holdings import BARE_CONTEXT_BYTES, Tenancy, blocks
from gpuwatch.rules import gates
from gpuwatch.rules.finding import Cause, Finding, Specificity, Unknown, Verdict
from gpuwatch.text import duration, gpu_list, size

UNOWNED_SHARE = 0.03  # drivers keep about 1% for themselves
_OS_OWNS_THE_MEMORY = ("GH200", "GB200", "GB300", "GB10")


def judge(job: Job, box: Box, settings: Settings) -> Verdict | None:
    history, opened = job.history, job.opened
    if not job.holdings or any(holding.utilization for holding in job.holdings):
        return None
    if job.is_unsure or (opened and job.activity.cpu_cores is None):
        return Unknown("idle_allocation", job.id)
    names, memory = gpu_list(h.gpu.index for h in job.holdings), sum(h.memory_bytes or 0 for h in opened)
    if opened and history.quiet_for:
        held_for, cause = history.quiet_for, _cause(job)
        holds = f"{size(memory)} on {gpu_list(h.gpu.index for h in opened)}" if memory else names
        summary = f"{job.name} holds {holds} and has done no GPU or CPU work for {duration(held_for)}"
    elif history.unopened_for and not (job.profile.may_be_training and history.cpu_spell.seconds):
        held_for, cause = history.unopened_for, _allotment_unused(job)
        summary = f"{job.name} was allotted {names} and has had none open for {duration(held_for)}"
    else:
        return None
    is_abandoned = cause.code in ("orphaned", "suspended")
    is_bare = all(not h.is_blocked and (h.memory_bytes or 0) <= BARE_CONTEXT_BYTES for h in job.holdings)
    if is_bare and not is_abandoned:
        return None
    may_serve = opened and not is_abandoned and not job.profile.is_notebook
    serves = may_serve and all(job.only_serves_on(holding) for holding in opened)
    return Finding(
        "idle_allocation",
        gates.urgency(job.holdings, box),
        summary,
        cause,
        job,
        gpus=[holding.gpu for holding in job.holdings],
        blocked=[holding.gpu for holding in job.holdings if holding.is_blocked],
        evidence={"memory_bytes": memory, "cpu_cores": round(job.activity.cpu_cores or 0, 2)},
        specificity=Specificity.IDLE,
        held_for=held_for,
        excuse=gates.SERVER if serves else None if is_abandoned else gates.starting(job.age, settings.patience),
    )


def judge_box(box: Box, settings: Settings) -> Iterator[Verdict]:
    """Memory that belongs to no process. Where processes can be hidden from view, that proves nothing."""
    if box.snapshot.host.blind_spot:
        return
    for uuid, tenancy in box.tenancies.items():
        gpu, unowned = tenancy.gpu, _unowned_bytes(tenancy, box)
        if unowned is None:
            yield Unknown("idle_allocation", uuid)
        elif unowned > max(BARE_CONTEXT_BYTES, UNOWNED_SHARE * (gpu.memory_total_bytes or 0)):
            yield Finding(
                "idle_allocation",
                gates.urgency((), box),
                f"{size(unowned)} on GPU {gpu.index} is in use but belongs to no running process",
                Cause(
                    "unowned_memory",
                    "Probably a job ended, and a worker that it forked still has the device open.",
                    "# List what has the device open, and end the leftovers. If nothing has, the GPU needs a reset.\n"
                    f"sudo fuser -v /dev/nvidia{gpu.index if gpu.minor is None else gpu.minor}",
                ),
                gpus=[gpu],
                blocked=[gpu] if blocks(unowned, gpu) else [],
                evidence={"memory_bytes": unowned, "missing_pids": [context.pid for context in tenancy.strangers]},
            )


def _unowned_bytes(tenancy: Tenancy, box: Box) -> int | None:
    gpu = tenancy.gpu
    if gpu.is_sliced or any(model in gpu.name for model in _OS_OWNS_THE_MEMORY):
        return 0
    sizes = [context.memory_bytes for context in gpu.contexts if context not in tenancy.strangers]
    if gpu.memory_used_bytes is None or None in sizes or not gpu.lists_processes or tenancy.may_hide_work:
        return None
    if tenancy.strangers and any(job.is_unsure and not job.holdings for job in box.jobs.values()):
        return None  # the driver may know that job by another PID
    return gpu.memory_used_bytes - sum(size or 0 for size in sizes)


def _cause(job: Job) -> Cause:
    profile, states = job.profile, job.activity.states
    pids = " ".join(map(str, sorted({context.pid for holding in job.opened for context in holding.contexts})[:32]))
    if states == {"Z"}:
        return Cause(
            "orphaned",
            "It has exited, but a thread or a forked worker that is still there keeps its memory from being freed.",
            "# List what has the devices open, and end the leftovers:\nsudo fuser -v /dev/nvidia*",
        )
    if states and states <= {"T", "t"}:
        return Cause(
            "suspended",
            "It is stopped, probably by Ctrl-Z or a debugger. A stopped process keeps its GPU memory.",
            f"# To resume it, type fg in its terminal. To end it:\nkill {pids}; kill -CONT {pids}",
        )
    if profile.is_orphan:
        explanation = "It looks like a worker whose parent has gone, as after Ctrl-C or a crash."
        return Cause("orphaned", explanation, f"# End it:\nkill {pids}")
    if profile.is_notebook:
        return Cause(
            "idle_notebook",
            "A notebook's kernel keeps its GPU memory until it is shut down, even with the tab closed.",
            f"# Save what you need, then shut the kernel down from the Kernel menu, or:\nkill {pids}",
        )
    return Cause(
        "idle_process",
        "It may have finished without exiting, or be waiting for input, a lock or a debugger.",
        f"# If it is done, end it with kill {pids}. To see what it waits for:\npy-spy dump --pid {pids.split()[0]}",
    )


def _allotment_unused(job: Job) -> Cause:
    process = job.profile.main.process
    fix = "# If you are done, delete the pod. If it needs no GPU, drop nvidia.com/gpu from its limits."
    if job.profile.scheduler == "slurm":
        fix = f"# Work that needs no GPU can run without --gres. If you are done, give them back:\nscancel {job.id}"
    elif process.pod_name and process.pod_namespace:
        fix += f"\nkubectl delete pod --namespace {shlex.quote(process.pod_namespace)} {shlex.quote(process.pod_name)}"
    explanation = (
        "Probably it is a session that was left open, or work that needs no GPU. Until it ends, the scheduler can give "
        "these GPUs to nobody else."
    )
    return Cause("allotment_unused", explanation, fix)
