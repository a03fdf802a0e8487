import pytest

from tests.support.scenes import MINUTE, on, plain, play, process, scene, slurm

POD = "/kubepods/pod0b1c2d3e-1111-4222-8333-444455556666/" + "a1" * 32


def trainer(**keys):
    return process("python train.py", **keys)


def test_a_cpu_only_build_is_told_with_its_version_the_driver_and_the_commands():
    job = process("'/home/a b/env/bin/python' train.py", stack="torch-cpu", age_s=1)
    outcome = play(scene(job))
    assert outcome.fired_after == 2 * MINUTE
    assert outcome.alert.cause.explanation == (
        "Its PyTorch 2.5.1+cpu has no CUDA support; driver 550 runs CUDA up to 12.4."
    )
    assert outcome.alert.cause.fix.splitlines()[1:] == [
        "'/home/a b/env/bin/python' -m pip uninstall -y torch",
        "'/home/a b/env/bin/python' -m pip install torch==2.5.1",
    ]


@pytest.mark.parametrize(
    ("stack", "driver", "command"),
    [
        ("torch-cpu", "470.82.01", "install torch==2.0.1"),
        ("torch-cpu", "390.48", "upgrade it"),
        ("tf1-cpu", "550.90.07", "install tensorflow-gpu==1.13.1"),
        ("tf1-cpu", "384.81", "install tensorflow-gpu==1.12.3"),
        ("tf2-cpu", "384.81", "upgrade it"),
        ("tf2-cpu", "550.90.07", "install 'tensorflow[and-cuda]==2.17.0'"),
        ("tf2-cpu", "470.82.01", "install 'tensorflow[and-cuda]==2.14.1'"),
        ("jax-cpu", "580.65.06", "'jax[cuda12]==0.6.2'"),
        ("tf1-gpu-missing-cuda", "410.48", "cudatoolkit=10.0 cudnn"),
    ],
)
def test_the_fix_fits_the_framework_and_the_driver(stack, driver, command):
    assert command in play(scene(trainer(stack=stack), driver=driver)).alert.cause.fix


def test_other_causes_wait_for_the_start_up_grace():
    assert play(scene(trainer(age_s=MINUTE)), minutes=12).fired_after == 9 * MINUTE


def test_a_job_that_has_computed_may_pause_for_fifteen_minutes():
    outcome = play(scene(trainer(gpus=[on(0, [[60, 90], [9999, 0]])])), minutes=20)
    assert (outcome.fired_after, outcome.alert.cause.code) == (16 * MINUTE, "context_unused")


def test_a_job_may_pause_half_as_long_again_as_it_has_before():
    work = [[60, 90], [14 * MINUTE, 0], [60, 90], [9999, 0]]
    assert play(scene(trainer(gpus=[on(0, work)])), minutes=40).fired_after == (16 + 21) * MINUTE


def test_a_framework_alone_is_only_info():
    assert play(scene(process("python main.py"))).alert.severity == "info"


def test_short_rests_of_the_cpu_do_not_restart_the_clock():
    assert play(scene(trainer(cpu=[[30, 4], [30, 0]]))).fired_after <= 130


@pytest.mark.parametrize(
    "job",
    [
        trainer(env={"CUDA_VISIBLE_DEVICES": ""}),
        trainer(env={"GPUWATCH_IGNORE": "1"}),
        trainer(no_devices=True, env={"NVIDIA_VISIBLE_DEVICES": "void"}),
        trainer(no_devices=True, cgroup=POD),
        trainer(cpu=[[10, 0.5], [50, 0]]),
        process("python batch_inference.py --model m --dataset d"),
        process("python actor.py"),
    ],
)
def test_what_is_left_alone(job):
    assert not play(scene(job), minutes=10).fired


def test_a_compiler_that_the_job_waits_for_is_not_training():
    assert not play(
        scene(trainer(cpu=0, gpus=[on(0)]), plain("nvcc k.cu", "cc", parent="job", cpu=4)), minutes=40
    ).fired


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"env": {"CUDA_VISIBLE_DEVICES": ""}}, "gpus_hidden"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "3"}}, "gpus_hidden"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "2"}}, "gpu_never_opened"),
        ({"env": {"GPUWATCH_IGNORE": "1"}}, "gpu_never_opened"),
        ({"argv": ["python", "train.py", "--device", "cpu"]}, "gpu_never_opened"),
    ],
)
def test_no_choice_excuses_an_allotment(keys, cause):
    alert = play(scene(*slurm(7, "2", trainer() | keys), gpus=4)).alert
    assert (alert.cause.code, alert.blocked_gpus) == (cause, (2,))


def test_a_device_list_is_quoted_for_the_shell():
    alert = play(scene(trainer(env={"CUDA_VISIBLE_DEVICES": "$(reboot)"}))).alert
    assert "CUDA_VISIBLE_DEVICES='$(reboot)'" in alert.cause.explanation


def test_an_unidentified_busy_gpu_excuses_only_a_job_that_could_be_using_it():
    stranger = process("python other.py", "stranger", foreign_pid=True, gpus=[on(0, 90)])
    outcome = play(scene(stranger, trainer(id="cuda"), trainer(id="cpu", stack="torch-cpu")))
    assert outcome.diagnoses == [("training_without_gpu", "cpu_only_build")]


@pytest.mark.parametrize(
    ("rule", "is_ignored"),
    [
        ({"user": "user10*"}, True),
        ({"command": "*train.py*", "kind": "training_without_gpu"}, True),
        ({"command": "train.py"}, True),
        ({"user": "user1000", "kind": "stranded_gpus"}, False),
        ({"user": ["root", "backup"]}, False),
    ],
)
def test_ignore_rules(rule, is_ignored):
    assert bool(play(scene(trainer()), ignore=[rule]).fired) != is_ignored
