"""What is read about a process: secrets are masked, and a job cannot steer gpuwatch to other files."""

import os

import pytest

from gpuwatch.sampling.containers import docker_name, pod_names
from gpuwatch.sampling.job_files import MAX_BYTES, FilesUnder
from gpuwatch.sampling.masking import keep_variables, mask_argv
from gpuwatch.sampling.snapshot import Placement

SECRET = "s3cr3tS3cr3tS3cr3tS3cr3t"
ID, POD = "4f" * 32, "0b1c2d3e-1111-4222-8333-444455556666"


@pytest.mark.parametrize(
    "argv",
    [
        ["--hf_token", SECRET],
        [f"--api-key={SECRET} more"],
        [f"logger.wandb.key={SECRET}"],
        ["-c", f"export AWS_SECRET_ACCESS_KEY={SECRET}; python train.py"],
        ["-c", f"python train.py --password '{SECRET} two'"],
        [f'{{"token": "{SECRET}"}}'],
        [f"postgres://me:{SECRET}@db/runs"],
        [f"https://store.example/data?sig={SECRET}"],
        ["-H", f"Authorization: Bearer {SECRET}"],
        [f"hf_{SECRET}"],
        ["wandb", "login", SECRET],
    ],
)
def test_secrets_are_masked(argv):
    assert SECRET not in " ".join(mask_argv(["python", *argv]))


def test_what_only_sounds_secret_is_kept():
    argv = ("python", "train.py", "--max_tokens", "512", "--tokenizer", "gpt2", "--pad_token", "<pad>", "--monkey=1")
    assert mask_argv(argv) == argv


def test_only_allow_listed_variables_are_kept():
    assert keep_variables({"WANDB_API_KEY": SECRET, "HOME": "/home/x", "RANK": "3"}) == {"RANK": "3"}


def test_links_pipes_and_ways_up_are_not_followed(tmp_path):
    (tmp_path / "root/real").mkdir(parents=True)
    (tmp_path / "outside").write_text(SECRET)
    (tmp_path / "root/real/plain").write_text("x" * 2 * MAX_BYTES)
    (tmp_path / "root/real/link").symlink_to(tmp_path / "outside")
    (tmp_path / "root/folder").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "root/real/pipe")
    files = FilesUnder(str(tmp_path / "root"))
    assert [files.read(path) for path in ("/real/link", "/folder/outside", "/../outside", "/real/pipe")] == [""] * 4
    assert (len(files.read("/real/plain")), files.names("/folder")) == (MAX_BYTES, None)


def test_containers_and_pods_are_named_without_an_api(tmp_path):
    (tmp_path / f"var/log/pods/research_fit-7d9c_{POD}").mkdir(parents=True)
    (tmp_path / f"var/lib/docker/containers/{ID}").mkdir(parents=True)
    (tmp_path / f"var/lib/docker/containers/{ID}/config.v2.json").write_text(
        f'{{"Env":["K={SECRET}"],"Name":"/trainer"}}'
    )
    host = FilesUnder(str(tmp_path))
    assert docker_name(Placement(container_id=ID), host) == "trainer"
    assert pod_names(Placement(pod_uid=POD, container_id=ID), "other", host, host) == ("fit-7d9c", "research")


def test_a_pod_falls_back_on_its_own_host_name_and_namespace_file(tmp_path):
    (folder := tmp_path / "run/secrets/kubernetes.io/serviceaccount/..2026_01_01").mkdir(parents=True)
    (folder / "namespace").write_text("research")
    files = FilesUnder(str(tmp_path))
    assert pod_names(Placement(pod_uid=POD), "fit-7d9c", files, files) == ("fit-7d9c", "research")
