"""The names that config, rules, alerts and messages all speak of."""

from typing import Literal, get_args

Kind = Literal[
    "stranded_gpus",
    "training_without_gpu",
    "starved_gpu",
    "idle_allocation",
    "stalled_job",
    "crowded_gpu",
    "gpu_fault",
    "monitor_blind",
]
Severity = Literal["info", "warning", "critical"]

KINDS: tuple[Kind, ...] = get_args(Kind)
SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # in rising order
