"""The `gpuwatch` command."""

import sys

import click

from gpuwatch import __version__
from gpuwatch.cli.check import check
from gpuwatch.cli.doctor import doctor
from gpuwatch.cli.notify_test import notify_test
from gpuwatch.cli.recordings import record, replay
from gpuwatch.cli.report import report
from gpuwatch.cli.run import run
from gpuwatch.cli.serve import demo, serve
from gpuwatch.cli.silence import silence
from gpuwatch.cli.status import status
from gpuwatch.errors import UserError
from gpuwatch.text import printable

BAD_USAGE, INTERRUPTED = 2, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order given

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)  # click would exit with 1, which to check means waste


@click.group(
    cls=_Commands,
    commands=[check, run, status, doctor, demo, serve, silence, report, record, replay, notify_test],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="gpuwatch", message="%(prog)s %(version)s")
def gpuwatch() -> None:
    """Says whose job wastes which NVIDIA GPUs, why, and how to fix it.

    For a slow job, start with check. To look around without a GPU, start with demo.
    """


def main() -> None:
    try:
        gpuwatch(prog_name="gpuwatch")
    except UserError as error:
        for line in str(error).split("\n"):
            click.echo(f"gpuwatch: {printable(line)}", err=True)
        sys.exit(BAD_USAGE)
