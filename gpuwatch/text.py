"""Small pieces of wording that every output shares."""

import re
from collections.abc import Iterable

MIB = 2**20
GIB = 2**30

# Control characters, bidirectional overrides, and the surrogates that undecodable bytes become.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Makes outside text safe to encode and to show in a terminal."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0] in "\t\n\r" else "\ufffd", text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def duration(seconds: float) -> str:
    """`45 s`, `2 min`, `3 h 5 min` or `2 d 4 h`, rounded down."""
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86400)
    if days:
        return f"{days} d {hours % 24} h".removesuffix(" 0 h")
    if hours:
        return f"{hours} h {minutes % 60} min".removesuffix(" 0 min")
    return f"{minutes} min" if minutes else f"{int(seconds)} s"


def size(count: float) -> str:
    return f"{count / GIB:.1f} GiB" if count >= GIB else f"{count / MIB:.0f} MiB"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{'es' if noun.endswith('s') else 's'}"


def gpu_list(indexes: Iterable[int]) -> str:
    """`GPU 3`, `GPUs 0, 1` or `GPUs 0, 4-7`."""
    ordered = sorted(set(indexes))
    runs: list[list[int]] = []
    for index in ordered:
        if runs and runs[-1][-1] == index - 1:
            runs[-1].append(index)
        else:
            runs.append([index])
    parts = (f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"{'GPU' if len(ordered) == 1 else 'GPUs'} {', '.join(parts)}"


def bar(ratio: float | None, width: int = 10) -> str:
    """A bar chart in text. Any use at all fills one cell, and unknown is not drawn as empty."""
    if ratio is None:
        return "?" * width
    filled = min(width, max(round(ratio * width), ratio > 0))
    return "█" * filled + "░" * (width - filled)


def percent(ratio: float | None) -> str:
    if ratio is None:
        return "n/a"
    return "<1%" if 0 < ratio < 0.005 else f"{ratio:.0%}"
