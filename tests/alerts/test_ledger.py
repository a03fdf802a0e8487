import csv
import io

import pytest

from gpuwatch.alerts.ledger import Line, Seconds
from gpuwatch.alerts.report import as_csv, summarise
from tests.support.board import StillDaemon
from tests.support.scenes import on, process, scene

HOUR = 3600
STRANDED = process("python train.py", gpus=[on(0, 50), on([1, 2])])


def rows(daemon, by):
    report = daemon.json("/api/v1/report", by=by)["rows"]
    names = ("held_gpu_hours", "busy_gpu_hours", "wasted_gpu_hours", "wasted_job_hours")
    return {row["name"]: pytest.approx([row[name] for name in names], abs=0.01) for row in report}


def watched(folder, box, seconds=HOUR):
    daemon = StillDaemon(folder, box)
    daemon.run(seconds, 10)
    return daemon


def test_waste_counts_from_when_the_condition_began(tmp_path):
    daemon = watched(tmp_path, scene(STRANDED, gpus=4))
    assert rows(daemon, "user") == {"user1000": [3, 0.5, 2, 0]}
    assert rows(daemon, "kind") == {"stranded_gpus": [3, 0.5, 2, 0], "(no alert)": [0, 0, 0, 0]}
    assert daemon.json("/api/v1/alerts")["alerts"][0]["wasted_gpu_seconds"] == 2 * (HOUR - 10)
    assert (
        'gpuwatch_wasted_gpu_seconds_total{kind="stranded_gpus",user="user1000"} 7180.0'
        in daemon.http.get("/metrics").text
    )


def test_a_condition_that_never_fires_costs_nothing(tmp_path):
    daemon = watched(tmp_path, scene(STRANDED | {"ends_s": 100}, gpus=4), 300)
    assert daemon.json("/api/v1/report")["total"]["wasted_gpu_hours"] == 0


def test_the_counter_exists_at_zero_before_it_first_rises(tmp_path):
    daemon = watched(tmp_path, scene(STRANDED | {"age_s": 5}, gpus=4), 120)
    assert (
        'gpuwatch_wasted_gpu_seconds_total{kind="stranded_gpus",user="user1000"} 0.0'
        in daemon.http.get("/metrics").text
    )


def test_a_gpu_that_two_jobs_block_is_counted_once(tmp_path):
    notebooks = process("python -m ipykernel_launcher", count=2, cpu=0, gpus=[on(0, memory=15_000)])
    daemon = watched(tmp_path, scene(notebooks))
    assert len(daemon.json("/api/v1/alerts", state="firing")["alerts"]) == 2
    assert rows(daemon, "user") == {"user1000": [2, 0, 1, 0]}


def test_a_change_of_diagnosis_counts_no_gpu_twice(tmp_path):
    hangs = {"power_w": [[HOUR / 2, 380], [9999, 90]], "memory_util": [[HOUR / 2, 50], [9999, 0]]}
    daemon = watched(tmp_path, scene(process("python train.py", gpus=[on(0, 100), on(1)]), gpus=[hangs, {}]))
    assert rows(daemon, "job") == {"train.py": [2, 1, 1.5, 0]}


def test_a_job_that_blocks_no_gpu_is_counted_in_job_hours(tmp_path):
    daemon = watched(tmp_path, scene(process("python train.py", stack="torch-cpu")))
    assert rows(daemon, "cause") == {"cpu_only_build": [0, 0, 0, 1]}


def test_a_restart_counts_nothing_twice(tmp_path):
    daemon = watched(tmp_path, scene(STRANDED, gpus=4), HOUR / 2)
    daemon.crash()
    daemon.start()
    daemon.run(HOUR / 2, 10)
    assert rows(daemon, "user") == {"user1000": [3, 0.5, 2, 0]}


def test_since_leaves_earlier_hours_out(tmp_path):
    daemon = watched(tmp_path, scene(STRANDED | {"ends_s": HOUR / 2}, gpus=4), HOUR / 2)
    daemon.time += 5 * HOUR
    assert [len(daemon.json("/api/v1/report", since=since)["rows"]) for since in ("2h", "6h")] == [0, 1]


@pytest.mark.parametrize("name", ["=cmd|' /C calc'!A0", "+1", " -2", "@SUM(A1)"])
def test_csv_holds_no_formula(name):
    report = summarise([(Line("7", name, name), Seconds(held=HOUR))], "job", 0, HOUR)
    [header, row] = csv.reader(io.StringIO(as_csv(report)))
    assert dict(zip(header, row, strict=True)) == {
        "job": f"'{name}",
        "job_id": "7",
        "user": f"'{name}",
        "held_gpu_hours": "1.0",
        "busy_gpu_hours": "0.0",
        "wasted_gpu_hours": "0.0",
        "wasted_job_hours": "0.0",
    }
