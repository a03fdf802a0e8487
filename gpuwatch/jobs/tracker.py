"""Turns each snapshot into a `Box`, and carries the histories from one to the next."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box, Job
from gpuwatch.jobs.cards import CardHistory
from gpuwatch.jobs.devices import allotted_gpus
from gpuwatch.jobs.grouping import Grouper, is_slurm_id
from gpuwatch.jobs.history import Activity, JobHistory, Look
from gpuwatch.jobs.holdings import Holding, Tenancy
from gpuwatch.jobs.profile import Profile, describe
from gpuwatch.jobs.programs import Catalog, Member
from gpuwatch.sampling.snapshot import Context, Gpu, Load, Snapshot

LONGEST_SPAN_S = 20.0  # a longer wait between looks is a gap
REMEMBER_MISSING_S = 120.0

Contexts = dict[str, list[Context]]  # one job's, by GPU UUID


@dataclass(slots=True)
class Past:
    """All that the tracker has learned since boot. The store keeps it by field name."""

    boot_id: str = ""
    uptime: float | None = None
    jobs: dict[str, JobHistory] = field(default_factory=dict)
    cards: dict[str, CardHistory] = field(default_factory=dict)


class Tracker:
    def __init__(self, settings: Settings, past: Past, focus: Collection[int] = ()) -> None:
        """A process in `focus` is a job even if nothing ties it to a GPU."""
        self._settings, self._past, self._focus = settings, past, focus
        known = {key: job_id for job_id, history in past.jobs.items() for key in history.processes.items()}
        self._grouper = Grouper(Catalog(settings.programs), past.boot_id, known)
        self._profiles: dict[str, tuple[tuple[Member, ...], set[int], Profile | None]] = {}

    def update(self, snapshot: Snapshot) -> Box:
        past = self._past
        span = 0.0 if past.uptime is None else snapshot.uptime - past.uptime
        look = Look(snapshot.uptime, span if 0 < span <= LONGEST_SPAN_S else 0.0, self._settings)
        past.uptime = snapshot.uptime
        snapshot = self._record_cards(snapshot)
        groups = self._grouper.group(snapshot.processes, forget=not snapshot.settling)
        tenancies, contexts = self._survey(snapshot, groups)
        profiles = self._describe(groups, contexts)
        allotments = _allotments(profiles, contexts, snapshot.gpus)
        hiding = [tenancy for tenancy in tenancies.values() if tenancy.may_hide_work or _has_strangers(tenancy)]
        jobs = {}
        for job_id, profile in profiles.items():
            history = past.jobs.get(job_id) or past.jobs.setdefault(job_id, JobHistory())
            holdings = _holdings(contexts.get(job_id, {}), allotments.get(job_id, ()), history, tenancies)
            is_unsure = bool(snapshot.driver.problem) or _is_unsure(profile, holdings, hiding)
            activity = _activity(profile, holdings, snapshot.loads)
            history.processes = {pid: member.process.started for pid, member in profile.members.items()}
            if not snapshot.driver.problem:
                history.record(holdings, activity, look, is_unsure=is_unsure)
            program_age = snapshot.uptime - profile.main.process.started
            age = snapshot.uptime - groups[job_id][0].process.started
            jobs[job_id] = Job(job_id, profile, holdings, activity, history, program_age, age, is_unsure)
        self._forget_missing(jobs, 0.0 if snapshot.settling else look.span)
        allotted = {uuid for uuids in allotments.values() for uuid in uuids}
        free = tuple(tenancy.gpu for uuid, tenancy in tenancies.items() if tenancy.is_free and uuid not in allotted)
        return Box(snapshot, look.span, jobs, tenancies, past.cards, free)

    def _record_cards(self, snapshot: Snapshot) -> Snapshot:
        """Also gives a card that was lost before this start the UUID that it had."""
        cards, gpus = self._past.cards, []
        for gpu in snapshot.gpus:
            if gpu.status != "ok" and gpu.uuid not in cards:
                present = {other.uuid for other in snapshot.gpus}
                known = [uuid for uuid, card in cards.items() if card.index == gpu.index and uuid not in present]
                gpu = replace(gpu, uuid=known[0], name=cards[known[0]].name) if known else gpu
            elif not gpu.slice_of:
                card = cards.get(gpu.uuid) or cards.setdefault(gpu.uuid, CardHistory(gpu.index, gpu.name))
                card.record(gpu, snapshot.uptime)
            gpus.append(gpu)
        return snapshot if all(gpu.status == "ok" for gpu in gpus) else replace(snapshot, gpus=tuple(gpus))

    def _survey(
        self, snapshot: Snapshot, groups: Mapping[str, Sequence[Member]]
    ) -> tuple[dict[str, Tenancy], dict[str, Contexts]]:
        members = self._grouper.members
        pids = {context.pid for gpu in snapshot.gpus for context in gpu.contexts} & members.keys()
        if snapshot.host.blind_spot == "pid_namespace":
            # The driver may speak of the host's PIDs, which match ours by chance.
            pids = {pid for pid in pids if "cuda" in members[pid].process.cuda_libraries}
        mps_servers = {pid for pid in pids if members[pid].command.program == "nvidia-cuda-mps-server"}
        job_of = {member.process.pid: job_id for job_id, group in groups.items() for member in group}
        contexts: dict[str, Contexts] = {}
        for gpu in snapshot.gpus:
            for context in gpu.contexts:
                if context.pid in pids and _is_compute(context, members[context.pid]):
                    contexts.setdefault(job_of[context.pid], {}).setdefault(gpu.uuid, []).append(context)
        return {gpu.uuid: Tenancy(gpu, pids, mps_servers) for gpu in snapshot.gpus}, contexts

    def _describe(
        self, groups: Mapping[str, tuple[Member, ...]], contexts: Mapping[str, Contexts]
    ) -> dict[str, Profile]:
        before, self._profiles = self._profiles, {}
        for job_id, group in groups.items():
            gpu_pids = {context.pid for found in contexts.get(job_id, {}).values() for context in found}
            known = before.get(job_id)
            if not known or known[1] != gpu_pids or known[0] != group:
                is_job = bool(gpu_pids) or self._is_job(job_id, group)
                known = group, gpu_pids, describe(job_id, group, gpu_pids, self._grouper.ancestors) if is_job else None
            self._profiles[job_id] = known
        return {job_id: profile for job_id, (_, _, profile) in self._profiles.items() if profile}

    def _is_job(self, job_id: str, group: Sequence[Member]) -> bool:
        """Whether a group without a context is worth judging."""
        past = self._past.jobs.get(job_id)
        if is_slurm_id(job_id) or job_id == group[0].process.placement.pod_uid or (past and past.gpus):
            return True
        return any(one.process.frameworks or "trainers" in one.roles or one.process.pid in self._focus for one in group)

    def _forget_missing(self, jobs: Collection[str], span: float) -> None:
        for job_id, history in list(self._past.jobs.items()):
            history.missing_for = 0.0 if job_id in jobs else history.missing_for + span
            if history.missing_for > REMEMBER_MISSING_S:
                del self._past.jobs[job_id]


def _is_compute(context: Context, member: Member) -> bool:
    if context.kind == "graphics" or "gpu_services" in member.roles:
        return False
    return bool(member.process.frameworks) or not (context.video or context.kind == "mixed")


def _has_strangers(tenancy: Tenancy) -> bool:
    return bool(tenancy.strangers) or (not tenancy.gpu.lists_processes and not tenancy.gpu.is_sliced)


def _allotments(
    profiles: Mapping[str, Profile], contexts: Mapping[str, Contexts], gpus: Sequence[Gpu]
) -> dict[str, list[str]]:
    """UUIDs by job. A GPU that several jobs were given is time-shared, and is allotted to none of them."""
    given = {
        job_id: [gpu.uuid for gpu in allotted_gpus(profile.request, gpus, contexts.get(job_id, ()))]
        for job_id, profile in profiles.items()
        if profile.scheduler
    }
    claims = Counter(uuid for uuids in given.values() for uuid in uuids)
    return {job_id: [uuid for uuid in uuids if claims[uuid] == 1] for job_id, uuids in given.items()}


def _holdings(
    contexts: Contexts, allotment: Collection[str], history: JobHistory, tenancies: Mapping[str, Tenancy]
) -> tuple[Holding, ...]:
    lost = [uuid for uuid in history.gpus if uuid in tenancies and tenancies[uuid].gpu.status != "ok"]
    holdings = (
        tenancies[uuid].holding(tuple(contexts.get(uuid, ())), is_allotted=uuid in allotment)
        for uuid in dict.fromkeys((*contexts, *allotment, *lost))
    )
    kept = (holding for holding in holdings if holding.is_open or holding.is_allotted or holding.gpu.status != "ok")
    return tuple(sorted(kept, key=lambda holding: holding.gpu.index))


def _is_unsure(profile: Profile, holdings: Sequence[Holding], hiding: Sequence[Tenancy]) -> bool:
    if any(holding.utilization is None for holding in holdings):
        return True
    if not hiding or any(holding.is_open or holding.is_allotted for holding in holdings):
        return False
    if profile.main.process.device_nodes == 0 or (profile.framework and profile.framework.backend == "cpu"):
        return False
    has_gpu_open = any(member.process.has_gpu_open for member in profile.members.values())
    # A lost GPU explains only a job that got as far as the driver, and an idle stranger only one with a GPU open.
    has_driver = any("cuda" in member.process.cuda_libraries for member in profile.members.values())
    return has_gpu_open or any(one.may_hide_work and (one.gpu.status == "ok" or has_driver) for one in hiding)


def _activity(profile: Profile, holdings: Sequence[Holding], loads: Mapping[int, Load]) -> Activity:
    cores: float | None = None
    model_cores = reads = waiting = 0.0
    for pid in profile.worker_pids:
        if (load := loads.get(pid)) is None:
            continue
        if load.cpu_cores is not None:
            cores = (cores or 0) + load.cpu_cores
            model_cores += load.cpu_cores if pid in profile.model_pids else 0
        reads += load.read_bytes_per_second or 0
        waiting += load.state == "D"
    return Activity(
        cpu_cores=cores if profile.worker_pids else 0.0,
        model_cores=None if cores is None else model_cores,
        read_bytes_per_second=reads,
        waiting_share=waiting / max(len(profile.model_pids), 1),
        states=frozenset(loads[c.pid].state for holding in holdings for c in holding.contexts if c.pid in loads),
    )
