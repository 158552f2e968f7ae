"""The daemon's life: start, tick, reload, stop."""

import asyncio
import contextlib
import logging
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from plantwatch.config.daemon import Http
from plantwatch.config.plan import Plan
from plantwatch.config.shard import Shard
from plantwatch.config.tasks import Tasks
from plantwatch.engine.quality import Reason, reason_of
from plantwatch.runtime.host import notify, spare_the_collector
from plantwatch.runtime.repair.mender import Mender
from plantwatch.runtime.retraining import WearWatch
from plantwatch.runtime.setup import Setup
from plantwatch.runtime.shards.layout import claim
from plantwatch.runtime.ticker import Ticker
from plantwatch.state import installation
from plantwatch.state.bundles import keep_copies
from plantwatch.state.granted import read_granted, write_granted
from plantwatch.state.journal import Journal
from plantwatch.state.lock import Lock, locked
from plantwatch.state.wear import read_wear, write_wear
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError
from plantwatch.values.text import listed
from plantwatch.values.times import NEVER, SECOND
from plantwatch.web.overview import Overview
from plantwatch.web.server import serve

log = logging.getLogger(__name__)
T = TypeVar("T")

LONGEST_WAIT = 1.0  # seconds between steps, which empty the inboxes and feed the journal
STALL_SECONDS = 2.0  # without a step, after which the time counts as not listened to
CLOSE_SECONDS = 2.5  # for links to flush
LOAD_SECONDS = 120.0  # for a reload to read and test its files
WATCH_SECONDS = 1.0
ADVISE_EVERY = 10  # looks at the files
SAVE_WEAR_EVERY = 600


class Service:
    def __init__(self, path: Path, clock: Clock, shard: Shard | None = None, listen: str = "") -> None:
        """`listen` overrides the config's address."""
        self.clock, self._listen = clock, listen
        self._stamps = _stamps([path])
        self.setup = self._load(path, shard)
        self.reloads, self.reload_error = 0, ""
        self.stepped = time.monotonic()
        self._watch_files(self.setup)
        self._granted = read_granted(self.setup.state_dir)
        self._apart: frozenset[str] = frozenset()  # the slow models that the plan keeps apart
        self._loader = ThreadPoolExecutor(1, "reload")
        self.started = asyncio.Event()
        self._hangup = asyncio.Event()
        self._stop = asyncio.Event()

    def stop(self) -> None:
        self._stop.set()

    def overview(self) -> Overview:
        ticker = self.ticker
        return Overview(
            config_name=self.setup.path.name,
            clock=self.clock,
            plan=ticker.plan,
            entries=ticker.board.entries(),
            past=ticker.past,
            wear=self._wear.wear,
            links=ticker.links,
            skipped=ticker.skipped,
            tick_seconds=ticker.tick_seconds,
            reloads=self.reloads,
            reload_error=self.reload_error,
            state_errors=ticker.journal.errors + ticker.past.errors,
            seconds_since_step=time.monotonic() - self.stepped,
        )

    async def give_way(self) -> None:
        """Let a tick that is due or running go first."""
        await asyncio.sleep(0)
        if not self.ticker.workers.has_slow_batches:
            await self._between_ticks(0.1)

    async def run(self) -> None:
        self._catch_signals()
        plan = self._plan(self.setup, self._granted)
        with locked(self.setup.state_dir) as lock:
            links = self.setup.links(plan, self.clock)
            async with serve(self, self.setup.config.http.address, f"{self.setup.path}: http.listen"):
                claim(self.setup)  # the first write, now that nothing else can refuse the start
                journal = Journal(self.setup.state_dir, self.setup.config.recording)
                self.ticker = Ticker(plan, links, self.clock, journal)
                self._wear = WearWatch(self.ticker.engine.runners.values(), read_wear(self.setup.state_dir))
                links.start()
                await links.labs_read(1)
                del plan, links  # a reload must be able to free them
                spare_the_collector()
                self._keep_models()
                self.started.set()
                notify("READY=1")
                log.info("running: %s; the page is at http://%s", self._summary(), self.setup.config.http.listen)
                try:
                    async with asyncio.TaskGroup() as tasks:
                        work = self._tick(), self._watch(lock), Mender(self.ticker).run()
                        loops = [tasks.create_task(each) for each in work]
                        await self._stop.wait()
                        for each in loops:
                            each.cancel()
                finally:
                    notify("STOPPING=1")
                    await self._between_ticks(1)
                    self.ticker.past.close(0.5)  # while the sinks can still take its last events
                    self.ticker.links.start()  # those that a reload has yet to start may hold results
                    await asyncio.sleep(0)
                    await self.ticker.links.stop(CLOSE_SECONDS)
                    if journal.lost:
                        journal.checkpoint(self.ticker.plan, self.ticker.engine, self.ticker.links.labs())
                    self.ticker.hand_over(last=True)
                    write_wear(self.setup.state_dir, self._wear.worn())
                    journal.close(1)

    async def reload(self, *, reread: bool = True) -> None:
        """Everything is loaded and tested before anything is swapped, so on any failure the old goes on."""
        ticker, setup = self.ticker, self.setup
        old = ticker.links
        granted = self._granted = self._granted_now()
        self._apart = ticker.workers.apart
        try:
            if reread:
                setup = await self._aside(lambda: self._load(self.setup.path, self.setup.shard, self.setup.tasks))
                self._watch_files(setup)
            if (setup.state_dir, setup.config.http) != (self.setup.state_dir, self.setup.config.http):
                raise UserError(f"{setup.path}: a change of state_dir or [http] needs a restart")
            plan = await self._aside(lambda: self._plan(setup, granted))
            await self._between_ticks(2)
            links = setup.links(plan, self.clock, old)
            ticker.hand_over()
            ticker.journal.recording = setup.config.recording
            ticker.switch(plan, links)
            self._wear = WearWatch(ticker.engine.runners.values(), self._wear.worn())
        except Exception as error:
            self.reload_error, ticker.journal.recording = str(error), self.setup.config.recording
            log.error("reload refused, so nothing has changed: %s", error, exc_info=not isinstance(error, UserError))
            return
        self.setup = setup
        if reread:
            self.reloads = self.reloads + 1
            self.reload_error = ""
            log.info("reloaded; running: %s", self._summary())
            self._keep_models()
        await old.stop(CLOSE_SECONDS, keep=links)  # a new link may need an old one's port, client id or outbox
        links.start()
        self._loader.submit(write_granted, setup.state_dir, granted)

    def _keep_models(self) -> None:
        self._loader.submit(keep_copies, self.setup.state_dir, self.setup.path, self.setup.digests)

    def _granted_now(self) -> dict[str, int]:
        """A server that is away is taken to grant what it did before."""
        links = self.ticker.links
        away = {name for name, source in links.sources.items() if not source.link.up}
        return {name: each for name, each in self._granted.items() if name in away} | links.granted

    async def _aside(self, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(LOAD_SECONDS):
                return await asyncio.wrap_future(self._loader.submit(work))
        except TimeoutError:
            self._loader = ThreadPoolExecutor(1, "reload")
            raise UserError(f"the files were not loaded within {LOAD_SECONDS:.0f} s; a model may hang") from None

    def _watch_files(self, setup: Setup) -> None:
        """A file keeps its stamp from before it was read, so that a change during the reading shows."""
        self._stamps = {path: self._stamps.get(path, stamp) for path, stamp in _stamps(setup.files).items()}

    def _load(self, path: Path, shard: Shard | None, old: Tasks | None = None) -> Setup:
        setup = Setup.load(path, shard, old)
        http = Http(listen=self._listen) if self._listen else setup.config.http
        return replace(setup, config=msgspec.structs.replace(setup.config, http=http))

    def _plan(self, setup: Setup, granted: dict[str, int]) -> Plan:
        setup.require_sources()
        plan = setup.plan(granted, self.clock.speed, apart=self._apart)
        for notice in plan.shadow_notices:
            log.warning("%s", notice)
        return plan

    async def _tick(self) -> None:
        while True:
            now = self.clock.now()  # read once: a stall between two readings would close ticks unnoticed
            self._note_stall(now)
            self.ticker.step(now)
            if int(time.monotonic()) != int(self.stepped):
                notify("WATCHDOG=1")
            self.stepped = time.monotonic()
            await asyncio.sleep(min(self.clock.seconds(self.ticker.next_step() - self.clock.now()), LONGEST_WAIT))

    def _note_stall(self, now: int) -> None:
        """We were paused, starved or suspended, or the clock has jumped."""
        engine = self.ticker.engine
        if self.clock.seconds(now - engine.now) > STALL_SECONDS:
            rules = engine.circuit.rules
            up = reason_of(engine.current().verdict) != Reason.LINK_DOWN
            self.ticker.links.doubt(up & (rules.max_age == NEVER) & ~rules.lab, engine.now)

    async def _watch(self, lock: Lock) -> None:
        seen, looks = self._stamps, 0
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(WATCH_SECONDS):
                    await self._hangup.wait()
            self._keep_folder(lock)
            # A file that is being copied is left until it has stopped changing.
            before, seen, looks = seen, _stamps(list(self._stamps)), looks + 1
            links, speed = self.ticker.links, self.clock.speed
            lateness = self.setup.lateness(self._granted, speed)
            if self._hangup.is_set() or before == seen != self._stamps:
                self._hangup.clear()
                self._stamps = seen
                await self.reload()
                del links
                spare_the_collector()
            elif (
                lateness != self.setup.lateness(self._granted_now(), speed) or self._apart != self.ticker.workers.apart
            ):
                await self.reload(reread=False)
            elif looks % ADVISE_EVERY == 0:
                links.advise(lateness)
                self._wear.look(self.ticker.board.entries(), round(ADVISE_EVERY * WATCH_SECONDS * SECOND * speed))
            if looks % SAVE_WEAR_EVERY == 0:
                self._loader.submit(write_wear, self.setup.state_dir, self._wear.worn())

    def _keep_folder(self, lock: Lock) -> None:
        """The journal and the stores each notice for themselves that their files are gone, and make them again."""
        try:
            if lock.lost:
                lock.take()
                claim(self.setup)
                installation.write_again(self.setup.state_dir)
                log.warning("%s was deleted or replaced, and is locked again", self.setup.state_dir)
                write_granted(self.setup.state_dir, self._granted)
        except (UserError, OSError) as error:
            log.error("the state folder is not safe: %s", error)

    async def _between_ticks(self, patience: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not self.ticker.workers.idle.is_set():
                    await self.ticker.workers.idle.wait()

    def _catch_signals(self) -> None:
        loop = asyncio.get_running_loop()

        def catch(event: asyncio.Event) -> None:
            if event is self._stop and not self.started.is_set():
                sys.exit()  # a start may take long, and has nothing to flush
            loop.call_soon_threadsafe(event.set)

        for name, event in ("SIGINT", self._stop), ("SIGTERM", self._stop), ("SIGHUP", self._hangup):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda *_, event=event: catch(event))

    def _summary(self) -> str:
        batches = self.ticker.plan.batches
        models = list(dict.fromkeys(f"{batch.name} ({task.id})" for batch in batches for task in batch.tasks))
        return listed(models, 8) or "no monitor"


def _stamps(paths: list[Path]) -> dict[Path, object]:
    def stamp(path: Path) -> object:
        with contextlib.suppress(OSError):
            found = path.stat()
            return found.st_mtime_ns, found.st_size, found.st_ino
        return None

    return {path: stamp(path) for path in paths}
