"""`gpuwatch notify-test`."""

from pathlib import Path

import click

from gpuwatch.cli.common import config_option
from gpuwatch.errors import UserError


@click.command("notify-test")
@config_option
def notify_test(config_file: Path | None) -> None:
    """Send a marked sample alert to each destination.

    It needs no running daemon, tries each destination once, and sends even in a dry run. The exit status is 1 if any
    of them fails.
    """
    import socket
    import time

    from gpuwatch.config.loading import load_settings
    from gpuwatch.config.secrets import with_secrets
    from gpuwatch.notify.notifier import destinations
    from gpuwatch.notify.sample import sample_notice

    settings = with_secrets(load_settings(config_file))
    if not (wanted := destinations(settings)):
        raise UserError(
            "no destination is set; give slack.webhook_url, webhook.url or alertmanager.url in the config file. "
            "For a URL that is a systemd credential, set CREDENTIALS_DIRECTORY to its folder"
        )
    notice = sample_notice(settings.host_name or socket.gethostname(), _user_name(), time.time())
    has_failed = False
    for destination in wanted:
        outcome = destination.send([notice], time.time())
        has_failed |= outcome.result != "delivered"
        click.echo(f"{destination.name}: {outcome.result} ({outcome.detail})")
    if settings.notify.dry_run:
        click.echo("notify.dry_run is on, so the daemon only logs its own messages.")
    raise SystemExit(int(has_failed))


def _user_name() -> str:
    """The sample is the caller's own job, so that it also tries their entry in `slack.users`."""
    import getpass
    import os

    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
