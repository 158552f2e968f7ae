"""HistoryRead calls of one session: one at a time, and no larger than the server allows."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from asyncua import ua
from asyncua.ua import uaerrors
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.status_codes import StatusCodes

from plantwatch.connectors.opcua.history.answers import Answer, ask
from plantwatch.connectors.opcua.history.codes import NO_SOURCE_TIMES, TOO_MANY_NODES, TOO_MANY_VALUES
from plantwatch.connectors.opcua.session import Session
from plantwatch.values.times import to_datetime

MOST_VALUES = 10_000  # in one answer, so that it holds up neither the server's other work nor ours for long
FEW_VALUES = 1000  # a call for fewer would hardly be quicker
MOST_NODES = 25  # in one call; each may take one of the server's continuation points
LEAST_PAGE = 4  # values of a node in one answer: both bounds, the last one seen, and a new one
REST = 0.1  # the server is left alone after each call, for this share of the time that the call took
_NODES, _VALUES = "history nodes", "history values"
_STATED = (
    ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerHistoryReadData,
    ObjectIds.Server_ServerCapabilities_MaxHistoryContinuationPoints,
    ObjectIds.HistoryServerCapabilities_MaxReturnDataValues,
)

Points = Sequence[tuple[ua.NodeId, bytes | None]]  # nodes, each with its continuation point if it has one


class Calls:
    def __init__(self, session: Session, longest: float) -> None:
        """Calls are made smaller where they take over `longest` seconds."""
        self._session, self._longest = session, longest
        self._in_time = FEW_VALUES if longest < math.inf else MOST_VALUES  # as many as it gives in that time
        self._stated_nodes, self._stated_values = MOST_NODES, MOST_VALUES
        self._free_at = 0.0
        self.has_bounds = True
        self._timestamps = ua.TimestampsToReturn.Source

    async def read_limits(self) -> None:
        stated = await self._session.standard_values(*_STATED)
        nodes, points, values = (each if isinstance(each, int) and each > 0 else MOST_VALUES for each in stated)
        self._stated_nodes = min(nodes, points, MOST_NODES)
        self._stated_values = min(values, MOST_VALUES)

    @property
    def most_values(self) -> int:
        return max(LEAST_PAGE, min(self._stated_values, self._session.learnt.get(_VALUES, MOST_VALUES), self._in_time))

    @property
    def most_nodes(self) -> int:
        return min(self._stated_nodes, self._session.learnt.get(_NODES, MOST_NODES), self.most_values // LEAST_PAGE)

    async def read(self, details: ua.ReadRawModifiedDetails, nodes: Points) -> Answer | None:
        """None if the server refused the call, and the next one will avoid that. Raises where nothing can."""
        await asyncio.sleep(self._free_at - time.monotonic())
        started = time.monotonic()
        try:
            answer = await ask(self._session, self._parameters(details, nodes))
        except uaerrors.UaStatusCodeError as error:
            if not (self.adapt(error.code, details, len(nodes)) and self._session.connected):
                raise
            await self.release(details, nodes)
            return None
        except TimeoutError:
            if self.most_values > FEW_VALUES:
                self._halve_values()  # for the next session
            raise
        took = max(time.monotonic() - started, 1e-3)
        self._free_at = time.monotonic() + REST * took
        if (count := len(answer.columns.times)) > FEW_VALUES / 4:
            self._in_time = int(min(max(count * self._longest / took, FEW_VALUES), MOST_VALUES))
        return answer

    async def release(self, details: ua.ReadRawModifiedDetails, nodes: Points) -> None:
        """Give back the points that we will not follow. Those of a session that ends are freed with it."""
        if held := [(node, point) for node, point in nodes if point]:
            parameters = self._parameters(details, held)
            parameters.ReleaseContinuationPoints = True
            with suppress(uaerrors.UaStatusCodeError):
                await ask(self._session, parameters)

    def adapt(self, code: int, details: ua.ReadRawModifiedDetails, nodes: int) -> bool:
        """Whether the next call will avoid this failure."""
        if code in TOO_MANY_NODES and nodes > 1:
            self._session.learnt[_NODES] = nodes // 2
            return True
        if code in TOO_MANY_VALUES:
            return self._halve_values()
        if code == StatusCodes.BadBoundNotSupported and details.ReturnBounds:
            self.has_bounds = False
            return True
        if code in NO_SOURCE_TIMES and self._timestamps == ua.TimestampsToReturn.Source:
            self._timestamps = ua.TimestampsToReturn.Server
            return True
        return False

    def _halve_values(self) -> bool:
        refused = self.most_values
        self._session.learnt[_VALUES] = refused // 2
        return refused > LEAST_PAGE

    def _parameters(self, details: ua.ReadRawModifiedDetails, nodes: Points) -> ua.HistoryReadParameters:
        wanted = [ua.HistoryReadValueId(node, ContinuationPoint=point) for node, point in nodes]
        return ua.HistoryReadParameters(details, self._timestamps, False, wanted)


def raw(start: int | None, end: int, count: int, *, bounds: bool = False) -> ua.ReadRawModifiedDetails:
    """At most `count` values a node. They come newest first if there is no `start`, or if it is after `end`."""
    first = ua.get_win_epoch() if start is None else to_datetime(start)
    return ua.ReadRawModifiedDetails(False, first, to_datetime(end), count, bounds)
