"""What the service asks of a sink."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self, runtime_checkable

from plantwatch.config.bindings import Binding
from plantwatch.connectors import SINKS
from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.source import SourceSettings
from plantwatch.engine.events.event import Event
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.values.settings import Settings, lookup


class Sink(Protocol):
    def configure(self, batches: Sequence[Batch]) -> None:
        """Everything that will be published. Called before `run` and after each reload; remove what has gone."""

    def publish(self, results: Results) -> None:
        """One tick of one batch, on the event loop. Never block.

        Times only rise, and the service sends a bad result when one expires, so a sink needs no timers for that.
        """

    async def run(self) -> None:
        """Keep the link until cancelled, then flush within two seconds. If it raises, the service starts it again."""


@runtime_checkable
class EventSink(Protocol):
    """A sink that takes events too."""

    def announce(self, events: Sequence[Event]) -> None:
        """Events that have begun or ended, on the event loop. Never block."""


class SinkSettings(Settings, frozen=True, kw_only=True):
    kind: str

    @classmethod
    def variant(cls, table: Mapping[str, Any]) -> type[Self]:
        chosen: type[Self] = lookup(SINKS, "kind", table.get("kind"))
        return chosen

    def check_names(self, batches: Sequence[Batch]) -> None:
        """Raise UserError for a name that this sink cannot publish."""

    def check_loop(self, batches: Sequence[Batch], source: SourceSettings, bindings: Sequence[Binding]) -> None:
        """Raise UserError if this source would hear what this sink publishes."""

    def create(self, name: str, link: Link, context: Context) -> Sink:
        """Do no I/O on the network or the state here: `check` calls it too."""
        raise NotImplementedError
