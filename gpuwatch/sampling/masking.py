"""Masks secrets in a command line, and drops every environment variable that gpuwatch has no use for."""

import re
from collections.abc import Iterable, Mapping

from gpuwatch.text import printable, shorten

MASK = "***"
MAX_ARGUMENTS = 256
MAX_ARGUMENT_LENGTH = 2048

KEPT_VARIABLES = frozenset(
    {
        *("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "GPUWATCH_IGNORE"),
        *("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "ACCELERATE_USE_CPU", "PJRT_DEVICE"),
        *("DS_ACCELERATOR", "KERAS_TORCH_DEVICE", "GRADIO_SERVER_NAME", "GRADIO_SERVER_PORT"),
        *("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
        *("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMI_RANK", "PMI_SIZE", "RAY_JOB_ID"),
        *("SLURM_JOB_ID", "SLURM_JOB_NAME", "SLURM_CLUSTER_NAME", "SLURM_NNODES", "SLURM_NTASKS", "SLURM_PROCID"),
        *("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE", "SLURM_STEP_ID"),
        *("JPY_SESSION_NAME", "HOSTNAME"),
    }
)

_SECRET_NAME = re.compile(
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie"
    r"|(?:api|access|private|secret|account|wandb|license)[-_]?key(?:[-_]?id)?"
    r"|(?:^|[-_.])(?:key|pass|pwd|pat|auth|sig|signature|dsn|webhook(?:[-_]url)?))$",
    re.IGNORECASE,
)
_VOCABULARY_TOKEN = re.compile(r"(?:^|[-_.])(?:pad|eos|bos|unk|sep|cls|mask|placeholder)[-_]token$", re.IGNORECASE)
# NAME=value, "name": "value" or --name value, inside one argument such as a shell's -c script.
_NAME = re.compile(r"""(?<![\w.-])(?:([\w.-]+)["']?\s*[=:]\s*|(--?[\w.-]+)\s+)""")
_VALUE = re.compile(r"""(?:(?:Bearer|Basic|Token)\s+)?(?:"[^"]*"?|'[^']*'?|\S+)""", re.IGNORECASE)
_SECRET_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
    r"|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|wandb_v1_\w{20,}|eyJ[\w-]{8,}\.[\w-]+\.[\w-]*)"
    r"|(?<=://)[^/\s]+(?=@)|(?<=[Bb]earer )\S+|(?<=hooks\.slack\.com/)\S+|(?<=/api/webhooks/)\S+"
    r"|(?<=login )[0-9a-f]{40}"
)


def mask_argv(argv: Iterable[str]) -> tuple[str, ...]:
    masked: list[str] = []
    previous = ""
    for argument, _ in zip(argv, range(MAX_ARGUMENTS), strict=False):
        follows_secret_flag = previous.startswith("-") and "=" not in previous and _is_secret(previous)
        if (follows_secret_flag and not argument.startswith("--")) or _is_login_key(previous, argument):
            masked.append(MASK)
        else:
            masked.append(mask_text(argument))
        previous = argument
    return tuple(masked)


def mask_text(text: str) -> str:
    # Cut generously first, so that hostile input is cheap; a secret cut short still has its name or prefix.
    text = printable(text[: 2 * MAX_ARGUMENT_LENGTH])
    name, equals, _ = text.partition("=")
    if equals and " " not in name and name.startswith("-") and _is_secret(name):
        return f"{name}={MASK}"  # the whole rest of the argument, spaces included
    pieces, position = [], 0
    for match in _NAME.finditer(text):
        if match.start() >= position and _is_secret(match[1] or match[2]):
            value = _VALUE.match(text, match.end())
            if value and not value[0].startswith("--"):
                pieces += [text[position : match.end()], MASK]
                position = value.end()
    return shorten(_SECRET_SHAPE.sub(MASK, "".join(pieces) + text[position:]), MAX_ARGUMENT_LENGTH)


def keep_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: mask_text(value) for name, value in environment.items() if name in KEPT_VARIABLES}


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name[-40:])) and not _VOCABULARY_TOKEN.search(name[-40:])


def _is_login_key(previous: str, argument: str) -> bool:
    return previous in ("login", "--relogin") and len(argument) >= 20 and argument.isalnum()
