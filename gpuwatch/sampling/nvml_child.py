"""A child process that runs an NVML session, and can be abandoned at any moment."""

import os
import pickle
import select
import signal
import subprocess
import sys
import time
from typing import Any

# The parent's own import path, and nothing from the working directory or PYTHON* variables.
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from gpuwatch.sampling.nvml_child import answer; answer()"


class ChildDiedError(Exception):
    pass


class NvmlChild:
    """The parent's end. One request is outstanding at a time."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _BOOT, *filter(None, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the parent
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._poll = select.poll()
        self._poll.register(self._replies, select.POLLIN)

    def send(self, *steps: tuple[Any, ...]) -> None:
        """Asks for one or more `(method, *arguments)` of a `Session`. The last one's result is the reply."""
        try:
            os.write(self._requests.fileno(), pickle.dumps(steps))
        except (OSError, ValueError) as error:
            raise ChildDiedError("the NVML reader has gone") from error

    def reply(self, timeout: float) -> Any:
        if not self._poll.poll(timeout * 1000):
            raise TimeoutError
        try:
            reply = pickle.load(self._replies)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            raise ChildDiedError("the NVML reader crashed") from error
        if isinstance(reply, ChildDiedError):
            raise reply
        return reply

    def ask(self, timeout: float, method: str, *arguments: Any) -> Any:
        self.send((method, *arguments))
        return self.reply(timeout)

    def kill(self) -> None:
        """Never waits: a process stuck in the driver outlasts SIGKILL."""
        self._process.kill()

    def reap(self) -> bool:
        """Releases what is left of a killed child, and says whether it has gone."""
        self._requests.close()
        self._replies.close()
        return self._process.poll() is not None


def answer() -> None:
    """The child's main loop."""
    import ctypes

    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: a hung child must not outlive its parent
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the driver's library may print
    try:
        from gpuwatch.sampling.nvml import Session

        session = Session()
        while True:
            results = [getattr(session, method)(*arguments) for method, *arguments in pickle.load(sys.stdin.buffer)]
            replies.write(pickle.dumps(results[-1]))
            replies.flush()
    except Exception as error:
        replies.write(pickle.dumps(ChildDiedError(f"the NVML reader failed: {error!r}")))
        replies.flush()
