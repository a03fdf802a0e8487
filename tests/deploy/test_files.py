"""The installer, the unit and the sample config, as far as they can be checked without booting anything."""

import os
import re
import subprocess
from functools import reduce
from pathlib import Path

import pytest

from gpuwatch import toml
from gpuwatch.config.loading import keys, load_settings
from gpuwatch.config.settings import Settings
from tests.support.daemon import GPUWATCH, need_program

DEPLOY = Path(__file__).parents[2] / "deploy"
INSTALLER, UNIT, SAMPLE = DEPLOY / "install.sh", DEPLOY / "gpuwatch.service", DEPLOY / "config.toml"


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def uncommented(*, with_examples):
    lines = [line for line in SAMPLE.read_text().splitlines() if with_examples or not line.endswith("# example")]
    return "\n".join(re.sub(r"^#(?=\S)", "", line) for line in lines)


def lookup(tree, key):
    return reduce(lambda table, name: table.get(name) if table else None, key, tree)


def loaded(text, folder):
    (folder / "config.toml").write_text(text)
    return load_settings(folder / "config.toml", environment={})


def test_the_sample_config_changes_nothing_as_it_is():
    assert load_settings(SAMPLE, environment={}) == Settings()


def test_the_sample_config_shows_the_true_defaults(tmp_path):
    shown = loaded(uncommented(with_examples=False), tmp_path).model_dump(by_alias=True)
    true = Settings().model_dump(by_alias=True)
    assert {key: lookup(shown, key) for key, _ in keys()} == {key: lookup(true, key) for key, _ in keys()}


def test_the_sample_configs_examples_are_valid(tmp_path):
    assert loaded(uncommented(with_examples=True), tmp_path).ignore[0].user == ("ci-*",)


def test_the_sample_config_has_every_key_and_hides_no_default_behind_an_example():
    everything, defaults = (toml.loads(uncommented(with_examples=flag)) for flag in (True, False))
    assert [key for key, _ in keys() if lookup(everything, key) is None] == []
    assert [key for key, field in keys() if field.default not in (None, (), {}) and lookup(defaults, key) is None] == []


def test_the_shell_scripts_pass_shellcheck():
    result = run(need_program("shellcheck"), INSTALLER, Path(__file__).with_name("slurm_node.sh"))
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--unistall"], "--unistall is not an option"),
        (["--python"], "--python needs a path"),
        (["--purge"], "--purge goes with --uninstall"),
    ],
)
def test_the_installer_refuses_bad_usage(arguments, complaint):
    # Never as root: if the check broke, this would install the service on the machine that runs the tests.
    as_nobody = ["setpriv", "--reuid", "65534"] if os.geteuid() == 0 else []
    result = run(*as_nobody, "bash", "-c", INSTALLER.read_text(), INSTALLER, *arguments)
    assert (result.returncode, result.stderr) == (2, f"install.sh: {complaint}; see --help\n")


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    # The program must exist, so this stands in for the installed one.
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/gpuwatch/current/bin/gpuwatch", GPUWATCH))
    result = run(need_program("systemd-analyze"), "verify", "--recursive-errors=no", unit)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_units_exposure_is_at_most_three():
    result = run(need_program("systemd-analyze"), "security", "--offline=true", UNIT)
    assert float(re.search(r"Overall exposure level .*: ([0-9.]+)", result.stdout)[1]) <= 3.0, result.stdout


def test_the_unit_has_no_option_that_hides_gpus_or_jobs():
    # The stand-in driver opens no device, so booting the unit would not show this.
    blinding = {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock", "PrivateUsers", "PrivatePIDs"}
    assert not blinding & set(re.findall(r"^(\w+)=", UNIT.read_text(), re.MULTILINE))
