"""`gpuwatch serve` and `gpuwatch demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwatch.cli.common import config_option, state_dir_option

if TYPE_CHECKING:
    from gpuwatch.config.settings import Settings

listen_option = click.option("--listen", metavar="HOST:PORT", help="Where to serve.  [default: 127.0.0.1:21400]")

_DEMO_HOLDS = {"stranded_gpus": "6s", "training_without_gpu": "6s", "idle_allocation": "10s"}
_DEMO_DEFAULTS = {
    "interval": "1s",
    "rules": {kind: {"for": hold} for kind, hold in _DEMO_HOLDS.items()},
    "slack": {"group_wait": "2s"},
}


@click.command()
@config_option
@listen_option
@state_dir_option
@click.option("--interval", metavar="DURATION", help="The time between looks, at most 10s.  [default: 5s]")
@click.option(
    "--check-config", is_flag=True, help="Only check the settings and their secrets; exit 2 if they are wrong."
)
def serve(config_file: Path | None, check_config: bool, **flags: str | None) -> None:
    """Watch this machine's GPUs, and serve metrics and alerts.

    Flags win over GPUWATCH_* variables, and those over the config file. SIGHUP reloads the file.
    """
    from gpuwatch.config.loading import load_settings
    from gpuwatch.config.secrets import with_secrets
    from gpuwatch.daemon import service
    from gpuwatch.sampling.live import LiveBox
    from gpuwatch.web.server import load_tls

    if check_config:
        load_tls(with_secrets(load_settings(config_file, flags)).access)
        click.echo("The settings are valid.")
        return
    service.serve(lambda: load_settings(config_file, flags), lambda settings: LiveBox(settings.host_name))


@click.command()
@click.option(
    "--config", "config_file", type=click.Path(path_type=Path), metavar="FILE", help="A TOML file of settings."
)
@listen_option
@click.option("--state-dir", metavar="DIR", help="The state folder.  [default: a temporary one]")
@click.option("--host-name", metavar="NAME", help="The simulated machine's name.  [default: simulated-box]")
def demo(config_file: Path | None, **flags: str | None) -> None:
    """Run the daemon on a simulated box. No GPU is needed.

    Three of its four jobs waste GPUs, and their alerts fire within seconds instead of minutes. Unless --config sets
    a destination, the log shows what Slack would get.
    """
    import shlex
    import tempfile
    from contextlib import ExitStack

    from gpuwatch.daemon import service
    from gpuwatch.sampling.demo import DemoBox

    with ExitStack() as cleanup:
        folder = flags["state_dir"] or cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gpuwatch-demo-"))
        click.echo(
            "This box is SIMULATED: its GPUs, jobs and users are made up. Ctrl-C stops it.\n"
            f"To try status, report or silence on it, add: --state-dir {shlex.quote(folder)}",
            err=True,
        )
        service.serve(lambda: _demo_settings(config_file, flags, folder), lambda settings: DemoBox(settings.host_name))


def _demo_settings(config_file: Path | None, flags: dict[str, str | None], folder: str) -> "Settings":
    from gpuwatch.config.loading import load_settings
    from gpuwatch.config.secrets import with_secrets
    from gpuwatch.notify.notifier import destinations

    defaults = _DEMO_DEFAULTS | {"state_dir": folder}
    settings = load_settings(config_file, flags, defaults=defaults)
    if destinations(with_secrets(settings)):
        return settings
    return load_settings(config_file, flags, defaults=defaults | {"notify": {"dry_run": True}})
