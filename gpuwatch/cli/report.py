"""`gpuwatch report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwatch.cli.common import Duration, config_option, json_option, state_dir_option

if TYPE_CHECKING:
    from gpuwatch.alerts.report import Grouping, Report


@click.command()
@click.option("--since", type=Duration(), default="7d", show_default=True, help="How far back to look.")
@click.option("--by", type=click.Choice(["user", "kind", "cause", "job"], False), default="user", show_default=True)
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")
@config_option
@state_dir_option
def report(
    since: float, by: "Grouping", as_json: bool, as_csv: bool, config_file: Path | None, state_dir: str | None
) -> None:
    """Show where the GPU-hours went.

    Held is the time for which jobs had GPUs open or allotted, busy the part of it in which they computed, and wasted
    the part in which an alert found them blocked. A job that wastes time but blocks no GPU is counted in job-hours.

    It asks the running daemon, or else reads the store.
    """
    import time

    from gpuwatch.alerts import report as reports
    from gpuwatch.alerts.store.store import read_usage
    from gpuwatch.cli.client import find_daemon
    from gpuwatch.cli.output import write, write_json
    from gpuwatch.config.loading import load_settings
    from gpuwatch.config.places import stored_state_folder

    if as_json and as_csv:
        raise click.UsageError("Choose either --json or --csv.")
    settings = load_settings(config_file, {"state_dir": state_dir})
    if daemon := find_daemon(settings):
        result = daemon.get("/api/v1/report", reports.Report, since=f"{since:.0f}", by=by)
    else:
        start = reports.first_hour(now := time.time(), since)
        result = reports.summarise(read_usage(stored_state_folder(settings), start), by, start, now)
    if as_json:
        write_json(result, reports.Report)
    elif as_csv:
        write(reports.as_csv(result))
    else:
        _print(result)


def _print(result: "Report") -> None:
    from gpuwatch.cli.output import local_time, print_table

    if not result.rows:
        click.echo(f"No job has held a GPU since {local_time(result.since)}.")
        return
    click.echo(f"GPU-hours from {local_time(result.since)} to {local_time(result.until)}\n")
    names = ["JOB", "ID", "USER"] if result.by == "job" else [result.by.upper()]
    rows = (
        [row.name, row.job_id or "", row.user or ""][: len(names)]
        + [
            f"{hours:.2f}"
            for hours in (row.held_gpu_hours, row.busy_gpu_hours, row.wasted_gpu_hours, row.wasted_job_hours)
        ]
        for row in (*result.rows, result.total)
    )
    print_table([*names, "HELD", "BUSY", "WASTED", "WASTED JOB-HOURS"], rows, numbers_from=len(names))
