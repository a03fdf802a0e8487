"""What each job has been seen to do. Durations add up watched time only, so a gap in the samples proves nothing.

The store keeps these records by field name: give a new field a default, and rename none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuwatch.config.settings import Rules, Settings
from gpuwatch.jobs.holdings import Holding
from gpuwatch.text import MIB

RECENT_S = 60.0  # a GPU or a process that computed this lately is at work
CPU_REST_S = 60.0  # a shorter rest doesn't end a spell of work on the CPU
QUIET_DISK_BYTES_PER_S = MIB
LONGEST_TRICKLE_GAP_S = 120.0
RECOVERY_MARGIN = 1.25
PINNED, NO_TRAFFIC, FLAT_POWER = 0.99, 0.02, 0.06


@dataclass(frozen=True, slots=True)
class Look:
    uptime: float
    span: float  # the seconds that this look accounts for
    settings: Settings


@dataclass(frozen=True, slots=True)
class Activity:
    """What a job's processes did off the GPU, at one look."""

    cpu_cores: float | None = None
    model_cores: float | None = None  # without compilers and other tools
    read_bytes_per_second: float = 0.0
    waiting_share: float = 0.0  # of its processes, in uninterruptible sleep
    states: frozenset[str] = frozenset()  # of those that hold a GPU


@dataclass(slots=True)
class GpuHistory:
    idle_for: float = 0.0
    left_out_for: float = 0.0  # the part of that in which another of the job's GPUs was at work
    has_computed: bool = False
    computed_at: dict[int, float] = field(default_factory=dict)  # uptime, by PID

    @property
    def is_at_work(self) -> bool:
        return self.has_computed and self.idle_for < RECENT_S


@dataclass(slots=True)
class CpuSpell:
    """Work on the CPU with none on a GPU."""

    seconds: float = 0.0
    core_seconds: float = 0.0
    rest: float = 0.0

    @property
    def cores(self) -> float:
        return self.core_seconds / self.seconds if self.seconds else 0.0


@dataclass(slots=True)
class Trickle:
    """A spell of little GPU work. `shortfall` grows below the threshold and shrinks above it; at 0 the spell ends."""

    seconds: float = 0.0
    shortfall: float = 0.0
    gap: float = 0.0
    longest_gap: float = 0.0
    gpu_seconds: float = 0.0
    neighbours_seconds: float = 0.0
    core_seconds: float = 0.0
    waiting_seconds: float = 0.0
    bytes_read: float = 0.0


@dataclass(slots=True)
class Spin:
    """A spell in which GPUs look fully busy but draw little power."""

    seconds: float = 0.0
    watts: dict[str, tuple[float, float]] = field(default_factory=dict)  # lowest and highest, by UUID


@dataclass(slots=True)
class JobHistory:
    processes: dict[int, float] = field(default_factory=dict)  # start times, by PID
    missing_for: float = 0.0
    gpus: dict[str, GpuHistory] = field(default_factory=dict)
    longest_pause: float = 0.0
    longest_spin: float = 0.0
    quiet_for: float = 0.0  # with neither GPU, CPU nor disk work
    unopened_for: float = 0.0  # with an allotment, and no GPU open
    cpu_spell: CpuSpell = field(default_factory=CpuSpell)
    trickle: Trickle = field(default_factory=Trickle)
    spin: Spin | None = None

    def record(self, holdings: Sequence[Holding], activity: Activity, look: Look, *, is_unsure: bool) -> None:
        pasts = [self._record_gpu(holding, look) for holding in holdings]
        if len(pasts) > 1 and any(past.is_at_work for past in pasts):
            for holding, past in zip(holdings, pasts, strict=True):
                past.left_out_for += look.span if holding.utilization == 0 else 0.0
        is_open = any(holding.is_open for holding in holdings)
        if is_open or not holdings:
            self.unopened_for = 0.0
        if any(holding.may_be_computing for holding in holdings):
            self.quiet_for, self.unopened_for, self.cpu_spell = 0.0, 0.0, CpuSpell()
        elif not is_unsure:
            self.unopened_for += look.span if holdings and not is_open else 0.0
            self._record_cpu(activity, look, is_open)
        if not is_unsure:
            self._record_trickle(holdings, activity, look)
            self._record_spin([holding for holding in holdings if holding.is_open], look)

    def _record_gpu(self, holding: Holding, look: Look) -> GpuHistory:
        past = self.gpus.get(holding.gpu.uuid) or self.gpus.setdefault(holding.gpu.uuid, GpuHistory())
        if holding.may_be_computing:
            if past.has_computed:
                self.longest_pause = max(self.longest_pause, past.idle_for)
            past.idle_for, past.left_out_for, past.has_computed = 0.0, 0.0, True
            past.computed_at = {
                context.pid: look.uptime if context.utilization else past.computed_at[context.pid]
                for context in holding.contexts
                if context.utilization or context.pid in past.computed_at
            }
        elif holding.utilization is not None:
            past.idle_for += look.span
        return past

    def _record_cpu(self, activity: Activity, look: Look, is_open: bool) -> None:
        if activity.cpu_cores is None:
            return
        busy_cores, spell = look.settings.rules.training_without_gpu.busy_cores, self.cpu_spell
        is_quiet = activity.cpu_cores < busy_cores and activity.read_bytes_per_second < QUIET_DISK_BYTES_PER_S
        self.quiet_for = self.quiet_for + look.span if is_quiet and is_open else 0.0
        if activity.model_cores and activity.model_cores >= busy_cores:
            spell.seconds += spell.rest + look.span
            spell.core_seconds += activity.model_cores * look.span
            spell.rest = 0.0
        elif spell.seconds:
            spell.rest += look.span
            if spell.rest >= CPU_REST_S:
                self.cpu_spell = CpuSpell()

    def _record_trickle(self, holdings: Sequence[Holding], activity: Activity, look: Look) -> None:
        trickle, span, rule = self.trickle, look.span, look.settings.rules.starved_gpu
        threshold, longest_gap = rule.utilization_below, LONGEST_TRICKLE_GAP_S
        if trickle.seconds >= max(rule.hold, LONGEST_TRICKLE_GAP_S):
            # Once it has lasted, a near miss or a pause doesn't end it: the alert would only come back.
            threshold, longest_gap = RECOVERY_MARGIN * threshold, max(longest_gap, look.settings.patience.pause)
        total = sum(holding.utilization or 0 for holding in holdings)
        if not total:
            trickle.gap += span
            if trickle.gap > longest_gap or not any(holding.is_open for holding in holdings):
                self.trickle = Trickle(gap=longest_gap + 1)
            return
        # A gap counts only once the job has come back from it, and a long one is a pause.
        gap = trickle.gap if trickle.gap <= longest_gap else 0.0
        seconds = gap + span
        trickle.shortfall = min(trickle.shortfall + threshold * gap, threshold * LONGEST_TRICKLE_GAP_S)
        trickle.shortfall += (threshold - total) * span
        if trickle.shortfall <= 0:
            self.trickle = Trickle()
            return
        trickle.seconds += seconds
        trickle.gap, trickle.longest_gap = 0.0, max(trickle.longest_gap, gap)
        trickle.gpu_seconds += total * span
        trickle.neighbours_seconds += seconds * min(h.neighbours_utilization for h in holdings if h.utilization)
        trickle.core_seconds += seconds * (activity.cpu_cores or 0)
        trickle.waiting_seconds += seconds * activity.waiting_share
        trickle.bytes_read += seconds * activity.read_bytes_per_second

    def _record_spin(self, opened: Sequence[Holding], look: Look) -> None:
        spinning = [is_spinning(holding, look.settings.rules) for holding in opened if holding.utilization]
        if None in spinning and False not in spinning:
            return
        if not spinning or False in spinning:
            if spinning and self.spin:
                self.longest_spin = max(self.longest_spin, self.spin.seconds)
            self.spin = None
            return
        spin = self.spin or Spin(-look.span)
        spin.seconds += look.span
        for gpu in (holding.gpu for holding in opened if holding.utilization):
            watts = gpu.power_watts or 0.0
            lowest, highest = spin.watts.get(gpu.uuid, (watts, watts))
            spin.watts[gpu.uuid] = lowest, highest = min(lowest, watts), max(highest, watts)
            if highest - lowest > FLAT_POWER * (gpu.health.power_limit_watts or 0):
                spin = Spin()
        self.spin = spin


def is_spinning(holding: Holding, rules: Rules) -> bool | None:
    """Whether the GPU looks like a kernel that waits in a loop. `None` where the card doesn't tell."""
    gpu, limit = holding.gpu, holding.gpu.health.power_limit_watts
    if gpu.utilization is not None and gpu.utilization < PINNED:
        return False
    if gpu.utilization is None or gpu.memory_traffic is None or gpu.power_watts is None or not limit:
        return None
    return gpu.memory_traffic <= NO_TRAFFIC and gpu.power_watts <= rules.stalled_job.power_below * limit
