"""Takes a command line apart: which program it really runs, and with which options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

_INTERPRETER = re.compile(r"(?:python|pypy)[0-9.]*[a-z]?|luajit|lua|th|julia|Rscript|perl|ruby")
_FLAGS_WITH_A_VALUE = ("-W", "-X", "--check-hash-based-pycs")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+")


@dataclass(frozen=True)
class Command:
    program: str  # a file's name, or a module's
    arguments: tuple[str, ...] = ()
    folder: str = ""  # the last folder of the script's path
    is_module: bool = False
    is_spawned: bool = False  # a worker that Python's multiprocessing started

    @cached_property
    def options(self) -> dict[str, str]:
        """`--max-steps 5`, `--max_steps=5` and `trainer.max_steps=5` all give `{"max_steps": "5"}`."""
        options = {}
        for word, following in zip(self.arguments, (*self.arguments[1:], ""), strict=False):
            name, equals, value = word.partition("=")
            if not equals and _is_flag(word):
                value = "" if _is_flag(following) else following
            if equals or _is_flag(word):
                options[name.lstrip("-+").rpartition(".")[2].replace("-", "_").lower()] = value.lower()
        return options

    @property
    def verbs(self) -> list[str]:
        """The plain words before the first option, such as `fit` in `main.py fit --config c.yaml`."""
        verbs = []
        for word in self.arguments[:2]:
            if not re.fullmatch(r"[a-z][a-z_-]*", word):
                break
            verbs.append(word)
        return verbs


def parse_command(argv: Sequence[str], comm: str = "") -> Command:
    words = argv[0].split() if len(argv) == 1 else list(argv)  # a title set by the process is one string
    if not words:
        return Command(comm)
    folder, program = _split(words[0])
    if not _INTERPRETER.fullmatch(program):
        return Command(program.lstrip("-").removesuffix(":") or comm, tuple(words[1:]), folder)
    for position, word in enumerate(words[1:], 1):
        rest = tuple(words[position + 1 :])
        if words[position - 1] in _FLAGS_WITH_A_VALUE:
            continue
        if module := re.fullmatch(r"-[BEIOSbqsu]*m(.*)", word):
            name, *arguments = (module[1], *rest) if module[1] else rest or (program,)
            return Command(name, tuple(arguments), is_module=True)
        if re.fullmatch(r"-[BEIOSbqsu]*c", word):
            return Command(program, is_spawned=bool(rest) and "from multiprocessing." in rest[0])
        if not word.startswith("-"):
            folder, script = _split(word)
            return Command(folder if script == "__main__.py" and folder else script, rest, folder)
    return Command(program)


def _split(path: str) -> tuple[str, str]:
    folders, _, name = path.rstrip("/").rpartition("/")
    return folders.rpartition("/")[2], name


def _is_flag(word: str) -> bool:
    return word.startswith("-") and not _NEGATIVE_NUMBER.fullmatch(word)
