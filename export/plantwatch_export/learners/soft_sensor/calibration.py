"""Learn a soft sensor's gain and intervals from its errors on data that it was not fitted to."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.stats import t as student

from plantwatch.engine.arrays import Floats
from plantwatch.monitors.stages.bias import PAIRS, Correction
from plantwatch_export.fitting.allowance import allowance

GAINS = (0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)  # never zero: a model that has not drifted yet still may
MEMORIES = (3, 10, 30, 100, 300)  # in lab intervals
REACHES = (0.35, 0.7, 1.4)
WORTH = 0.94  # a bias that depends on the operating point must bring the squared error down to this share
GATE = 4  # root-mean-square errors
MOST_STRETCHES = 16
# Gain, memory and reach: a few that span the grid, quick enough to try after every epoch.
QUICK_PLAIN = ((0.15, 100, None), (0.6, 10, None), (0.99, 3, None))
QUICK = (*QUICK_PLAIN, (0.8, 30, 0.7))


class Errors(NamedTuple):
    """Of one model in one run, in order of time."""

    time: NDArray[np.int64]  # [n]
    reported: NDArray[np.int64]  # [n]
    points: Floats  # [n, inputs]
    error: Floats  # [n] lab value less estimate


class Trial(NamedTuple):
    correction: Correction
    left: Floats  # of each error, after the bias
    error: float  # their mean square


def half_width(errors: Floats, coverage: float) -> float:
    """The split-conformal quantile of errors in order of time, with an allowance for how few they are."""
    sizes = np.abs(errors)
    width = float(np.quantile(sizes, coverage, method="weibull"))
    if len(sizes) < coverage / (1 - coverage):  # even the largest of so few is passed too often
        width = max(width, float(student.ppf((1 + coverage) / 2, len(sizes)) * np.sqrt(np.mean(sizes**2))))
    return width * allowance(independent(sizes))


def independent(values: Floats) -> float:
    """How many independent values these in order of time are worth, by how alike neighbours are."""
    centred = values - values.mean()
    alike = max(float(centred[1:] @ centred[:-1]) / (float(centred @ centred) or 1), 0)
    return len(values) * (1 - alike) / (1 + alike)


def learn_correction(start: Correction, errors: Sequence[Errors], coverage: float, *, anywhere: bool) -> Correction:
    """`start` with the gain, memory and reach that foretell each error best from those reported before it.

    With `anywhere`, the bias may not depend on the operating point.
    """
    chosen = best_of(start, errors, itertools.product(GAINS, MEMORIES, [None]))
    if not anywhere:
        local = best_of(start, errors, itertools.product(GAINS, MEMORIES, REACHES))
        chosen = local if local.error < WORTH * chosen.error else chosen
    return replace(chosen.correction, gate=GATE * chosen.error**0.5, spread=half_width(chosen.left, coverage))


def best_of(start: Correction, errors: Sequence[Errors], grid: Iterable[tuple[float, int, float | None]]) -> Trial:
    stretches = list(_stretches(errors))[-MOST_STRETCHES:]
    trials = []
    for gain, memory, reach in grid:
        correction = replace(start, gain=gain, memory=memory * start.interval, reach=reach)
        left = np.concatenate([_left_over(correction, each) for each in stretches])
        trials.append(Trial(correction, left, float(np.mean(left**2))))
    return min(trials, key=lambda trial: trial.error)


def _stretches(errors: Sequence[Errors]) -> Iterator[Errors]:
    """Cut so that an error has, on average, about as many before it as the daemon keeps."""
    for each in errors:
        for part in np.array_split(np.arange(len(each.time)), math.ceil(len(each.time) / (2 * PAIRS))):
            yield Errors._make(column[part] for column in each)


def _left_over(correction: Correction, errors: Errors) -> Floats:
    """What remains of each error after the bias from the results that had been reported by its sample time."""
    factor = correction.factor(errors.time, errors.points)
    limit = correction.limit
    surprises = solve_triangular(factor, errors.error.clip(-limit, limit), lower=True, check_finite=False)
    known = np.tril(np.maximum.accumulate(errors.reported) <= errors.time[:, None], -1)
    left: Floats = errors.error - ((factor * known) @ surprises).clip(-limit, limit)
    return left[known.any(1)] if known.any() else left
