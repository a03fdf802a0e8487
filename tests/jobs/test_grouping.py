from dataclasses import replace

import pytest

from gpuwatch.config.settings import Settings
from gpuwatch.pipeline import Pipeline
from tests.support.scenes import on, plain, play, process, ranks, scene, slurm

POD = "/kubepods/burstable/pod0b1c2d3e-1111-4222-8333-444455556666/" + "a1" * 32
FIRST_UUID = "GPU-0000beef-0000-4000-8000-000000000000"


def jobs_of(*processes, minutes=0, **settings):
    box = scene(*processes, gpus=4)
    names = {pid: name for name, pids in box.pids.items() for pid in pids}
    jobs = play(box, minutes, **settings).steps[-1].box.jobs.values()
    return {frozenset(names[pid] for pid in job.profile.members): job for job in jobs}


def groups(*processes, **options):
    return {" ".join(sorted(names)) for names in jobs_of(*processes, **options)}


def two_under(parent):
    return [parent, *(process(f"python train_{name}.py", name, parent="top") for name in "ab")]


@pytest.mark.parametrize(
    "command",
    [
        "-bash",
        "bash run_all.sh",
        "tmux new",
        "sshd: someone@notty",
        "python /env/bin/jupyter-lab",
        "python /env/bin/wandb agent abc",
        "python lr_sweep.py",
        "containerd-shim-runc-v2 -namespace moby",
        "/env/ray/raylet --node_ip_address=127.0.0.1",
    ],
)
def test_each_thing_that_a_boundary_starts_is_its_own_job(command):
    assert groups(*two_under(plain(command, "top"))) == {"a", "b"}


@pytest.mark.parametrize(
    "command",
    [
        "python /env/bin/torchrun train.py",
        "python /env/bin/accelerate launch train.py",
        "python -u -m deepspeed.launcher.launch train.py",
        "mpirun -np 2 python train.py",
        "python home_made_launcher.py",
    ],
)
def test_a_launcher_and_its_ranks_are_one_job_named_after_the_program(command):
    [(names, job)] = jobs_of(*two_under(plain(command, "top"))).items()
    assert (names, job.name, job.profile.user) == ({"top", "a", "b"}, "train_a.py", "user1000")


def test_a_wrapper_script_under_a_launcher_is_no_boundary():
    wrappers = [plain("bash bind.sh", f"wrapper{n}", parent="top") for n in "01"]
    workers = [process("python train.py", f"rank{n}", parent=f"wrapper{n}") for n in "01"]
    assert len(groups(plain("mpirun -np 2 bash bind.sh", "top"), *wrappers, *workers)) == 1


def test_ranks_started_by_hand_meet_at_their_master_port():
    def rank(name, port):
        return process("python train.py", name, env={"RANK": 0, "WORLD_SIZE": 2, "MASTER_PORT": port})

    assert groups(rank("a", 29500), rank("b", 29500), rank("c", 29501)) == {"a b", "c"}


def test_a_raylet_joins_the_driver_that_started_it():
    tree = [
        plain("raylet", "raylet", parent="job"),
        process("ray::Learner.step", "worker", parent="raylet", gpus=[on(0)]),
    ]
    [(names, job)] = jobs_of(process("python tune_ppo.py"), *tree).items()
    assert (names, job.name) == ({"job", "raylet", "worker"}, "tune_ppo.py")


def test_a_name_that_looks_like_a_boundary_keeps_its_own_workers():
    loader = process("python dqn_agent.py", "loader", parent="job", role="data-worker")
    assert groups(process("python dqn_agent.py"), loader) == {"job loader"}


def test_config_can_add_a_boundary():
    assert groups(*two_under(plain("python dispatch.py", "top")), programs={"boundaries": "dispatch.py"}) == {"a", "b"}


def test_a_job_keeps_its_id_and_its_ranks_when_the_launcher_dies():
    launcher, *workers = ranks([on(0, 90)], [on(1, 90)])
    steps = play(scene(launcher | {"ends_s": 30}, *workers), minutes=1).steps
    [before], [after] = steps[0].box.jobs.values(), steps[-1].box.jobs.values()
    assert (after.id, len(before.profile.members), len(after.profile.members)) == (before.id, 3, 2)


def test_a_reused_pid_is_a_new_job():
    box, pipeline = scene(process("python train.py")), Pipeline(Settings())
    [first] = pipeline.step(box.snapshot(0, 5)).box.jobs
    later = box.snapshot(5, 5)
    reborn = {pid: replace(one, started=later.uptime - 1) if pid > 1 else one for pid, one in later.processes.items()}
    [second] = pipeline.step(replace(later, processes=reborn)).box.jobs
    assert second != first


def test_a_slurm_job_is_one_job_with_slurms_id_and_allotment():
    [job] = jobs_of(*slurm(77, "1,3", process("python a.py", "a"), process("python b.py", "b"))).values()
    assert (job.id, job.profile.user, [holding.gpu.index for holding in job.allotment]) == ("77", "user1000", [1, 3])


def test_a_sluid_is_turned_into_the_job_id_that_the_step_daemon_shows():
    cgroup = "/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_batch"
    stepd = plain("slurmstepd: [812.batch]", "stepd", uid=0, cgroup=cgroup)
    [job] = jobs_of(stepd, process("python train.py", parent="stepd", env={"SLURM_JOB_ID": 5})).values()
    assert job.id == "812"


def test_a_user_cannot_pose_as_a_step_daemon():
    [job] = jobs_of(plain("slurmstepd: [812.batch]", "fake"), process("python train.py", parent="fake")).values()
    assert job.profile.scheduler is None


def test_a_pod_is_allotted_its_gpu_unless_another_pod_shares_it():
    def pod(name, cgroup):
        return process("python train.py", name, cgroup=cgroup, env={"NVIDIA_VISIBLE_DEVICES": FIRST_UUID})

    [alone] = jobs_of(pod("a", POD)).values()
    assert (alone.id, len(alone.allotment)) == ("0b1c2d3e-1111-4222-8333-444455556666", 1)
    shared = jobs_of(pod("a", POD), pod("b", POD.replace("pod0b", "pod9b"))).values()
    assert [job.allotment for job in shared] == [[], []]


def test_a_kernel_is_named_after_its_notebook():
    kernel = process("python -m ipykernel_launcher -f k.json", env={"JPY_SESSION_NAME": "/home/x/explore.ipynb"})
    assert [job.name for job in jobs_of(kernel).values()] == ["explore.ipynb"]


def test_programs_that_have_nothing_to_do_with_gpus_are_not_jobs():
    assert groups(plain("gcc -O2 train.c", "compiler", cpu=1.0), plain("-bash", "shell")) == set()
