"""The ring of recent rows that a batch shares, and the quality of each window in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Indexes
from plantwatch.engine.fields import Input
from plantwatch.engine.log import pieces
from plantwatch.engine.quality import BAD, FIRST_BAD, Reason, Verdicts, blame_of, reason_of, verdict
from plantwatch.engine.runs import held

RANGE_MARGIN = 0.25  # how far outside the training range, as a share of it, an input may go
HARMLESS_SHARE = 0.02  # of a window, that may be held rows if its task bears gaps
RECENT_SHARE = 0.125  # of the window: its newest rows, none of which may be held


class Windows(NamedTuple):
    values: NDArray[Any]  # [ticks, assets, steps, inputs], a read-only view
    verdicts: Verdicts  # [ticks, assets]
    progress: NDArray[np.float64]  # [ticks, assets]


def allowed_range(inputs: Sequence[Input]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Per input, beyond what it is far outside the training data; NaN where that is not known."""
    low, high = (np.array([getattr(each, end) for each in inputs], float) for end in ("low", "high"))
    return widened(low, high)


def widened(low: NDArray[Any], high: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    margin = RANGE_MARGIN * np.maximum(high - low, 0.01 * np.abs(high))
    return low - margin, high + margin


class Ring:
    """Windows that are in use never change, so another thread can read them: the ring is replaced instead."""

    def __init__(
        self,
        steps: int,
        allowed: NDArray[np.float64],
        blame: Verdicts,
        dtype: Any,
        optional: Sequence[int] = (),
        bears_gaps: Flags | bool = False,
    ) -> None:
        """`allowed: [assets, 2, inputs]` holds each asset's `allowed_range`. `blame` is [assets, inputs].

        `optional` lists the inputs that may be missing, and `bears_gaps: [assets]` is `Task.bears_gaps`.
        """
        assets, inputs = blame.shape
        self._optional = np.isin(np.arange(inputs), optional) if optional else None
        self.steps, self._blame, self._end = steps, blame, steps
        self._harmless = np.broadcast_to(int(HARMLESS_SHARE * steps) * np.asarray(bears_gaps), assets)  # held rows
        self._forgives = bool(self._harmless.any())
        self._values = np.full((assets, steps, inputs), np.nan, dtype)  # a missing row repeats the one before
        self._reasons = np.full(self._values.shape, Reason.WARMING_UP, np.uint8)
        self._worst = np.zeros((assets, steps), np.int32)  # the verdict of each row
        self._filled = np.zeros(assets, np.int64)  # rows since every input had a value
        self._low = allowed[:, 0].astype(dtype)  # [assets, inputs]
        self._high = allowed[:, 1].astype(dtype)

    def push(self, values: NDArray[Any], verdicts: Verdicts) -> Windows:
        """Append rows `[ticks, assets, inputs]` and return the window that ends at each."""
        ticks = len(values)
        steps = self.steps
        if self._end + ticks > self._values.shape[1]:
            self._make_room(ticks)
        values = values.astype(self._values.dtype)
        missing = verdicts >= BAD
        filled = self._filled + np.arange(1, ticks + 1)[:, None]
        if missing.any():
            values = held(values, missing, self._values[:, self._end - 1])
            filled -= np.cumsum(self._lacking(values), axis=0)
            if self._optional is not None:
                values[missing & self._optional] = np.nan
        start, self._end, self._filled = self._end, self._end + ticks, filled[-1]
        self._values[:, start : self._end] = values.swapaxes(0, 1)
        self._reasons[:, start : self._end] = reason_of(verdicts).swapaxes(0, 1)
        self._worst[:, start : self._end] = self._judge_rows(values, verdicts, slice(None)).T

        rows = self._values[:, start + 1 - steps :]
        shape = (ticks, len(rows), steps, rows.shape[2])
        strides = (rows.strides[1], *rows.strides)
        judged = _judge_windows(self._worst[:, start + 1 - steps : self._end].T, steps)
        if self._forgives and judged.any():
            self._forgive(judged, slice(start + 1 - steps, self._end))
        if filled[0].min() < steps:
            judged = np.maximum(judged, verdict((filled < steps) * Reason.WARMING_UP))
        return Windows(as_strided(rows, shape, strides, writeable=False), judged, np.minimum(filled / steps, 1))

    def column(self, asset: int, column: int) -> NDArray[Any]:
        """One input of one asset over the latest window, `[steps]`; NaN where a row was missing."""
        where = asset, self._latest, column
        return np.where(self._reasons[where] < FIRST_BAD, self._values[where], np.nan)

    def flawed(self) -> Indexes:
        """The assets with a row in the latest window that is not good."""
        return np.flatnonzero(self._worst[:, self._latest].any(axis=1))

    def reasons(self, assets: Indexes) -> NDArray[np.uint8]:
        """Of the latest window, `[steps, assets, inputs]`."""
        return self._reasons[assets, self._latest].swapaxes(0, 1)

    def window(self, assets: Indexes) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """A copy of the latest window's values and reasons, `[steps, assets, inputs]`."""
        values = self._values[assets, self._latest].swapaxes(0, 1)
        return np.ascontiguousarray(values), np.ascontiguousarray(self.reasons(assets))

    def rewrite(
        self, assets: Indexes, values: NDArray[Any], reasons: NDArray[np.uint8], lent: Sequence[NDArray[Any]]
    ) -> None:
        """Replace what `window` gave. `lent` are the arrays still in use that may be views of the ring."""
        if any(np.may_share_memory(each, self._values) for each in lent):
            self._make_room(0)
        missing = reasons >= FIRST_BAD
        values = held(values, missing, values[0])
        if self._optional is not None:
            values[missing & self._optional] = np.nan
        self._values[assets, self._latest] = values.swapaxes(0, 1)
        self._reasons[assets, self._latest] = reasons.swapaxes(0, 1)
        self._judge_again(assets)

    def save(self) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """A copy of the latest window's values and reasons, as `[assets x inputs, steps]`."""
        values, reasons = (
            each[:, self._latest].swapaxes(1, 2).copy().reshape(-1, self.steps)
            for each in (self._values, self._reasons)
        )
        return values, reasons

    def load(self, values: NDArray[Any], reasons: NDArray[Any]) -> None:
        """Fill a new ring with what `save` gave."""
        for own, given in (self._values, values), (self._reasons, reasons):
            own[:, : self.steps] = given.reshape(len(own), -1, self.steps).swapaxes(1, 2)
        for some in pieces(len(self._values), self._values[0].size):
            self._judge_again(some)

    @property
    def _latest(self) -> slice:
        return slice(self._end - self.steps, self._end)

    def _judge_again(self, assets: slice | Indexes) -> None:
        values = self._values[assets, self._latest]
        reasons = self._reasons[assets, self._latest]
        verdicts = verdict(reasons.swapaxes(0, 1), self._blame[assets])
        self._worst[assets, self._latest] = self._judge_rows(values.swapaxes(0, 1), verdicts, assets).T
        self._filled[assets] = (~self._lacking(values)).sum(axis=1)

    def _forgive(self, judged: Verdicts, span: slice) -> None:
        """Give the verdict of their newest rows to the windows in which all that is wrong is a few old, held rows."""
        filled = (reason_of(judged) == Reason.FILLED) & (self._harmless > 0)
        assets = np.flatnonzero(filled.any(axis=0))
        if not len(assets):
            return
        worst = self._worst[assets, span].T  # [steps - 1 + ticks, assets]
        flawed = reason_of(worst) > Reason.LATE

        # The verdict of a held row hides any other doubt about its inputs, so each of those is looked at.
        row, asset = flawed.nonzero()
        cells = assets[asset], span.start + row
        values, reasons = self._values[cells], self._reasons[cells]  # [flawed rows, inputs]
        doubted = (reasons > Reason.LATE) & (reasons < FIRST_BAD) & (reasons != Reason.FILLED)
        doubted |= (values < self._low[cells[0]]) | (values > self._high[cells[0]])
        worse = np.zeros_like(flawed)
        worse[row, asset] = doubted.any(axis=1)

        ticks = len(judged)
        steps = self.steps
        few = _count(flawed, steps, ticks) <= self._harmless[assets]
        old = _count(flawed, round(RECENT_SHARE * steps), ticks) == 0
        harmless = few & old & (_count(worse, steps, ticks) == 0)
        judged[:, assets] = np.where(harmless, worst[steps - 1 :], judged[:, assets])

    def _lacking(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """Which rows have an input that must have a value, and has had none yet."""
        required = rows if self._optional is None else rows[..., ~self._optional]
        return np.asarray(np.isnan(required).any(axis=2))

    def _judge_rows(self, values: NDArray[Any], verdicts: Verdicts, assets: slice | Indexes) -> Verdicts:
        """The worst verdict of each row, from `[ticks, assets, inputs]`."""
        if self._optional is not None:
            verdicts = np.where(self._optional & (verdicts >= BAD), 0, verdicts)
        outside = (values < self._low[assets]) | (values > self._high[assets])
        if outside.any():
            verdicts = np.maximum(verdicts, verdict(outside * Reason.OUT_OF_TRAINING_RANGE, self._blame[assets]))
        worst: Verdicts = verdicts.max(axis=2) if verdicts.any() else verdicts[..., 0]
        return worst

    def _make_room(self, ticks: int) -> None:
        def moved(old: NDArray[Any]) -> NDArray[Any]:
            new = np.empty((len(old), self.steps + max(ticks, self.steps // 4, 4), *old.shape[2:]), old.dtype)
            new[:, : self.steps] = old[:, self._latest]
            return new

        self._values, self._reasons, self._worst = moved(self._values), moved(self._reasons), moved(self._worst)
        self._end = self.steps


def _count(flags: Flags, rows: int, ticks: int) -> NDArray[np.int32]:
    """For each of the last ticks of `flags: [rows, assets]`, how many of so many rows up to it are set."""
    if ticks == 1:
        return np.asarray(flags[-rows:].sum(axis=0, dtype=np.int32, keepdims=True))
    total = np.cumsum(np.pad(flags, ((1, 0), (0, 0))), axis=0, dtype=np.int32)
    return total[-ticks:] - total[-ticks - rows : -rows]


def _judge_windows(rows: Verdicts, steps: int) -> Verdicts:
    """The verdict of each window of `rows: [steps - 1 + ticks, assets]`."""
    newest = rows[steps - 1 :]
    if not rows.any():
        return newest.copy()
    place = np.arange(len(rows))[:, None]

    def latest(flagged: NDArray[np.bool_]) -> Verdicts:
        found = np.maximum.accumulate(np.where(flagged, place, -1), axis=0)[steps - 1 :]
        return np.where(found >= place[: len(found)], np.take_along_axis(rows, found, 0), 0)

    reasons = reason_of(rows)
    missing = reasons >= FIRST_BAD
    total = np.cumsum(missing, axis=0)
    count = total[steps - 1 :] - total[: len(newest)] + missing[: len(newest)]
    holes = np.where(count > max(1, steps // 10), Reason.GAP, (count > 0) * Reason.FILLED)
    doubt = latest((reasons > Reason.LATE) & ~missing)  # an earlier row that was late is in its place by now
    judged = np.maximum(np.maximum(verdict(holes, blame_of(latest(missing))), doubt), newest)
    return np.where(newest >= BAD, newest, judged)
