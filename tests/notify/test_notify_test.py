"""`gpuwatch notify-test`."""

import os

from tests.notify.receivers import SECRET, Receiver, SlackStandIn
from tests.support.daemon import free_port, run


def test_each_destination_gets_a_marked_sample_even_in_a_dry_run(tmp_path):
    with SlackStandIn() as slack, Receiver() as webhook, Receiver() as alertmanager:
        (tmp_path / "slack_webhook_url").write_text(f"{slack.url}\n")
        (tmp_path / "hook").write_text(webhook.url)
        (config := tmp_path / "config.toml").write_text(
            f'notify.dry_run = true\nwebhook.url_file = "{tmp_path}/hook"\nalertmanager.url = "{alertmanager.origin}"\n'
        )
        result = run("notify-test", "--config", config, env=os.environ | {"CREDENTIALS_DIRECTORY": str(tmp_path)})
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        *(f"{name}: delivered (HTTP 200)" for name in ("slack", "webhook", "alertmanager")),
        "notify.dry_run is on, so the daemon only logs its own messages.",
    ]
    assert slack.texts[0].startswith("🟠 [Test] ")
    assert webhook.taken[0]["commonLabels"]["test"] == alertmanager.taken[0][0]["labels"]["test"] == "true"


def test_a_failure_is_explained_without_the_url():
    with SlackStandIn((404, "no_service", {})) as slack:
        closed = f"http://127.0.0.1:{free_port()}/{SECRET}"
        urls = {"GPUWATCH_SLACK_WEBHOOK_URL": slack.url, "GPUWATCH_WEBHOOK_URL": closed}
        result = run("notify-test", env=os.environ | urls)
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.splitlines() == [
        "slack: refused (HTTP 404 no_service: the webhook no longer exists; make a new one)",
        "webhook: failed (connection refused)",
    ]


def test_without_a_destination_it_says_what_to_set():
    result = run("notify-test")
    assert result.returncode == 2
    assert "no destination is set; give slack.webhook_url" in result.stderr
