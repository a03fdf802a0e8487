"""The installer on a machine that has never had gpuwatch, nor an NVIDIA driver."""

import pytest

from tests.deploy.container import OWNER, booted

pytestmark = pytest.mark.systemd

CONFIG = "/etc/gpuwatch/config.toml"
OLD_PYTHON = """#!/bin/sh
exec /usr/bin/python3 -c "import sys; sys.version_info = (3, 9, 18); exec(sys.argv[-1])" "$@"
"""


@pytest.fixture
def machine(debian_root, tmp_path_factory):
    with booted(debian_root, tmp_path_factory.mktemp("machine")) as machine:
        yield machine


@pytest.fixture
def installer(machine):
    return machine.clone("/root/clone")


def traces(machine):
    """Whatever is named after gpuwatch, outside the clone and the folder that a boot empties."""
    files = machine.run(r"find / -xdev -path /root/clone -prune -o -name '*gpuwatch*' -prune -print")
    accounts = machine.attempt("grep -l gpuwatch /etc/passwd /etc/group").stdout
    return sorted(files.split() + accounts.split())


def test_install_uninstall_and_purge(machine, installer):
    clone_before = machine.run("find /root/clone -printf '%p %T@\n'")

    printed = machine.run(f"umask 077; {installer}")

    assert machine.run("systemctl is-active gpuwatch; systemctl is-enabled gpuwatch").split() == ["active", "enabled"]
    assert machine.show("StatusText").startswith("cannot see the GPUs")
    assert machine.api.json("/api/v1/gpus")["host"]["driver"]["detail"] in " ".join(printed.split())
    machine.run("systemd-analyze security --threshold=30 gpuwatch.service")
    assert machine.run("systemd-analyze verify --recursive-errors=no gpuwatch.service") == ""
    assert machine.run(f"stat -c '%U:%G %a' {CONFIG} /var/lib/gpuwatch").split("\n") == [
        "root:gpuwatch 640",
        "gpuwatch:gpuwatch 700",
    ]
    assert machine.run("HOME=~user1000 gpuwatch silence list", OWNER) == "No silences."
    assert machine.run("find /root/clone -printf '%p %T@\n'") == clone_before

    machine.run(f"{installer} --uninstall")

    assert traces(machine) == ["/etc/gpuwatch", "/etc/group", "/etc/passwd", "/var/lib/gpuwatch"]
    assert machine.path("/var/lib/gpuwatch/gpuwatch.db").stat().st_size
    assert machine.attempt("pgrep --uid gpuwatch").returncode == 1
    assert machine.show("LoadState") == "not-found"
    assert not machine.path("/run/gpuwatch").exists()

    machine.run(f"{installer} --uninstall --purge")

    assert traces(machine) == []


def test_a_first_install_that_cannot_start_says_why_and_keeps_the_config(machine, installer):
    machine.write(CONFIG, 'intreval = "2s"\n')

    result = machine.attempt(installer)

    assert result.returncode == 1
    assert f"{CONFIG}: intreval: is not a setting; did you mean interval?" in result.stdout
    assert result.stdout.endswith("gpuwatch is not installed\n")
    assert machine.path(CONFIG).read_text() == 'intreval = "2s"\n'
    assert traces(machine) == ["/etc/gpuwatch", "/etc/group", "/etc/passwd", "/var/lib/gpuwatch"]


def test_what_is_in_the_way_is_named_before_anything_is_changed(machine, installer):
    def refusal(script, uid=0):
        result = machine.attempt(script, uid)
        assert result.returncode == 1, result.stdout
        return result.stdout

    machine.run(f"cp {installer} /srv/install.sh")
    assert "needs root" in refusal("/srv/install.sh", OWNER)
    assert "is not a clone of gpuwatch" in refusal("/srv/install.sh")
    assert "another install.sh is running" in refusal(f"flock /run/gpuwatch-install.lock {installer}")

    machine.run("cp /usr/bin/python3 /root/python; install --owner user1000 /usr/bin/python3 /srv/python")
    assert "/root/python is not a Python that users other than root" in refusal(f"{installer} --python /root/python")
    assert "/srv/python does not belong to root" in refusal(f"{installer} --python /srv/python")
    assert "python4 is not a program" in refusal(f"{installer} --python python4")

    machine.write("/srv/python3.9", OLD_PYTHON, 0o755)
    assert "/srv/python3.9 is Python 3.9" in refusal(f"{installer} --python=/srv/python3.9")

    machine.run("rm -r /usr/lib/python3.*/ensurepip")  # as on a Debian without python3-venv
    complaint = refusal(installer)
    assert "lacks the module ensurepip" in complaint
    assert "apt-get install python3-venv" in complaint
    assert traces(machine) == []

    machine.write("/usr/local/bin/gpuwatch", "another program")
    assert "/usr/local/bin/gpuwatch was not put there by this installer" in refusal(installer)
    machine.run(f"{installer} --uninstall")
    assert machine.path("/usr/local/bin/gpuwatch").read_text() == "another program"
