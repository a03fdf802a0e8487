"""`gpuwatch doctor`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwatch.cli.common import config_option, json_option, state_dir_option
from gpuwatch.cli.status import ask_daemon
from gpuwatch.text import counted

if TYPE_CHECKING:
    from gpuwatch.cli.screen import Screen
    from gpuwatch.diagnosis.readings import Result


@click.command()
@json_option
@config_option
@state_dir_option
def doctor(as_json: bool, config_file: Path | None, state_dir: str | None) -> None:
    """Test whether gpuwatch can do its job here.

    It tests the driver, the bindings, what each GPU reports, the rights to /proc, the PID namespace, the config, the
    state folder and the daemon, and gives the remedy for each failure. It changes nothing.

    The exit status is 1 if a test failed, and otherwise 0.
    """
    from gpuwatch.cli.output import write_json
    from gpuwatch.cli.screen import Screen
    from gpuwatch.diagnosis.installation import examine
    from gpuwatch.diagnosis.readings import Result

    results = examine(config_file, state_dir, ask_daemon)
    if as_json:
        write_json({"results": results}, dict[str, list[Result]])
    else:
        draw_results(screen := Screen(), results)
        screen.show()
    sys.exit(1 if any(result.state == "failed" for result in results) else 0)


def draw_results(screen: "Screen", results: Sequence["Result"]) -> None:
    from gpuwatch.cli.screen import MARKS

    marks = {"ok": MARKS["good"], "warning": MARKS["note"], "failed": MARKS["bad"]}
    width = max(len(result.name) for result in results) + 2
    for result in results:
        screen.say(result.detail, lead=[marks[result.state], " ", (result.name.ljust(width), "bold")])
    for result in sorted(results, key=lambda result: result.state != "failed"):
        if result.remedy:
            screen.gap()
            screen.say((f"Remedy: {result.name}", "bold"), lead=[marks[result.state], " "])
            screen.fix(result.remedy)
    failed, warned = (sum(result.state == state for result in results) for state in ("failed", "warning"))
    screen.gap()
    if failed:
        screen.say((f"{counted(failed, 'test')} failed.", "bold red"))
    else:
        screen.say("gpuwatch can do its job here", f", with {counted(warned, 'limit')}." if warned else ".")
