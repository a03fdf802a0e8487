"""What a job is: its main program, its owner and its purpose. Worked out only when its processes change."""

import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from gpuwatch.jobs.devices import Request, pod_request, slurm_request
from gpuwatch.jobs.grouping import is_slurm_id
from gpuwatch.jobs.programs import Member
from gpuwatch.jobs.purpose import cpu_choice, is_on, listens, purpose_by_name, training_arguments
from gpuwatch.sampling.snapshot import Framework
from gpuwatch.text import shorten

MAX_NAME, MAX_COMMAND = 60, 2000

Ancestors = Callable[[Member], Iterable[Member]]
Scheduler = Literal["slurm", "kubernetes"]


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    command: str
    main: Member  # the program that the owner would call the job
    members: dict[int, Member]  # by PID, oldest first
    env: dict[str, str]  # the main program's, or its nearest ancestor's where it has been wiped
    framework: Framework | None
    scheduler: Scheduler | None
    request: Request
    training_signs: tuple[str, ...]
    may_be_training: bool  # also true where a framework is the only sign
    server_pids: frozenset[int]
    worker_pids: frozenset[int]  # all but helpers
    model_pids: frozenset[int]  # those whose CPU time could be the model's
    cpu_choice: str | None
    opted_out: bool
    is_orphan: bool

    @property
    def user(self) -> str:
        return self.main.process.user

    @property
    def is_server(self) -> bool:
        return self.main.process.pid in self.server_pids

    @property
    def is_notebook(self) -> bool:
        return "notebooks" in self.main.roles


def describe(job_id: str, group: Sequence[Member], gpu_pids: Collection[int], ancestors: Ancestors) -> Profile:
    members = {member.process.pid: member for member in group}
    lines = {pid: _line(member, ancestors, members) for pid, member in members.items()}
    roles = {pid: {role for member in line for role in member.roles} for pid, line in lines.items()}
    lead = max(members, key=lambda pid: _prominence(members[pid], roles[pid], pid in gpu_pids))
    line = lines[lead]
    main = _main_program(line)
    above = list(ancestors(main))
    env = next((member.process.env for member in (main, *above) if not member.process.env_wiped), {})
    framework = _framework(line)
    scheduler, request = _scheduling(job_id, group)
    is_ours = {"tools", "servers"}.isdisjoint(roles[lead])
    can_use_gpu = framework or lead in gpu_pids or "trainers" in main.roles
    signs = _training_signs(main, line, group) if is_ours and can_use_gpu else ()
    is_orphan = _is_orphan(main, group)
    servers = {pid for pid in members if "servers" in roles[pid]}
    if not signs and not is_orphan and _looks_like_a_server(main, above):
        servers |= {pid for pid, line in lines.items() if main in line}
    # Ray hides GPUs from a worker that asked for none, in a way that can't be seen from outside.
    is_unexplained = purpose_by_name(main.command) is None and not main.command.program.startswith(("ray::", "ray_"))
    return Profile(
        name=shorten(_name(main, env, scheduler), MAX_NAME),
        command=shorten(shlex.join(main.process.argv) or main.process.comm, MAX_COMMAND),
        main=main,
        members=members,
        env=env,
        framework=framework,
        scheduler=scheduler,
        request=request,
        training_signs=signs,
        may_be_training=bool(signs or (framework and is_ours and is_unexplained and not servers)),
        server_pids=frozenset(servers),
        worker_pids=frozenset(pid for pid, member in members.items() if "helpers" not in member.roles),
        model_pids=frozenset(
            pid
            for pid, member in members.items()
            if (member.process.frameworks or member.process.argv == main.process.argv or pid in gpu_pids)
            and "helpers" not in member.roles
            and "tools" not in roles[pid]
        ),
        cpu_choice=next(filter(None, (cpu_choice(member.command, env) for member in (main, *line))), None),
        opted_out=is_on(env.get("GPUWATCH_IGNORE")),
        is_orphan=is_orphan,
    )


def _line(member: Member, ancestors: Ancestors, job: Collection[int]) -> list[Member]:
    """The process and its ancestors in the job. A server that starts a training program says nothing about that one."""
    line = [member]
    for parent in takewhile(lambda parent: parent.process.pid in job, ancestors(member)):
        is_server = "servers" in parent.roles or purpose_by_name(parent.command) == "serving"
        if is_server and any(purpose_by_name(below.command) == "training" for below in line):
            break
        line.append(parent)
    return line


def _prominence(member: Member, inherited_roles: set[str], holds_gpu: bool) -> tuple[bool, ...]:
    process = member.process
    is_program = {"shells", "helpers", "launchers"}.isdisjoint(member.roles)
    return (
        holds_gpu,
        bool(process.frameworks) or "trainers" in member.roles,
        {"tools", "servers"}.isdisjoint(inherited_roles),
        is_program and member.command.program != "sleep",
        not member.is_loader,
        purpose_by_name(member.command) == "training",
        process.uid != 0,
        "shells" in member.roles,
    )


def _main_program(line: Sequence[Member]) -> Member:
    """Climbs from the most prominent process, which may be a mere worker, to the program that it works for."""
    main = line[0]
    for parent in line[1:]:
        if not {"shells", "launchers", "boundaries"}.isdisjoint(parent.roles) and not main.is_loader:
            break
        is_worker = main.command.is_spawned or main.is_loader or "::" in main.command.program
        is_worker |= main.command.program in ("raylet", parent.command.program) or "servers" in parent.roles
        if is_worker or parent.process.frameworks or parent.command.program == "raylet":
            main = parent
    return line[0] if main.command.program == "raylet" else main


def _framework(line: Sequence[Member]) -> Framework | None:
    """Where several are loaded, one that could use a GPU: a CPU build may be there only to read data."""
    frameworks = next((member.process.frameworks for member in line if member.process.frameworks), ())
    return max(frameworks, key=lambda framework: framework.backend != "cpu", default=None)


def _scheduling(job_id: str, group: Sequence[Member]) -> tuple[Scheduler | None, Request]:
    environments = [member.process.env for member in group]
    if is_slurm_id(job_id):
        return "slurm", slurm_request(environments)
    if group[0].process.placement.pod_uid:
        return "kubernetes", pod_request(environments)
    return None, Request()


def _training_signs(main: Member, line: Sequence[Member], group: Sequence[Member]) -> tuple[str, ...]:
    signs = []
    if any("pt_autograd" in member.process.threads for member in group):
        signs.append("PyTorch's backward-pass threads")
    purpose = "training" if "trainers" in main.roles else purpose_by_name(main.command)
    if purpose in ("serving", "other"):
        return tuple(signs)
    if purpose == "training":
        signs.append("its name or mode")
    signs += training_arguments(main.command)
    if any("launchers" in member.roles and member.command.program != "srun" for member in line) or main.rank:
        signs.append("a distributed launch")
    if any(member.is_loader for member in group):
        signs.append("data loader workers")
    if any(member.process.logs_metrics for member in group):
        signs.append("an open experiment log")
    return tuple(signs)


def _looks_like_a_server(main: Member, above: Sequence[Member]) -> bool:
    if "notebooks" in main.roles or "shells" in main.roles:
        return False
    scripts_only = all(
        one.process.pid == 1 or ("shells" in one.roles and not one.is_interactive_shell) for one in above
    )
    is_service = main.process.placement.service and not main.process.placement.slurm_job and scripts_only
    # Every Ray worker listens, for its own cluster.
    is_listening = main.process.listens and not main.command.program.startswith("ray")
    has_port = is_listening or listens(main.command) or any(name.startswith("GRADIO_") for name in main.process.env)
    return purpose_by_name(main.command) == "serving" or has_port or bool(is_service)


def _is_orphan(main: Member, group: Sequence[Member]) -> bool:
    """Whether only workers are left. A plain program under nohup has lost its parent too, but by design."""
    is_worker = main.command.is_spawned or main.is_loader or "::" in main.command.program or main.rank is not None
    has_launcher = any("launchers" in member.roles or member.command.program == "slurmstepd" for member in group)
    return is_worker and not has_launcher and main.process.parent == 1


def _name(main: Member, env: dict[str, str], scheduler: Scheduler | None) -> str:
    if "notebooks" in main.roles and main.command.program.startswith("ipykernel"):
        return env.get("JPY_SESSION_NAME", "").rpartition("/")[2] or f"Jupyter kernel {main.process.pid}"
    if main.command.is_spawned:
        return f"{main.command.program} worker {main.process.pid}"
    if scheduler == "slurm" and not {"shells", "helpers"}.isdisjoint(main.roles):
        return env.get("SLURM_JOB_NAME") or main.command.program
    return main.command.program or f"process {main.process.pid}"
