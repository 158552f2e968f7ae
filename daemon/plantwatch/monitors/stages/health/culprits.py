"""Which signals are at fault, and what all should read without them.

A faulty signal spoils the estimates of those that lean on it. So the likeliest culprit is set aside, the rest are
estimated without it, and so on until nothing stands out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.log import pieces, take
from plantwatch.monitors.stages.health.normal import NOW, Normal, Singles

MOST_CULPRITS = 8
UNEXPLAINED = 0.9  # the share of its limit from which a residual calls for one more culprit
UNSEEN_ODDS = 3  # where several signals fail together, those that left their range are the likelier
CLEAR = 4  # standard errors, by which a culprit must be off once the others are known


class Evidence(NamedTuple):
    """Of n results."""

    assets: Indexes  # [n], into the batch's `Normal`
    residuals: Singles  # [n, summaries, signals]
    limits: Singles  # the same
    unseen: Flags  # [n, signals]: whether each reading is outside its healthy range


def explain(normal: Normal, evidence: Evidence) -> tuple[Indexes, Floats]:
    """The culprits `[n, MOST_CULPRITS]`, strongest first and then -1, and each reading less what is expected."""
    count, signals = evidence.unseen.shape
    culprits, excess = np.empty((count, MOST_CULPRITS), np.intp), np.empty((count, signals))
    for some in pieces(count, signals**2):
        assets, residuals, limits, unseen = take(evidence, some)
        strongest = (np.abs(residuals) / limits).max(axis=2).argmax(axis=1)
        rows = np.arange(len(assets))
        spread = normal.spread[assets, strongest]
        scores = residuals[rows, strongest] / spread
        precision = _precision(normal, assets, strongest)
        found = _find(precision, scores, limits[rows, strongest] / spread, np.where(unseen, UNSEEN_ODDS, 1))
        culprits[some] = _ranked(precision, scores, found)
        spread = normal.spread[assets, NOW]
        excess[some] = spread * _excess(_precision(normal, assets, NOW), residuals[:, NOW] / spread, culprits[some])
    return culprits, excess


def first_culprits(normal: Normal, features: Singles) -> Indexes:
    """`[n]`, for windows `[n, summaries, features]` of one machine."""
    unseen = normal.is_unseen(features[:, NOW, : normal.seen.shape[1]])
    assets = np.zeros(len(features), np.intp)
    evidence = Evidence(assets, normal.residuals(features), normal.limits_at(features), unseen)
    return explain(Normal(*(each[None] for each in normal)), evidence)[0][:, 0]


def _precision(normal: Normal, assets: Indexes, summary: Indexes | int) -> Floats:
    """`[n, signals, signals]`: the inverse covariance, in units of each signal's spread, so with a diagonal of 1."""
    spread = normal.spread[assets, summary].astype(float)
    precision: Floats = normal.weights[assets, summary, :, : spread.shape[1]] * spread[:, None] / spread[:, :, None]
    return precision


def _find(precision: Floats, scores: NDArray[Any], limit: NDArray[Any], odds: NDArray[Any]) -> Indexes:
    """`scores` and `limit` are `[n, signals]`, in spreads. `odds` favour some signals after the first culprit."""
    culprits = np.full((len(scores), MOST_CULPRITS), -1)
    rows = np.arange(len(scores))  # those that are not yet explained
    free = np.ones(scores.shape, bool)
    for place in range(min(MOST_CULPRITS, scores.shape[1])):
        diagonal = np.maximum(np.diagonal(precision, axis1=1, axis2=2), 1e-12)
        sizes = np.where(free, np.abs(scores) / np.sqrt(diagonal), 0)
        shares = sizes / limit
        left = (shares.max(axis=1) >= UNEXPLAINED) | (place == 0)
        rows, precision, scores, limit, free, diagonal, sizes, shares = (
            each[left] for each in (rows, precision, scores, limit, free, diagonal, sizes, shares)
        )
        if not len(rows):
            break
        each, worst = np.arange(len(rows)), shares.argmax(axis=1)
        # Of the signals whose fault would explain most of the worst residual, the one that stands out most.
        explained = precision[each, worst] * scores / diagonal / scores[each, worst, None]
        culprit = np.where(explained > 0.5, sizes * (odds[rows] if place else 1), 0).argmax(axis=1)
        culprits[rows, place] = culprit
        free[each, culprit] = False
        column = precision[each, culprit]
        pull = column / diagonal[each, culprit, None]
        scores = scores - pull * scores[each, culprit, None]
        precision = precision - pull[:, :, None] * column[:, None, :]
    return culprits


def _ranked(precision: Floats, scores: NDArray[Any], culprits: Indexes) -> Indexes:
    """An early choice may have stood in for several later ones, so all are judged again together."""
    several = culprits[:, 1] >= 0
    if several.any():
        faults, variances, _ = _faults(precision[several], scores[several], culprits[several])
        sizes = np.abs(faults) / np.sqrt(np.abs(variances))
        order = np.argsort(-sizes, axis=1)
        clear = np.take_along_axis(sizes, order, 1) >= CLEAR
        clear[:, 0] = True
        culprits[several] = np.where(clear, np.take_along_axis(culprits[several], order, 1), -1)
    return culprits


def _excess(precision: Floats, scores: NDArray[Any], culprits: Indexes) -> Floats:
    """In spreads. The culprits are given the values that the others imply, and the others are judged beside those."""
    faults, _, chosen = _faults(precision, scores, culprits)
    excess: Floats = scores + (faults[:, None] @ (chosen - chosen @ precision))[:, 0]
    return excess


def _faults(precision: Floats, scores: NDArray[Any], culprits: Indexes) -> tuple[Floats, Floats, Floats]:
    """How far off each culprit is, the variance of that, and `[n, culprits, signals]` with a 1 at each culprit."""
    chosen = (culprits[:, :, None] == np.arange(scores.shape[1])).astype(float)
    padding = np.eye(MOST_CULPRITS) * np.where(culprits < 0, 1, 1e-9)[:, None]
    covariance = np.linalg.inv(chosen @ precision @ chosen.swapaxes(1, 2) + padding)
    faults = covariance @ (chosen @ scores[:, :, None])
    return faults[:, :, 0], np.diagonal(covariance, axis1=1, axis2=2), chosen
