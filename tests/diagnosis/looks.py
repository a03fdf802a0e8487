"""A short look at a case, in simulated time."""

from gpuwatch.cli.screen import Screen
from gpuwatch.config.settings import Settings
from gpuwatch.diagnosis.checkup import BACKLOG_S, Examination
from gpuwatch.diagnosis.targets import Target
from tests.support.cases import CaseBox, case_path


def box_of(name):
    return CaseBox(case_path(name))


def look(box, target=None, *, start=0, seconds=10, edit=lambda snapshot: snapshot, **settings):
    """`target` is the id of one of the case's processes, or a `Target`."""
    if isinstance(target, str):
        target = Target(str(box.pids[target][0]), box.pids[target][0])
    examination = Examination(Settings.model_validate(settings), target)
    for time in range(0, seconds + 1, 2):
        examination.take(edit(box.snapshot(start + time, 2 if time else BACKLOG_S)))
    return examination.conclude()


def drawn(capsys, draw, *arguments, **options):
    draw(screen := Screen(), *arguments, **options)
    screen.show()
    return capsys.readouterr().out


def prose(text):
    """The text as if no line had been wrapped."""
    return " ".join(text.split())
