"""Decides which job each process belongs to. A process keeps its job for life, so a job outlives its launcher."""

import re
from collections.abc import Iterator, Mapping
from hashlib import blake2s

from gpuwatch.jobs.programs import Catalog, Member
from gpuwatch.sampling.snapshot import Process

_STEP_DAEMON = re.compile(r"slurmstepd: \[([0-9]{1,12})\.")

ProcessKey = tuple[int, float]  # PID and start time


class Grouper:
    def __init__(self, catalog: Catalog, boot_id: str, known: Mapping[ProcessKey, str]) -> None:
        self._catalog, self._boot_id = catalog, boot_id
        self._job_ids = dict(known)
        self.members: dict[int, Member] = {}
        self._groups: dict[str, tuple[Member, ...]] = {}

    def group(self, processes: Mapping[int, Process], *, forget: bool) -> dict[str, tuple[Member, ...]]:
        """Members by job id, oldest first. `forget` drops what is known of processes that are not there."""
        before = self.members
        same = {pid: old for pid, process in processes.items() if (old := before.get(pid)) and old.process is process}
        if len(same) == len(processes) == len(before):
            return self._groups
        self.members = {pid: same.get(pid) or self._catalog.identify(process) for pid, process in processes.items()}
        ordered = sorted(self.members.values(), key=lambda member: (member.process.started, member.process.pid))
        slurm_ids = _slurm_ids(ordered)
        meetings = {meeting: job for m in ordered if (meeting := _meeting(m)) and (job := self._job_ids.get(_key(m)))}
        groups: dict[str, list[Member]] = {}
        for member in ordered:
            # An ancestor may be the younger: a process can be adopted.
            line = [member] if _key(member) in self._job_ids else [member, *self.ancestors(member)]
            for one in reversed(line):
                self._job_ids[_key(one)] = _scheduled_id(one, slurm_ids) or self._own_id(one, meetings)
            groups.setdefault(self._job_ids[_key(member)], []).append(member)
        if forget:
            self._job_ids = {key: self._job_ids[key] for key in map(_key, ordered)}
        self._groups = {job_id: tuple(members) for job_id, members in groups.items()}
        return self._groups

    def ancestors(self, member: Member) -> Iterator[Member]:
        """From the parent upwards."""
        seen = {member.process.pid}
        while (parent := self.members.get(member.process.parent)) and parent.process.pid not in seen:
            seen.add(parent.process.pid)
            yield (member := parent)

    def _own_id(self, member: Member, meetings: dict[object, str]) -> str:
        if known := self._job_ids.get(_key(member)):
            return known
        parent = self.members.get(member.process.parent)
        parent_job = parent and self._job_ids.get(_key(parent))
        is_scheduled = parent_job and (is_slurm_id(parent_job) or parent_job == member.process.placement.pod_uid)
        if parent and parent_job and (is_scheduled or self._joins(member, parent)):
            job_id = parent_job
        else:
            seed = f"{self._boot_id} {member.process.pid} {member.process.started:.2f}"
            job_id = meetings.get(_meeting(member)) or f"j{blake2s(seed.encode(), digest_size=5).hexdigest()}"
        if meeting := _meeting(member):
            meetings.setdefault(meeting, job_id)
        return job_id

    def _joins(self, member: Member, parent: Member) -> bool:
        child, above = member.process, parent.process
        if above.pid == 1 and not (above.frameworks or "launchers" in parent.roles):
            return False
        if child.uid != above.uid or child.placement.container_id != above.placement.container_id:
            return False
        if "shells" in parent.roles:
            runners = [] if parent.is_interactive_shell else self._above_in_job(parent)
            return any("launchers" in runner.roles or runner.process.frameworks for runner in runners)
        if parent.command.program == "raylet":
            return bool(self._above_in_job(parent))
        # A name such as dqn_agent.py is no boundary between a program and its own workers.
        is_worker = member.is_loader or member.command.is_spawned or (above.frameworks and child.argv == above.argv)
        return "boundaries" not in parent.roles or bool(is_worker)

    def _above_in_job(self, member: Member) -> list[Member]:
        job_id = self._job_ids.get(_key(member))
        return [above for above in self.ancestors(member) if self._job_ids.get(_key(above)) == job_id]


def is_slurm_id(job_id: str) -> bool:
    """A number, or a SLUID. Derived ids start with j, and a pod's id is hexadecimal and longer."""
    return len(job_id) <= 14 and not job_id.startswith("j")


def _key(member: Member) -> ProcessKey:
    return member.process.pid, member.process.started


def _meeting(member: Member) -> object:
    """What ranks or Ray workers of one job share, however they were started."""
    process, env = member.process, member.process.env
    if "RANK" in env and "MASTER_PORT" in env and env.get("WORLD_SIZE", "1") != "1":
        return process.uid, process.placement.container_id, env.get("MASTER_ADDR"), env["MASTER_PORT"]
    if "RAY_JOB_ID" in env and member.command.program.startswith("ray"):
        return process.parent, env["RAY_JOB_ID"]
    return None


def _step_daemon_job(process: Process) -> str | None:
    match = _STEP_DAEMON.match(" ".join(process.argv[:2])) if process.uid == 0 else None
    return match[1] if match else None


def _slurm_ids(members: list[Member]) -> dict[str, str]:
    """Job ids by SLUID. The step daemon's title wins, because users can forge variables."""
    ids: dict[str, str] = {}
    for process in (member.process for member in members if member.process.placement.slurm_job):
        sluid, claimed = process.placement.slurm_job or "", process.env.get("SLURM_JOB_ID", "")
        if sluid.isdigit():
            continue
        if titled := _step_daemon_job(process):
            ids[sluid] = titled
        elif re.fullmatch(r"[0-9]{1,12}", claimed):
            ids.setdefault(sluid, claimed)
    return ids


def _scheduled_id(member: Member, slurm_ids: Mapping[str, str]) -> str | None:
    placement = member.process.placement
    if placement.slurm_job:
        return slurm_ids.get(placement.slurm_job, placement.slurm_job)
    if placement.pod_uid and member.process.env.get("NVIDIA_VISIBLE_DEVICES", "").startswith(("GPU-", "MIG-")):
        return placement.pod_uid
    return _step_daemon_job(member.process)
