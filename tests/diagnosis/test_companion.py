"""What `run` says and when, in simulated time."""

import pytest

from gpuwatch.cli.run_view import draw_summary
from gpuwatch.config.settings import Settings
from gpuwatch.diagnosis.companion import Companion
from tests.diagnosis.looks import box_of, drawn, prose
from tests.support.cases import CaseBox, case_paths


def follow(box, pid, seconds, interval=5, **settings):
    """The notes, each with the time at which it was told, and the summary."""
    companion = Companion(Settings.model_validate(settings), pid)
    looks = enumerate(box.snapshots(seconds, interval))
    notes = [(number * interval, note) for number, snapshot in looks for note in companion.take(snapshot)]
    return notes, companion.conclude(seconds)


def follow_case(name, process, seconds, interval=5, **settings):
    box = box_of(name)
    return follow(box, box.pids[process][0], seconds, interval, **settings)


@pytest.mark.parametrize("path", case_paths("headline"), ids=lambda path: path.stem)
def test_waste_is_told_once_and_only_a_certain_cause_without_patience(path):
    box = CaseBox(path)
    [expect] = box.case.expect
    [(time, note)], summary = follow(box, box.pids[expect["process"]][0], 300)
    assert note.cause.code in expect.get("cause", [note.cause.code])
    assert time <= 25 if note.cause.code == "cpu_only_build" else time >= 120
    assert [(one.cause, one.is_repeat) for one in summary.notes] == [(note.cause, True)]


@pytest.mark.parametrize("path", case_paths("healthy"), ids=lambda path: path.stem)
def test_nothing_is_said_about_healthy_work(path):
    notes, summary = follow(CaseBox(path), 1, 300, 10)
    assert (notes, summary.notes) == ([], [])


def test_a_neighbours_waste_is_not_told():
    notes, summary = follow_case("tmux-three-panes-one-on-cpu-by-mistake", "pane1", 300)
    assert (notes, len(summary.gpus)) == ([], 1)


def test_a_job_too_short_for_a_note_gets_the_fix_in_its_summary(capsys):
    notes, summary = follow_case("object-detection-cpu-wheel", "train", 0)
    text = prose(drawn(capsys, draw_summary, summary))
    assert notes == []
    assert "too soon to measure" in text
    assert "has no CUDA support" in text
    assert "pip install" in text


@pytest.mark.parametrize(
    "settings", [{"ignore": [{"user": "user1000"}]}, {"rules": {"training_without_gpu": {"enabled": False}}}]
)
def test_the_config_can_turn_the_certain_note_off(settings):
    notes, summary = follow_case("object-detection-cpu-wheel", "train", 30, 1, **settings)
    assert (notes, summary.notes) == ([], [])


def test_the_summary_has_each_gpus_mean_over_the_run(capsys):
    _, summary = follow_case("evaluation-on-first-gpu-only", "shell", 70)
    assert [(use.gpu, round(use.utilization, 2), seconds) for use, seconds in summary.gpus] == [
        (0, 0.9, 70),
        *((index, 0.44, 70) for index in (1, 2, 3)),
    ]
    assert "GPU 1 ████░░░░░░ 44% busy over 1 min peak 38.1 GiB" in prose(drawn(capsys, draw_summary, summary))


@pytest.mark.parametrize(
    ("case", "words"), [("driver-mismatch", "could not be read"), ("container-empty-process-list", "did not say whose")]
)
def test_the_summary_never_calls_unseen_work_idle(case, words):
    assert words in follow(box_of(case), 1, 30)[1].remark
