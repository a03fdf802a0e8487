"""Writes text, tables and JSON. Outside text stays text: no markup, and no control characters."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuwatch.text import printable

PIPE_WIDTH = 200


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, numbers_from: int | None = None) -> None:
    """The columns from `numbers_from` on are aligned right."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for position, heading in enumerate(headings):
        is_number = numbers_from is not None and position >= numbers_from
        table.add_column(heading, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else PIPE_WIDTH)
    with console.capture() as capture:
        console.print(table)
    write("".join(f"{line.rstrip()}\n" for line in capture.get().splitlines()))


def write(text: str, *, stderr: bool = False) -> None:
    """A reader that has gone, as `head` does, changes no exit status."""
    stream = sys.stderr if stderr else sys.stdout
    try:
        stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def write_json(value: object, shape: Any) -> None:
    """In ASCII, so that it means the same in any locale."""
    write(json.dumps(TypeAdapter(shape).dump_python(value, mode="json"), indent=2) + "\n")


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M")
