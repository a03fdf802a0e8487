"""What `check` concludes, on every case, in simulated time."""

from dataclasses import replace

import pytest

from gpuwatch.diagnosis.targets import Target, without
from gpuwatch.errors import UserError
from tests.diagnosis.looks import box_of, look
from tests.support.cases import CaseBox, case_paths

STARTS = range(0, 180, 15)
PAUSES_OUTLAST_THE_LOOK = {
    "checkpoint-pause-at-barrier",
    "evaluation-on-first-gpu-only",
    "grpo-dedicated-generation-gpu",
    "long-checkpoint-after-compute",
    "twelve-minute-checkpoint-at-nccl-barrier",
}


def cases(*folders):
    return pytest.mark.parametrize("path", case_paths(*folders), ids=lambda path: path.stem)


def links(job, state):
    return [link.name for link in job.chain if link.state == state]


def edited(pid, **changes):
    def edit(snapshot):
        return replace(snapshot, processes=snapshot.processes | {pid: replace(snapshot.processes[pid], **changes)})

    return edit


@cases("headline")
@pytest.mark.parametrize("by_pid", [False, True])
def test_headline_waste_is_found_with_one_link_broken(path, by_pid):
    box = CaseBox(path)
    [expect] = box.case.expect
    checkup = look(box, expect["process"] if by_pid else None, start=30)
    [alert] = checkup.alerts
    assert (checkup.verdict, alert.kind, alert.state, alert.fired_at) == ("waste", expect["kind"], "pending", None)
    assert alert.cause.code in expect.get("cause", [alert.cause.code])
    assert list(alert.gpus) == expect.get("gpus", list(alert.gpus))
    assert checkup.jobs[0].id == alert.job.id
    assert len(links(checkup.jobs[0], "broken")) == 1


@cases("healthy")
def test_healthy_work_is_called_waste_only_in_a_pause_that_outlasts_the_look(path):
    box = CaseBox(path)
    verdicts = [look(box, start=start).verdict for start in (*STARTS, 80)]
    assert verdicts[0] != "waste"
    assert ("waste" in verdicts) == (path.stem in PAUSES_OUTLAST_THE_LOOK)


@cases("waste")
def test_slow_waste_is_found_without_waiting_for_its_hold(path):
    box = CaseBox(path)
    checkup = look(box, start=15)
    assert checkup.verdict == "waste"
    assert {alert.kind for alert in checkup.alerts} == {expect["kind"] for expect in box.case.expect}


@pytest.mark.parametrize(
    ("case", "link"),
    [
        ("llama-factory-web-ui-driver-too-old", "driver"),
        ("object-detection-cpu-wheel", "build"),
        ("docker-started-without-gpus-flag", "devices"),
        ("lightning-upgrade-drops-accelerator", "context"),
        ("tensorflow-holds-eight-computes-on-one", "kernels"),
    ],
)
def test_the_broken_link_follows_the_cause(case, link):
    assert links(look(box_of(case)).jobs[0], "broken") == [link]


@pytest.mark.parametrize(
    ("case", "verdict", "words"),
    [
        ("device-cpu-flag", "fine", "on the CPU by choice: --device cpu"),
        ("ollama-keep-alive", "fine", "servers idle"),
        ("startup-caching-images", "unknown", "It started 20 s ago"),
        ("mig-no-utilization", "unknown", "MIG"),
        ("mps-client-credited-to-its-server", "unknown", "MPS"),
        ("container-empty-process-list", "unknown", "does not say whose"),
        ("notebook-kernel-keeps-memory-after-fit", "waste", "whose owner is thinking looks the same"),
        ("multi-node-pretraining-hangs-at-100-watts", "waste", "checkpoint"),
        ("ctrl-z-suspended-tensorflow-keeps-gpu", "waste", "no GPU or CPU work"),
    ],
)
def test_silence_and_doubt_are_explained(case, verdict, words):
    checkup = look(box_of(case))
    assert checkup.verdict == verdict
    assert words in f"{checkup.jobs[0].summary} {checkup.jobs[0].reason}"


def test_a_starting_job_gets_its_suspicion_but_no_alert():
    checkup = look(box_of("startup-caching-images"))
    [job] = checkup.jobs
    assert (checkup.alerts, job.cause.code, links(job, "suspect")) == ([], "context_unused", ["kernels"])


def test_a_pause_that_begins_late_in_the_look_is_not_held_against_the_job():
    assert look(box_of("long-checkpoint-after-compute"), start=28).verdict == "fine"


def test_the_backlog_shows_that_a_pausing_job_has_computed():
    checkup = look(box_of("long-checkpoint-after-compute"), start=40)
    assert (checkup.verdict, checkup.alerts) == ("unknown", [])
    assert 0 < checkup.gpus[0].utilization == checkup.jobs[0].gpus[0].utilization < 0.5


def test_a_blind_driver_cannot_tell():
    checkup = look(box_of("driver-mismatch"))
    assert (checkup.verdict, [alert.kind for alert in checkup.alerts]) == ("unknown", ["monitor_blind"])
    assert {(job.verdict, *links(job, "broken")) for job in checkup.jobs} == {("unknown", "driver")}


def test_a_fault_is_shown_to_everyone_but_the_owner_of_a_job_on_another_gpu():
    box = box_of("thermal-slowdown")
    everything = look(box)
    [fault] = everything.alerts
    assert (everything.verdict, fault.kind) == ("waste", "gpu_fault")
    for job in everything.jobs:
        is_touched = job.gpus[0].gpu in fault.gpus
        assert look(box, Target(job.id)).verdict == ("waste" if is_touched else "fine")


def test_the_configs_ignore_rules_are_honoured():
    checkup = look(box_of("object-detection-cpu-wheel"), ignore=[{"command": "train.py"}])
    assert (checkup.verdict, checkup.alerts) == ("fine", [])
    assert "[[ignore]]" in checkup.jobs[0].summary


@pytest.mark.parametrize(
    ("target", "programs", "verdict"),
    [("pane1", ["good"], "fine"), ("pane2", ["bad"], "waste"), ("tmux", ["bad", "good", "baseline"], "waste")],
)
def test_a_shell_stands_for_the_jobs_under_it(target, programs, verdict):
    box = box_of("tmux-three-panes-one-on-cpu-by-mistake")
    checkup = look(box, target)
    assert checkup.verdict == verdict
    assert {job.main_pid for job in checkup.jobs} == {box.pids[name][0] for name in programs}


def test_a_worker_stands_for_its_whole_job():
    box = box_of("ddp-busy-loader-workers")
    [job] = look(box, "loader2").jobs
    assert len(job.gpus) == 4


def test_a_slurm_id_wins_over_an_unrelated_pid_with_the_same_number():
    box = box_of("slurm-allotment-renumbered-from-zero")

    def with_a_namesake(snapshot):
        namesake = replace(snapshot.processes[1], pid=7011, parent=1, argv=("sleep", "9"))
        loads = snapshot.loads | {7011: snapshot.loads[1]}
        return replace(snapshot, processes=snapshot.processes | {7011: namesake}, loads=loads)

    assert [job.id for job in look(box, Target("7011", 7011), edit=with_a_namesake).jobs] == ["7011"]
    assert look(box, Target("7010", 7010)).verdict == "fine"


def test_another_users_process_cannot_be_judged():
    box = box_of("object-detection-cpu-wheel")
    hidden = edited(box.pids["train"][0], frameworks=(), env={}, unreadable=("environ", "maps"))
    [job] = look(box, "train", edit=hidden).jobs
    assert job.verdict == "unknown"
    assert "Run this as user1000" in job.reason


def test_a_program_too_young_to_have_loaded_a_framework_cannot_be_judged():
    box = box_of("job-starts-while-watched")
    plain = edited(box.pids["train"][0], frameworks=())
    assert look(box, "train", start=21, edit=plain).verdict == "unknown"
    assert look(box, "train", start=200, edit=plain).verdict == "fine"


def test_a_target_that_is_not_there_or_ends_is_an_error():
    box = box_of("object-detection-cpu-wheel")
    with pytest.raises(UserError, match=r"has the id 99\n.*srun --overlap"):
        look(box, Target("99", 99))
    ends_at, pid = box.snapshot(5, 2).uptime, box.pids["train"][0]
    with pytest.raises(UserError, match="ended while it was being watched"):
        look(box, "train", edit=lambda snapshot: without(pid, snapshot) if snapshot.uptime > ends_at else snapshot)
