"""Real PyTorch jobs on real GPUs that nothing else uses: CUDA_PYTHON=/path/to/python make test-gpu."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.daemon import Daemon, free_port, need, need_program, need_torch, quick_config, wait_until

pytestmark = pytest.mark.gpu

TRAINER = Path(__file__).parents[1] / "support/train.py"
CONFIG = quick_config("30s") + '[patience]\nstartup_grace = "45s"\npause = "20s"'


@pytest.fixture
def daemon(tmp_path):
    need_program("nvidia-smi")
    with Daemon(tmp_path, "serve", CONFIG) as daemon:
        yield daemon


def need_gpus(daemon, count):
    need(len(daemon.json("/api/v1/gpus")["gpus"]) >= count, f"{count} GPUs")


@contextmanager
def training(*arguments, launcher=(), **env):
    command = [need_torch("CUDA_PYTHON", "CUDA"), *launcher, TRAINER, "--width", "4096", *arguments]
    with subprocess.Popen(command, env=os.environ | env, start_new_session=True) as job:
        try:
            yield job
        finally:
            os.killpg(job.pid, signal.SIGTERM)


def about(job, found):
    return [one for one in found if job.pid in (one.get("job") or one).get("pids", ())]


def test_readings_agree_with_nvidia_smi(daemon):
    query = ["nvidia-smi", "--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits"]
    cards = [gpu for gpu in daemon.json("/api/v1/gpus")["gpus"] if not gpu["slice_of"]]
    assert [f"{gpu['uuid']}, {round(gpu['memory_total_bytes'] / 2**20)}" for gpu in cards] == (
        subprocess.check_output(query, text=True).splitlines()
    )


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_healthy_job_raises_nothing(daemon, ranks):
    need_gpus(daemon, ranks)
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", str(ranks), "--master-port", str(free_port())]
    with training("--workers", "2", launcher=launcher) as job:
        wait_until(lambda: "gpuwatch_samples_total 120.0" in daemon.metrics(), 300)
        [seen] = about(job, daemon.json("/api/v1/jobs")["jobs"])
        assert [use["utilization"] > 0 for use in seen["gpus"]] == [True] * ranks
        assert "PyTorch's backward-pass threads" in seen["training_signs"]
        assert about(job, daemon.firing() + daemon.json("/api/v1/alerts", state="resolved")["alerts"]) == []


@pytest.mark.parametrize(
    ("arguments", "env", "gpus", "kind", "cause"),
    [
        (["--fault", "left-on-host"], {}, 1, "training_without_gpu", "context_unused"),
        ([], {"CUDA_VISIBLE_DEVICES": "99"}, 1, "training_without_gpu", "gpus_hidden"),
        (["--fault", "opens-every-gpu"], {}, 2, "stranded_gpus", "work_not_spread"),
        (["--fault", "slow-input"], {}, 1, "starved_gpu", "cpu_bound_input"),
        (["--fault", "goes-idle"], {}, 1, "idle_allocation", "idle_process"),
    ],
)
def test_a_faulty_job_gets_its_alert(daemon, arguments, env, gpus, kind, cause):
    need_gpus(daemon, gpus)
    with training(*arguments, **env) as job:
        [alert] = wait_until(lambda: about(job, daemon.firing()), 300)
    assert (alert["kind"], alert["cause"]["code"]) == (kind, cause)
