"""The box as the rules see it: a snapshot, with its processes grouped into jobs that have a past."""

from dataclasses import dataclass

from gpuwatch.jobs.cards import CardHistory
from gpuwatch.jobs.history import Activity, GpuHistory, JobHistory
from gpuwatch.jobs.holdings import Holding, Tenancy
from gpuwatch.jobs.profile import Profile
from gpuwatch.sampling.snapshot import Gpu, Snapshot


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    profile: Profile
    holdings: tuple[Holding, ...]  # the GPUs that it has open or was allotted
    activity: Activity
    history: JobHistory  # goes on changing: only the sampling thread may read it
    program_age: float  # of the main program
    age: float  # of the oldest process
    is_unsure: bool  # whether it may be computing where that can't be seen

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def opened(self) -> list[Holding]:
        return [holding for holding in self.holdings if holding.is_open]

    @property
    def allotment(self) -> list[Holding]:
        return [holding for holding in self.holdings if holding.is_allotted]

    def past(self, holding: Holding) -> GpuHistory:
        return self.history.gpus.get(holding.gpu.uuid) or GpuHistory()

    def homes(self) -> dict[int, Holding]:
        """By PID, the GPU on which each process holds the most memory. Loaders are left out."""
        sizes = [(c.memory_bytes or 0, c.pid, holding) for holding in self.opened for c in holding.contexts]
        ordered = sorted(sizes, key=lambda entry: entry[0])
        return {pid: holding for _, pid, holding in ordered if not self.profile.members[pid].is_loader}

    def only_serves_on(self, holding: Holding) -> bool:
        return holding.is_open and all(context.pid in self.profile.server_pids for context in holding.contexts)


@dataclass(frozen=True, slots=True)
class Box:
    snapshot: Snapshot
    span: float  # the seconds that this look accounts for: 0 for the first, and after a gap
    jobs: dict[str, Job]
    tenancies: dict[str, Tenancy]  # by UUID
    cards: dict[str, CardHistory]  # likewise; as changeable as a job's history
    free_gpus: tuple[Gpu, ...]  # neither used nor allotted

    @property
    def is_blind(self) -> bool:
        return self.snapshot.driver.problem is not None

    def weight(self, gpu: Gpu) -> float:
        """How much of a card this is: 1, or a MIG slice's share of its card's memory."""
        if not gpu.slice_of:
            return 1.0
        slices = [other for other in self.snapshot.gpus if other.slice_of == gpu.slice_of]
        card = self.tenancies.get(gpu.slice_of)
        whole = card and card.gpu.memory_total_bytes
        return gpu.memory_total_bytes / whole if whole and gpu.memory_total_bytes else 1 / len(slices)
