"""Live and past alerts."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool

from gpuwatch.alerts.alert import Alert, State
from gpuwatch.alerts.filters import AlertFilter
from gpuwatch.config.values import nearest
from gpuwatch.kinds import Kind, Severity
from gpuwatch.web.access import Asker
from gpuwatch.web.routes.common import Current, problems

_PARAMETERS = ("state", "kind", "severity", "user", "job", "gpu", "silenced", "limit", "cursor")

router = APIRouter(prefix="/api/v1/alerts", tags=["alerts"])


@dataclass(frozen=True, slots=True)
class AlertList:
    """Where more past alerts match, `next_cursor` fetches them."""

    alerts: list[Alert]
    next_cursor: int | None = None


@router.get("")
async def list_alerts(
    request: Request,
    board: Current,
    caller: Asker,
    state: State | None = None,
    kind: Kind | None = None,
    severity: Severity | None = None,
    user: str | None = None,
    job: Annotated[str | None, Query(description="A job's id.")] = None,
    gpu: Annotated[int | None, Query(ge=0, le=1023)] = None,
    silenced: bool | None = None,
    limit: Annotated[int, Query(ge=1, le=1000, description="The size of a page of past alerts.")] = 100,
    cursor: Annotated[int | None, Query(ge=0, le=2**53)] = None,
) -> AlertList:
    """Pending and firing alerts, the most urgent first. With `state=resolved`, past alerts, the newest first."""
    if unknown := request.query_params.keys() - _PARAMETERS:  # a misspelt filter would let every alert through
        raise HTTPException(422, f"{min(unknown)}: is not a parameter; {nearest(min(unknown), _PARAMETERS)}")
    wanted, next_cursor = AlertFilter(None, kind, severity, user, job, gpu, silenced), None
    if state == "resolved":
        page = await run_in_threadpool(board.store.past_alerts, wanted, limit + 1, cursor)
        alerts = [alert for _, alert in page[:limit]]
        next_cursor = page[limit - 1][0] if len(page) > limit else None
    else:
        alerts = [alert for alert in board.alerts if state in (None, alert.state) and wanted.matches(alert)]
    return AlertList([alert if caller.sees_commands else alert.without_command() for alert in alerts], next_cursor)


@router.get("/{alert_id}", responses=problems(404))
async def get_alert(alert_id: str, board: Current, caller: Asker) -> Alert:
    """One alert, live or past."""
    found = [alert for alert in board.alerts if alert.id == alert_id]
    found = found or [alert for _, alert in await run_in_threadpool(board.store.past_alerts, AlertFilter(alert_id), 1)]
    if not found:
        raise HTTPException(404, "no alert has this id; one that never fired is not kept")
    return found[0] if caller.sees_commands else found[0].without_command()
