"""A made-up plant, hourly: y = 10 + 2a - b², plus a drift that no signal shows. The lab samples it every six hours."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

from plantwatch.values.errors import UserError
from plantwatch.values.times import HOUR
from plantwatch_export import replay_frame
from plantwatch_export.learners.soft_sensor.blend import weigh
from plantwatch_export.learners.soft_sensor.calibration import half_width
from plantwatch_export.learners.soft_sensor.samples import find_slips
from plantwatch_export.training.pipeline import train

RECIPE = {"task": "soft_sensor", "target": "y", "period": "1h", "window": 2, "inputs": ["a", "b"], "network": "kernel"}


def plant(seed, drift=1.0, hours=3000):
    random = np.random.default_rng(seed)
    a, b, upset = random.normal(size=(3, hours))
    time = pd.date_range("2026-01-01", periods=hours, freq="h", tz="UTC")
    truth = 10 + 2 * a - b**2 + drift * np.sin(np.arange(hours) / 90 + seed) + random.normal(0, 0.1, hours)
    lab = pd.DataFrame({"sample_time": time + pd.Timedelta("20min"), "reported_time": time + pd.Timedelta("4h")})
    return pd.DataFrame({"time": time, "a": a, "b": b.clip(-2, 2), "upset": upset}), lab.assign(y=truth)[::6], truth


def fit(history, lab=None, **keys):
    if lab is None:
        return train(RECIPE | keys, history=history, jobs=1)
    return train(RECIPE | keys | {"lab": "lab.csv"}, history=history, lab=lab, jobs=1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    history, lab, _ = plant(0)
    lab.loc[600, "y"] *= 10
    path = tmp_path_factory.mktemp("soft") / "y.onnx"
    (
        result := fit(
            history,
            lab,
            network="auto",
            epochs=3,
            select={"rank": ["spearman", "grey"]},
            screen={"upset": {"below": 2}},
        )
    ).save(path)
    return result, path


def test_the_contest_the_screening_and_the_report(trained):
    result, path = trained
    assert {"lstm", "ridge", "boosted_trees", "last_lab"} <= {entry.network for entry in result.contest.entries}
    assert result.verdict.sound
    assert result.selection.ranked == ("a", "b")
    assert result.verdict.measures["last_lab"]["as published"] > 2  # the inputs are noise, so old results say little
    assert result.judgement.scores["rmse"] < 0.4 * result.judgement.scores["last_lab_value"]["rmse"]
    upset, fitted = result.contest.data.column("upset"), result.contest.train.ticks
    assert max(upset[fitted].max(), upset[fitted - 1].max()) < 2 < upset[result.contest.test.ticks].max()
    assert 600 not in fitted
    assert "typing slips are left out (1)" in path.with_suffix(".html").read_text()
    assert result.bundle.manifest.details["correction"]["max_age"] == 22 * HOUR


def test_only_steady_samples_are_fitted_to_and_the_largest_error_is_told():
    history, _, _ = plant(0, hours=600)
    history["y"] = 5 + history.a.clip(-3, 3)
    history.loc[590, "y"] += 2
    result = fit(history, network="ridge", steady={"upset": 1})
    swing, contest = history.upset.diff().abs().to_numpy(), result.contest
    assert 0.95 < swing[contest.train.ticks].max() <= 1 < swing[contest.test.ticks].max()
    assert any(each.startswith("steady: ") for each in contest.data.notices)
    assert result.judgement.scores["largest_error"] == pytest.approx(2, abs=0.1)
    assert result.judgement.scores["largest_relative_error"] == pytest.approx(2 / history.y[590], rel=0.05)
    assert "largest error" in result.judgement.figures


def test_replay_follows_a_new_drift_and_its_intervals_cover(trained):
    history, lab, truth = plant(1, drift=2)
    got = replay_frame(trained[1], history, lab=lab).results.assign(truth=truth).dropna(subset="y")
    assert np.median(abs(got.y - got.truth)) < 0.3 * np.median(abs(got.y_raw - got.truth))
    assert 0.85 < got.truth.between(got.y_low, got.y_high).mean() < 0.95


def test_replay_uses_a_result_only_from_its_reported_time(trained):
    history, lab, _ = plant(1, hours=200)
    first = replay_frame(trained[1], history, lab=lab).results
    lab.loc[96, "y"] += 0.3  # sampled in hour 96, reported at hour 100
    second = replay_frame(trained[1], history, lab=lab).results
    assert np.flatnonzero(abs(first.y - second.y) > 0)[0] == 100


def test_the_test_part_has_no_say_in_the_gain_or_the_intervals():
    history, lab, _ = plant(0, hours=1200)
    first = fit(history, lab, network="ridge")
    lab.loc[1020:, "y"] += np.resize([1, -1], 30)
    second = fit(history, lab, network="ridge")
    assert first.judgement.details == second.judgement.details
    assert first.judgement.scores != second.judgement.scores


def test_a_column_of_the_history_is_a_lab_only_with_a_stated_delay():
    history, _, truth = plant(0, drift=0, hours=900)
    history["y"] = np.where(history.index % 3 == 0, truth, np.nan)
    plain = fit(history)
    assert "correction" not in plain.bundle.manifest.details
    assert plain.judgement.scores["mae"] < 0.25 * plain.verdict.measures["ridge"]["RMSE"]
    assert fit(history, lab_delay="1d", network="ridge").bundle.manifest.details["correction"]["max_age"] == 33 * HOUR


def test_drift_ridge_finds_a_curved_response_under_a_drift():
    history, lab, _ = plant(0, drift=0, hours=1500)
    lab["y"] = np.exp(0.2 * history.a) + 2 * np.sin(history.index / 400)
    bundle = fit(history, lab, network="drift_ridge", refit=False).bundle
    at = bundle.run(np.array([[[a, 0.3]] * 2 for a in (-2, 0, 2)]))["output"].ravel()
    assert np.diff(at) == pytest.approx(np.diff(np.exp([-0.4, 0, 0.4])), abs=0.02)


def column(seed, hours=900):
    """Six inputs wander, and so does what they leave unexplained. The answer is linear, which ridge should suit."""
    random = np.random.default_rng(seed)
    inputs = lfilter([0.2], [1, -0.98], random.normal(size=(hours, 6)), axis=0) + random.normal(0, 0.3, (hours, 6))
    unexplained = random.normal(0, 0.02, hours).cumsum() + random.normal(0, 0.3, hours)
    time = pd.date_range("2026-01-01", periods=hours, freq="h", tz="UTC")
    return pd.DataFrame(inputs, columns=list("abcdef")).assign(time=time, y=inputs[:, :3].sum(1) + unexplained)


@pytest.mark.parametrize("seed", range(3))
def test_on_drifting_data_auto_is_a_blend_that_is_not_much_worse_than_ridge(seed):
    result = fit(column(seed), inputs=list("abcdef"), network="auto", epochs=3, refit=False)
    measures = result.verdict.measures
    assert "ridge" in [entry.network for entry in result.contest.winner.made_of]
    assert measures["blend"]["RMSE"] < 1.1 * measures["ridge"]["RMSE"]
    assert result.bundle.manifest.details["disagreement"] > 0


def test_a_blend_weighs_near_rivals_alike_and_drops_distant_ones():
    assert weigh([1, 1, 2**0.25, 3]) == pytest.approx([0.4, 0.4, 0.2])
    assert weigh([0, 1]) == weigh([1, 3]) == [1]


def test_a_set_point_that_hardly_moved_in_training_cannot_blow_up_the_estimate():
    history = column(0, 200).assign(b=lambda rows: 60 + rows.f / 100)
    bundle = fit(history, network="ridge").bundle
    usual, moved = bundle.run(np.array([[[0, 60]] * 2, [[0, 56]] * 2]))["output"].ravel()
    assert abs(moved - usual) < np.ptp(history.y)


@pytest.mark.parametrize("samples", [3, 8, 30, 1000])
def test_an_interval_holds_however_few_errors_it_rests_on(samples):
    errors = np.random.default_rng(0).normal(size=(200, samples))
    held = 2 * norm.cdf([half_width(each, 0.9) for each in errors]) - 1
    assert 0.9 < held.mean() < 0.97
    assert np.mean(held < 0.8) < 0.1


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda lab: lab.drop(columns="reported_time"), {}, "lab_delay"),
        (lambda lab: lab.assign(sample_time=lab.sample_time - pd.Timedelta(days=900)), {}, "falls within the history"),
        (lambda lab: lab, {"screen": {"upset": {"above": 50}}}, "no sample is left"),
        (lambda lab: lab, {"steady": {"upset": 0}}, "steady: no sample is left"),
        (lambda lab: lab, {"steady": {"upset": 1}, "window": 1}, "shows no movement"),
        (lambda lab: None, {}, 'the history has no "y"'),
    ],
)
def test_mistakes_are_named(change, keys, message):
    history, lab, _ = plant(0, hours=300)
    with pytest.raises(UserError, match=message):
        fit(history, change(lab), **keys)


def test_a_lone_wild_value_is_a_slip_but_a_lasting_excursion_is_not():
    values = 1.2 + 0.1 * np.sin(np.arange(60.0))
    values[10], values[30:33] = 12.0, [6.0, 6.5, 5.5]
    assert np.flatnonzero(find_slips(values, np.ones(60, bool))).tolist() == [10]
