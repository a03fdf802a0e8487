"""A training job computes in bursts or trickles, and its GPUs mostly wait."""

from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.history import RECOVERY_MARGIN
from gpuwatch.rules import gates
from gpuwatch.rules.finding import Cause, Finding, Specificity, Unknown, Verdict
from gpuwatch.text import MIB, counted, duration, gpu_list, percent, size

FILLED_BY_NEIGHBOURS = 0.3
WAITING_ON_STORAGE = 0.3
ONE_BUSY_THREAD = 0.7

_FEED_FASTER = {
    "PyTorch": "# Load batches in parallel and ahead of time, and try a larger batch:\n"
    "loader = DataLoader(dataset, batch_size, num_workers={workers}, pin_memory=True, persistent_workers=True)",
    "TensorFlow": "# Prepare batches in parallel and ahead of time, and try a larger batch:\n"
    "dataset = dataset.map(prepare, num_parallel_calls=tf.data.experimental.AUTOTUNE).prefetch(4)",
}


def judge(job: Job, box: Box, settings: Settings) -> Verdict | None:
    trickle = job.history.trickle
    if not job.profile.training_signs:
        return None
    if job.is_unsure:
        return Unknown("starved_gpu", job.id)
    if not trickle.seconds or trickle.neighbours_seconds >= FILLED_BY_NEIGHBOURS * trickle.seconds:
        return None
    fed = [holding for holding in job.opened if job.past(holding).has_computed]
    mean = trickle.gpu_seconds / trickle.seconds
    if not fed or mean >= RECOVERY_MARGIN * settings.rules.starved_gpu.utilization_below:
        return None
    # One long pause is not starving.
    held_for = trickle.seconds - (trickle.longest_gap if trickle.longest_gap > trickle.seconds / 2 else 0)
    cores, waiting = trickle.core_seconds / trickle.seconds, trickle.waiting_seconds / trickle.seconds
    reads = trickle.bytes_read / trickle.seconds
    names = gpu_list(holding.gpu.index for holding in fed)
    return Finding(
        "starved_gpu",
        gates.urgency(fed, box),
        f"{job.name} has kept {names} only {percent(mean)} busy for {duration(trickle.seconds)}",
        _cause(job, cores, waiting, reads),
        job,
        gpus=[holding.gpu for holding in fed],
        blocked=[holding.gpu for holding in fed if holding.is_blocked],
        evidence={
            "mean_utilization": round(mean, 3),
            "cpu_cores": round(cores, 2),
            "share_of_processes_waiting_on_io": round(waiting, 2),
            "read_bytes_per_second": round(reads),
        },
        specificity=Specificity.STARVED,
        held_for=held_for,
        excuse=gates.starting(job.program_age, settings.patience),
    )


def _cause(job: Job, cores: float, waiting: float, reads: float) -> Cause:
    processes = len(job.profile.model_pids)
    reads_with_idle_workers = reads >= MIB and cores < ONE_BUSY_THREAD * processes / 2
    if waiting >= WAITING_ON_STORAGE or cores < ONE_BUSY_THREAD or reads_with_idle_workers:
        measured = f"Its processes use {cores:.1f} cores and wait on I/O {percent(min(waiting, 1))} of the time"
        return Cause(
            "slow_storage",
            f"{measured}{f', reading {size(reads)} a second' if reads >= MIB else ''}. "
            "The data probably arrives too slowly.",
            "# Pack small files into large shards, or copy the data to a local SSD. With DATASET as its folder:\n"
            'rsync -a "${DATASET:?}"/ "${TMPDIR:-/tmp}/dataset/"',
        )
    loaders, framework = sum(member.is_loader for member in job.profile.members.values()), job.profile.framework
    helped = f" with {counted(loaders, 'loader worker')}" if loaders else ""
    profile = f"# See where the time goes:\npy-spy top --pid {job.profile.main.process.pid}"
    return Cause(
        "cpu_bound_input",
        f"It keeps {cores:.1f} cores busy{helped}. "
        "The GPU probably waits while batches are prepared, or the model is too small to fill it.",
        _FEED_FASTER.get(framework.name if framework else "", profile).format(workers=max(8, 2 * loaders)),
    )
