import shlex

import pytest

from gpuwatch.jobs.command import parse_command
from gpuwatch.jobs.devices import Request, allotted_gpus, parse_ids, slurm_request, visible_gpus
from gpuwatch.jobs.purpose import cpu_choice, purpose_by_name
from gpuwatch.sampling.snapshot import Gpu

GPUS = [Gpu(f"GPU-{letter * 8}", index, "A100", minor=3 - index) for index, letter in enumerate("abcd")]


def command(text):
    return parse_command(shlex.split(text))


@pytest.mark.parametrize(
    ("text", "program"),
    [
        ("/env/bin/python3.11 -u -W ignore tools/train.py --x", "train.py"),
        ("python -um lab.fit", "lab.fit"),
        ("python -mlab.fit", "lab.fit"),
        ("python -c 'import train'", "python"),
        ("python /site/compile_worker/__main__.py", "compile_worker"),
        ("'ray::Learner.step() extra'", "ray::Learner.step()"),
        ("-bash", "bash"),
    ],
)
def test_the_program_is_what_the_interpreter_runs(text, program):
    assert command(text).program == program


@pytest.mark.parametrize(
    ("text", "purpose"),
    [
        ("python train_embeddings.py", "training"),
        ("python train_eval.py --do_eval", "training"),
        ("python finetune/lora.py", "training"),
        ("yolo detect train data=coco.yaml", "training"),
        ("python main.py --mode=train_and_eval", "training"),
        ("python demo.py --train", "training"),
        ("python run_glue.py --do_train --do_eval", "training"),
        ("python prepare_train_data.py", "other"),
        ("python preprocess.py --train data/train.txt", "other"),
        ("python train_tokenizer.py", "other"),
        ("python train_net.py --eval-only", "other"),
        ("python train.py --mode eval", "other"),
        ("python train.py --job_name=ps", "other"),
        ("python run_glue.py --do_predict", "other"),
        ("python run.py --is_training 0", "other"),
        ("python embed_server.py", "serving"),
        ("python ComfyUI/main.py", "serving"),
        ("python test.py --epochs 5", None),
        ("python constraints.py", None),
    ],
)
def test_purpose(text, purpose):
    assert purpose_by_name(command(text)) == purpose


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            "--device cpu",
            "--device=CPU",
            "-d cpu",
            "trainer.accelerator=cpu",
            "MODEL.DEVICE cpu",
            "--no-cuda",
            "--cpu",
        ),
        *("--use_cpu True", "--gpu -1", "--gpu_ids -1", "--use_gpu False", "--num_gpus 0"),
    ],
)
def test_ways_to_ask_for_the_cpu(arguments):
    assert cpu_choice(command(f"python train.py {arguments}"), {})


@pytest.mark.parametrize(
    "arguments",
    [
        "--gpus 0",
        "--gpu 0",
        "--devices -1",
        "--cpu 8",
        "--no_cuda False",
        "--offload_optimizer_device cpu",
        "--seed -1",
    ],
)
def test_options_that_only_look_like_asking_for_the_cpu(arguments):
    assert cpu_choice(command(f"python train.py {arguments}"), {}) is None


@pytest.mark.parametrize(
    ("device_list", "indexes"),
    [
        (None, [0, 1, 2, 3]),
        ("", []),
        ("-1", []),
        ("2,1", [2, 1]),
        ("0,2,-1,1", [0, 2]),
        ("4", []),
        ("0,0", []),
        ("1abc", [1]),
        ("GPU-cc", [2]),
        ("GPU-", []),
        ("cuda:0", []),
    ],
)
def test_device_lists_are_read_as_cuda_reads_them(device_list, indexes):
    assert [gpu.index for gpu in visible_gpus(device_list, GPUS)] == indexes


def test_slurm_ids_may_be_ranges():
    assert parse_ids("0, 2,4-6,x") == {0, 2, 4, 5, 6}


def test_a_step_on_another_node_ignores_the_batch_scripts_list():
    env = {"SLURM_JOB_GPUS": "0,1", "SLURM_STEP_GPUS": "2,3", "SLURM_STEP_ID": "0", "SLURM_NNODES": "2"}
    assert slurm_request([env]).ids == {2, 3}


@pytest.mark.parametrize(("used", "allotted"), [([], [0, 1]), ([1], [0, 1]), ([3], [2, 3]), ([0, 3], [])])
def test_an_allotment_is_checked_against_where_the_job_really_is(used, allotted):
    found = allotted_gpus(Request(ids=frozenset({0, 1})), GPUS, [GPUS[index].uuid for index in used])
    assert [gpu.index for gpu in found] == allotted
