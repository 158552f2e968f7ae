"""A proxy in front of the broker that notes which messages were acknowledged, in each direction."""

import asyncio
from contextlib import closing, suppress

from tests.support.opcua import Proxy

PUBLISH, PUBACK = 3, 4


class Tap(Proxy):
    """Calls `on_acknowledged(topic, payload)` for each QoS 1 message without properties, from either side."""

    def __init__(self, target, on_acknowledged):
        super().__init__(target)
        self.url, self._on_acknowledged = f"mqtt://127.0.0.1:{self.port}", on_acknowledged

    async def _connect(self, reader, writer):
        with suppress(OSError, asyncio.CancelledError), closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
            ours, theirs = {}, {}  # by packet id, what waits for an acknowledgement
            await asyncio.gather(
                self._follow(reader, far_writer, ours, theirs), self._follow(far_reader, writer, theirs, ours)
            )

    async def _follow(self, reader, writer, sent, received):
        with suppress(asyncio.IncompleteReadError), closing(writer):
            while True:
                head, length = await reader.readexactly(1), 0
                while len(head) == 1 or head[-1] & 128:
                    head += await reader.readexactly(1)
                    length |= (head[-1] & 127) << 7 * (len(head) - 2)
                body = await reader.readexactly(length)
                await self.flowing.wait()
                if head[0] >> 4 == PUBLISH and head[0] & 6:
                    end = 2 + int.from_bytes(body[:2])
                    sent[body[end : end + 2]] = body[2:end].decode(), body[end + 2 :].removeprefix(b"\0")
                elif head[0] >> 4 == PUBACK and body[:2] in received:
                    self._on_acknowledged(*received.pop(body[:2]))
                if not writer.is_closing():
                    writer.write(head + body)
