"""Prints tables and JSON. Outside text stays text: no markup, and no control characters."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click
from pydantic import TypeAdapter
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuwatch.text import printable

PIPE_WIDTH = 200


def console(*, stderr: bool = False) -> Console:
    """Colours only a terminal, and respects NO_COLOR."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else PIPE_WIDTH)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, numbers_from: int | None = None) -> None:
    """The columns from `numbers_from` on are aligned right."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for position, heading in enumerate(headings):
        is_number = numbers_from is not None and position >= numbers_from
        table.add_column(heading, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console().print(table)


def print_json(value: object, shape: Any) -> None:
    click.echo(TypeAdapter(shape).dump_json(value, indent=2))


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M")
