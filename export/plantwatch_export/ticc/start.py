"""Where TICC starts from: k-means on stretches of the series. The same stretches give the elbow."""

import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from plantwatch_export.ticc.toeplitz import Floats
from plantwatch_export.ticc.viterbi import Labels, viterbi

_SPANS = 20, 1000  # the range of rows in a stretch, unless the window is longer
_MOST_STRETCHES = 4000
_TRIAL_ROUNDS = 3
_WORTH_A_CLUSTER = 0.35  # of the remaining squared error


class Stretches:
    """Evenly spaced stretches of the complete rows of `series: [rows, signals]`."""

    def __init__(self, series: Floats, window: int, switch_rows: float, clusters: int, seed: int | None) -> None:
        present = np.flatnonzero(np.isfinite(series).all(axis=1))
        span = max(window, int(np.clip(2 * switch_rows, *_SPANS)))  # much shorter regimes would not pay for a switch
        span = max(2, min(span, len(present) // (4 * clusters)))
        self._stride = max(span // 2, len(present) // _MOST_STRETCHES)
        rows = sliding_window_view(present, span)[:: self._stride]
        self._values = series[rows]  # [stretches, span, signals]
        self._means = self._values.mean(axis=1)
        middles = rows[:, span // 2]
        self._nearest = np.diff([0, *(middles[1:] + middles[:-1]) // 2, len(series)])  # rows nearest each stretch
        self._switch_rows, self._clusters, self._seed = switch_rows, clusters, seed

    def squared_errors(self) -> Floats:
        """Return k-means' sum of squared errors on the stretches' medians, for 1, 2, ... clusters."""
        medians = np.median(self._values, axis=1)  # the mean of a stretch across a step would be a level of its own
        return np.array([self._kmeans(medians, count + 1).inertia_ for count in range(self._clusters)])

    def starts(self, sparsity: float) -> tuple[Labels, Labels]:
        """Return two labels for every row: k-means' on means and slopes, and the most promising start.

        Means and slopes cannot tell apart regimes that differ in how the signals move together, so k-means also runs
        on the stretches' covariances, with and without the means. A cheap likelihood picks among the three.
        """
        centred = self._values - self._means[:, None]
        pairs = np.concatenate([centred[:, 1:], centred[:, :-1]], axis=2)
        covariances = pairs.swapaxes(1, 2) @ pairs / pairs.shape[1]  # of a row and the one before it
        floored = covariances + sparsity * np.eye(pairs.shape[2])
        # Between matrix logarithms, plain distance is close to how distinguishable two Gaussians are.
        variances, axes = np.linalg.eigh(floored)
        logarithms = (axes * np.log(variances)[:, None]) @ axes.swapaxes(1, 2)
        rows, columns = np.tril_indices(pairs.shape[2])
        shapes = logarithms[:, rows, columns] * np.where(rows == columns, 0.5, np.sqrt(0.5))
        views = self._means_and_slopes(), shapes, np.hstack([shapes, 2 * self._means])
        found = [self._kmeans(view, self._clusters).labels_.astype(np.intp) for view in views]
        best = min(found, key=lambda labels: self._try(labels, floored))
        return np.repeat(found[0], self._nearest), np.repeat(best, self._nearest)

    def fit_kmeans(self) -> KMeans:
        """Return k-means on means and slopes, as `starts` fits it."""
        return self._kmeans(self._means_and_slopes(), self._clusters)

    def label_by(self, kmeans: KMeans) -> Labels:
        """Return a label for every row, from what `fit_kmeans` gave on any series."""
        return np.repeat(kmeans.predict(self._means_and_slopes()).astype(np.intp), self._nearest)

    def _means_and_slopes(self) -> Floats:
        first_half = self._values[:, : self._values.shape[1] // 2].mean(axis=1)
        return np.hstack([self._means, 2 * (self._means - first_half)])  # from the first half to the second

    def _try(self, labels: Labels, covariances: Floats) -> float:
        """Return the cost after a few rounds of TICC in miniature, on whole stretches and with a window of two."""
        means = np.hstack([self._means, self._means])
        for _ in range(_TRIAL_ROUNDS):
            costs = []
            for label in np.unique(labels):
                members = labels == label
                offsets = means - means[members].mean(axis=0)
                covariance = covariances[members].mean(axis=0) + offsets[members].T @ offsets[members] / members.sum()
                precision = np.linalg.inv(covariance)
                forms = covariances.reshape(len(means), -1) @ precision.ravel() + (offsets @ precision * offsets).sum(1)
                costs.append((forms + np.linalg.slogdet(covariance)[1]) * self._stride / 4)
            labels, cost = viterbi(np.array(costs), np.ones(len(means), bool), self._switch_rows)
        return float(cost)

    def _kmeans(self, features: Floats, clusters: int) -> KMeans:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # too few distinct stretches
            return KMeans(min(clusters, len(features)), n_init=4, random_state=self._seed).fit(features)


def elbow(errors: Floats) -> int:
    """Return the last number of clusters that still cuts `errors`, those for 1, 2, ... clusters, by 35%.

    The sharpest bend would nearly always be at two, since running against stopped dwarfs everything else.
    """
    floored = errors + 1e-3 * errors[0] + 1e-12
    return int(np.flatnonzero([True, *(floored[1:] <= (1 - _WORTH_A_CLUSTER) * floored[:-1])])[-1]) + 1
