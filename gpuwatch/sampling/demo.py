"""The box that `gpuwatch demo` watches: one healthy job, and three that waste GPUs."""

import shlex
import time
from dataclasses import replace
from typing import Any

from gpuwatch.sampling.simulated import DRIVER_BUFFER_S, UPTIME_AT_START, Actor, Card, Series, SimulatedBox, Use
from gpuwatch.sampling.snapshot import Framework, Host, Process, Snapshot

_TORCH = Framework("PyTorch", "2.5.1+cu124", "cuda", "12.4")
_TORCH_CPU = Framework("PyTorch", "2.5.1+cpu", "cpu")
_TENSORFLOW = Framework("TensorFlow", "2.17.0", "cuda", "12.3")


class DemoBox:
    def __init__(self, host_name: str | None = None) -> None:
        self._box = demo_box(host_name or "simulated-box")
        self._started = time.monotonic()
        self._previous = -DRIVER_BUFFER_S

    def sample(self) -> Snapshot:
        now = time.monotonic() - self._started
        span, self._previous = now - self._previous, now
        return self._box.snapshot(now, span, time.time())

    def close(self) -> None:
        """There is nothing to release."""


def demo_box(host_name: str) -> SimulatedBox:
    """Its PIDs are above any that Linux gives out, so that a pasted `kill` can hit nothing."""
    steps = Series([(7, 96), (2, 81), (11, 98), (3, 88)])
    actors = [
        Actor(
            _process(9_004_101, 1000, "python fit_segmenter.py --epochs 90", _TENSORFLOW),
            Series(1.4),
            [Use(0, Series(78_000), steps), *(Use(index, Series(78_000)) for index in (1, 2, 3))],
        ),
        Actor(_process(9_004_201, 1001, "torchrun --nproc-per-node 2 pretrain.py", _TORCH)),
        *(
            Actor(
                _process(
                    9_004_210 + rank, 1001, "python pretrain.py", _TORCH, parent=9_004_201, env={"RANK": str(rank)}
                ),
                Series(1.1),
                [Use(4 + rank, Series(64_000), steps)],
            )
            for rank in (0, 1)
        ),
        Actor(_process(9_004_301, 1002, "python train.py --model resnet50 --epochs 30", _TORCH_CPU), Series(7.8)),
        Actor(
            _process(
                9_004_401, 1003, "python -m ipykernel_launcher", _TORCH, env={"JPY_SESSION_NAME": "explore.ipynb"}
            ),
            uses=[Use(6, Series(41_000))],
        ),
    ]
    card = Card("Simulated A100-SXM4-80GB", 81_920)
    cards = [*[card] * 7, replace(card, xids_at_start=(31,))]  # a program's own page fault: counted, but no alert
    return SimulatedBox(cards, actors, Host(host_name, f"demo-{host_name}", simulated=True))


def _process(pid: int, uid: int, command: str, framework: Framework, parent: int = 1, **details: Any) -> Process:
    argv = tuple(shlex.split(command))
    return Process(
        pid=pid,
        started=UPTIME_AT_START - 3 * 3600,
        parent=parent,
        comm=argv[0],
        uid=uid,
        user=f"user{uid}",
        argv=argv,
        frameworks=(framework,),
        cuda_libraries=("cublas", "cuda", "cudart", "cudnn") if framework.backend == "cuda" else (),
        device_nodes=8,
        **details,
    )
