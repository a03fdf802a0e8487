"""The half of `gpuwatch run` that stands in for the job towards its shell or scheduler.

Replacing this process with the job would be simpler, but Slurm and containers end everything when the job ends, so
the summary would be lost. Instead it stays, does nothing but pass signals down and the status up, and leaves all that
can fail to a watcher in another process.
"""

import errno
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from gpuwatch.text import printable

NOT_EXECUTABLE, NOT_FOUND = 126, 127
SUMMARY_DEADLINE_S = 5.0
WITNESS_WAITS_S, WITNESS_DEADLINE_S = 0.1, 3.0

_EVERY_SIGNAL = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_ENDINGS = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP}


def wrap(command: Sequence[str], watch: Callable[[int, int], None]) -> NoReturn:
    """`watch` gets the job's PID, and a descriptor from which to read its running time once it has ended."""
    began, job = time.monotonic(), _start(command)
    witness = watcher = None
    with suppress(OSError):  # with no process to spare, the job goes unwatched
        _let_go_of_descriptors()
        witness = _Helper(_testify)
        watcher = _Helper(lambda line: _watch_apart(watch, job.pid, line))
    status = _relay_signals(job.pid, witness)
    if watcher:
        _await_summary(watcher, time.monotonic() - began)
    for helper in filter(None, (witness, watcher)):
        helper.end()
    _exit_like(status)


class _Helper:
    """A forked process with a line to this one. It keeps every signal blocked, so those for the job can't end it."""

    def __init__(self, work: Callable[[socket.socket], None]) -> None:
        self.line, far_end = socket.socketpair()
        self._pid = os.fork()
        if not self._pid:
            try:
                self.line.close()
                work(far_end)
            finally:
                os._exit(0)
        far_end.close()

    def tell(self, message: bytes) -> None:
        self.line.send(message, socket.MSG_NOSIGNAL)  # a SIGPIPE would be passed on to the job

    def has_spoken(self, seconds: float) -> bool:
        """Also true once it has gone."""
        return bool(select.select([self.line], [], [], seconds)[0])

    def end(self) -> None:
        with suppress(OSError):
            if not os.waitpid(self._pid, os.WNOHANG)[0]:  # raises if it was reaped, and its PID is free for reuse
                os.kill(self._pid, signal.SIGKILL)


def _start(command: Sequence[str]) -> "subprocess.Popen[bytes]":
    """From here on, signals wait to be fetched. The job gets the mask and the handlers that this process was given."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _EVERY_SIGNAL)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the job's status is thrown away

    def restore() -> None:
        signal.signal(signal.SIGCHLD, on_child)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def spawn(words: Sequence[str]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(words, close_fds=False, env=_given_environment(), preexec_fn=restore)

    try:
        try:
            return spawn(command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return spawn(["/bin/sh", "-c", 'exec "$0" "$@"', *command])  # as a shell runs a script without #!
    except OSError as error:
        is_missing = error.errno == errno.ENOENT or not command[0]
        _complain(f"{command[0]}: {'command not found' if is_missing else error.strerror}")
        sys.exit(NOT_FOUND if is_missing else NOT_EXECUTABLE)


def _given_environment() -> dict[bytes, bytes]:
    """Not `os.environ`, to which Python adds LC_CTYPE in the C locale."""
    try:
        entries = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in entries if name and equals}


def _let_go_of_descriptors() -> None:
    """A pipe or a lock that the job closes must really be closed. Only stderr is kept."""
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1) if sys.stderr else (0, 1, 2):
        os.dup2(null, descriptor)


def _watch_apart(watch: Callable[[int, int], None], pid: int, line: socket.socket) -> None:
    try:
        os.setsid()  # so that writing to the terminal from the background never stops the job's group
        watch(pid, line.fileno())
    except Exception as error:
        _complain(f"cannot watch this job, which goes on: {error!r}")


def _testify(line: socket.socket) -> None:
    """Says whether a signal has reached this process too. If so, it went to the whole group, and the job has it."""
    while number := line.recv(1):
        line.send(b"y" if signal.sigtimedwait(number, WITNESS_WAITS_S) else b"n")


def _went_to_all(number: int, witness: _Helper | None) -> bool:
    """Ctrl-C, `timeout` and Slurm signal every process; `kill PID` and `docker stop` signal only this one."""
    if witness:
        with suppress(OSError):
            witness.tell(bytes([number]))
            if witness.has_spoken(WITNESS_DEADLINE_S) and (answers := witness.line.recv(64)):
                return answers.endswith(b"y")
    return number in (signal.SIGINT, signal.SIGQUIT)  # these usually come from the terminal


def _relay_signals(pid: int, witness: _Helper | None) -> int:
    """Until the job ends. Returns its wait status."""
    was_asked_to_stop = False
    while True:
        number = signal.sigwaitinfo(_EVERY_SIGNAL).si_signo
        if number != signal.SIGCHLD:
            was_asked_to_stop = number in _STOPS or (was_asked_to_stop and number != signal.SIGCONT)
            with suppress(OSError):
                if not _went_to_all(number, witness) or os.getpgid(pid) != os.getpgrp():
                    os.kill(pid, number)
            continue
        # Any child: as a container's first process, this one inherits the orphans.
        while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            changed, status = change
            if changed == pid and not os.WIFSTOPPED(status):
                return status
            # Whoever sends SIGSTOP to the job alone would not know to continue this process too.
            if changed == pid and (was_asked_to_stop or _STOPS & {os.WSTOPSIG(status), *signal.sigpending()}):
                _suffer(os.WSTOPSIG(status))


def _await_summary(watcher: _Helper, seconds: float) -> None:
    """Not for long, and not against the wish of whoever presses Ctrl-C again."""
    while signal.sigtimedwait(_ENDINGS, 0):
        pass  # these were meant for the job
    deadline = time.monotonic() + SUMMARY_DEADLINE_S
    with suppress(OSError):
        watcher.tell(f"{seconds:.1f}".encode())
        while not (watcher.has_spoken(0.05) or signal.sigtimedwait(_ENDINGS, 0) or time.monotonic() > deadline):
            pass


def _exit_like(status: int) -> NoReturn:
    """A shell ends a loop only if its command really died of SIGINT."""
    if os.WIFEXITED(status):
        os._exit(os.WEXITSTATUS(status))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the job's core file
    _suffer(os.WTERMSIG(status))
    os._exit(128 + os.WTERMSIG(status))  # a container's first process cannot kill itself


def _suffer(number: int) -> None:
    """Lets a signal do to this process what it did to the job."""
    if number in _EVERY_SIGNAL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _complain(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"gpuwatch: {printable(message)}\n".encode())
