"""A made-up solar tank: it cools surely by night, and heats as the clouds allow."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

from plantwatch_export import replay_frame
from plantwatch_export.learners.forecast.limits import limit_warnings, score_limits
from plantwatch_export.learners.forecast.margins import Margins
from plantwatch_export.learners.forecast.plausible import Plausible
from plantwatch_export.training.pipeline import train

WINDOW, HORIZON, DAY = 12, 6, 72  # ticks of 20 minutes
RECIPE = {"task": "forecast", "period": "20min", "window": WINDOW, "horizon": HORIZON, "network": "coupled"}


def solar(days, seed):
    time = pd.date_range("2026-05-01", periods=days * DAY, freq="20min", tz="UTC")
    clouds = lfilter([0.6], [1, -0.8], np.random.default_rng(seed).normal(size=len(time)))
    sun = np.sin((np.arange(len(time)) % DAY / 3 - 6.5) * np.pi / 11).clip(0) / (1 + np.exp(-2.5 * clouds - 1))
    tank = 20 + lfilter([2], [1, -0.985], sun, zi=[25])[0]
    return pd.DataFrame({"time": time, "tank": tank.round(1), "sun": 900 * sun})


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """The training, and by output the truth and the published curves on other days."""
    path, later = tmp_path_factory.mktemp("solar") / "tank.onnx", solar(40, 1)
    trained = train(RECIPE | {"limits": {"tank": {"above": 55}}}, history=solar(60, 0), out=path, jobs=1)
    results = replay_frame(path, later).results.iloc[WINDOW - 1 : -HORIZON]
    curves = {name + end: np.stack(results[name + end]) for name in ("tank", "sun") for end in ("", "_low", "_high")}
    return trained, curves, sliding_window_view(later.tank, HORIZON)[WINDOW:]


def test_intervals_hold_at_every_time_of_day(replayed):
    _, curves, truth = replayed
    held = ((curves["tank_low"] <= truth) & (truth <= curves["tank_high"])).mean(1)
    by_two_hours = pd.Series(held).groupby((np.arange(len(held)) + WINDOW - 1) % DAY // 6).mean()
    assert by_two_hours.between(0.8, 0.97).all(), by_two_hours


def test_intervals_stay_plausible(replayed):
    _, curves, truth = replayed
    assert curves["sun"].min() == curves["sun_low"].min() == 0
    assert curves["sun_high"].max() < 1.4 * 900
    assert curves["tank_high"].max() < truth.max() + 0.4 * np.ptp(truth)


def test_the_report_scores_time_to_limit_and_the_same_time_yesterday(replayed):
    trained = replayed[0]
    scores, page = trained.bundle.manifest.scores, trained.report()
    curve, edge = (scores["limits"][name] for name in ("tank_time_to_limit", "tank_time_to_limit_low"))
    assert curve["approaches"] > 3
    assert curve["foreseen"] < edge["foreseen"]
    assert curve["false"] < edge["false"]
    assert scores["outputs"]["tank"]["yesterday_rmse"] > scores["outputs"]["tank"]["rmse"]
    assert "Time to limit" in page
    assert "RMSE of the same time yesterday" in page


@pytest.mark.parametrize(("window", "lost"), [(2, True), (24, False)])
def test_a_model_that_loses_to_the_same_time_yesterday_is_told_to_see_a_day(window, lost):
    time = pd.date_range("2026-01-01", periods=900, freq="1h", tz="UTC")
    load = 10.0 * (time.hour >= 12) + np.random.default_rng(0).normal(0, 0.5, 900)
    keys = {"period": "1h", "window": window, "network": "direct"}
    troubles = train(RECIPE | keys, history=pd.DataFrame({"time": time, "load": load}), jobs=1).judgement.troubles
    assert [("yesterday for load" in each.headline, "window = 24" in each.advice) for each in troubles] == [
        (True, True)
    ] * lost


def test_time_to_limit_is_scored_where_the_limit_is_still_ahead():
    nan = np.nan
    true = [nan, 30, 20, 0, 0, nan, nan, 10]
    said = [50, nan, 25, 0, 0, nan, 40, 25]
    scores = score_limits({"P": np.array([true, said, said])})
    assert scores["P_time_to_limit"] == pytest.approx((2, 2 / 3, 0.5, 10))
    false, missed = limit_warnings(scores)
    assert "After 50" in false
    assert "null in 33" in missed


def test_bounds_follow_a_plant_that_has_left_its_range_but_never_pass_a_declared_one():
    plausible = Plausible(np.array([[30.0, 30], [80, 80]]), [None, (25, 100)])
    last = torch.tensor([[[50.0], [50]], [[130], [99]]])
    forecast, bounds = plausible(last, torch.tensor([[[60.0], [60]], [[130], [120]]]))
    assert forecast[1].ravel().tolist() == [130, 100]
    assert bounds.tolist() == [[[20, 90], [25, 90]], [[10, 150], [25, 100]]]


def test_margins_hold_where_the_errors_change_their_shape_and_not_just_their_size():
    random = torch.Generator().manual_seed(0)
    lively = torch.rand(4000, 1, 1, generator=random)
    jumps = 30 * (torch.rand(4000, 1, 4, generator=random) < 0.1 * (1 - lively))  # rare, and mostly at rest
    errors = torch.randn(4000, 1, 4, generator=random).abs() * (1 + jumps) * (3 * lively).exp()
    held = (errors <= Margins(4 * lively, errors, 0.9, 4000)(4 * lively)).float()[lively.ravel().argsort()]
    assert all(0.87 < fifth.mean() < 0.94 for fifth in held.chunk(5))
