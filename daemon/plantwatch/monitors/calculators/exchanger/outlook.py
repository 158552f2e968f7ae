"""The days until an exchanger needs cleaning. Fouling grows while it runs, so its history is kept in running days."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plantwatch.engine.arrays import Flags, Floats, Indexes, Times
from plantwatch.engine.fields import Field
from plantwatch.engine.log import pieces
from plantwatch.engine.snapshot import keys_of
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.calculators.exchanger.fouling import WATCH, Arrays, watches
from plantwatch.monitors.calculators.exchanger.growth import LEAST_DAYS, MOST_DAYS, days_to_limit, tables
from plantwatch.monitors.calculators.exchanger.reference import READING, RESISTANCE
from plantwatch.values.times import DAY

OUTLOOKS = "learning", "due", "foreseen", "never"
_DAYS_LEFT = "days_to_cleaning_low", "days_to_cleaning", "days_to_cleaning_high"
_SOON = 90  # days; while the limit may be reached within them, it is too early to say never
_PACE_DAYS = 42  # the running days that tell how much of the time it runs
_SHUTDOWNS = 2  # the longest of them, which are left out
_FIT_SIZE = 1500  # the numbers that the fit of one exchanger holds at once


class Limits(NamedTuple):
    """Each is `[assets]`."""

    resistance: Floats  # K/kW, the fouling limit over the area
    cleaned: Times  # the end of the day of a declared cleaning
    sensor_share: Floats  # how much of the sensors' errors is left when the clean reading is taken away


class Outlook(Stage):
    """Reads the notes of `Fouling`. An exchanger's days are fitted whenever it has run for one more."""

    name = "cleaning"
    fields = (Field("cleaning", labels=OUTLOOKS), *(Field(name, "d", optional=True) for name in _DAYS_LEFT))

    def __init__(self, limits: Limits, assets: Sequence[str], period: int) -> None:
        self._limits, self._period = limits, period
        # First days differ in length, so that a fleet which starts together is not fitted on one tick ever after.
        self._first_day = DAY + (keys_of(assets, b"asset") % np.uint64(DAY // WATCH)).astype(np.int64) * WATCH
        tables()  # now, and not on the tick of the first fit
        # Not state: the fit follows from the days and the settings, and must not outlast a change of the settings.
        self._due = np.full((len(limits.resistance), 3), np.nan)
        self._pace = np.ones(len(limits.resistance))
        self._fitted = np.zeros((2, len(limits.resistance)), np.int64)  # the cleaning and the newest day that it is of

    def initial_state(self, assets: int) -> State:
        # Days hold what was measured, so that a corrected area or reference, and all that is learnt, apply to the past.
        return {
            "days": np.zeros((assets, MOST_DAYS, READING), np.float32),  # mean readings, the newest last
            "starts": np.zeros((assets, MOST_DAYS), np.int64),
            "weights": np.zeros((assets, READING)),  # the tracker's, when the newest ended
            "ua_error": np.zeros(assets),  # the mean of the newest
            # The day under way, which ends with the watch in which it has run for 24 hours.
            "start": np.zeros(assets, np.int64),
            "watch": np.zeros(assets, np.int64),
            "ticks": np.zeros(assets, np.int64),
            "sums": np.zeros((assets, READING + 1)),  # of the readings, and of UA's error
        }

    def run(self, block: Block, state: State) -> Outcome:
        own = dict(state)
        notes = block.notes
        rows = np.concatenate([notes["trusted"], notes["ua_error"][..., None]], axis=2)
        rows[~block.usable] = 0
        left = np.empty((*block.usable.shape, 3))
        for number, (start, ticks) in enumerate(watches(block.times)):
            length = np.where(own["starts"][:, -1] > 0, DAY, self._first_day)
            ended = (own["watch"] < start) & (own["ticks"] * self._period >= length)
            if ended.any():
                own |= _with_new_day(own, ended, notes["weights"][number])
            declared = self._limits.cleaned * (self._limits.cleaned <= start + DAY)
            self._refit(own, np.maximum(declared, notes["cleaning"][number]), notes["clean"][ticks.start])

            counts = own["ticks"] + block.usable[ticks].cumsum(axis=0)
            running_days = counts[..., None] * (self._period / DAY)
            left[ticks] = np.maximum(self._due - running_days, 0) * self._pace[:, None]
            own["start"] = np.where(own["ticks"] == 0, start, own["start"])
            own["watch"] = np.full_like(own["watch"], start)
            own["ticks"] = counts[-1]
            own["sums"] = own["sums"] + rows[ticks].sum(axis=0)

        soonest, likely = left[..., 0], left[..., 1]
        undecided = np.isnan(likely) | (np.isinf(likely) & (soonest < _SOON))
        outlook = np.select([undecided, likely == 0, np.isfinite(likely)], [0, 1, 2], 3)
        left[np.isinf(left)] = np.nan
        days_left = {name: left[..., index] for index, name in enumerate(_DAYS_LEFT)}
        changed = {name: array for name, array in own.items() if array is not state[name]}
        return Outcome({"cleaning": outlook, **days_left}, state=changed)

    def knows_more(self, state: State, than: State) -> Flags:
        more: Flags = (state["starts"] > 0).sum(axis=1) > (than["starts"] > 0).sum(axis=1)
        return more

    def _refit(self, own: Arrays, cleaning: Times, clean: Floats) -> None:
        """Fit those assets that have a new day, or were cleaned."""
        present = np.stack([cleaning, own["starts"][:, -1]])
        stale = np.flatnonzero((present != self._fitted).any(axis=0))
        self._fitted = present
        if not len(stale):
            return
        self._due[stale] = np.nan
        count = (own["starts"][stale] >= np.maximum(cleaning[stale, None], 1)).sum(axis=1)
        ready = (count >= LEAST_DAYS) & np.isfinite(clean[stale, RESISTANCE])
        stale, count = stale[ready], count[ready]
        for some in pieces(len(stale), _FIT_SIZE):
            assets = stale[some]
            self._due[assets] = self._fit(own, assets, count[some], clean[assets])
            self._pace[assets] = _pace(own["starts"][assets, -_PACE_DAYS - 1 :])

    def _fit(self, own: Arrays, assets: Indexes, count: Indexes, clean: Floats) -> Floats:
        """The running days of `_DAYS_LEFT`, from the end of the newest of the `count` days that count."""
        limit = self._limits.resistance[assets]
        differences = own["days"][assets, -count.max() :] - clean[:, None]
        differences[np.isnan(differences)] = 0  # the first format kept no temperatures
        fouling = (differences @ own["weights"][assets, :, None])[..., 0] / limit[:, None]
        oldest_first = (np.arange(count.max()) - count[:, None]) % count.max()
        error = own["ua_error"][assets] * self._limits.sensor_share[assets] * (clean[:, RESISTANCE] / limit + 1)
        return days_to_limit(np.take_along_axis(fouling, oldest_first, axis=1), count, error)


def _with_new_day(own: Arrays, ended: Flags, weights: Floats) -> Arrays:
    """The state, with the day under way stored for the assets where it has ended."""
    means = own["sums"][ended] / own["ticks"][ended, None]
    new = {name: own[name].copy() for name in ("days", "starts", "weights", "ua_error", "ticks", "sums")}
    for name, newest in ("days", means[:, :READING]), ("starts", own["start"][ended]):
        new[name][ended, :-1] = own[name][ended, 1:]
        new[name][ended, -1] = newest
    new["weights"][ended] = weights[ended]
    new["ua_error"][ended] = means[:, READING]
    new["ticks"][ended], new["sums"][ended] = 0, 0
    return new


def _pace(starts: Times) -> Floats:
    """`[assets]`: calendar days to a running day, as for an exchanger that stands still at weekends."""
    spans = np.where(starts[:, :-1] > 0, np.diff(starts) / DAY, 0)
    usual = np.sort(spans)[:, :-_SHUTDOWNS]
    return np.asarray(usual.sum(axis=1) / (usual > 0).sum(axis=1))
