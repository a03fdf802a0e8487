"""starved_gpu, idle_allocation, stalled_job and crowded_gpu: where each begins, and its nearest healthy neighbour."""

from dataclasses import replace

import pytest

from tests.support.scenes import MINUTE, on, plain, play, process, ranks, scene, slurm

SPINNING = {"power_w": 90, "memory_util": 0}


def trainer(sm, **keys):
    return process("python train.py", gpus=[on(0, sm)], **keys)


@pytest.mark.parametrize("work", [8, [[3, 90], [37, 0]], [[10, 60], [90, 0]]])
def test_trickles_and_bursts_are_starving(work):
    outcome = play(scene(trainer(work)), minutes=30)
    assert (outcome.diagnoses, outcome.resolved) == ([("starved_gpu", "cpu_bound_input")], [])
    assert 10 * MINUTE <= outcome.fired_after <= 12 * MINUTE


@pytest.mark.parametrize("work", [25, [[30, 90], [60, 0]], [[60, 95], [12 * MINUTE, 0]], [[300, 95], [300, 5]]])
def test_pauses_and_phases_are_not_starving(work):
    assert not play(scene(trainer(work)), minutes=60).fired


def test_starving_stays_one_alert_through_a_pause_and_a_near_miss():
    outcome = play(scene(trainer([[900, 10], [300, 0], [900, 22]])), minutes=90)
    assert (len(outcome.fired), outcome.resolved) == (1, [])


def test_a_small_job_on_a_gpu_that_others_fill_is_not_starving():
    assert not play(scene(trainer(8), trainer(70, id="other", uid=1001)), minutes=15).fired


def test_starving_ends_soon_after_the_fix_however_long_it_lasted():
    [(seconds, _)] = play(scene(trainer([[3600, 3], [9999, 90]])), minutes=65).resolved
    assert 3600 < seconds <= 3700


@pytest.mark.parametrize(("gpus", "severity"), [(2, "info"), (1, "warning")])
def test_slow_waste_is_a_warning_only_when_no_gpu_is_free(gpus, severity):
    assert play(scene(trainer(8), gpus=gpus), minutes=11).alert.severity == severity


def test_an_idle_process_is_told_after_half_an_hour():
    outcome = play(scene(process("python main.py", cpu=0, gpus=[on(0)])), minutes=31)
    assert (outcome.diagnoses, outcome.fired_after) == ([("idle_allocation", "idle_process")], 30 * MINUTE)


@pytest.mark.parametrize(
    "job",
    [
        process("python -m ipykernel_launcher", cpu=0, gpus=[on(0, memory=500)]),
        process("python -m ipykernel_launcher", cpu=0, gpus=[on(0, [[20 * MINUTE, 0], [10, 50]])]),
        process("python load.py", cpu=0.1, read_mib_s=80, gpus=[on(0)]),
        process("python main.py --port 8000", cpu=0, gpus=[on(0)]),
        process("python main.py", cpu=0, gpus=[on(0)], cgroup="/system.slice/ocr.service"),
    ],
)
def test_what_is_not_an_idle_allocation(job):
    assert not play(scene(job), minutes=60).fired


def test_a_program_that_listens_on_a_port_is_a_server():
    box = scene(process("python main.py", cpu=0, gpus=[on(0)]))
    init, job = box.box.actors
    box.box.actors = [init, replace(job, process=replace(job.process, listens=True))]
    assert not play(box, minutes=31).fired


def test_a_debuggers_port_does_not_make_a_server():
    paused = process("python /ide/pydevd.py --port 41233 --file main.py", cpu=0, gpus=[on(0)])
    assert play(scene(paused), minutes=31).alert.job.name == "main.py"


def test_an_engine_inside_a_notebook_is_no_server():
    engine = process("VLLM::EngineCore", "engine", parent="job", cpu=0, gpus=[on(0)])
    outcome = play(scene(process("python -m ipykernel_launcher", cpu=0), engine), minutes=31)
    assert outcome.diagnoses == [("idle_allocation", "idle_notebook")]


@pytest.mark.parametrize(("first_gpu", "is_hung"), [(100, True), (0, False)])
def test_a_server_is_hung_only_if_none_of_its_gpus_waits_for_requests(first_gpu, is_hung):
    server = process("python /env/bin/vllm serve m", gpus=[on(0, first_gpu), on(1, 100)])
    assert bool(play(scene(server, gpu=SPINNING), minutes=20).fired) == is_hung


@pytest.mark.parametrize(("env", "is_told"), [({}, True), ({"CUDA_VISIBLE_DEVICES": "0"}, False)])
def test_a_simulations_ranks_are_crowded_unless_they_were_given_one_gpu(env, is_told):
    workers = plain("./md", "rank", parent="top", count=4, env={"PMI_RANK": "{i}"}, gpus=[on(0, 20, 2000)])
    assert bool(play(scene(plain("mpirun -np 4 ./md", "top", env=env), workers)).fired) == is_told


def test_a_servers_orphaned_engine_is_no_server():
    engine = process("VLLM::EngineCore", cpu=0, gpus=[on(0)])
    assert play(scene(engine), minutes=31).diagnoses == [("idle_allocation", "orphaned")]


def test_an_allotment_is_unused_even_while_its_cpu_is_busy():
    alert = play(scene(*slurm(7, "1", plain("bowtie2 reads.fq", "job", cpu=8))), minutes=31).alert
    assert (alert.kind, alert.severity, alert.cause.fix.splitlines()[-1]) == ("idle_allocation", "warning", "scancel 7")


def test_idleness_is_seen_where_only_the_cards_memory_is_known():
    box = scene(process("python main.py", cpu=0, gpus=[on(0)]), gpu={"unsupported": ["process_memory"]})
    assert play(box, minutes=31).alert.blocked_gpus == (0,)


def test_a_stall_names_the_rank_that_differs_and_holds_back_the_stranded_alert():
    outcome = play(scene(*ranks([on(0, 100)], [on(1)], [on(2, 100)]), gpus=3, gpu=SPINNING), minutes=20)
    assert (outcome.diagnoses, outcome.fired_after) == ([("stalled_job", "collective_hang")], 15 * MINUTE)
    assert outcome.alert.evidence["differing"] == ["rank 1"]


def test_a_stall_supersedes_the_stranded_alert_without_a_gap():
    hangs = {"power_w": [[300, 380], [9999, 90]], "memory_util": [[300, 50], [9999, 0]]}
    outcome = play(scene(*ranks([on(0, 100)], [on(1)]), gpus=[hangs, {}]), minutes=25)
    assert [kind for kind, _ in outcome.diagnoses] == ["stranded_gpus", "stalled_job"]
    assert [(seconds, alert.resolution) for seconds, alert in outcome.resolved] == [(outcome.fired[1][0], "superseded")]


@pytest.mark.parametrize(
    "gpu",
    [
        SPINNING | {"power_w": [[10, 90], [10, 160]]},
        SPINNING | {"memory_util": 10},
        SPINNING | {"power_w": 350},
        SPINNING | {"unsupported": ["power"]},
    ],
)
def test_what_is_not_a_stall(gpu):
    assert not play(scene(*ranks([on(0, 100)], [on(1, 100)]), gpu=gpu), minutes=20).fired


def test_a_lone_native_kernel_is_not_a_stall():
    assert not play(scene(plain("./nbody", "job", gpus=[on(0, 100)]), gpu=SPINNING), minutes=20).fired


def test_ranks_on_one_gpu_are_crowded_only_while_another_is_free():
    piled = ranks([on(0, 45, 9000)], [on(0, 45, 9000)])
    assert play(scene(*piled)).diagnoses == [("crowded_gpu", "ranks_share_gpu")]
    assert not play(scene(*piled, gpus=1)).fired


def test_crowding_explains_the_unused_allotment():
    launcher, *workers = ranks([on(0, 45, 9000)], [on(0, 45, 9000)])
    outcome = play(scene(*slurm(7, "0,1", launcher, *workers)), minutes=10)
    assert (outcome.alert.kind, outcome.alert.blocked_gpus) == ("crowded_gpu", (1,))


def test_a_trainer_and_its_evaluator_may_share_a_gpu():
    assert not play(scene(trainer(70), process("python score.py", "child", parent="job", gpus=[on(0, 20, 3000)]))).fired


@pytest.mark.parametrize(("stray", "is_told"), [(on(0, 0, 4000), True), (on(0, 3, 800), False), (on(0, 0, 5), False)])
def test_stray_contexts(stray, is_told):
    assert bool(play(scene(*ranks([on(0, 90)], [on(1, 90), stray]))).fired) == is_told
