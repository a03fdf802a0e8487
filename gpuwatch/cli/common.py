"""Options that several commands share. Like every file here, it imports little until a command runs."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A TOML file of settings.  [default: /etc/gpuwatch/config.toml, if it can be read]",
)
state_dir_option = click.option(
    "--state-dir",
    metavar="DIR",
    help="The daemon's state folder.  [default: /var/lib/gpuwatch for root, else ~/.local/state/gpuwatch]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Duration(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from gpuwatch.config.values import parse_duration

        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
