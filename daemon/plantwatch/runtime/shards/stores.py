"""Deal the rows of the SQLite files: lab results, each sink's outboxes, events and trends."""

import re
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import msgspec

from plantwatch.runtime.shards.folders import Folder, home_of, stores_in
from plantwatch.runtime.shards.past import deal_events, deal_trends
from plantwatch.state import lab, outbox
from plantwatch.state.database import PRAGMAS
from plantwatch.state.past import event_store, trend_store
from plantwatch.values.errors import UserError, at

Databases = list[sqlite3.Connection]  # by folder, so the wanted ones are first and in order


def deal_stores(folders: Sequence[Folder], shards: int) -> None:
    """Every folder gets a new copy of each file, which is empty if the folder is not wanted."""
    home = partial(home_of, count=max(shards, 1))
    for name in sorted({name for each in folders for name in stores_in(each.path)}):
        if name == "lab.sqlite":
            with _opened(folders, name, ";".join(lab.SCHEMA), lab.VERSION) as (old, new):
                _deal_labs(old, new, home)
        elif name.startswith("outbox-"):
            with _opened(folders, name, outbox.SCHEMA, outbox.VERSION) as (old, new):
                # A message is addressed to PREFIX/ASSET/MONITOR or, for Sparkplug, to ASSET.
                _deal_outbox(old, new, lambda address: home(address.split("/")[-2:][0]), shards)
        elif name.startswith("past/outbox-"):  # any shard can send an event
            with _opened(folders, name, outbox.SCHEMA, outbox.VERSION) as (old, new):
                _deal_outbox(old, new, lambda _: 0, shards)
        elif name == "past/events.sqlite":
            with _opened(folders, name, PRAGMAS + event_store.SCHEMA, event_store.VERSION) as (old, new):
                deal_events(old, new, home, max(shards, 1))
        elif name == "past/trends.sqlite":
            with _opened(folders, name, PRAGMAS + trend_store.SCHEMA, trend_store.VERSION) as (old, new):
                deal_trends(old, new, home)


def _deal_labs(old: dict[int, sqlite3.Connection], new: Databases, home: Callable[[str], int]) -> None:
    for db in old.values():
        for row in db.execute("SELECT * FROM report ORDER BY id"):
            new[home(row[2])].execute("INSERT INTO report VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row[1:])
        for row in db.execute("SELECT * FROM seen"):
            new[home(row[1])].execute("INSERT INTO seen VALUES (?, ?, ?, ?, ?)", row)


def _deal_outbox(old: dict[int, sqlite3.Connection], new: Databases, home: Callable[[str], int], shards: int) -> None:
    # A sink clears the retained topics in its note that it does not publish, so each goes to the one that will.
    retained = defaultdict(set)
    for place, db in old.items():
        for (data,) in db.execute("SELECT data FROM batch ORDER BY id"):
            dealt = defaultdict(list)
            for message in outbox.unpack(data):
                dealt[home(message[0])].append(message)
            for index, messages in dealt.items():
                new[index].execute("INSERT INTO batch VALUES (NULL, ?, ?)", (len(messages), outbox.pack(messages)))
        for name, data in db.execute("SELECT name, data FROM note"):
            if name != "retained":
                new[place].execute("INSERT INTO note VALUES (?, ?)", (name, data))
                continue
            for topic in data.decode().splitlines():
                status = re.search(r"/status/(\d+)$", topic)
                retained[int(status[1]) if status and int(status[1]) < shards else home(topic)].add(topic)
    for index, topics in retained.items():
        new[index].execute("INSERT INTO note VALUES ('retained', ?)", ["\n".join(sorted(topics)).encode()])


@contextmanager
def _opened(
    folders: Sequence[Folder], name: str, schema: str, version: int
) -> Iterator[tuple[dict[int, sqlite3.Connection], Databases]]:
    """The old files by their folder's place, and the new ones. Closing an old one folds in its write-ahead log."""
    old = {}
    new = []
    try:
        with ExitStack() as stack:
            for place, folder in enumerate(folders):
                if (path := folder.path / name).exists():
                    with at(path):
                        db = stack.enter_context(closing(sqlite3.connect(path)))
                        if (found := db.execute("PRAGMA user_version").fetchone()[0]) > version:
                            raise UserError("was written by a newer plantwatch; upgrade it")
                        if found:
                            old[place] = db
                (folder.incoming / name).parent.mkdir(exist_ok=True)
                new.append(stack.enter_context(closing(sqlite3.connect(folder.incoming / name))))
                new[-1].executescript(f"{schema}; PRAGMA user_version = {version}")
            yield old, new
            for db in new:
                db.commit()
    except (sqlite3.Error, zlib.error, msgspec.DecodeError) as error:
        raise UserError(
            f"{name}: {error}; nothing has moved, so see to the disk or the file and run this again"
        ) from None
