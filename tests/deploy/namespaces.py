"""What the systemd container and the Slurm node share: reaching into namespaces, and tidying cgroups."""

import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.daemon import Api, wait_until

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Guest:
    """The namespaces of a process that is PID 1 inside them."""

    def __init__(self, init, environment):
        self.init, self.environment = init, {"PATH": PATH, "LANG": "C.UTF-8", **environment}

    def path(self, name):
        """One of its files, as seen from outside."""
        return Path(f"/proc/{self.init}/root") / name.lstrip("/")

    def write(self, name, text, mode=0o644):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)
        self.path(name).chmod(mode)

    def command(self, script, uid=0):
        user = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"] if uid else []
        return ["nsenter", f"--target={self.init}", "--all", *user, "bash", "-euc", script]

    def attempt(self, script, uid=0):
        """Runs a shell script inside, with both of its output streams in `.stdout`."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(self.command(script, uid), env=self.environment, text=True, timeout=900, **streams)

    def run(self, script, uid=0):
        """The output of a script that must succeed."""
        result = self.attempt(script, uid)
        assert result.returncode == 0, f"{script}\n{result.stdout}"
        return result.stdout.strip()


class SocketApi(Api):
    """A daemon in another network namespace, through its Unix socket."""

    def __init__(self, socket):
        transport = httpx.HTTPTransport(uds=str(socket), limits=httpx.Limits(max_keepalive_connections=0))
        self.http = httpx.Client(transport=transport, base_url="http://localhost", timeout=30)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def remove_cgroup(top):
    def is_gone():
        with suppress(OSError):  # busy until the last process in it has been reaped
            for folder in [*sorted(top.rglob("*/"), reverse=True), top]:
                if folder.is_dir():
                    folder.rmdir()
        return not top.exists()

    wait_until(is_gone)
