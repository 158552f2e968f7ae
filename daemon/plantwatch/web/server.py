"""The HTTP listener."""

import contextlib
import ipaddress
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from plantwatch.values.errors import at
from plantwatch.web.listener import Listener
from plantwatch.web.metrics import render
from plantwatch.web.overview import Daemon
from plantwatch.web.routes import page_routes

STALLED_SECONDS = 10
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
# Names that nobody can register. By the last two, a container on a desktop reaches its host's loopback.
LOCAL_NAMES = "localhost", "host.docker.internal", "host.containers.internal"


def accepts(host: str, listen: str, bound: list[str]) -> bool:
    """Whether to answer a request with this Host header, on a listener named `listen` with these addresses.

    A web page can point its own name at 127.0.0.1 and read whatever answers, but its requests still carry that name.
    """
    if not all(ipaddress.ip_address(address).is_loopback for address in bound):
        return True
    name = (host[1:].partition("]") if host.startswith("[") else host.partition(":"))[0].lower().removesuffix(".")
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return name in (*LOCAL_NAMES, listen.lower()) or name.endswith(".localhost")


@contextlib.asynccontextmanager
async def serve(daemon: Daemon, address: tuple[str, int], place: str) -> AsyncIterator[None]:
    """`place` is where the user wrote the address."""

    listener = Listener()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not accepts(request.headers.get("Host", "localhost"), address[0], listener.addresses):
            text = "this listener is for this machine: ask for it as localhost or 127.0.0.1, or change http.listen\n"
            return web.Response(text=text, status=421, headers=HEADERS)
        listener.note(request)
        response = await handler(request)
        response.headers.update(HEADERS)
        return response

    async def metrics(request: web.Request) -> web.StreamResponse:
        return web.Response(body=render(daemon), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(request: web.Request) -> web.Response:
        stalled = daemon.overview().seconds_since_step > STALLED_SECONDS
        return web.Response(text="ticks have stalled\n" if stalled else "ok\n", status=503 if stalled else 200)

    async def ready(request: web.Request) -> web.Response:
        links = daemon.overview().links
        down = [each.link for each in (*links.sources.values(), *links.sinks.values()) if not each.link.up]
        text = "".join(f"{link.name}: {link.detail}\n" for link in down)
        return web.Response(text=text, status=503) if down else await health(request)

    app = web.Application(middlewares=[guard])
    routes = page_routes(daemon) | {"/metrics": metrics, "/healthz": health, "/readyz": ready}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    assert runner.server
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        with at(place):
            await stack.enter_async_context(listener.listening(runner.server, *address))
        yield
