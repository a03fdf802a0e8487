"""`gpuwatch doctor`."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from gpuwatch.alerts.store.database import FILE_NAME
from gpuwatch.diagnosis import installation, readings
from gpuwatch.diagnosis.overview import from_checkup
from gpuwatch.sampling.snapshot import Driver
from tests.diagnosis.looks import box_of, look
from tests.support.daemon import run


def snapshot_of(case):
    return box_of(case).snapshot(60, 2)


@pytest.mark.parametrize(
    ("driver", "state", "remedy"),
    [
        (Driver(problem="unavailable", detail="NVML error 12: not found"), "failed", "--gpus all"),
        (Driver(problem="unavailable", detail="NVML error 9: not loaded"), "failed", "modprobe"),
        (Driver(problem="unavailable", detail="access to every GPU is denied"), "failed", "PrivateDevices"),
        (Driver(problem="unavailable", detail="the NVML reader crashed"), "failed", "nvidia-smi"),
        (Driver(problem="mismatch", detail="NVML error 18: mismatch"), "failed", "Reboot"),
        (Driver(problem="hung", detail="NVML does not answer"), "failed", "dmesg"),
        (Driver("535.54.03", "12.2"), "warning", "535.104"),
    ],
)
def test_each_trouble_with_the_driver_has_its_remedy(driver, state, remedy):
    result = readings.driver_result(driver)
    assert (result.state, remedy in result.remedy) == (state, True)


@pytest.mark.parametrize(
    ("case", "state", "words"),
    [
        ("ddp-eight-ranks-idle-launcher", "ok", "GPUs 0-7"),
        ("kepler-no-process-utilization", "warning", "no utilization by process"),
        ("container-empty-process-list", "warning", "no process list"),
        ("mig-no-utilization", "warning", "MIG"),
        ("unified-memory", "warning", "no memory size"),
        ("gpu-falls-off-the-bus", "failed", "lost"),
    ],
)
def test_what_each_gpu_reports(case, state, words):
    results = readings.gpu_results(snapshot_of(case))
    assert [result.state for result in results if words in f"{result.name} {result.detail}"] == [state]


def test_processes_that_cannot_be_seen():
    plain = snapshot_of("ddp-busy-loader-workers")
    contained = replace(plain, host=replace(plain.host, blind_spot="pid_namespace"))
    assert readings.namespace_result(plain).state == readings.rights_result(plain, []).state == "ok"
    assert "--pid=host" in readings.namespace_result(contained).detail
    assert "/proc lacks" in readings.namespace_result(snapshot_of("driver-reports-pids-of-another-namespace")).detail
    assert "CAP_SYS_PTRACE" in readings.rights_result(plain, ["CAP_SYS_PTRACE"]).remedy


@pytest.mark.parametrize(
    ("nvidia", "other", "state"),
    [("13.1", None, "ok"), ("13.1", "13.0.1", "ok"), ("13.1", "11.5.0", "failed"), (None, None, "failed")],
)
def test_the_bindings(nvidia, other, state):
    assert installation.bindings_result({"nvidia-ml-py": nvidia, "pynvml": other}).state == state


def test_the_state_folder_is_judged_without_being_created(tmp_path):
    assert installation.state_result(tmp_path / "a" / "b").state == "ok"
    assert list(tmp_path.iterdir()) == []
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as newer:
        newer.execute("PRAGMA user_version = 999")
    assert installation.state_result(tmp_path).state == "failed"
    assert "is not a folder" in installation.state_result(tmp_path / FILE_NAME / "below").detail


def test_a_daemon_that_is_blind_where_we_are_not_points_to_its_sandbox():
    blind, sighted = from_checkup(look(box_of("driver-mismatch"))), snapshot_of("ddp-busy-loader-workers")
    assert "systemctl cat" in installation.daemon_result(blind, sighted).remedy
    assert installation.daemon_result(replace(blind, status="stale", host=None), sighted).state == "failed"


def test_a_missing_secret_is_a_warning(tmp_path):
    (file := tmp_path / "config.toml").write_text(f'[slack]\nwebhook_url_file = "{tmp_path}/absent"')
    _, result = installation.read_config(file, None)
    assert (result.state, "webhook_url_file" in result.detail) == ("warning", True)


def test_a_broken_config_fails_but_stops_no_other_test(tmp_path):
    (file := tmp_path / "config.toml").write_text("intervall = 5")
    done = run("doctor", "--json", "--config", file, "--state-dir", tmp_path)
    results = {result["name"]: result for result in json.loads(done.stdout)["results"]}
    assert (done.returncode, results["Config"]["state"], results["State folder"]["state"]) == (1, "failed", "ok")
    assert "did you mean interval?" in results["Config"]["detail"]
