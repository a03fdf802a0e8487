"""`gpuwatch check`."""

import re
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from gpuwatch.cli.common import Duration, config_option, json_option
from gpuwatch.errors import UserError
from gpuwatch.text import duration, shorten

EXIT_STATUS = {"fine": 0, "waste": 1, "unknown": 2}


@click.command()
@click.argument("target", metavar="[PID]", required=False)
@click.option("--seconds", type=Duration(), default="10", metavar="N", help="How long to watch.  [default: 10]")
@json_option
@config_option
def check(target: str | None, seconds: float, as_json: bool, config_file: Path | None) -> None:
    """Say why a job isn't using its GPUs, in ten seconds.

    PID is any process of the job, a shell or script that started it, or a Slurm job's id. Without it, every job that
    can be seen is judged. It needs no daemon, root or config.

    The exit status is 0 if all is fine, 1 if waste or a faulty GPU was found, and 2 if it cannot tell.

    \b
    Examples:
      gpuwatch check 8951
      srun --overlap --jobid 7011 gpuwatch check 7011
    """
    from gpuwatch.cli.check_view import draw_checkup
    from gpuwatch.cli.output import write_json
    from gpuwatch.cli.screen import Screen
    from gpuwatch.config.loading import load_settings
    from gpuwatch.diagnosis import looking
    from gpuwatch.diagnosis.checkup import Checkup

    if target is not None and not re.fullmatch(r"[0-9A-Za-z-]{1,64}", target := target.strip()):
        raise UserError(
            f"{shorten(target, 40)!r} is neither one PID nor a job's id\n"
            "pgrep -af NAME lists PIDs. For a task of a Slurm array, squeue -j ID_TASK -o %A gives its own id."
        )
    with _never_exit_as_waste():
        settings = load_settings(config_file)
        with _progress_bar(seconds):
            checkup = looking.check(settings, target, seconds)
        if as_json:
            write_json(checkup, Checkup)
        else:
            draw_checkup(screen := Screen(), checkup, in_full=target is not None)
            screen.show()
    sys.exit(EXIT_STATUS[checkup.verdict])


@contextmanager
def _never_exit_as_waste() -> Iterator[None]:
    """Python would exit with 1, on which a script may act."""
    try:
        yield
    except UserError:
        raise
    except Exception:
        traceback.print_exc()
        sys.exit(EXIT_STATUS["unknown"])


@contextmanager
def _progress_bar(seconds: float) -> Iterator[None]:
    """Only on a terminal. It follows the clock, since looks are two seconds apart."""
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    began = time.monotonic()

    def draw() -> Table:
        row = Table.grid(padding=(0, 1))
        row.add_row(f"Watching for {duration(seconds)}", ProgressBar(seconds, time.monotonic() - began, width=40))
        return row

    if sys.stderr and sys.stderr.isatty():
        with Live(console=Console(stderr=True), get_renderable=draw, transient=True, refresh_per_second=8):
            yield
    else:
        yield
