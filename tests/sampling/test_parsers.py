"""Every parser of outside text: it reads what is right, and nothing makes it raise."""

import contextlib
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwatch.config.loading import load_settings
from gpuwatch.config.settings import Programs
from gpuwatch.config.values import parse_address, parse_duration
from gpuwatch.errors import UserError
from gpuwatch.jobs.devices import MAX_INDEX, parse_ids, visible_gpus
from gpuwatch.jobs.programs import Catalog
from gpuwatch.jobs.purpose import cpu_choice, purpose_by_name, training_arguments
from gpuwatch.sampling.cgroups import parse_cgroup
from gpuwatch.sampling.frameworks import find_frameworks
from gpuwatch.sampling.masking import mask_argv
from gpuwatch.sampling.procfs import parse_stat
from gpuwatch.sampling.snapshot import Gpu, Placement, Process
from gpuwatch.text import printable

ID, POD = "4f" * 32, "0b1c2d3e-1111-4222-8333-444455556666"
GPUS = [Gpu(f"GPU-{index}a", index, "A100") for index in range(4)]
CATALOG = Catalog(Programs())


def made_of(*pieces):
    """Text that is mostly the format's own words, which plain random text would never hit."""
    any_character = st.characters(exclude_categories=())
    return st.lists(st.sampled_from(pieces) | st.text(any_character, max_size=3), max_size=12).map("".join)


class Always:
    """Every file has this text, and every folder these entries."""

    def __init__(self, text):
        self.read, self.names = lambda path: text, lambda path: text.split("\n")


@given(st.binary(max_size=15), st.integers(0, 2**22))
def test_stat_survives_any_process_name(name, parent):
    rest = f"R {parent} 1 1 0 -1 4194304 0 0 0 0 700 50 0 0 20 0 1 0 12300 4096 " + "0 " * 29
    stat = parse_stat(b"42 (" + name + b") " + rest.encode())
    assert (stat.comm, stat.state, stat.parent, stat.virtual_bytes) == (name, "R", parent, 4096)
    assert stat.name == printable(stat.name)


@given(made_of("1 (a) ", ") ", "S ", "0 ", "0 " * 30, "-1 ", "9" * 400))
def test_stat_of_rubbish_is_nothing_or_a_stat(text):
    stat = parse_stat(text.encode(errors="surrogatepass"))
    assert stat is None or len(stat.state) == 1


@pytest.mark.parametrize(
    ("text", "placement"),
    [
        ("4:cpuset:/\n3:devices:/slurm_n1/uid_1000/job_77/step_0/task_1", Placement(slurm_job="77")),
        ("0::/system.slice/n1_slurmstepd.scope/job_77/step_batch/user/task_0", Placement(slurm_job="77")),
        ("0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0", Placement(slurm_job="sEKNKTV3WPV500")),
        (f"0::/../docker-{ID}.scope", Placement(container_id=ID)),
        (f"0::/machine.slice/libpod-{ID}.scope/container", Placement(container_id=ID)),
        (f"0::/kubepods/burstable/pod{POD}/{ID}", Placement(pod_uid=POD, container_id=ID)),
        (
            f"0::/kubepods.slice/kubepods-pod{POD.replace('-', '_')}.slice/crio-conmon-{ID}.scope",
            Placement(pod_uid=POD),
        ),
        ("0::/system.slice/ollama.service", Placement(service="ollama")),
        ("0::/user.slice/user-1000.slice/user@1000.service/app.slice/job_7", Placement()),
    ],
)
def test_cgroups(text, placement):
    assert parse_cgroup(text + "\n") == placement


@given(made_of("0::", "/slurm", "/job_", "7", "/kubepods", "/pod", POD, ID, "/system.slice/", ".service", "\n"))
def test_what_a_cgroup_yields_is_printable(text):
    placement = parse_cgroup(text)
    found = [placement.slurm_job, placement.pod_uid, placement.container_id, placement.service]
    assert all(value is None or value == printable(value) for value in found)


@given(made_of("0", "1", "9" * 5000, ",", "-", " ", "GPU-", "MIG-", "1a", "/"))
def test_device_lists_yield_only_real_gpus_once_each(text):
    chosen = visible_gpus(text, GPUS)
    assert len(set(chosen)) == len(chosen) and set(chosen) <= set(GPUS)
    assert all(0 <= number <= MAX_INDEX for number in parse_ids(text))


@given(
    made_of("__version__ = '", "cuda = '", "_version = '", "2.5.1", "+cpu", "'\n", "root:x:0", "jaxlib-", ".dist-info")
)
def test_only_a_version_leaves_a_jobs_files(text):
    mapped = ["/s/torch/lib/libtorch.so", "/s/jaxlib/_jax.so", "/s/tensorflow/libtensorflow_framework.so.2"]
    for framework in find_frameworks(mapped, Always(text)):
        assert set(f"{framework.version or ''}{framework.cuda or ''}") <= set(string.ascii_lowercase + "0123456789.+")
        assert framework.version is None or framework.version[0].isdigit()


@given(made_of("1", "30", ".", "h", "m", " ", "-", ":", "[", "]", "e9", "9" * 400))
def test_durations_and_addresses_are_in_range_or_refused(text):
    with contextlib.suppress(ValueError):
        assert 0 <= parse_duration(text) <= 3650 * 86400
    with contextlib.suppress(ValueError):
        assert 0 <= parse_address(text).port <= 65535


@given(st.integers(0, 999), st.integers(0, 99), st.integers(0, 99))
def test_durations_add_up(hours, minutes, seconds):
    assert parse_duration(f"{hours}h{minutes}m {seconds}s") == 3600 * hours + 60 * minutes + seconds


@given(st.lists(made_of("python", "-m", "-c", "-W", "train", ".py", "/", "--", "=", "cpu", " ", "-1"), max_size=6))
def test_any_command_line_is_printable_and_can_be_weighed(words):
    argv = mask_argv(words)
    assert all(word == printable(word) for word in argv)
    command = CATALOG.identify(Process(2, 0, 1, "comm", argv=argv)).command
    assert purpose_by_name(command) in (None, "training", "serving", "other")
    assert all(isinstance(text, str) for text in [*training_arguments(command), cpu_choice(command, {}) or ""])


@given(
    made_of(
        "[rules", ".stranded_gpus", "[[ignore]]", "]", "\n", "for", "kind", "slack", " = ", '"2m"', "[1]", "{}", "1"
    )
)
def test_any_config_file_loads_or_is_refused_in_words(tmp_path, text):
    (tmp_path / "c.toml").write_bytes(text.encode(errors="surrogatepass"))
    try:
        assert load_settings(tmp_path / "c.toml", environment={}).interval > 0
    except UserError as error:
        assert "c.toml: " in str(error)
