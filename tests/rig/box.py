"""PID 1 of a box: stands a case's processes and GPUs up, runs one command among them, exits with its status.

Started by `rig` inside fresh PID, mount and time namespaces, so nothing here touches the host.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from ctypes import CDLL
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import case as cases
from case import Case, Process, Series

from gpuwatch import toml

STACKS = toml.loads((Path(__file__).parent / "stacks.toml").read_text())
MS_BIND, MS_REC, CLONE_NEWNS = 4096, 16384, 0x20000
TICKS = os.sysconf("SC_CLK_TCK")
libc = CDLL(None, use_errno=True)


def mount(source: str | Path, target: str | Path, kind: str = "", flags: int = MS_BIND) -> None:
    if libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), flags, None):
        raise OSError(f"cannot mount {source} on {target}")


def write(path: Path, text: str = "") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def overlay(target: str, text: str) -> int:
    """Shows `text` at `target`, and returns a descriptor to rewrite it through."""
    source = write(Path("/srv/.overlay") / target.lstrip("/"), text)
    mount(source, target)
    return os.open(source, os.O_WRONLY)


def furnish(case: Case) -> None:
    """A private /srv, a /dev with NVIDIA nodes, and accounts for the case's users."""
    mount("tmpfs", "/srv", "tmpfs", 0)
    dev = Path("/srv/.dev")
    for name in ("null", "zero", "full", "urandom", "random", "tty"):
        mount(f"/dev/{name}", write(dev / name))
    for name in ("shm", "pts"):
        (dev / name).mkdir()
        mount(f"/dev/{name}", dev / name)
    os.mknod(dev / "ptmx", stat.S_IFCHR, Path("/dev/ptmx").stat().st_rdev)  # a bound one would not find its pts
    (dev / "ptmx").chmod(0o666)
    for name, target in {"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}.items():
        (dev / name).symlink_to(f"/proc/self/{target}")
    for name in ("nvidiactl", "nvidia-uvm", *(f"nvidia{i}" for i in range(len(case.gpus)))):
        write(dev / name).chmod(0o666)
    mount(dev, "/dev", flags=MS_BIND | MS_REC)
    uids = sorted({process.uid for process in case.processes if process.uid >= 1000})
    accounts = "".join(f"user{uid}:x:{uid}:{uid}::/srv/work:/bin/bash\n" for uid in uids)
    overlay("/etc/passwd", accounts + Path("/etc/passwd").read_text())
    overlay("/proc/1/cmdline", "/sbin/init\0")
    Path("/proc/1/comm").write_text("systemd")
    fields = Path("/proc/1/stat").read_text().split()
    fields[2], fields[21] = "S", "1"  # asleep, and older than its children
    overlay("/proc/1/stat", " ".join(fields) + "\n")
    Path("/proc/sys/kernel/ns_last_pid").write_text("4000")
    Path("/srv/work").mkdir()


def stack_named(name: str) -> dict[str, Any]:
    stack = STACKS["stack"][name]
    return stack_named(stack["like"]) | stack if "like" in stack else stack


def costume(process: Process, case: Case, actor: Path) -> tuple[Path, str]:
    """Creates the files of the process's stack. Returns its executable and the actor's orders."""
    stack, role = stack_named(process.stack), STACKS["role"].get(process.role, {})
    major, minor = case.cuda // 1000 + stack.get("cuda_ahead", 0), case.cuda % 1000 // 10
    minor = 0 if stack.get("cuda_ahead") else minor
    prefix = Path("/srv/envs") / f"env{list(STACKS['stack']).index(process.stack)}"
    python = stack.get("python")
    site = prefix / f"lib/python{python}/site-packages"
    facts = {"cuda": f"{major}.{minor}", "major": major, "cu": f"cu{major}{minor}", "driver": case.driver}

    def fill(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: str(facts[match[1]]), text)

    def place(name: str, text: str = "") -> Path:
        path = Path("/srv/sys") / fill(name)[1:] if name.startswith("/") else site / fill(name)
        return path if path.exists() else write(path, fill(text))

    for name, text in stack.get("files", {}).items():
        place(name, text)
    on_gpu = any(use.type != "G" for use in process.gpus)
    uses_driver = on_gpu or stack.get("driver")
    is_torch = process.stack.startswith("torch")
    maps = stack.get("maps", []) + ["/usr/lib/x86_64-linux-gnu/libcuda.so.{driver}"] * bool(uses_driver)
    threads = ["cuda00001400006"] * bool(uses_driver) + ["cuda-EvtHandlr"] * on_gpu
    threads += stack.get("threads", []) + role.get("torch_threads", []) * is_torch
    nodes = ["nvidiactl", "nvidia-uvm"] * bool(uses_driver) + [f"nvidia{use.index}" for use in process.gpus]
    files = [write(Path("/srv/work") / name.removeprefix("/srv/work").lstrip("/")) for name in process.open_files]
    for file in files:
        file.chmod(0o666)
    program = Path(process.argv[0].split()[0].lstrip("-").rstrip(":")).name
    is_torchrun = any(Path(word).name == "torchrun" for word in process.argv[:2])
    comm = "pt_elastic" if is_torchrun else role.get("torch_comm") if is_torch else None
    orders = [f"map {place(name)}" for name in maps] + [f"open /dev/{node}" for node in nodes]
    orders += [f"open {file}" for file in files] + [f"thread {name}" for name in threads]
    orders += [f"pad {stack.get('mappings', 20)}", f"comm {comm or program}"]
    executable = prefix / "bin" / (f"python{python}" if python else program)
    if not executable.exists():
        executable.parent.mkdir(parents=True, exist_ok=True)
        os.link(actor, executable)
    return executable, "\n".join(orders) + "\n"


def spawn(case: Case, number: int, actor: Path, env: dict[str, str], report: int) -> None:
    """Forks one process and, from it, its descendants. Each writes "NUMBER PID" to `report`."""
    process = case.processes[number]
    executable, orders = costume(process, case, actor)
    ready, done = os.pipe()  # closed on exec, which is how the parent learns of it
    if os.fork():
        os.close(done)
        os.read(ready, 1)
        os.close(ready)
        return
    try:
        env = env | process.env
        parent = case.parent_of(process)
        if parent is None or process.argv[0].startswith("-") or "TORCHELASTIC_RUN_ID" in process.env:
            os.setsid()
        elif parent.argv[0].startswith("-"):
            os.setpgid(0, 0)  # an interactive shell gives each command its own group
        if process.no_devices:
            libc.unshare(CLONE_NEWNS)
            mount("tmpfs", "/dev", "tmpfs", 0)
            os.mknod("/dev/null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        twins = case.copies[process.id]
        for child in case.children.get(process.id, [])[number - twins[0] :: len(twins)]:
            spawn(case, child, actor, env, report)
        os.write(report, f"{number} {os.getpid()}\n".encode())
        script = os.memfd_create("orders")
        os.write(script, orders.encode())
        os.lseek(script, 0, 0)
        os.dup(done)  # keep the pipe open, whatever descriptor 3 was
        for descriptor, source in ((3, script), *((n, os.open("/dev/null", os.O_RDWR)) for n in range(3))):
            os.dup2(source, descriptor)
        os.set_inheritable(3, True)
        os.chdir("/srv/work")
        os.setgroups([])
        os.setgid(process.uid)
        os.setuid(process.uid)
        os.execve(executable, process.argv, env)
    except BaseException as error:
        print(f"box: cannot start {process.id}: {error!r}", file=sys.stderr)
    os._exit(1)


@dataclass
class Puppet:
    """Makes a sleeping process show the CPU time, disk reads, state, age and cgroup of its part."""

    process: Process
    pid: int
    cgroup: str

    def __post_init__(self) -> None:
        self.cpu, self.reads = Series(self.process.cpu), Series(self.process.read_mib_s)
        while os.path.lexists(f"/proc/{self.pid}/fd/3"):  # the actor closes its orders once it has carried them out
            time.sleep(0.005)
        self.head, _, rest = Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")
        self.fields = rest.split()
        self.fields[0] = self.process.state or ("R" if self.cpu.area(3600) > 1800 else "S")
        self.age = 0 if self.process.starts_s else self.process.age_s
        self.fields[19] = str(int(self.fields[19]) - int(self.age * TICKS))
        self.stat = overlay(f"/proc/{self.pid}/stat", "")
        self.io = overlay(f"/proc/{self.pid}/io", "") if self.reads.steps else None
        if self.io is not None:
            os.fchown(self.io, self.process.uid, self.process.uid)
            os.fchmod(self.io, 0o400)
        os.close(overlay(f"/proc/{self.pid}/cgroup", f"0::{self.cgroup}\n"))
        if self.process.state == "Z":
            os.close(overlay(f"/proc/{self.pid}/cmdline", ""))
        self.advance(self.process.starts_s)

    def advance(self, now: float) -> None:
        born = self.process.starts_s - self.age
        self.fields[11] = str(int((self.cpu.area(now) - self.cpu.area(born)) * TICKS))
        os.ftruncate(self.stat, os.pwrite(self.stat, f"{self.head}) {' '.join(self.fields)}\n".encode(), 0))
        if self.io is not None:
            read = int((self.reads.area(now) - self.reads.area(born)) * 2**20)
            text = f"rchar: {read}\nwchar: 0\nsyscr: {read >> 17}\nsyscw: 0\nread_bytes: {read}\n"
            os.pwrite(self.io, f"{text}write_bytes: 0\ncancelled_write_bytes: 0\n".encode(), 0)


def cgroup_of(process: Process, case: Case) -> str:
    if process.cgroup:
        return process.cgroup
    if parent := case.parent_of(process):
        return cgroup_of(parent, case)
    if process.uid < 1000:
        return f"/system.slice/{process.id}.service"
    return f"/user.slice/user-{process.uid}.slice/session-3.scope"


def publish(case: Case, pids: dict[int, int], start: float, folder: Path) -> None:
    """Writes the stand-in library's state, and which PIDs play which process."""
    contexts = [
        f"{use.index} {use.mig_slice} {pid + 900_000 * case.processes[number].foreign_pid} {use.encoder} {use.type} "
        f"{Series(use.memory_mib)} {Series(use.sm)}"
        for number, pid in pids.items()
        for use in case.processes[number].gpus
    ]
    lines = [f"{len(case.gpus)} {len(contexts)} {start} {case.driver} {case.cuda} {Series(case.driver_fault)}"]
    for gpu in case.gpus:
        missing = sum(cases.UNSUPPORTED[name] for name in set(gpu.unsupported))
        missing |= 18 * bool(gpu.mig_slices)  # MIG: no utilization, by device or by process
        missing |= 128 * gpu.garbage_samples
        idle = gpu.power_limit_w / 6 if gpu.idle_power_w is None else gpu.idle_power_w
        series = (gpu.power_w, gpu.memory_util, gpu.fault, gpu.throttle_reasons, gpu.xid, gpu.ecc_uncorrected)
        lines.append(
            f"{gpu.memory_mib} {gpu.power_limit_w:.0f} {idle:.0f} {gpu.extra_memory_mib} {missing} {gpu.mig_slices} "
            f"{' '.join(str(Series(raw)) for raw in series)} {gpu.name}"
        )
    write(folder / "state.new", "\n".join(lines + contexts) + "\n").rename(folder / "state")
    by_id: dict[str, list[int]] = {}
    for number, pid in sorted(pids.items()):
        by_id.setdefault(case.processes[number].id, []).append(pid)
    write(folder / "pids.new", json.dumps(by_id)).rename(folder / "pids.json")


class Box:
    def __init__(self, case: Case, build: Path, folder: Path) -> None:
        self.case, self.folder = case, folder
        self.actor = Path(shutil.copy(build / "actor", "/srv/.actor"))
        self.waiting = [n for n, process in enumerate(case.processes) if process.parent is None]
        self.mortal = [n for n, process in enumerate(case.processes) if process.ends_s]
        self.pids: dict[int, int] = {}
        self.puppets: dict[int, Puppet] = {}
        self.start_due(0)
        self.start = time.time()
        publish(case, self.pids, self.start, folder)

    def start_due(self, now: float) -> bool:
        due = [n for n in self.waiting if self.case.processes[n].starts_s <= now]
        for number in due:
            self.waiting.remove(number)
            with Path("/srv/.started").open("w+") as report:
                env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/srv/work", "LANG": "C.UTF-8"}
                spawn(self.case, number, self.actor, env, report.fileno())
                report.seek(0)
                started = {int(n): int(pid) for n, pid in map(str.split, report)}
            self.pids |= started
            for n, pid in started.items():
                process = self.case.processes[n]
                process.starts_s = self.case.processes[number].starts_s
                if not process.filler:
                    self.puppets[n] = Puppet(process, pid, cgroup_of(process, self.case))
        return bool(due)

    def end(self, number: int, now: float) -> None:
        pid = self.pids.pop(number)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        self.puppets.pop(number, None)
        for puppet in self.puppets.values():
            if puppet.fields[1] == str(pid):
                puppet.fields[1] = "1"
                puppet.advance(now)

    def advance(self) -> None:
        now = time.time() - self.start
        started = self.start_due(now)
        ended = [n for n in self.mortal if n in self.pids and now >= self.case.processes[n].ends_s]
        for number in ended:
            self.end(number, now)
        if started or ended:
            publish(self.case, self.pids, self.start, self.folder)
        for puppet in self.puppets.values():
            if puppet.cpu.steps or puppet.reads.steps:
                puppet.advance(now)


def main() -> int:
    path, build, folder, *command = sys.argv[1:]
    os.umask(0o022)  # every user of the box reads its files
    case = cases.load(Path(path))
    furnish(case)
    box = Box(case, Path(build), Path(folder))
    pids = json.loads(Path(folder, "pids.json").read_text())
    command = [re.sub(r"\{pid:([^}]+)\}", lambda match: str(pids[match[1]][0]), word) for word in command]
    library_path = ":".join(filter(None, [build, os.environ.get("LD_LIBRARY_PATH")]))
    child = subprocess.Popen(command, env=os.environ | {"LD_LIBRARY_PATH": library_path, "NVML_STANDIN": folder})
    signal.signal(signal.SIGTERM, lambda *_: os.kill(child.pid, signal.SIGTERM))
    signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to the command as well
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child.pid:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if not pid:
            box.advance()
            time.sleep(0.2)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
