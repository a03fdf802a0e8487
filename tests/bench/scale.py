"""The shared node at its own size and at ten times that: python -m tests.bench.scale. Needs root."""

import re
import sys
import tempfile
from pathlib import Path

from tests.bench.cost import ROOT, SERVE, measure

FACTOR = 10


def main():
    case = ROOT / "tests/cases/load/shared-node.toml"
    head, processes = case.read_text().split("[[process]]", 1)
    processes = re.sub(r"(?m)^count = (\d+)", lambda match: f"count = {int(match[1]) * FACTOR}", processes)
    processes = re.sub(r"memory_mib = (\d+)", lambda match: f"memory_mib = {int(match[1]) // FACTOR}", processes)
    processes = re.sub(r"sm = (\d+)", lambda match: f"sm = {int(match[1]) / FACTOR}", processes)
    with tempfile.TemporaryDirectory() as folder:
        (large := Path(folder, "large.toml")).write_text(f"{head}[[process]]{processes}")
        small_figures, large_figures = (measure(path, SERVE, 60) for path in (case, large))
    for name, small in small_figures.items():
        print(f"{name:24}{small:8g}{large_figures[name]:8g}  x{large_figures[name] / small:.1f}")
    return int(
        any(large_figures[name] > FACTOR * small_figures[name] for name in ("cpu_percent_of_core", "memory_mib"))
    )


if __name__ == "__main__":
    sys.exit(main())
