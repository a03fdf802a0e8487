"""What every file of routes needs."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from gpuwatch.web.board import Board


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a request was refused."""

    detail: str


async def _board_of(request: Request) -> Board:
    board: Board = request.app.state.board
    return board


Current = Annotated[Board, Depends(_board_of)]


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}
