"""The daemon beside a real Slurm. With devices constrained, every job's CUDA_VISIBLE_DEVICES starts at 0."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.deploy.driver import Use, set_driver_state
from tests.deploy.namespaces import Guest, SocketApi, children, remove_cgroup
from tests.rig.launch import build
from tests.support.daemon import GPUWATCH, need, need_program, need_rig, quick_config, wait_until

OWNER, GPUS = 1000, 8
CGROUPS = Path("/sys/fs/cgroup")
SETTINGS = quick_config() + '[patience]\nstartup_grace = "0s"\n'
TASK = """#!/bin/sh
echo $$ $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES >$1.new && mv $1.new $1
exec sleep 3600
"""
# Slurm hands its GPUs out in order: 0-1, 2-3, 4-6 and 7.
SUBMISSIONS = {
    "uses_both": "sbatch --gres gpu:2 --wrap 'srun ./task uses_both'",
    "uses_one": "sbatch --gres gpu:2 --wrap 'srun --gres gpu:1 ./task uses_one'",
    "bare_srun": "setsid --fork srun --gres gpu:3 ./task bare_srun >srun.log 2>&1",
    "no_step": "sbatch --gres gpu:1 --wrap './task no_step'",
    "no_gpu": "sbatch --wrap 'srun ./task no_gpu'",
}
COMPUTES_ON = {"uses_both": [0, 1], "uses_one": [2], "bare_srun": [4, 5], "no_step": [7]}


class Task:
    """What a job's task says about itself."""

    def __init__(self, report):
        pid, self.job_id, *devices = report.read_text().split()
        self.pid, self.device_list = int(pid), "".join(devices)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    need_rig()
    for program in ("slurmctld", "slurmd", "sbatch", "munged", "ip", "nsenter", "pgrep"):
        need_program(program)
    need((CGROUPS / "freezer").is_dir(), "cgroup v1: on v2, slurmd needs a systemd to give it a scope")
    name, log = f"gpu{os.getpid()}", tmp_path_factory.mktemp("slurm") / "log"
    environment = {"SLURM_CONF": "/run/slurm/slurm.conf"}
    command = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--mount", "--uts", "--pid", "--fork"]
    command += ["--kill-child", "--mount-proc", "bash", Path(__file__).with_name("slurm_node.sh"), name]
    with ExitStack() as cleanup, log.open("w") as stream:
        cleanup.callback(lambda: [remove_cgroup(cgroup) for cgroup in CGROUPS.glob(f"*/slurm_{name}")])
        process = subprocess.Popen(command, env=os.environ | environment, stdout=stream, stderr=stream)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        node = Guest(wait_until(lambda: children(process.pid))[0], environment)
        wait_until(lambda: process.poll() is not None or node.path("/run/slurm/started").exists())
        assert process.poll() is None, log.read_text()
        wait_until(lambda: node.attempt("sinfo --noheader --format %t").stdout.strip() == "idle", 120)
        yield node


@pytest.fixture(scope="module")
def tasks(node):
    node.write("/run/jobs/task", TASK, 0o755)
    for name, submission in SUBMISSIONS.items():
        node.run(f"cd /run/jobs; {submission}", OWNER)
        wait_until(node.path(f"/run/jobs/{name}").exists, 120)
    return {name: Task(node.path(f"/run/jobs/{name}")) for name in SUBMISSIONS}


@pytest.fixture(scope="module")
def api(node, tasks):
    uses = [Use(tasks[name].pid, gpu, percent=90) for name, gpus in COMPUTES_ON.items() for gpu in gpus]
    set_driver_state(node.path("/run/driver"), GPUS, uses)
    node.write("/run/config.toml", SETTINGS)
    serve = f"{GPUWATCH} serve --config /run/config.toml --state-dir /run/gpuwatch >/run/gpuwatch.log 2>&1"
    node.run(f"NVML_STANDIN=/run/driver LD_LIBRARY_PATH={build()} setsid --fork {serve}")
    api = SocketApi(node.path("/run/gpuwatch/gpuwatch.sock"))
    wait_until(lambda: api.is_ready() and len(jobs(api)) >= len(tasks) and len(api.firing()) >= 2, 120)
    return api


def jobs(api):
    return {job["id"]: job for job in api.json("/api/v1/jobs")["jobs"]}


def test_each_job_has_slurms_id_and_its_owner_and_includes_its_steps(node, tasks, api):
    found = jobs(api)

    assert set(found) == set(node.run("squeue --noheader --format %i").split())
    assert int(node.run("pgrep --oldest slurm_script")) in found[tasks["uses_both"].job_id]["pids"]
    for task in tasks.values():
        job = found[task.job_id]
        assert (job["scheduler"], job["cluster"], job["user"]) == ("slurm", "lab", f"user{OWNER}")
        assert task.pid in job["pids"]


def test_allotments_are_in_the_nodes_numbering(tasks, api):
    found = jobs(api)
    allotted = {name: [g["gpu"] for g in found[task.job_id]["gpus"] if g["allotted"]] for name, task in tasks.items()}

    assert allotted == {"uses_both": [0, 1], "uses_one": [2, 3], "bare_srun": [4, 5, 6], "no_step": [7], "no_gpu": []}
    assert (tasks["uses_one"].device_list, tasks["bare_srun"].device_list) == ("0", "0,1,2")


def test_only_the_unused_parts_of_allotments_raise_alerts(tasks, api):
    alerts = {(a["job"]["id"], a["kind"], a["cause"]["code"], *a["gpus"]) for a in api.json("/api/v1/alerts")["alerts"]}

    assert alerts == {
        (tasks["uses_one"].job_id, "stranded_gpus", "allotment_unused", 3),
        (tasks["bare_srun"].job_id, "stranded_gpus", "allotment_unused", 6),
    }
