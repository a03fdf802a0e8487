"""Sums the ledger's lines into GPU-hours by user, kind, cause or job."""

import csv
import io
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from datetime import datetime
from typing import Literal

from gpuwatch.alerts.alert import moment
from gpuwatch.alerts.ledger import Line, Seconds

HOUR = 3600
NO_ALERT, NO_JOB = "(no alert)", "(no job)"

Grouping = Literal["user", "kind", "cause", "job"]


@dataclass(frozen=True, slots=True)
class Row:
    """`name` is the user, kind, cause or job. `job_id` and `user` are set when the report is by job."""

    name: str
    job_id: str | None
    user: str | None
    held_gpu_hours: float
    busy_gpu_hours: float
    wasted_gpu_hours: float
    wasted_job_hours: float


@dataclass(frozen=True, slots=True)
class Report:
    since: datetime
    until: datetime
    by: Grouping
    rows: list[Row]  # the most wasteful first
    total: Row


def first_hour(now: float, period: float) -> float:
    """The ledger is kept by the hour, so a report starts at a whole one."""
    return max(0.0, (now - period) // HOUR * HOUR)


def summarise(usage: Iterable[tuple[Line, Seconds]], by: Grouping, since: float, until: float) -> Report:
    sums: dict[str, Seconds] = {}
    largest: dict[str, tuple[float, Line]] = {}  # a job that ran several programs is named after the longest
    total = Seconds()
    for line, seconds in usage:
        key = {"user": line.user, "kind": line.kind, "cause": line.cause, "job": line.job_id}[by]
        sums.setdefault(key, Seconds()).add(seconds)
        largest[key] = max(largest.get(key, (seconds.held, line)), (seconds.held, line))
        total.add(seconds)
    rows = []
    for key, seconds in sums.items():
        line = largest[key][1]
        if by == "job" and key:
            rows.append(_row(line.job_name, seconds, line.job_id, line.user))
        else:
            rows.append(_row(key or (NO_ALERT if by in ("kind", "cause") else NO_JOB), seconds))
    rows.sort(key=lambda row: (-row.wasted_gpu_hours, -row.wasted_job_hours, -row.held_gpu_hours, row.name))
    return Report(moment(since), moment(until), by, rows, _row("total", total))


def as_csv(report: Report) -> str:
    shown = [field.name for field in fields(Row) if report.by == "job" or field.name not in ("job_id", "user")]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([report.by, *shown[1:]])
    for row in report.rows:
        cells = zip(fields(Row), astuple(row), strict=True)
        writer.writerow([_inert(cell) for field, cell in cells if field.name in shown])
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20"))
        else cell
    )


def _row(name: str, seconds: Seconds, job_id: str | None = None, user: str | None = None) -> Row:
    held, busy, wasted, wasted_job = (round(max(0.0, value) / HOUR, 4) for value in astuple(seconds))
    return Row(name, job_id, user, held, busy, wasted, wasted_job)
