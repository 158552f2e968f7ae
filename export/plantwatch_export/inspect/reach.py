"""How far back a recording reaches."""

from collections import defaultdict
from collections.abc import Collection

import msgspec

from plantwatch.values.times import SECOND, format_time
from plantwatch_export.history.recorded.contents import Contents
from plantwatch_export.terminal import about, table


class Kept(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The samples, or the rows of one monitor."""

    monitor: str | None = None
    interval_s: float | None = None
    start: str
    end: str
    length_s: float
    megabytes: float


class Reach(msgspec.Struct):
    samples: Kept | None
    rows: list[Kept]

    def __str__(self) -> str:
        named = [("samples", self.samples)] if self.samples else []
        named += [(f"rows of {each.monitor}, every {about(each.interval_s or 0)}", each) for each in self.rows]
        lines = [[name, each.start, each.end, about(each.length_s), f"{each.megabytes:,.1f}"] for name, each in named]
        return table(("the recording keeps", "from", "until", "length", "MB"), lines, left=3)


def find_reach(contents: Contents, assets: Collection[str] = ()) -> Reach:
    """Of the rows, only those that have one of the `assets`, if any are given."""
    rows = defaultdict(list)
    for file in contents.rows:
        own = not assets or any(asset in group.assets for group in file.header.groups for asset in assets)
        if own and file.extent[2]:
            rows[file.header.monitor, file.header.period].append((*file.extent[:2], file.size))
    samples = [(each.head.now, each.end, each.size) for each in contents.samples]
    return Reach(_kept(samples) if samples else None, [_kept(rows[key], *key) for key in sorted(rows)])


def _kept(files: list[tuple[int, int, int]], monitor: str | None = None, period: int = 0) -> Kept:
    starts, ends, sizes = zip(*files, strict=True)
    return Kept(
        monitor=monitor,
        interval_s=period / SECOND or None,
        start=format_time(min(starts)),
        end=format_time(max(ends)),
        length_s=(max(ends) - min(starts)) / SECOND,
        megabytes=round(sum(sizes) / 1e6, 3),
    )
