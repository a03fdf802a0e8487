"""How verdicts are laid out."""

import re
from dataclasses import replace

import pytest

from gpuwatch.cli.check_view import draw_checkup
from gpuwatch.cli.status_view import draw_overview
from gpuwatch.diagnosis.overview import from_checkup
from tests.diagnosis.looks import box_of, drawn, look, prose
from tests.support.cases import CaseBox, case_paths

HOSTILE = "\x1b[2J\x07[bold]x[/bold]:smile:\u202e.py"


@pytest.mark.parametrize("path", case_paths("headline", "waste", "healthy", "faults"), ids=lambda path: path.stem)
def test_everything_fits_80_columns_but_commands_which_stay_whole(path, capsys):
    checkup = look(CaseBox(path), start=30)
    causes = [one.cause for one in (*checkup.alerts, *checkup.jobs) if one.cause]
    commands = {line for cause in causes for line in cause.fix.split("\n") if not line.startswith("# ")}
    lines = drawn(capsys, draw_checkup, checkup, in_full=True).splitlines()
    assert commands <= set(lines)
    lines += drawn(capsys, draw_overview, from_checkup(checkup), with_fixes=True).splitlines()
    assert [line for line in lines if len(line) > 80 and line not in commands] == []


def test_a_wrapped_comment_stays_a_comment(capsys):
    checkup = look(box_of("slurm-interactive-fabric-world-size-one"))
    fix = drawn(capsys, draw_checkup, checkup, in_full=True).partition("Fix:\n")[2].partition("\n\n")[0]
    assert fix.count("\n") > checkup.alerts[0].cause.fix.count("\n")
    assert all(line.startswith("#") for line in fix.split("\n"))


def test_a_jobs_name_stays_text(capsys):
    box = box_of("tensorflow-holds-eight-computes-on-one")

    def renamed(snapshot):
        hostile = {pid: replace(one, argv=("python", HOSTILE), user=HOSTILE) for pid, one in snapshot.processes.items()}
        return replace(snapshot, processes=hostile)

    checkup = look(box, edit=renamed)
    for text in drawn(capsys, draw_checkup, checkup, in_full=True), drawn(capsys, draw_overview, from_checkup(checkup)):
        assert "[bold]x[/bold]:smile:" in text
        assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", text)


def test_a_shared_gpu_shows_each_jobs_part(capsys):
    text = prose(drawn(capsys, draw_checkup, look(box_of("stranded-gpus-hidden-by-a-neighbour")), in_full=False))
    assert re.search(r"GPU 2 \S+ (9.%) \S+ GiB fit.py 0%, train.py \1", text)
    assert text.count("Kernels") == 1


def test_colour_needs_a_terminal_and_yields_to_no_color(capsys, monkeypatch):
    checkup, red = look(box_of("object-detection-cpu-wheel")), re.compile(r"\x1b\[(?:1;)?31m")
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b" not in drawn(capsys, draw_checkup, checkup, in_full=True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert red.search(drawn(capsys, draw_checkup, checkup, in_full=True))
    monkeypatch.setenv("NO_COLOR", "1")
    assert not red.search(drawn(capsys, draw_checkup, checkup, in_full=True))
