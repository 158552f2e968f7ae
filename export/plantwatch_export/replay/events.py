"""The events of a replay, found as the daemon finds them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from plantwatch.engine.events.book import Book
from plantwatch.engine.events.event import Event
from plantwatch.engine.events.excerpts import RING, Cutter, Excerpt
from plantwatch.engine.events.finder import Finder
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.engine.trends import Recent

MOST_EXCERPTS = {"alert": 60, "label": 40}  # the first so many, for a file that can still be mailed


class Events:
    def __init__(self, *, with_excerpts: bool = False) -> None:
        self._book = Book()
        self._finder = Finder(self._book)
        self._found: dict[str, Event] = {}
        self._room = Counter(MOST_EXCERPTS if with_excerpts else {})
        self._cutters: dict[Batch, Cutter] = {}
        self._excerpts: list[Excerpt] = []

    def add(self, results: Results) -> None:
        self._finder.add(results)
        changes = self._book.take_changes()
        if self._room.total() or results.batch in self._cutters:
            self._cut(results, [event for event in changes if event.id not in self._found])
        self._found |= {event.id: event for event in changes}

    def add_stored(self, events: Iterable[Event]) -> None:
        """Those that no result tells of."""
        self._found |= {event.id: event for event in events}

    def newest_first(self) -> list[Event]:
        return sorted(self._found.values(), key=lambda event: (event.start, event.id), reverse=True)

    def excerpts(self) -> dict[str, list[Excerpt]]:
        """By event."""
        self._excerpts += [piece for cutter in self._cutters.values() for piece in cutter.cut(everything=True)]
        found = defaultdict(list)
        for piece in self._excerpts:
            found[piece.event].append(piece)
        return found

    def _cut(self, results: Results, begun: list[Event]) -> None:
        if results.batch not in self._cutters:
            self._cutters[results.batch] = Cutter(Recent(results.batch, RING))
        cutter = self._cutters[results.batch]
        for event in begun:
            if self._room[event.kind]:
                self._room[event.kind] -= 1
                cutter.follow(event)
        for times, numbers in cutter.pieces(results):
            cutter.recent.put(times, numbers)
            self._excerpts += cutter.cut()
