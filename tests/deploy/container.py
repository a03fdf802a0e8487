"""A Debian machine with systemd as PID 1 and no network, booted by systemd-nspawn."""

import os
import platform
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuwatch import toml
from tests.deploy.namespaces import Guest, SocketApi, children, remove_cgroup
from tests.support.daemon import need, wait_until

REPOSITORY = Path(__file__).parents[2]
OWNER = 1000  # an ordinary user
PACKAGES = "systemd,systemd-sysv,dbus,python3,python3-venv,procps"

# Every mount is in a namespace that ends with the container. The arguments are a root, a folder and cgroups.
BOOT = """
mount -t tmpfs tmpfs /run
mkdir "$2"/{changes,work,merged}
mount -t overlay overlay -o "lowerdir=$1,upperdir=$2/changes,workdir=$2/work" "$2/merged"
for cgroup in "${@:3}"; do echo $$ >"$cgroup/cgroup.procs"; done
exec systemd-nspawn --quiet --boot --directory "$2/merged" --machine gpu-box --private-network \
    --register=no --keep-unit --link-journal=no --resolv-conf=off --console=pipe
"""


def output(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    return result.stdout.strip()


def build_root(root):
    """This machine's Debian release, from the mirror that its apt uses."""
    release = platform.freedesktop_os_release()
    need(release["ID"] == "debian", "Debian, to build a container of the same release")
    codename = release["VERSION_CODENAME"]
    mirrors = output("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Codename: {codename}", "Origin: Debian")
    need(mirrors, "apt's package lists; run apt-get update")
    debootstrap = ["debootstrap", "--variant=minbase", f"--include={PACKAGES}", codename, root, mirrors.split()[0]]
    output("unshare", "--mount", *debootstrap)  # if it is cut short, it leaves no /proc mounted


def fetch_wheels(root):
    """What the installer's pip will ask for, from the index that this machine's pip uses."""
    project = toml.loads((REPOSITORY / "pyproject.toml").read_text())
    version = output("chroot", root, "/usr/bin/python3", "-c", "import platform; print(platform.python_version())")
    download = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", f"--python-version={version}"]
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    output(*download, "--dest", root / "srv/wheels", *wanted)


class Machine(Guest):
    def __init__(self, init):
        super().__init__(init, {"HOME": "/root", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/srv/wheels"})
        self.api = SocketApi(self.path("/run/gpuwatch/gpuwatch.sock"))

    def clone(self, folder):
        """What a clone would hold if everything were committed, where only root can read it."""
        names = output("git", "-C", REPOSITORY, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        for name in names.split("\0"):
            if (REPOSITORY / name).is_file():
                self.path(f"{folder}/{name}").parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(REPOSITORY / name, self.path(f"{folder}/{name}"))
        return f"{folder}/deploy/install.sh"

    def show(self, name):
        return self.run(f"systemctl show --property {name} --value gpuwatch")

    def log(self, options=""):
        return self.run(f"journalctl --sync; journalctl --unit gpuwatch --output cat --quiet {options}")


@contextmanager
def booted(root, folder):
    """Changes go to `folder`, so `root` can be booted again."""
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder)
        cgroups = [parent / f"gpuwatch-test-{os.getpid()}-{folder.name}" for parent in _own_cgroups()]
        for cgroup in cgroups:
            cgroup.mkdir()
            cleanup.callback(remove_cgroup, cgroup)
        log = cleanup.enter_context((folder / "log").open("w"))
        command = ["setpriv", "--pdeathsig", "TERM", "unshare", "--mount", "bash", "-euc", BOOT, "boot", root, folder]
        nspawn = cleanup.enter_context(
            subprocess.Popen([*command, *cgroups], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        )
        cleanup.callback(_power_off, nspawn)
        init = wait_until(lambda: nspawn.poll() is not None or _systemd_under(nspawn.pid), 120)
        assert nspawn.poll() is None, (folder / "log").read_text()
        machine = Machine(init)
        wait_until(lambda: machine.attempt("systemctl is-system-running").stdout in ("running\n", "degraded\n"), 120)
        machine.run(f"useradd --create-home --uid {OWNER} user{OWNER}; chmod 700 /home/user{OWNER}")
        yield machine


def _own_cgroups():
    """Where this process is in each hierarchy that systemd needs: cgroup v2 alone, or beside v1's named one."""
    top = Path("/sys/fs/cgroup")
    mounts = {"": top} if (top / "cgroup.procs").exists() else {"": top / "unified", "name=systemd": top / "systemd"}
    places = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [mount / places[name].lstrip("/") for name, mount in mounts.items() if mount.exists()]


def _systemd_under(pid):
    try:
        return next((child for child in children(pid) if Path(f"/proc/{child}/comm").read_text() == "systemd\n"), None)
    except OSError:
        return None  # one of the steps before it has just ended


def _power_off(nspawn):
    if init := _systemd_under(nspawn.pid):
        os.kill(init, signal.SIGKILL)
    else:
        nspawn.kill()
