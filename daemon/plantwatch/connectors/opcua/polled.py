"""Values by reading every node again and again, for a server without subscriptions."""

import asyncio
import time
from contextlib import suppress

import numpy as np
from asyncua import ua
from asyncua.ua.status_codes import StatusCodes

from plantwatch.connectors.opcua.feed import DEVICE_TROUBLE, Feed
from plantwatch.connectors.opcua.session import MAX_PER_CALL
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.log import take

# These codes are about the node, where the others are about its value.
_REFUSALS = (
    StatusCodes.BadNodeIdUnknown,
    StatusCodes.BadNodeIdInvalid,
    StatusCodes.BadAttributeIdInvalid,
    StatusCodes.BadNotReadable,
    StatusCodes.BadUserAccessDenied,
)


class PolledFeed(Feed):
    """Passes on only the changes, as a subscription would. The values hold for as long as the rounds keep coming."""

    async def _prepare(self) -> None:
        self._proven = time.monotonic()  # when the last whole round ended
        self._refused: dict[int, str] | None = None

    async def _follow(self) -> None:
        everything = np.arange(self._wanted.size)
        await self._units.find(self._nodes_of(everything.tolist()))
        while True:
            started = time.monotonic()
            with suppress(*DEVICE_TROUBLE):
                await self._round(everything)
                self._proven = time.monotonic()
            await asyncio.sleep(started + self._pace.sampling - time.monotonic())

    def _silence(self) -> str | None:
        if time.monotonic() - self._proven > self._pace.sampling + 2 * self._pace.beat:
            return 'the server does not answer our reads in time; if it is only slow, raise "sampling" or "timeout"'
        return None

    async def _round(self, everything: Indexes) -> None:
        refusals = self._without_namespace(everything.tolist())
        known = np.setdiff1d(everything, np.array(list(refusals), np.intp))
        for start in range(0, len(known), MAX_PER_CALL):
            read = await self._read(known[start : start + MAX_PER_CALL], self._pace.sampling)
            items = self._wanted.item_of[read.signals]
            refused = np.isin(read.codes, _REFUSALS)
            names = (ua.StatusCode(code).name for code in read.codes[refused].tolist())
            refusals |= dict(zip(items[refused].tolist(), names, strict=True))
            if self._refused:  # a node that has come back may have another unit
                back = self._refused.keys() & items[~refused].tolist()
                await self._units.find(self._nodes_of(list(back)))
            if (news := self._items.is_news(read)).any():
                self._items.update(take(read, news))
        if refusals != self._refused:
            self._refused = refusals
            self._refuse(everything, refusals)
