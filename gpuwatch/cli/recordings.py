"""`gpuwatch record` and `gpuwatch replay`."""

from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwatch.cli.common import Duration, config_option, json_option
from gpuwatch.errors import UserError
from gpuwatch.text import counted, duration

if TYPE_CHECKING:
    from gpuwatch.replay import Timeline


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--for", "seconds", type=Duration(), help="How long to record.  [default: until Ctrl-C]")
@click.option("--interval", metavar="DURATION", help="The time between looks.  [default: 5s]")
@click.option("--demo", is_flag=True, help="Record the simulated box instead of this machine.")
@config_option
def record(file: Path, seconds: float | None, interval: str | None, demo: bool, config_file: Path | None) -> None:
    """Record what gpuwatch sees to FILE, for replay.

    FILE is compressed JSON Lines, such as box.jsonl.gz. It holds user names and command lines, with secrets masked.
    """
    import os
    import signal

    from gpuwatch.config.loading import load_settings
    from gpuwatch.sampling.demo import DemoBox
    from gpuwatch.sampling.live import LiveBox
    from gpuwatch.sampling.pacing import paced
    from gpuwatch.sampling.recording import Recorder

    settings, count, is_blind = load_settings(config_file, {"interval": interval}), 0, False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream,
            closing(Recorder(stream)) as recorder,
            closing((DemoBox if demo else LiveBox)(settings.host_name)) as source,
            suppress(KeyboardInterrupt),
        ):
            click.echo(f"Recording to {file}. Ctrl-C stops it.", err=True)
            for snapshot in paced(source, settings.interval, float("inf") if seconds is None else seconds):
                recorder.write(snapshot)
                count, is_blind = count + 1, not snapshot.gpus
    except FileExistsError:
        raise UserError(f"{file} exists already; choose another name") from None
    except OSError as error:
        raise UserError(f"{file} cannot be written: {error.strerror}") from None
    warning = " No GPU could be read; `gpuwatch doctor` says why." if is_blind else ""
    click.echo(f"Recorded {counted(count, 'snapshot')}.{warning}", err=True)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@config_option
@json_option
def replay(file: Path, config_file: Path | None, as_json: bool) -> None:
    """Replay a recording, and print the alerts' timeline.

    Try other thresholds with --config. A recording that is cut short is replayed as far as it goes, and then the exit
    status is 2.
    """
    from gpuwatch.cli.output import write_json
    from gpuwatch.config.loading import load_settings
    from gpuwatch.replay import Replay, Timeline
    from gpuwatch.sampling.recording import read_recording

    run = Replay(load_settings(config_file))
    try:
        for snapshot in read_recording(file):
            run.take(snapshot)
    finally:
        if run.timeline.snapshots and as_json:
            write_json(run.timeline, Timeline)
        elif run.timeline.snapshots:
            _print(run.timeline)
    if not run.timeline.snapshots:
        raise UserError(f"{file} holds no snapshots")


def _print(timeline: "Timeline") -> None:
    from datetime import timedelta

    from gpuwatch.cli.output import print_table

    rows = [
        (
            f"+{timedelta(seconds=round(event.seconds))}",
            event.event,
            event.alert.kind,
            event.alert.job.user if event.alert.job else "",
            event.alert.resolution or f"{event.alert.summary} ({event.alert.cause.code})",
        )
        for event in timeline.events
    ]
    if rows:
        print_table(("TIME", "EVENT", "KIND", "USER", "WHAT"), rows)
    fired = sum(event.event == "firing" for event in timeline.events)
    firing = sum(alert.state == "firing" for alert in timeline.alerts)
    click.echo(
        f"{counted(timeline.snapshots, 'snapshot')} over {duration(timeline.seconds)}: "
        f"{counted(fired, 'alert')} fired, {firing} still firing at the end."
    )
