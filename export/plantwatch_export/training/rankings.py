"""How much each input says about the targets. `features` is `[n, 2, inputs]`: each window's newest row and mean."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def _standard(columns: NDArray[Any]) -> Array:
    centred = columns - columns.mean(0, dtype=np.float64)
    standard: Array = centred / np.where(np.ptp(columns, axis=0) > 0, centred.std(0), np.inf)
    return standard


def correlation(left: NDArray[Any], right: NDArray[Any]) -> Array:
    """Pearson's r between the columns of `[n, a]` and `[n, b]`, as `[a, b]`; 0 for a constant column."""
    return _standard(left).T @ _standard(right) / len(left)


def spearman(features: Array, targets: Array, seed: int) -> Array:
    """`[inputs]`: the strongest rank correlation, of either sign, with any target."""
    from scipy.stats import rankdata

    strength = np.abs(correlation(rankdata(features.reshape(len(features), -1), axis=0), rankdata(targets, axis=0)))
    strongest: Array = strength.max(1).reshape(features.shape[1:]).max(0)
    return strongest


def grey(features: Array, targets: Array, seed: int) -> Array:
    """`[inputs]`: Deng's grey relational grade of the window means, with a distinguishing coefficient of 0.5.

    An input that falls as the target rises is mirrored first, since the grade only sees likeness.
    """
    x, y = ((each - each.min(0)) / np.maximum(np.ptp(each, axis=0), 1e-300) for each in (features[:, -1], targets))
    grades = []
    for target, signs in zip(y.T, correlation(y, x), strict=True):
        distance = np.abs(np.where(signs < 0, 1 - x, x) - target[:, None])
        half = max(0.5 * distance.max(), 1e-12)
        grades.append(((distance.min() + half) / (distance + half)).mean(0))
    best: Array = np.max(grades, axis=0)
    return best


def importance(features: Array, targets: Array, seed: int) -> Array:
    """`[inputs]`: how much a random forest's error grows, as a share of the variance, when an input is shuffled."""
    from sklearn.ensemble import RandomForestRegressor

    count = len(features)
    random = np.random.default_rng(seed)
    targets = _standard(targets)
    held = np.arange(count) * 30 // count % 3 == 1  # in blocks, since neighbouring windows are nearly alike
    if not held.any():
        return np.zeros(features.shape[2])
    forest = RandomForestRegressor(50, max_features="sqrt", min_samples_leaf=2, random_state=seed)
    forest.fit(
        features[~held].reshape((~held).sum(), -1), targets[~held] if targets.shape[1] > 1 else targets[~held, 0]
    )

    def error(shuffled: int | None) -> float:
        x = features[held]
        if shuffled is not None:
            x[:, :, shuffled] = random.permutation(x[:, :, shuffled])
        return float(np.square(forest.predict(x.reshape(len(x), -1)).reshape(len(x), -1) - targets[held]).mean())

    whole = error(None)
    return np.array([error(index) - whole for index in range(features.shape[2])])


RANKINGS: dict[str, Callable[[Array, Array, int], Array]] = {
    "importance": importance,
    "spearman": spearman,
    "grey": grey,
}
