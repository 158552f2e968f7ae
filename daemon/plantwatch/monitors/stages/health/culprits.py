"""Which signals are at fault, and what all should read without them.

A faulty signal spoils the estimates of those that lean on it. So the likeliest culprit is set aside, the rest are
estimated without it, and so on until nothing stands out.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.engine.log import pieces
from plantwatch.monitors.stages.health.normal import NOW, Normal, Singles

MOST_CULPRITS = 8
UNEXPLAINED = 0.9  # the share of its limit from which a residual calls for one more culprit
CLEAR = 4  # standard errors, by which a culprit must be off once the others are known


def explain(normal: Normal, assets: Indexes, residuals: Singles) -> tuple[Indexes, Floats]:
    """The culprits `[n, MOST_CULPRITS]`, strongest first and then -1, and each reading less what is expected.

    `normal` is a batch's, and `residuals: [n, summaries, signals]` belong to `assets: [n]`.
    """
    count, _, signals = residuals.shape
    culprits, excess = np.empty((count, MOST_CULPRITS), np.intp), np.empty((count, signals))
    for some in pieces(count, signals**2):
        own, rows = assets[some], np.arange(len(assets[some]))
        strongest = (np.abs(residuals[some]) / normal.limit[own]).max(axis=2).argmax(axis=1)
        spread = normal.spread[own, strongest]
        scores = residuals[some][rows, strongest] / spread
        precision = _precision(normal, own, strongest)
        culprits[some] = _ranked(precision, scores, _find(precision, scores, normal.limit[own, strongest] / spread))
        spread = normal.spread[own, NOW]
        excess[some] = spread * _excess(_precision(normal, own, NOW), residuals[some, NOW] / spread, culprits[some])
    return culprits, excess


def _precision(normal: Normal, assets: Indexes, summary: Indexes | int) -> Floats:
    """`[n, signals, signals]`: the inverse covariance, in units of each signal's spread, so with a diagonal of 1."""
    spread = normal.spread[assets, summary].astype(float)
    precision: Floats = normal.weights[assets, summary, :, : spread.shape[1]] * spread[:, None] / spread[:, :, None]
    return precision


def _find(precision: Floats, scores: NDArray[Any], limit: NDArray[Any]) -> Indexes:
    """`scores` and `limit` are `[n, signals]`, in spreads."""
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
        culprit = np.where(explained > 0.5, sizes, 0).argmax(axis=1)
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
