"""Pairs each lab result with the estimate that was stored for its sample time, and corrects later estimates."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.quality import Reason
from plantwatch.engine.snapshot import keys_of
from plantwatch.engine.stage import Block, Outcome, Patch, Stage, State
from plantwatch.monitors.stages.bias import Correction, likeness
from plantwatch.monitors.stages.lab_inputs import LabInputs, Sample, Windows, are_whole, resized_ring, skipped_ticks
from plantwatch.monitors.stages.lab_pairs import SUMMARY, enter, no_pairs, summarise

MAX_TICKS = 2**18  # of stored estimates: three days at one a second
SUFFIXES = "_raw", "_bias", "_error", "_lab", "_held"  # of the values that it adds
AGAIN = np.inf  # in place of an estimate that another model made


class Calibration(NamedTuple):
    """Each is `[assets]`. The corrections agree in `slots`, and in whether they have a `reach`."""

    corrections: Sequence[Correction]
    coverage: Floats
    mean: Floats  # [assets, inputs] of the training data, as is the next
    std: Floats


class Handover(NamedTuple):
    """What it takes to work out the correction again for a new model."""

    meaning: str  # what is estimated, and how often
    models: Sequence[str]  # [assets], which tell each one's estimates from those of any other model
    inputs: LabInputs
    estimate: Callable[[Windows, Indexes], NDArray[Any]]  # `[n]`, for windows and the assets that they belong to


def slots(correction: Correction, period: int) -> int:
    """How many ticks' estimates are stored."""
    return min(correction.keep // period + 2, MAX_TICKS)


class LabCorrection(Stage):
    """Reads and replaces the value `output`. Notes the `spread` of its recent errors, and where the lab is `overdue`.

    Beside the pairs, its state has a ring of estimates by tick, `past_*`, which reaches up to `last_tick`. With a
    handover it also has the `model` that made them, and the arrays of `LabInputs`.
    """

    name = "lab correction"

    def __init__(self, output: str, period: int, settings: Calibration, handover: Handover | None = None) -> None:
        self.meaning = handover.meaning if handover else ""
        self._handover = handover
        self._models = keys_of(handover.models if handover else (), b"model")
        self._output, self._period, self._settings = output, period, settings
        corrections = settings.corrections
        self._slots = slots(corrections[0], period)
        local = corrections[0].reach is not None
        self._inputs = settings.mean.shape[1] if local else 0  # of an operating point
        self._reach = np.array([each.reach for each in corrections])[:, None, None] if local else None
        self._memory = np.array([each.memory for each in corrections])[:, None, None]
        self._interval = np.array([each.interval for each in corrections])
        self._limit = np.array([each.limit for each in corrections])
        self._max_age = np.array([each.max_age for each in corrections])

    def initial_state(self, assets: int) -> State:
        state: dict[str, NDArray[Any]] = {
            "last_tick": np.zeros(assets, np.int64),
            "past_raw": np.full((assets, self._slots), np.nan, np.float32),
            "past_corrected": np.full((assets, self._slots), np.nan, np.float32),
            "past_point": np.zeros((assets, self._slots, self._inputs), np.float16),
            **no_pairs(assets, self._inputs),
        }
        if self._handover:
            state |= {"model": self._models.copy(), **self._handover.inputs.initial_state(assets)}
        return state

    def adapt(self, stored: State, assets: Indexes) -> State:
        """Another model's estimates are marked, and its rows wait to be paired again."""
        if not self._handover:
            return stored
        state = {**stored, **self._handover.inputs.adapt(stored), "model": self._models[assets]}
        for name in "past_raw", "past_corrected", "past_point":
            state[name] = resized_ring(stored[name], stored["last_tick"], self._slots)
        other = (stored.get("model", state["model"]) != state["model"])[:, None]
        if other.any():
            filled = other & (stored["row_time"] > 0)  # [assets, rows]
            has_window = (stored["row_time"][..., None] // self._period == state["sample_tick"][:, None]).any(axis=2)
            state["row_raw"] = np.where(filled, np.where(has_window, AGAIN, np.nan), stored["row_raw"])
            state["typical"] = np.where(other[:, 0], np.nan, stored.get("typical", np.nan))
            state["row_waiting"] = stored["row_waiting"] | filled
            state["past_raw"] = np.where(other & ~np.isnan(state["past_raw"]), AGAIN, state["past_raw"])
            for name in "row_corrected", "past_corrected":  # this model has published nothing
                state[name] = np.where(other, np.nan, state[name])
        return state

    def knows_more(self, state: State, than: State) -> Flags:
        """As after a swap to a model with an input that was not kept."""
        ours, theirs = (are_whole(each["sample_window"]).sum(axis=1) for each in (state, than))
        return np.asarray(ours > theirs)

    def excess(self, state: State) -> tuple[Floats, Indexes]:
        """Per asset, the median error as a multiple of that in training, NaN at first. No input is to blame."""
        spread = np.array([each.spread or np.nan for each in self._settings.corrections])
        deviations = np.array([NormalDist().inv_cdf((1 + each) / 2) for each in self._settings.coverage.tolist()])
        in_training = spread / deviations * NormalDist().inv_cdf(0.75)  # were its errors normal
        return state["typical"] / in_training, np.zeros(len(spread), np.intp)

    def run(self, block: Block, state: State) -> Outcome:
        raw = block.values[self._output]
        ticks = block.times // self._period
        points = self._points(block.windows[:, :, -1])
        estimates = {"raw": raw, "corrected": np.empty(raw.shape), "point": points}  # [ticks, assets]
        arrivals = defaultdict(list)  # by tick of the block
        for asset, result in block.labs:
            arrivals[int(block.times.searchsorted(result.reported_time))].append((asset, result))
        # A result that is in before the tick of its sample has passed is paired on the tick after that one.
        sampled = [*state["row_time"][state["row_waiting"]], *(result.sample_time for _, result in block.labs)]
        starts = sorted({0, len(ticks), *arrivals, *block.times.searchsorted(sampled, "right").tolist()})
        pairs = {name: state[name].copy() for name in no_pairs(0, 0)} if sampled else {}
        state = {**state, **pairs}

        found = {name: np.empty(raw.shape, state[name].dtype) for name in SUMMARY}
        bias = np.empty(raw.shape)
        samples: list[Sample] = []
        for start, end in pairwise(starts):
            if sampled:
                changed = {asset for asset, result in arrivals.get(start, ()) if enter(state, asset, result)}
                assets, rows = self._pair(state, estimates, ticks.item(0), ticks.item(start))
                samples += self._estimate_again(block, state, assets, rows, ticks.item(start))
                for asset in changed.union(assets.tolist()):
                    summarise(state, asset, self._settings.corrections[asset], self._settings.coverage[asset])
            for name in SUMMARY:
                found[name][start:end] = state[name]
            bias[start:end] = self._bias(state, estimates["point"][start:end])
            estimates["corrected"][start:end] = raw[start:end] + bias[start:end]

        overdue = block.times[:, None] - found["newest"] > self._max_age
        added = raw, bias, found["error"], found["lab"], found["held"]
        values = {self._output + suffix: each for suffix, each in zip(SUFFIXES, added, strict=True)}
        return Outcome(
            values | {self._output: estimates["corrected"]},
            notes={"spread": found["spread"], "overdue": overdue},
            reason=overdue * Reason.LAB_OVERDUE.value,
            blame=np.where(overdue, block.windows.shape[3], -1),  # the first lab signal
            state=pairs | {"last_tick": np.full(raw.shape[1], ticks[-1])},
            patches=[*self._store(state, estimates, ticks), *self._store_inputs(block, state, samples, ticks)],
        )

    def _points(self, rows: NDArray[Any], assets: Indexes | slice = slice(None)) -> NDArray[np.float16]:
        """`rows: [..., assets, inputs]` in standard deviations from the training mean."""
        own = slice(self._inputs)
        points = (rows[..., own] - self._settings.mean[assets, own]) / self._settings.std[assets, own]
        return np.asarray(np.nan_to_num(points).clip(-100, 100), np.float16)

    def _pair(
        self, state: State, estimates: Mapping[str, NDArray[Any]], first: int, tick: int
    ) -> tuple[Indexes, Indexes]:
        """Give waiting rows the estimate of the last tick at or before their sample. Returns their assets and rows.

        `estimates` are those of this block, from the tick `first` on.
        """
        assets, rows = np.nonzero(state["row_waiting"] & (state["row_time"] < tick * self._period))
        state["row_waiting"][assets, rows] = False
        sampled = state["row_time"][assets, rows] // self._period
        kept = (sampled >= tick - self._slots) & (state["row_raw"][assets, rows] != AGAIN)
        recent = kept & (sampled >= first)
        stored = kept & ~recent & (sampled <= state["last_tick"][assets])
        for name, own in estimates.items():
            column = state[f"row_{name}"]
            column[assets[recent], rows[recent]] = own[sampled[recent] - first, assets[recent]]
            column[assets[stored], rows[stored]] = state[f"past_{name}"][assets[stored], sampled[stored] % self._slots]
        return assets, rows

    def _estimate_again(self, block: Block, state: State, assets: Indexes, rows: Indexes, tick: int) -> list[Sample]:
        """Of the rows just paired, run the model for those whose estimate was another's. Gives all their inputs."""
        estimated = ~np.isnan(state["row_raw"][assets, rows])
        if not (self._handover and estimated.any()):
            return []
        assets, rows = assets[estimated], rows[estimated]
        sampled = state["row_time"][assets, rows] // self._period
        windows = self._handover.inputs.find(block, state, assets, sampled, block.times.item(0) // self._period, tick)
        whole = are_whole(windows)
        again = state["row_raw"][assets, rows] == AGAIN
        state["row_raw"][assets[again], rows[again]] = np.nan
        if (again := again & whole).any():
            where = assets[again], rows[again]
            state["row_raw"][where] = self._handover.estimate(windows[again], assets[again])
            state["row_point"][where] = self._points(windows[again, -1], assets[again])
        known = ~np.isnan(windows).all(axis=(1, 2))  # a part may be all that the next model takes
        return list(map(Sample, assets[known].tolist(), sampled[known].tolist(), windows[known]))

    def _bias(self, state: State, points: NDArray[Any]) -> Floats:
        """`[ticks, assets]`. Ages are taken at the next sample that is due, so time alone never moves the bias."""
        due = state["pair_time"].max(axis=1, keepdims=True) + self._interval[:, None]
        now = due, points.swapaxes(0, 1).astype(float)
        pairs = state["pair_time"], state["pair_point"]
        alike = likeness(now, pairs, self._memory, self._reach)  # [assets, ticks, pairs]
        bias: Floats = (alike @ state["pair_weight"][..., None])[..., 0].T
        return bias.clip(-self._limit, self._limit)

    def _store(self, state: State, estimates: Mapping[str, NDArray[Any]], ticks: NDArray[np.int64]) -> Iterator[Patch]:
        for assets, skipped in skipped_ticks(state["last_tick"], ticks.item(0), self._slots):
            yield Patch("past_raw", np.ix_(assets, skipped % self._slots), np.nan)
        newest = slice(-self._slots, None)
        for name, values in estimates.items():
            yield Patch(f"past_{name}", (slice(None), ticks[newest] % self._slots), values[newest].swapaxes(0, 1))

    def _store_inputs(
        self, block: Block, state: State, samples: list[Sample], ticks: NDArray[np.int64]
    ) -> Iterator[Patch]:
        if self._handover:
            yield from self._handover.inputs.store(block, state, ticks)
            yield from self._handover.inputs.keep(state, samples) if samples else ()
