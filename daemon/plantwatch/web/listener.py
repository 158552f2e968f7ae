"""Accept HTTP connections within a bound, since idle ones would use up the descriptors that the links need."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from aiohttp import web

MAX_CONNECTIONS = 128
IDLE_SECONDS = 30.0  # since a connection's last request


class Listener:
    def __init__(self) -> None:
        self.addresses: list[str] = []
        self._used: WeakKeyDictionary[asyncio.BaseTransport, float] = WeakKeyDictionary()

    def note(self, request: web.Request) -> None:
        if request.transport:
            self._used[request.transport] = time.monotonic()

    @asynccontextmanager
    async def listening(self, server: web.Server, host: str, port: int) -> AsyncIterator[None]:
        def accept() -> asyncio.Protocol:
            self._make_room(server)
            return server()

        async def sweep() -> None:
            while True:
                await asyncio.sleep(IDLE_SECONDS / 10)
                self._make_room(server)

        listening = await asyncio.get_running_loop().create_server(accept, host, port)
        self.addresses = [each.getsockname()[0] for each in listening.sockets]
        sweeping = asyncio.create_task(sweep())
        try:
            yield
        finally:
            sweeping.cancel()
            listening.close()

    def _make_room(self, server: web.Server) -> None:
        """The longest unused make way, so that a newcomer such as a health check is always answered."""
        now = time.monotonic()
        transports = [each.transport for each in server.connections if each.transport]
        transports.sort(key=lambda each: self._used.setdefault(each, now))
        for number, transport in enumerate(transports):
            if len(transports) - number >= MAX_CONNECTIONS or now > self._used[transport] + IDLE_SECONDS:
                transport.abort()
