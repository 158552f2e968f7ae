import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from plantwatch_export.ticc import TICC
from plantwatch_sims import pump
from tests.support.ticc import accuracy, correlated_regimes, dense


def steps(levels, length=500, noise=0.05):
    truth = np.repeat(levels, length)
    return truth[:, None] * [1.0, -2.0] + noise * np.random.default_rng(0).normal(size=(len(truth), 2)), truth


def test_regimes_that_differ_only_in_correlation_are_found_where_kmeans_fails():
    series, truth = correlated_regimes([0, 1, 2, 1, 0, 2, 0, 1, 2], 1030)
    model = TICC(3, window=5).fit(series[:6180])
    assert accuracy(truth[:6180], model.labels_) > 0.99
    assert accuracy(truth[:6180], model.kmeans_labels_) < 0.5
    assert np.mean(model.predict(series[6180:]) == truth[6180:]) > 0.99
    assert model.converged_
    for blocks in model.precisions_:
        assert np.linalg.eigvalsh(dense(blocks)).min() > 0
        assert np.count_nonzero(blocks) < 15  # six variances and three links


def test_the_pumps_ramps_are_found():
    frame = pump.simulate(80_000)
    model = TICC().fit(frame[list(pump.UNITS)])
    assert model.n_clusters_ == 4
    assert accuracy(frame.regime, model.labels_) > 0.95 > accuracy(frame.regime, model.kmeans_labels_)
    assert np.array_equal(model.predict_kmeans(frame[list(pump.UNITS)]), model.kmeans_labels_)


@pytest.mark.parametrize("window", [1, 10, 41])
def test_a_step_is_placed_on_its_row_and_clusters_are_numbered_as_they_appear(window):
    series, truth = steps([0, 1, 2, 0, 2, 1])
    np.testing.assert_array_equal(TICC(window=window).fit_predict(series), truth)


def test_rows_in_a_gap_or_on_too_small_an_island_have_no_label():
    series, truth = steps([0, 1, 0])
    series[[*range(480, 500), 700, 705], 0] = np.nan
    truth[480:500] = truth[700:706] = -1
    assert np.sum(TICC(2).fit_predict(series) != truth) <= 1


def test_constant_quantised_and_repeated_signals_do_no_harm():
    series, truth = steps([0, 1, 0, 1], noise=0)
    series = np.column_stack([series, series, np.full(len(series), 1e6 + 0.1)])
    assert accuracy(truth, TICC(2).fit_predict(series)) > 0.995


def test_a_wild_reading_wins_no_cluster():
    series, truth = steps([0, 1, 2, 0, 1, 2])
    series[700] = 1e9
    assert accuracy(truth, TICC(3).fit_predict(series)) > 0.99


def test_clusters_that_the_data_does_not_hold_are_dropped():
    assert TICC(4).fit(np.ones((300, 2))).n_clusters_ == 1
    model = TICC(5, window=1).fit(steps([0, 1, 0])[0])
    assert (model.n_clusters_, len(model.precisions_), set(model.labels_)) == (2, 2, {0, 1})


def test_it_works_in_a_pipeline_and_units_do_not_matter():
    frame = pd.DataFrame(steps([0, 1, 0])[0], columns=["a", "b"])
    model = TICC(2, window=4)
    piped = make_pipeline(MinMaxScaler(), clone(model)).fit_predict(frame)
    np.testing.assert_array_equal(piped, model.fit(frame).predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["b", "a"]])


def test_running_out_of_rounds_is_told():
    model = TICC(4, max_iter=1).fit(pump.simulate(20_000, switches=[2000, 12_000])[list(pump.UNITS)])
    assert (model.n_iter_, model.converged_) == (1, False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 0}, "n_clusters must"),
        ({"window": 2.5}, "window must"),
        ({"sparsity": 0}, "sparsity must"),
        ({"switch_cost": -1}, "switch_cost must"),
        ({"window": 60}, "No 60 consecutive rows"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    series = steps([0, 1], 50)[0]
    series[50] = np.nan
    with pytest.raises(ValueError, match=message):
        TICC(**settings).fit(series)
