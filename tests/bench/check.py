"""What `gpuwatch check` says in headline and healthy boxes, and how soon: python -m tests.bench.check. Needs root."""

import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.rig import case as rig
from tests.support.boxed import gpuwatch_as, in_box
from tests.support.cases import case_paths
from tests.support.daemon import GPUWATCH

AT_ONCE, BUDGET_S = 4, 15
# Inside the box, so that the time it takes to build one is left out.
TIMED = "bash", "-c", 'TIMEFORMAT=%R; time "$@"', "bash"


def culprit(case):
    return case.processes[case.copies[case.expect[0]["process"]][0]]


def check(case, command):
    """Its exit status, whether its verdict is right, and its seconds."""
    result = in_box(case.path.stem, *TIMED, *command, "check", "--json")
    found = [(alert["kind"], alert["cause"]["code"]) for alert in json.loads(result.stdout)["alerts"]]
    is_right = (result.returncode == 1) == bool(case.expect) and all(
        any(kind == expect["kind"] and cause in expect.get("cause", [cause]) for kind, cause in found)
        for expect in case.expect
    )
    if not is_right:
        print(f"WRONG {case.path.stem}: exit {result.returncode}, {found}")
    return result.returncode, is_right, float(result.stderr.split()[-1])


def measure(title, cases, command_for):
    with ThreadPoolExecutor(AT_ONCE) as pool:
        statuses, rights, seconds = zip(*pool.map(lambda case: check(case, command_for(case)), cases), strict=True)
    exits = ", ".join(f"{count} exit {status}" for status, count in sorted(Counter(statuses).items()))
    print(f"{title}: {sum(rights)}/{len(cases)} right; {exits}; slowest {max(seconds):.1f} s", flush=True)
    return all(rights) and max(seconds) <= BUDGET_S


def main():
    headline, healthy = (list(map(rig.load, case_paths(folder))) for folder in ("headline", "healthy"))
    running = [case for case in headline if not culprit(case).starts_s]
    passed = [
        measure("headline, as root", running, lambda case: [GPUWATCH]),
        measure("headline, as the owner", running, lambda case: gpuwatch_as(culprit(case).uid)),
        measure("healthy, as root", healthy, lambda case: [GPUWATCH]),
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
