"""Whether this installation can do its job."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

from gpuwatch.alerts.store.database import FILE_NAME, refuse_newer
from gpuwatch.config.loading import DEFAULT_FILE, load_settings
from gpuwatch.config.places import state_folder
from gpuwatch.config.secrets import with_secrets
from gpuwatch.config.settings import Settings
from gpuwatch.diagnosis import looking, readings
from gpuwatch.diagnosis.overview import Overview
from gpuwatch.diagnosis.readings import Result
from gpuwatch.errors import UserError
from gpuwatch.sampling.snapshot import Snapshot
from gpuwatch.text import MIB, counted, size

CAPABILITY_BITS = {"CAP_SYS_PTRACE": 19, "CAP_DAC_READ_SEARCH": 2}
LITTLE_SPACE_BYTES = 100 * MIB


def examine(
    file: Path | None, state_dir: str | None, ask_daemon: Callable[[Settings], Overview | None]
) -> list[Result]:
    settings, config = read_config(file, state_dir)
    *_, snapshot = looking.snapshots(settings)
    try:
        daemon = daemon_result(ask_daemon(settings), snapshot)
    except UserError as error:
        daemon = Result("Daemon", "failed", str(error), "journalctl -u gpuwatch -n 50")
    return [
        readings.driver_result(snapshot.driver),
        bindings_result({name: _version(name) for name in ("nvidia-ml-py", "pynvml")}),
        *readings.gpu_results(snapshot),
        readings.rights_result(snapshot, list(_lacking_capabilities())),
        readings.namespace_result(snapshot),
        config,
        state_result(state_folder(settings)),
        daemon,
    ]


def read_config(file: Path | None, state_dir: str | None) -> tuple[Settings, Result]:
    """A broken config gives the default settings, so that the other questions can still be answered."""
    try:
        settings = load_settings(file, {"state_dir": state_dir})
    except UserError as error:
        defaults = load_settings(None, {"state_dir": state_dir}, {}, defaults={})
        return defaults, Result("Config", "failed", str(error), "# Correct that. docs/config.md lists every setting.")
    try:
        with_secrets(settings)
    except UserError as error:
        # The service may have a right or a credential that this user lacks.
        remedy = "# Only serve and notify-test need it. If they run as this user, correct that."
        return settings, Result("Config", "warning", str(error), remedy)
    if named := file or os.environ.get("GPUWATCH_CONFIG") or (os.access(DEFAULT_FILE, os.R_OK) and DEFAULT_FILE):
        return settings, Result("Config", "ok", f"{named} is valid")
    return settings, Result("Config", "ok", f"the defaults; this user can read no {DEFAULT_FILE}")


def bindings_result(versions: dict[str, str | None]) -> Result:
    """`versions` are by distribution. Two of them ship a module named pynvml."""
    reinstall = "python -m pip install --force-reinstall nvidia-ml-py"
    if (other := versions["pynvml"]) and re.match(r"(?:[0-9]|1[01])\.", other):
        remedy = f"# In gpuwatch's environment:\npython -m pip uninstall -y pynvml\n{reinstall}"
        return Result("Bindings", "failed", f"the old package pynvml {other} hides NVIDIA's own module", remedy)
    if not versions["nvidia-ml-py"]:
        return Result(
            "Bindings", "failed", "nvidia-ml-py is not installed", f"# In gpuwatch's environment:\n{reinstall}"
        )
    return Result("Bindings", "ok", f"nvidia-ml-py {versions['nvidia-ml-py']}")


def state_result(folder: Path) -> Result:
    """Looks without creating anything: a folder made by root here could lock the service's user out."""
    name, folder = "State folder", folder.absolute()
    remedy = "# Only serve needs it. Name a folder that this user can write:\ngpuwatch serve --state-dir DIR"
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        return Result(name, "failed", f"{nearest} is not a folder", remedy)
    if not os.access(nearest, os.W_OK | os.X_OK):
        return Result(name, "failed", f"{folder} cannot be {'written' if nearest == folder else 'created'}", remedy)
    try:
        refuse_newer(folder / FILE_NAME)
    except UserError as error:
        return Result(name, "failed", str(error))
    if (free := shutil.disk_usage(nearest).free) < LITTLE_SPACE_BYTES:
        remedy = f"# Make room, or history will be lost:\ndf -h {shlex.quote(str(nearest))}"
        return Result(name, "warning", f"{folder} has only {size(free)} free", remedy)
    return Result(name, "ok", f"{folder} can be {'written' if nearest == folder else 'created'}")


def daemon_result(overview: Overview | None, snapshot: Snapshot) -> Result:
    """The daemon has rights and a sandbox of its own, so it may see more or less than this command does."""
    if overview is None:
        return Result("Daemon", "ok", "none is running; check, run and status need none")
    where, log = f"the one at {overview.daemon}", "journalctl -u gpuwatch -n 50"
    if overview.status == "stale":
        return Result("Daemon", "failed", f"{where} has stopped sampling", f"{log}\nsudo systemctl restart gpuwatch")
    if overview.host is None:
        return Result("Daemon", "warning", f"{where} has not finished its first look")
    if overview.host.simulated:
        return Result("Daemon", "warning", f"{where} is a demo, and watches a simulated box")
    if overview.status == "blind":
        sandbox = "# This command can, so look for what its unit or container withholds:\nsystemctl cat gpuwatch"
        detail = f"{where} cannot see the GPUs: {overview.host.driver.detail}"
        return Result("Daemon", "failed", detail, None if snapshot.driver.problem else sandbox)
    detail = f"{where} watches {counted(len(overview.gpus), 'GPU')} and {counted(len(overview.jobs), 'job')}"
    return Result("Daemon", "warning" if overview.host.limits else "ok", ". ".join((detail, *overview.host.limits)))


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _lacking_capabilities() -> Iterator[str]:
    match = re.search(rb"^CapEff:\s+([0-9a-f]+)", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    held = int(match[1], 16) if match else 0
    return (name for name, bit in CAPABILITY_BITS.items() if not held >> bit & 1)
