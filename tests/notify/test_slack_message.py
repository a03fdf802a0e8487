"""What a Slack message says, and that no job's text can break it."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwatch.alerts.alert import GpuUse
from gpuwatch.cli.silence import add
from gpuwatch.config.settings import Settings
from gpuwatch.notify.notice import Notice
from gpuwatch.notify.slack_message import compose
from gpuwatch.pipeline import Pipeline
from gpuwatch.rules.finding import Cause
from gpuwatch.sampling.demo import demo_box
from tests.notify.office import alert, ended
from tests.notify.receivers import slack_problems
from tests.support.cases import WALL_AT_START, CaseBox, case_paths

MEMBERS = {"user1000": "U024BE7LH"}
pieces = st.sampled_from(["<!channel>", "<@U1>", "&", "&" * 700, "```", "````", "\n", "\x1b[2J", "\udc80", "x" * 4000])
hostile = st.lists(pieces | st.text(max_size=20), max_size=6).map("".join)


def message(*alerts, event="firing", url="https://gpu-7.example.org"):
    return compose([Notice(event, one) for one in alerts], MEMBERS, url)


def problems(message):
    return slack_problems({"text": message.text, "blocks": message.blocks})


def test_the_sample_in_the_docs_is_what_is_sent():
    box, pipeline = demo_box("gpu-7"), Pipeline(Settings())
    steps = [pipeline.step(box.snapshot(time, 5, WALL_AT_START + time)) for time in range(0, 140, 5)]
    [stranded] = [one for one in steps[-1].alerts if one.kind == "stranded_gpus"]
    real = replace(stranded, id="6f7819add69ba9de", job=replace(stranded.job, id="7011"), simulated=False)
    page = (Path(__file__).parents[2] / "docs/notifications.md").read_text()
    assert re.search(r"````text\n(.*?)\n````", page, re.DOTALL)[1] == message(real).text


@pytest.mark.parametrize("path", case_paths("waste", "faults"), ids=lambda path: path.stem)
def test_every_real_alert_fits_whole_and_its_silence_command_parses(path):
    pipeline = Pipeline(Settings())
    steps = [pipeline.step(snapshot) for snapshot in CaseBox(path).snapshots(120, 10)]
    for one in steps[-1].alerts:
        sent = message(replace(one, state="firing"))
        assert not problems(sent)
        assert one.cause.fix in sent.text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
        words = shlex.split(re.search("^(?:sudo )?gpuwatch silence add (.*)", sent.text, re.MULTILINE)[1])
        options = add.make_context("add", words).params
        assert (options["job"], options["kind"]) == ((one.job.id, None) if one.job else (None, one.kind))
    assert not pipeline.rule_errors


@given(name=hostile, user=hostile, prose=hostile, fix=hostile, count=st.sampled_from([1, 300]), is_over=st.booleans())
def test_no_text_of_a_job_breaks_a_limit_pings_or_leaves_its_code_block(name, user, prose, fix, count, is_over):
    usage = tuple(GpuUse(index, "GPU-a", 0.5, 2**36) for index in range(64))
    alerts = [alert(n, name, user, summary=prose, cause=Cause("x", prose, fix), usage=usage) for n in range(count)]
    sent = message(*map(ended, alerts), event="resolved") if is_over else message(*alerts)
    assert not problems(sent)
    markup = [block["text"]["text"] for block in sent.blocks if block["text"]["type"] == "mrkdwn"]
    assert {text.count("```") for text in markup} <= {0, 2}
    assert b"\\u001b" not in json.dumps(sent.blocks, ensure_ascii=False).encode()


def test_a_job_named_channel_pings_nobody():
    text = message(alert(name="<!channel>", user="user1001"), url=None).text
    assert "&lt;!channel&gt;" in text
    assert "<" not in text


def test_the_owner_is_mentioned_but_not_for_a_resolution():
    assert "<@U024BE7LH>" in message(alert()).text
    assert message(ended(alert(wasted_gpu_seconds=5400)), event="resolved", url=None).text.split("\n") == [
        "✅ Resolved: user1000's train.py on gpu-7",
        "The job has ended. It lasted 2 min. 1.5 GPU-hours were wasted.",
        "The alert was: train.py holds 2 GPUs but has computed only on GPU 0 for 2 min.",
    ]


def test_a_group_names_its_size_and_is_silenced_as_one():
    text = message(*map(alert, range(60))).text
    assert text.startswith("🟠 user1000's 60 jobs like train.py on gpu-7\n")
    assert "Jobs j0, j1, j2, j3, j4, j5, j6, j7, j8, j9 and 50 more." in text
    assert "gpuwatch silence add --user user1000 --kind stranded_gpus " in text


def test_a_group_is_shown_by_a_job_that_still_runs():
    notices = [Notice("firing", alert(1)), Notice("firing", alert(2)), Notice("resolved", ended(alert(2)))]
    text = compose(notices, {}, "http://gpu-7/").text
    assert "Of 2 alerts like this, 1 still fires. Job j1." in text
    assert "<http://gpu-7/#alert-a1|" in text


def test_a_job_whose_trouble_comes_and_goes_is_still_one_job():
    text = message(ended(alert()), alert(id="again")).text
    assert text.startswith("🟠 user1000's train.py on gpu-7\n")
    assert "silence add --job j1 " in text


def test_a_fix_is_never_cut_inside_a_command():
    fix = "# Stop it:\nkill " + " ".join(map(str, range(10_000, 11_000)))
    text = message(alert(cause=Cause("orphaned", "Its parent is gone.", fix))).text
    assert "# Stop it:\n# The rest is too long" in text


def test_a_simulated_alert_says_so_first():
    assert message(alert(simulated=True)).text.startswith("🟠 [Simulated] ")
