import re

import pytest
from fastapi.testclient import TestClient

from tests.support.board import StillDaemon
from tests.support.scenes import on, process, scene

TOKEN = "0123456789abcdef"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
SILENCES = "/api/v1/silences"
JOBS = [
    process("python train.py --private-idea", name, uid=uid, gpus=[on(first, 95), on(first + 1)])
    for name, uid, first in (("mine", 61000, 0), ("theirs", 61001, 2))
]


@pytest.fixture
def start(tmp_path):
    def start(**access):
        daemon = StillDaemon(tmp_path, scene(*JOBS, gpus=4), access=access, external_url="https://gpus.example/")
        daemon.run(130)
        return daemon

    return start


def silence(**matchers):
    return {"duration": "1h", "comment": "known"} | matchers


def silenced(daemon):
    return sorted(alert["job"]["uid"] for alert in daemon.json("/api/v1/alerts", silenced=True)["alerts"])


def job_id(daemon, uid):
    return next(job["id"] for job in daemon.json("/api/v1/jobs")["jobs"] if job["uid"] == uid)


@pytest.mark.parametrize(
    ("matchers", "owners"),
    [
        ({"user": "61001"}, [61001]),
        ({"gpu": 1}, [61000]),
        ({"kind": "stranded_gpus"}, [61000, 61001]),
        ({"kind": "stranded_gpus", "gpu": 0}, []),
    ],
)
def test_a_silence_marks_the_alerts_that_match_until_it_ends(start, matchers, owners):
    daemon = start()
    assert daemon.client(uid=0).post(SILENCES, json=silence(**matchers)).status_code == 201
    assert (silenced(daemon), len(daemon.json("/api/v1/alerts", state="firing")["alerts"])) == (owners, 2)
    assert len(re.findall(r"gpuwatch_alert_silenced\{.*\} 1", daemon.http.get("/metrics").text)) == len(owners)
    daemon.time += 3600
    assert (silenced(daemon), daemon.json(SILENCES)) == ([], {"silences": []})


def test_users_silence_their_own_jobs_and_no_others(start):
    daemon = start()
    user = daemon.client(uid=61000)
    assert user.post(SILENCES, json=silence(job=job_id(daemon, 61001))).status_code == 403
    assert user.post(SILENCES, json=silence(user="61001")).status_code == 403
    assert user.post(SILENCES, json=silence(gpu=1, duration="31d")).status_code == 422
    assert user.post(SILENCES, json=silence(kind="gpu_fault")).status_code == 403
    assert user.post(SILENCES, json=silence(kind="stranded_gpus", author="root")).json()["author"] == "61000"
    assert silenced(daemon) == [61000]


def test_only_its_author_or_root_removes_a_silence(start):
    daemon = start()
    ids = [daemon.client(uid=61000).post(SILENCES, json=silence(gpu=1)).json()["id"] for _ in range(2)]
    attempts = [(61001, ids[0]), (61000, ids[0]), (0, ids[1]), (0, ids[1])]
    assert [daemon.client(uid=uid).delete(f"{SILENCES}/{one}").status_code for uid, one in attempts] == [
        403,
        204,
        204,
        404,
    ]


def test_one_user_cannot_fill_the_store_with_silences(start):
    daemon = start()
    replies = [daemon.client(uid=61000).post(SILENCES, json=silence(gpu=1)).status_code for _ in range(51)]
    assert replies == [201] * 50 + [409]
    assert daemon.client(uid=0).post(SILENCES, json=silence(gpu=1)).status_code == 201


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        (silence(), "give a job, a user, a gpu or a kind"),
        (silence(gpu=1, comment=" "), "comment: "),
        (silence(gpu=1, duration=None), "either ends_at or duration"),
        (silence(gpu=1, duration="soon"), "not a duration"),
        (silence(gpu=1, duration=None, ends_at="2001-01-01T00:00:00Z"), "in the future"),
        (silence(gpu=1, duration="400d"), "within 366 days"),
        (silence(gpus=1), "gpus: "),
    ],
)
def test_an_incomplete_silence_is_refused(start, body, detail):
    reply = start().client(uid=0).post(SILENCES, json=body)
    assert reply.status_code == 422
    assert detail in reply.json()["detail"]


def test_over_tcp_changes_are_refused_where_no_token_is_set(start):
    reply = start().http.post(SILENCES, json=silence(gpu=1), headers={"Authorization": "Bearer "})
    assert (reply.status_code, "none is set" in reply.json()["detail"]) == (403, True)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, 401),
        ({"headers": {"Authorization": "Bearer wrong"}}, 401),
        ({"headers": {"Authorization": b"Basic \xff!"}}, 401),
        ({"headers": BEARER}, 201),
        ({"auth": ("anyone", TOKEN)}, 201),
        ({"headers": BEARER | {"Content-Type": "text/plain"}}, 415),
    ],
)
def test_over_tcp_changes_need_the_token(start, options, status):
    assert start(token=TOKEN).http.post(SILENCES, json=silence(gpu=1), **options).status_code == status


@pytest.mark.parametrize("path", ["/api/v1/alerts", "/api/v1/alerts/{id}", "/api/v1/jobs"])
def test_another_machine_sees_command_lines_only_with_the_token(start, path):
    daemon = start(token=TOKEN)
    path = path.format(id=daemon.json("/api/v1/alerts")["alerts"][0]["id"])
    remote = daemon.client("192.0.2.7", server="192.0.2.1")
    for reply in (remote.get(path), daemon.http.get(path, headers={"X-Forwarded-For": "192.0.2.7"})):
        assert ("train.py" in reply.text, "6100" in reply.text, "private" in reply.text) == (True, True, False)
    assert "--private-idea" in remote.get(path, headers=BEARER).text
    assert "--private-idea" in daemon.http.get(path).text


def test_one_setting_puts_everything_but_health_behind_the_token(start):
    daemon = start(token=TOKEN, require_token=True)
    paths = [*daemon.http.get("/openapi.json", headers=BEARER).json()["paths"], "/", "/openapi.json"]
    assert sorted(path for path in paths if daemon.http.get(path).status_code != 401) == ["/healthz", "/readyz"]
    assert daemon.http.get("/metrics").headers["WWW-Authenticate"].startswith("Basic")
    assert daemon.http.get("/metrics", auth=("prometheus", TOKEN)).status_code == 200
    assert daemon.client(uid=61000).get("/api/v1/alerts").status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:21400", "[::1]:21400", "127.0.0.1", "gpus.example", "Proxy.example:443")),
        *((host, 403) for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "192.0.2.1")),
    ],
)
def test_on_loopback_a_foreign_host_header_is_refused(start, host, status):
    app = start(allowed_hosts="proxy.example").app

    async def on_loopback(scope, receive, send):
        await app(scope | {"server": ("127.0.0.1", 21400)}, receive, send)

    assert TestClient(on_loopback).get("/api/v1/alerts", headers={"Host": host}).status_code == status


def test_oversized_requests_are_refused_unread(start):
    root = start().client(uid=0)
    assert root.post(SILENCES, json=silence(gpu=1, comment="x" * 20_000)).status_code == 413
    assert root.post(SILENCES, content=iter([b"{}"])).status_code == 411
    assert root.get("/api/v1/alerts", params={"user": "x" * 5000}).status_code == 414


@pytest.mark.parametrize("body", [b"{", b"\xff", b"[" * 5000, b'{"comment": "\\ud800", "gpu": NaN, "duration": 1e999}'])
def test_a_malformed_body_is_the_clients_error(start, body):
    reply = start().client(uid=0).post(SILENCES, content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code in (400, 422)
