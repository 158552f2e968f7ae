"""Deal events and trends, so that an asset's past is on the page of the shard that runs it."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from plantwatch.engine.events.event import Event, Key
from plantwatch.state.past import event_store, trend_store
from plantwatch.state.past.daemon_events import Models

Home = Callable[[str], int]  # of an asset


def deal_events(
    old: Mapping[int, sqlite3.Connection], new: Sequence[sqlite3.Connection], home: Home, count: int
) -> None:
    """`old` is by place in `new`, of which the first `count` are wanted."""
    shared: dict[tuple[int, str], Event] = {}  # by new place and id: those of a link, or of many assets
    models: defaultdict[int, Models] = defaultdict(dict)
    lasting: set[Key] = set()
    for place, db in old.items():
        for event in event_store.all_events(db):
            # An event of many assets begins anew in each shard. A shard that was started early may repeat one.
            if event.end is None and (not event.asset or event.key in lasting):
                event = replace(event, end=max(time.time_ns(), event.start))
            if event.end is None:
                lasting.add(event.key)
            if event.asset:
                excerpts = db.execute("SELECT * FROM excerpt WHERE event = ? ORDER BY rowid", [event.id])
                event_store.put_events(new[home(event.asset)], [event])
                new[home(event.asset)].executemany("INSERT INTO excerpt VALUES (?, ?)", excerpts)
                continue
            for index, assets in (_by_home(event.assets, home) or {place if place < count else 0: []}).items():
                known = shared.get((index, event.id))
                assets = [*known.assets, *assets] if known else assets
                shared[index, event.id] = replace(event, assets=tuple(assets))
        for monitor, by_model in event_store.read_models(db).items():
            for model, names in by_model.items():
                for index, assets in _by_home(names, home).items():
                    models[index].setdefault(monitor, {}).setdefault(model, []).extend(assets)
    for (index, _), event in shared.items():
        event_store.put_events(new[index], [event])
    for index, own in models.items():
        event_store.put_models(new[index], own)


def deal_trends(old: Mapping[int, sqlite3.Connection], new: Sequence[sqlite3.Connection], home: Home) -> None:
    for db in old.values():
        parts = defaultdict(list)  # by old group: where each part goes, its new id, and its rows
        sizes = {}
        for group in map(trend_store.Group._make, db.execute("SELECT * FROM grp")):
            sizes[group.id] = len(names := group.assets.split("\n")[1:-1])
            for index, assets in _by_home(names, home).items():
                part = trend_store.make_group(group.monitor, assets, group.columns)
                new[index].execute("INSERT OR IGNORE INTO grp VALUES (?, ?, ?, ?)", part)
                parts[group.id].append((index, part.id, [names.index(each) for each in assets]))
        for tier, first, owner, last, data in db.execute("SELECT * FROM bucket"):
            numbers = np.frombuffer(data, np.uint8).reshape(sizes[owner], -1)
            for index, part_id, rows in parts[owner]:
                row = tier, first, part_id, last, numbers[rows].tobytes()
                new[index].execute("INSERT INTO bucket VALUES (?, ?, ?, ?, ?)", row)


def _by_home(assets: Sequence[str], home: Home) -> dict[int, list[str]]:
    dealt = defaultdict(list)
    for asset in assets:
        dealt[home(asset)].append(asset)
    return dealt
