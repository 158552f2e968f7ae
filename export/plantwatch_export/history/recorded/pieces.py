"""One signal from several records of it, each of which covers only some of the time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.values.quality import Status
from plantwatch.values.units import conversion
from plantwatch_export.history.types import Tag

Spans = NDArray[np.int64]  # [spans, 2], in order and apart: from the first time until just before the second


@dataclass(frozen=True)
class Piece:
    tag: Tag
    spans: Spans  # that it speaks for, if only to say that the signal was bad


def make_tag(time: NDArray[np.int64], value: NDArray[Any], status: NDArray[Any], unit: str | None) -> Tag:
    value = np.where(status >= Status.BAD, np.nan, value.astype(float))
    return Tag(time, value, status.astype(np.uint8), unit, judged=True)


def nothing(spans: Spans) -> Piece:
    """Bad for all that time."""
    starts = spans[:, 0]
    return Piece(make_tag(starts, np.zeros(len(starts)), np.full(len(starts), Status.BAD), None), spans)


def in_unit(tag: Tag, unit: str | None) -> Tag:
    scale, offset = conversion(tag.unit, unit)
    return replace(tag, unit=unit, value=tag.value if (scale, offset) == (1, 0) else tag.value * scale + offset)


def union(spans: Spans) -> Spans:
    """Of one or more spans in any order."""
    spans = spans[np.argsort(spans[:, 0], kind="stable")]
    ends = np.maximum.accumulate(spans[:, 1])
    apart = spans[1:, 0] > ends[:-1]
    return np.column_stack([spans[np.append(True, apart), 0], ends[np.append(apart, True)]])


def covers(spans: Spans, start: int, end: int) -> bool:
    return bool(((spans[:, 0] <= start) & (spans[:, 1] > end)).any())


def inside(spans: Spans, times: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.asarray(np.searchsorted(spans.ravel(), times, side="right") % 2 == 1)


def splice(first: Piece, second: Piece) -> Piece:
    """The first wherever it speaks, and else the second. Both must be in one unit."""
    other = second.tag
    ends = first.spans[:, 1]
    outside = other[~inside(first.spans, other.time)]
    # Where the first falls silent, what the second said last holds again.
    resumed = ends[inside(second.spans, ends) & ~np.isin(ends, outside.time)]
    latest = np.searchsorted(other.time, resumed, side="right") - 1
    held = replace(other[latest[latest >= 0]], time=resumed[latest >= 0])
    silent = nothing(np.column_stack([resumed[latest < 0]] * 2)).tag
    return Piece(joined([first.tag, silent, held, outside]), union(np.concatenate([first.spans, second.spans])))


def usable(piece: Piece) -> Piece | None:
    """Silent where it was bad, so that another may speak there."""
    tag = closed(piece, piece.spans.item(-1))
    kept = np.flatnonzero((tag.status[:-1] < Status.BAD) & (np.diff(tag.time) > 0))
    return Piece(tag[kept], union(np.column_stack([tag.time[kept], tag.time[kept + 1]]))) if len(kept) else None


def closed(piece: Piece, end: int) -> Tag:
    """With a bad sample wherever nothing more is known, up to `end`."""
    ends = piece.spans[piece.spans[:, 1] <= end, 1:]
    return joined([piece.tag, nothing(ends).tag]) if len(ends) else piece.tag


def joined(tags: list[Tag]) -> Tag:
    """In time order. They must be in one unit."""
    tags = [each for each in tags if len(each.time)] or tags[:1]
    if len(tags) == 1:
        return tags[0]
    time, value, status = (
        np.concatenate([getattr(each, name) for each in tags]) for name in ("time", "value", "status")
    )
    unit = next(filter(None, (each.unit for each in tags)), None)
    tag = Tag(time, value, status, unit, judged=all(each.judged for each in tags))
    return tag if (time[1:] >= time[:-1]).all() else tag[np.argsort(time, kind="stable")]
