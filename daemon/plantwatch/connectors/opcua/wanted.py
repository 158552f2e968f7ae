"""What a source wants of its server, and what it cannot have. This outlives the sessions."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from asyncua import ua

from plantwatch.config.bindings import Binding
from plantwatch.connectors.opcua.nodes import parse_node
from plantwatch.connectors.opcua.parts import parse_field
from plantwatch.connectors.source import Inbox
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.settings import for_asset

log = logging.getLogger(__name__)


class Wanted:
    """An item is a node, numbered. Several signals may share one, each with its own part of the value."""

    def __init__(self, bindings: Sequence[Binding], inbox: Inbox) -> None:
        self.bindings, self._inbox = bindings, inbox
        items: dict[str, int] = {}
        item_of = [items.setdefault(for_asset(each.signal.node or "", each.asset), len(items)) for each in bindings]
        self.item_of = np.array(item_of, np.intp)  # [signals]
        self.size = len(items)
        self.texts = list(items)  # as the config has them
        self.names = [parse_node(text) for text in items]
        self.paths = {
            signal: parse_field(for_asset(each.signal.field, each.asset))
            for signal, each in enumerate(bindings)
            if each.signal.field is not None
        }
        self.has_path = np.isin(np.arange(len(item_of)), list(self.paths))  # [signals]
        self._fan = np.bincount(self.item_of)
        self._signals = np.argsort(self.item_of, kind="stable")  # item by item
        self._ends = np.cumsum(self._fan)
        self._refused: dict[int, str] = {}  # by item
        self.unreadable: dict[int, str] = {}  # by signal

    def resolve(self, namespaces: list[str]) -> list[ua.NodeId | None]:
        """From here on an index stands for the URI that it has now, in case the server later orders them otherwise."""
        self.names = [name.by_uri(namespaces) for name in self.names]
        return [name.resolve(namespaces) for name in self.names]

    def fan_out(self, items: Indexes) -> tuple[Indexes, Indexes]:
        """For every signal of the given items: its item's position among them, and the signal."""
        fan = self._fan[items]
        rows = np.repeat(np.arange(len(items)), fan)
        return rows, self._signals[np.arange(len(rows)) + (self._ends[items] - np.cumsum(fan))[rows]]

    def signals_of(self, item: int) -> list[int]:
        signals: list[int] = self._signals[self._ends[item] - self._fan[item] : self._ends[item]].tolist()
        return signals

    def set_refused(self, tried: Indexes, refusals: Mapping[int, str]) -> None:
        """Name each refused node once, however often it is tried."""
        news = defaultdict(list)
        for item in tried.tolist():
            if self._refused.pop(item, None) != refusals.get(item):
                news[refusals.get(item)].append(self.texts[item])
        self._refused |= refusals
        for cause, texts in news.items():
            for start in range(0, len(texts), 25):
                level, verb = (logging.WARNING, f"cannot monitor ({cause})") if cause else (logging.INFO, "monitoring")
                log.log(level, "%s: %s %s", self._inbox.name, verb, ", ".join(texts[start : start + 25]))
        if news:
            signals = enumerate(self.item_of.tolist())
            refused = {signal: self._refused[item] for signal, item in signals if item in self._refused}
            self._inbox.problems = self.unreadable | refused

    def set_unreadable(self, signal: int, cause: str | None) -> None:
        """None once the signal's value gives a number again."""
        if cause:
            self.unreadable[signal] = self._inbox.problems[signal] = cause
            self._inbox.count("malformed", f"{self.texts[self.item_of[signal]]}: {cause}")
        elif self.unreadable.pop(signal, None):
            self._inbox.problems.pop(signal, None)

    def summary(self) -> str:
        if not self._refused:
            return ""
        item = min(self._refused)
        return (
            f"{len(self._refused):,} of {self.size:,} nodes cannot be monitored, "
            f"such as {self.texts[item]}: {self._refused[item]}"
        )
