"""History that follows OPC 10000-11 to the letter, as asyncua's does not, with limits and faults to switch on."""

import itertools

from asyncua import ua


class Standard:
    """Takes over HistoryRead on a running `Plant`, and serves what `Plant.store` was given."""

    def __init__(
        self, plant, page=10_000, points=100, nodes=100, values=10**6, bounds=True, cuts_short=False, overlap=0
    ):
        self.page, self.most_points, self.most_nodes, self.most_values = page, points, nodes, values
        self.bounds, self.cuts_short, self.overlap = bounds, cuts_short, overlap
        self.points = {}  # each open continuation point's values
        self.calls = []
        self.before = None  # a coroutine function of the call, which may raise, wait or return the results
        self._numbers = itertools.count()
        manager = plant.server.iserver.history_manager
        self._kept, manager.read_history = manager.storage._datachanges, self._read

    async def _read(self, call):
        self.calls.append(call)
        if self.before and (results := await self.before(call)):
            return results
        if len(call.NodesToRead) > self.most_nodes:
            raise ua.uaerrors.BadTooManyOperations
        if not call.ReleaseContinuationPoints and self._size(call) > self.most_values:
            raise ua.uaerrors.BadResponseTooLarge
        return [self._node(call, each) for each in call.NodesToRead]

    def _size(self, call):
        details = call.HistoryReadDetails
        rests = (self.points.get(each.ContinuationPoint) or self._find(details, each) for each in call.NodesToRead)
        return sum(min(len(rest), details.NumValuesPerNode, self.page) for rest in rests)

    def _node(self, call, wanted):
        details = call.HistoryReadDetails
        if wanted.NodeId not in self._kept:
            return result("BadHistoryOperationUnsupported")
        if details.ReturnBounds and not self.bounds:
            return result("BadBoundNotSupported")
        if wanted.ContinuationPoint and wanted.ContinuationPoint not in self.points:
            return result("BadContinuationPointInvalid")
        values = self.points.pop(wanted.ContinuationPoint, None) or self._find(details, wanted)
        if call.ReleaseContinuationPoints:
            return result("Good")
        count = min(details.NumValuesPerNode or self.page, self.page)
        if len(values) <= count or self.cuts_short:
            return result("Good" if values else "GoodNoData", values[:count])
        if len(self.points) >= self.most_points:
            return result("BadNoContinuationPoints")
        point = str(next(self._numbers)).encode()
        self.points[point] = values[count - self.overlap :]
        return result("Good", values[:count], point)

    def _find(self, details, wanted):
        kept, start, end = self._kept.get(wanted.NodeId, []), details.StartTime, details.EndTime
        if start.year == 1601:
            return [each for each in reversed(kept) if each.SourceTimestamp <= end]
        found = [each for each in kept if start <= each.SourceTimestamp < end]
        if details.ReturnBounds:
            if not (found and found[0].SourceTimestamp == start):
                found[:0] = [each for each in kept if each.SourceTimestamp < start][-1:] or [_not_found(start)]
            found += [each for each in kept if each.SourceTimestamp >= end][:1] or [_not_found(end)]
        return found


def result(status, values=(), point=None):
    return ua.HistoryReadResult(ua.StatusCode(status), point, ua.HistoryData(list(values)))


def _not_found(time):
    return ua.DataValue(None, ua.StatusCode("BadBoundNotFound"), time)
