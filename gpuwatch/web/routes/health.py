"""Whether the daemon is alive and ready. These never need the token."""

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Response

from gpuwatch.web.board import Board
from gpuwatch.web.routes.common import Current

router = APIRouter(tags=["health"])


@dataclass(frozen=True, slots=True)
class Status:
    """`blind` still counts as ready: the daemon is at work, and has an alert to tell."""

    status: Literal["ok", "starting", "blind", "stale"]


@router.get("/healthz", responses={503: {"model": Status}})
async def is_alive(board: Current, response: Response) -> Status:
    """503 only if sampling has stopped."""
    status = _status(board)
    response.status_code = 503 if status.status == "stale" else 200
    return status


@router.get("/readyz", responses={503: {"model": Status}})
async def is_ready(board: Current, response: Response) -> Status:
    """503 until the first look has been published, and if sampling has stopped."""
    status = _status(board)
    response.status_code = 503 if status.status in ("starting", "stale") else 200
    return status


def _status(board: Board) -> Status:
    if box := board.box:
        return Status("blind" if box.is_blind else "ok")
    return Status("stale" if board.is_stale else "starting")
