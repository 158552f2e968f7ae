"""Follow the daemon's results, links and models, and keep what happened."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from plantwatch.engine.events.book import Book
from plantwatch.engine.events.event import Event, Key
from plantwatch.engine.events.excerpts import AFTER, BEFORE, MOST_FOLLOWED, Cutter, Excerpt, wants_excerpt
from plantwatch.engine.events.finder import Finder
from plantwatch.engine.results import Results
from plantwatch.engine.runner import Runner
from plantwatch.engine.task import Batch, Identity
from plantwatch.state.past.daemon_events import LinkFollower, Outages, note_models
from plantwatch.state.past.event_store import EventStore, Filter
from plantwatch.state.past.news import News
from plantwatch.state.past.trends import Trends
from plantwatch.values.clock import Clock
from plantwatch.values.times import DAY, HOUR, NEVER, SECOND

log = logging.getLogger(__name__)

SAVE_EVERY = 30 * SECOND  # of the host's time, as is the next
LINGER = 30 * SECOND  # for which an alert that has ended is still shown to Prometheus
EXCERPT_BYTES_A_DAY = 200_000_000
EXCERPT_BYTES_AT_ONCE = 20_000_000


class Past:
    """Listens to the board. All of it runs on the event loop, except the work on disk."""

    def __init__(self, state_dir: Path, clock: Clock, announce: Callable[[Sequence[Event]], None]) -> None:
        self._announce = announce
        self.trends = Trends(state_dir / "past")
        self._store = EventStore(state_dir / "past")
        lasting, self._models = self._store.load()
        self._clock = clock
        self.book = Book(lasting)
        self._news = News(lasting)
        self._finder = Finder(self.book)
        self._links = LinkFollower(self.book)
        self._cutters: dict[Batch, Cutter] = {}
        self._ended_alerts: dict[Key, tuple[int, Event]] = {}  # with when each is to be forgotten
        self._excerpt_room = float(EXCERPT_BYTES_AT_ONCE)
        self._saved = clock.elapsed()

    @property
    def errors(self) -> int:
        return self._store.database.errors + self.trends.store.database.errors

    def switch(self, runners: Iterable[Runner], now: int) -> None:
        """Go on with these batches, from the state that the engine has for them."""
        latest = [replace(runner.latest, firing=runner.alerts.latest) for runner in runners]
        batches = [each.batch for each in latest]
        self._store.save(excerpts=self._cut_all())
        self.trends.configure(batches, now)
        self._hand_over_cutters()
        published = [batch for batch in batches if not batch.shadow_of]
        if (models := note_models(self.book, self._models, published, now)) != self._models:
            self._models = models
            self._store.save_models(models)
        self._finder = Finder(self.book)
        self._finder.take_over(batches, now)
        for results in latest:
            if results.times.item(-1):  # else it has had no tick yet
                self._finder.add(results)
        self._tell(self.book.take_changes())

    def configure(self, batches: Sequence[Batch]) -> None:
        """`switch` has done it."""

    def publish(self, results: Results) -> None:
        if results.repeat and results.firing is None:
            return
        self._finder.add(results)
        changes = self.book.take_changes()
        cutter = self._cutters[results.batch]
        excerpts = list[Excerpt]()
        if changes:
            self._follow(cutter, changes, results.times.item(0))
        for times, numbers in cutter.pieces(results):
            self.trends.add(results.batch, times, numbers)
            excerpts += cutter.cut() if cutter.followed else ()
        if changes or excerpts:
            self._tell(changes, excerpts)

    def step(self, now: int, outages: Outages) -> None:
        self._links.add(outages, now)
        self._tell(self.book.take_changes(), settled=self._news.settled(now))
        if (waited := self._clock.elapsed() - self._saved) >= SAVE_EVERY * self._clock.speed:
            self._saved += waited
            earned = EXCERPT_BYTES_A_DAY * waited / self._clock.speed / DAY
            self._excerpt_room = min(self._excerpt_room + earned, EXCERPT_BYTES_AT_ONCE)
            self._store.save(self._news.take_lasting())
            self._store.prune(now)
            self.trends.save(now)
            self.book.forget(now - HOUR)
            self._forget_ended_alerts()

    def close(self, timeout: float) -> None:
        self._tell([], self._cut_all(), self._news.settled(NEVER))
        self._store.save(self._news.take_lasting())
        self._store.flush()
        self.trends.save(self._clock.now(), everything=True)
        self._store.database.close(timeout)
        self.trends.store.database.close(timeout)

    def alerts(self) -> list[Event]:
        """Those that fire, and those that did a moment ago."""
        self._forget_ended_alerts()
        ended = [event for key, (_, event) in self._ended_alerts.items() if key not in self.book.lasting]
        return [event for event in self.book.lasting.values() if event.kind == "alert"] + ended

    async def events(self, wanted: Filter, limit: int) -> list[Event]:
        return [self._as_now(event) for event in await self._store.find(wanted, limit)]

    async def event(self, id: str) -> tuple[Event, list[Excerpt]] | None:
        uncut = [piece for cutter in self._cutters.values() for piece in cutter.uncut(id)]
        found = await self._store.get(id)
        return found and (self._as_now(found[0]), found[1] + uncut)

    def _as_now(self, event: Event) -> Event:
        return self._news.held.get(event.id, event)

    def _tell(self, changes: Sequence[Event], excerpts: Sequence[Excerpt] = (), settled: Sequence[Event] = ()) -> None:
        for event in changes:
            if event.kind == "alert" and event.end is not None:
                self._ended_alerts[event.key] = self._clock.elapsed() + LINGER * self._clock.speed, event
        news = [*settled, *self._news.sift(changes)]
        self._store.save(news, excerpts)
        if news:
            self._announce(news)
        for event in news:
            if event.kind == "alert":
                log.info("alert %s", _in_words(event))

    def _forget_ended_alerts(self) -> None:
        elapsed = self._clock.elapsed()
        self._ended_alerts = {key: each for key, each in self._ended_alerts.items() if each[0] > elapsed}

    def _follow(self, cutter: Cutter, changes: Sequence[Event], since: int) -> None:
        """As many as there is room for. Half of it is for alerts alone."""
        size = 4 * (BEFORE + AFTER) * (len(cutter.recent.columns) + 2)
        begun = [event for event in changes if event.start >= since and wants_excerpt(event)]
        for event in sorted(begun, key=lambda event: event.kind != "alert"):
            share = 1 if event.kind == "alert" else 0.5
            spare = EXCERPT_BYTES_AT_ONCE * (1 - share)
            if len(cutter.followed) < share * MOST_FOLLOWED and self._excerpt_room - size >= spare:
                self._excerpt_room -= size
                cutter.follow(event)

    def _cut_all(self) -> list[Excerpt]:
        return [piece for cutter in self._cutters.values() for piece in cutter.cut(everything=True)]

    def _hand_over_cutters(self) -> None:
        followed = [each for cutter in self._cutters.values() for each in cutter.followed]
        self._cutters = {batch: Cutter(recent) for batch, recent in self.trends.recent.items()}
        owners = {each: cutter for batch, cutter in self._cutters.items() if followed for each in batch.identities}
        for each in followed:
            if cutter := owners.get(Identity(str(each.event.asset), str(each.event.monitor))):
                cutter.follow(each.event, each.taken)


def _in_words(alert: Event) -> str:
    text = f"on {alert.asset}, {alert.monitor}: {alert.cause}"
    if alert.end is not None:
        return f"ended {text}"
    signals = f" ({', '.join(alert.signals)})" if alert.signals else ""
    return f"began {text}{signals}"
