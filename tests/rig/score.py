"""Runs `gpuwatch serve` in each case's box, in real time, and judges what /api/v1/alerts says."""

from __future__ import annotations

import argparse
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import case as cases
from case import Case
from launch import Running, running_box

DEADLINE_S = 180
HEADLINE_KINDS = ("stranded_gpus", "training_without_gpu")  # judged on their default settings
PATIENT_KINDS = ("starved_gpu", "idle_allocation", "stalled_job", "crowded_gpu")  # `for` is shortened
PATIENT_HOLD_S = 120
_starting = threading.Semaphore(2)
_stop = threading.Event()

Alert = dict[str, Any]


@dataclass
class Verdict:
    expected: int = 0
    seconds_to_fire: list[float] = field(default_factory=list)
    causes_expected: int = 0
    causes_right: int = 0
    false_alarms: int = 0
    faults: list[str] = field(default_factory=list)


def watch(box: Running, seconds: float) -> dict[str, Alert]:
    """Every alert seen firing, as last seen, with when it first fired and whether it still does."""
    fired: dict[str, Alert] = {}
    start = time.monotonic()
    while (now := time.monotonic() - start) < seconds and not _stop.is_set():
        alerts = json.loads(box.get("/api/v1/alerts"))["alerts"]
        firing = {alert["id"]: alert for alert in alerts if alert["state"] == "firing"}
        for key, alert in firing.items():
            fired[key] = alert | {"_after": fired.get(key, {}).get("_after", now)}
        for key, alert in fired.items():
            alert["_still"] = key in firing
        _stop.wait(3)
    return fired


def blames(alert: Alert, expect: dict[str, Any], pids: dict[str, list[int]]) -> bool:
    blamed = set((alert.get("job") or {}).get("pids", []))
    culprits = set(pids.get(expect.get("process"), []))
    return alert["kind"] == expect["kind"] and (not culprits or bool(blamed & culprits))


def judge(case: Case, args: argparse.Namespace) -> Verdict:
    holds = dict.fromkeys(PATIENT_KINDS, PATIENT_HOLD_S)
    holds |= dict.fromkeys(HEADLINE_KINDS + PATIENT_KINDS, args.hold) if args.hold else {}
    kinds = args.kinds.split(",") if args.kinds else None
    config = "".join(f'[rules.{k}]\nfor = "{s}s"\n' for k, s in holds.items() if kinds is None or k in kinds)
    command = [args.gpuwatch, "serve", "--listen", "127.0.0.1:{port}", "--state-dir", "{dir}/data",
               "--config", "{dir}/config.toml"]  # fmt: skip
    expects = [expect for expect in case.expect if kinds is None or expect["kind"] in kinds]
    verdict = Verdict(expected=len(expects), causes_expected=sum("cause" in expect for expect in expects))
    try:
        with ExitStack() as stack:
            with _starting:
                if _stop.is_set():
                    return verdict
                box = stack.enter_context(running_box(case.path, command, quiet=True, config=config))
                box.wait_for("/api/v1/alerts")
            pids = box.pids()
            fired = list(watch(box, args.seconds).values())
    except (OSError, KeyError, TypeError, ValueError) as error:
        verdict.faults.append(f"no answer: {error!r}")
        return verdict

    for expect in expects:
        matches = [alert for alert in fired if blames(alert, expect, pids)]
        if not matches:
            verdict.faults.append(f"missed {expect['kind']}")
            continue
        alert = matches[0]
        verdict.seconds_to_fire.append(alert["_after"])
        if len(matches) > 1 or not alert["_still"]:
            verdict.faults.append(f"{expect['kind']} was not one steady alert")
        if "gpus" in expect and sorted(alert.get("gpus", [])) != expect["gpus"]:
            verdict.faults.append(f"{expect['kind']} names GPUs {alert.get('gpus')}, not {expect['gpus']}")
        if "severity" in expect and alert.get("severity") != expect["severity"]:
            verdict.faults.append(f"{expect['kind']} is {alert.get('severity')}, not {expect['severity']}")
        for name in expect.get("spares", []):
            if set(pids[name]) & set(alert["job"]["pids"]):
                verdict.faults.append(f"{expect['kind']} also blames {name}")
        cause = (alert.get("cause") or {}).get("code")
        verdict.causes_right += cause in expect.get("cause", [])
        if args.causes and "cause" in expect and cause not in expect["cause"]:
            verdict.faults.append(f"cause is {cause}, not {' or '.join(expect['cause'])}")
    for alert in fired:
        if alert["kind"] not in case.allow and not any(blames(alert, expect, pids) for expect in case.expect):
            verdict.false_alarms += 1
            verdict.faults.append(f"false alarm: {alert['kind']}: {alert.get('summary')}")
    return verdict


def main(args: argparse.Namespace) -> int:
    paths = [file for path in args.cases for file in (sorted(path.rglob("*.toml")) if path.is_dir() else [path])]
    boxes = [cases.load(path) for path in paths]
    if not boxes:
        raise SystemExit("no case files found")
    with ThreadPoolExecutor(150) as pool:
        try:
            verdicts = list(pool.map(lambda case: judge(case, args), boxes))
        finally:
            _stop.set()
    for case, verdict in zip(boxes, verdicts, strict=True):
        print("FAIL" if verdict.faults else "ok  ", case.path.stem, "; ".join(verdict.faults))
    caught = [seconds for verdict in verdicts for seconds in verdict.seconds_to_fire]
    print(
        f"{sum(not v.faults for v in verdicts)}/{len(verdicts)} boxes right; "
        f"caught {len(caught)}/{sum(v.expected for v in verdicts)}, slowest after {max(caught, default=0):.0f} s; "
        f"{sum(v.false_alarms for v in verdicts)} false alarms; "
        f"cause right {sum(v.causes_right for v in verdicts)}/{sum(v.causes_expected for v in verdicts)}"
    )
    return int(any(verdict.faults for verdict in verdicts))
