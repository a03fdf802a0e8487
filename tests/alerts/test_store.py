import resource
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwatch.alerts.store import store as store_module
from gpuwatch.alerts.store.database import Database
from gpuwatch.errors import UserError
from tests.support.board import StillDaemon
from tests.support.scenes import on, process, scene

STRANDED = process("python train.py", gpus=[on(0, 95), on(1)])
SILENCE = {"gpu": 5, "duration": "1d", "comment": "kept"}


def restart(daemon, after=0):
    daemon.crash()
    daemon.time += after
    daemon.start()


def alerts(daemon, **query):
    return daemon.json("/api/v1/alerts", **query)["alerts"]


def many_short_jobs(count):
    return scene(*(process("python train.py", f"j{n}", stack="torch-cpu", ends_s=140 + 10 * n) for n in range(count)))


@contextmanager
def full_disk():
    """No file may grow, or be written past its first byte."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_firing_alert_survives_a_crash_without_firing_again(tmp_path):
    daemon = StillDaemon(tmp_path, scene(STRANDED))
    daemon.run(130)
    [before] = alerts(daemon)
    restart(daemon, after=600)
    assert [alert["id"] for alert in alerts(daemon)] == [before["id"]]
    assert not [step for step in daemon.run(60) if step.changes.fired or step.changes.resolved]
    assert [(alert["id"], alert["started_at"]) for alert in alerts(daemon)] == [(before["id"], before["started_at"])]


def test_a_pending_alerts_clock_survives_a_crash(tmp_path):
    daemon = StillDaemon(tmp_path, scene(STRANDED))
    daemon.run(100)
    restart(daemon)
    daemon.run(25)
    assert [alert["state"] for alert in alerts(daemon)] == ["firing"]


def test_what_a_job_was_seen_to_do_survives_a_crash(tmp_path):
    daemon = StillDaemon(tmp_path, scene(process("python train.py", gpus=[on(0, [[60, 95], [720, 0]])])))
    daemon.run(100)
    restart(daemon)
    assert not [step for step in daemon.run(600) if step.alerts]


def test_a_job_that_ended_meanwhile_is_resolved(tmp_path):
    daemon = StillDaemon(tmp_path, scene(STRANDED | {"ends_s": 200}))
    daemon.run(130)
    restart(daemon, after=600)
    daemon.run(20)
    assert (alerts(daemon), [alert["resolution"] for alert in alerts(daemon, state="resolved")]) == ([], ["job_ended"])


def test_past_alerts_are_paged_newest_first(tmp_path):
    daemon = StillDaemon(tmp_path, many_short_jobs(5))
    resolved = [alert.id for step in daemon.run(240) for alert in step.changes.resolved]
    pages, query = [], {}
    while not pages or query["cursor"]:
        reply = daemon.json("/api/v1/alerts", state="resolved", limit=2, **query)
        pages.append([alert["id"] for alert in reply["alerts"]])
        query = {"cursor": reply["next_cursor"]}
    assert pages == [resolved[:2:-1], resolved[2:0:-1], resolved[:1]]
    assert daemon.json(f"/api/v1/alerts/{resolved[0]}")["state"] == "resolved"


def test_history_ends_with_the_retention(tmp_path):
    daemon = StillDaemon(tmp_path, many_short_jobs(1), retention="2d")
    for days, kept in ((0, 1), (1, 1), (2, 0)):
        daemon.time += days * 86400
        daemon.run(200)
        assert len(alerts(daemon, state="resolved")) == len(daemon.json("/api/v1/report", since="90d")["rows"]) == kept


def test_a_wall_clock_that_leaps_ahead_takes_no_history_with_it(tmp_path):
    daemon = StillDaemon(tmp_path, many_short_jobs(1))
    daemon.run(200)
    daemon.time += 3600
    later = daemon.box.snapshot(daemon.time, 5)
    daemon.monitor.take(replace(later, wall=later.wall + 365 * 86400))
    assert len(alerts(daemon, state="resolved")) == 1


def test_the_cap_on_history_is_visible(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_PAST_ALERTS", 3)
    daemon = StillDaemon(tmp_path, many_short_jobs(5))
    daemon.run(3700, 10)
    assert len(alerts(daemon, state="resolved")) == 3
    assert 'gpuwatch_store_dropped_total{of="past_alerts"} 2.0' in daemon.http.get("/metrics").text


def test_a_second_daemon_is_refused(tmp_path):
    with closing(Database(tmp_path)), pytest.raises(UserError, match="another gpuwatch is already using"):
        Database(tmp_path)


def test_a_newer_store_is_refused_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "gpuwatch.db")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE future (x); PRAGMA user_version = 99")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UserError, match=r"newer gpuwatch \(schema 99"):
        Database(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "damage", [lambda data: b"rubbish" * 999, lambda data: data[:4096] + b"\xff" * (len(data) - 4096)]
)
def test_a_corrupt_file_is_set_aside_and_monitoring_goes_on(tmp_path, caplog, damage):
    daemon, path = StillDaemon(tmp_path, scene(STRANDED)), tmp_path / "gpuwatch.db"
    daemon.run(30)
    daemon.monitor.close()
    path.write_bytes(damaged := damage(path.read_bytes()))
    daemon.start()
    daemon.run(130)
    assert [aside.read_bytes() for aside in tmp_path.glob("*.corrupt-*[0-9]")] == [damaged]
    assert "set aside" in caplog.text
    assert "gpuwatch_store_files_set_aside_total 1.0" in daemon.http.get("/metrics").text
    restart(daemon)
    assert [alert["state"] for alert in alerts(daemon)] == ["firing"]


def test_a_file_that_is_damaged_in_use_is_replaced_with_all_that_is_live(tmp_path):
    daemon = StillDaemon(tmp_path, scene(STRANDED))
    daemon.client(uid=0).post("/api/v1/silences", json=SILENCE)
    with closing(sqlite3.connect(tmp_path / "gpuwatch.db")) as connection:
        connection.execute("DROP TABLE usage")
    daemon.run(140)
    restart(daemon)
    assert (len(daemon.json("/api/v1/silences")["silences"]), len(alerts(daemon))) == (1, 1)
    assert list(tmp_path.glob("*.corrupt-*"))


def test_with_a_full_disk_it_goes_on_from_memory_and_saves_all_later(tmp_path, caplog):
    daemon = StillDaemon(tmp_path, scene(STRANDED | {"ends_s": 140}))
    with full_disk():
        daemon.run(180)
        added = daemon.client(uid=0).post("/api/v1/silences", json=SILENCE)
        past, metrics = alerts(daemon, state="resolved"), daemon.http.get("/metrics").text
    assert (added.status_code, len(past), "gpuwatch_store_up 0.0" in metrics) == (201, 1, True)
    assert caplog.text.count("going on from memory") == 1
    daemon.run(90)
    assert "gpuwatch_store_up 1.0" in daemon.http.get("/metrics").text
    restart(daemon)
    assert (alerts(daemon, state="resolved"), len(daemon.json("/api/v1/silences")["silences"])) == (past, 1)
    assert daemon.json("/api/v1/report")["total"]["wasted_gpu_hours"] == pytest.approx(130 / 3600, abs=0.002)


def test_a_stop_saves_what_a_full_disk_held_back(tmp_path):
    daemon = StillDaemon(tmp_path, scene())
    with full_disk():
        daemon.run(5)
        daemon.client(uid=0).post("/api/v1/silences", json=SILENCE)
        limits = daemon.json("/api/v1/gpus")["host"]["limits"]
    assert "store cannot be written" in limits[0]
    daemon.monitor.close()
    daemon.start()
    assert len(daemon.json("/api/v1/silences")["silences"]) == 1


def test_a_store_of_schema_1_opens_whole(tmp_path, caplog):
    with closing(sqlite3.connect(tmp_path / "gpuwatch.db")) as connection:
        connection.executescript(Path(__file__).with_name("store-1.sql").read_text())
    daemon = StillDaemon(tmp_path, scene(STRANDED), notify={"dry_run": True})
    daemon.time = 200
    assert not [step for step in daemon.run(20) if step.changes.fired or step.changes.resolved]
    assert [alert["kind"] for alert in alerts(daemon, state="firing")] == ["stranded_gpus"]
    assert [alert["kind"] for alert in alerts(daemon, state="resolved")] == ["training_without_gpu"]
    assert [silence["comment"] for silence in daemon.json("/api/v1/silences")["silences"]] == ["kept"]
    assert daemon.json("/api/v1/report")["total"]["wasted_job_hours"] > 0
    assert 'gpuwatch_outbox_messages{destination="slack"} 1.0' in daemon.http.get("/metrics").text
    assert "cannot be understood" not in caplog.text
