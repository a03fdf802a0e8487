"""Tells the rig's stand-in NVML about real processes, where the rig itself would start its own."""

import time
from dataclasses import dataclass

from tests.rig.case import Series


@dataclass(frozen=True)
class Use:
    pid: int
    gpu: int
    percent: int = 0
    memory_mib: int = 30000


def set_driver_state(folder, gpu_count, uses=(), fault="ok"):
    """Writes what the library reads from $NVML_STANDIN. `read_state` in tests/rig/nvml.c has the format."""
    lines = [f"{gpu_count} {len(uses)} {time.time() - 60} 550.90.07 12040 {Series(fault)}"]
    lines += [f"81920 400 60 0 0 0 {f'{Series(None)} ' * 6}NVIDIA A100-SXM4-80GB"] * gpu_count
    lines += [f"{use.gpu} 0 {use.pid} 0 C {Series(use.memory_mib)} {Series(use.percent)}" for use in uses]
    draft = folder / "state.new"
    draft.write_text("\n".join(lines) + "\n")
    draft.chmod(0o644)
    draft.rename(folder / "state")
