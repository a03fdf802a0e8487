"""A simulated box on which short jobs come and go for ever: healthy, stranded and on the CPU, in turn."""

from dataclasses import replace

from gpuwatch.sampling.simulated import UPTIME_AT_START, Actor, Card, Series, SimulatedBox, Use
from gpuwatch.sampling.snapshot import Framework, Host, Process
from tests.support.cases import WALL_AT_START

EVERY_S, LASTS_S = 259.2, 900  # 10,000 jobs in thirty days
CUDA, CPU_ONLY = Framework("PyTorch", "2.5.1", "cuda", "12.4"), Framework("PyTorch", "2.5.1+cpu", "cpu")
CARDS = [Card("A100", 40_960)] * 8


class ChurningBox:
    def __init__(self):
        self._actors = {}

    def snapshot(self, time, span):
        numbers = range(max(0, int((time - LASTS_S) / EVERY_S)), int(time / EVERY_S) + 1)
        self._actors = {number: self._actors.get(number) or _actor(number) for number in numbers}
        return SimulatedBox(CARDS, list(self._actors.values()), Host("box", "boot")).snapshot(
            time, span, WALL_AT_START + time
        )


def _actor(number):
    starts, first, uid = number * EVERY_S, number % 4 * 2, 1000 + number % 20
    argv = ("python", f"train_{number}.py")
    process = Process(
        2 + number % 500, UPTIME_AT_START + starts, 1, "python", uid, f"user{uid}", argv, frameworks=(CUDA,)
    )
    uses = [Use(first, Series(20_000), Series(90)), Use(first + 1, Series(20_000), Series(90 * (number % 3 == 0)))]
    if number % 3 == 2:
        process, uses = replace(process, frameworks=(CPU_ONLY,)), []
    return Actor(process, Series(1), uses, starts=starts, ends=starts + LASTS_S)
