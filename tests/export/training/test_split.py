import numpy as np
import pandas as pd
import pytest

from plantwatch.values.errors import UserError
from plantwatch_export.fitting.split import any_within
from plantwatch_export.training.pipeline import train
from tests.export.training.plain import plant, recipe


def contest(history=None, **keys):
    return train(recipe(**keys), history=plant() if history is None else history).contest


def spans(found):
    return [(each.ticks[0], each.ticks[-1]) for each in (found.train, found.validation, found.test)]


def rows_touched(examples):
    return set((examples.ticks[:, None] + np.arange(1 - examples.window, examples.targets.horizon + 1)).ravel())


def runs_of(classes):
    return pd.concat(plant(20, run).assign(run=f"r{run}", y=each) for run, each in enumerate(classes))


def test_any_within_agrees_with_a_loop():
    random = np.random.default_rng(0)
    for _ in range(200):
        mask, (first, last) = random.random(12) < 0.2, sorted(random.integers(-14, 14, 2))
        expected = [any(not 0 <= t + k < 12 or mask[t + k] for k in range(first, last + 1)) for t in range(12)]
        assert any_within(mask, first, last).tolist() == expected


@pytest.mark.parametrize("horizon", [0, 6])
def test_parts_follow_one_another_and_share_no_row(horizon):
    found = contest(horizon=horizon)
    fit, validation, test = map(rows_touched, (found.train, found.validation, found.test))
    assert min(fit) == 0 and max(fit) < min(validation) and max(validation) < min(test) and max(test) == 599
    assert (max(fit), max(validation)) == (361, 480)


def test_without_a_gap_inputs_reach_back_but_targets_stay_in_their_part():
    # rows   0 ... 299 train | 300 ... 419 validation | 420 ... 539 test | left out; local time is UTC + 1 h
    split = {"validation_from": "2026-01-01T06:00", "test_from": "2026-01-01T07:00Z", "gap": "0s"}
    found = contest(horizon=6, timezone="Europe/Berlin", split=split, leave_out=[{"from": "2026-01-01 10:00"}])
    assert spans(found) == [(3, 293), (299, 413), (419, 533)]
    assert found.test[:1].y()[0] == pytest.approx(plant().y[420:426].to_numpy())


def test_no_window_or_target_touches_a_period_that_is_left_out():
    found = contest(horizon=2, leave_out=[{"from": "2026-01-01T01:00", "until": "2026-01-01T02:00"}])
    assert set(range(200)) - rows_touched(found.train) == set(range(60, 120))


def test_a_bare_date_is_left_out_whole():
    assert contest(plant(2000), leave_out=[{"until": "2026-01-01"}]).train.ticks[0] == 1440 + 3


def test_windows_that_would_be_bad_live_are_skipped():
    frame = plant()
    frame.loc[100:119, "a"] = -999
    frame.loc[200:219, "c"] = 50
    found = contest(frame, signals={"a": {"sentinels": [-999]}}, run_when={"signal": "c", "below": 10})
    assert set(range(3, 150)) - set(found.train.ticks) == set(range(100, 122))  # one missing row may be held
    assert not set(range(200, 220)) & set(found.train.ticks)
    assert found.manifest.inputs[0].low > 400


def test_runs_stay_whole_and_every_part_gets_every_class():
    classes = [0] * 10 + [1] * 5 + [2] * 3
    found = contest(runs_of(classes), task="plain_classes", run_column="run", network="constant")
    parts = [set(found.data.run[each.ticks]) for each in (found.train, found.validation, found.test)]
    assert [sorted(classes[run] for run in part) for part in parts[1:]] == [[0, 0, 1, 2]] * 2
    assert sum(map(len, parts)) == len(set.union(*parts)) == 18
    assert len(found.train) == 10 * 17


def test_named_runs_and_no_forecast_across_runs():
    history = pd.concat(plant(30, run).assign(run=run) for run in range(5))
    found = contest(history, run_column="run", horizon=5, split={"test_runs": [0], "validation_runs": ["3"]})
    assert spans(found)[1:] == [(93, 114), (3, 24)]
    assert set(found.train.ticks % 30) == set(range(3, 25))
    with pytest.raises(UserError, match='there is no run "9"'):
        contest(history, run_column="run", split={"test_runs": [9]})


def test_like_machines_are_cut_at_the_same_moments():
    found = contest({"one": plant(), "two": plant(seed=1)})
    assert set(found.data.run[found.test.ticks]) == {0, 1}
    assert found.data.time[found.train.ticks].max() < found.data.time[found.validation.ticks].min()


def test_folds_look_forward_and_leave_the_test_part_alone():
    found = contest(split={"folds": 3})
    assert len(found.folds) == len(found.winner.folds) == 3
    for fit, held in found.folds:
        assert max(rows_touched(fit)) < min(rows_touched(held)) < max(rows_touched(held)) < found.test.ticks[0] - 3
    pairs = zip(found.winner.folds, found.folds, strict=True)
    errors = [((model.predict(held) - held.y()) ** 2).mean() / fit.y().var() for model, (fit, held) in pairs]
    assert found.winner.score == pytest.approx(np.mean(errors), rel=1e-3)


def test_without_a_test_part_the_report_says_what_its_figures_are_worth():
    trained = train(recipe(split={"test": 0}), history=plant())
    assert trained.contest.test.ticks[-1] == trained.contest.validation.ticks[-1] == 599
    assert "keeps no test part" in trained.report()


def test_a_lab_input_counts_only_from_its_reported_time():
    sampled = plant().time[[0, 100, 200]]
    lab = pd.DataFrame({"sample_time": sampled, "ash": [11.0, 12.0, 13.0]})
    keys = recipe(signals={"ash": {"source": "lab", "max_age": "1d"}}, lab_delay="30min", inputs=["a", "ash"])
    found = train(keys, history=plant(), lab=lab).contest
    assert found.train.ticks[0] == 30 + 3
    assert found.train.rows[[129, 130, 229, 230], 1].tolist() == [11, 12, 12, 13]
    with pytest.raises(UserError, match="comes from the lab"):
        train(keys, history=plant())
