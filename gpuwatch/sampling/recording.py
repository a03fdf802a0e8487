"""Snapshots on disk: gzip-compressed JSON Lines. docs/recordings.md describes the format."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter, ValidationError

from gpuwatch import __version__
from gpuwatch.errors import UserError
from gpuwatch.sampling.snapshot import Process, Snapshot

FORMAT, VERSION = "gpuwatch-recording", 1
MAX_LINE_BYTES = 32 * 2**20
MAX_BYTES = 16 * 2**30  # unpacked
LATEST_TIME_S = 1e11

_SNAPSHOT = TypeAdapter(Snapshot)


class Recorder:
    """Writes a process in full only when it is new or has changed. Each snapshot is flushed, so a kill loses none."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._file = gzip.GzipFile("", "wb", fileobj=stream, mtime=0)
        self._processes: dict[int, Process] = {}
        self._write_line(json.dumps({"format": FORMAT, "version": VERSION, "gpuwatch": __version__}).encode())

    def write(self, snapshot: Snapshot) -> None:
        changed = {pid: one for pid, one in snapshot.processes.items() if self._processes.get(pid) != one}
        self._processes = snapshot.processes
        self._write_line(_SNAPSHOT.dump_json(replace(snapshot, processes=changed)))

    def close(self) -> None:
        self._file.close()

    def _write_line(self, line: bytes) -> None:
        self._file.write(line + b"\n")
        self._file.flush()


def read_recording(path: Path) -> Iterator[Snapshot]:
    """Reads it compressed or, after an edit by hand, plain."""
    try:
        with path.open("rb") as file:
            lines = _lines(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file, path)
            _check_header(next(lines, b""), path)
            processes: dict[int, Process] = {}
            for number, line in enumerate(lines, 2):
                snapshot = _parse(line, f"{path}: line {number}")
                known = processes | snapshot.processes
                processes = {pid: known[pid] for pid in snapshot.loads if pid in known}
                yield replace(snapshot, processes=processes)
    except EOFError:
        raise UserError(f"{path} is cut short, as when the recorder is killed or a copy is incomplete") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None


def _lines(file: io.BufferedIOBase, path: Path) -> Iterator[bytes]:
    total = 0
    while line := file.readline(MAX_LINE_BYTES + 1):
        total += len(line)
        if len(line) > MAX_LINE_BYTES or total > MAX_BYTES:
            raise UserError(f"{path} is too large: a recording unpacks to at most 16 GiB, and 32 MiB a line")
        if line.strip():
            yield line


def _check_header(line: bytes, path: Path) -> None:
    try:
        header: Any = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT or not isinstance(header.get("version"), int):
        raise UserError(f"{path} is not a gpuwatch recording")
    if header["version"] > VERSION:
        raise UserError(f"{path} is in format {header['version']}, and this gpuwatch reads up to {VERSION}; upgrade it")


def _parse(line: bytes, place: str) -> Snapshot:
    try:
        snapshot = _SNAPSHOT.validate_json(line)
    except ValidationError as error:
        if not line.endswith(b"\n"):
            raise EOFError from None
        problem = error.errors()[0]
        reason = ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"])))
        raise UserError(f"{place} is not a snapshot: {reason}") from None
    times = (snapshot.uptime, snapshot.wall, *(process.started for process in snapshot.processes.values()))
    if not all(0 <= time < LATEST_TIME_S for time in times):
        raise UserError(f"{place} has a time that is out of range")
    if any(pid != process.pid for pid, process in snapshot.processes.items()):
        raise UserError(f"{place} lists a process under another's PID")
    return snapshot
