"""The page at `/`: its files, and the trends that it draws."""

import zlib
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib import resources

from fastapi import APIRouter, HTTPException, Request, Response

from gpuwatch.alerts.alert import moment
from gpuwatch.web.routes.common import Current
from gpuwatch.web.trends import STEP_S

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# Anyone on the box can name a job. Trusted Types makes the browser refuse to parse any string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # after an upgrade, old and new scripts must not mix
}

router = APIRouter(tags=["box"])


@dataclass(frozen=True, slots=True)
class GpuTrend:
    """Mean utilization in each step, the oldest first and the last about now. Null is unknown."""

    uuid: str
    utilization: list[float | None]


@dataclass(frozen=True, slots=True)
class TrendList:
    """`now` is the daemon's time. `age_seconds` is the age of the last look, and null before the first."""

    now: datetime
    age_seconds: float | None
    step_seconds: int
    gpus: list[GpuTrend]


@router.get("/api/v1/trends")
async def list_trends(board: Current) -> TrendList:
    """The last half hour of each GPU that had a reading in it. A restart forgets it."""
    published, now = board.published, board.clock()
    gpus = [GpuTrend(uuid, means) for uuid, means in board.trends.means(now).items()]
    return TrendList(moment(board.wall()), round(now - published.at, 1) if published else None, STEP_S, gpus)


@router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
async def get_page(request: Request) -> Response:
    return await get_file("index.html", request)


@router.api_route("/page/{name}", methods=["GET", "HEAD"], include_in_schema=False)
async def get_file(name: str, request: Request) -> Response:
    if (content := _files().get(name)) is None:
        raise HTTPException(404, "the page has no such file")
    headers = _HEADERS | {"ETag": f'"{zlib.crc32(content):08x}"'}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[_extension(name)])


@cache
def _files() -> dict[str, bytes]:
    """All read at once, so that no request's text ever becomes a path."""
    folder = resources.files("gpuwatch.web") / "page"
    return {file.name: file.read_bytes() for file in folder.iterdir() if _extension(file.name) in _MEDIA_TYPES}


def _extension(name: str) -> str:
    return name.rpartition(".")[2]
