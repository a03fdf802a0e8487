"""The patience that several rules share."""

from collections.abc import Iterable

from gpuwatch.config.settings import Patience
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.holdings import Holding
from gpuwatch.kinds import Severity
from gpuwatch.rules.finding import Excuse
from gpuwatch.text import duration

LEARNED_MARGIN = 1.5
SERVER = Excuse("server", "it is a server, and servers idle between requests")


def starting(age: float, patience: Patience) -> Excuse | None:
    if age >= patience.startup_grace:
        return None
    return Excuse(
        "starting", f"it started {duration(age)} ago, and may take {duration(patience.startup_grace)} to get going"
    )


def allowed_pause(job: Job, patience: Patience) -> float:
    return max(patience.pause, LEARNED_MARGIN * job.history.longest_pause)


def pausing(job: Job, patience: Patience) -> Excuse | None:
    """An excuse while any GPU that the job has computed on is still within its pause."""
    rests = [past.idle_for for past in job.history.gpus.values() if past.has_computed]
    allowed = allowed_pause(job, patience)
    # A GPU that the job has let go of keeps the count that it had then.
    rest = max(min(rests), job.history.cpu_spell.seconds) if rests else allowed
    if rest >= allowed:
        return None
    return Excuse("pausing", f"it computed {duration(rest)} ago, and may pause for {duration(allowed)}")


def urgency(holdings: Iterable[Holding], box: Box) -> Severity:
    """Slow waste interrupts people only where it keeps someone else from a GPU."""
    return "warning" if not box.free_gpus or any(holding.is_allotted for holding in holdings) else "info"
