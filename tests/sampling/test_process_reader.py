"""The process reader on this machine's own /proc, with time passed in."""

import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

from gpuwatch.sampling import process_reader
from gpuwatch.sampling.process_reader import ProcessReader
from gpuwatch.sampling.procfs import ProcFs
from tests.support.daemon import wait_until

SLEEP = "import sys; print(flush=True); sys.stdin.read()"


@contextmanager
def running(code, *arguments, **options):
    command = [sys.executable, "-c", code, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as child:
        child.stdout.readline()
        try:
            yield child
        finally:
            child.kill()


@pytest.fixture
def look():
    """Each look is taken a minute after the last, and long after every process has started."""
    now = [time.clock_gettime(time.CLOCK_BOOTTIME) + 3600]
    with closing(ProcessReader(ProcFs())) as reader:

        def look(*gpu_pids):
            now[0] += 60
            return reader.read(now[0], set(gpu_pids))[0]

        yield look


def test_a_gpu_process_and_its_ancestors_are_read_and_a_quiet_one_is_not(look):
    env = os.environ | {"RANK": "3", "WANDB_API_KEY": "secret"}
    with running(SLEEP, b"caf\xe9\x1b[2J", "--token", "secret", env=env) as holder, running(SLEEP) as quiet:
        found = wait_until(lambda: (found := look(holder.pid, 2**22 - 1)).get(holder.pid) and found)
    assert (os.getpid() in found, quiet.pid in found, 2**22 - 1 in found) == (True, False, False)
    assert found[holder.pid].argv[-3:] == ("caf\ufffd\ufffd[2J", "--token", "***")
    assert (found[holder.pid].env["RANK"], "WANDB_API_KEY" in found[holder.pid].env) == ("3", False)


@pytest.mark.parametrize(("call", "listens"), [("listen()", True), ("fileno()", False)])
def test_a_listening_socket_is_seen(look, tmp_path, call, listens):
    (library := tmp_path / "libcuda.so.1").write_bytes(b"stands in")
    code = f"import mmap, socket; file = open({str(library)!r}, 'r+b'); mapped = mmap.mmap(file.fileno(), 0); "
    code += f"server = socket.socket(); server.bind(('127.0.0.1', 0)); server.{call}; {SLEEP}"
    with running(code) as child:
        assert wait_until(lambda: look(child.pid).get(child.pid)).listens == listens


def test_slow_files_are_read_once_and_again_after_an_exec(look, monkeypatch):
    inspected, inspect = [], process_reader.inspect
    monkeypatch.setattr(process_reader, "inspect", lambda *args: inspected.append(args[1]) or inspect(*args))
    with running("import os; print(flush=True); input(); os.execlp('sleep', 'sleep', '600')") as child:
        wait_until(lambda: child.pid in look(child.pid))
        for _ in range(5):
            look(child.pid)
        assert inspected.count(child.pid) == 1
        child.stdin.write(b"\n")
        child.stdin.flush()
        assert wait_until(lambda: look(child.pid)[child.pid].argv == ("sleep", "600"))
