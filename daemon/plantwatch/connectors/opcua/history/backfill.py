"""Give the daemon the history that its windows lack, out of the way of the live values."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property

import numpy as np
from asyncua import ua
from asyncua.ua import uaerrors
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.status_codes import StatusCodes

from plantwatch.config.bindings import Binding
from plantwatch.connectors.announced import unit_conflict
from plantwatch.connectors.link import Context
from plantwatch.connectors.opcua.connect import FAILURES, LOGIN_REFUSALS, Login, explain, open_session
from plantwatch.connectors.opcua.history.reader import Reader
from plantwatch.connectors.opcua.session import Limits, Session
from plantwatch.connectors.opcua.units import read_units
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.connectors.source import Inbox
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.log import Samples, join, take
from plantwatch.values.errors import UserError
from plantwatch.values.times import MILLISECOND

LONGEST_CALL = 0.1  # seconds; some servers send no live value meanwhile, and a tick waits only a little longer
LONGEST_CALL_APART = 1.0
IDLE_SECONDS = 3.0  # after which the session for history is closed
STARTING_SECONDS = 60.0  # of a session; a server may take connections before it has opened its archive
LOCKOUT_SECONDS = 30.0  # between logins that are refused
MOST_SAMPLES = 5_000_000  # of one read
_NO_SESSION = uaerrors.BadTooManySessions, uaerrors.BadTcpServerTooBusy, uaerrors.BadTcpNotEnoughResources
_NOT_KEPT = "BadHistoryOperationUnsupported", "BadServiceUnsupported", "BadNotSupported", "BadNotImplemented"
_NOTHING = Samples.of([], 0, 0, 0, 0)


class Backfill:
    """A `Historian`. It reads in a session of its own, since many servers answer one session's calls in turn."""

    def __init__(
        self, login: Login, bindings: Sequence[Binding], inbox: Inbox, context: Context, *, apart: bool
    ) -> None:
        """`apart` says that the history is on another server than the live values."""
        self._login, self._bindings, self._inbox, self._context = login, bindings, inbox, context
        self._apart = apart
        self._limits: Limits = {}
        self._live: tuple[Session, Wanted] | None = None
        self._namespaces: list[str] | None = None  # of the live server
        self._ids: list[ua.NodeId | None] = []  # by item, with those namespaces
        self._is_kept: dict[int, bool] = {}  # by signal, once the server has said so in this live session
        self._was_kept: set[int] = set()  # signals, in any session
        self._began = 0.0  # this live session
        self._reader: Reader | None = None
        self._session = AsyncExitStack()  # the reader's
        self._in_use = asyncio.Lock()
        self._used = asyncio.Event()
        self._next_login = 0.0

    @asynccontextmanager
    async def beside(self, session: Session, wanted: Wanted) -> AsyncIterator[None]:
        """History is read only while there is a live session."""
        self._live = session, wanted
        self._was_kept |= {signal for signal, is_kept in self._is_kept.items() if is_kept}
        self._is_kept = {}
        self._began = time.monotonic()
        self._inbox.historian = self
        closer = asyncio.create_task(self._close_when_idle())
        try:
            yield
        finally:
            self._live = None
            closer.cancel()
            await self._close()

    async def read(self, indexes: Indexes, start: int, end: int) -> Samples | None:
        if (live := self._live) is None or time.monotonic() < self._next_login:
            return None
        async with self._in_use:
            self._used.set()
            samples = None
            try:
                signals = await self._with_history(indexes.tolist(), *live)
                if signals is not None:
                    samples = await self._read(signals, start, end) if signals else _NOTHING
            except FAILURES as error:
                self._inbox.count("history_failed", f"history cannot be read now: {explain(error, self._login)}")
                if isinstance(error, LOGIN_REFUSALS):
                    self._next_login = time.monotonic() + LOCKOUT_SECONDS
            finally:
                if samples is None or self._live is not live:
                    await self._close()  # which frees its continuation points
            return samples

    @cached_property
    def _wanted(self) -> Wanted:
        """With an inbox of its own: what is wrong with a node's past says nothing of its present."""
        inbox = Inbox("history", self._inbox.settings, 0, self._context)
        inbox.name = f"{self._inbox.name}, history"
        return Wanted(self._bindings, inbox, self._login.url, self._context)

    async def _with_history(self, signals: list[int], session: Session, live: Wanted) -> list[int] | None:
        """A node says itself whether it has history (OPC 10000-11, 5.2.1). A historian is simply asked for it.

        None if it is too early to tell.
        """
        if not self._apart and (unknown := [each for each in signals if each not in self._is_kept]):
            if (namespaces := await session.namespaces()) != self._namespaces:  # resolving all nodes takes long
                self._namespaces, self._ids = namespaces, live.resolve(namespaces)
            nodes = {item: node for item in live.item_of[unknown].tolist() if (node := self._ids[item]) is not None}
            for item, is_kept in zip(nodes, await _ask_if_kept(session, list(nodes.values())), strict=True):
                if is_kept is not None:
                    self._is_kept |= dict.fromkeys(live.signals_of(item), is_kept)
            gone = [each for each in self._was_kept.intersection(unknown) if not self._is_kept.get(each)]
            if gone and time.monotonic() - self._began < STARTING_SECONDS:
                self._is_kept = {signal: True for signal, is_kept in self._is_kept.items() if is_kept}
                return None
        if len(self._is_kept) == len(self._bindings) and not any(self._is_kept.values()):
            self._inbox.historian = None
        return [each for each in signals if self._is_kept.get(each, self._apart)]

    async def _read(self, signals: list[int], start: int, end: int) -> Samples | None:
        reader, wanted = await self._open(), self._wanted
        items = list(dict.fromkeys(wanted.item_of[signals].tolist()))
        misread = await self._in_other_units(reader, items) if self._apart else []
        parts, count = [_NOTHING], 0
        async for page in reader.read(items, start, end + MILLISECOND):  # a server's end is not included
            read = page.readings
            parts.append(Samples.of(read.signals, read.times, 0, read.values, read.statuses))
            if (count := count + len(read.times)) > MOST_SAMPLES:
                raise UserError(f"the server has over {MOST_SAMPLES:,} values for one part of a window")
        self._note_refusals({item: reader.refused[item] for item in items if item in reader.refused})
        if reader.failed:
            item, cause = next(iter(reader.failed.items()))
            self._inbox.count("history_failed", f"the history of {wanted.texts[item]} cannot be read now: {cause}")
            if len(reader.failed) == len(items):
                return None

        # A value holds until the next, so a history that broke off is worse than none.
        broken = np.isin(wanted.item_of[signals], [*reader.failed, *reader.refused])
        whole = np.array(signals)[~broken]
        samples = join(parts)
        return take(samples, np.isin(samples.channel, np.setdiff1d(whole, misread)) & (samples.time <= end))

    def _note_refusals(self, refused: dict[int, str]) -> None:
        for item, cause in refused.items():
            if not self._apart:  # a historian may restart while our live session lasts, so it is asked again
                self._is_kept |= dict.fromkeys(self._wanted.signals_of(item), False)
            if self._apart or cause not in _NOT_KEPT:
                self._inbox.count("history_refused", f"no history of {self._wanted.texts[item]}: {cause}")

    async def _in_other_units(self, reader: Reader, items: list[int]) -> list[int]:
        """The signals whose unit on the historian contradicts the config."""
        misread = []
        for signal, unit in (await read_units(reader.session, self._wanted, reader.nodes_of(items))).items():
            if conflict := unit_conflict(self._bindings[signal], unit):
                self._inbox.count("history_refused", f"the historian is not used: {conflict}")
                misread.append(signal)
        return misread

    async def _open(self) -> Reader:
        if self._reader is None:
            try:
                session = await self._session.enter_async_context(open_session(self._login, self._limits))
            except (*_NO_SESSION, ConnectionError):
                if self._apart or self._live is None:
                    raise
                session = self._live[0]  # a small server has room for no more
            reader = Reader(session, self._wanted, LONGEST_CALL_APART if self._apart else LONGEST_CALL)
            await reader.open()
            self._reader = reader
        return self._reader

    async def _close_when_idle(self) -> None:
        while await self._used.wait():
            self._used.clear()
            await asyncio.sleep(IDLE_SECONDS)
            async with self._in_use:
                if not self._used.is_set():
                    await self._close()

    async def _close(self) -> None:
        self._reader = None
        await self._session.aclose()


async def _ask_if_kept(session: Session, nodes: list[ua.NodeId]) -> list[bool | None]:
    """None for a node that the server does not have just now."""
    answers = await session.read_attributes(
        [ua.ReadValueId(node, each) for node in nodes for each in (AttributeIds.AccessLevel, AttributeIds.Historizing)]
    )
    kept: list[bool | None] = []
    for access, historizing in zip(answers[::2], answers[1::2], strict=True):
        level = access.Value.Value
        is_readable = isinstance(level, int) and bool(level >> ua.AccessLevel.HistoryRead & 1)
        is_unknown = access.StatusCode.value == StatusCodes.BadNodeIdUnknown
        kept.append(None if is_unknown else is_readable or historizing.Value.Value is True)
    return kept
