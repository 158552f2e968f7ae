"""The events that are not found in results: outages of links, and changes of model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from plantwatch.engine.events.book import Book
from plantwatch.engine.events.event import Event, Key, make_id
from plantwatch.engine.task import Batch

Models = dict[str, dict[str, list[str]]]  # monitor -> model -> assets
# By kind and name, what is wrong with each link that is down; None while it makes its first try.
Outages = Mapping[tuple[str, str], str | None]


class LinkFollower:
    def __init__(self, book: Book) -> None:
        self._book = book
        self._down = {key for key in book.lasting if key.kind == "link"}

    def add(self, outages: Outages, now: int) -> None:
        down = set()
        for (kind, name), detail in outages.items():
            down.add(key := Key("link", None, None, f"{kind} {name}"))
            if detail and key not in self._book.lasting:
                self._book.begin(Event(**key._asdict(), start=now, cause=f"{kind} {name} is down: {detail}", link=name))
        for key in self._down - down:
            self._book.end(key, now)
        self._down = down


def note_models(book: Book, old: Models, batches: Sequence[Batch], now: int) -> Models:
    """Write one event for all the assets on which a monitor went from one model to another. Gives those that run."""
    before = {(name, asset): model for name in old for model, assets in old[name].items() for asset in assets}
    models: Models = {}
    swaps = defaultdict(list)
    for batch in batches:
        for asset, model in zip(batch.assets, batch.models, strict=True):
            models.setdefault(batch.name, {}).setdefault(model, []).append(asset)
            if (was := before.get((batch.name, asset), model)) != model:
                swaps[batch.name, was, model].append(asset)
    for (monitor, was, model), assets in swaps.items():
        key = Key("model", assets[0] if len(assets) == 1 else None, monitor, f"{was} {model}")
        cause = f"model went from {was} to {model}"
        event = Event(**key._asdict(), start=now, end=now, cause=cause, before=was, value=model)
        book.change(event, id=make_id(key, now), assets=() if key.asset else tuple(assets))
    return models
