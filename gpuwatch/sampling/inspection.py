"""Reads one process's slow files. Any of these reads can block, so this runs off the sampling path."""

import os
import pwd
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from gpuwatch.sampling.cgroups import parse_cgroup
from gpuwatch.sampling.containers import docker_name, pod_names
from gpuwatch.sampling.frameworks import cuda_libraries, find_frameworks
from gpuwatch.sampling.job_files import FilesUnder
from gpuwatch.sampling.masking import keep_variables, mask_argv
from gpuwatch.sampling.procfs import ProcFs, Stat
from gpuwatch.sampling.snapshot import Process
from gpuwatch.text import printable

MAX_COMMAND_BYTES = 32 * 1024
MAX_ENVIRON_BYTES = 512 * 1024
MAX_MAPS_BYTES = 16 * 2**20
MAX_SOCKET_TABLE_BYTES = 128 * 1024
MAX_ENTRIES = 1024  # of threads, and of descriptors

_TELLING_THREADS = ("pt_autograd", "pt_nccl", "pt_gloo", "pt_data_pin", "tf_Compute", "tf_XLA")
_METRICS_LOG = re.compile(r"/wandb/(?:offline-)?run-|\.wandb$|/events\.out\.tfevents|/mlruns/|/lightning_logs/")
_GPU_NODE = re.compile(r"nvidia[0-9]+|dxg")  # dxg is every GPU under WSL
_LISTENING_INODE = re.compile(rb" 0A(?: +\S+){5} +([0-9]+) ")
_LIBRARY = re.compile(rb" (/[^\n]*\.so[0-9.]*)(?: \(deleted\))?\n")


def inspect(procfs: ProcFs, pid: int, stat: Stat) -> Process:
    """Whatever can be read. A process that ends meanwhile yields less, and the caller finds that it has gone."""
    folder = Path(procfs.root, str(pid))
    environ, maps = _read(folder / "environ", MAX_ENVIRON_BYTES), _read(folder / "maps", MAX_MAPS_BYTES)
    pairs = (entry.partition("=") for entry in os.fsdecode(environ or b"").split("\0"))
    environment = {name: value for name, equals, value in pairs if equals}
    kept = keep_variables(environment)
    mapped = {os.fsdecode(path) for path in set(_LIBRARY.findall(maps or b""))}
    own, host = FilesUnder(f"{folder}/root"), FilesUnder("/")
    frameworks, libraries = find_frameworks(mapped, own), cuda_libraries(mapped)
    open_files = _open_files(folder) if frameworks or libraries else []
    placement = parse_cgroup(procfs.cgroup(pid))
    pod_name, pod_namespace = pod_names(placement, kept.get("HOSTNAME"), host, own)
    nodes, uid = own.names("/dev"), _uid(folder)
    readings = {"environ": environ, "maps": maps, "fd": open_files}
    return Process(
        pid=pid,
        started=stat.started,
        parent=stat.parent,
        comm=stat.name,
        uid=uid,
        user=user_name(uid),
        argv=mask_argv(_words(_read(folder / "cmdline", MAX_COMMAND_BYTES) or b"")),
        env=kept,
        env_wiped=environ is not None and not environment,
        placement=placement,
        container_name=docker_name(placement, host),
        pod_name=pod_name,
        pod_namespace=pod_namespace,
        frameworks=frameworks,
        cuda_libraries=libraries,
        threads=telling_threads(_thread_names(folder)) if frameworks else (),
        has_gpu_open=any(_GPU_NODE.fullmatch(path.removeprefix("/dev/")) for path in open_files or ()),
        logs_metrics=logs_metrics(open_files or ()),
        listens=_listens(folder, open_files or ()),
        device_nodes=None if nodes is None else sum(bool(_GPU_NODE.fullmatch(name)) for name in nodes),
        unreadable=tuple(name for name, reading in readings.items() if reading is None),
    )


def telling_threads(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({prefix for name in names for prefix in _TELLING_THREADS if name.startswith(prefix)}))


def logs_metrics(open_files: Iterable[str]) -> bool:
    return any(_METRICS_LOG.search(path) for path in open_files)


@lru_cache(maxsize=4096)
def user_name(uid: int | None) -> str:
    if uid is None:
        return "unknown"
    try:
        return printable(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return str(uid)


def _read(path: Path, limit: int) -> bytes | None:
    """`None` where the right to read is missing."""
    try:
        with path.open("rb") as file:
            chunks = iter(lambda: file.read(16384), b"")  # one read of the limit would allocate all of it
            return b"".join(islice(chunks, limit // 16384))
    except PermissionError:
        return None
    except OSError:
        return b""


def _words(cmdline: bytes) -> list[str]:
    words = os.fsdecode(cmdline).rstrip("\0").split("\0")
    return words if any(words) else []


def _uid(folder: Path) -> int | None:
    match = re.search(rb"^Uid:\s+([0-9]+)", _read(folder / "status", 16384) or b"", re.MULTILINE)
    return int(match[1]) if match else None


def _listens(folder: Path, open_files: Iterable[str]) -> bool:
    sockets = {path[len("socket:[") : -1].encode() for path in open_files if path.startswith("socket:[")}
    # The kernel lists listening sockets first, so the head of each table is enough.
    tables = (_read(folder / "net" / name, MAX_SOCKET_TABLE_BYTES) or b"" for name in ("tcp", "tcp6") if sockets)
    return any(sockets.intersection(_LISTENING_INODE.findall(table)) for table in tables)


def _thread_names(folder: Path) -> list[str]:
    try:
        tasks = list(islice((folder / "task").iterdir(), MAX_ENTRIES))
    except OSError:
        return []
    return [os.fsdecode(_read(task / "comm", 16384) or b"") for task in tasks]


def _open_files(folder: Path) -> list[str] | None:
    paths = []
    try:
        for link in islice((folder / "fd").iterdir(), MAX_ENTRIES):
            with suppress(FileNotFoundError):
                paths.append(str(link.readlink()))
    except PermissionError:
        return None
    except OSError:
        pass
    return paths
