import pytest

from tests.support.scenes import MINUTE, on, play, process, ranks, scene, slurm

NO_SAMPLES = {"unsupported": ["process_utilization"]}


def test_the_summary_and_the_fix_name_the_gpu_that_works():
    outcome = play(scene(process("python ./flow", stack="tf2-gpu", gpus=[on(2, 95), on([0, 1, 3])]), gpus=4))
    assert outcome.alert.summary == "flow holds 4 GPUs but has computed only on GPU 2 for 2 min"
    assert outcome.alert.cause.fix.endswith("\nexport CUDA_VISIBLE_DEVICES=2")


def test_a_slurm_job_is_told_what_to_ask_for():
    alert = play(scene(*slurm(7, "0,1,2", process("python train.py", gpus=[on(1, 95)])), gpus=4)).alert
    assert (alert.gpus, alert.blocked_gpus, alert.cause.fix.splitlines()[-1]) == (
        (0, 2),
        (0, 2),
        "#SBATCH --gres=gpu:1",
    )


def test_small_contexts_are_stranded_but_not_blocked():
    alert = play(scene(process("python train.py", gpus=[on(0, 95), on(1, memory=400)]))).alert
    assert (alert.gpus, alert.blocked_gpus) == ((1,), ())


def test_the_idle_rank_is_named_even_if_it_has_a_context_on_the_working_gpu():
    alert = play(scene(*ranks([on(0, 95)], [on(1), on(0, memory=500)]))).alert
    assert alert.cause.code == "idle_rank"
    assert "rank 1" in alert.cause.explanation


def test_a_gpu_that_stops_computing_gets_its_pause():
    job = process("python train.py", gpus=[on(0, 95), on(1, [[60, 95], [9999, 0]])])
    assert play(scene(job), minutes=20).fired_after == 16 * MINUTE


def test_a_long_start_up_is_not_held_against_the_gpus_that_begin_a_little_later():
    first, second = ([[late, 0], [9999, 95]] for late in (20 * MINUTE, 21 * MINUTE))
    assert not play(scene(process("python generate.py", gpus=[on(0, first), on(1, second)])), minutes=30).fired


def test_it_stays_one_alert_while_the_whole_job_checkpoints():
    outcome = play(scene(process("python train.py", gpus=[on(0, [[200, 95], [400, 0]]), on(1)])), minutes=30)
    assert (len(outcome.fired), outcome.resolved) == (1, [])


def test_it_resolves_soon_after_the_gpu_starts_to_work():
    outcome = play(scene(process("python train.py", gpus=[on(0, 95), on(1, [[200, 0], [9999, 95]])])), minutes=5)
    assert [(seconds, alert.resolution) for seconds, alert in outcome.resolved] == [(230, "cleared")]


def test_a_gpu_whose_work_cannot_be_attributed_is_left_out():
    job = process("python train.py", gpus=[on(0, 95), on([1, 2], memory=500)])
    neighbour = process("python other.py", "neighbour", uid=1001, gpus=[on(1, 80)])
    assert play(scene(job, neighbour, gpus=3, gpu=NO_SAMPLES)).alert.gpus == (2,)


def test_a_lost_gpu_is_not_an_idle_one():
    job = process("python train.py", gpus=[on([0, 1], 95)])
    box = scene(*slurm(7, "0,1", job), gpus=[{}, {"fault": [[30, "ok"], [9999, "lost"]]}])
    assert play(box, minutes=40).diagnoses == [("gpu_fault", "gpu_lost")]


def test_a_server_inside_a_training_job_may_idle():
    engine = process("VLLM::EngineCore", "engine", parent="job", gpus=[on(1)])
    assert not play(scene(process("python grpo.py", gpus=[on(0, 95)]), engine), minutes=40).fired


@pytest.mark.parametrize("server", ["python /env/bin/celery worker", "python app.py"])
def test_training_that_a_server_starts_is_judged(server):
    trainer = process("python train.py", parent="server", stack="tf2-gpu", gpus=[on(0, 95), on(1)])
    assert play(scene(process(server, "server", cpu=0), trainer)).alert.job.name == "train.py"


def test_a_server_is_not_excused_the_allotted_gpus_that_it_never_opened():
    server = process("python /env/bin/vllm serve m", gpus=[on(0)])
    assert play(scene(*slurm(7, "0,1", server)), minutes=40).diagnoses == [("stranded_gpus", "allotment_unused")]
