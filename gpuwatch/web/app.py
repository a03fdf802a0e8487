"""Puts the routes together."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse

from gpuwatch import __version__
from gpuwatch.text import printable, shorten
from gpuwatch.web.access import Guard
from gpuwatch.web.board import Board
from gpuwatch.web.metrics import MetricsPage
from gpuwatch.web.routes import alerts, box, health, page, report, silences
from gpuwatch.web.routes.common import problems

_METRICS_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def create_app(board: Board) -> FastAPI:
    # FastAPI's own documentation pages would load scripts from elsewhere.
    app = FastAPI(
        title="gpuwatch", version=__version__, docs_url=None, redoc_url=None, responses=problems(401, 403, 422)
    )
    app.state.board = board
    app.add_middleware(Guard, board=board)
    metrics = MetricsPage(board)

    @app.get("/metrics", response_class=PlainTextResponse, tags=["metrics"])
    async def get_metrics() -> Response:
        """Prometheus's text format."""
        return Response(metrics.render(), media_type=_METRICS_FORMAT)

    @app.exception_handler(RequestValidationError)
    async def explain(request: Request, error: RequestValidationError) -> Response:
        """Like every other refusal, one line of text. The default would echo the input."""
        reasons = map(_reason, error.errors()[:5])
        return JSONResponse({"detail": printable(shorten("; ".join(reasons), 1000))}, 422)

    for routes in (alerts, box, silences, report, health, page):
        app.include_router(routes.router)
    return app


def _reason(problem: Mapping[str, Any]) -> str:
    field = next((part for part in problem["loc"][1:] if isinstance(part, str)), "body")
    return f"{field}: {problem['msg'].removeprefix('Value error, ')}"
