"""The real daemon, against a Slack stand-in and a real Alertmanager, killed at awkward moments."""

import signal
import subprocess
import sys

import httpx
import pytest

from tests.notify.receivers import SECRET, Receiver, SlackStandIn
from tests.support.daemon import Daemon, free_port, need_program, wait_until


def config(*lines, is_wasteful=True):
    """Leaves the demo with one alert, or with none."""
    rules = {"stranded_gpus": is_wasteful, "training_without_gpu": False, "idle_allocation": False}
    switches = [f"rules.{kind}.enabled = {str(is_on).lower()}" for kind, is_on in rules.items()]
    return "\n".join(['interval = "0.25s"', 'rules.stranded_gpus.for = "1s"', *switches, *lines])


def to_slack(slack, wait="0s"):
    return f'slack.webhook_url = "{slack.url}"\nslack.group_wait = "{wait}"'


def metric(daemon, name, destination="slack", more=""):
    series = f'gpuwatch_{name}{{destination="{destination}"{more}}} '
    return next(float(line.split()[-1]) for line in daemon.metrics().splitlines() if line.startswith(series))


def reload(daemon, text):
    daemon.config.write_text(text)
    daemon.process.send_signal(signal.SIGHUP)


def wait_for_quiet(daemon):
    """Until several more looks have been taken, and nothing waits."""

    def looks():
        return float(daemon.metrics().partition("\ngpuwatch_samples_total ")[2].split()[0])

    enough = looks() + 4
    wait_until(lambda: looks() >= enough and metric(daemon, "outbox_messages") == 0)


def test_sigkill_loses_nothing_and_repeats_only_a_send_of_unknown_outcome(tmp_path):
    with SlackStandIn() as slack, Daemon(tmp_path, config=config(to_slack(slack, wait="10m"))) as daemon:

        def kill_and_start():
            daemon.stop(signal.SIGKILL)
            slack.forgive_pace()
            daemon.start()

        [alert] = wait_until(daemon.firing)
        daemon.config.write_text(config(to_slack(slack)))
        assert not slack.requests
        slack.usual = 500
        kill_and_start()  # before any send
        wait_until(lambda: slack.requests)
        daemon.stop(signal.SIGKILL)  # between retries
        slack.usual = "hang"
        kill_and_start()
        wait_until(lambda: slack.taken)
        daemon.stop(signal.SIGKILL)  # during a send that Slack has taken
        taken, slack.usual = len(slack.taken), 200
        kill_and_start()
        wait_for_quiet(daemon)
        assert len(slack.taken) == taken + 1
        kill_and_start()  # after delivery
        wait_for_quiet(daemon)
        assert len(slack.taken) == taken + 1
        assert [one["id"] for one in daemon.firing()] == [alert["id"]]

        daemon.config.write_text(config(to_slack(slack), is_wasteful=False))
        kill_and_start()
        wait_for_quiet(daemon)
    assert [text.split("\n")[0] for text in slack.texts[taken:]] == [
        "🟠 [Simulated] user1000's fit_segmenter.py on simulated-box",
        "✅ [Simulated] Resolved: user1000's fit_segmenter.py on simulated-box",
    ]
    assert not slack.offences


def test_errors_limits_and_silence_are_outlasted_within_slacks_pace(tmp_path):
    script = ((429, "rate_limited", {"Retry-After": "2"}), 500, "hang")
    settings = 'notify.timeout = "2s"', 'log_level = "debug"'
    with SlackStandIn(*script) as slack, Daemon(tmp_path, config=config(to_slack(slack), *settings)) as daemon:
        wait_until(lambda: len(slack.requests) > 3)
        wait_for_quiet(daemon)
        assert metric(daemon, "notification_attempts_total") == metric(daemon, "notification_failures_total") + 1
        assert SECRET not in daemon.log + daemon.metrics()
    assert [request.answer for request in slack.requests] == [*script, 200]
    assert not slack.offences
    assert "cannot deliver to slack: no answer within 2 s; retrying" in daemon.log
    assert "slack takes messages again" in daemon.log


def test_a_404_is_not_retried_and_a_reload_with_a_new_url_delivers_once_however_slowly(tmp_path):
    with (
        SlackStandIn(usual=(404, "no_service", {})) as gone,
        SlackStandIn("late") as slow,
        Daemon(tmp_path, config=config(to_slack(gone))) as daemon,
    ):
        wait_until(lambda: metric(daemon, "outbox_dropped_total", more=',reason="refused"') == 1)
        assert "HTTP 404 no_service: the webhook no longer exists" in daemon.log
        reload(daemon, config(to_slack(slow), 'notify.timeout = "5m"'))
        wait_until(lambda: slow.requests and metric(daemon, "outbox_oldest_age_seconds") > 1.5)
        slow.release.set()
        wait_for_quiet(daemon)
    assert (len(gone.requests), len(slow.requests)) == (1, 1)
    assert SECRET not in daemon.log


def test_a_send_that_hangs_holds_up_neither_another_destination_nor_a_stop(tmp_path):
    with SlackStandIn(usual="hang") as slack, Receiver() as webhook:
        settings = to_slack(slack), 'notify.timeout = "5m"'
        with Daemon(tmp_path, config=config(*settings)) as daemon:
            wait_until(lambda: slack.requests)
            reload(daemon, config(*settings, f'webhook.url = "{webhook.url}"'))
            wait_until(lambda: webhook.taken)
            assert daemon.stop() == 0  # long before the send's own timeout
    assert "Traceback" not in daemon.log


def test_the_plain_demo_logs_what_slack_would_get(tmp_path):
    with Daemon(tmp_path, config=config()) as daemon:
        assert metric(daemon, "notification_failures_total") == 0
        wait_until(lambda: "gpuwatch silence add --job" in daemon.log)
    assert "dry run; slack would get:" in daemon.log


def test_without_a_destination_there_is_no_thread_and_no_http_client(tmp_path):
    program = f"""
import pathlib, sys, threading
from gpuwatch.daemon import service as s
from gpuwatch.sampling.demo import DemoBox
monitor = s.Monitor(s.Board(s.Settings(), s.Store(s.Database(pathlib.Path({str(tmp_path)!r})))))
monitor.notifier.start()
monitor.take(DemoBox().sample())
print(threading.active_count(), "httpx" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 False\n"


@pytest.fixture
def alertmanager(tmp_path):
    """Yields its URL, and the receiver to which it routes everything."""
    program, url = need_program("prometheus-alertmanager", "alertmanager"), f"http://127.0.0.1:{free_port()}"

    def is_ready():
        try:
            return httpx.get(f"{url}/-/ready").is_success
        except httpx.TransportError:
            return False

    with Receiver() as routed:
        (tmp_path / "am.yml").write_text(
            "route: {receiver: all, group_by: [subject], group_wait: 0s, group_interval: 1s}\n"
            f"receivers: [{{name: all, webhook_configs: [{{url: '{routed.url}'}}]}}]\n"
        )
        flags = [f"--config.file={tmp_path}/am.yml", f"--storage.path={tmp_path}/am", "--cluster.listen-address="]
        with subprocess.Popen([program, *flags, f"--web.listen-address={url.removeprefix('http://')}"]) as process:
            try:
                wait_until(is_ready)
                yield url, routed
            finally:
                process.kill()


def test_a_real_alertmanager_shows_the_alert_firing_and_then_resolved(tmp_path, alertmanager):
    url, routed = alertmanager
    with Receiver() as direct:
        settings = f'alertmanager.url = "{url}"', f'webhook.url = "{direct.url}"', 'external_url = "http://gpu-7:21400"'
        with Daemon(tmp_path / "daemon", config=config(*settings)) as daemon:
            [alert] = wait_until(daemon.firing)
            [shown] = wait_until(lambda: httpx.get(f"{url}/api/v2/alerts").json())
            assert shown["status"]["state"] == "active"
            assert shown["labels"]["subject"] == f"simulated-box/{alert['job']['id']}"
            assert shown["generatorURL"] == f"http://gpu-7:21400/#alert-{alert['id']}"
            wait_until(lambda: routed.taken)
            reload(daemon, config(*settings, is_wasteful=False))
            wait_until(lambda: routed.taken[-1]["status"] == direct.taken[-1]["status"] == "resolved")
            assert httpx.get(f"{url}/api/v2/alerts").json() == []
    # A receiver written for Alertmanager's webhook finds every field in ours.
    theirs, ours = routed.taken[0], direct.taken[0]
    assert ours.keys() >= theirs.keys() - {"notification_reason"}
    assert ours["alerts"][0].keys() == theirs["alerts"][0].keys()
    assert ours["commonLabels"] == theirs["commonLabels"]
