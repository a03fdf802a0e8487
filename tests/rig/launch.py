"""Builds the rig's two C parts and starts boxes from outside."""

from __future__ import annotations

import fcntl
import hashlib
import http.client
import json
import random
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1
_lock = threading.Lock()
_ports = iter(random.sample(range(15000, 32000), 17000))  # below the range the kernel hands to clients


def build() -> Path:
    """Compiles the stand-in library and the actor once per version of their source."""
    digest = hashlib.sha256((HERE / "nvml.c").read_bytes() + (HERE / "actor.c").read_bytes()).hexdigest()
    folder = Path(tempfile.gettempdir()) / f"gpu-rig-{digest[:12]}"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # against other threads and other rigs
        if not (folder / "libnvidia-ml.so.1").exists():
            gcc = ["gcc", "-O2", "-pthread", "-o"]
            subprocess.run([*gcc, folder / "actor", "-static", HERE / "actor.c"], check=True)
            subprocess.run([*gcc, folder / "new", "-shared", "-fPIC", HERE / "nvml.c", "-lm"], check=True)
            for path in (folder, folder / "actor", folder / "new"):
                path.chmod(0o755)
            (folder / "new").rename(folder / "libnvidia-ml.so.1")
    return folder


def leave_network() -> None:
    """Moves this program into a network of its own that has only loopback. Call it before starting threads."""
    if CDLL(None).unshare(CLONE_NEWNET):
        raise SystemExit("the rig needs root")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def free_port() -> int:
    while True:
        with _lock, socket.socket() as probe:
            port = next(_ports)
            if probe.connect_ex(("127.0.0.1", port)):
                return port


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    folder: Path
    port: int

    def get(self, path: str) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=15)
        try:
            connection.request("GET", path)
            reply = connection.getresponse()
            if reply.status != 200:
                raise OSError(f"GET {path}: HTTP {reply.status}")
            return reply.read()
        except http.client.HTTPException as error:
            raise OSError(f"GET {path}: {error!r}") from error
        finally:
            connection.close()

    def wait_for(self, path: str, seconds: float = 60) -> None:
        while self.process.poll() is None and not (self.folder / "pids.json").exists():
            time.sleep(0.05)  # standing the box up does not count
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.get(path)
                return
            except OSError:
                time.sleep(0.1)
        last = (self.folder / "log").read_text(errors="replace").strip().splitlines()[-1:]
        raise OSError(f"{path} never answered: {last}")

    def pids(self) -> dict[str, list[int]]:
        return json.loads((self.folder / "pids.json").read_text())

    def nvml_calls(self) -> int:
        return int.from_bytes((self.folder / "calls").read_bytes(), sys.byteorder)


@contextmanager
def running_box(case: Path, command: list[str], *, quiet: bool = False, config: str = "") -> Iterator[Running]:
    """Runs `command` in the case's box. Leaving the block ends every process in it."""
    parts, port, folder = build(), free_port(), Path(tempfile.mkdtemp(prefix="gpu-box-"))
    (folder / "calls").write_bytes(bytes(8))
    (folder / "config.toml").write_text(config)
    for path, mode in ((folder, 0o1777), (folder / "calls", 0o666), (folder / "config.toml", 0o644)):
        path.chmod(mode)  # the command may run as any user
    command = [word.replace("{port}", str(port)).replace("{dir}", str(folder)) for word in command]
    namespaces = ["setpriv", "--pdeathsig", "KILL",  # the box ends with this thread, however that ends
                  "unshare", "--pid", "--fork", "--kill-child",
                  "--mount-proc", "--time", "--boottime", "86400000"]  # fmt: skip
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [*namespaces, sys.executable, "-B", HERE / "box.py", case, parts, folder, *command],
            stdout=log if quiet else None,
            stderr=log if quiet else None,
        )
    try:
        yield Running(process, folder, port)
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder, ignore_errors=True)
