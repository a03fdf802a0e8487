"""`gpuwatch run` must leave the job as it would be without it."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.diagnosis.terminal import CTRL_C, CTRL_Z, Terminal
from tests.support.daemon import GPUWATCH, need_program, need_rig, run, wait_until

# It reports each signal as it comes, and ends with its input.
LISTENER = """
import os, signal, sys
reader, writer = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(writer)
for name in "INT", "TERM", "HUP", "USR1", "USR2":
    signal.signal(signal.Signals["SIG" + name], lambda number, _: os.write(1, b"got %d\\n" % number))
os.write(1, b"ready %d\\n" % os.getpid())
word = sys.stdin.readline().strip()
os.write(writer, b"\\0")
print("read", word, "after", list(os.read(reader, 99))[:-1], sys.stdin.isatty())
sys.exit(7)
"""


@pytest.fixture
def listener(tmp_path):
    (script := tmp_path / "listener.py").write_text(LISTENER)
    return [GPUWATCH, "run", "--", sys.executable, str(script)]


@contextmanager
def listening(command):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as wrapper:
        try:
            job = int(wrapper.stdout.readline().split()[1])
            wait_until(lambda: len(psutil.Process(wrapper.pid).children()) == 3)
            yield wrapper, job
        finally:
            if wrapper.poll() is None:
                os.killpg(wrapper.pid, signal.SIGKILL)


def helpers(wrapper, job):
    return [process for process in psutil.Process(wrapper.pid).children(recursive=True) if process.pid != job]


def signals_received(wrapper):
    """SIGUSR2 takes the same way as any signal before it, so a duplicate would have come by the time that it has."""
    wrapper.send_signal(signal.SIGUSR2)
    while wrapper.stdout.readline() not in (f"got {signal.SIGUSR2:d}\n", ""):
        pass
    output, _ = wrapper.communicate("bye\n", timeout=60)
    assert wrapper.returncode == 7
    return [int(number) for number in output.partition("[")[2].partition("]")[0].split(",")[:-1]]


@pytest.mark.parametrize(
    "script",
    ["exit 0", "exit 42", "kill -TERM $$", "kill -KILL $$", "kill -INT $$", "kill -PIPE $$"],
)
def test_the_exit_status_is_the_jobs_own(script):
    assert run("run", "sh", "-c", script).returncode == subprocess.run(["sh", "-c", script]).returncode


def test_arguments_input_and_output_pass_unchanged():
    result = run("run", "sh", "-c", 'cat; printf "%s|" "$@"', "sh", "--help", "--config", "", "--", "a b", input="in\n")
    assert result.stdout == "in\n--help|--config||--|a b|"
    assert "gpuwatch: the job ended after" in result.stderr


@pytest.mark.parametrize(
    "probe", [["env"], ["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]], ids=lambda probe: probe[0]
)
def test_the_environment_signal_handling_and_descriptors_are_inherited(probe):
    def as_under_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    with Path(os.devnull).open() as extra:
        options = {"env": {"PATH": os.defpath, "ODD": "\udcff"}, "pass_fds": [extra.fileno()], "errors": "replace"}
        alone = subprocess.run(probe, capture_output=True, preexec_fn=as_under_nohup, **options)
        assert run("run", *probe, preexec_fn=as_under_nohup, **options).stdout == alone.stdout


@pytest.mark.parametrize("closed", [0, 1, 2])
def test_a_closed_stream_stays_closed(closed):
    probe = f"test -e /proc/$$/fd/{closed} || exit 9"
    assert run("run", "sh", "-c", probe, preexec_fn=lambda: os.close(closed)).returncode == 9


def test_a_command_that_cannot_start(tmp_path):
    (script := tmp_path / "script").write_text("exit 5\n")
    missing, refused = run("run", "no-such-command"), run("run", script)
    assert (missing.returncode, missing.stderr) == (127, "gpuwatch: no-such-command: command not found\n")
    assert (refused.returncode, "Permission denied" in refused.stderr) == (126, True)
    script.chmod(0o755)
    assert run("run", script).returncode == 5


def test_a_broken_config_is_noted_and_the_job_goes_on(tmp_path):
    result = run("run", "--config", tmp_path / "absent.toml", "--", "sh", "-c", "exit 4")
    assert (result.returncode, "cannot be read" in result.stderr, "Traceback" in result.stderr) == (4, True, False)


def test_a_broken_installation_is_noted_and_the_job_goes_on(tmp_path):
    (tmp_path / "psutil.py").write_text("raise RuntimeError('broken')")
    result = run("run", "sh", "-c", "exit 4", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, "cannot watch this job" in result.stderr) == (4, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1], ids=lambda number: number.name)
@pytest.mark.parametrize("to", ["the wrapper", "its group", "every process"])
def test_a_signal_arrives_once(listener, number, to):
    with listening(listener) as (wrapper, job):
        others = [job, *(helper.pid for helper in helpers(wrapper, job))]
        for pid in {"the wrapper": [wrapper.pid], "its group": [-wrapper.pid]}.get(to, [*others, wrapper.pid]):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        assert wrapper.stdout.readline() == f"got {number:d}\n"
        assert signals_received(wrapper) == [number]


def test_the_job_outlives_its_watchers(listener):
    with listening(listener) as (wrapper, job):
        for helper in helpers(wrapper, job):
            with suppress(psutil.NoSuchProcess):
                helper.kill()
        wrapper.terminate()
        assert wrapper.stdout.readline() == f"got {signal.SIGTERM:d}\n"
        assert signals_received(wrapper) == [signal.SIGTERM]


def test_the_job_outlives_the_wrapper_and_the_watchers_do_not(listener):
    with listening(listener) as (wrapper, _):
        wrapper.kill()
        output, errors = wrapper.communicate("bye\n", timeout=60)  # returns once every holder of stderr has gone
        assert (output.startswith("read bye"), errors) == (True, "")


def test_ctrl_c_ctrl_z_and_typing_on_a_terminal(listener):
    with Terminal(need_program("bash"), "--norc", "-i") as terminal:
        terminal.type(f"unset HISTFILE; {shlex.join(listener)}\n")
        job = psutil.Process(int(terminal.expect(r"ready ([0-9]+)\n")[1]))
        terminal.type(CTRL_C)
        terminal.expect("got 2")
        terminal.type(CTRL_Z)
        terminal.expect("Stopped")
        assert job.status() == psutil.STATUS_STOPPED
        terminal.type("fg; echo status $?\n")
        wait_until(lambda: job.status() != psutil.STATUS_STOPPED)
        terminal.type("hello\n")
        terminal.expect(r"(?s)read hello after \[2\] True.*the job ended.*status 7")


def test_as_a_containers_first_process():
    need_rig()
    script = "(sleep 0 &); kill -TERM 1; exec sleep 60"
    command = ["unshare", "--pid", "--fork", "--mount-proc", GPUWATCH, "run", "sh", "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, "the job ended" in result.stderr) == (128 + signal.SIGTERM, True)
