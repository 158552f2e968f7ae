"""Notice a transmitter that has stuck: an input that keeps one value for far longer than it ever did.

A spell is the number of ticks for which an input shows one value, less those at which that is to be expected.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes
from plantwatch.engine.fields import Input
from plantwatch.engine.log import PIECE, pieces, take
from plantwatch.engine.quality import BAD, Reason, Verdicts, reason_of
from plantwatch.engine.runs import held, running_max
from plantwatch.engine.snapshot import Table
from plantwatch.engine.window import allowed_range
from plantwatch.values.times import MINUTE

FAR_LONGER = 8  # times the longest spell
LEAST_TIME = 5 * MINUTE  # a live feed often has a deadband, or is slower than the history was
LEAST_MOVES = 100  # before the longest spell means anything; a setpoint may never get there
CLEAR_STEP = 1e-4  # of the training range; a turn by less may be rounding
SETTLING_STEP = 1e-5  # of that range, which is finer than a transmitter of 16 bits reads
STOPPED_SHARE = 0.1  # of its mean, below which a current, flow or speed shows that the machine is off
_MOST_WAITING = 32  # ticks

Mask = NDArray[np.bool_]
Ticks = NDArray[np.int32]


class Habits(NamedTuple):
    """What training tells of each input. The last axis is of inputs, and NaN is not known."""

    longest: NDArray[Any]  # spell
    low: NDArray[Any]  # the ends of its range, where a valve or controller rests
    high: NDArray[Any]
    least: NDArray[Any]  # beyond these it is `out_of_training_range`, which says more
    most: NDArray[Any]
    stopped_below: NDArray[Any]


def habits(inputs: Sequence[Input], period: int) -> Habits:
    longest, low, high, mean = (
        np.array([getattr(each, name) for each in inputs], float) for name in ("longest_still", "low", "high", "mean")
    )
    near_zero = STOPPED_SHARE * mean
    tells_a_stop = (low > -near_zero) & (mean > 0.2 * high)  # never negative, and mostly on
    return Habits(longest / period, low, high, *allowed_range(inputs), np.where(tells_a_stop, near_zero, np.nan))


def with_longest_still(inputs: Sequence[Input], period: int, rows: NDArray[Any], usable: Mask) -> list[Input]:
    """The inputs of a bundle, from its training `rows: [ticks, inputs]`. Their ranges and means must be set."""
    known = Habits._make(np.array(habits(inputs, period), np.float32))
    value = np.full(len(inputs), np.nan, np.float32)
    spell, longest, moves = np.zeros((3, len(inputs)), np.int32)
    for some in pieces(len(rows), len(inputs)):
        values = rows[some].astype(np.float32)
        missing = np.isnan(values) | ~usable[some, None]
        value, moved, spells = _follow(values, missing, known, value, spell)
        spell = spells[-1]
        longest = np.maximum(longest, spells.max(axis=0))
        moves = moves + moved.sum(axis=0)
    return [
        replace(each, longest_still=ticks * period if count >= LEAST_MOVES else None)
        for each, ticks, count in zip(inputs, longest.tolist(), moves.tolist(), strict=True)
    ]


class Stillness:
    """Of one batch. It goes on learning live, which is all that an input without training data has."""

    def __init__(self, known: Habits, watched: Mask, period: int) -> None:
        """All arrays are `[assets, inputs]`."""
        self._habits, self._watched, self._period = known, watched, period
        self._unranged = np.isnan(known.low)
        self._least = max(-(-LEAST_TIME // period), FAR_LONGER)
        trained = ~np.isnan(known.longest)
        self._only_ranged = ~trained & ~self._unranged
        self._state: dict[str, NDArray[Any]] = {
            "value": np.full(watched.shape, np.nan, np.float32),
            "step": np.zeros(watched.shape, np.float32),  # the latest, of an input that is only ranged
            "spell": np.zeros(watched.shape, np.int32),
            "longest": np.where(trained, known.longest, 1).clip(1, 2**27).astype(np.int32),
            "peak": np.zeros(watched.shape, np.float32),
            "moves": (trained * LEAST_MOVES).astype(np.int32),
        }
        # While no spell can reach its limit, rows wait to be looked at together, which is much cheaper.
        self._waiting: list[tuple[NDArray[Any], Verdicts, Verdicts]] = []
        self._slack = 0  # ticks

    def stuck(self, values: NDArray[Any], verdicts: Verdicts, gate: Verdicts) -> Mask | None:
        """Which of the next rows `[ticks, assets, inputs]` are stuck, if any. `gate` is what `run_when` says."""
        self._waiting.append((values, verdicts, gate))
        self._slack -= len(values)
        if self._slack >= 0:
            return None
        stuck = self._catch_up()[-len(values) :]
        return stuck if stuck.any() else None

    def repair(
        self, assets: Indexes, values: NDArray[Any], verdicts: Verdicts, gate: Verdicts, before: Verdicts
    ) -> Mask:
        """Which rows of these assets' repaired windows are stuck. `before` has the verdicts that they had until now."""
        if self._waiting:
            self._catch_up()
        own = {name: each[assets] for name, each in self._state.items()}
        # The spell with which the window opens may have begun before it.
        unmoved = ((values.astype(np.float32) == own["value"]) | (verdicts >= BAD)).all(axis=0)
        spell = np.maximum(own["spell"] - (before < BAD).sum(axis=0), 0) * unmoved
        spell = np.maximum(spell, self._limit(own["longest"]) * (reason_of(before[0]) == Reason.STUCK))
        start = {
            "value": np.where(unmoved, own["value"], values[0]).astype(np.float32),
            "spell": spell.astype(np.int32),
            "moves": own["moves"] * (own["moves"] >= LEAST_MOVES),  # or those that we saw live would count twice
        }

        again = Stillness(take(self._habits, assets), self._watched[assets], self._period)
        again._state = own | start
        again._waiting = [(values, verdicts, gate)]
        stuck = again._catch_up()

        # `run_when` is not known for rows that history did not cover, so a longer spell that we saw live stands.
        after = again._state
        after["spell"] = np.maximum(after["spell"], own["spell"] * (after["value"] == own["value"]))
        after["moves"] = np.maximum(after["moves"], own["moves"])
        self._state = {name: each.copy() for name, each in self._state.items()}  # a snapshot may hold the old ones
        for name, each in self._state.items():
            each[assets] = after[name]
        self._slack = 0
        return stuck

    def save(self) -> dict[str, NDArray[Any]]:
        if self._waiting:
            self._catch_up()
        return {name: each.ravel() for name, each in self._state.items()}

    def load(self, table: Table, mine: NDArray[np.intp], theirs: NDArray[np.intp]) -> None:
        for name, own in self._state.items():
            stored = table.columns[name][theirs]
            own.flat[mine] = stored if name in ("value", "step") else np.maximum(own.flat[mine], stored)

    def _catch_up(self) -> Mask:
        values, verdicts, gate = map(np.concatenate, zip(*self._waiting, strict=True))
        state = self._state
        self._waiting = []
        # numpy is quick along the axis that lies together in memory. In a replay, the long one is that of the ticks.
        order: Literal["C", "F"] = "F" if len(values) > values[0].size else "C"
        missing = np.asarray(verdicts >= BAD, order=order)
        missing |= (gate >= BAD)[..., None]
        missing |= ~self._watched
        with np.errstate(over="ignore"):  # the values of bad samples may be anything
            values = values.astype(np.float32, order)
        known = self._habits
        peak = state["peak"][None]
        if self._unranged.any():  # the greatest value so far stands in for the mean
            peak = np.maximum(np.where(missing, 0, np.abs(values)), peak)
            running_max(peak)
            known = known._replace(stopped_below=np.where(self._unranged, STOPPED_SHARE * peak, known.stopped_below))
        value, moved, spells = _follow(values, missing, known, state["value"], state["spell"])
        settled: Mask | np.bool_
        proofs = moved
        steps = state["step"][None]
        settled = np.False_
        if self._only_ranged.any():
            proofs, steps, settled = self._noise(held(values, missing, state["value"]), moved)
        moves = state["moves"][None]
        if moves.min() < LEAST_MOVES:
            moves = np.minimum(moves + _count(proofs), LEAST_MOVES)
        proven = moves >= LEAST_MOVES
        longest = self._learn(_before(spells, state["spell"]) * moved, _before(proven, state["moves"] >= LEAST_MOVES))
        limit = self._limit(longest)
        by_tick = {"step": steps, "spell": spells, "longest": longest, "peak": peak, "moves": moves}
        self._state = {"value": value} | {name: each[-1].copy() for name, each in by_tick.items()}

        left = np.where(proven[-1] & self._watched, limit[-1] - spells[-1], self._least)
        self._slack = min(int(left.min()), self._least, _MOST_WAITING, PIECE // value.size)
        stuck: Mask = (spells > limit) & proven & self._watched & ~settled
        return stuck

    def _noise(self, values: NDArray[np.float32], moved: Mask) -> tuple[Mask, NDArray[np.float32], Mask]:
        """For inputs of which training gave a range but no spell, and which may well rest for long.

        Gives the moves that prove a signal restless: clear turns, which a ramp lacks. Then the latest step at each
        tick, and whether that was so fine that the signal has come to rest by itself.
        """
        state = self._state
        size = self._habits.high - self._habits.low
        steps = held(np.nan_to_num(values - _before(values, state["value"])), ~moved, state["step"])
        turned = (steps > 0) != (_before(steps, state["step"]) > 0)
        proofs = moved & (~self._only_ranged | (turned & (np.abs(steps) > CLEAR_STEP * size)))
        return proofs, steps, self._only_ranged & (np.abs(steps) < SETTLING_STEP * size)

    def _learn(self, ended: Ticks, proven: Mask) -> Ticks:
        """The longest spell up to each tick. One that was called stuck is left out, or a repair would blind us."""
        known = self._state["longest"]
        longest = known[None]  # until a spell is taken in, one row serves for all ticks
        while True:  # each spell that is taken in raises the limit for later ones
            usual = (ended <= self._limit(longest)) | ~proven
            if not (usual & (ended > longest)).any():
                return longest
            longest = np.maximum(ended * usual, known)
            running_max(longest)

    def _limit(self, longest: Ticks) -> Ticks:
        return np.maximum(FAR_LONGER * longest, self._least)


def _follow(
    values: NDArray[np.float32], missing: Mask, known: Habits, value: NDArray[np.float32], spell: Ticks
) -> tuple[NDArray[np.float32], Mask, Ticks]:
    """Go on from a value and its spell. Gives the last value, and at each tick whether it moved and its spell."""
    if missing.any():
        values = held(values, missing, value)
    moved = (values != _before(values, value)) & ~missing
    counted = spell + _count(moved | ~(missing | _expected(values, known)))
    start = (counted - 1) * moved
    running_max(start)
    return values[-1].copy(), moved, counted - start


def _expected(values: NDArray[np.float32], known: Habits) -> Mask:
    """Where a value may well stay as it is: at an end stop, or on a machine that is off."""
    unseen = (values < known.low) | (values > known.high)
    outside = (values < known.least) | (values > known.most)
    resting = (((values == 0) | (values == 100)) & ~unseen) | (values == known.low) | (values == known.high)
    near_zero = np.abs(values) < known.stopped_below
    expected: Mask = resting | outside
    if near_zero.any():
        # Alone, a zero that training never saw and that would pass for good may as well be a dead transmitter.
        vouched = (known.low < known.stopped_below) | outside | np.isnan(known.low)
        off = (near_zero & vouched).any(axis=-1) | (near_zero.sum(axis=-1) > 1)
        expected |= off[..., None]
    return expected


def _before(rows: NDArray[Any], first: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([first[None], rows[:-1]])


def _count(rows: Mask) -> Ticks:
    return rows.cumsum(axis=0, dtype=np.int32) if len(rows) > 1 else rows.astype(np.int32)
