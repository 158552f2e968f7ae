"""Results in, events out."""

from collections.abc import Mapping, Sequence

from plantwatch.engine.events.book import Book
from plantwatch.engine.events.event import Event
from plantwatch.engine.events.followers import AlertFollower, Follower, LabelFollower, label_fields
from plantwatch.engine.events.spells import SpellFollower
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch, Identity


class Finder:
    """Writes in the book. What it finds does not depend on where blocks of results are cut."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._followers: dict[Batch, list[Follower]] = {}
        self._known_until: dict[Batch, int] = {}

    def take_over(self, batches: Sequence[Batch], now: int) -> None:
        """Go on with the book's lasting events. Those whose monitor, alert or label is gone end now."""
        places = {each: (batch, asset) for batch in batches for asset, each in enumerate(batch.identities)}
        for event in list(self._book.lasting.values()):
            if event.monitor and not self._adopt(event, event.monitor, places, now):
                self._book.end(event.key, now)

    def add(self, results: Results) -> None:
        if results.batch.shadow_of:
            return
        # After a power cut the engine may be a few seconds behind the book.
        if results.times.item(-1) >= self._known_until.get(results.batch, -(2**63)):
            for follower in self._followers_of(results.batch):
                follower.add(results)

    def _adopt(self, event: Event, monitor: str, places: Mapping[Identity, tuple[Batch, int]], now: int) -> bool:
        adopted = False
        for name in [event.asset] if event.asset else event.assets:
            if place := places.get(Identity(name, monitor)):
                batch, asset = place
                adopted |= any(follower.adopt(event, asset) for follower in self._followers_of(batch))
                known = min(event.start, now)  # the clock may have been ahead
                self._known_until[batch] = max(known, self._known_until.get(batch, 0))
        return adopted

    def _followers_of(self, batch: Batch) -> list[Follower]:
        if batch not in self._followers:
            followers: list[Follower] = [SpellFollower(batch, self._book)]
            followers += [LabelFollower(batch, self._book, field) for field in label_fields(batch)]
            if batch.alerts:
                followers.append(AlertFollower(batch, self._book))
            self._followers[batch] = followers
        return self._followers[batch]
