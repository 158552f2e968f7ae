"""TICC as a scikit-learn estimator."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from plantwatch_export.ticc.fit import Fit
from plantwatch_export.ticc.rows import label_rows
from plantwatch_export.ticc.start import Stretches, elbow
from plantwatch_export.ticc.toeplitz import Floats
from plantwatch_export.ticc.viterbi import Labels, viterbi
from plantwatch_export.ticc.windows import Gaussian, Windows

SPARSITY = 0.11
SWITCH_ROWS = 100.0
_MOST_CLUSTERS_TRIED = 10


class TICC(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Toeplitz inverse covariance-based clustering (Hallac, Vare, Boyd and Leskovec, KDD 2017).

    Segments and clusters one evenly sampled series, `[rows, signals]`. A row with a NaN is a gap: no window crosses
    it, so it also parts one recording from the next. Each row takes the label of the window centred on it,
    but a border near a clear step is moved onto the step.

    Parameters:
        n_clusters: how many to look for; None chooses by the elbow. Fewer come out if the data holds fewer.
        window: rows in a window.
        sparsity: the paper's lambda. Of standardised signals, covariances smaller than this are ignored.
        switch_cost: the paper's beta. None is 100 times the window, as every row counts in that many windows.
        max_iter: the most rounds of refitting and reassigning.
        random_state: seeds k-means.

    Attributes:
        labels_: `[rows]`, numbered by first appearance; -1 where no whole window covers the row.
        n_clusters_: how many were found.
        means_: `[clusters, window, signals]`, standardised.
        precisions_: `[clusters, window, signals, signals]`, standardised; entry `lag` of a cluster is the block that
            joins a row to the one `lag` rows before it.
        kmeans_labels_: `[rows]`, what k-means makes of the signals' means and slopes.
        elbow_: k-means' sum of squared errors for 1, 2, ... clusters, if `n_clusters` is None.
        n_iter_, converged_: the rounds run, and whether the labels had stopped changing.
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        window: int = 10,
        sparsity: float = SPARSITY,
        switch_cost: float | None = None,
        max_iter: int = 100,
        random_state: int | None = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.window = window
        self.sparsity = sparsity
        self.switch_cost = switch_cost
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self._check_parameters()
        raw = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=max(2, self.window))
        complete = np.flatnonzero(np.isfinite(raw).all(axis=1))
        if len(complete) < 2:
            raise ValueError("Nearly every row holds a NaN")
        sample = raw[complete[:: max(1, len(complete) // 20_000)]]
        low, high = np.quantile(sample, [0.001, 0.999], axis=0)
        self._limits = 2 * low - high, 2 * high - low  # or a few wild readings would win a cluster of their own
        sample = np.clip(sample, *self._limits)
        self._mean = sample.mean(axis=0)
        self._spread = np.where(high > low, sample.std(axis=0), 1)

        series = self.standardise(raw)
        windows = Windows(series, self.window)
        if not windows.whole.any():
            raise ValueError(f"No {self.window} consecutive rows are free of NaN; choose a shorter window")
        clusters = self.n_clusters
        if clusters is None:
            self.elbow_ = self.squared_errors(raw)
            clusters = elbow(self.elbow_)
        stretches = self._stretches(series, clusters)
        kmeans, start = stretches.starts(self.sparsity)
        self._kmeans = stretches.fit_kmeans()

        fit = Fit(windows, start[self.window // 2 :][: windows.count], self.sparsity, self._switch_cost)
        fit.run(self.max_iter - 1)
        self.converged_ = fit.run(self.max_iter - fit.rounds, exact=True)
        self.n_iter_ = fit.rounds

        labels = label_rows(fit.labels, series, self.window)
        found, first = np.unique(labels[labels >= 0], return_index=True)
        order = found[np.argsort(first)]
        number = np.full(clusters + 1, -1)
        number[order] = range(len(order))
        self.labels_ = number[labels]
        self.n_clusters_ = len(order)
        self.kmeans_labels_ = np.where(labels >= 0, kmeans, -1)
        self.means_ = np.array([fit.gaussians[k].mean for k in order])
        self.precisions_ = np.array([fit.gaussians[k].blocks for k in order])
        self._logdets = [fit.gaussians[k].logdet for k in order]
        return self

    def predict(self, X: ArrayLike) -> Labels:
        """Label another series with the fitted clusters. A label depends on later rows too."""
        check_is_fitted(self)
        raw = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        if len(raw) < self.window:
            return np.full(len(raw), -1)
        series = self.standardise(raw)
        windows = Windows(series, self.window)
        costs = np.array([windows.costs(each) for each in map(Gaussian, self.means_, self.precisions_, self._logdets)])
        return label_rows(viterbi(costs, windows.whole, self._switch_cost)[0], series, self.window)

    def predict_kmeans(self, X: ArrayLike) -> Labels:
        """Label another series as `kmeans_labels_` does the fitted one, to compare with `predict`."""
        check_is_fitted(self)
        series = self.standardise(X)
        labels = self._stretches(series, self._kmeans.n_clusters).label_by(self._kmeans)
        return np.where(np.isfinite(series).all(axis=1), labels, -1)

    def standardise(self, X: ArrayLike) -> Floats:
        """Return the series on the scale of `means_` and `precisions_`."""
        series: Floats = np.clip(np.asarray(X, float), *self._limits)
        series -= self._mean
        series /= self._spread
        return series

    def squared_errors(self, X: ArrayLike) -> Floats:
        """Return the elbow's curve: k-means' sum of squared errors for 1 to 10 clusters."""
        return self._stretches(self.standardise(X), _MOST_CLUSTERS_TRIED).squared_errors()

    def _stretches(self, series: Floats, clusters: int) -> Stretches:
        return Stretches(series, self.window, self._switch_cost / self.window, clusters, self.random_state)

    @property
    def _switch_cost(self) -> float:
        return float(SWITCH_ROWS * self.window if self.switch_cost is None else self.switch_cost)

    def _check_parameters(self) -> None:
        counts = {"n_clusters": 1 if self.n_clusters is None else self.n_clusters}
        for name, count in (counts | {"window": self.window, "max_iter": self.max_iter}).items():
            if not isinstance(count, Integral) or count < 1:
                raise ValueError(f"{name} must be a whole number from 1, not {count!r}")
        if not isinstance(self.sparsity, Real) or not 0 < self.sparsity < np.inf:
            raise ValueError(f"sparsity must be above 0, not {self.sparsity!r}")
        if not self._switch_cost >= 0:
            raise ValueError(f"switch_cost must be 0 or more, not {self.switch_cost!r}")
