"""The daemon as a process: starting, refusing to, reloading, stopping, and its local commands."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys

import httpx
import pytest
import trustme

from tests.support.daemon import GPUWATCH, Daemon, free_port, need, run, wait_until


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    # A folder deep enough that the socket's path would not fit an address.
    folder = tmp_path_factory.mktemp("demo") / ("deep" * 25)
    with Daemon(folder) as demo:
        wait_until(lambda: len(demo.firing()) == 3)
        yield demo


def refusal(*arguments):
    result = run("serve", *arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    return result.stderr


def test_the_demo_is_marked_and_fires_both_headline_alerts_beside_a_healthy_job(demo):
    alerts, jobs = demo.firing(), demo.json("/api/v1/jobs")["jobs"]
    assert {"stranded_gpus", "training_without_gpu"} <= {alert["kind"] for alert in alerts}
    assert max(demo.json(f"/api/v1/alerts/{alert['id']}")["simulated"] for alert in alerts) and "SIMULATED" in demo.log
    assert {job["name"] for job in jobs} - {alert["job"]["name"] for alert in alerts} == {"pretrain.py"}


def test_start_up_stops_with_the_cause(demo, tmp_path):
    (tmp_path / "bad.toml").write_text("intervl = 5")
    (tmp_path / "file").touch()
    free = f"127.0.0.1:{free_port()}"
    assert "bad.toml: intervl: is not a setting; did you mean interval?" in refusal("--config", tmp_path / "bad.toml")
    assert "did you mean interval?" in refusal("--check-config", "--config", tmp_path / "bad.toml")
    assert run("serve", "--check-config").stdout == "The settings are valid.\n"
    assert "missing.toml: cannot be read" in refusal("--config", tmp_path / "missing.toml")
    assert "the port is taken" in refusal("--listen", f"127.0.0.1:{demo.port}", "--state-dir", tmp_path / "state")
    assert "another gpuwatch is already using" in refusal("--listen", free, "--state-dir", demo.state)
    assert "cannot be used: Not a directory" in refusal("--listen", free, "--state-dir", tmp_path / "file/state")


def test_silences_from_the_command_line(demo):
    state, [alert] = ("--state-dir", demo.state), demo.firing(kind="stranded_gpus")
    added = run("silence", "add", "--job", alert["job"]["id"], "--for", "2h", "--comment", "[red]known\x1b[2J", *state)
    assert ("it matches 1 alert now" in added.stdout, f"silenced job {alert['job']['id']}" in demo.log) == (True, True)
    assert alert["job"]["id"] in run("silence", "add", "--job", alert["job"]["name"], "--comment", "x", *state).stderr
    assert "there is no GPU 99" in run("silence", "add", "--gpu", 99, "--comment", "x", *state).stderr
    assert [one["id"] for one in demo.firing(silenced=True)] == [alert["id"]]
    assert "[red]known\ufffd[2J" in run("silence", "list", *state).stdout
    [silence] = json.loads(run("silence", "list", "--json", *state).stdout)["silences"]
    assert run("silence", "remove", silence["id"], *state).returncode == 0
    assert "no silence has this id" in run("silence", "remove", silence["id"], *state).stderr
    assert demo.firing(silenced=True) == []


def test_the_socket_knows_its_peer(demo):
    need(os.geteuid() == 0, "root, to act as another user")
    script = """if True:
        import json, os, sys, httpx
        os.chdir(sys.argv[1])
        client = httpx.Client(transport=httpx.HTTPTransport(uds="gpuwatch.sock"), base_url="http://x/api/v1")
        jobs = {job["uid"]: job["id"] for job in client.get("/jobs", headers={"Connection": "close"}).json()["jobs"]}
        os.seteuid(1002)
        for uid in (1000, 1002):
            body = {"job": jobs[uid], "kind": "stalled_job", "duration": 2, "comment": "x"}
            print(client.post("/silences", json=body).status_code)
    """
    result = subprocess.run([sys.executable, "-c", script, demo.state], capture_output=True, text=True)
    assert result.stdout.split() == ["403", "201"], result.stderr


@pytest.mark.parametrize("request_", [b"\x16\x03\x01\x02\x00\r\n\r\n", b"GET / HTTP/1.1\r\nX: " + b"x" * 70_000])
def test_a_malformed_request_gets_a_400(demo, request_):
    with socket.create_connection(("127.0.0.1", demo.port), 30) as connection:
        connection.sendall(request_)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_a_report_is_the_same_from_the_daemon_and_from_its_store(tmp_path):
    def wasters():
        rows = json.loads(run("report", "--by", "job", "--json", "--state-dir", demo.state).stdout)["rows"]
        return {row["name"] for row in rows if row["wasted_gpu_hours"]}

    with Daemon(tmp_path) as demo:
        wait_until(lambda: len(demo.firing()) == 3)
        assert wasters() == {"fit_segmenter.py", "explore.ipynb"}
        assert demo.stop() == 0
        assert wasters() == {"fit_segmenter.py", "explore.ipynb"}
    assert "WASTED JOB-HOURS" in run("report", "--state-dir", demo.state).stdout
    assert "has no store" in run("report", "--state-dir", tmp_path / "none").stderr


def test_a_reload_takes_good_settings_and_refuses_bad_ones(tmp_path):
    with Daemon(tmp_path) as demo:
        wait_until(lambda: demo.firing(user="user1000"))
        demo.config.write_text('[[ignore]]\nuser = "user1000"')
        demo.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not demo.firing(user="user1000"))
        demo.config.write_text("[[ignore]")
        demo.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "gpuwatch_config_last_reload_successful 0.0" in demo.metrics())
        assert "the old settings stay" in demo.log
        assert not demo.json("/api/v1/alerts", user="user1000")["alerts"]


def test_without_a_driver_it_starts_tells_systemd_and_raises_monitor_blind(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    env = {"LD_LIBRARY_PATH": str(tmp_path), "NOTIFY_SOCKET": f"@gpuwatch-test-{os.getpid()}"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(env["NOTIFY_SOCKET"].replace("@", "\0"))
        systemd.settimeout(60)
        with Daemon(tmp_path, "serve", "interval = 0.5\n[rules.monitor_blind]\nfor = 1", env=env) as daemon:
            [alert] = wait_until(daemon.firing)
            assert (alert["kind"], alert["cause"]["code"], alert["job"]) == (
                "monitor_blind",
                "driver_unavailable",
                None,
            )
            assert systemd.recv(999).startswith(b"READY=1\nSTATUS=cannot see the GPUs")
            assert systemd.recv(999) == b"WATCHDOG=1"


def test_tls(tmp_path):
    authority, trust, port = trustme.CA(), ssl.create_default_context(), free_port()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    env = os.environ | {f"GPUWATCH_ACCESS_TLS_{part}": str(tmp_path / "both.pem") for part in ("CERT", "KEY")}

    def answer():
        try:
            return httpx.get(f"https://127.0.0.1:{port}/healthz", verify=trust, trust_env=False)
        except httpx.ConnectError:
            return None

    with subprocess.Popen([GPUWATCH, "demo", "--listen", str(port)], env=env, stderr=subprocess.DEVNULL) as demo:
        try:
            assert wait_until(answer).status_code == 200
        finally:
            demo.terminate()
    (tmp_path / "both.pem").write_text("not PEM")
    assert "not a PEM certificate" in run("demo", env=env).stderr
