"""The installed service under a real systemd, watching another user's job. Each test leaves it running."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from gpuwatch import __version__
from tests.deploy.container import OWNER, booted
from tests.deploy.driver import Use, set_driver_state
from tests.rig.launch import build
from tests.support.daemon import quick_config, wait_until

pytestmark = pytest.mark.systemd

CONFIG, DRIVER, GPUS = "/etc/gpuwatch/config.toml", "/srv/driver", 4
SETTINGS = quick_config() + '[rules.monitor_blind]\nfor = "2s"\n[patience]\nstartup_grace = "0s"\n'
WATCHDOG_S = 20
TOKEN = "only-root-may-read-this"
DROP_IN = f"""
[Service]
Environment=NVML_STANDIN={DRIVER}
WatchdogSec={WATCHDOG_S}
LoadCredential=access_token:/root/token
"""
SITE = f"/home/user{OWNER}/venv/lib/python3.11/site-packages"
TRAINER = f"""
import mmap, time
library = open("{SITE}/tensorflow/libtensorflow_framework.so.2")
mapping = mmap.mmap(library.fileno(), 0, prot=mmap.PROT_READ)
time.sleep(86400)
"""
# It migrates the store, which the old version then refuses, and only afterwards fails.
FAILS_AFTER_MIGRATING = """
import sqlite3, sys
if "serve" in sys.argv and "--check-config" not in sys.argv:
    store = sqlite3.connect("/var/lib/gpuwatch/gpuwatch.db")
    store.execute("PRAGMA user_version = 99")
    store.close()
    raise SystemExit("this version is broken")
"""
NEVER_STARTS = """
import sys, time
if "serve" in sys.argv and "--check-config" not in sys.argv:
    time.sleep(3600)
"""


@pytest.fixture(scope="module")
def machine(debian_root, tmp_path_factory):
    with booted(debian_root, tmp_path_factory.mktemp("machine")) as machine:
        machine.write(f"{SITE}/tensorflow/libtensorflow_framework.so.2", "stands in for TensorFlow")
        machine.write(f"{SITE}/tensorflow-2.16.1.dist-info/METADATA", "")
        machine.write(f"/home/user{OWNER}/train.py", TRAINER)
        machine.run(f"systemd-run --unit trainer --uid {OWNER} python3 /home/user{OWNER}/train.py")
        machine.trainer = int(machine.run("systemctl show --property MainPID --value trainer"))

        shutil.copy(build() / "libnvidia-ml.so.1", machine.path("/usr/lib"))
        machine.run(f"mkdir --mode 755 {DRIVER}")
        set_driver(machine)

        machine.write("/root/token", TOKEN + "\n", 0o600)
        machine.write("/etc/systemd/system/gpuwatch.service.d/override.conf", DROP_IN)
        machine.write(CONFIG, SETTINGS)
        machine.installer_output = machine.run(machine.clone("/root/first"))
        yield machine


@pytest.fixture
def alert_id(machine):
    return wait_until(lambda: machine.api.is_ready() and machine.api.firing(kind="stranded_gpus"), 120)[0]["id"]


def set_driver(machine, fault="ok"):
    uses = [Use(machine.trainer, gpu, percent=0 if gpu else 95) for gpu in range(GPUS)]
    set_driver_state(machine.path(DRIVER), GPUS, uses, fault)


def firing_ids(machine):
    return [alert["id"] for alert in machine.api.firing()]


def version(machine):
    return machine.run("gpuwatch --version").removeprefix("gpuwatch ")


def append(machine, name, text):
    with machine.path(name).open("a") as file:
        file.write(text)


def test_the_installer_ends_with_what_the_service_sees(machine):
    assert "A100" in machine.installer_output
    assert "train" in machine.installer_output


def test_it_runs_as_its_own_user_with_two_capabilities_that_only_read(machine):
    lines = machine.path(f"/proc/{machine.show('MainPID')}/status").read_text().splitlines()
    status = {name: value.split() for name, value in (line.split(":", 1) for line in lines)}
    dac_read_search, sys_ptrace = 1 << 2, 1 << 19

    assert set(status["Uid"]) == {machine.run("id -u gpuwatch")} != {"0"}
    assert int(status["CapEff"][0], 16) == int(status["CapBnd"][0], 16) == dac_read_search | sys_ptrace
    assert status["Seccomp"] == ["2"]
    allowed = set(machine.show("SystemCallFilter").split())
    assert {"openat", "ioctl"} <= allowed
    assert not allowed & {"ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "open_by_handle_at"}


def test_it_raises_an_alert_about_another_users_job(machine, alert_id):
    (alert,) = machine.api.firing()
    (job,) = machine.api.json("/api/v1/jobs")["jobs"]

    assert (alert["job"]["user"], alert["job"]["pids"], alert["gpus"]) == (f"user{OWNER}", [machine.trainer], [1, 2, 3])
    # These come from the job's memory map and from its owner's private home, so they take both capabilities.
    assert alert["cause"]["code"] == "framework_grabs_all_gpus"
    assert (job["framework"]["version"], job["missing"]) == ("2.16.1", [])
    assert f"firing stranded_gpus (user{OWNER}, job {job['id']})" in machine.log("--priority warning..warning")
    wait_until(lambda: machine.show("StatusText") == "4 GPUs, 1 job, 1 alert firing")


def test_the_jobs_owner_can_silence_it_through_the_socket(machine, alert_id):
    as_owner = f"HOME=/home/user{OWNER} gpuwatch silence"
    printed = machine.run(f"{as_owner} add --user user{OWNER} --comment profiling", OWNER)

    assert "it matches 1 alert now" in printed
    machine.run(f"{as_owner} remove {printed.split()[-1]}", OWNER)


def test_a_systemd_credential_is_picked_up(machine):
    def status_code(token):
        return machine.run(f"""
            exec 3<>/dev/tcp/127.0.0.1/21400
            printf 'DELETE /api/v1/silences/none HTTP/1.0\\r\\nAuthorization: Bearer {token}\\r\\n\\r\\n' >&3
            head -1 <&3
        """).split()[1]

    assert (status_code("wrong"), status_code(TOKEN)) == ("401", "404")


def test_a_reload_takes_good_settings_and_refuses_bad_ones(machine):
    pid = machine.show("MainPID")

    def reload(text):
        machine.write(CONFIG, text)
        return machine.attempt("systemctl reload gpuwatch").returncode

    assert reload(SETTINGS.replace('interval = "1s"', 'interval = "2s"')) == 0
    wait_until(lambda: "gpuwatch_sample_interval_seconds 2.0" in machine.api.metrics())

    assert reload('interval = "soon"\n') != 0
    wait_until(lambda: "gpuwatch_config_last_reload_successful 0.0" in machine.api.metrics())
    assert "gpuwatch_sample_interval_seconds 2.0" in machine.api.metrics()
    assert f"{CONFIG}: interval: 'soon' is not a duration" in machine.log("--priority err")

    reload(SETTINGS)
    wait_until(lambda: "gpuwatch_config_last_reload_successful 1.0" in machine.api.metrics())
    assert machine.show("MainPID") == pid


def test_the_watchdog_replaces_a_frozen_daemon_and_its_alert_goes_on(machine, alert_id):
    pid = machine.show("MainPID")

    machine.run(f"kill -STOP {pid}")
    wait_until(lambda: machine.show("MainPID") not in (pid, "0") and machine.show("ActiveState") == "active", 120)

    assert "Watchdog timeout" in machine.log()
    assert firing_ids(machine) == [alert_id]


def test_a_hung_driver_is_an_alert_and_delays_no_stop(machine, alert_id):
    pid = machine.show("MainPID")
    set_driver(machine, "hang")
    try:
        (alert,) = wait_until(lambda: machine.api.firing(kind="monitor_blind"), 120)
        time.sleep(WATCHDOG_S + 5)
        assert (alert["cause"]["code"], machine.show("MainPID")) == ("driver_hung", pid)

        wait_until(lambda: machine.attempt(f"pgrep --parent {pid} --runstates S").returncode == 0)  # stuck in NVML
        began = time.monotonic()
        machine.run("systemctl stop gpuwatch")
        assert time.monotonic() - began < 5
        assert (machine.show("Result"), machine.show("ExecMainStatus")) == ("success", "0")
        assert machine.attempt("pgrep --uid gpuwatch").returncode == 1  # so nothing holds the driver
    finally:
        set_driver(machine)
        machine.run("systemctl start gpuwatch")
    wait_until(lambda: firing_ids(machine) == [alert_id], 120)


def test_an_upgrade_keeps_config_and_state(machine, alert_id):
    installer = machine.clone("/root/newer")
    machine.run(f"sed -i 's/{__version__}/99.0/' /root/newer/gpuwatch/__init__.py")
    append(machine, "/etc/systemd/system/gpuwatch.service", "# an edit by hand\n")
    machine.run("gpuwatch silence add --kind gpu_fault --comment 'from before the upgrade'")

    printed = machine.run(installer)

    assert version(machine) == "99.0"
    assert "gpuwatch 99.0 serves" in machine.log(f"--grep serves _PID={machine.show('MainPID')}")
    assert firing_ids(machine) == [alert_id]
    assert "from before the upgrade" in machine.run("gpuwatch silence list --json")
    assert machine.path(CONFIG).read_text() == SETTINGS
    assert "gpuwatch.service.edited" in printed
    assert machine.path("/etc/systemd/system/gpuwatch.service.edited").read_text().endswith("# an edit by hand\n")


@pytest.mark.parametrize(
    ("file", "text", "reason", "restarts"),
    [
        ("pyproject.toml", "[broken", "pip could not install gpuwatch", False),
        ("gpuwatch/config/loading.py", "MAX_FILE_BYTES = 1", "the new version refuses the config", False),
        ("gpuwatch/__init__.py", FAILS_AFTER_MIGRATING, "this version is broken", True),
        ("gpuwatch/sampling/live.py", "del LiveBox.sample", "a look at the box failed", True),
    ],
    ids=["build", "config", "start", "sampling"],
)
def test_a_failed_upgrade_leaves_the_old_version_running(machine, alert_id, file, text, reason, restarts):
    def installed():
        return machine.run("readlink /opt/gpuwatch/current; ls -d /opt/gpuwatch/releases/* /var/lib/gpuwatch*")

    before, old_version, pid = installed(), version(machine), machine.show("MainPID")
    installer = machine.clone("/root/broken")
    append(machine, f"/root/broken/{file}", text)

    result = machine.attempt(installer)

    assert result.returncode == 1
    assert reason in result.stdout
    assert result.stdout.endswith(f"the upgrade failed, and gpuwatch {old_version} runs as before\n")
    assert (installed(), machine.show("MainPID") != pid) == (before, restarts)
    assert firing_ids(machine) == [alert_id]


def test_ctrl_c_during_an_upgrade_brings_the_old_version_back(machine, alert_id):
    command = machine.command(machine.clone("/root/slow"))
    append(machine, "/root/slow/gpuwatch/__init__.py", NEVER_STARTS)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    installer = subprocess.Popen(command, env=machine.environment, start_new_session=True, **streams)
    wait_until(lambda: machine.show("ActiveState") == "activating", 600)

    os.killpg(installer.pid, signal.SIGINT)

    assert installer.communicate(timeout=300)[0].endswith("runs as before\n")
    assert firing_ids(machine) == [alert_id]
