"""Simulated boxes for the page to show."""

from dataclasses import replace

from gpuwatch.sampling.demo import demo_box
from tests.support.cases import WALL_AT_START

STRANDED_PID, CPU_BOUND_PID, NOTEBOOK_PID = 9_004_101, 9_004_301, 9_004_401


class Demo:
    """The box of `gpuwatch demo` in simulated time. Its stranded and its CPU-bound job fire after two minutes."""

    def __init__(self, host_name="simulated-box"):
        self.box = demo_box(host_name)

    def snapshot(self, time, span):
        return self.box.snapshot(time, span, WALL_AT_START + time)

    def change(self, pid, **fields):
        self.box.actors = [
            replace(actor, process=replace(actor.process, **fields)) if actor.process.pid == pid else actor
            for actor in self.box.actors
        ]

    def end(self, pid):
        self.box.actors = [actor for actor in self.box.actors if actor.process.pid != pid]
