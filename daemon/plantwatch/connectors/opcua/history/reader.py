"""Read the raw history of a source's nodes (OPC 10000-11, 6.5.3.2), also where a server departs from the standard."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from asyncua import ua
from asyncua.ua import uaerrors
from asyncua.ua.status_codes import StatusCodes

from plantwatch.connectors.opcua.history.answers import Answer, NodeAnswer
from plantwatch.connectors.opcua.history.calls import Calls, Points, raw
from plantwatch.connectors.opcua.history.codes import BAD_QUESTION, NO_VALUES, REFUSALS, is_value
from plantwatch.connectors.opcua.history.cursor import Cursor
from plantwatch.connectors.opcua.readings import Decoder, Readings
from plantwatch.connectors.opcua.session import Session
from plantwatch.connectors.opcua.structures import Structures
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.log import take
from plantwatch.values.errors import UserError
from plantwatch.values.times import MILLISECOND

MOST_FAILURES = 3  # of one node in a row
PATIENCE = 60.0  # seconds for which a server may promise more and give nothing


class Page(NamedTuple):
    readings: Readings  # each signal's are in order of time, from page to page too, but for its bound
    reached: dict[int, int]  # by item: the time from which values are still to come. Some at it may have come


class Reader:
    def __init__(self, session: Session, wanted: Wanted, longest: float = math.inf) -> None:
        """`longest` is as for `Calls`."""
        self.session, self._wanted = session, wanted
        self._calls = Calls(session, longest)
        self._decoder = Decoder(wanted, Structures(session))
        self.ids: list[ua.NodeId | None] = []  # by item
        self.refused: dict[int, str] = {}  # by item: why it has no history
        self.failed: dict[int, str] = {}  # by item: why its history broke off in the last read, which may pass
        self._needs_two_times = False  # to read backwards
        self._longest_page = 0

    async def open(self) -> None:
        self.ids = self._wanted.resolve(await self.session.namespaces())
        await self._calls.read_limits()

    def nodes_of(self, items: Iterable[int]) -> dict[int, ua.NodeId]:
        """Leaves out the items whose namespace the server lacks."""
        return {item: node for item in items if (node := self.ids[item]) is not None}

    async def read(self, items: Sequence[int], start: int, end: int, *, bound: bool = True) -> AsyncIterator[Page]:
        """The values from `start` to just before `end`, a few nodes at a time. These times are the server's.

        With `bound`, also the last value before `start`, with its own time, unless there is one at `start`.
        """
        self.failed = {}
        self.refused |= {item: self._wanted.why_unresolved(item) for item in items if self.ids[item] is None}
        nodes = self.nodes_of(item for item in items if item not in self.refused)
        cursors = [Cursor(item, node, start, bound) for item, node in nodes.items()]
        try:
            async for page in self._read_groups(cursors, start, end):
                yield page
        except uaerrors.UaStatusCodeError as error:
            if error.code not in REFUSALS:
                raise
            self.refused |= {each.item: ua.StatusCode(error.code).name for each in cursors if not each.done}

    async def _read_groups(self, cursors: list[Cursor], start: int, end: int) -> AsyncIterator[Page]:
        size = 1
        while cursors:
            group, cursors = cursors[:size], cursors[size:]
            count = 0
            async for page in self._read_group(group, start, end):
                count += len(page.readings.times)
                yield page
            # As many nodes as should fit into one answer, with room to spare.
            size = min(self._calls.most_nodes, 1 + self._calls.most_values * size // (2 * count + 1))

    async def _read_group(self, group: list[Cursor], start: int, end: int) -> AsyncIterator[Page]:
        asked_from = start
        while unfinished := [each for each in group if not each.done]:
            # A call has one start for all its nodes, so those that are far ahead wait.
            oldest = min(each.time for each in unfinished)
            near = [each for each in unfinished if each.time <= oldest + (oldest - asked_from) // 10]
            asked_from = oldest
            async for page in self._follow(near[: self._calls.most_nodes], start, end):
                yield page
        while lacking := [each for each in group if each.needs_bound]:
            async for page in self._find_bounds(lacking[: self._calls.most_nodes], start):
                yield page

    async def _follow(self, cursors: list[Cursor], start: int, end: int) -> AsyncIterator[Page]:
        """Ask one question, and follow its continuation points. A cursor that is not `done` then needs another."""
        calls = self._calls
        bounds = calls.has_bounds and any(each.needs_bound for each in cursors)
        details = raw(min(each.time for each in cursors), end, calls.most_values // len(cursors), bounds=bounds)
        for cursor in cursors:
            cursor.restart()
        last_news = time.monotonic()
        while cursors and (answer := await calls.read(details, _points(cursors))):
            failures = {node.status.value for node in answer.nodes if node.status.is_bad()}
            avoidable = {code for code in failures if calls.adapt(code, details, len(cursors))}
            new, before = {}, sum(each.time for each in cursors)
            for cursor, node in zip(cursors, answer.nodes, strict=True):
                if node.status.value in avoidable:
                    cursor.point = None
                elif node.status.is_bad():
                    self._heed_failure(cursor, node.status)
                else:
                    new[cursor.item] = self._advance(cursor, node, answer, details.NumValuesPerNode, start, end)
            has_advanced = sum(each.time for each in cursors) > before
            sound = [each for each in cursors if each.item not in self.failed and each.item not in self.refused]
            reached = {each.item: end if each.done else each.time for each in sound}
            yield await self._page(answer, new, reached)

            await calls.release(details, _points([each for each in cursors if each.done]))
            cursors = [each for each in cursors if each.point and not each.done]
            if has_advanced:
                last_news = time.monotonic()
            elif cursors:  # a slow search may give nothing at first
                if (waited := time.monotonic() - last_news) > PATIENCE:
                    raise UserError("the server keeps promising more history, and gives none")
                await asyncio.sleep(min(waited / 4, 1))

    def _advance(self, cursor: Cursor, node: NodeAnswer, answer: Answer, asked: int, start: int, end: int) -> Indexes:
        """Move the cursor past a page. Returns the rows that are new."""
        values, codes, times = answer.columns
        rows = node.rows[times[node.rows] > 0]
        rows = rows[np.argsort(times[rows], kind="stable")]
        has_ended = bool((times[rows] >= end).any())
        if (times[rows[codes[rows] == StatusCodes.BadBoundNotFound]] <= start).any():
            cursor.needs_bound = False
        rows = rows[is_value(codes[rows])]
        before, up_to, past = np.searchsorted(times[rows], [start, start + 1, end]).tolist()
        bound = rows[:before][-1:] if cursor.needs_bound and before == up_to else rows[:0]
        cursor.needs_bound &= up_to == 0
        within = rows[before:past]
        new = within[cursor.take(times[within], values[within])]

        # Some servers cut a page short and give no continuation point, at our limit or at one that they do not state.
        self._longest_page = max(self._longest_page, len(node.rows))
        is_full = len(node.rows) >= asked
        may_be_cut = is_full or (len(new) > 0 and len(node.rows) == self._longest_page)
        cursor.point = node.point
        cursor.done = has_ended or not (node.point or may_be_cut)
        if is_full and not (len(new) or node.point) and (times[within] == cursor.time).all():
            cursor.skip_to(cursor.time + MILLISECOND)  # more values share that time than a page holds
        return np.concatenate([bound, new])

    def _heed_failure(self, cursor: Cursor, status: ua.StatusCode) -> None:
        cursor.point = None
        cursor.failures += 1
        if status.value in NO_VALUES:
            cursor.done = True
        elif status.value in REFUSALS or cursor.failures >= MOST_FAILURES:
            causes = self.refused if status.value in REFUSALS else self.failed
            causes[cursor.item] = status.name
            cursor.done = True
            cursor.needs_bound = False

    async def _find_bounds(self, cursors: list[Cursor], start: int) -> AsyncIterator[Page]:
        """Where the server gives no bounds, read backwards. Two values show whether it has understood."""
        details = raw(start, 0, 2) if self._needs_two_times else raw(None, start, 2)
        try:
            answer = await self._calls.read(details, [(each.node, None) for each in cursors])
            if answer is None:
                return
        except uaerrors.UaStatusCodeError as error:
            if error.code not in (*REFUSALS, *BAD_QUESTION):
                raise
            self._ask_otherwise(cursors)
            return
        bounds, misread = {}, []
        for cursor, node in zip(cursors, answer.nodes, strict=True):
            _, codes, times = take(answer.columns, node.rows)
            cursor.point = node.point
            cursor.needs_bound = False
            failed = node.status.is_bad() and node.status.value not in NO_VALUES
            if failed or (times > start).any() or (np.diff(times) > 0).any():
                misread.append(cursor)
            elif len(times) and times[0] > 0 and is_value(codes)[0]:
                bounds[cursor.item] = node.rows[:1]
        await self._calls.release(details, _points(cursors))
        if misread:
            self._ask_otherwise(misread)
        yield await self._page(answer, bounds, {})

    def _ask_otherwise(self, cursors: list[Cursor]) -> None:
        """There are two ways to read backwards. If both fail, these nodes go without a bound."""
        for cursor in cursors:
            cursor.needs_bound = not self._needs_two_times
        self._needs_two_times = True

    async def _page(self, answer: Answer, new: Mapping[int, Indexes], reached: dict[int, int]) -> Page:
        rows = np.concatenate([np.zeros(0, np.intp), *new.values()])
        items = np.repeat(np.array(list(new), np.intp), [len(each) for each in new.values()])
        columns = take(answer.columns, rows)
        readings = await self._decoder.decode_columns(items, columns, lambda row: answer[rows.item(row)], self.ids)
        return Page(readings, reached)


def _points(cursors: list[Cursor]) -> Points:
    return [(each.node, each.point) for each in cursors]
