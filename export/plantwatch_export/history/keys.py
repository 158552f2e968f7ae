"""The columns that tell series apart, found from what they do."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.values.dates import NO_TIME, Ints, is_clock
from plantwatch.values.errors import UserError
from plantwatch_export.history import names
from plantwatch_export.history.types import Table
from plantwatch_export.history.values import is_measured, read_names, sample

MOST_PAIRED = 8  # candidates that are tried two at a time
_MOST_JUDGED = 200_000  # rows that are enough to see whether series take turns
LABEL = re.compile(r"(?i)label|class|anomaly|fault|event")  # the heading of a column that says what was happening
_WHOLE = re.compile(r"[-+]?\d+([.,]0*)?")
_MEASURED = re.compile(r"[-+]?(\d[\d ,.]*)?[.,]\d+([eE][-+]?\d+)?(\s*[^\d\s]\S*)?")


class SeveralRuns(UserError):
    """The rows are of several runs or assets, which must not be merged by time."""

    def __init__(self, message: str, column: str) -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True)
class Candidate:
    heading: str
    codes: Ints  # [n] from 0, for the rows that have a time
    words: bool

    @cached_property
    def count(self) -> int:
        return len(pd.unique(self.codes))

    @cached_property
    def in_blocks(self) -> bool:
        """Whether the file has each series' rows together, or at least in long stretches."""
        stretches = int(np.count_nonzero(np.diff(self.codes))) + 1
        return stretches == self.count or stretches * 20 <= len(self.codes)

    @property
    def named(self) -> bool:
        return any(each.fullmatch(self.heading) for each in (names.RUN, names.SERIES, names.TAG))

    @property
    def rank(self) -> tuple[bool, bool]:
        return not self.named, not self.words


class _Pace(NamedTuple):
    steady: bool  # nearly all steps in time are the usual one of their series
    scatter: float  # how far they are from it, in the mean of all but the worst

    @classmethod
    def of(cls, steps: Ints, series: Ints, judged: NDArray[np.bool_] | slice = slice(None)) -> "_Pace":
        """All the steps show what is usual, even if only some are `judged`."""
        usual = pd.Series(steps).groupby(series).transform("median").to_numpy()[judged]
        off = np.abs(steps[judged] - usual)
        return cls(bool((off <= 0.1 * usual).mean() > 0.85), float(np.minimum(off, np.quantile(off, 0.9)).mean()))


class Keys:
    """Looks for columns that part the rows of one series into several."""

    def __init__(self, table: Table, headings: list[str], time: Ints, series: Ints) -> None:
        """`series: [n]` numbers the runs and tags that are known already."""
        self._table, self._headings = table, headings
        self._count = len(time)
        self._rows = slice(None) if (time != NO_TIME).all() else np.flatnonzero(time != NO_TIME)
        self._time, self._series = time[self._rows], series[self._rows]

    def find(self, values: list[str], *, long: bool, take_turns: bool) -> list[str]:
        """No columns, one, or several that are needed together. `values` are the columns that hold measurements.

        Without `take_turns`, only repeated times count as a sign.
        """
        rising = bool((np.diff(self._time) > 0).all())
        if len(self._time) < 2 or (rising and not take_turns):
            return []
        candidates = sorted(self._candidates(words_only=rising and len(values) > 2), key=lambda each: each.rank)
        found = [] if rising or not candidates else self._explain_repeats(candidates)
        series = self._joined(self._series, *found)
        for each in candidates * 2 if take_turns else ():  # one key may show only among the series of another
            if each.heading in [key.heading for key in found] or not _splits(series, each):
                continue
            others = [name for name in values if name != each.heading]
            if (long and names.SERIES.fullmatch(each.heading)) or self._take_turns(each, series, others, long):
                found.append(each)
                series = self._joined(series, each)
        return sorted((each.heading for each in found), key=self._headings.index)

    def follows(self, heading: str, keys: list[str]) -> bool:
        """Whether a column of words only describes each series, like its unit or place."""
        series = self._joined(self._series, *(Candidate(key, self._codes(key), True) for key in keys))
        return not _splits(series, Candidate(heading, self._codes(heading), True))

    def _codes(self, heading: str) -> Ints:
        return read_names(self._table.columns[heading])[0][self._rows] + 1

    def _candidates(self, *, words_only: bool) -> Iterator[Candidate]:
        """Columns of names or whole numbers that repeat. A measurement or a time of day is none."""
        for heading in self._headings:
            cells = self._table.columns[heading]
            if cells.null_count * 2 > len(cells):  # a note, or a label that is written only when it changes
                continue
            named = Candidate(heading, self._series, False).named
            if not named and is_measured(cells):
                continue
            texts = [text.strip() for text in sample(cells, 30).cast(pa.string()).to_pylist()]
            words = sum(bool(_WHOLE.fullmatch(text)) for text in texts) * 2 < len(texts)
            measured = sum(bool(_MEASURED.fullmatch(text)) and not _WHOLE.fullmatch(text) for text in texts)
            measured += sum(map(is_clock, texts))
            if not named and (measured * 10 > len(texts) or (words_only and not words)):
                continue
            if 1 < len(cells.unique()) <= max(len(self._time) // 2, 2):
                yield Candidate(heading, self._codes(heading), words)

    @staticmethod
    def _joined(series: Ints, *keys: Candidate) -> Ints:
        for key in keys:
            series = pd.factorize(series * (key.codes.max() + 1) + key.codes)[0]
        return series

    def _explain_repeats(self, candidates: list[Candidate]) -> list[Candidate]:
        moments = pd.factorize(self._time)[0]
        moments = pd.factorize(self._series * (moments.max() + 1) + moments)[0]  # of each series
        repeats = len(moments) - (moments.max() + 1)
        if repeats < 0.1 * len(moments):
            return []
        # A count or a coarse reading also differs between rows of one time, but has more values than there are rows.
        most = 2 * np.bincount(moments).max()
        candidates = [each for each in candidates if each.words or each.named or each.in_blocks or each.count <= most]
        # Files that overlap repeat whole rows, which no column can explain.
        parts = Candidate("", self._table.part_of_rows(self._count)[self._rows], False)

        def explain(*keys: Candidate) -> bool:
            left = len(moments) - (self._joined(moments, *keys).max() + 1)
            if left <= 0.01 * repeats or not parts.codes.any():
                return bool(left <= 0.01 * repeats)
            within = len(moments) - (self._joined(moments, parts).max() + 1)
            return bool(within and len(moments) - (self._joined(moments, parts, *keys).max() + 1) <= 0.01 * within)

        if singles := [each for each in candidates if explain(each)]:
            return [self._choose(singles)]
        pairs = combinations([each for each in candidates if each.words or each.named][:MOST_PAIRED], 2)
        return next((list(pair) for pair in pairs if explain(*pair)), [])

    def _choose(self, singles: list[Candidate]) -> Candidate:
        """Columns that part the rows alike are as good as each other, and a coarser one is the better key."""
        counts = {each.heading: int(self._joined(self._series, each).max()) for each in singles}
        best = min(singles, key=lambda each: (each.rank, counts[each.heading]))
        series = self._joined(self._series, best)
        equals = [each for each in singles if (each.rank, counts[each.heading]) == (best.rank, counts[best.heading])]
        if any(_splits(series, each) for each in equals):
            choices = ", ".join(f'"{each.heading}"' for each in equals)
            raise UserError(
                f"rows share their times, and any of {choices} could tell their series apart; "
                "set run_column (--run-column) or tag_column (--tag-column) to the one that does"
            )
        return best

    def _take_turns(self, key: Candidate, series: Ints, values: list[str], long: bool) -> bool:
        """Whether the key's series run side by side. The rows of one label follow each other instead."""
        if LABEL.fullmatch(key.heading) and not long:
            return False
        rows = np.lexsort((self._time, series))[:_MOST_JUDGED]
        time, codes, series = self._time[rows], key.codes[rows], series[rows]
        within = series[1:] == series[:-1]
        turned = within & (codes[1:] != codes[:-1])
        turns = np.flatnonzero(turned) + 1  # rows that follow one of another key
        own = self._joined(series, Candidate(key.heading, codes, key.words))
        before = pd.Series(np.arange(len(rows))).groupby(own).shift().fillna(-1).to_numpy(int)  # of the same key
        returns = turns[before[turns] >= 0]
        stays = np.diff(np.flatnonzero(np.diff(own, prepend=-1, append=-1)))  # rows until the next turn
        if len(returns) < 2 or (stays <= 2).mean() < 0.4:
            return False

        later = np.flatnonzero(before >= 0)
        merged_steps = np.diff(time)[within], series[1:][within]
        own_steps = time[later] - time[before[later]], own[later]
        merged = _Pace.of(*merged_steps)
        apart = _Pace.of(*own_steps)
        # Three shifts that each take a sample are as far off their own times as off those of the whole day.
        if apart.steady and not merged.steady and apart.scatter < merged.scatter / 3:
            return True
        if merged.steady and not apart.steady:
            return False
        # A rare label hardly disturbs the pace of the usual one. But it takes rows from it, where a series adds rows.
        keeps_the_clock = _Pace.of(*merged_steps, judged=turned[within]).steady
        leaves_holes = not _Pace.of(*own_steps, judged=np.isin(later, returns)).steady
        if keeps_the_clock and leaves_holes and not key.named:
            return False
        if key.named or (key.in_blocks and len(returns) > 2 * key.count and (key.words or apart.steady)):
            return True
        if not (key.words or long):  # in a wide table, a number that toggles is a signal
            return False
        # A series goes on from its own last value, and not from that of the row before.
        factor = 5 if merged.steady else 2  # on one steady clock, a daily or weekly cycle is the likelier cause
        jumps = []
        for heading in values[:8]:
            value = _numbers(self._table.columns[heading])[self._rows][rows]
            from_other, from_own = (np.abs(value[returns] - value[each]) for each in (returns - 1, before[returns]))
            jumps.append(np.count_nonzero(from_other > factor * from_own) > 0.6 * len(returns))
        return any(jumps)


def _splits(series: Ints, key: Candidate) -> bool:
    """Whether the key has several values within a series. Empty cells and a few garbled ones do not count."""
    filled = key.codes > 0
    sizes = pd.DataFrame({"series": series[filled], "key": key.codes[filled]}).value_counts()
    others = sizes[sizes.index.get_level_values("series").duplicated()]
    return bool((others > 1).any() or len(others) * 20 > len(series))


def _numbers(cells: pa.ChunkedArray) -> NDArray[np.float64]:
    """Roughly, and NaN for the rest: enough to see how far values lie apart."""
    column = cells.to_pandas()
    if pa.types.is_string(cells.type):
        column = column.str.replace(",", ".").str.extract(r"^\s*([-+]?\d+\.?\d*)")[0]
    return np.asarray(pd.to_numeric(column, errors="coerce"), float)
