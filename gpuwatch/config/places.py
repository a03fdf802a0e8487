"""Where the state folder and the local socket are, unless a setting says otherwise."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwatch.config.settings import Settings

SYSTEM_STATE = Path("/var/lib/gpuwatch")
SYSTEM_RUNTIME = Path("/run/gpuwatch")
SOCKET_NAME = "gpuwatch.sock"


def state_folder(settings: Settings) -> Path:
    if settings.state_dir:
        return settings.state_dir
    if folder := os.environ.get("STATE_DIRECTORY"):
        return Path(folder.partition(":")[0])
    if os.geteuid() == 0:
        return SYSTEM_STATE
    return Path(os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser()) / "gpuwatch"


def stored_state_folder(settings: Settings) -> Path:
    """For a command that only reads: this user's own folder, or else the service's."""
    own = state_folder(settings)
    return own if settings.state_dir or own.exists() or not SYSTEM_STATE.exists() else SYSTEM_STATE


def socket_to_serve(settings: Settings) -> Path:
    runtime = os.environ.get("RUNTIME_DIRECTORY", "").partition(":")[0]
    return settings.access.socket or Path(runtime or state_folder(settings)) / SOCKET_NAME


def sockets_to_try(settings: Settings) -> list[Path]:
    """Where a command looks for a running daemon, in order."""
    if settings.access.socket:
        return [settings.access.socket]
    folders = [settings.state_dir] if settings.state_dir else [state_folder(settings), SYSTEM_STATE]
    return [folder / SOCKET_NAME for folder in dict.fromkeys([*folders, SYSTEM_RUNTIME])]


@contextmanager
def short_address(socket: Path) -> Iterator[str]:
    """An address for the socket that fits the kernel's 108 bytes, however deep its folder lies."""
    folder = os.open(socket.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{socket.name}"
    finally:
        os.close(folder)
