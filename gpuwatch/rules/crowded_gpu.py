"""One job's processes pile onto a GPU while others are free, or leave stray contexts on it."""

from collections.abc import Mapping, Sequence

from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.devices import visible_gpus
from gpuwatch.jobs.history import RECENT_S
from gpuwatch.jobs.holdings import BARE_CONTEXT_BYTES, Holding
from gpuwatch.jobs.programs import Member
from gpuwatch.rules import gates
from gpuwatch.rules.finding import Cause, Finding, Specificity, Unknown, Verdict
from gpuwatch.sampling.snapshot import Context, Gpu
from gpuwatch.text import MIB, counted, gpu_list, size

SATURATED = 0.8
SMALLEST_STRAY_BYTES = 100 * MIB

_SELECT_DEVICE = {
    "PyTorch": '# In each rank, before any other CUDA call:\ntorch.cuda.set_device(int(os.environ["{variable}"]))\n'
    '# and load checkpoints with torch.load(path, map_location="cpu").',
}
_SELECT_BY_LIST = (
    '# In each rank, before the framework is imported:\nos.environ["CUDA_VISIBLE_DEVICES"] = os.environ["{variable}"]'
)
_ONE_FOR_EACH_WORKER = "# Give each worker its own GPU with CUDA_VISIBLE_DEVICES. In Ray, set num_gpus on the actor."
_SELECT_IN_A_WRAPPER = (
    "# Use the option that the program has for several GPUs, or start each rank through a script that has:\n"
    'export CUDA_VISIBLE_DEVICES="${variable}"'
)


def judge(job: Job, box: Box, settings: Settings) -> Verdict | None:
    if len(job.profile.members) < 2 or job.profile.is_server:
        return None
    if job.is_unsure:
        return Unknown("crowded_gpu", job.id)
    if not any(len(holding.contexts) > 1 for holding in job.holdings):
        return None
    homes = job.homes()
    return _piled(job, homes, box, settings) or _strays(job, homes, settings)


def _piled(job: Job, homes: Mapping[int, Holding], box: Box, settings: Settings) -> Finding | None:
    for holding in job.opened:
        past = job.past(holding)
        if not past.is_at_work or box.tenancies[holding.gpu.uuid].has_mps:
            continue
        residents = [job.profile.members[pid] for pid, home in homes.items() if home is holding]
        residents = [member for member in residents if member.process.pid not in job.profile.server_pids]
        if past.computed_at:
            recent = {pid for pid, at in past.computed_at.items() if box.snapshot.uptime - at < RECENT_S}
            residents = [member for member in residents if member.process.pid in recent]
        are_ranks = len({member.rank for member in residents}) > 1
        free = _usable(job, homes, residents, box, are_ranks=are_ranks)
        if free and (are_ranks or (job.profile.framework and _is_a_pile(residents, holding))):
            names = gpu_list(gpu.index for gpu in free)
            return Finding(
                "crowded_gpu",
                "warning",
                f"{job.name} runs {counted(len(residents), 'rank' if are_ranks else 'process')} on GPU "
                f"{holding.gpu.index} while {names} {'is' if len(free) == 1 else 'are'} free",
                Cause(
                    "ranks_share_gpu",
                    "They take turns on one GPU. Probably none selects a device, so each gets the first.",
                    _fix(job) if are_ranks else _ONE_FOR_EACH_WORKER,
                ),
                job,
                gpus=[holding.gpu],
                blocked=[other.gpu for other in job.allotment if other.gpu in free],
                evidence={"pids": [m.process.pid for m in residents], "free_gpus": [gpu.index for gpu in free]},
                specificity=Specificity.CROWDED,
                excuse=gates.starting(job.program_age, settings.patience),
            )
    return None


def _is_a_pile(residents: Sequence[Member], holding: Holding) -> bool:
    """Workers that are not ranks often share a GPU on purpose, and lose nothing until it is full."""
    if holding.is_allotted and len(residents) > 1 and len({member.command.program for member in residents}) == 1:
        return True
    return len(residents) > 2 and (holding.gpu.utilization or 0) >= SATURATED


def _usable(
    job: Job, homes: Mapping[int, Holding], residents: Sequence[Member], box: Box, *, are_ranks: bool
) -> list[Gpu]:
    """The free GPUs that these processes could have had."""
    if job.profile.scheduler:
        return [h.gpu for h in job.allotment if h not in homes.values() and not job.past(h).has_computed]
    gpus = box.snapshot.gpus
    if (job.profile.main.process.device_nodes or len(gpus)) < len(gpus):
        return []
    if are_ranks and job.profile.framework:  # a simulation's ranks are often given one GPU on purpose
        return list(box.free_gpus)
    visible = [gpu for one in residents for gpu in visible_gpus(one.process.env.get("CUDA_VISIBLE_DEVICES"), gpus)]
    return [gpu for gpu in box.free_gpus if gpu in visible]


def _strays(job: Job, homes: Mapping[int, Holding], settings: Settings) -> Finding | None:
    strays = [
        (holding, context)
        for holding in job.opened
        if holding in homes.values()
        for context in holding.contexts
        if homes.get(context.pid, holding) is not holding
        and _is_stray_sized(context, homes[context.pid])
        and context.pid not in job.past(holding).computed_at
        and job.past(homes[context.pid]).has_computed
    ]
    if not strays:
        return None
    gpus = list({holding.gpu.uuid: holding.gpu for holding, _ in strays}.values())
    memory = sum(context.memory_bytes or 0 for _, context in strays)
    return Finding(
        "crowded_gpu",
        "info",
        f"{job.name} leaves {counted(len(strays), 'stray context')} ({size(memory)}) on "
        f"{gpu_list(gpu.index for gpu in gpus)}",
        Cause(
            "stray_contexts",
            "Ranks that compute elsewhere have opened it too, probably before they selected their own GPU or while "
            "loading a checkpoint. It will run out of memory before the others do.",
            _fix(job),
        ),
        job,
        gpus=gpus,
        evidence={"pids": sorted({context.pid for _, context in strays}), "memory_bytes": memory},
        specificity=Specificity.STRAY_CONTEXTS,
        excuse=gates.starting(job.program_age, settings.patience),
    )


def _is_stray_sized(context: Context, home: Holding) -> bool:
    """A checkpoint loaded onto the wrong GPU is large. That counts only where it is known to be unused."""
    largest = (home.memory_bytes or 0) / 2 if context.utilization == 0 else 0
    return SMALLEST_STRAY_BYTES <= (context.memory_bytes or 0) <= max(largest, BARE_CONTEXT_BYTES)


def _fix(job: Job) -> str:
    names = {name for member in job.profile.members.values() for name in member.process.env}
    launchers = {"LOCAL_RANK": "LOCAL_RANK", "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_LOCAL_RANK"}
    launchers |= {"PMI_RANK": "MPI_LOCALRANKID", "SLURM_STEP_ID": "SLURM_LOCALID"}
    variable = next((variable for sign, variable in launchers.items() if sign in names), "LOCAL_RANK")
    framework = job.profile.framework
    template = _SELECT_DEVICE.get(framework.name, _SELECT_BY_LIST) if framework else _SELECT_IN_A_WRAPPER
    return template.format(variable=variable)
