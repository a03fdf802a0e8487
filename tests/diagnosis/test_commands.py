"""The real commands, in the rig's boxes and on this machine."""

import json
import os
import signal
import sys

import pytest

from tests.diagnosis.looks import prose
from tests.diagnosis.terminal import CTRL_C, Terminal
from tests.support.boxed import box_command, gpuwatch_as, in_box
from tests.support.daemon import GPUWATCH, need_torch, run

TRAINING = """
import torch
torch.set_num_threads(1)
model = torch.nn.Linear(64, 64)
while True:
    model(torch.randn(8, 64)).sum().backward()
"""


def test_check_as_the_jobs_own_unprivileged_user():
    result = in_box("object-detection-cpu-wheel", *gpuwatch_as(1000), "check", "--json", "--seconds", "4")
    assert (result.returncode, result.stderr) == (1, "")
    [alert] = json.loads(result.stdout)["alerts"]
    assert (alert["kind"], alert["state"]) == ("training_without_gpu", "pending")
    assert (alert["cause"]["code"], alert["job"]["uid"]) == ("cpu_only_build", 1000)


@pytest.mark.parametrize(
    ("case", "target", "status", "words"),
    [
        ("slurm-allotment-renumbered-from-zero", "7011", 1, "#SBATCH --gres=gpu:1"),
        ("device-cpu-flag", "{pid:shell}", 0, "on the CPU by choice: --device cpu"),
        ("driver-mismatch", "{pid:train}", 2, "cannot see the GPUs"),
    ],
)
def test_check_with_a_target(case, target, status, words):
    result = in_box(case, GPUWATCH, "check", target, "--seconds", "4")
    assert (result.returncode, result.stderr) == (status, "")
    assert words in prose(result.stdout)


def test_doctor_and_status_without_a_daemon(tmp_path):
    both = 'for command in doctor status; do "$0" $command --state-dir "$1" || exit; done'
    result = in_box("tensorflow-holds-eight-computes-on-one", "sh", "-c", both, GPUWATCH, tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    for words in ("gpuwatch can do its job here", "No daemon answers", "holds 8 GPUs", "stranded_gpus"):
        assert words in prose(result.stdout)


def test_run_diagnoses_real_cpu_only_pytorch_and_ctrl_c_ends_it_as_usual(tmp_path):
    python = need_torch()
    (script := tmp_path / "train.py").write_text(TRAINING)
    report = "import signal, subprocess, sys; signal.signal(2, print); print('status', subprocess.call(sys.argv[1:]))"
    job = sys.executable, "-c", report, GPUWATCH, "run", "--", python, script
    with Terminal(*box_command("driver-reserved-memory", *job)) as terminal:
        terminal.expect(r"(?s)gpuwatch: train.py cannot use a GPU\. Its PyTorch.*CUDA support.*pip install torch")
        terminal.type(CTRL_C)
        terminal.expect(rf"(?s)KeyboardInterrupt.*the job ended.*status {-signal.SIGINT}\n")


def test_check_shows_progress_on_a_terminal_and_ctrl_c_is_no_verdict():
    with Terminal(*box_command("device-cpu-flag", GPUWATCH, "check", "--seconds", "5m")) as terminal:
        terminal.expect("(?s)Watching for 5 min.*━.*Watching")
        terminal.type(CTRL_C)
        assert terminal.process.wait(60) == 130


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train.py"], "neither one PID nor a job's id"),
        (["99999999999"], "has the id 99999999999"),
        (["--seconds", "soon"], "not a duration"),
    ],
)
def test_bad_usage_of_check(arguments, words):
    result = run("check", *arguments)
    assert (result.returncode, result.stdout, words in result.stderr) == (2, "", True), result.stderr


def test_help_starts_with_check_and_imports_nothing_heavy():
    result = run("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout.partition("Commands:")[2].split()[0] == "check"
    assert "click" in imported
    assert imported.isdisjoint({"fastapi", "starlette", "uvicorn", "httpx", "pydantic", "prometheus_client", "rich"})
