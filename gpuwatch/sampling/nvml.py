"""The only module that imports pynvml. It runs in a child process, because any call here can hang or crash."""

import ctypes
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pynvml

from gpuwatch.sampling.snapshot import CLOCK_LIMIT_NAMES, Context, ContextKind, Driver, Gpu, Health
from gpuwatch.text import printable

HEALTH_EVERY_S = 4.5
LAYOUT_EVERY_S = 29.0
MAX_PID = 2**22
MAX_MEMORY_BYTES = 2**44
MAX_XIDS_PER_LOOK = 256
_GONE = {15, 16, 28}  # lost, reset required, not found
_DENIED = {4, 17}
_UNSUPPORTED = {3, 4, 13, 25, 26}  # also denied, or too new or old a call: asking again soon won't help
_NO_SAMPLES = 6
_VERSION_MISMATCH = 18


class _GpuLostError(Exception):
    pass


class _Calls:
    """Calls NVML about one device. What the device doesn't support is `None`, and is not asked again."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.unsupported: set[tuple[str, object]] = set()

    def get(self, name: str, *args: Any, variant: object = None, if_empty: Any = None) -> Any:
        if (name, variant) in self.unsupported:
            return None
        try:
            return getattr(pynvml, f"nvmlDeviceGet{name}")(self.handle, *args)
        except pynvml.NVMLError as error:
            if error.value in _GONE:
                raise _GpuLostError from error
            if error.value == _NO_SAMPLES:
                return if_empty
            if error.value in _UNSUPPORTED:
                self.unsupported.add((name, variant))
        except (pynvml.NVMLLibraryMismatchError, AttributeError, UnicodeDecodeError):
            self.unsupported.add((name, variant))
        return None

    def first(self, *names: str) -> Any:
        """The answer to the first of several generations of one call."""
        return next((answer for name in names if (answer := self.get(name)) is not None), None)

    def processes(self, kind: str) -> Any:
        return self.first(f"{kind}RunningProcesses_v3", f"{kind}RunningProcesses_v2")


class _Device:
    """A card or a MIG slice, with the cursors into its sample buffers."""

    def __init__(self, handle: Any, index: int, card: Gpu | None = None) -> None:
        self.calls = calls = _Calls(handle)
        self.identity = Gpu(
            uuid=printable(calls.get("UUID") or f"unknown-{index}"),
            index=index,
            name=printable(calls.get("Name") or "unknown"),
            minor=card.minor if card else calls.get("MinorNumber"),
            slice_of=card.uuid if card else None,
        )
        self._cursors: dict[object, int] = {}
        self._health = Health()
        self._other_contexts: dict[int, tuple[ContextKind, int | None]] = {}
        self._health_due = self._layout_due = 0.0
        self._slices: dict[str, _Device] = {}

    def read(self) -> list[Gpu]:
        now, identity = time.monotonic(), self.identity
        if now >= self._layout_due:
            self._layout_due = now + LAYOUT_EVERY_S
            self._read_layout()
        if now >= self._health_due:
            self._health_due = now + HEALTH_EVERY_S
            self._read_health()
        utilization, memory_traffic = self._utilization()
        memory = self.calls.get("MemoryInfo", pynvml.nvmlMemory_v2, variant=2) or self.calls.get("MemoryInfo")
        has_memory = memory is not None and 0 < memory.total < MAX_MEMORY_BYTES and memory.used <= memory.total
        contexts, lists_processes = ((), True) if self._slices else self._contexts()
        gpu = Gpu(
            identity.uuid,
            identity.index,
            identity.name,
            minor=identity.minor,
            slice_of=identity.slice_of,
            is_sliced=bool(self._slices),
            utilization=utilization,
            memory_traffic=memory_traffic,
            memory_used_bytes=memory.used if has_memory else None,
            memory_total_bytes=memory.total if has_memory else None,
            power_watts=None if identity.slice_of else _scaled(self.calls.get("PowerUsage"), 1e-3),
            contexts=contexts,
            lists_processes=lists_processes,
            health=self._health,
        )
        return [gpu, *(part for device in self._slices.values() for part in device.read())]

    def _read_layout(self) -> None:
        if self.identity.slice_of:
            return
        calls = self.calls
        mode = calls.get("MigMode")
        count = (calls.get("MaxMigDeviceCount") or 0) if mode and mode[0] else 0
        if count or self._slices:
            calls.unsupported.clear()  # MIG changes what the card supports
        handles = filter(None, (calls.get("MigDeviceHandleByIndex", number) for number in range(count)))
        slices = (_Device(handle, self.identity.index, self.identity) for handle in handles)
        self._slices = {device.identity.uuid: device for device in slices}
        remapped = calls.get("RemappedRows")
        self._health = replace(
            self._health,
            power_limit_watts=_scaled(calls.get("EnforcedPowerLimit"), 1e-3),
            memory_clock_hertz=_hertz(calls.get("ClockInfo", pynvml.NVML_CLOCK_MEM, variant="memory")),
            uncorrected_ecc_errors=calls.get(
                "TotalEccErrors", pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
            ),
            row_remap_failed=None if remapped is None else bool(remapped[3]),
        )

    def _read_health(self) -> None:
        calls = self.calls
        lists: dict[ContextKind, str] = {"graphics": "Graphics", "mps": "MPSCompute"}
        self._other_contexts = {
            entry.pid: (kind, entry.usedGpuMemory)
            for kind, name in lists.items()
            for entry in calls.processes(name) or ()
        }
        if self.identity.slice_of:
            return
        limits = calls.first("CurrentClocksEventReasons", "CurrentClocksThrottleReasons")
        sensor = pynvml.NVML_TEMPERATURE_GPU
        self._health = replace(
            self._health,
            temperature_celsius=calls.get("TemperatureV", sensor) or calls.get("Temperature", sensor),
            sm_clock_hertz=_hertz(calls.get("ClockInfo", pynvml.NVML_CLOCK_SM, variant="sm")),
            clock_limits=None if limits is None else _limit_names(limits),
            energy_joules=_scaled(calls.get("TotalEnergyConsumption"), 1e-3),
        )

    def _utilization(self) -> tuple[float | None, float | None]:
        """Means of the driver's buffered samples: one instant's reading aliases with training steps."""
        busy = self._buffered(pynvml.NVML_GPU_UTILIZATION_SAMPLES)
        traffic = self._buffered(pynvml.NVML_MEMORY_UTILIZATION_SAMPLES)
        if (busy is None or traffic is None) and (rates := self.calls.get("UtilizationRates")):
            busy = _ratio(rates.gpu) if busy is None else busy
            traffic = _ratio(rates.memory) if traffic is None else traffic
        return busy, traffic

    def _buffered(self, kind: int) -> float | None:
        cursor = self._cursor(kind)
        _, samples = self.calls.get("Samples", kind, cursor, variant=kind) or (None, [])
        values = [value for sample in samples if (value := sample.sampleValue.uiVal) <= 100]
        if not values:
            return None
        self._cursors[kind] = max(samples[0].timeStamp, samples[-1].timeStamp)
        return round(sum(values) / len(values) / 100, 4)

    def _cursor(self, key: object) -> int:
        """The newest stamp already seen. It starts again if the wall clock has stepped back behind it."""
        cursor = self._cursors.get(key, 0)
        return cursor if cursor <= _latest_possible_stamp() else 0

    def _process_samples(self) -> dict[int, Any] | None:
        """Each busy process's sample. The driver leaves idle processes out, and sometimes pads with garbage."""
        cursor, latest = self._cursor("processes"), _latest_possible_stamp()
        samples = self.calls.get("ProcessUtilization", cursor, if_empty=())
        if samples is None:
            return None
        valid = [s for s in samples if 0 < s.pid <= MAX_PID and s.smUtil <= 100 and cursor < s.timeStamp <= latest]
        if valid:
            self._cursors["processes"] = max(sample.timeStamp for sample in valid)
        return {sample.pid: sample for sample in sorted(valid, key=lambda sample: sample.smUtil)}

    def _contexts(self) -> tuple[tuple[Context, ...], bool]:
        listed, samples = self.calls.processes("Compute"), self._process_samples()
        found = dict(self._other_contexts)
        for entry in listed or ():
            other_kind, _ = self._other_contexts.get(entry.pid, ("compute", None))
            found[entry.pid] = ("mixed" if other_kind == "graphics" else other_kind, entry.usedGpuMemory)
        for pid in samples or ():
            found.setdefault(pid, ("unlisted", None))
        contexts = []
        for pid, (kind, memory) in found.items():
            if 0 < pid <= MAX_PID:
                sample = samples.get(pid) if samples else None
                utilization = None if samples is None else sample.smUtil / 100 if sample else 0.0
                is_video = bool(sample and (sample.encUtil or sample.decUtil))
                memory = memory if memory is not None and memory < MAX_MEMORY_BYTES else None
                contexts.append(Context(pid, kind, memory, utilization, is_video))
        return tuple(contexts), listed is not None


class Session:
    """The requests that the child answers. It lives as long as one initialisation of NVML."""

    def __init__(self) -> None:
        self._devices: dict[int, _Device] = {}
        self._events: Any = None
        self._xids: dict[int | None, list[int]] = {}  # by the address of a device's handle

    def open(self) -> Driver:
        try:
            pynvml.nvmlInit()
            version = printable(pynvml.nvmlSystemGetDriverVersion())
        except pynvml.NVMLError as error:
            return _failure(error)
        self._events = _optional(pynvml.nvmlEventSetCreate)
        cuda = _optional(pynvml.nvmlSystemGetCudaDriverVersion)
        return Driver(version, f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None)

    def count(self) -> int | Driver:
        """Starts a look: how many GPUs there are, or what is wrong with the driver."""
        try:
            count: int = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            return _failure(error)
        for _ in range(MAX_XIDS_PER_LOOK if self._events else 0):
            if not (event := _optional(pynvml.nvmlEventSetWait_v2, self._events, 0)):
                break
            self._xids.setdefault(_address(event.device), []).append(event.eventData)
        return count

    def read(self, index: int) -> list[Gpu] | None:
        """A card and its slices; an empty list where access is denied, and `None` for a card that is lost."""
        try:
            device = self._devices.get(index) or self._attach(index)
            card, *slices = device.read()
            if card.utilization is None and card.memory_total_bytes is None:
                pynvml.nvmlDeviceGetUUID(device.calls.handle)  # raises if the card answers nothing at all
        except (_GpuLostError, pynvml.NVMLError) as error:
            self._devices.pop(index, None)
            return [] if getattr(error, "value", None) in _DENIED else None
        xids = self._xids.pop(_address(device.calls.handle), None)
        return [replace(card, xids=tuple(xids)) if xids else card, *slices]

    def _attach(self, index: int) -> _Device:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        if self._events:
            _optional(pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
        self._devices[index] = _Device(handle, index)
        return self._devices[index]


def _optional(call: Callable[..., Any], *args: Any) -> Any:
    try:
        return call(*args)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None


def _failure(error: Any) -> Driver:
    problem = Driver(problem="mismatch" if error.value == _VERSION_MISMATCH else "unavailable")
    return replace(problem, detail=printable(f"NVML error {error.value}: {error}"))


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _latest_possible_stamp() -> int:
    return int((time.time() + 2) * 1e6)


def _ratio(percent: int) -> float | None:
    return percent / 100 if percent <= 100 else None


def _scaled(value: int | None, factor: float) -> float | None:
    return None if value is None else round(value * factor, 3)


def _hertz(megahertz: int | None) -> int | None:
    return None if megahertz is None else megahertz * 10**6


def _limit_names(bits: int) -> tuple[str, ...]:
    return tuple(name for bit, name in CLOCK_LIMIT_NAMES.items() if bits & bit)
