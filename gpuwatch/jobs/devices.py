"""Reads device lists: what CUDA will let a process see, and what a scheduler has allotted."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from gpuwatch.sampling.snapshot import Gpu

MAX_INDEX = 1023


@dataclass(frozen=True, slots=True)
class Request:
    """What a scheduler's variables say that a job was given on this machine."""

    ids: frozenset[int] = frozenset()
    uuids: frozenset[str] = frozenset()
    count: int = 0
    is_shared: bool = False  # it asked for shards of a GPU


def visible_gpus(device_list: str | None, reachable: Sequence[Gpu]) -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES selects. As in CUDA, the list ends at its first invalid entry."""
    if device_list is None:
        return list(reachable)
    cards = [gpu for gpu in reachable if not gpu.slice_of] or list(reachable)
    chosen: list[Gpu] = []
    for entry in (entry.strip() for entry in device_list.split(",")):
        if entry.startswith(("GPU-", "MIG-")):
            prefix = entry.removeprefix("MIG-").partition("/")[0] if entry.startswith("MIG-GPU-") else entry
            matches = [gpu for gpu in reachable if gpu.uuid.startswith(prefix)]
        else:
            number = re.match(r"\+?[0-9]{1,9}", entry)
            matches = cards[int(number[0]) : int(number[0]) + 1] if number else []
        if len(matches) != 1:
            break
        if matches[0] in chosen:
            return []
        chosen += matches
    return chosen


def hides_on_purpose(device_list: str | None) -> bool:
    return device_list is not None and device_list.strip(" \"'").lower() in ("", "-1", "none", "nodevfiles", "cpu")


def parse_ids(text: str) -> frozenset[int]:
    """`0,2,4-7` as numbers. Anything else in the list is skipped."""
    ids: set[int] = set()
    for entry in text.split(","):
        if match := re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", entry.strip()):
            ids.update(range(int(match[1]), min(int(match[2] or match[1]), MAX_INDEX) + 1))
    return frozenset(ids)


def slurm_request(environments: Sequence[Mapping[str, str]]) -> Request:
    ids: set[int] = set()
    for env in environments:
        ids |= parse_ids(env.get("SLURM_STEP_GPUS", ""))
        # A step inherits the batch script's list, which is about the node that the script runs on.
        if not ("SLURM_STEP_ID" in env and env.get("SLURM_NNODES", "1") != "1"):
            ids |= parse_ids(env.get("SLURM_JOB_GPUS", ""))
    return Request(
        ids=frozenset(ids),
        uuids=_uuids(environments, "CUDA_VISIBLE_DEVICES"),
        count=max((max(parse_ids(env.get("SLURM_GPUS_ON_NODE", "")), default=0) for env in environments), default=0),
        is_shared=any("SLURM_SHARDS_ON_NODE" in env for env in environments),
    )


def pod_request(environments: Sequence[Mapping[str, str]]) -> Request:
    return Request(uuids=_uuids(environments, "NVIDIA_VISIBLE_DEVICES"))


def allotted_gpus(request: Request, gpus: Sequence[Gpu], in_use: Collection[str]) -> list[Gpu]:
    """The request as GPUs. `in_use` has the UUIDs where the job's processes really are."""
    if request.is_shared:
        return []
    named = [gpu for gpu in gpus if gpu.uuid in request.uuids]
    if any(gpu.slice_of for gpu in gpus) or not (request.ids or request.count):
        return named  # under MIG, Slurm's numbers count slices in an order that NVML doesn't tell
    if request.count == len(gpus):
        return list(gpus)
    by_index = [gpu for gpu in gpus if gpu.index in request.ids]
    by_minor = [gpu for gpu in gpus if gpu.minor in request.ids]
    # A hand-written gres.conf can number GPUs otherwise. If neither numbering fits, nothing is claimed.
    for candidates in (by_index, by_minor):
        uuids = {gpu.uuid for gpu in candidates}
        if not in_use or uuids.issuperset(in_use):
            return candidates
    return []


def _uuids(environments: Sequence[Mapping[str, str]], variable: str) -> frozenset[str]:
    entries = (entry.strip() for env in environments for entry in env.get(variable, "").split(","))
    return frozenset(entry for entry in entries if entry.startswith(("GPU-", "MIG-")))
