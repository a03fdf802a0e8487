"""Where the GPU-hours went."""

from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Response

from gpuwatch.alerts.report import Grouping, Report, as_csv, first_hour, summarise
from gpuwatch.config.values import parse_duration
from gpuwatch.web.routes.common import Current

router = APIRouter(prefix="/api/v1", tags=["report"])


@router.get("/report", response_model=Report, responses={200: {"content": {"text/csv": {}}}})
def get_report(
    board: Current,
    since: Annotated[str, Query(description="How far back, as a duration such as 24h or 7d.")] = "7d",
    by: Grouping = "user",
    form: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> Report | Response:
    """Held, busy and wasted GPU-hours."""
    try:
        start = first_hour(board.wall(), parse_duration(since))
    except ValueError as error:
        raise HTTPException(422, f"since: {error}") from None
    report = summarise(board.store.usage(start), by, start, board.wall())
    return Response(as_csv(report), media_type="text/csv") if form == "csv" else report
