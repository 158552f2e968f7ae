import numpy as np
import pytest
from scipy.signal import lfilter

from plantwatch_export.compare.uncertainty import error_ratio, root_mean_square, share


def errors(random, count, memory):
    """Of unit spread. Each keeps that share of the one before."""
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=count + 500))[500:]


@pytest.mark.parametrize(("count", "memory"), [(30, 0.3), (5000, 0), (5000, 0.97)])
def test_ranges_hold_the_true_figure_though_neighbours_are_alike(count, memory):
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        old, new = errors(random, count, memory), 2 * errors(random, count, memory)
        found = (root_mean_square(old), 1), (error_ratio(old, new), 2), (share(old > 0), 0.5)
        held.append([each.low <= true <= each.high for each, true in found])
    assert np.mean(held, axis=0) == pytest.approx(0.95, abs=0.05)


def test_a_few_samples_prove_little():
    assert share(np.ones(10, bool)).low == pytest.approx(0.7)
    assert root_mean_square(np.ones(1)).high == np.inf
