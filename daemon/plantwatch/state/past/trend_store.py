"""Trends in one SQLite file: the least and greatest values of each bucket of time.

Buckets are written in the finest tier. As they age they are merged into the next, so a crash loses no older peak.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from plantwatch.engine.task import Batch, Identity
from plantwatch.engine.trends import Column, Numbers, Ticks, Trend, columns_of
from plantwatch.state.database import Database, Unavailable, bytes_in_use
from plantwatch.values.times import DAY, HOUR, MINUTE, SECOND

VERSION = 1
SPANS = HOUR, DAY, 7 * DAY  # for how long each tier keeps its buckets
LADDERS = (  # the width of a bucket in each tier; a fleet gets the finest that fits
    (10 * SECOND, 5 * MINUTE, 30 * MINUTE),
    (MINUTE, 10 * MINUTE, HOUR),
    (5 * MINUTE, 30 * MINUTE, 2 * HOUR),
    (15 * MINUTE, HOUR, 6 * HOUR),
    (HOUR, 4 * HOUR, DAY),
)
MOST_BYTES = 500_000_000
MOST_BYTES_A_DAY = 1_000_000_000
GROUP = 64  # assets in one row, so that reading one of them reads little else

# A `grp` says whose numbers a bucket holds. `numbers` is little-endian float32 [assets, low and high, columns].
SCHEMA = """
CREATE TABLE IF NOT EXISTS grp (
    id INTEGER PRIMARY KEY, monitor TEXT NOT NULL, assets TEXT NOT NULL, columns BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS bucket (
    tier INTEGER NOT NULL, first INTEGER NOT NULL, grp INTEGER NOT NULL, last INTEGER NOT NULL, numbers BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS bucket_time ON bucket (tier, first, grp);
"""


class Group(NamedTuple):
    id: int  # a hash of the rest
    monitor: str
    assets: str  # each between line ends
    columns: bytes


class Bucket(NamedTuple):
    groups: Sequence[Group]
    first: int
    last: int
    low: Numbers  # [columns, assets]
    high: Numbers


def groups_of(batch: Batch) -> list[Group]:
    columns = msgspec.msgpack.encode(columns_of(batch))
    assets = batch.assets
    return [make_group(batch.name, assets[start : start + GROUP], columns) for start in range(0, len(assets), GROUP)]


def make_group(monitor: str, assets: Sequence[str], columns: bytes) -> Group:
    parts = monitor, "\n".join(["", *assets, ""]), columns
    digest = blake2b(msgspec.msgpack.encode(parts), digest_size=7).digest()
    return Group(int.from_bytes(digest), *parts)


def choose_widths(batches: Sequence[Batch]) -> Sequence[int]:
    sizes: defaultdict[int, int] = defaultdict(int)  # bytes of one bucket, by period
    for batch in batches:
        sizes[batch.period] += 8 * len(batch.assets) * len(columns_of(batch))

    def bytes_over(spans: Sequence[int], widths: Sequence[int]) -> float:
        tiers = list(zip(spans, widths, strict=True))
        return sum(size * (span / max(width, period) + 1) for period, size in sizes.items() for span, width in tiers)

    for widths in LADDERS:
        if bytes_over(SPANS, widths) <= 0.9 * MOST_BYTES and bytes_over([DAY] * 3, widths) <= MOST_BYTES_A_DAY:
            return widths
    return LADDERS[-1]


class TrendStore:
    def __init__(self, folder: Path) -> None:
        self.database = Database(folder / "trends.sqlite", SCHEMA, VERSION)

    def write(self, db: sqlite3.Connection, buckets: Sequence[Bucket], widths: Sequence[int], now: int) -> None:
        db.executemany("INSERT OR IGNORE INTO grp VALUES (?, ?, ?, ?)", {g for each in buckets for g in each.groups})
        for bucket in buckets:
            for number, group in enumerate(bucket.groups):
                some = slice(number * GROUP, (number + 1) * GROUP)
                numbers = np.stack([bucket.low[:, some].T, bucket.high[:, some].T], axis=1)
                _insert(db, 0, bucket.first, group.id, bucket.last, numbers)
        for tier, width in enumerate(widths[1:]):
            _merge(db, tier, width, (now - SPANS[tier]) // width * width)
        _prune(db, now - SPANS[-1] - widths[-1])

    async def read(self, identity: Identity, start: int) -> list[Trend]:
        """All that is stored from about `start` on, whichever columns and neighbours the monitor had then."""

        def read(db: sqlite3.Connection) -> list[Trend]:
            query = "SELECT id, assets, columns FROM grp WHERE monitor = ? AND instr(assets, ?)"
            trends = []
            for group, assets, packed in db.execute(query, [identity.monitor, f"\n{identity.asset}\n"]).fetchall():
                columns = msgspec.msgpack.decode(packed, type=list[Column])
                size = 8 * len(columns)
                offset = 1 + size * assets.split("\n")[1:].index(identity.asset)
                rows = db.execute(
                    "SELECT first, last, substr(numbers, ?, ?) FROM bucket "
                    "WHERE tier IN (0, 1, 2) AND first >= ? AND grp = ?",
                    [offset, size, start, group],
                ).fetchall()
                first, last = np.array([row[:2] for row in rows], np.int64).reshape(-1, 2).T
                numbers = np.frombuffer(b"".join(row[2] for row in rows), "<f4").reshape(-1, 2, len(columns))
                trends.append(Trend(columns, first, last, numbers[:, 0], numbers[:, 1]))
            return trends

        return await self.database.call(read)

    def single_ticks(self, monitor: str, start: int, end: int) -> list[Ticks]:
        """The buckets of this span that hold one tick each, as those of a slow monitor do. Waits for the disk."""

        def read(db: sqlite3.Connection) -> list[Ticks]:
            query = """
                SELECT grp, first, numbers FROM bucket WHERE tier IN (0, 1, 2) AND first BETWEEN ? AND ?
                AND first = last AND grp IN (SELECT id FROM grp WHERE monitor = ?) ORDER BY grp"""
            found = []
            for group, rows in groupby(db.execute(query, [start, end, monitor]).fetchall(), lambda row: row[0]):
                assets, packed = db.execute("SELECT assets, columns FROM grp WHERE id = ?", [group]).fetchone()
                columns = msgspec.msgpack.decode(packed, type=list[Column])
                _, times, blobs = zip(*rows, strict=True)
                numbers = np.frombuffer(b"".join(blobs), "<f4").reshape(len(times), -1, 2, len(columns))
                found.append(Ticks(assets.split("\n")[1:-1], columns, np.array(times), numbers[:, :, 0].swapaxes(1, 2)))
            return found

        try:
            return self.database.submit(read).result()
        except Unavailable:
            return []


def _insert(db: sqlite3.Connection, tier: int, first: int, group: int, last: int, numbers: Numbers) -> None:
    db.execute("INSERT INTO bucket VALUES (?, ?, ?, ?, ?)", [tier, first, group, last, numbers.astype("<f4").tobytes()])


def _merge(db: sqlite3.Connection, tier: int, width: int, before: int) -> None:
    """Move a tier's buckets from before this time to the next tier, whose buckets are so wide."""
    old = db.execute("SELECT grp, first / ?, rowid FROM bucket WHERE tier = ? AND first < ?", [width, tier, before])
    for (group, _), places in groupby(sorted(old), lambda row: row[:2]):
        query = "SELECT first, last, numbers FROM bucket WHERE rowid = ?"
        firsts, lasts, blobs = zip(*(db.execute(query, place[2:]).fetchone() for place in places), strict=True)
        (assets,) = db.execute("SELECT assets FROM grp WHERE id = ?", [group]).fetchone()
        numbers = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), assets.count("\n") - 1, 2, -1)
        merged = np.stack([np.fmin.reduce(numbers[:, :, 0]), np.fmax.reduce(numbers[:, :, 1])], axis=1)
        _insert(db, tier + 1, min(firsts), group, max(lasts), merged)
    db.execute("DELETE FROM bucket WHERE tier = ? AND first < ?", [tier, before])


def _prune(db: sqlite3.Connection, before: int) -> None:
    dropped = db.execute("DELETE FROM bucket WHERE tier = 2 AND first < ?", [before]).rowcount
    for tier in 2, 1, 0:
        oldest = "DELETE FROM bucket WHERE tier = ?1 AND first = (SELECT min(first) FROM bucket WHERE tier = ?1)"
        while bytes_in_use(db) > MOST_BYTES and db.execute(oldest, [tier]).rowcount:
            pass
    if dropped:
        db.execute("DELETE FROM grp WHERE id NOT IN (SELECT grp FROM bucket)")
