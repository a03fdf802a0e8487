"""The shipped files, and real servers that run on copies of them."""

import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml

from tests.support.daemon import free_port, need_program, wait_until

ROOT = Path(__file__).parents[2]
DEPLOY, GRAFANA = ROOT / "deploy", ROOT / "grafana"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(GRAFANA.glob("*.json"))}


def panels(dashboard):
    return [panel for panel in DASHBOARDS[dashboard]["panels"] if panel["type"] != "row"]


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def rules():
    return [rule for group in read_yaml(DEPLOY / "prometheus/rules.yml")["groups"] for rule in group["rules"]]


def uncommented(text):
    """Switches on a config's optional parts. Prose has one space after its `#`, and stays."""
    return re.sub(r"(?m)^( *)#(?! \S)", r"\1", text)


def assert_succeeds(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


def prometheus(config):
    return _server(need_program("prometheus"), config, f"--storage.tsdb.path={config.parent / 'data'}")


def alertmanager(config):
    program = need_program("prometheus-alertmanager", "alertmanager")
    return _server(program, config, f"--storage.path={config.parent / 'data'}", "--cluster.listen-address=")


@contextmanager
def _server(program, config, *flags):
    """Yields an HTTP client for the server, once that is ready."""
    address, log = f"127.0.0.1:{free_port()}", config.parent / "log"
    command = [program, f"--config.file={config}", f"--web.listen-address={address}", *flags]
    with (
        log.open("w") as stream,
        subprocess.Popen(command, stdout=stream, stderr=stream) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as http,
    ):
        try:
            wait_until(lambda: process.poll() is not None or _is_ready(http))
            assert process.poll() is None, log.read_text()
            yield http
        finally:
            process.kill()


def _is_ready(http):
    try:
        return http.get("/-/ready").is_success
    except httpx.TransportError:
        return False
