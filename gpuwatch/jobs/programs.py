"""Recognises well-known programs, from programs.toml and what config adds to it."""

import re
from dataclasses import dataclass
from fnmatch import translate
from functools import cache, lru_cache
from pkgutil import get_data

from gpuwatch import toml
from gpuwatch.config.settings import Programs
from gpuwatch.jobs.command import Command, parse_command
from gpuwatch.sampling.snapshot import Process

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")


@dataclass(frozen=True, slots=True)
class Member:
    """A process, with what its command line says about it. `roles` are keys of programs.toml."""

    process: Process
    command: Command
    roles: frozenset[str]

    @property
    def is_loader(self) -> bool:
        return self.process.comm == "pt_data_worker"

    @property
    def is_interactive_shell(self) -> bool:
        return "shells" in self.roles and all(word.startswith("-") for word in self.command.arguments)

    @property
    def rank(self) -> str | None:
        env = self.process.env
        rank = next((env[name] for name in _RANK_VARIABLES if name in env), None)
        if rank is None and env.get("SLURM_NTASKS", "1") != "1" and "SLURM_STEP_ID" in env:
            rank = env.get("SLURM_PROCID")
        return rank if rank and re.fullmatch(r"[0-9]{1,7}", rank) else None


class Catalog:
    def __init__(self, additions: Programs) -> None:
        self._patterns = {role: _compile((*names, *getattr(additions, role))) for role, names in _built_in().items()}
        # Loaders and ranks repeat one command line many times.
        self._identify = lru_cache(maxsize=256)(self._identify_afresh)

    def identify(self, process: Process) -> Member:
        return Member(process, *self._identify(process.argv, process.comm))

    def _identify_afresh(self, argv: tuple[str, ...], comm: str) -> tuple[Command, frozenset[str]]:
        command = parse_command(argv, comm)
        scripts = [position for position, word in enumerate(command.arguments) if word.endswith(".py")]
        if scripts and "wrappers" in self._roles(command):
            command = parse_command(("python", *command.arguments[scripts[0] :]))
        return command, self._roles(command)

    def _roles(self, command: Command) -> frozenset[str]:
        words = [word[:200] for word in (command.program, *command.arguments[:2])]
        openings = [" ".join(words[:count]) for count in (2, 3)]
        return frozenset(
            role
            for role, (names, phrases) in self._patterns.items()
            if names.match(words[0]) or any(map(phrases.match, openings))
        )


@cache
def _built_in() -> dict[str, list[str]]:
    return toml.loads((get_data(__name__, "programs.toml") or b"").decode())


def _compile(patterns: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """One expression for bare names, and one for names with arguments."""
    names, phrases = ([translate(p) for p in patterns if (" " in p) == spaced] for spaced in (False, True))
    return re.compile("|".join(names) or "(?!)", re.IGNORECASE), re.compile("|".join(phrases) or "(?!)", re.IGNORECASE)
