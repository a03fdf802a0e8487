"""End to end: real processes, the real pynvml, and the rig's stand-in for the driver."""

import json
import re
import shlex
from pathlib import Path

import psutil
import pytest

from gpuwatch import toml
from tests.rig.launch import running_box
from tests.support.cases import case_path
from tests.support.daemon import (
    GPUWATCH,
    Api,
    daemon_in_box,
    free_port,
    need_rig,
    need_torch,
    quick_config,
    run,
    wait_until,
)

TRAINER = Path(__file__).parents[1] / "support/train.py"
SERVE = f"{GPUWATCH} serve --listen 127.0.0.1:{{port}} --state-dir {{dir}}/data --config {{dir}}/config.toml"
ONE_GPU = 'title = "an idle GPU"\n[[gpu]]\nname = "A100"\nmemory_mib = 40960\n'
WORKER = '[[process]]\nid = "job"\nargv = ["python", "train.py"]\nstack = "torch-cuda"\ncpu = 1.0\n'


def written(folder, text):
    (folder / "case.toml").write_text(text)
    return folder / "case.toml"


def children_of_the_daemon(api):
    [daemon] = [one for one in psutil.Process(api.box.process.pid).children(True) if one.name() == "gpuwatch"]
    return daemon.children()


@pytest.mark.parametrize(
    "name",
    [
        "tensorflow-holds-eight-computes-on-one",
        "docker-started-without-gpus-flag",
        "slurm-allotment-renumbered-from-zero",
        "torchrun-one-of-four-ranks-stuck-at-start",
    ],
)
def test_a_case_gets_its_alert(name):
    [expect] = toml.loads(case_path(name).read_text())["expect"]
    with daemon_in_box(name) as api:
        [alert] = wait_until(api.firing)
        assert set(api.box.pids()[expect["process"]]) <= set(alert["job"]["pids"])
    assert (alert["kind"], alert["gpus"]) == (expect["kind"], expect.get("gpus", alert["gpus"]))
    assert alert["cause"]["code"] in expect.get("cause", ["collective_hang"])


def test_readings_are_in_base_units_and_the_unsupported_are_missing(tmp_path):
    cards = '[[gpu]]\nname = "old"\nmemory_mib = 1024\nunsupported = ["power", "utilization", "samples"]\n'
    cards += '[[gpu]]\nname = "sliced"\nmemory_mib = 8192\nmig_slices = 2\n'
    uses = "gpus = [{ index = 0, memory_mib = 2048, sm = 50 }]\n"
    case = written(tmp_path, f"{ONE_GPU}power_w = 250\ngarbage_samples = true\n{cards}{WORKER}{uses}")
    with daemon_in_box(case) as api:
        gpus, [pid] = api.json("/api/v1/gpus")["gpus"], api.box.pids()["job"]
    readings = [(gpu["utilization"], gpu["power_watts"] is None, gpu["uuid"][:3]) for gpu in gpus]
    assert readings == [
        (pytest.approx(0.5, abs=0.1), False, "GPU"),
        (None, True, "GPU"),
        (None, False, "GPU"),
        *[(None, True, "MIG")] * 2,
    ]
    assert (gpus[0]["power_watts"], gpus[0]["memory_total_bytes"]) == (250, 40 * 2**30)
    assert [(one["pid"], one["memory_bytes"], one["utilization"]) for one in gpus[0]["processes"]] == [
        (pid, 2**31, pytest.approx(0.5, abs=0.1))
    ]


@pytest.mark.parametrize(("fault", "cause"), [("hang", "driver_hung"), ("crash", "driver_unavailable")])
def test_it_outlives_the_driver_and_recovers(tmp_path, fault, cause):
    case = written(tmp_path, f'driver_fault = [[3, "ok"], [20, "{fault}"], [9999, "ok"]]\n{ONE_GPU}')
    with daemon_in_box(case, quick_config() + "[rules.monitor_blind]\nfor = 1") as api:
        [alert] = wait_until(api.firing)
        assert (alert["kind"], alert["cause"]["code"]) == ("monitor_blind", cause)
        assert not re.search("^gpuwatch_gpu_", api.metrics(), re.MULTILINE)
        wait_until(lambda: api.json("/api/v1/gpus")["gpus"])
        wait_until(lambda: len(children_of_the_daemon(api)) == 1)


def test_a_replay_of_a_live_recording_gives_the_daemons_alerts(tmp_path):
    need_rig()
    script = f"{GPUWATCH} record {tmp_path}/box.gz --for 12s --interval 1s && touch {tmp_path}/done & exec {SERVE}"
    case = case_path("stranded-gpus-hidden-by-a-neighbour")
    with running_box(case, ["sh", "-c", script], quiet=True, config=quick_config()) as box:
        wait_until((tmp_path / "done").exists)
        live = Api(box.port).firing()
        replayed = json.loads(
            run("replay", tmp_path / "box.gz", "--json", "--config", box.folder / "config.toml").stdout
        )
    facts = [
        [(a["kind"], a["state"], a["job"], a["gpus"], a["cause"]) for a in side] for side in (live, replayed["alerts"])
    ]
    assert facts[0] == facts[1] != []


@pytest.mark.parametrize(
    ("launch", "processes"),
    [("", 3), ("-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port PORT", 7)],
    ids=["plain", "torchrun"],
)
def test_real_cpu_only_pytorch_is_one_job_with_one_alert(tmp_path, launch, processes):
    need_rig()
    launch = launch.replace("PORT", str(free_port()))
    script = f"{shlex.quote(need_torch())} {launch} {TRAINER} --workers 2 & exec {SERVE}"
    with running_box(written(tmp_path, ONE_GPU), ["sh", "-c", script], quiet=True, config=quick_config()) as box:
        box.wait_for("/readyz")
        api = Api(box.port)
        wait_until(lambda: any(len(alert["job"]["pids"]) >= processes for alert in api.firing()), 180)
        [alert], [job] = api.json("/api/v1/alerts")["alerts"], api.json("/api/v1/jobs")["jobs"]
        assert api.json("/api/v1/alerts", state="resolved")["alerts"] == []
    assert (alert["kind"], alert["cause"]["code"], alert["severity"]) == (
        "training_without_gpu",
        "cpu_only_build",
        "warning",
    )
    assert f"{Path(need_torch()).with_name('python')} -m pip install torch==2.10.0" in alert["cause"]["fix"]
    assert (job["name"], job["framework"]["version"]) == ("train.py", "2.13.0+cpu")
