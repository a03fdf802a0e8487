import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwatch.config.settings import Settings
from gpuwatch.errors import UserError
from gpuwatch.replay import Replay
from gpuwatch.sampling import recording
from gpuwatch.sampling.recording import Recorder, read_recording
from tests.support.cases import CaseBox, case_paths
from tests.support.daemon import run
from tests.support.scenes import on, play, process, scene

STRANDED = scene(process("python train.py", gpus=[on(0, 95), on(1)], ends_s=150))
HEADER = b'{"format": "gpuwatch-recording", "version": 1}\n'


def record(path, box, seconds=180):
    with path.open("wb") as stream, closing(Recorder(stream)) as recorder:
        for snapshot in box.snapshots(seconds, 10):
            recorder.write(snapshot)
    return path


def replayed(path):
    replay = Replay(Settings())
    for snapshot in read_recording(path):
        replay.take(snapshot)
    return replay.timeline


@pytest.mark.parametrize("path", case_paths("headline", "faults"), ids=lambda path: path.stem)
def test_a_replay_gives_the_alerts_of_the_run_that_was_recorded(tmp_path, path):
    box = CaseBox(path)
    assert list(read_recording(record(tmp_path / "box.gz", box))) == list(box.snapshots(180, 10))
    timeline, live = replayed(tmp_path / "box.gz"), play(box)
    assert [(event.seconds, event.alert.id) for event in timeline.events if event.event == "firing"] == [
        (seconds, alert.id) for seconds, alert in live.fired
    ]
    assert timeline.alerts == live.steps[-1].alerts


def test_the_command_prints_the_timeline_under_any_config(tmp_path):
    path = record(tmp_path / "box.gz", STRANDED)
    lines = [line.split()[:3] for line in run("replay", path).stdout.splitlines()[1:-1]]
    assert lines == [
        [f"+0:{at}", event, "stranded_gpus"]
        for at, event in [("00:20", "pending"), ("02:00", "firing"), ("02:40", "resolved")]
    ]
    (tmp_path / "patient.toml").write_text('[rules.stranded_gpus]\nfor = "5m"')
    events = json.loads(run("replay", path, "--config", tmp_path / "patient.toml", "--json").stdout)["events"]
    assert [event["event"] for event in events] == ["pending", "dropped"]


def test_a_recording_that_is_cut_short_is_replayed_as_far_as_it_goes(tmp_path):
    path = record(tmp_path / "box.gz", STRANDED)
    path.write_bytes(path.read_bytes()[:-40])
    result = run("replay", path)
    assert (result.returncode, "firing" in result.stdout, "is cut short" in result.stderr) == (2, True, True)


def test_record_never_overwrites(tmp_path):
    assert run("record", tmp_path / "box.gz", "--demo", "--for", "0.2s", "--interval", "0.1s").returncode == 0
    before, again = (tmp_path / "box.gz").read_bytes(), run("record", tmp_path / "box.gz", "--demo", "--for", "0s")
    assert (again.returncode, "exists already" in again.stderr) == (2, True)
    assert (tmp_path / "box.gz").read_bytes() == before
    assert replayed(tmp_path / "box.gz").snapshots >= 2


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is not a gpuwatch recording"),
        (b"seconds,gpu\n", "is not a gpuwatch recording"),
        (HEADER.replace(b"1}", b"2}"), "is in format 2"),
        (HEADER + b'{"uptime": "soon"}\n', "line 2 is not a snapshot: uptime"),
        (HEADER + b'{"uptime": NaN}\n', "line 2 is not a snapshot: uptime"),
        (HEADER + b'{"upti', "is cut short"),
        (gzip.compress(HEADER + b" " * 200_000), "is too large"),
        (gzip.compress(HEADER)[:-8] + bytes(8), "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_recording_gets_a_clear_message(tmp_path, monkeypatch, content, complaint):
    monkeypatch.setattr(recording, "MAX_LINE_BYTES", 100_000)
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(UserError, match=complaint):
        replayed(tmp_path / "bad")


@given(st.data())
def test_any_edit_of_a_recording_is_replayed_or_refused_in_words(tmp_path, data):
    text = gzip.decompress(record(tmp_path / "box.gz", STRANDED, 30).read_bytes())
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.sampled_from([at + 1 for at, byte in enumerate(text) if byte == ord(":")]))
        end = min(found for mark in b",}" if (found := text.find(mark, start)) >= 0)
        values = [b"null", b"0", b"-1", b"1e308", b"9" * 400, b'""', b'"\\u001b"', b"[]", b"{}", b"true", b"\xff"]
        text = text[:start] + data.draw(st.sampled_from(values)) + text[end:]
    (tmp_path / "edited").write_bytes(text)
    try:
        assert replayed(tmp_path / "edited").snapshots == 4
    except UserError as error:
        assert "edited" in str(error)


def test_a_recording_of_format_1_replays_whole():
    """Recorded in the rig's box repo-script-exports-device-1-on-one-gpu-box. Never rewrite it."""
    [alert] = replayed(Path(__file__).with_name("format-1.jsonl.gz")).alerts
    assert (alert.state, alert.cause.code, len(alert.job.pids)) == ("firing", "gpus_hidden", 11)
