"""What becomes of the reader when the driver hangs or crashes, with children that answer at once or never."""

from gpuwatch.sampling.gpu_reader import MAX_UNKILLABLE, GpuReader
from gpuwatch.sampling.nvml_child import ChildDiedError
from gpuwatch.sampling.snapshot import Driver, Gpu


class Machine:
    """`trouble` maps a request, such as ("read", 1), to what it raises. A child that hangs can't be killed."""

    def __init__(self):
        self.time, self.trouble, self.children = 0.0, {}, []
        self.reader = GpuReader(lambda: Child(self), lambda: self.time)

    def look(self, times=1):
        for _ in range(times):
            self.time += 5
            driver, gpus = self.reader.read()
        return driver.problem or [(gpu.uuid, gpu.status) for gpu in gpus]


class Child:
    def __init__(self, machine):
        self.machine, self.started, self.steps = machine, machine.time, ()
        machine.children.append(self)

    def send(self, *steps):
        self.steps = steps

    def reply(self, timeout):
        for step in self.steps:
            if step in self.machine.trouble:
                raise self.machine.trouble[step]
        method, *arguments = self.steps[-1]
        return {"open": Driver("550"), "count": 2}.get(method) or [Gpu(f"GPU-{arguments[0]}", arguments[0], "A100")]

    def ask(self, timeout, *step):
        self.send(step)
        return self.reply(timeout)

    def kill(self):
        pass

    def reap(self):
        is_gone = not any(self.machine.trouble.get(step) is TimeoutError for step in self.steps)
        if is_gone:
            self.machine.children.remove(self)
        return is_gone


WELL = [("GPU-0", "ok"), ("GPU-1", "ok")]


def test_a_hung_driver_piles_up_no_children_and_is_read_again_when_it_answers():
    machine = Machine()
    assert machine.look() == WELL
    machine.trouble = dict.fromkeys([("open",), ("count",)], TimeoutError)
    assert machine.look(1000) == "hung"
    assert len(machine.children) <= MAX_UNKILLABLE
    machine.trouble = {}
    assert (machine.look(5), len(machine.children)) == (WELL, 1)


def test_one_gpu_that_hangs_hides_no_other_and_comes_back_by_itself():
    machine = Machine()
    machine.look()
    machine.trouble = {("read", 0): TimeoutError}
    assert [machine.look(times) for times in (1, 1, 1000)] == [[("GPU-0", "hung"), ("GPU-1", "ok")]] * 3
    assert len(machine.children) <= MAX_UNKILLABLE + 1
    machine.trouble = {}
    assert machine.look(6) == WELL


def test_a_gpu_that_crashes_the_reader_is_lost():
    machine = Machine()
    machine.trouble = {("read", 1): ChildDiedError("the NVML reader crashed")}
    assert machine.look(3) == [("GPU-0", "ok"), ("unknown-1", "lost")]
