"""A training job is busy on the CPU, and no GPU computes for it."""

import shlex

from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.devices import visible_gpus
from gpuwatch.rules import gates, installs
from gpuwatch.rules.finding import Cause, Excuse, Finding, Specificity, Unknown, Verdict
from gpuwatch.text import counted, duration, gpu_list, shorten, size

_MOVE_THE_MODEL = {
    "PyTorch": '# Move the model and each batch to the GPU (in Lightning, pass accelerator="gpu"):\n'
    "assert torch.cuda.is_available()\n"
    'model = model.to("cuda")\n'
    'batch = batch.to("cuda")',
    "TensorFlow": "# Put this first, to see where each operation runs and to fail where no GPU is found:\n"
    "tf.debugging.set_log_device_placement(True)\n"
    'assert tf.config.experimental.list_physical_devices("GPU")',
    "JAX": "# Make JAX fail with its reason instead of falling back to the CPU, and restart the job:\n"
    "export JAX_PLATFORMS=cuda",
}
_ASK_FOR_ONE = "# Drop that setting, or submit the job again without asking for GPUs."
_SELECT_THE_GPU = "# Check the option that the program has for the device, and that it was built with GPU support."


def judge(job: Job, box: Box, settings: Settings) -> Verdict | None:
    profile, spell = job.profile, job.history.cpu_spell
    if not profile.may_be_training or any(holding.utilization for holding in job.holdings):
        return None
    if profile.framework and profile.framework.backend == "other":
        return None  # built for another maker's GPUs, which may well be computing
    if job.is_unsure or job.activity.cpu_cores is None:
        return Unknown("training_without_gpu", job.id)
    if spell.cores < settings.rules.training_without_gpu.busy_cores:
        return None
    cause = _cause(job, box)
    is_training = bool(profile.training_signs or job.allotment)
    doing = "is training on the CPU" if profile.training_signs else "is busy on the CPU"
    return Finding(
        "training_without_gpu",
        "warning" if is_training else "info",
        f"{job.name} {doing} ({spell.cores:.1f} cores) and has done no GPU work for {duration(spell.seconds)}",
        cause,
        job,
        gpus=[holding.gpu for holding in job.holdings],
        blocked=[holding.gpu for holding in job.holdings if holding.is_blocked],
        evidence={
            "cpu_cores": round(spell.cores, 2),
            "training_signs": list(profile.training_signs),
            "framework": installs.named(profile.framework) if profile.framework else None,
            "framework_cuda": profile.framework.cuda if profile.framework else None,
            "driver_cuda": box.snapshot.driver.cuda,
            "cuda_visible_devices": profile.env.get("CUDA_VISIBLE_DEVICES"),
            "has_context": bool(job.opened),
            "free_gpus": sorted({gpu.index for gpu in box.free_gpus}),
        },
        specificity=Specificity.WITHOUT_GPU,
        held_for=spell.seconds,
        excuse=_excuse(job, cause, settings),
    )


def _excuse(job: Job, cause: Cause, settings: Settings) -> Excuse | None:
    if not job.allotment and (choice := _choice(job)):
        return Excuse("choice", f"on the CPU by choice: {choice}")
    grace = None if cause.code == "cpu_only_build" else gates.starting(job.program_age, settings.patience)
    return gates.pausing(job, settings.patience) or grace


def _choice(job: Job) -> str | None:
    profile = job.profile
    if profile.cpu_choice or job.opened:
        return profile.cpu_choice
    request, offered = profile.request, profile.env.get("NVIDIA_VISIBLE_DEVICES")
    asked_for_none = not (request.ids or request.uuids or request.count or request.is_shared)
    if profile.scheduler == "slurm" and asked_for_none:
        return "its Slurm job asked for no GPU"
    if profile.main.process.device_nodes != 0:
        return None
    if offered in ("none", "void", ""):
        return f"NVIDIA_VISIBLE_DEVICES={offered}"
    # A CUDA image that trains without a GPU has more likely lost its GPU request.
    is_meant_for_gpus = offered == "all" and profile.training_signs
    return "its pod asked for no GPU" if profile.scheduler == "kubernetes" and not is_meant_for_gpus else None


def _cause(job: Job, box: Box) -> Cause:
    framework, driver = job.profile.framework, box.snapshot.driver
    name = installs.named(framework) if framework else "program"
    if framework and framework.backend == "cpu":
        explanation = f"Its {name} has no CUDA support; {installs.driver_limit(driver)}."
        return Cause("cpu_only_build", explanation, installs.gpu_build(job, framework, driver))
    if not job.opened and (hidden := _gpus_hidden(job, box)):
        return hidden
    needs, runs = installs.major(framework.cuda) if framework else None, installs.major(driver.cuda)
    if framework and needs and runs and needs > runs and not job.opened:
        oldest = installs.OLDEST_DRIVER.get(needs)
        return Cause(
            "driver_too_old",
            f"Its {name} is built for CUDA {framework.cuda}, but {installs.driver_limit(driver)}."
            + (f" That build needs driver {oldest} or newer." if oldest else ""),
            installs.gpu_build(job, framework, driver),
        )
    if framework and _lacks_cuda_libraries(job):
        return Cause(
            "cuda_libraries_missing",
            f"Its {name} is a CUDA build but has not loaded cuBLAS or cuDNN, so it probably could not find them.",
            installs.cuda_libraries(job, framework, driver),
        )
    fix = _MOVE_THE_MODEL.get(framework.name if framework else "", _SELECT_THE_GPU)
    if opened := job.opened:
        memory = sum(holding.memory_bytes or 0 for holding in opened)
        return Cause(
            "context_unused",
            f"It holds {size(memory) if memory else 'a context'} on {gpu_list(h.gpu.index for h in opened)} but runs "
            "nothing there. The model was probably left on the CPU, or the job is stuck preparing its data.",
            fix,
        )
    if choice := job.profile.cpu_choice:
        return Cause("gpu_never_opened", f"It was allotted GPUs, but asks for the CPU with {choice}.", _ASK_FOR_ONE)
    return Cause(
        "gpu_never_opened",
        f"Its {name} has no GPU open. Probably the code never selects one, or CUDA failed to start and it fell back "
        "to the CPU; the first lines of its log would say.",
        fix,
    )


def _gpus_hidden(job: Job, box: Box) -> Cause | None:
    process, gpus = job.profile.main.process, box.snapshot.gpus
    if process.device_nodes == 0:
        fix = "# Start the container again with GPUs. For Docker, add this to docker run:\n--gpus all"
        if job.profile.scheduler == "kubernetes":
            fix = '# Ask for a GPU in the spec of the container:\nresources: {limits: {nvidia.com/gpu: "1"}}'
        elif not process.placement.container_id:
            fix = "# Start its sandbox again with the GPUs. For Apptainer, add this to apptainer exec:\n--nv"
        return Cause("gpus_hidden", "It runs in a container that has no GPU devices.", fix)
    device_list, cards = job.profile.env.get("CUDA_VISIBLE_DEVICES"), sum(not gpu.slice_of for gpu in gpus)
    reachable = min(cards, process.device_nodes or cards)
    if device_list is None:
        return None
    if allotted := [holding.gpu for holding in job.allotment]:
        # Slurm numbers a job's GPUs from 0, unless it leaves the others within reach.
        reachable = len(allotted)
        if visible_gpus(device_list, allotted) or any(gpu in allotted for gpu in visible_gpus(device_list, gpus)):
            return None
    elif visible_gpus(device_list, gpus[:reachable] if reachable < cards else gpus):
        return None
    setting = f"CUDA_VISIBLE_DEVICES={shlex.quote(shorten(device_list, 80))}"
    fix = "# Remove the line that sets it, since the scheduler sets it for you:\n# " + setting
    if not job.allotment:
        # Inside a container the GPUs are numbered afresh.
        index = box.free_gpus[0].index if box.free_gpus and reachable == cards else 0
        fix = f"# Change it where it is set, often a launch script, and restart:\nexport CUDA_VISIBLE_DEVICES={index}"
    return Cause(
        "gpus_hidden", f"{setting} selects no GPU: it can reach {counted(reachable, 'GPU')}, numbered from 0.", fix
    )


def _lacks_cuda_libraries(job: Job) -> bool:
    """TensorFlow and JAX load these on demand, and fall back to the CPU if they can't. PyTorch would not import."""
    framework = job.profile.framework
    if not framework or framework.backend != "cuda" or framework.name == "PyTorch":
        return False
    if any(holding.is_blocked and holding.is_open for holding in job.holdings):
        return False  # it would not have filled a GPU that it couldn't use
    loaded = {library for member in job.profile.members.values() for library in member.process.cuda_libraries}
    return not loaded & {"cublas", "cudnn"}
