"""Each destination against a local server: what it sends, and what it makes of the answer."""

import ssl
from dataclasses import replace

import pytest
import trustme
from pydantic import SecretStr, ValidationError

from gpuwatch.config.settings import Settings
from gpuwatch.notify import transport
from gpuwatch.notify.labels import subject
from gpuwatch.notify.notice import Notice
from gpuwatch.notify.notifier import destinations
from tests.notify.office import alert, ended
from tests.notify.receivers import SECRET, Receiver, SlackStandIn
from tests.support.cases import WALL_AT_START
from tests.support.daemon import free_port, wait_until


def post(url, timeout=30):
    return transport.post(SecretStr(url), {}, timeout=timeout, wall=WALL_AT_START, hints={"no_service": "it is gone"})


def send(notice, **settings):
    [destination] = destinations(Settings.model_validate(settings))
    return destination.send([notice], WALL_AT_START)


@pytest.mark.parametrize(
    ("answer", "result", "detail"),
    [
        (200, "delivered", "HTTP 200"),
        (204, "delivered", "HTTP 204"),
        (408, "failed", "HTTP 408"),
        (429, "failed", "HTTP 429"),
        (500, "failed", "HTTP 500"),
        ("endless", "failed", "HTTP 500"),
        ("close", "failed", "it closed without an HTTP reply"),
        (400, "refused", "HTTP 400"),
        ((404, "no_service", {}), "refused", "HTTP 404 no_service: it is gone"),
        ((404, f"Cannot POST /services/T0/B0/{SECRET}", {}), "refused", "HTTP 404"),
        ((307, "", {"Location": "/elsewhere"}), "refused", "HTTP 307: redirects are not followed"),
    ],
)
def test_what_each_answer_comes_to(answer, result, detail):
    with Receiver(answer) as receiver:
        outcome = post(receiver.url)
    assert (outcome.result, outcome.detail, len(receiver.requests)) == (result, detail, 1)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("Fri, 15 Jan 2027 08:00:30 GMT", 30),
        ("Fri, 15 Jan 1999 08:00:30 GMT", 0),
        ("9" * 400, 3600),
        *((nonsense, 0) for nonsense in ("", "-5", "nan", "soon", "5 s", "²")),
    ],
)
def test_retry_after(header, seconds):
    assert transport.retry_after(header, WALL_AT_START) == seconds


def test_a_reply_that_trickles_for_ever_is_cut_off():
    with Receiver(200, "trickle") as receiver:
        post(receiver.url)  # the first send also loads the client
        assert post(receiver.url, timeout=2).detail == "no answer within 2 s"
        wait_until(lambda: receiver.hangups)


def test_a_closed_port_is_named_without_the_url():
    outcome = post(f"http://user:{SECRET}@127.0.0.1:{free_port()}/{SECRET}")
    assert (outcome.result, outcome.detail) == ("failed", "connection refused")


def test_a_private_authority_is_trusted_only_once_it_is_named(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setattr(transport, "_trusted_authorities", transport._trusted_authorities.__wrapped__)
    with Receiver(tls=tls) as receiver:
        assert post(receiver.url).detail.startswith("its certificate is not trusted")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert post(receiver.url).result == "delivered"


def test_the_proxy_variables_are_honoured(monkeypatch):
    with Receiver() as proxy, Receiver() as receiver:
        monkeypatch.setenv("http_proxy", proxy.origin)
        post(receiver.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        post(receiver.url)
    assert [request.path for request in proxy.requests] == [receiver.url]
    assert len(receiver.requests) == 1


def test_a_bad_proxy_variable_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"ftp://user:{SECRET}@127.0.0.1:{free_port()}")
    detail = post(f"http://127.0.0.1:{free_port()}").detail
    assert "proxy variable" in detail
    assert SECRET not in detail


def test_slack_gets_plain_text_if_it_rejects_the_blocks():
    with SlackStandIn((400, "invalid_blocks", {})) as slack:
        assert send(Notice("firing", alert()), slack={"webhook_url": slack.url}).result == "delivered"
    assert ["blocks" in request.body for request in slack.requests] == [True, False]
    assert not slack.offences


def test_the_webhook_speaks_as_alertmanager_does():
    with Receiver() as receiver:
        webhook = {"url": receiver.url, "headers": {"Authorization": "Bearer abc", "user-agent": "ours"}}
        for notice in (Notice("firing", alert()), Notice("resolved", ended(alert()))):
            send(notice, webhook=webhook, external_url="https://gpu-7.example.org/")
    firing, resolved = receiver.taken
    headers = receiver.requests[0].headers
    assert (headers["Authorization"], headers.get_all("User-Agent")) == ("Bearer abc", ["ours"])
    assert firing["alerts"] == [
        {
            "status": "firing",
            "labels": {
                "alertname": "stranded_gpus",
                "kind": "stranded_gpus",
                "severity": "warning",
                "host": "gpu-7",
                "user": "user1000",
                "job_id": "j1",
                "subject": "gpu-7/j1",
                "source": "gpuwatch",
            },
            "annotations": {
                "summary": "train.py holds 2 GPUs but has computed only on GPU 0 for 2 min",
                "cause": "work_not_spread",
                "explanation": "It uses one GPU.",
                "fix": "export CUDA_VISIBLE_DEVICES=0",
                "job_name": "train.py",
                "gpus": "1",
                "alert_id": "a1",
            },
            "startsAt": "2027-01-15T08:00:00Z",
            "endsAt": "0001-01-01T00:00:00Z",
            "generatorURL": "https://gpu-7.example.org/#alert-a1",
            "fingerprint": resolved["alerts"][0]["fingerprint"],
        }
    ]
    assert (firing["groupKey"], firing["status"], resolved["status"]) == (resolved["groupKey"], "firing", "resolved")


@pytest.mark.parametrize("path", ["/am", "/am/", "/am/api/v2/alerts"])
def test_alertmanager_is_found_under_a_prefix_with_a_password(path):
    with Receiver() as receiver:
        send(Notice("firing", alert()), alertmanager={"url": receiver.origin.replace("//", "//u:p@") + path})
    [request] = receiver.requests
    assert (request.path, request.headers["Authorization"]) == ("/am/api/v2/alerts", "Basic dTpw")
    assert request.body[0]["endsAt"] == "2027-01-15T08:05:00Z"


def test_subjects():
    slurm = replace(alert().job, id="7011", scheduler="slurm", cluster="hpc")
    assert subject(alert(job=slurm)) == subject(alert(job=slurm, host="gpu-8")) == "slurm/hpc/7011"
    assert subject(alert(job=replace(slurm, cluster=None))) == "slurm//7011"
    assert subject(alert(job=None, gpu_uuids=("GPU-a",))) == "gpu-7/GPU-a"
    assert subject(alert(job=None)) == "gpu-7"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"notify": {"first_reminder": 4}}, "write hours as 4h"),
        ({"notify": {"timeout": 0}}, "between 1s and 5m"),
        ({"slack": {"group_wait": "1d"}}, "at most 10m"),
        ({"slack": {"users": {"user1000": "@someone"}}}, "needs a Slack member id"),
        ({"webhook": {"headers": {"Content-Length": "5"}}}, "set by gpuwatch itself"),
        ({"webhook": {"headers": {"X-Key": f"{SECRET}\r\nX-Other: 1"}}}, "printable ASCII"),
    ],
)
def test_a_bad_setting_is_explained(settings, complaint):
    with pytest.raises(ValidationError, match=complaint) as caught:
        Settings.model_validate(settings)
    assert SECRET not in str(caught.value)
