"""Runs the real command as a process, on this machine or inside one of the rig's boxes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx
import pytest

from tests.rig.launch import running_box
from tests.support.cases import case_path

GPUWATCH = str(Path(sys.executable).with_name("gpuwatch"))
WASTE_KINDS = ("stranded_gpus", "training_without_gpu", "starved_gpu", "idle_allocation", "stalled_job", "crowded_gpu")


def need(is_there, reason):
    """Skips the test for lack of something, except in CI, which must run it."""
    if not is_there:
        (pytest.fail if os.environ.get("TESTS_MAY_NOT_SKIP") else pytest.skip)(f"needs {reason}")


def need_program(*names):
    """The path of the first of these names that is installed."""
    path = next(filter(None, map(shutil.which, names)), None)
    need(path, f"{names[0]} on the PATH")
    return path


def need_torch(variable="TORCH_PYTHON", build="CPU-only"):
    need(os.environ.get(variable), f"{variable}, a Python that has {build} PyTorch")
    return os.environ[variable]


def need_rig():
    need(_can_build_boxes(), "root, gcc and the right to make namespaces")


def wait_until(condition, seconds=60):
    """The condition's first true result. The deadline only ends a test that has failed; it measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def quick_config(hold="2s", interval="1s"):
    """TOML that makes alerts fire in seconds. It ends inside a table, so put top-level keys before it."""
    return f'interval = "{interval}"\n' + "".join(f'[rules.{kind}]\nfor = "{hold}"\n' for kind in WASTE_KINDS)


def run(*arguments, **options):
    return subprocess.run([GPUWATCH, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


class Api:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def is_ready(self):
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def json(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def firing(self, **query):
        return self.json("/api/v1/alerts", state="firing", **query)["alerts"]

    def metrics(self):
        return self.http.get("/metrics").raise_for_status().text


class Daemon(Api):
    """`gpuwatch demo` or `serve` with its config, state and log in `folder`. It can be stopped and started again."""

    def __init__(self, folder, command="demo", config="", arguments=(), env=None):
        super().__init__(free_port())
        folder.mkdir(exist_ok=True)
        self.config, self.state, self._log = folder / "config.toml", folder / "state", folder / "log"
        self.config.write_text(config)
        self._command = [GPUWATCH, command, "--listen", f"127.0.0.1:{self.port}", "--config", self.config]
        self._command += ["--state-dir", self.state, *arguments]
        self._env, self.process = os.environ | (env or {}), None

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._env)
        wait_until(lambda: self.process.poll() is not None or self.is_ready())
        assert self.process.poll() is None, self.log
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(30)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self.http.close()


@contextmanager
def daemon_in_box(case, config=None):
    """`gpuwatch serve` on the real pynvml, among a case's processes. Yields its `Api`, with the rig's box as `.box`."""
    need_rig()
    command = [GPUWATCH, "serve", "--listen", "127.0.0.1:{port}", "--state-dir", "{dir}/data"]
    path = case if isinstance(case, Path) else case_path(case)
    config = quick_config() if config is None else config
    with running_box(path, [*command, "--config", "{dir}/config.toml"], quiet=True, config=config) as box:
        box.wait_for("/readyz")
        api = Api(box.port)
        api.box = box
        with api.http:
            yield api


@cache
def _can_build_boxes():
    if os.geteuid() or not all(map(shutil.which, ("gcc", "unshare", "setpriv"))):
        return False
    return not subprocess.run(
        ["unshare", "--pid", "--fork", "--mount-proc", "--time", "true"], capture_output=True
    ).returncode
