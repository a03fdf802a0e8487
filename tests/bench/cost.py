"""What gpuwatch costs a box, beside nvitop-exporter, and whether that is within its budget: make bench.

Each figure is `rig cost`, which runs the exporter in a network that has only loopback.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).parents[2]
PEER, PEER_VENV = "nvitop-exporter==1.7.2", ROOT / ".venv-peer"
SERVE = [
    Path(sys.executable).with_name("gpuwatch"),
    "serve",
    "--listen",
    "127.0.0.1:{port}",
    "--state-dir",
    "{dir}/data",
]
EXPORTERS = {
    "nvitop-exporter, 1 s": [PEER_VENV / "bin/nvitop-exporter", "--hostname", "box", "--port", "{port}"],
    "gpuwatch, 5 s": SERVE,
    "gpuwatch, 1 s": [*SERVE, "--interval", "1s"],
}
COLUMNS = {
    "cpu_percent_of_core": "CPU, % of a core",
    "scrape_median_ms": "scrape, ms",
    "memory_mib": "PSS, MiB",
    "nvml_calls_per_second": "NVML calls/s",
    "series": "series",
}
# The most CPU, as a share of the peer's, at 5 s and at 1 s.
CPU_BUDGETS = {"busy-node": (1 / 3, 1), "shared-node": (1 / 6, 1 / 2)}
SCRAPE_BUDGET, MEMORY_BUDGET_MIB = 1 / 2, 75


def measure(case, command, seconds):
    rig = [sys.executable, ROOT / "tests/rig/rig", "cost", case, "--seconds", str(seconds), "--"]
    return json.loads(subprocess.run([*rig, *command], check=True, stdout=subprocess.PIPE).stdout)


def install_peer():
    if not (PEER_VENV / "bin/nvitop-exporter").exists():
        subprocess.run([sys.executable, "-m", "venv", PEER_VENV], check=True)
        subprocess.run([PEER_VENV / "bin/pip", "install", "--quiet", "--disable-pip-version-check", PEER], check=True)


def compare(box, seconds, rounds):
    """Medians. The exporters take turns, so that a slow minute of the machine weighs on each alike."""
    case = ROOT / f"tests/cases/load/{box}.toml"
    runs = [{name: measure(case, command, seconds) for name, command in EXPORTERS.items()} for _ in range(rounds)]
    return {name: {key: statistics.median(run[name][key] for run in runs) for key in COLUMNS} for name in EXPORTERS}


def budgets(box, figures):
    peer, default, fast = figures.values()
    cpu, scrape = "cpu_percent_of_core", "scrape_median_ms"
    yield "CPU at defaults / peer's", default[cpu] / peer[cpu], CPU_BUDGETS[box][0]
    yield "CPU at 1 s / peer's", fast[cpu] / peer[cpu], CPU_BUDGETS[box][1]
    yield "scrape time / peer's", max(default[scrape], fast[scrape]) / peer[scrape], SCRAPE_BUDGET
    yield "PSS, MiB", max(default["memory_mib"], fast["memory_mib"]), MEMORY_BUDGET_MIB


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=1)
    options, console, is_over = parser.parse_args(), Console(width=110), False
    install_peer()
    for box in CPU_BUDGETS:
        figures, table = compare(box, options.seconds, options.rounds), Table(box, *COLUMNS.values(), box=None)
        for name, row in figures.items():
            table.add_row(name, *(f"{value:g}" for value in row.values()))
        console.print(table)
        for name, value, budget in budgets(box, figures):
            console.print(f" {'OVER' if value > budget else 'ok  '} {name}: {value:.2f}, at most {budget:.2f}")
            is_over |= value > budget
    return int(is_over)


if __name__ == "__main__":
    sys.exit(main())
