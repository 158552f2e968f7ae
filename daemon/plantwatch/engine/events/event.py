"""One thing that happened, with its start, end and cause."""

from hashlib import blake2b
from typing import Any, Literal, NamedTuple

import msgspec

from plantwatch.values.times import format_time

Kind = Literal["alert", "label", "quality", "link", "model"]
MOST_NAMED = 20  # assets in the published form of an event that has many


class Key(NamedTuple):
    """Of events with one key, only one lasts at a time."""

    kind: Kind
    asset: str | None
    monitor: str | None
    subject: str


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Times are UTC nanoseconds. The store keeps these fields by name: add, never rename."""

    id: str = ""
    kind: Kind
    asset: str | None = None  # None for a link, and for many assets at once
    monitor: str | None = None
    subject: str = ""  # which alert, label or link it is about; not published
    start: int
    end: int | None = None
    cause: str  # in words
    count: int = 1  # how often it began, if it kept coming and going
    revision: int = 0  # rises with each change
    severity: str | None = None
    summary: str | None = None  # the user's words for an alert
    output: str | None = None
    value: float | str | None = None  # of the output at the start; or the new model
    before: str | None = None  # the label or model that was replaced
    limit: float | None = None
    reason: str | None = None
    signals: tuple[str, ...] = ()  # that drove it or are to blame, strongest first
    link: str | None = None
    assets: tuple[str, ...] = ()  # where there are many

    @property
    def key(self) -> Key:
        return Key(self.kind, self.asset, self.monitor, self.subject)

    def published(self) -> dict[str, Any]:
        """As the API, MQTT and replay give it."""
        fields = msgspec.structs.asdict(self)
        del fields["subject"]
        assets = (self.asset,) if self.asset else self.assets
        return fields | {
            "start": format_time(self.start),
            "end": None if self.end is None else format_time(self.end),
            "signals": list(self.signals),
            "assets": list(assets[:MOST_NAMED]),
            "asset_count": len(assets),
        }


def make_id(key: Key, start: int) -> str:
    """The same wherever the event is found: live, after a restart or in replay."""
    return blake2b(msgspec.json.encode([*key, start]), digest_size=8).hexdigest()
