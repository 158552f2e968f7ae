"""The addresses of the page and of the data that it shows."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from plantwatch.state.database import Unavailable
from plantwatch.values.errors import UserError
from plantwatch.web.api import Query, status
from plantwatch.web.events import CSV_PAGE, EventQuery, as_csv, explained, listed
from plantwatch.web.overview import Daemon
from plantwatch.web.trends import TrendQuery, trends

T = TypeVar("T")

TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
PACK_FROM = 4_000  # bytes, from which an answer is compressed, on a thread


def page_files() -> dict[str, bytes]:
    found = (files("plantwatch.web") / "page").iterdir()
    return {each.name: each.read_bytes() for each in found if PurePath(each.name).suffix in TYPES}


def page_routes(daemon: Daemon) -> dict[str, Handler]:
    contents = {f"/{name}": body for name, body in page_files().items()}

    async def file(request: web.Request) -> web.Response:
        path = "/index.html" if request.path == "/" else request.path
        return _response(contents[path], TYPES[PurePath(path).suffix])

    async def fleet(request: web.Request) -> web.Response:
        return _json(status(daemon.overview(), _read(request, Query)))

    async def events(request: web.Request) -> web.Response:
        return _json(await listed(daemon.overview(), _read(request, EventQuery)))

    async def events_csv(request: web.Request) -> web.Response:
        wanted = _read(request, EventQuery).filter()
        first = await daemon.overview().past.events(wanted, CSV_PAGE)  # here a failure can still be reported
        headers = {"Content-Disposition": 'attachment; filename="events.csv"'}
        return web.Response(
            body=as_csv(daemon, wanted, first), content_type="text/csv", charset="utf-8", headers=headers
        )

    async def event(request: web.Request) -> web.Response:
        found = await explained(daemon.overview(), request.match_info["id"])
        return _json(found) if found else _json({"error": "there is no such event here, or no longer"}, 404)

    async def asset(request: web.Request) -> web.Response:
        return _json(await trends(daemon.overview(), _read(request, TrendQuery)))

    def data(answer: Callable[[web.Request], Awaitable[web.Response]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            await daemon.give_way()
            try:
                return await answer(request)
            except (UserError, msgspec.ValidationError) as error:
                return _json({"error": str(error)}, 400)
            except Unavailable as error:
                return _json({"error": str(error)}, 503)

        return handle

    answers = {
        "/api": fleet,
        "/api/events": events,
        "/api/events.csv": events_csv,
        "/api/events/{id}": event,
        "/api/trends": asset,
    }
    return dict.fromkeys(["/", *contents], file) | {path: data(answer) for path, answer in answers.items()}


def _read(request: web.Request, kind: type[T]) -> T:
    return msgspec.convert(dict(request.query), kind, strict=False)


def _json(answer: Any, status: int = 200) -> web.Response:
    return _response(msgspec.json.encode(answer), "application/json", status)


def _response(body: bytes, kind: str, status: int = 200) -> web.Response:
    response = web.Response(body=body, status=status, content_type=kind, charset="utf-8", zlib_executor_size=PACK_FROM)
    if len(body) > PACK_FROM:
        response.enable_compression()
    return response
