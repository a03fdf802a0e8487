"""Works out how much of a GPU's work is one job's. The answer is working, idle or unknown."""

from collections.abc import Collection
from dataclasses import dataclass

from gpuwatch.sampling.snapshot import Context, Gpu
from gpuwatch.text import MIB

HELD_FLOOR_BYTES = 16 * MIB  # NCCL can list every rank on every GPU with next to nothing
BARE_CONTEXT_BYTES = 1200 * MIB  # what opening a GPU can take, before any data
BLOCKING_SHARE = 0.1
NOTICEABLE = 0.05
DESKTOP_AT_REST, DESKTOP_AT_MOST = 0.02, 0.1


@dataclass(frozen=True, slots=True)
class Holding:
    """One job on one GPU, at one look."""

    gpu: Gpu
    contexts: tuple[Context, ...]
    memory_bytes: int | None
    utilization: float | None
    is_open: bool
    is_allotted: bool

    @property
    def may_be_computing(self) -> bool:
        """Also true where the GPU works and the job's part in that can't be told."""
        return bool(self.utilization) or (self.utilization is None and (self.gpu.utilization or 0) >= NOTICEABLE)

    @property
    def is_blocked(self) -> bool:
        return self.is_allotted or blocks(self.memory_bytes, self.gpu)

    @property
    def neighbours_utilization(self) -> float:
        return max(0.0, (self.gpu.utilization or 0) - (self.utilization or 0))


class Tenancy:
    """Who is on one GPU. Totals are taken once, so that many jobs on a GPU cost no more each than one."""

    def __init__(self, gpu: Gpu, identified: Collection[int], mps_servers: Collection[int]) -> None:
        self.gpu = gpu
        computing = [context for context in gpu.contexts if context.kind != "graphics"]
        self._tenants = len(computing)
        self._has_desktop = len(computing) < len(gpu.contexts)
        self._sampled = sum(context.utilization or 0 for context in gpu.contexts)
        self._unlisted_is_busy = any(
            c.kind == "unlisted" and c.utilization and c.pid not in identified for c in computing
        )
        self.has_mps = any(context.kind == "mps" or context.pid in mps_servers for context in computing)
        self.strangers = [context for context in computing if context.pid not in identified]
        self.is_free = gpu.status == "ok" and gpu.lists_processes and not computing and not gpu.is_sliced
        self.is_free &= (gpu.utilization or 0) < DESKTOP_AT_MOST and not blocks(gpu.memory_used_bytes, gpu)

    @property
    def may_hide_work(self) -> bool:
        """Whether a job that seems to have no context could be computing here."""
        gpu = self.gpu
        if gpu.status != "ok":
            return True
        if gpu.is_sliced or gpu.utilization == 0:
            return False
        if not gpu.lists_processes or self.has_mps or any(context.utilization != 0 for context in self.strangers):
            return True
        return not self._tenants and (gpu.utilization or 0) - self._sampled >= DESKTOP_AT_MOST

    def holding(self, contexts: tuple[Context, ...], *, is_allotted: bool) -> Holding:
        sizes = [context.memory_bytes for context in contexts]
        memory = None if None in sizes else sum(size or 0 for size in sizes)
        if memory is None and self.gpu.lists_processes and len(contexts) == len(self.gpu.contexts):
            memory = self.gpu.memory_used_bytes  # it has the GPU to itself
        utilization = self._utilization(contexts)
        is_open = bool(contexts) and (memory is None or memory >= HELD_FLOOR_BYTES or bool(utilization))
        return Holding(self.gpu, contexts, memory, utilization, is_open, is_allotted)

    def _utilization(self, contexts: tuple[Context, ...]) -> float | None:
        device = self.gpu.utilization
        if not contexts:
            return None if self.may_hide_work else 0.0
        own = sum(context.utilization or 0 for context in contexts)
        is_alone = len(contexts) == self._tenants
        if own:
            return device if device and is_alone and own >= self._sampled else min(own, 1.0)
        if device == 0:
            return 0.0
        if self.has_mps or self._unlisted_is_busy:
            return None
        has_own_samples = all(context.utilization is not None for context in contexts)
        if device is None:
            return 0.0 if has_own_samples else None
        if has_own_samples and self._sampled:
            return 0.0  # the work is a neighbour's
        if not is_alone:
            return 0.0 if has_own_samples and device < NOTICEABLE else None
        if self._has_desktop and device < DESKTOP_AT_MOST:
            return 0.0 if device <= DESKTOP_AT_REST else None
        return device


def blocks(memory_bytes: int | None, gpu: Gpu) -> bool:
    return bool(memory_bytes and gpu.memory_total_bytes and memory_bytes >= BLOCKING_SHARE * gpu.memory_total_bytes)
