"""The engine's state as plain tables, matched by name and key, so that it outlives a change of config."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]


class Table(NamedTuple):
    name: str
    time: int  # up to when it holds
    keys: Keys  # one per row: of an asset, or of an asset's signal
    columns: dict[str, NDArray[Any]]


def keys_of(texts: Iterable[str], kind: bytes) -> Keys:
    """Keys of different kinds combine by exclusive or."""
    digests = b"".join(blake2b(text.encode(), digest_size=8, person=kind).digest() for text in texts)
    return np.frombuffer(digests, "<u8")


def match(mine: Keys, theirs: Keys) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The places in `mine` of keys that `theirs` has too, and their places there."""
    return _Index([theirs]).find(mine)


class Snapshot:
    def __init__(self, tables: Sequence[Table]) -> None:
        """Where two tables of one name hold a key, the earlier counts."""
        self._tables: dict[str, list[Table]] = {}
        for table in tables:
            self._tables.setdefault(table.name, []).append(table)
        self._indexes = {name: _Index([table.keys for table in each]) for name, each in self._tables.items()}

    def find(self, name: str, keys: Keys) -> Iterator[tuple[Table, NDArray[np.intp], NDArray[np.intp]]]:
        """Each table of that name that holds some of the keys, with their places in `keys` and in the table."""
        if index := self._indexes.get(name):
            mine, theirs = index.find(keys)
            owner = np.searchsorted(index.starts, theirs, side="right") - 1
            order = np.argsort(owner, kind="stable")
            counts = np.bincount(owner)
            numbers = np.flatnonzero(counts)
            for number, own in zip(numbers, np.split(order, counts[numbers].cumsum()), strict=False):
                yield self._tables[name][number], mine[own], theirs[own] - index.starts[number]


class _Index:
    def __init__(self, parts: list[Keys]) -> None:
        self.starts = np.cumsum([0, *map(len, parts)])
        keys = np.concatenate(parts)
        order = np.argsort(keys)  # several times sooner than the stable sort in `np.unique`
        runs = np.flatnonzero(np.append(len(keys) > 0, np.diff(keys[order]) != 0))
        self._sorted = keys[order[runs]]
        self._places = np.minimum.reduceat(order, runs)

    def find(self, keys: Keys) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        found = np.empty(len(keys), np.intp)
        order = np.argsort(keys)
        found[order] = np.searchsorted(self._sorted, keys[order])  # in order, the search stays in the cache
        mine = np.flatnonzero(found < len(self._sorted))
        mine = mine[self._sorted[found[mine]] == keys[mine]]
        return mine, self._places[found[mine]]
