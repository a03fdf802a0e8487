"""gpuwatch cannot see the GPUs."""

from collections.abc import Iterator

from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box
from gpuwatch.rules.finding import Cause, Finding, Verdict

CAUSES = {
    "unavailable": Cause(
        "driver_unavailable",
        "The NVIDIA driver is missing, not loaded, or not allowed to this process.",
        "# If nvidia-smi fails too, install or load the driver. If it works, the second command says what differs.\n"
        "nvidia-smi\ngpuwatch doctor",
    ),
    "mismatch": Cause(
        "driver_unavailable",
        "The driver's library and its kernel module differ in version, usually after an upgrade without a reboot. "
        "New jobs cannot use the GPUs either.",
        "# Reboot once the running jobs can be stopped. This shows the version that is still loaded:\n"
        "cat /proc/driver/nvidia/version",
    ),
    "hung": Cause(
        "driver_hung",
        "Calls to the driver do not return, which a failing GPU can cause.",
        "# Read the log of the driver. If it stays hung, only a reboot helps.\nsudo dmesg | grep -i -e xid -e nvrm",
    ),
}


def judge_box(box: Box, settings: Settings) -> Iterator[Verdict]:
    driver = box.snapshot.driver
    if driver.problem:
        summary = f"gpuwatch cannot see the GPUs on {box.snapshot.host.name}: {driver.detail or driver.problem}"
        yield Finding("monitor_blind", "critical", summary, CAUSES[driver.problem], evidence={"error": driver.detail})
