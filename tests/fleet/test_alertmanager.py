"""gpuwatch's own sender pushes to a real Alertmanager with the sample config, which posts to a stand-in for Slack."""

import json
import re
import shutil
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote_plus

import pytest
import yaml
from pydantic import SecretStr

from gpuwatch.alerts.alert import JobRef, moment
from gpuwatch.config.settings import Settings
from gpuwatch.notify.alertmanager import Alertmanager
from gpuwatch.notify.notice import Notice
from gpuwatch.notify.sample import sample_notice
from gpuwatch.rules.finding import Cause
from tests.fleet.support import DEPLOY, alertmanager, assert_succeeds, read_yaml
from tests.support.daemon import need_program, wait_until

CONFIG = DEPLOY / "alertmanager/alertmanager.yml"
NODES = ("gpu-1", "gpu-2", "gpu-3")


class SlackHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages += json.loads(self.rfile.read(int(self.headers["Content-Length"])))["attachments"]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"ok")


class Site:
    def __init__(self, http, messages):
        self.http, self._messages = http, messages
        self._sender = Alertmanager(SecretStr(str(http.base_url)), Settings())

    def push(self, alert):
        self._sender.send([Notice(alert.state, alert)], time.time())

    def push_as_prometheus(self, name, *hosts):
        """These are long overdue, so Alertmanager sends them without waiting."""
        start, words = moment(time.time() - 3600).isoformat(), {"summary": name, "fix": "Run `this`."}
        labels = [{"alertname": name, "instance": host, "severity": "critical"} for host in hosts]
        alerts = [{"labels": one, "annotations": words, "startsAt": start} for one in labels]
        self.http.post("/api/v2/alerts", json=alerts).raise_for_status()

    def messages(self, about):
        return [message for message in self._messages if message["footer"].endswith(about)]

    def held(self, subject):
        return self.http.get("/api/v2/alerts", params={"filter": f'subject="{subject}"'}).json()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = shutil.copytree(CONFIG.parent, tmp_path_factory.mktemp("site") / "alertmanager")
    config = read_yaml(CONFIG)
    config["route"] |= {"group_wait": "5s", "group_interval": "1s"}
    config["receivers"][-1]["slack_configs"][0]["api_url_file"] = str(folder / "slack_webhook_url")
    (folder / CONFIG.name).write_text(yaml.safe_dump(config))
    with ThreadingHTTPServer(("127.0.0.1", 0), SlackHandler) as slack:
        slack.messages = []
        threading.Thread(target=slack.serve_forever, daemon=True).start()
        (folder / "slack_webhook_url").write_text(f"http://127.0.0.1:{slack.server_port}/hook\n")
        with alertmanager(folder / CONFIG.name) as http:
            yield Site(http, slack.messages)
        slack.shutdown()


def slurm_alert(job_id, host, held_for=0, **changes):
    now = time.time()
    job = JobRef(job_id, "pretrain.py", "user1000", None, (), scheduler="slurm", cluster="main")
    times = {"started_at": moment(now - held_for), "fired_at": moment(now)}
    return replace(sample_notice(host, job.user, now).alert, **{"job": job, "simulated": False} | times | changes)


def test_amtool_accepts_the_config():
    assert_succeeds(need_program("amtool"), "check-config", CONFIG)


@pytest.mark.parametrize(("severity", "receiver"), [("info", "nobody"), ("warning", "slack"), ("critical", "slack")])
def test_only_info_stays_out_of_slack(severity, receiver):
    route = ["config", "routes", "test", f"--config.file={CONFIG}", f"--verify.receivers={receiver}"]
    assert_succeeds(need_program("amtool"), *route, "source=gpuwatch", f"severity={severity}")


def test_a_job_on_three_hosts_is_one_message_and_its_end_is_announced(site):
    first, second = (slurm_alert("101", host, kind="stalled_job", summary="it seems to hang") for host in NODES[:2])
    alerts = first, second, slurm_alert("101", "gpu-3", summary="it computes on one GPU")
    for alert in alerts:
        site.push(alert)

    (message,) = wait_until(lambda: site.messages("slurm/main/101"))
    assert message["title"] == "user1000: it seems to hang (3 alerts)"
    assert message["text"].splitlines()[:-1] == [
        "*gpu-1*, GPU 1",
        "*gpu-2*, GPU 1",
        "*gpu-3*, GPU 1: it computes on one GPU",
        first.cause.explanation,
        *("```", first.cause.fix, "```"),
    ]

    for alert in alerts:
        site.push(replace(alert, state="resolved", resolved_at=moment(time.time())))
    wait_until(lambda: site.messages("slurm/main/101")[-1]["title"].startswith("Resolved: user1000: "))


def test_the_message_waits_for_the_other_hosts_however_long_the_condition_has_held(site):
    first, *others = (slurm_alert("102", host, held_for=1800) for host in NODES)
    site.push(first)
    site.push_as_prometheus("InBetween", "gpu-9")
    wait_until(lambda: site.messages("InBetween"))  # so Alertmanager has had its chance to send too soon
    for alert in others:
        site.push(alert)

    assert wait_until(lambda: site.messages("slurm/main/102"))[0]["title"].endswith("(3 alerts)")


def test_one_silence_covers_a_job_on_every_host_and_no_other_job(site):
    silence = ["silence", "add", "subject=slurm/main/103", "--duration=4h", "--comment=known", "--author=user1000"]
    assert_succeeds(need_program("amtool"), f"--alertmanager.url={site.http.base_url}", *silence)
    for job_id in ("103", "104"):
        for host in NODES:
            site.push(slurm_alert(job_id, host))

    (other,) = wait_until(lambda: site.messages("slurm/main/104"))
    assert [alert["status"]["state"] for alert in site.held("slurm/main/103")] == ["suppressed"] * len(NODES)
    assert site.messages("slurm/main/103") == []
    assert unquote_plus(other["text"]).endswith('/#/silences/new?filter={subject="slurm/main/104"}|Silence this>')


def test_a_jobs_own_text_cannot_ping_link_or_leave_its_code_block(site):
    hostile = "<!channel> & <https://example.com|click> ```\n*x*"
    job = JobRef("105", hostile, hostile, None, (), scheduler="slurm", cluster=hostile)
    for host, summary in (("gpu-1", hostile), (hostile, hostile + "<" * 10_000)):
        site.push(slurm_alert("105", host, job=job, summary=summary, cause=Cause("idle_rank", hostile, hostile)))

    (message,) = wait_until(lambda: site.messages("/105"))
    text, _, own_link = message["text"].rpartition("\n")
    for shown in (message["title"], message["fallback"], message["footer"], text):
        assert "&lt;!channel&gt; &amp; &lt;https" in shown
        assert not re.search("[<>]", shown)
    assert re.fullmatch(r"<[^<>| ]+\|Silence this>", own_link)
    assert text.count("```") == 2
    assert len(text) < 5000


def test_many_dead_hosts_are_one_short_message(site):
    hosts = [f"gpu-{number:02}" for number in range(12)]
    site.push_as_prometheus("GpuwatchDown", *hosts)

    message = wait_until(lambda: [one for one in site.messages("GpuwatchDown") if "(12 alerts)" in one["title"]])[0]
    assert message["color"] == "danger"
    assert message["text"].splitlines() == [*(f"*{host}*" for host in hosts[:10]), "and more, 12 in all", "Run `this`."]
