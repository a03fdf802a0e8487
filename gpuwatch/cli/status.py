"""`gpuwatch status`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwatch.cli.common import config_option, json_option, state_dir_option

if TYPE_CHECKING:
    from gpuwatch.config.settings import Settings
    from gpuwatch.diagnosis.overview import Overview


@click.command()
@click.option("--fixes", is_flag=True, help="Show each alert's cause and fix.")
@click.option("--url", metavar="URL", help="Ask the daemon or demo at this address, such as http://gpu-7:21400.")
@json_option
@config_option
@state_dir_option
def status(fixes: bool, url: str | None, as_json: bool, config_file: Path | None, state_dir: str | None) -> None:
    """Show the alerts, GPUs and jobs on one screen.

    It asks the running daemon. Without one, it looks for itself for two seconds.
    If the daemon at --url needs its token, put that in GPUWATCH_ACCESS_TOKEN.
    """
    from gpuwatch.cli.output import write_json
    from gpuwatch.cli.remote import Remote
    from gpuwatch.cli.screen import Screen
    from gpuwatch.cli.status_view import draw_overview
    from gpuwatch.config.loading import load_settings
    from gpuwatch.diagnosis import looking
    from gpuwatch.diagnosis.overview import Overview, from_checkup, from_daemon

    if url is not None:
        remote = Remote(url)
        overview = from_daemon(remote.address, remote.get)
    else:
        settings = load_settings(config_file, {"state_dir": state_dir})
        overview = ask_daemon(settings) or from_checkup(looking.check(settings))
    if as_json:
        write_json(overview, Overview)
    else:
        draw_overview(screen := Screen(), overview, with_fixes=fixes)
        screen.show()


def ask_daemon(settings: "Settings") -> "Overview | None":
    from gpuwatch.cli.client import find_daemon
    from gpuwatch.diagnosis.overview import from_daemon

    client = find_daemon(settings)
    return from_daemon(str(client.socket), lambda path: client.request("GET", path)) if client else None
