"""Which signals are at fault, and what all should read without them.

A faulty signal spoils the estimates of those that lean on it. So the likeliest culprit is set aside, the rest are
estimated without it, and so on until nothing stands out.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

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


class _Precision(NamedTuple):
    """Of n results: the inverse covariance, in units of each signal's spread, so with a diagonal of 1.

    Only the rows of the few culprits are ever made, since a whole matrix grows with the square of the signals.
    """

    weights: Singles  # the `Normal`'s
    assets: Indexes  # [n]
    summary: Indexes  # [n]
    spread: Floats  # [n, signals]

    @classmethod
    def of(cls, normal: Normal, assets: Indexes, summary: Indexes) -> Self:
        return cls(normal.weights, assets, summary, normal.spread[assets, summary].astype(float))

    def rows(self, results: Indexes, signals: Indexes) -> Floats:
        """`[..., signals]`, for indexes that broadcast to `[...]`."""
        weights = self.weights[self.assets[results], self.summary[results], signals, : self.spread.shape[1]]
        rows: Floats = weights * self.spread[results] / self.spread[results, signals, None]
        return rows


def explain(normal: Normal, evidence: Evidence) -> tuple[Indexes, Floats]:
    """The culprits `[n, MOST_CULPRITS]`, strongest first and then -1, and each reading less what is expected."""
    count, signals = evidence.unseen.shape
    culprits = np.empty((count, MOST_CULPRITS), np.intp)
    excess = np.empty((count, signals))
    for some in pieces(count, signals):
        own = take(evidence, some)
        culprits[some] = _culprits(normal, own)
        precision = _Precision.of(normal, own.assets, np.full(len(own.assets), NOW))
        excess[some] = precision.spread * _excess(precision, own.residuals[:, NOW] / precision.spread, culprits[some])
    return culprits, excess


def first_culprits(normal: Normal, features: Singles) -> Indexes:
    """`[n]`, for windows `[n, summaries, features]` of one machine."""
    unseen = normal.is_unseen(features[:, NOW, : normal.seen.shape[1]])
    assets = np.zeros(len(features), np.intp)
    evidence = Evidence(assets, normal.residuals(features), normal.limits_at(features), unseen)
    return _culprits(Normal(*(each[None] for each in normal)), evidence)[:, 0]


def _culprits(normal: Normal, evidence: Evidence) -> Indexes:
    assets, residuals, limits, unseen = evidence
    strongest = (np.abs(residuals) / limits).max(axis=2).argmax(axis=1)
    rows = np.arange(len(assets))
    precision = _Precision.of(normal, assets, strongest)
    scores = residuals[rows, strongest] / precision.spread
    found = _find(precision, scores, limits[rows, strongest] / precision.spread, np.where(unseen, UNSEEN_ODDS, 1))
    return _ranked(precision, scores, found)


def _find(precision: _Precision, scores: Floats, limit: Floats, odds: NDArray[Any]) -> Indexes:
    """`scores` and `limit` are `[n, signals]`, in spreads. `odds` favour some signals after the first culprit."""
    culprits = np.full((len(scores), MOST_CULPRITS), -1)
    rows = np.arange(len(scores))  # those that are not yet explained
    free = np.ones(scores.shape, bool)
    diagonal = np.ones(scores.shape)
    aside = np.empty((len(scores), 0, scores.shape[1]))  # setting a culprit aside takes its outer product off

    def row_of(signal: Indexes) -> Floats:
        taken = np.einsum("nc,ncs->ns", aside[np.arange(len(rows)), :, signal], aside)
        row: Floats = precision.rows(rows, signal) - taken
        return row

    for place in range(min(MOST_CULPRITS, scores.shape[1])):
        sizes = np.where(free, np.abs(scores) / np.sqrt(diagonal), 0)
        shares = sizes / limit
        if place:
            left = shares.max(axis=1) >= UNEXPLAINED
            rows, aside, scores, limit, free, diagonal, sizes, shares = (
                each[left] for each in (rows, aside, scores, limit, free, diagonal, sizes, shares)
            )
        if not len(rows):
            break
        each = np.arange(len(rows))
        worst = shares.argmax(axis=1)
        # Of the signals whose fault would explain most of the worst residual, the one that stands out most.
        explained = row_of(worst) * scores / diagonal / scores[each, worst, None]
        culprit = np.where(explained > 0.5, sizes * (odds[rows] if place else 1), 0).argmax(axis=1)
        culprits[rows, place] = culprit
        free[each, culprit] = False
        root = np.sqrt(diagonal[each, culprit, None])
        pull = row_of(culprit) / root
        scores = scores - pull * scores[each, culprit, None] / root
        diagonal = np.maximum(diagonal - pull**2, 1e-12)
        aside = np.concatenate([aside, pull[:, None]], axis=1)
    return culprits


def _ranked(precision: _Precision, scores: Floats, culprits: Indexes) -> Indexes:
    """An early choice may have stood in for several later ones, so all are judged again together."""
    for some, own in _by_number(culprits, least=2):
        _, among, own_scores = _among(precision, scores, some, own)
        covariance = np.linalg.inv(among)
        faults = (covariance @ own_scores)[..., 0]
        sizes = np.abs(faults) / np.sqrt(np.abs(np.diagonal(covariance, axis1=1, axis2=2)))
        order = np.argsort(-sizes, axis=1)
        clear = np.take_along_axis(sizes, order, 1) >= CLEAR
        clear[:, 0] = True
        culprits[some, : own.shape[1]] = np.where(clear, np.take_along_axis(own, order, 1), -1)
    return culprits


def _excess(precision: _Precision, scores: Floats, culprits: Indexes) -> Floats:
    """In spreads. The culprits are given the values that the others imply, and the others are judged beside those."""
    excess = scores.copy()
    for some, own in _by_number(culprits, least=1):
        rows, among, own_scores = _among(precision, scores, some, own)
        faults = np.linalg.solve(among, own_scores)[..., 0]  # how far off each culprit is
        excess[some] -= np.einsum("nc,ncs->ns", faults, rows)
        excess[some[:, None], own] += faults
    return excess


def _by_number(culprits: Indexes, least: int) -> Iterator[tuple[Indexes, Indexes]]:
    """The results `[m]` that have the same number of culprits, and those culprits `[m, number]`."""
    numbers = (culprits >= 0).sum(axis=1)
    for number in np.unique(numbers[numbers >= least]).tolist():
        some = np.flatnonzero(numbers == number)
        yield some, culprits[some, :number]


def _among(precision: _Precision, scores: Floats, some: Indexes, own: Indexes) -> tuple[Floats, Floats, Floats]:
    """The culprits' rows `[m, number, signals]`, their part `[m, number, number]`, and scores `[m, number, 1]`."""
    rows = precision.rows(some[:, None], own)
    among = np.take_along_axis(rows, own[:, None], axis=2) + 1e-9 * np.eye(own.shape[1])
    return rows, among, scores[some[:, None], own, None]
