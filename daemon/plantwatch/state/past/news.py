"""Which changes of events are worth a message and a write to disk."""

from collections.abc import Iterable

from plantwatch.engine.events.event import Event
from plantwatch.values.times import SECOND

SETTLE = 30 * SECOND


class News:
    """A start is news at once, and so is an end. But an event that keeps coming back must first stay away a while."""

    def __init__(self, lasting: Iterable[Event]) -> None:
        self.held: dict[str, Event] = {}  # by id, the changes that were no news
        self._told = {event.id for event in lasting}  # as lasting

    def sift(self, changes: Iterable[Event]) -> list[Event]:
        news = []
        for event in changes:
            if event.id in self._told and (event.end is None or event.count > 1):
                self.held[event.id] = event
            else:
                news.append(self._tell(event))
        return news

    def settled(self, now: int) -> list[Event]:
        """The ends that have become news."""
        ended = [event for event in self.held.values() if event.end is not None and event.end + SETTLE <= now]
        return [self._tell(event) for event in ended]

    def take_lasting(self) -> list[Event]:
        """The changes to events that still last, such as a higher count."""
        return [self.held.pop(event.id) for event in list(self.held.values()) if event.end is None]

    def _tell(self, event: Event) -> Event:
        self.held.pop(event.id, None)
        if event.end is None:
            self._told.add(event.id)
        else:
            self._told.discard(event.id)
        return event
