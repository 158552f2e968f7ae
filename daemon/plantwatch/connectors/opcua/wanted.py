"""What a source wants of its server, and what it cannot have. This outlives the sessions."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from asyncua import ua

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context
from plantwatch.connectors.opcua.nodes import by_uri_text, parse_node
from plantwatch.connectors.opcua.parts import parse_field
from plantwatch.connectors.source import Inbox
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.settings import for_asset
from plantwatch.state.namespaces import read_namespaces, write_namespaces

log = logging.getLogger(__name__)


class Wanted:
    """An item is a node, numbered. Several signals may share one, each with its own part of the value."""

    def __init__(self, bindings: Sequence[Binding], inbox: Inbox, url: str, context: Context) -> None:
        self.bindings, self._inbox = bindings, inbox
        self._url, self._context = url, context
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
        self._moved: dict[int, str] = {}  # by item, if its index meant another namespace before we started: the remedy
        self._refused: dict[int, str] = {}  # by item
        self.unreadable: dict[int, str] = {}  # by signal

    def resolve(self, namespaces: list[str]) -> list[ua.NodeId | None]:
        """From here on an index stands for the URI that it has now, in case the server later orders them otherwise."""
        known = read_namespaces(self._context.state_dir, self._url)
        self._moved = {}
        for item, name in enumerate(self.names):
            named = name.by_uri(namespaces)
            if isinstance(name.namespace, int) and isinstance(named.namespace, str):
                before = known.setdefault(name.namespace, named.namespace)
                if before == named.namespace:
                    self.names[item] = named
                else:  # we cannot tell whether the config was written for the old order or the new
                    self._moved[item] = _moved(name.namespace, before, named.namespace)
        if not self._context.probe:
            write_namespaces(self._context.state_dir, self._url, known)
        return [None if item in self._moved else name.resolve(namespaces) for item, name in enumerate(self.names)]

    def why_unresolved(self, item: int) -> str:
        return self._moved.get(item) or f'the server has no namespace "{self.names[item].namespace}"'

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


def _moved(index: int, before: str, now: str) -> str:
    return (
        f"the server has reordered its namespaces; in place of ns={index} write {by_uri_text(before)} "
        f"for the node that it was, or {by_uri_text(now)} for the node that it is now"
    )
