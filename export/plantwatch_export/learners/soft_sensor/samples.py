"""The samples that a soft sensor learns from: a column of the history, or a lab file."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import for_asset
from plantwatch.values.errors import UserError, suggest
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.labs import read_lab, recorded_in
from plantwatch_export.learners.soft_sensor.recipe import SoftSensorRecipe
from plantwatch_export.playing.player import in_own_unit, measured

SLIP = 8  # robust standard deviations from its neighbours, beyond which a lone lab value is taken for a typing slip


@dataclass(frozen=True)
class Samples:
    """The target's values, each at the last tick at or before its sample time, which is how they are paired live."""

    values: NDArray[np.float64]  # [ticks], after any corrections; NaN where there is none
    reported: NDArray[np.int64]  # [ticks], when each became known
    results: dict[str, list[LabResult]]  # by run, as they came in; empty for a column without a `lab_delay`


def read_samples(recipe: SoftSensorRecipe, data: Dataset) -> Samples:
    values = np.full(len(data), np.nan)
    reported = np.zeros(len(data), np.int64)
    from_file = recipe.lab is not None or "lab" in data.frames
    if recipe.target_signal.source != "lab" and any(each.source == "lab" for each in recipe.signals.values()):
        from_file &= data.histories[0].find(recipe.target_signal.column or recipe.target) is None  # it is for inputs
    runs = dict(zip(data.runs, data.histories, strict=True))
    from_file |= recorded_in(recipe, runs, recipe.target)
    results = read_lab(recipe, data.frames, runs, [recipe.target], data.notices) if from_file else {}
    for index, (run, span) in enumerate(zip(data.runs, data.spans, strict=True)):
        if from_file:
            final = sorted({each.sample_time: each for each in results[run]}.items())
            standing = [each for _, each in final if each.value is not None]
            times, known = np.array([(r.sample_time, r.reported_time) for r in standing], np.int64).reshape(-1, 2).T
            numbers = np.array([each.value for each in standing], float)
        else:
            times, numbers = _read_column(recipe, data, index)
            known = times + (recipe.lab_delay or 0)
            if recipe.lab_delay is not None:
                rows = zip(times.tolist(), known.tolist(), numbers.tolist(), strict=True)
                results[run] = [LabResult(run, recipe.target, *row) for row in rows]
        if span.stop > span.start:
            ticks, first = np.unique((times - data.time[span.start]) // recipe.period, return_index=True)
            inside = (ticks >= 0) & (ticks < span.stop - span.start)
            values[span][ticks[inside]] = numbers[first[inside]]
            reported[span][ticks[inside]] = known[first[inside]]
    if np.isnan(values).all():
        raise UserError(f'no value of "{recipe.target}" falls within the history; check the dates and the time zone')
    return Samples(values, reported, results)


def find_slips(values: NDArray[np.float64], fitted: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Of `[n]` lab values in order, such as 12.0 for 1.20: far from those around, and unlike the one on either side."""
    if fitted.sum() < 10:
        return np.zeros(len(values), bool)
    usual = np.median(sliding_window_view(np.pad(values, 5, "reflect"), 11), axis=1)
    centred = np.abs(values[fitted] - np.median(values[fitted]))
    spread = max(1.48 * np.median(centred), np.quantile(centred, 0.9) / 1.64)  # a coarse scale repeats one value often
    slips: NDArray[np.bool_] = (np.abs(values - usual) > SLIP * spread) & (spread > 0)
    padded = np.pad(values, 1, "reflect")
    for neighbour in padded[:-2], padded[2:]:
        slips &= np.abs(neighbour - usual) < np.abs(neighbour - values)
    return slips


def _read_column(recipe: SoftSensorRecipe, data: Dataset, run: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    signal = recipe.target_signal
    tags = data.histories[run].tags
    column = for_asset(signal.column or recipe.target, data.runs[run])
    if (tag := data.histories[run].find(column)) is None:
        raise UserError(f'target: the history has no "{column}", and no "lab" file is named; {suggest(column, tags)}')
    if tag.labels:
        raise UserError(f'target: "{column}" holds text, not numbers; for labels, use task = "classify"')
    tag = measured(in_own_unit(tag, recipe.target, signal, data.notices), signal)
    times, values = tag.time, tag.value
    if run == 0 and len(values) > 20 and np.mean(np.diff(values) == 0) > 0.8:
        data.notices.append(
            f'"{column}" mostly repeats its last value. If the historian holds a lab result until the next, the model '
            'learns from stale values: give the results with their sample times, as lab = "lab.csv"'
        )
    return times, values
