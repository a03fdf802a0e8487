"""`gpuwatch run`."""

from functools import partial
from pathlib import Path

import click


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.option(
    "--config",
    "config_file",
    type=click.Path(readable=False, path_type=Path),  # no fault of the file may keep the job from starting
    metavar="FILE",
    help="A TOML file of settings. If it is broken, the defaults are used.",
)
def run(command: tuple[str, ...], config_file: Path | None) -> None:
    """Run a command, and speak up if it wastes its GPUs.

    The command keeps its terminal, environment, signals and exit status, and goes on if gpuwatch fails.
    Notes go to stderr: one for each diagnosis, and a summary of each GPU's use at the end.

    \b
    Example:
      gpuwatch run -- python train.py --epochs 90
    """
    from gpuwatch.diagnosis.wrapper import wrap

    wrap(command, partial(_watch, config_file))


def _watch(config_file: Path | None, pid: int, lifeline: int) -> None:
    """Runs in a process of its own, so the job need not wait for these imports or suffer from them."""
    from gpuwatch.cli import run_view
    from gpuwatch.diagnosis.escort import escort

    escort(pid, lifeline, config_file, run_view.tell, run_view.summarise)
