"""The doctor's questions that a snapshot answers: the driver, what each GPU reports, and which processes show."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from gpuwatch.rules.monitor_blind import CAUSES
from gpuwatch.sampling.snapshot import Driver, Gpu, Snapshot
from gpuwatch.text import counted, gpu_list
from gpuwatch.web.views import BLIND_SPOTS


@dataclass(frozen=True, slots=True)
class Result:
    """A warning narrows what gpuwatch can tell, and a failure stops it. `remedy` can be pasted, like a fix."""

    name: str
    state: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


_DENIED = (
    "# The devices must be open to this user, and to the service or container that it runs in.\n"
    "# In a unit, PrivateDevices=, DevicePolicy= and ProtectClock= each lock them away.\nls -l /dev/nvidia*"
)
_REMEDIES_BY_NVML_ERROR = {
    "12": "# Install the NVIDIA driver, which brings libnvidia-ml.so.1. A container needs --gpus all (Docker) or --nv "
    "(Apptainer). On a cluster, run this on a GPU node. To try gpuwatch without a GPU:\ngpuwatch demo",
    "9": "# Load the kernel module. If that fails, its message says why; Secure Boot is a common reason.\n"
    "sudo modprobe nvidia",
    "4": _DENIED,
    "17": _DENIED,
    "999": _DENIED,
}
_SHUFFLES_PROCESS_LISTS = range(43, 87)  # minor versions of driver 535

# What a card may leave out, and what is lost with it.
_READINGS: tuple[tuple[str, str, Callable[[Gpu], bool]], ...] = (
    ("utilization", "its work is not judged", lambda gpu: gpu.utilization is None),
    ("process list", "idle jobs are not seen", lambda gpu: not gpu.lists_processes),
    (
        "utilization by process",
        "jobs that share it are not judged",
        lambda gpu: any(context.utilization is None for context in gpu.contexts),
    ),
    (
        "memory by process",
        "held memory has no size",
        lambda gpu: any(context.memory_bytes is None and context.kind != "unlisted" for context in gpu.contexts),
    ),
    ("memory size", "only an allotment counts as blocking it", lambda gpu: gpu.memory_total_bytes is None),
    ("power", "hangs are not detected", lambda gpu: gpu.power_watts is None or not gpu.health.power_limit_watts),
)


def driver_result(driver: Driver) -> Result:
    if driver.problem:
        error = re.match(r"NVML error ([0-9]+)", driver.detail)
        remedy = _REMEDIES_BY_NVML_ERROR.get(error[1] if error else "") or _DENIED * ("denied" in driver.detail)
        if not remedy and driver.problem == "unavailable":
            remedy = "# If this fails too, reinstall the driver:\nnvidia-smi"
        cause = CAUSES[driver.problem]
        detail = driver.detail if remedy else f"{driver.detail.rstrip('.')}. {cause.explanation}"
        return Result("Driver", "failed", detail, remedy or cause.fix)
    minor = re.match(r"535\.([0-9]+)", driver.version or "")
    if minor and int(minor[1]) in _SHUFFLES_PROCESS_LISTS:
        detail = f"{driver.version} garbles its process lists, so jobs may be missed"
        return Result("Driver", "warning", detail, "# Upgrade the driver to 535.104 or newer.")
    return Result("Driver", "ok", f"{driver.version}, for CUDA up to {driver.cuda or 'an unknown version'}")


def gpu_results(snapshot: Snapshot) -> Iterator[Result]:
    """One result for each set of like cards."""
    alike: dict[Result, list[int]] = {}
    for gpu in snapshot.gpus:
        if not gpu.slice_of:
            alike.setdefault(_card_result(gpu), []).append(gpu.index)
    for result, indexes in alike.items():
        yield Result(gpu_list(indexes), result.state, result.detail, result.remedy)


def namespace_result(snapshot: Snapshot) -> Result:
    if snapshot.host.blind_spot == "pid_namespace":
        return Result("PID namespace", "warning", BLIND_SPOTS["pid_namespace"])
    listed = {context.pid for gpu in snapshot.gpus for context in gpu.contexts if context.kind == "compute"}
    if (missing := listed - snapshot.processes.keys()) and not (snapshot.settling or snapshot.host.blind_spot):
        detail = f"the driver lists {counted(len(missing), 'process')} that /proc lacks, whose work has no owner"
        remedy = "# In a container or under WSL, run gpuwatch on the host. Otherwise look for leftovers:\n"
        return Result("PID namespace", "warning", detail, remedy + "sudo fuser -v /dev/nvidia*")
    return Result("PID namespace", "ok", "the machine's own")


def rights_result(snapshot: Snapshot, lacking: list[str]) -> Result:
    """`lacking` names the capabilities that this process would need to read every other."""
    refused = sum(bool(process.unreadable) for process in snapshot.processes.values() if process.uid)
    if lacking:
        seen = "hidden (hidepid)" if snapshot.host.blind_spot == "hidepid" else "seen only by their GPU use"
        return Result(
            "Processes",
            "warning",
            f"your own can be read, which is enough for check and run. Other users' are {seen}.",
            f"# To watch everyone's jobs, run gpuwatch as its service or as root, with {' and '.join(lacking)}.",
        )
    if refused:
        detail = f"{counted(refused, 'process')} cannot be read, in spite of the capabilities"
        return Result("Processes", "warning", detail, "# Look for an AppArmor or SELinux denial:\nsudo dmesg | tail")
    return Result("Processes", "ok", "every user's can be read")


def _card_result(gpu: Gpu) -> Result:
    if gpu.status != "ok":
        remedy = "# Read the log of the driver. A lost GPU usually needs a reboot.\nsudo dmesg | grep -i xid"
        return Result("", "failed", "lost" if gpu.status == "lost" else "does not answer", remedy)
    if errors := gpu.health.uncorrected_ecc_errors:
        detail = f"{gpu.name}: has had {counted(errors, 'uncorrected ECC error')} since the driver was loaded"
        return Result("", "warning", detail, "# Results computed on it may be wrong.\nnvidia-smi -q -d ECC")
    if gpu.is_sliced:
        return Result("", "warning", f"{gpu.name}: MIG reports memory but no utilization, so its work is not judged")
    if lacks := [f"no {reading}, so {loss}" for reading, loss, is_missing in _READINGS if is_missing(gpu)]:
        return Result("", "warning", f"{gpu.name}: reports {'; '.join(lacks)}")
    return Result("", "ok", f"{gpu.name}: reports utilization, memory, power and processes")
