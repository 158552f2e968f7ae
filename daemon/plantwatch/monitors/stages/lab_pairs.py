"""A soft sensor's newest lab results, each with the estimate for its sample time, and what follows from them.

`row_*` holds the results by sample time; time 0 is an empty row and a NaN `row_lab` a withdrawn one. `pair_*` and the
summary follow from the rows. The functions change the arrays that they are given.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.log import LabResult
from plantwatch.engine.stage import State
from plantwatch.monitors.stages.bias import PAIRS, Correction

ROWS = 2 * PAIRS  # more than are used, so that a withdrawal brings an older pair back
RUNNING = 20  # pairs in the running error
TYPICAL, FEWEST_TYPICAL = 30, 15  # pairs in the typical error
TRUST = 16  # the interval from training counts as this many pairs
SUMMARY = ("lab", "held", "error", "spread", "newest")

_COLUMNS = ("time", "lab", "waiting", "raw", "corrected", "point")


def no_pairs(assets: int, inputs: int) -> dict[str, NDArray[Any]]:
    return {
        "row_time": np.zeros((assets, ROWS), np.int64),
        "row_lab": np.full((assets, ROWS), np.nan),
        "row_waiting": np.zeros((assets, ROWS), bool),  # the tick of its sample is still to come
        "row_raw": np.full((assets, ROWS), np.nan, np.float32),
        "row_corrected": np.full((assets, ROWS), np.nan, np.float32),
        "row_point": np.zeros((assets, ROWS, inputs), np.float16),
        "pair_time": np.zeros((assets, PAIRS), np.int64),
        "pair_point": np.zeros((assets, PAIRS, inputs)),
        "pair_weight": np.zeros((assets, PAIRS)),
        "lab": np.full(assets, np.nan),  # the newest result
        "held": np.full(assets, np.nan),  # the same, if it is not believed
        "error": np.full(assets, np.nan),
        "typical": np.full(assets, np.nan),  # the median error, held results included
        "spread": np.full(assets, np.nan),
        "newest": np.zeros(assets, np.int64),  # its sample time
    }


def enter(state: State, asset: int, result: LabResult) -> bool:
    """Put a result in its row. False if that changes nothing."""
    times, labs = state["row_time"][asset], state["row_lab"][asset]
    value = np.nan if result.value is None else result.value
    row = int(times.searchsorted(result.sample_time, "right")) - 1
    if row >= 0 and times[row] == result.sample_time:
        before, labs[row] = labs[row], value
        return bool(before != value)
    if row < 0 or result.value is None:  # older than all that are kept, or the withdrawal of nothing
        return False
    for name, new in zip(_COLUMNS, (result.sample_time, value, True, np.nan, np.nan, 0), strict=True):
        column = state[f"row_{name}"][asset]
        column[:row] = column[1 : row + 1]
        column[row] = new
    return True


def summarise(state: State, asset: int, correction: Correction, coverage: float) -> None:
    """Work out one asset's pairs and summary from its rows."""
    time, lab, waiting, raw, corrected, point = (state[f"row_{name}"][asset] for name in _COLUMNS)
    standing = np.flatnonzero(np.isfinite(lab) & ~waiting)
    pairs = standing[np.isfinite(raw[standing])][-PAIRS:]
    weights, believed = correction.weigh(time[pairs], point[pairs].astype(float), (lab - raw)[pairs])
    used = pairs[believed]
    for name, values in ("time", time[used]), ("point", point[used]), ("weight", weights[believed]):
        state[f"pair_{name}"][asset] = 0
        state[f"pair_{name}"][asset, : len(used)] = values

    state["newest"][asset] = time[standing[-1]] if len(standing) else 0
    state["lab"][asset] = lab[standing[-1]] if len(standing) else np.nan
    state["held"][asset] = lab[pairs[-1]] if len(pairs) and not believed[-1] else np.nan
    misses = np.abs(lab - corrected)  # of what was published before the result was known
    recent = misses[np.isfinite(misses)][-TYPICAL:]
    state["typical"][asset] = np.median(recent) if len(recent) >= FEWEST_TYPICAL else np.nan

    state["error"][asset] = state["spread"][asset] = np.nan
    misses = misses[used]
    published = ~np.isnan(misses)
    if published.any():
        state["error"][asset] = np.sqrt(np.mean(misses[published][-RUNNING:] ** 2))
    if len(used):
        state["spread"][asset] = _spread(misses[published], correction, coverage)
    if not published.all():
        # A new model may have been trained on the samples from before its time, so they can only widen its interval.
        unforeseen = correction.unforeseen(time[used], point[used].astype(float), (lab - raw)[used])
        with_older = _spread(np.where(published, misses, np.abs(unforeseen)), correction, coverage)
        state["spread"][asset] = max(state["spread"][asset], with_older)


def _spread(misses: Floats, correction: Correction, coverage: float) -> float:
    seen = np.quantile(misses, coverage, method="weibull") if len(misses) else 0
    return float(np.average([seen, correction.spread], weights=[len(misses), TRUST]))
