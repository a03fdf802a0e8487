import pytest

from tests.support.board import StillDaemon
from tests.support.cases import CaseBox, case_path
from tests.support.scenes import on, process, scene

STRANDED = process("python train.py --secret-sauce 3", gpus=[on(0, 95), on(1)])
ON_THE_CPU = process("python main.py", "cpu", stack="torch-cpu", uid=1001, starts_s=100)


@pytest.fixture
def daemon(tmp_path):
    daemon = StillDaemon(tmp_path, scene(STRANDED, ON_THE_CPU, gpus=3))
    daemon.run(130)
    return daemon


def test_an_alert_has_the_fixed_fields(daemon):
    alert = daemon.json("/api/v1/alerts")["alerts"][0]
    fixed = "id kind state severity host gpus job summary cause evidence silenced started_at resolved_at"
    assert set(alert) >= set(fixed.split())
    assert set(alert["job"]) >= {"id", "name", "user", "command", "pids"}
    assert set(alert["cause"]) == {"code", "explanation", "fix"}
    assert (alert["started_at"], alert["resolved_at"]) == ("2027-01-15T08:00:05Z", None)
    assert daemon.json(f"/api/v1/alerts/{alert['id']}") == alert


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({}, ["train.py", "main.py"]),
        ({"state": "pending"}, ["main.py"]),
        ({"kind": "stranded_gpus"}, ["train.py"]),
        ({"severity": "info"}, ["main.py"]),
        ({"user": "user1001"}, ["main.py"]),
        ({"gpu": 1}, ["train.py"]),
        ({"gpu": 0}, []),
        ({"silenced": True}, []),
        ({"job": "nobody's"}, []),
    ],
)
def test_filters_choose_alike_among_live_and_past_alerts(daemon, query, names):
    assert [alert["job"]["name"] for alert in daemon.json("/api/v1/alerts", **query)["alerts"]] == names
    if "state" not in query:
        daemon.run(120)
        daemon.box = scene(gpus=3)
        daemon.run(30)
        past = daemon.json("/api/v1/alerts", state="resolved", **query)["alerts"]
        assert sorted(alert["job"]["name"] for alert in past) == sorted(names)


@pytest.mark.parametrize(
    ("path", "status", "detail"),
    [
        ("/api/v1/alerts?kind=lazy", 422, "kind: Input should be 'stranded_gpus'"),
        ("/api/v1/alerts?usr=x", 422, "usr: is not a parameter; did you mean user?"),
        ("/api/v1/alerts/none", 404, "no alert has this id"),
        ("/api/v1/report?since=ever", 422, "since: 'ever' is not a duration"),
    ],
)
def test_a_refusal_names_its_cause(daemon, path, status, detail):
    reply = daemon.http.get(path)
    assert (reply.status_code, reply.json()["detail"][: len(detail)]) == (status, detail)


def test_gpus_and_jobs(daemon):
    gpus, [trainer, other] = daemon.json("/api/v1/gpus")["gpus"], daemon.json("/api/v1/jobs")["jobs"]
    assert [(gpu["state"], gpu["job_ids"]) for gpu in gpus] == [
        ("busy", [trainer["id"]]),
        ("held", [trainer["id"]]),
        ("free", []),
    ]
    assert list(trainer["framework"].values()) == ["PyTorch", "2.5.1+cu124", "cuda", "12.4", None]
    assert ([use["utilization"] for use in trainer["gpus"]], other["gpus"]) == ([0.95, 0], [])


def test_what_a_card_does_not_support_is_null(tmp_path):
    daemon = StillDaemon(tmp_path, CaseBox(case_path("mig-no-utilization")))
    daemon.run(10)
    reply = daemon.json("/api/v1/gpus")
    assert [(gpu["uuid"][:3], gpu["utilization"]) for gpu in reply["gpus"]] == [
        ("GPU", None),
        ("MIG", None),
        ("MIG", None),
    ]
    assert "MIG" in reply["host"]["limits"][0]
    assert "gpuwatch_gpu_utilization_ratio" not in daemon.http.get("/metrics").text


def test_health_from_start_to_stale(tmp_path):
    def statuses():
        replies = daemon.http.get("/healthz"), daemon.http.get("/readyz")
        return *(reply.status_code for reply in replies), replies[1].json()["status"]

    daemon = StillDaemon(tmp_path, scene(STRANDED, driver_fault=[[20, "ok"], [9999, "hang"]]))
    assert statuses() == (200, 503, "starting")
    daemon.run(10)
    assert statuses() == (200, 200, "ok")
    daemon.run(20)
    assert (statuses(), daemon.json("/api/v1/gpus")["gpus"]) == ((200, 200, "blind"), [])
    daemon.time += 31
    assert statuses() == (503, 503, "stale")


def test_stale_readings_are_withdrawn_but_alerts_and_the_last_looks_time_stay(daemon):
    assert "gpuwatch_gpu_utilization_ratio" in daemon.http.get("/metrics").text
    daemon.time += 31
    page = daemon.http.get("/metrics").text
    assert ("gpuwatch_gpu_" in page, "gpuwatch_last_sample_timestamp_seconds" in page) == (False, True)
    assert daemon.json("/api/v1/gpus") == {"host": None, "gpus": []}
    assert len(daemon.json("/api/v1/alerts")["alerts"]) == 2


def test_every_json_reply_has_a_typed_schema(daemon):
    operations = [one for path in daemon.json("/openapi.json")["paths"].values() for one in path.values()]
    bodies = [reply.get("content", {}) for one in operations for reply in one["responses"].values()]
    schemas = [body["application/json"]["schema"] for body in bodies if "application/json" in body]
    assert schemas
    assert [schema for schema in schemas if "$ref" not in schema] == []
