import json

import numpy as np
import pandas as pd
import pytest
import torch

from plantwatch.values.errors import UserError
from plantwatch_export import replay_frame
from plantwatch_export.learners.forecast.blend import MEMBERS, _best
from plantwatch_export.learners.forecast.learner import ForecastLearner
from plantwatch_export.networks.swlstm import SharedWeightLstm
from plantwatch_export.training.pipeline import train


def plant(rows=1500, seed=0):
    """`wave` has a period of 12 rows; `follower` repeats the random `leader` four rows later."""
    noise, blur, steps = np.random.default_rng(seed).normal(size=(3, rows + 4))
    leader = np.convolve(steps, 0.9 ** np.arange(50))[: rows + 4]
    time = pd.date_range("2026-01-01", periods=rows, freq="1min", tz="UTC")
    wave = 150 + 5 * np.sin(np.arange(rows) * np.pi / 6) + 0.3 * noise[:rows]
    return pd.DataFrame(
        {"time": time, "wave": wave, "leader": leader[4:], "follower": (leader + 0.1 * blur)[:-4] / 100}
    )


def fit(history=None, **keys):
    recipe = {"task": "forecast", "period": "1min", "window": 24, "horizon": 4, "epochs": 4, "refit": False}
    return train(recipe | keys, history=plant() if history is None else history)


def windows_of(frame, window=24):
    return np.lib.stride_tricks.sliding_window_view(frame.drop(columns="time").to_numpy(), window, axis=0).swapaxes(
        1, 2
    )


@pytest.fixture(scope="module")
def auto(tmp_path_factory):
    trained = fit(outputs=["wave", "follower"], limits={"wave": {"above": 153}}, refit=True)
    path = tmp_path_factory.mktemp("forecast") / "outlook.onnx"
    trained.save(path)
    return trained, path


def test_replayed_forecasts_and_intervals_hold_on_new_data(auto):
    later = plant(seed=1)
    results = replay_frame(auto[1], later).results.iloc[23:-4]
    assert "bad" not in set(results.quality)
    for name, allowed in ("wave", 0.45), ("follower", 0.004):  # the last value is off by 4 and by 0.015
        truth = np.lib.stride_tricks.sliding_window_view(later[name], 4)[24:]
        curve, low, high = (np.stack(results[name + end]) for end in ("", "_low", "_high"))
        assert np.sqrt(np.mean((curve - truth) ** 2)) < allowed
        assert 0.84 < np.mean((low <= truth) & (truth <= high)) < 0.96
    # The wave rises through 153 about 1.23 rows into its period, so 2.23 rows after the period's last row.
    rising = results[np.arange(23, len(later) - 4) % 12 == 11]
    assert rising.wave_time_to_limit.median() == pytest.approx(2.23 * 60, abs=10)
    assert (rising.wave_time_to_limit_low < rising.wave_time_to_limit).all()
    assert results.wave_time_to_limit[np.arange(23, len(later) - 4) % 12 == 6].isna().all()


def test_the_report_shows_every_rival_and_the_coverage(auto):
    trained, path = auto
    page, scores = path.with_suffix(".html").read_text(), trained.bundle.manifest.scores
    assert set(scores["candidates"]) == {*ForecastLearner.networks, "last_value", "blend"}
    assert "intervals held" in page
    assert 0.84 < scores["coverage"] < 0.96
    json.dumps(scores, allow_nan=False)


@pytest.mark.parametrize(
    ("network", "options"),
    [(name, {}) for name in (*MEMBERS, "attention", "swlstm", "rbf")]
    + [("attention", {"joint": True, "patch": 1, "width": 16, "layers": 3}), ("attention", {"patch": 5})],
)
def test_each_network_learns_and_exports(network, options):
    keys = {"network": network, "networks": {network: options}, "learning_rate": 0.01}
    scores = fit(plant(700), outputs=["wave"], horizon=6, **keys).judgement.scores
    assert scores["mse"] < 0.25 * scores["last_value_mse"]


@pytest.mark.parametrize("window", [1, 2])
def test_tiny_windows_and_a_constant_input(window):
    keys = {"inputs": ["leader", "still"], "outputs": ["follower"], "window": window, "horizon": 1, "epochs": 1}
    contest = fit(plant(200).assign(still=7.0), **keys).contest
    assert np.isfinite([entry.score for entry in contest.entries]).all()


def test_a_level_beyond_training_only_shifts_a_linear_forecast():
    bundle, windows = fit(network="direct").bundle, windows_of(plant(40))
    np.testing.assert_allclose(bundle.run(windows - 100)["forecast"] + 100, bundle.run(windows)["forecast"], atol=1e-3)


def test_analogs_give_way_to_the_last_value_in_a_state_never_seen():
    bundle, windows = fit(network="analog", outputs=["wave"]).bundle, windows_of(plant(40))
    moved = [np.abs(bundle.run(each)["forecast"][:, 0] - each[:, -1, :1]).mean() for each in (windows, windows + 5)]
    assert moved[0] > 2
    assert moved[1] < 0.01


def test_intervals_are_narrow_at_rest_and_wide_in_a_transient():
    lively = np.arange(3000) // 150 % 2 == 1
    history = plant(3000)[["time"]].assign(
        walk=(np.random.default_rng(0).normal(size=3000) * (1 + 19 * lively)).cumsum()
    )
    margin = fit(history, network="last_value").bundle.run(windows_of(history))["margin"][:, 0]
    assert np.median(margin[lively[23:]]) > 6 * np.median(margin[~lively[23:]])
    assert margin[:, -1].mean() > 1.3 * margin[:, 0].mean()


def test_the_calendar_tells_what_a_short_window_cannot(tmp_path):
    time = pd.date_range("2026-01-01", periods=900, freq="1h", tz="UTC")
    history = pd.DataFrame({"time": time, "load": 10.0 * (time.hour >= 12)})
    clock = {"calculator": "calendar", "period": "1h", "inputs": {"follows": "load"}, "parameters": {"timezone": "UTC"}}
    keys = {"period": "1h", "window": 2, "horizon": 1, "outputs": ["load"], "network": "analog"}
    wiring = {"monitors": {"clock": clock}, "signals": {"hour": {"monitor": "clock", "output": "hour"}}}
    fit(history, **keys, **wiring).save(tmp_path / "load.onnx")
    results = replay_frame(tmp_path / "load.onnx", history[:30]).results
    assert results[results.monitor == "load"].load.iloc[11][0] == pytest.approx(10, abs=0.1)


def test_of_named_networks_the_best_is_exported():
    assert fit(plant(300), network=["last_value", "direct"]).bundle.manifest.network == "direct"


def test_an_output_joins_the_inputs():
    manifest = fit(network="coupled", inputs=["leader"], outputs=["follower"]).bundle.manifest
    assert [each.name for each in manifest.inputs] == ["leader", "follower"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"outputs": ["wav"]}, "wave"),
        ({"outputs": ["wave", "wave"]}, "listed twice"),
        ({"limits": {"wav": {"above": 1}}}, 'did you mean "wave"'),
        ({"horizon": 0}, "horizon"),
        ({"horizon": 1400}, "window"),
        ({"networks": {"attention": {"heads": 5}}}, "multiple of heads"),
    ],
)
def test_mistakes_in_a_recipe(keys, message):
    with pytest.raises(UserError, match=message):
        fit(**keys)


@pytest.mark.parametrize(
    ("mix", "weights"), [([0.3, 0.5], [0.3, 0.5]), ([0.6, -1], [0.6, 0]), ([1.2, 0.6], [0.8, 0.2]), ([0, 0], [0, 0])]
)
def test_blend_weights_are_not_negative_and_add_up_to_one_at_most(mix, weights):
    changes = np.vstack([np.eye(2), mix])  # two members at right angles, and the truth
    np.testing.assert_allclose(_best(changes @ changes.T), weights, atol=1e-4)


def test_the_shared_weight_lstm_follows_its_equations():
    cell, windows = SharedWeightLstm(3, 5, batch_first=True), torch.randn(2, 6, 3)
    hidden = state = torch.zeros(2, 5)
    for row in windows.unbind(1):
        net = row @ cell.weight_ih_l0.T + hidden @ cell.weight_hh_l0.T + cell.bias_ih_l0 + cell.bias_hh_l0
        state = net.sigmoid() * state + (1 - net.sigmoid()) * net.tanh()
        hidden = net.sigmoid() * state.tanh()
    torch.testing.assert_close(cell(windows)[0][:, -1], hidden)
    assert 4 * sum(map(torch.numel, cell.parameters())) == sum(map(torch.numel, torch.nn.LSTM(3, 5).parameters()))
