"""The release had a band for each signal in each regime. Each becomes a normal that alarms just as the band did."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.engine.stage import State
from plantwatch.engine.window import widened
from plantwatch.monitors.stages.health.baseline import DONE, Baselines
from plantwatch.monitors.stages.health.fit import Method
from plantwatch.monitors.stages.health.normal import MOVEMENTS, Normal

WIDEST = 6  # standard deviations either side of the mean

Bands = list[tuple[float, float]]  # the low and high of each input


def given_bands(bands: Mapping[str, Bands], method: Method) -> dict[str, dict[str, bytes]]:
    """A machine's, by regime, as a manifest now holds them."""
    return {regime: _normal(np.array(each).T, method).encode() for regime, each in bands.items()}


def learnt_bands(
    stage: Baselines, initial: State, assets: Indexes, old: State, time: int, window: int
) -> dict[str, NDArray[Any]]:
    """The state of some `assets`, from their `old` sums at a `time`.

    No windows were kept, so a band cannot learn on. It stands as it is if half of its baseline has passed. Otherwise
    the rest of the baseline teaches more.
    """
    state = {name: initial[name][assets] for name in ("phase", "count", *Normal._fields)}
    start, until = stage.periods[assets].T
    stands = (old["baseline"] == stage.periods[assets]).all(axis=1) & (time >= start // 2 + until // 2)
    for asset, regime in np.argwhere(stands[:, None] & (old["count"][..., 0] >= window)).tolist():
        place = asset, regime
        count = old["count"][place].item()
        mean = old["sum"][place] / count
        reach = WIDEST * np.sqrt(np.abs(old["squares"][place] / count - mean**2))
        low = np.maximum(old["least"][place], mean - reach)
        high = np.minimum(old["most"][place], mean + reach)
        normal = _normal(np.array([low, high]), stage.methods[assets[asset]])
        for name, value in {"phase": DONE, "count": count, **normal._asdict()}.items():
            state[name][place] = value
    return state


def _normal(band: Floats, method: Method) -> Normal:
    """`band: [2, signals]`. No signal's estimate leans on another."""
    low, high = band
    rounding = np.spacing(np.abs(band).max(axis=0).astype(np.float32))  # so that a reading on the edge stays inside
    half = np.maximum((high - low) / 2 + rounding, method.narrowest)[None]
    return Normal.of(
        centre=band.mean(axis=0)[None],
        weights=np.eye(len(low))[None],
        spread=half,
        limit=half,
        movements=np.zeros((MOVEMENTS, len(low))),
        seen=band,
        allowed=widened(low, high),
    )
