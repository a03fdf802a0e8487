"""Lays out a verdict for a terminal or a log. Outside text stays text, and a fix stays pasteable."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Literal

from rich.console import Console
from rich.text import Text

from gpuwatch.cli.output import write
from gpuwatch.text import printable

Part = str | tuple[str, str]  # text, or text and its style
Mark = Literal["good", "bad", "doubt", "note", "none"]

WIDTH, WIDEST = 80, 100
MARKS: dict[Mark, tuple[str, str]] = {
    "good": ("✓", "green"),
    "bad": ("✗", "bold red"),
    "doubt": ("?", "bold yellow"),
    "note": ("!", "bold yellow"),
    "none": ("-", "dim"),
}
_IN_ASCII = str.maketrans("✓✗█░…·", "+x#.~|")
_BEFORE_A_UNIT = re.compile(r"(?<=[0-9]) (?=(?:s|min|h|d|W|[MG]iB)\b)")
_GLUE = "\ue000"  # rich breaks lines at a no-break space too


class Screen:
    """Collects lines, and writes them all at once."""

    def __init__(self, *, stderr: bool = False, log_width: int = WIDTH) -> None:
        self.console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
        self.width = max(40, min(self.console.width, WIDEST)) if self.console.is_terminal else log_width
        self._lines: list[Text] = []

    def gap(self) -> None:
        if self._lines and self._lines[-1].plain:
            self._lines.append(Text())

    def say(self, *parts: Part, lead: Sequence[Part] = ()) -> None:
        """A paragraph. Its later lines are indented as far as `lead` reaches."""
        start, text = _text(lead), _text(parts)
        text.plain = _BEFORE_A_UNIT.sub(_GLUE, text.plain)
        for line in text.wrap(self.console, max(20, self.width - start.cell_len)):
            line.plain = line.plain.replace(_GLUE, " ")
            self._lines.append(start + line)
            start = Text(" " * start.cell_len)

    def fix(self, text: str) -> None:
        """Flush left, because Python minds indentation. Only comments are wrapped."""
        for line in map(printable, text.split("\n")):
            if not line.startswith("# "):
                self._lines.append(Text(line, "cyan"))
                continue
            pieces = textwrap.wrap(line[2:], self.width - 2, break_long_words=False, break_on_hyphens=False)
            self._lines += [Text(f"# {piece}") for piece in pieces]

    def table(self, rows: Iterable[Sequence[Part | list[Part]]], right: Sequence[int] = ()) -> None:
        """One line a row, cut at the screen's edge. The columns in `right` are aligned right."""
        cells = [[_text(cell if isinstance(cell, list) else [cell]) for cell in row] for row in rows]
        widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
        for row in cells:
            for position, cell in enumerate(row):
                cell.align("right" if position in right else "left", widths[position])
            line = Text("  ").join(row)
            line.rstrip()
            line.truncate(self.width, overflow="ellipsis")
            self._lines.append(line)

    def show(self) -> None:
        with self.console.capture() as capture:
            for line in self._lines:
                line.rstrip()
                self.console.print(line, soft_wrap=True)
        text = capture.get()
        write(
            text if self.console.encoding.startswith("utf") else text.translate(_IN_ASCII), stderr=self.console.stderr
        )
        self._lines.clear()


def _text(parts: Iterable[Part]) -> Text:
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in pairs))
