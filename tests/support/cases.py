"""Plays a case from tests/cases in simulated time, with the faults that the rig's driver would show."""

import re
from dataclasses import replace
from pathlib import Path

from gpuwatch import toml
from gpuwatch.sampling import simulated
from gpuwatch.sampling.cgroups import parse_cgroup
from gpuwatch.sampling.frameworks import cuda_libraries, find_frameworks
from gpuwatch.sampling.inspection import logs_metrics, telling_threads
from gpuwatch.sampling.masking import keep_variables, mask_argv
from gpuwatch.sampling.snapshot import CLOCK_LIMIT_NAMES, Driver, Gpu, Host, Process
from tests.rig import case as rig

CASES = Path(__file__).parents[1] / "cases"
STACKS = toml.loads((Path(rig.__file__).parent / "stacks.toml").read_text())
SITE = "/env/lib/site-packages"
FIRST_PID, FOREIGN = 4000, 900_000
NO_ACCOUNTS_FROM = 60_000  # such uids are their own names, here and on the machine that runs the tests
WALL_AT_START = 1_800_000_000.0
PROBLEMS = {9: "unavailable", 18: "mismatch", 999: "unavailable", -1: "hung", -2: "unavailable"}


def case_paths(*folders):
    return [path for folder in folders for path in sorted((CASES / folder).glob("*.toml"))]


def case_path(name):
    [path] = CASES.glob(f"*/{name}.toml")
    return path


class CaseBox:
    def __init__(self, source):
        """From a case's file, or from its tables."""
        self.case = case = rig.load(source) if isinstance(source, Path) else rig.build(source, Path("scene"))
        self.pids = {name: [FIRST_PID + n for n in numbers] for name, numbers in case.copies.items()}
        init = Process(1, 0.0, 0, "systemd", 0, "root", ("/sbin/init",))
        actors = [simulated.Actor(init)]
        for number in case.children.get(None, ()):
            actors += self._family(number, init, {}, None, case.processes[number].starts_s, len(case.gpus))
        driver = Driver(case.driver, f"{case.cuda // 1000}.{case.cuda % 1000 // 10}")
        self.box = simulated.SimulatedBox(list(map(_card, case.gpus)), actors, Host("box", "boot"), driver)

    def snapshot(self, time, span):
        snapshot = self.box.snapshot(time, span, WALL_AT_START + time)
        if fault := _at(self.case.driver_fault, time):
            return replace(snapshot, driver=Driver(problem=PROBLEMS[fault], detail=f"NVML error {fault}"), gpus=())
        parts = (
            self._as_reported(gpu, spec, time, span) for gpu, spec in zip(snapshot.gpus, self.case.gpus, strict=True)
        )
        return replace(snapshot, gpus=tuple(gpu for part in parts for gpu in part))

    def snapshots(self, seconds, interval=5):
        for look in range(int(seconds / interval) + 1):
            yield self.snapshot(look * interval, interval if look else simulated.DRIVER_BUFFER_S)

    def _family(self, number, parent, env, cgroup, starts, device_nodes):
        case, spec = self.case, self.case.processes[number]
        env, device_nodes = env | spec.env, 0 if spec.no_devices else device_nodes
        cgroup = spec.cgroup or cgroup or (f"/system.slice/{spec.id}.service" if spec.uid < 1000 else "/user.slice")
        process = replace(
            _dressed(spec, case),
            pid=FIRST_PID + number,
            started=simulated.UPTIME_AT_START + (starts or -spec.age_s),
            parent=parent.pid,
            env=keep_variables(env),
            placement=parse_cgroup(f"0::{cgroup}\n"),
            device_nodes=device_nodes,
        )
        kinds = {"C": "compute", "G": "graphics", "M": "mps"}
        uses = [
            simulated.Use(use.index, _series(use.memory_mib), _series(use.sm), kinds[use.type], bool(use.encoder))
            for use in spec.gpus
        ]
        cpu, reads, ends = _series(spec.cpu), _series(spec.read_mib_s), spec.ends_s or float("inf")
        yield simulated.Actor(process, cpu, uses, spec.state or "S", reads, starts, ends)
        twins = case.copies[spec.id]
        for child in case.children.get(spec.id, [])[number - twins[0] :: len(twins)]:
            yield from self._family(child, process, env, cgroup, starts, device_nodes)

    def _as_reported(self, gpu, spec, time, span):
        if _at(spec.fault, time):
            return [Gpu(gpu.uuid, gpu.index, gpu.name, "lost", lists_processes=False)]
        missing = {*spec.unsupported, *(("utilization", "process_utilization") if spec.mig_slices else ())}
        xid, bits = _at(spec.xid, time), _at(spec.throttle_reasons, time)
        limits = tuple(name for bit, name in CLOCK_LIMIT_NAMES.items() if bits & bit)
        blanks = {
            "power": {"power_watts": None},
            "memory": {"memory_used_bytes": None, "memory_total_bytes": None},
            "utilization": {"utilization": None, "memory_traffic": None},
            "process_list": {"lists_processes": False},
        }
        gpu = replace(
            gpu,
            contexts=tuple(filter(None, (self._context(context, missing) for context in gpu.contexts))),
            xids=(xid,) if xid and xid != _at(spec.xid, time - span) else (),
            health=replace(gpu.health, clock_limits=limits, uncorrected_ecc_errors=_at(spec.ecc_uncorrected, time)),
            **{name: value for reading in missing for name, value in blanks.get(reading, {}).items()},
        )
        return self._sliced(gpu, spec.mig_slices) if spec.mig_slices else [gpu]

    def _context(self, context, missing):
        if self.case.processes[context.pid - FIRST_PID].foreign_pid:
            context = replace(context, pid=context.pid + FOREIGN)
        if "process_utilization" in missing:
            context = replace(context, utilization=None)
        if "process_list" in missing:
            return replace(context, kind="unlisted", memory_bytes=None) if context.utilization else None
        return replace(context, memory_bytes=None) if "process_memory" in missing else context

    def _sliced(self, card, count):
        yield replace(card, is_sliced=True, contexts=())
        for number in range(count):
            own = tuple(c for c in card.contexts if self.case.processes[c.pid - FIRST_PID].gpus[0].mig_slice == number)
            yield Gpu(
                f"MIG-{card.index:02x}{number + 1:02x}beef-0000-4000-8000-000000000000",
                card.index,
                card.name,
                slice_of=card.uuid,
                memory_used_bytes=sum(context.memory_bytes for context in own),
                memory_total_bytes=card.memory_total_bytes // count,
                contexts=own,
            )


class _Files(dict):
    def read(self, path):
        return self.get(path, "")

    def names(self, path):
        return sorted({name[len(path) + 1 :].partition("/")[0] for name in self if name.startswith(f"{path}/")})


def _dressed(spec, case):
    """The process as the real readers would describe it from the libraries and files of its stack."""
    stack, role = _stack(spec.stack), STACKS["role"].get(spec.role, {}) if spec.stack.startswith("torch") else {}
    major = case.cuda // 1000 + stack.get("cuda_ahead", 0)
    minor = 0 if stack.get("cuda_ahead") else case.cuda % 1000 // 10
    facts = {"cuda": f"{major}.{minor}", "major": major, "cu": f"cu{major}{minor}"}

    def fill(text):
        return re.sub(r"\{(\w+)\}", lambda match: str(facts[match[1]]), text)

    has_driver = stack.get("driver") or any(use.type != "G" for use in spec.gpus)
    mapped = [f"{SITE}/{fill(name)}" for name in stack.get("maps", ())] + ["/lib/libcuda.so.1"] * bool(has_driver)
    files = _Files({f"{SITE}/{fill(name)}": fill(text) for name, text in stack.get("files", {}).items()})
    return Process(
        0,
        0.0,
        0,
        comm=role.get("torch_comm") or Path(spec.argv[0].split()[0].lstrip("-").rstrip(":")).name[:15],
        uid=spec.uid,
        user={0: "root"}.get(spec.uid, f"user{spec.uid}" if spec.uid < NO_ACCOUNTS_FROM else str(spec.uid)),
        argv=() if spec.state == "Z" else mask_argv(spec.argv),
        frameworks=find_frameworks(mapped, files),
        cuda_libraries=cuda_libraries(mapped),
        threads=telling_threads([*stack.get("threads", ()), *role.get("torch_threads", ())]),
        has_gpu_open=bool(spec.gpus),
        logs_metrics=logs_metrics(f"/home/{name}" for name in spec.open_files),
    )


def _stack(name):
    stack = STACKS["stack"][name]
    return _stack(stack["like"]) | stack if "like" in stack else stack


def _card(spec):
    return simulated.Card(
        spec.name,
        spec.memory_mib,
        spec.power_limit_w,
        spec.power_limit_w / 6 if spec.idle_power_w is None else spec.idle_power_w,
        spec.extra_memory_mib,
        None if spec.power_w is None else _series(spec.power_w),
        None if spec.memory_util is None else _series(spec.memory_util),
    )


def _series(raw):
    return simulated.Series(rig.Series(raw).steps or 0)


def _at(raw, time):
    return int(_series(raw).at(time))
