"""The hardware needs attention. A GPU gets one finding, named after the gravest sign that it shows."""

from collections.abc import Iterator
from dataclasses import replace

from gpuwatch.config.settings import Settings
from gpuwatch.jobs.box import Box
from gpuwatch.jobs.cards import CardHistory, Sign
from gpuwatch.rules.finding import Cause, Fact, Finding, Verdict
from gpuwatch.sampling.snapshot import Gpu
from gpuwatch.text import counted

# The rest, such as 13, 31, 43, 45, 68 and 109, can come from a program's own bugs.
HARDWARE_XIDS = {
    48: "a double-bit ECC error",
    62: "an internal micro-controller halt",
    64: "a failure to remap a memory row",
    74: "an NVLink error",
    79: "the GPU fell off the bus",
    95: "an uncontained memory error",
    119: "a GSP timeout",
    120: "a GSP error",
    140: "an unrecovered ECC error",
    143: "a failure to initialise",
    145: "an NVLink error",
    149: "an NVLink error",
}
SLOWDOWNS = {
    "hardware_thermal": "overheating",
    "software_thermal": "overheating",
    "power_brake": "the power supply's brake signal",
    "hardware_slowdown": "overheating or a power supply problem",
}
MOST_JOBS_NAMED = 4
_READ_THE_LOG = "sudo dmesg | grep -i xid"


def judge_box(box: Box, settings: Settings) -> Iterator[Verdict]:
    for gpu in box.snapshot.gpus:
        if gpu.slice_of:
            continue
        card = box.cards.get(gpu.uuid) or CardHistory(gpu.index, gpu.name)
        since = max(card.reset_at, box.snapshot.uptime - settings.rules.gpu_fault.clear_after)
        xids = {xid: sign for xid, sign in card.xids.items() if xid in HARDWARE_XIDS and sign.last_at >= since}
        ecc_errors = card.new_ecc_errors.count if card.new_ecc_errors.last_at >= since else 0
        slowdowns = [limit for limit in SLOWDOWNS if limit in (gpu.health.clock_limits or ())]
        if signs := list(_signs(gpu, xids, ecc_errors, slowdowns)):
            evidence: dict[str, Fact] = {
                "uuid": gpu.uuid,
                "xids": sorted(xids),
                "xid_count": sum(sign.count for sign in xids.values()),
                "new_uncorrected_ecc_errors": ecc_errors,
                "row_remap_failed": gpu.health.row_remap_failed,
                "slowdowns": slowdowns,
                "temperature_celsius": gpu.health.temperature_celsius,
            }
            summary = f"GPU {gpu.index} {', and '.join(wording for wording, _ in signs)}"
            cause = replace(signs[0][1], explanation=f"{signs[0][1].explanation} {_which_card(gpu, box)}")
            yield Finding("gpu_fault", "critical", summary, cause, gpus=[gpu], evidence=evidence)


def _which_card(gpu: Gpu, box: Box) -> str:
    """What the admin needs in order to find it, and to tell those whose work it may have spoilt."""
    jobs = [job for job in box.jobs.values() if any(holding.gpu.index == gpu.index for holding in job.holdings)]
    named = ", ".join(f"{job.name} ({job.profile.user})" for job in jobs[:MOST_JOBS_NAMED])
    more = f" and {len(jobs) - MOST_JOBS_NAMED} more" if len(jobs) > MOST_JOBS_NAMED else ""
    return f"The card is {gpu.name}, {gpu.uuid}" + (f", used by {named}{more}." if jobs else ".")


def _signs(gpu: Gpu, xids: dict[int, Sign], ecc_errors: int, slowdowns: list[str]) -> Iterator[tuple[str, Cause]]:
    reset = (
        f"# Move jobs off it, stop gpuwatch and other monitors, and reset it. If that recurs, have it replaced.\n"
        f"{_READ_THE_LOG}\nsudo nvidia-smi --gpu-reset -i {gpu.index}"
    )
    if gpu.status != "ok":
        explanation = "It may have fallen off the bus, which power, heat or a loose card can cause."
        fix = (
            f"# Read the log of the driver, then reboot. If that recurs, check its power and seating.\n{_READ_THE_LOG}"
        )
        yield "is lost" if gpu.status == "lost" else "does not answer", Cause("gpu_lost", explanation, fix)
    if xids:
        meanings = " ".join(f"Xid {xid} means {HARDWARE_XIDS[xid]}." for xid in sorted(xids))
        yield f"raised Xid {', '.join(map(str, sorted(xids)))}", Cause("xid", meanings, reset)
    if ecc_errors:
        explanation = "Its memory returned data that could not be corrected. Results computed on it may be wrong."
        yield f"has had {counted(ecc_errors, 'new uncorrected ECC error')}", Cause("ecc", explanation, reset)
    if gpu.health.row_remap_failed:
        fix = f"# No reset cures this. Send the vendor this report:\nnvidia-smi -q -d ROW_REMAPPER -i {gpu.index}"
        yield "has failed to remap a memory row", Cause("ecc", "It could not replace a faulty row of memory.", fix)
    if slowdowns:
        heat = gpu.health.temperature_celsius
        explanation = f"It has lowered its clocks because of {SLOWDOWNS[slowdowns[0]]}"
        fix = f"# Check its airflow, fans and power cables:\nnvidia-smi -q -d PERFORMANCE,TEMPERATURE -i {gpu.index}"
        yield (
            "is slowed down",
            Cause("slowdown", f"{explanation}; it is at {heat} °C." if heat else f"{explanation}.", fix),
        )
