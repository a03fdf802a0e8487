"""`gpuwatch silence add|list|remove`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuwatch.cli.common import Duration, config_option, json_option, state_dir_option
from gpuwatch.errors import UserError
from gpuwatch.kinds import KINDS
from gpuwatch.text import counted, gpu_list, printable

if TYPE_CHECKING:
    from gpuwatch.cli.client import Client

ROUTE = "/api/v1/silences"


def _daemon_options(command: Callable[..., None]) -> Callable[..., None]:
    return config_option(state_dir_option(command))


@click.group()
def silence() -> None:
    """Stop messages about some alerts for a while.

    Anyone can silence their own jobs, and root can silence anything. A silenced alert stays visible.
    """


@silence.command()
@click.option("--job", metavar="ID", help="A job's id, as an alert or `gpuwatch status` gives it.")
@click.option("--user", metavar="NAME", help="Every job of this user.")
@click.option("--gpu", type=click.IntRange(0, 1023), metavar="INDEX", help="Every alert that names this GPU.")
@click.option("--kind", type=click.Choice(KINDS, case_sensitive=False), metavar="KIND", help="One kind of alert.")
@click.option("--for", "duration", type=Duration(), default="1d", show_default=True, help="How long it lasts.")
@click.option("--comment", required=True, help="Why, for whoever finds the silence.")
@_daemon_options
def add(config_file: Path | None, state_dir: str | None, **request: Any) -> None:
    """Silence the alerts that match every option given.

    \b
    Example:
      gpuwatch silence add --job 7011 --for 4h --comment "profiling on one GPU"
    """
    from pydantic import TypeAdapter

    from gpuwatch.alerts.alert import Alert
    from gpuwatch.alerts.silences import Silence
    from gpuwatch.cli.output import local_time

    if all(request[name] is None for name in ("job", "user", "gpu", "kind")):
        raise click.UsageError("Say what to silence, with --job, --user, --gpu or --kind.")
    daemon = _daemon(config_file, state_dir)
    _check_target(request, daemon)
    body = {name: printable(value) if isinstance(value, str) else value for name, value in request.items()}
    added = TypeAdapter(Silence).validate_python(daemon.request("POST", ROUTE, body))
    matching = sum(map(added.matches, daemon.get("/api/v1/alerts", list[Alert], "alerts")))
    click.echo(
        f"Silenced {added.matchers} until {local_time(added.ends_at)}; it matches {counted(matching, 'alert')} now."
    )
    places = {"--config": config_file, "--state-dir": state_dir}
    where = [str(word) for option in places.items() if option[1] for word in option]
    click.echo(f"To undo: gpuwatch silence remove {shlex.join([added.id, *where])}")


@silence.command("list")
@json_option
@_daemon_options
def list_(as_json: bool, config_file: Path | None, state_dir: str | None) -> None:
    """Show the silences that have not ended."""
    from gpuwatch.alerts.silences import Silence
    from gpuwatch.cli.output import local_time, print_table, write_json

    silences = _daemon(config_file, state_dir).get(ROUTE, list[Silence], "silences")
    if as_json:
        write_json({"silences": silences}, dict[str, list[Silence]])
    elif silences:
        rows = ((one.id, one.matchers, local_time(one.ends_at), one.author, one.comment) for one in silences)
        print_table(("ID", "MATCHES", "UNTIL", "BY", "COMMENT"), rows)
    else:
        click.echo("No silences.")


@silence.command()
@click.argument("silence_id", metavar="ID")
@_daemon_options
def remove(silence_id: str, config_file: Path | None, state_dir: str | None) -> None:
    """End a silence now."""
    if not (silence_id.isascii() and silence_id.isalnum()):
        raise UserError(f"{silence_id!r} is not a silence's id; `gpuwatch silence list` shows them")
    _daemon(config_file, state_dir).request("DELETE", f"{ROUTE}/{silence_id}")
    click.echo(f"Removed {silence_id}.")


def _daemon(config_file: Path | None, state_dir: str | None) -> "Client":
    from gpuwatch.cli.client import need_daemon
    from gpuwatch.config.loading import load_settings

    return need_daemon(load_settings(config_file, {"state_dir": state_dir}))


def _check_target(request: dict[str, Any], daemon: "Client") -> None:
    """Catches slips. A job that has yet to start may be silenced, and so may a user who has no job."""
    gpus = {gpu["index"] for gpu in daemon.request("GET", "/api/v1/gpus")["gpus"]}
    if gpus and request["gpu"] not in (None, *gpus):
        raise UserError(f"there is no GPU {request['gpu']} here, only {gpu_list(gpus)}")
    jobs = daemon.request("GET", "/api/v1/jobs")["jobs"]
    named = [job["id"] for job in jobs if request["job"] in (job["name"], *map(str, job["pids"]))]
    if named and all(job["id"] != request["job"] for job in jobs):
        raise UserError(f"--job takes the job's id, not its name or a PID: {', '.join(named[:5])}")
