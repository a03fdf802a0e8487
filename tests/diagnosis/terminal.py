"""A command on a pseudo-terminal of its own."""

import fcntl
import os
import re
import select
import subprocess
import termios

from tests.support.daemon import wait_until

CTRL_C, CTRL_Z = "\x03", "\x1a"


class Terminal:
    def __init__(self, *command):
        self._keyboard, device = os.openpty()
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=device,
            stdout=device,
            stderr=device,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self._device, self._seen, self._read_up_to = device, b"", 0

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def expect(self, pattern):
        """The next match in what the terminal shows."""
        match = wait_until(lambda: re.compile(pattern).search(self.text, self._read_up_to))
        self._read_up_to = match.end()
        return match

    @property
    def text(self):
        while select.select([self._keyboard], [], [], 0)[0]:
            self._seen += os.read(self._keyboard, 65536)
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", self._seen.decode(errors="replace"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._keyboard)  # the hangup ends whatever is left
        os.close(self._device)
        self.process.kill()
        self.process.wait()
