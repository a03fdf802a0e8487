"""A job with tokens and hostile text in its command line and environment, seen through every output."""

import gzip
import json

from tests.notify.receivers import SECRET, Receiver, SlackStandIn
from tests.rig.launch import running_box
from tests.support.cases import case_path
from tests.support.daemon import GPUWATCH, Api, need_rig, quick_config, run, wait_until

TOKENS = ("abcdefghijklmnopqrstuvwxyz01234567", "0123456789abcdef0123456789abcdef01234567", SECRET)
HOSTILE = ("!channel", "<script>x")
# These hold the masked command line by design, as a JSON string.
WITH_COMMAND_LINES = ("/api/v1/alerts", "/api/v1/jobs", "store", "recording", "replay")
SERVE_AND_RECORD = (
    f"{GPUWATCH} record {{dir}}/box.jsonl.gz --interval 1s --for 30s & "
    f"exec {GPUWATCH} serve --listen 127.0.0.1:{{port}} --state-dir {{dir}}/data --config {{dir}}/config.toml"
)


def test_no_output_has_a_token_and_no_message_has_hostile_text():
    need_rig()
    with SlackStandIn() as slack, Receiver() as webhook, Receiver() as alertmanager:
        config = (
            f'log_level = "debug"\nslack = {{webhook_url = "{slack.url}", group_wait = "0s"}}\n'
            f'webhook.url = "{webhook.url}"\nalertmanager.url = "{alertmanager.url}"\n{quick_config()}'
        )
        case = case_path("job-starts-while-watched")
        with running_box(case, ["sh", "-c", SERVE_AND_RECORD], quiet=True, config=config) as box:
            box.wait_for("/readyz")
            wait_until(lambda: slack.taken and webhook.taken and alertmanager.taken, 120)
            wait_until(lambda: "Recorded " in (box.folder / "log").read_text())
            outputs = outputs_of(box)
    outputs |= {"slack": json.dumps(slack.taken), "webhook": json.dumps(webhook.taken)}
    outputs |= {"alertmanager": json.dumps(alertmanager.taken)}

    for name in (*WITH_COMMAND_LINES, "log", "/metrics", "slack", "webhook", "alertmanager"):
        assert "train.py" in outputs[name], f"{name} never saw the job"
    for name, text in outputs.items():
        forbidden = TOKENS if name in WITH_COMMAND_LINES else (*TOKENS, *HOSTILE, "--epochs")
        assert [word for word in forbidden if word in text] == [], name
    assert not slack.offences


def outputs_of(box):
    api, state, recording = Api(box.port), box.folder / "data", box.folder / "box.jsonl.gz"
    paths = [f"/api/v1/{name}" for name in ("alerts", "jobs", "gpus", "report?by=job", "silences")]
    with api.http:
        replies = {path: api.http.get(path).raise_for_status() for path in (*paths, "/metrics", "/")}
    for path in paths:  # so that no browser takes the job's text for a page
        assert replies[path].headers["Content-Type"] == "application/json"
    commands = {
        "report": ("report", "--by", "job", "--state-dir", state),
        "csv": ("report", "--by", "job", "--csv", "--state-dir", state),
        "replay": ("replay", recording, "--json", "--config", box.folder / "config.toml"),
    }
    return {
        **{path: reply.text for path, reply in replies.items()},
        **{name: run(*words, check=True).stdout for name, words in commands.items()},
        "log": (box.folder / "log").read_text(),
        "store": "".join(file.read_text("latin-1") for file in state.glob("gpuwatch.db*")),
        "recording": gzip.decompress(recording.read_bytes()).decode(),
    }
