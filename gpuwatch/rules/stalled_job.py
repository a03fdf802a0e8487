"""A job's GPUs look fully busy, but draw the flat, low power of a kernel that waits in a loop."""

from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.history import is_spinning
from gpuwatch.rules import gates
from gpuwatch.rules.finding import Cause, Excuse, Finding, Specificity, Unknown, Verdict
from gpuwatch.text import duration, gpu_list


def judge(job: Job, box: Box, settings: Settings) -> Verdict | None:
    spin = job.history.spin
    # A lone native kernel, such as a search or FP64 on a gaming card, can work for hours and look just like this.
    if spin is None or not (job.profile.framework or job.profile.main.rank or len(job.opened) > 1):
        return None
    spinning = [holding for holding in job.opened if holding.utilization]
    if job.is_unsure or not spinning or not all(is_spinning(holding, settings.rules) for holding in spinning):
        return Unknown("stalled_job", job.id)
    watts = sum(holding.gpu.power_watts or 0 for holding in spinning) / len(spinning)
    limit = max(holding.gpu.health.power_limit_watts or 0 for holding in spinning)
    homes = job.homes()
    odd = [job.profile.members[pid] for pid, home in homes.items() if not home.utilization]
    names = [f"rank {member.rank}" if member.rank else f"process {member.process.pid}" for member in odd]
    where = gpu_list(homes[member.process.pid].gpu.index for member in odd)
    suspect = (
        f"The one that differs is {', '.join(names[:8])}, idle on {where}: the others are probably waiting for it."
        if odd
        else "No rank on this machine differs, so one on another machine may have died or fallen behind."
    )
    pid = odd[0].process.pid if odd else next(iter(homes), job.profile.main.process.pid)
    return Finding(
        "stalled_job",
        "warning",
        f"{job.name} looks hung: {gpu_list(holding.gpu.index for holding in spinning)} at 100% but only "
        f"{watts:.0f} of {limit:.0f} W, with no memory traffic, for {duration(spin.seconds)}",
        Cause(
            "collective_hang",
            f"This is how ranks look while they wait in a collective operation, so a hang is suspected. {suspect}",
            "# When you restart it, set NCCL_DEBUG=INFO to log what NCCL does. To see where it is stuck:\n"
            f"py-spy dump --pid {pid}",
        ),
        job,
        gpus=[holding.gpu for holding in job.opened],
        blocked=[holding.gpu for holding in job.opened if holding.is_blocked],
        evidence={"power_watts": round(watts), "power_limit_watts": limit, "differing": names},
        specificity=Specificity.STALLED,
        held_for=spin.seconds,
        # A server's ranks may spin while its first rank waits for a request.
        excuse=gates.SERVER
        if job.profile.is_server and len(spinning) < len(job.opened)
        else _has_waited_before(job, spin.seconds),
    )


def _has_waited_before(job: Job, seconds: float) -> Excuse | None:
    longest = job.history.longest_spin
    if seconds < gates.LEARNED_MARGIN * longest:
        return Excuse("pausing", f"it has come back from such a wait of {duration(longest)} before")
    return None
