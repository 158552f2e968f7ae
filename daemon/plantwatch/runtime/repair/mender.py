"""Hand history to the live engine in small pieces, between its ticks."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from plantwatch.engine.labs import LabBook
from plantwatch.engine.log import History, Samples
from plantwatch.engine.quality import BAD
from plantwatch.engine.repair.lacks import with_outputs
from plantwatch.engine.repair.windows import Repaired, as_taken
from plantwatch.engine.runner import Runner
from plantwatch.runtime.repair.asking import Asker, Unavailable
from plantwatch.runtime.repair.chains import results_wanted, with_results
from plantwatch.runtime.repair.pieces import first_channels, pieces_of
from plantwatch.runtime.ticker import Ticker
from plantwatch.state import seeds

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5  # between looks at the windows
LONGEST_PAUSE = 5.0  # seconds between questions to a historian whose answers repair nothing
REST = 10  # times the work of a round, before the next: a plant that always has small gaps must not keep us busy
LONGEST_REST = 5.0  # seconds
MODEL_SECONDS = 120.0  # for the monitors upstream to run on one piece
CLEAR_SECONDS = 0.05  # before a tick closes, in which no piece is begun
PATIENCE_SECONDS = 1.0  # for a quiet moment
UPSTREAM_SECONDS = 3.0  # for a slow monitor; by then those that read its results have gone on without it
TELL_SECONDS = 600.0  # between lines in the log


class _Replaced(Exception):
    """A reload has replaced the engine, whose channels the work in hand is numbered by."""


class Mender:
    def __init__(self, ticker: Ticker) -> None:
        self._ticker = ticker
        self._threads = ThreadPoolExecutor(1, "repair")
        self._askers: dict[Runner, Asker] = {}
        self._untold, self._told_at = 0, -math.inf

    async def run(self) -> None:
        """A historian that hangs holds up neither late samples nor `seed`."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_asking())
            while True:
                await asyncio.sleep(LOOK_SECONDS)
                await self.take_offers()

    async def take_offers(self) -> None:
        for gone in self._askers.keys() - self._ticker.engine.runners.values():  # in a reload
            del self._askers[gone]
        async with _Round(self._ticker, self._threads) as work:
            await work.take_late_samples()
            await work.take_seeds()
        self._tell(work.values)

    async def ask(self) -> bool:
        """Whether it has asked in vain."""
        async with _Round(self._ticker, self._threads) as work:
            await work.ask(self._askers)
        self._tell(work.values)
        return work.asked and not work.values

    def _tell(self, values: int) -> None:
        self._untold += values
        if self._untold and time.monotonic() > self._told_at + TELL_SECONDS:
            log.info("history has filled %s values in the windows", f"{self._untold:,}")
            self._untold, self._told_at = 0, time.monotonic()

    async def _keep_asking(self) -> None:
        pause = LOOK_SECONDS
        while True:
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE) if await self.ask() else LOOK_SECONDS


class _Round:
    """Work for one engine. No failure of it stops the daemon: the rows then stay as they are."""

    def __init__(self, ticker: Ticker, threads: ThreadPoolExecutor) -> None:
        self._ticker, self._threads, self._engine = ticker, threads, ticker.engine
        self._repaired: defaultdict[Runner, list[Repaired]] = defaultdict(list)
        self.asked = False
        self.values = 0  # that were put into windows
        self._seconds = 0.0  # of the event loop

    async def __aenter__(self) -> "_Round":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        for runner, parts in self._repaired.items():
            if runner.watcher:
                taken = await asyncio.to_thread(as_taken, runner.wiring, parts)  # as large as the windows
                if self._ticker.engine is self._engine:
                    runner.watcher(taken)
        if isinstance(error, Exception) and not isinstance(error, _Replaced):
            log.error("history could not be used", exc_info=error)
        return isinstance(error, Exception)

    async def ask(self, askers: dict[Runner, Asker]) -> None:
        """A signal is asked about once it is back, so that one question covers its whole gap."""
        links, engine = self._ticker.links, self._engine
        stored = links.with_history(len(engine.circuit.keys))
        if not stored.any():
            return
        present = engine.current()
        ready = with_outputs(engine.circuit, stored & (present.verdict < BAD) & (present.expires >= engine.now))
        # The history for a long window also serves the shorter ones.
        for runner in sorted(engine.runners.values(), key=lambda each: -each.ring.steps * each.batch.period):
            if runner not in askers:
                askers[runner] = Asker(engine, runner, links, first_channels(self._ticker.plan))
            asker = askers[runner]
            for lack in asker.lacks(ready):
                self.asked = True
                with suppress(Unavailable):
                    async for history in asker.read(lack):
                        await self._hand_in(history)
                self._check()
        await self._rest()

    async def take_late_samples(self) -> None:
        parts = self._ticker.late.take()
        if any(len(part.channel) for part in parts):
            await self._hand_in_pieces(await asyncio.to_thread(_as_history, parts, self._engine.now))
            await self._rest()

    async def take_seeds(self) -> None:
        for path in seeds.waiting(self._ticker.journal.state_dir):
            before = self.values
            await asyncio.to_thread(seeds.begin, path)
            try:
                if history := await asyncio.to_thread(seeds.read, path, self._engine.circuit.keys):
                    await self._hand_in_pieces(history)
            except _Replaced:
                raise
            except Exception:  # or it would fail again at every look
                seeds.withdraw(path)
                raise
            await asyncio.to_thread(seeds.answer, path, self.values - before)

    async def _hand_in_pieces(self, history: History) -> None:
        self._check()
        now = self._engine.now
        oldest = min((runner.window_times.item(0) for runner in self._engine.runners.values()), default=now)
        start = max(history.start, oldest)
        for piece in pieces_of(history._replace(start=start, end=min(history.end, now)), self._ticker.plan):
            await self._hand_in(piece)

    async def _hand_in(self, history: History) -> None:
        self._check()
        engine, circuit = self._engine, self._engine.circuit
        if circuit.lab_channels:
            history = self._with_lab_results(history)
        if circuit.feeders and len(wanted := results_wanted(circuit, history)):
            stages = [table for each in circuit.feeders for table in engine.runners[each.batch].save_stages()]
            work = self._threads.submit(with_results, history, circuit, wanted, stages, engine.current().value)
            try:
                history = await asyncio.wait_for(asyncio.wrap_future(work), MODEL_SECONDS)
            except TimeoutError:
                log.warning("a monitor is too slow to be run on history; the windows that hold its results keep gaps")
        await self._quiet_moment()
        self._check()
        started = time.thread_time()
        for runner, repaired in self._ticker.repair(history).items():
            self._repaired[runner].append(repaired)
            self.values += repaired.values
        self._seconds += time.thread_time() - started

    def _with_lab_results(self, history: History) -> History:
        """Those of the same assets, where a window holds them as an input."""
        circuit = self._engine.circuit
        given, wanted = np.zeros((2, len(circuit.keys)), bool)
        given[history.samples.channel] = True
        for wiring in circuit.wirings:
            wanted[wiring.inputs[given[wiring.inputs].any(axis=1)]] = True
        wanted &= circuit.rules.lab & ~given
        book = LabBook({name: channel for name, channel in circuit.lab_channels.items() if wanted[channel]})
        book.add(self._ticker.links.labs() if wanted.any() else [])
        if (samples := book.release(history.end)[1]) is None:
            return history
        return History.of([history.samples, samples], history.start, history.end, complete=history.complete)

    async def _quiet_moment(self) -> None:
        """No quick job runs, no tick is about to close, and chained monitors are where a replay will find them."""
        ticker, began = self._ticker, time.monotonic()
        await asyncio.sleep(0)
        while True:
            waited = time.monotonic() - began
            settled = ticker.workers.idle.is_set() or ticker.workers.has_slow_batches
            in_step = not ticker.engine.waits_for_upstream or waited > UPSTREAM_SECONDS
            left = ticker.clock.seconds(ticker.next_step() - ticker.clock.now())
            shortest = ticker.clock.seconds(min((batch.period for batch in ticker.plan.batches), default=0))
            clear = left > min(CLEAR_SECONDS, shortest / 3) or waited > PATIENCE_SECONDS
            if settled and in_step and clear:
                return
            await asyncio.sleep(0.005)

    async def _rest(self) -> None:
        if self._seconds:
            await asyncio.sleep(min(REST * self._seconds, LONGEST_REST))

    def _check(self) -> None:
        if self._ticker.engine is not self._engine:
            raise _Replaced


def _as_history(parts: list[Samples], now: int) -> History:
    parts = [part._replace(arrival=np.zeros_like(part.arrival)) for part in parts]
    start = min(int(part.time.min(initial=now)) for part in parts)
    return History.of(parts, start, now, complete=False)
