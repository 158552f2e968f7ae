"""Fit the envelopes that the daemon holds windows against: see plantwatch.monitors.stages.label.envelope."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.monitors.stages.label.envelope import FITS, SETTLED, Ellipsoids, Envelopes, means_of
from plantwatch_export.fitting.examples import Examples

STAGES = (0.25, 0.8, 2.0)  # where each stage of a label's beginning ends, in windows since its onset
FOLDS = 5  # also the fewest episodes that say how a label begins
MOST_POINTS = 20_000  # of a stage
RESOLUTION = 3e-5  # of an input's spread: no envelope is thinner
USUAL, RARE = 0.9, 0.995  # shares of unseen windows: those within a misfit of 1, and those that set the limit
SKEW = 3.0  # from the median misfit to the usual at most, lest one odd episode widen the whole envelope
MARGIN = 4.0  # from the rare misfit to the limit
WIDEST = 8.0  # limit, lest one odd episode leave a label with none
WANDERING = 0.75  # the quantile of a label's windows; the rest may be its way in
SHORTEST_STILL = 4  # steps; fewer equal values say nothing


@dataclass(frozen=True)
class Summaries:
    """Windows in time order, as an envelope sees them."""

    mean: Floats  # [n, inputs]
    still: NDArray[np.bool_]  # [n, inputs]: unchanged over the newer half of the window
    step: NDArray[np.float32]  # [n, inputs]: the largest change from one step to the next
    window: int
    noise: float = 0  # to allow for on each sample, as a share of its signal's spread

    @classmethod
    def of(cls, examples: Examples, noise: float) -> "Summaries":
        half = examples.window // 2
        means = []
        still = []
        steps = []
        for batch in examples.batches():
            windows = batch.x()
            means.append(means_of(windows))
            still.append((windows[:, -half:] == windows[:, -1:]).all(1) | (half < SHORTEST_STILL))
            steps.append(np.abs(np.diff(windows, axis=1)).max(1, initial=0))
        return cls(np.concatenate(means), np.concatenate(still), np.concatenate(steps), examples.window, noise)


def fit_envelope(
    points: Summaries, labels: Indexes, episode: Indexes, normal: Sequence[bool], widen: float = 1
) -> tuple[Ellipsoids, ...]:
    """Of windows with these `labels: [n]` and rising `episode: [n]`. A `normal` label may begin in any stage."""
    age = np.arange(len(episode)) - np.searchsorted(episode, episode)
    stage = np.searchsorted(np.maximum(np.multiply(STAGES, points.window), np.arange(len(STAGES)) + 1), age, "right")
    spread = points.mean.std(0)
    size = np.abs(points.mean).max(0)
    floor = spread * max(RESOLUTION, points.noise / np.sqrt(points.window)) + np.where(size > 0, 1e-6 * size, 1e-6)
    envelope = []
    for label, anywhere in enumerate(normal):
        own = np.flatnonzero(labels == label) if label in labels else np.arange(len(labels))
        stages = [own[stage[own] == each] for each in range(len(STAGES) + 1)]
        known = [len(np.unique(episode[rows])) >= FOLDS for rows in stages]
        stages = [rows if enough else own for rows, enough in zip(stages, known, strict=True)]
        means, whitening, rare = zip(*(_fit_stage(points.mean, episode, rows, floor) for rows in stages), strict=True)
        # A state that is reached and then kept, unlike a transient, looks the same however late it is met.
        settles = np.quantile(_misfit(points.mean[stages[-1]], means[-2], whitening[-2]), USUAL) <= FITS
        staged = all(known) and not (anywhere or settles)
        # Few episodes do not show how sharply a label can begin, so it may move a signal as any label has.
        stepped = np.union1d(own, np.flatnonzero(np.take(normal, labels))) if all(known) else slice(None)
        envelope.append(
            Ellipsoids(
                means=np.array(means, "<f8").tobytes(),
                whitening=(np.array(whitening) / np.sqrt(widen)).astype("<f4").tobytes(),
                staged=staged,
                normal=anywhere,
                limit=min(MARGIN * max(rare if staged else rare[SETTLED]), WIDEST),
                step=tuple((points.step[stepped].max(0) + 4 * points.noise * spread).tolist()),
                lively=tuple(not each.any() for each in points.still[own].T),
            )
        )
    return tuple(_with_room_to_grow(envelope, points.mean, labels, episode))


def _with_room_to_grow(
    envelope: Sequence[Ellipsoids], means: Floats, labels: Indexes, episode: Indexes
) -> Iterator[Ellipsoids]:
    """A few episodes of a fault that never settles do not show how far it goes.

    So its limit is at least as large as its own wandering, measured in the envelopes of normal running.
    """
    envelopes = Envelopes([envelope], np.zeros(1, np.intp))
    normal = [label for label in np.flatnonzero(envelopes.normal).tolist() if label in labels]
    for label, each in enumerate(envelope):
        own = labels == label
        if normal and not each.normal and 0 < len(np.unique(episode[own])) < FOLDS:
            offsets = means[own] - np.median(means[own], axis=0)
            misfits = [
                envelopes.misfit(offsets + means[labels == key].mean(0), np.full(len(offsets), key)) for key in normal
            ]
            wandering = float(np.quantile(np.min(misfits, axis=(0, 2)), WANDERING))
            each = replace(each, limit=max(each.limit, wandering))
        yield each


def _fit_stage(points: Floats, episode: Indexes, rows: Indexes, floor: Floats) -> tuple[Floats, Floats, float]:
    """The mean and whitening of some rows, and their rare misfit.

    Misfits are measured on episodes that the fit has not seen, since the windows of one episode are near copies.
    """
    if len(rows) < FOLDS:  # too few to have a shape: anything like the training data as a whole will do
        rows = np.arange(len(points))
    rows = rows[:: len(rows) // MOST_POINTS + 1]
    points = points[rows]
    order = np.unique(episode[rows], return_inverse=True)[1]
    order = order if order[-1] >= FOLDS - 1 else np.arange(len(rows))
    fold = order * FOLDS // (order[-1] + 1)
    misfits = [_misfit(points[fold == held], *_gaussian(points[fold != held], floor)) for held in np.unique(fold)]
    # Noise as large as the floor gives a distance of about 1 for each input.
    median, usual, rare = np.maximum(np.quantile(np.concatenate(misfits), [0.5, USUAL, RARE]), len(floor))
    usual = min(usual, SKEW * median)
    mean, whitening = _gaussian(points, floor)
    return mean, whitening / np.sqrt(usual), float(rare / usual)


def _gaussian(points: Floats, floor: Floats) -> tuple[Floats, Floats]:
    mean = points.mean(0)
    scaled = (points - mean) / floor
    covariance = scaled.T @ scaled / len(points) + np.eye(len(floor))
    return mean, np.linalg.inv(np.linalg.cholesky(covariance)).T / floor[:, None]


def _misfit(points: Floats, mean: Floats, whitening: Floats) -> Floats:
    misfit: Floats = np.square((points - mean) @ whitening).sum(1)
    return misfit
