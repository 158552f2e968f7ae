"""The model here gives its one input back, so a lab value less that input is the error."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plantwatch.engine.fields import Input
from plantwatch.engine.log import LabResult
from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Block
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.monitors.stages.bias import PAIRS, Correction
from plantwatch.monitors.stages.estimates import DISAGREEMENT, Disagreement, Interval
from plantwatch.monitors.tasks.soft_sensor import Details, SoftSensor
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, HOUR
from tests.support.models import linear_graph
from tests.support.stages import Stages

START = 20_000 * DAY
CORRECTION = Correction(
    gain=0.5, memory=DAY, reach=None, gate=2.0, limit=6.0, spread=0.3, interval=1, max_age=10 * HOUR, keep=2 * DAY
)


def sensor(parameters=None, details=None, **changes):
    correction = msgspec.structs.replace(CORRECTION, **changes)
    details = Details(spread=1.0, correction=correction) if details is None else details
    inputs = (Input("x", mean=0.0, std=1.0),)
    manifest = Manifest(
        task="soft_sensor", inputs=inputs, period=HOUR, window=1, outputs=("c",), details=msgspec.to_builtins(details)
    )
    return SoftSensor(Bundle(linear_graph([[[1.0]]]), manifest), Monitor(model="m.onnx", parameters=parameters or {}))


def play(x, labs=(), task=None, cuts=(), hours=None):
    """`x` is `[hours]` or `[hours, assets]`; a lab result is (hour sampled, hour reported, value[, asset])."""
    task, x = task or sensor(), np.reshape(x, (len(x), -1)).astype(np.float32)
    times = START + HOUR * np.asarray(range(len(x)) if hours is None else hours)
    assets = [f"u{n}" for n in range(x.shape[1])]
    waiting = [
        (asset[0] if asset else 0, LabResult("u", "c", START + int(sampled * HOUR), START + int(came * HOUR), value))
        for sampled, came, value, *asset in sorted(labs, key=lambda lab: lab[1])
    ]
    stages, parts = Stages(task, assets), []
    for ticks in np.split(np.arange(len(x)), cuts):
        due = [each for each in waiting if each[1].reported_time <= times[ticks[-1]]]
        waiting = waiting[len(due) :]
        parts.append(stages.run(times[ticks], x[ticks, :, None, None], labs=due))
    return {name: np.concatenate([part[name] for part in parts]).squeeze() for name in parts[0]}


def test_a_result_pairs_with_the_estimate_at_its_sample_time_and_counts_once_reported():
    # hour   0   1   2   3   4   5
    # raw    10  11  12  13  14  15
    # lab        12 at 1:30 ---> reported at 3:30
    got = play([10, 11, 12, 13, 14, 15], [(1.5, 3.5, 12.0)])
    assert got["c_bias"] == pytest.approx([0, 0, 0, 0, 0.5, 0.5])
    assert got["c"] == pytest.approx(got["c_raw"] + got["c_bias"])
    assert got["c_lab"][3:] == pytest.approx([np.nan, 12, 12], nan_ok=True)
    assert got["c_error"][-1] == 1.0


def test_a_result_never_corrects_the_estimate_that_it_is_scored_against():
    assert play([10] * 4, [(1, 1, 11.0)], cuts=[1, 2, 3])["c_bias"] == pytest.approx([0, 0, 0.5, 0.5])


def test_a_resend_does_nothing_a_correction_replaces_and_a_withdrawal_undoes():
    def bias(*more):
        return play([10] * 12, [(1, 2, 11.0), *more])["c_bias"][-1]

    assert bias((3, 4, 11.5), (3, 6, 11.5), (1, 7, 11.0)) == bias((3, 4, 11.5)) != bias()
    assert bias((3, 4, 11.5), (3, 6, 10.2)) == bias((3, 4, 10.2)) < bias()
    assert bias((3, 4, 11.5), (3, 6, None)) == bias() == pytest.approx(0.5)
    assert bias((1, 5, None)) == 0


def test_the_order_of_arrival_does_not_matter():
    one, other = [(1, 2, 11.0), (3, 4, 9.5)], [(1, 8, 11.0), (3, 4, 9.5)]
    assert play([10] * 10, one)["c_bias"][-1] == play([10] * 10, other)["c_bias"][-1]


def test_a_withdrawal_brings_back_the_pair_that_it_had_pushed_out():
    labs = [(hour, hour + 1, 11 + np.sin(hour)) for hour in range(PAIRS + 5)]
    undone = [*labs, (75, 76, 10.0), (75, 78, None)]
    assert play([10] * 80, undone)["c_bias"][-1] == play([10] * 80, labs)["c_bias"][-1]


def test_a_slip_is_held_and_then_forgotten():
    usual = [(0, 1, 1.3), (4, 5, 1.3)]
    got = play([1.2] * 8, [*usual, (2, 3, 12.0)])
    assert got["c_held"][2:6] == pytest.approx([np.nan, 12, 12, np.nan], nan_ok=True)
    for name in "c_bias", "c_error", "c_high":
        assert got[name] == pytest.approx(play([1.2] * 8, usual)[name], nan_ok=True)


def test_a_step_is_held_until_the_next_result_confirms_it_and_then_followed():
    got = play([10] * 30, [(0, 1, 10.0), *((hour, hour + 1, 15.0) for hour in range(2, 28, 2))], sensor(gain=0.9))
    assert got["c_bias"][:5] == pytest.approx([0] * 5)
    assert got["c_bias"][5] > 3
    assert np.isnan(got["c_held"][5:]).all()
    assert got["c"][-1] == pytest.approx(15, abs=0.25)


@pytest.mark.parametrize(("parameters", "limit"), [({}, 6), ({"bias_limit": 1.5}, 1.5)])
def test_the_bias_is_bounded(parameters, limit):
    bias = play([10] * 40, [(hour, hour + 1, 1e6) for hour in range(38)], sensor(parameters, gain=0.99))["c_bias"]
    assert 0.95 * limit < bias.max() <= limit


def test_an_error_counts_most_where_the_plant_runs_as_it_did():
    got = play([0, 5, 0, 0, 5], [(0, 2, 1.0), (1, 2, 4.0)], sensor(reach=1.0, gain=0.9))
    assert got["c_bias"][3] > 0.7
    assert got["c_bias"][4] < -0.7


def test_overdue_goes_by_the_sample_time_keeps_the_bias_and_widens_the_interval():
    got = play([10] * 14, [(1, 4, 10.4)])
    assert got["reason"].tolist() == [Reason.LAB_OVERDUE] * 4 + [0] * 8 + [Reason.LAB_OVERDUE] * 2
    assert got["c_bias"][-1] == got["c_bias"][5] > 0
    assert (got["c_high"] - got["c"])[[0, 5, -1]] == pytest.approx([1, 0.3, 1], abs=0.01)
    assert play([10] * 14, [(1, 4, 10.4)], sensor({"lab_max_age": "2d"}))["reason"][-1] == 0


def test_the_interval_follows_the_errors_that_the_lab_finds():
    random = np.random.default_rng(0)
    truth = 10 + random.normal(0, 0.6, 600)
    got = play([10] * 600, [(hour, hour + 1, truth[hour]) for hour in range(600)], sensor(gain=0.1, gate=3.0))
    assert 0.82 < np.mean((got["c_low"] <= truth) & (truth <= got["c_high"])) < 0.93


@pytest.mark.parametrize(
    ("x", "hours", "cuts", "sampled"),
    [
        ([10, np.nan, 10, 10], None, (), 1),  # the inputs were bad
        ([10] * 4, None, (), -5),  # before this model ran
        ([10] * 60, None, (), 1),  # longer ago than estimates are kept
        ([10] * 53, [*range(50), 56, 57, 58], [50], 52),  # the daemon was down; the slot holds an older lap's estimate
    ],
)
def test_a_result_without_an_estimate_is_shown_but_moves_nothing(x, hours, cuts, sampled):
    got = play(x, [(sampled, hours[-1] if hours else len(x) - 1, 11.0)], cuts=cuts, hours=hours)
    assert (got["c_bias"][-1], got["c_lab"][-1]) == (0, 11)


def test_a_correction_finds_its_pair_after_the_estimates_have_gone():
    assert play([10] * 90, [(1, 2, 11.0), (1, 80, 9.0)])["c_bias"][-1] == pytest.approx(-0.5)


RESULT = st.tuples(st.integers(0, 140), st.integers(0, 130), st.none() | st.floats(-5, 5), st.integers(0, 1))


@settings(max_examples=30)
@given(st.lists(RESULT, max_size=25), st.sets(st.integers(1, 79), max_size=12))
def test_results_do_not_depend_on_blocks_or_on_other_assets(results, cuts):
    x, task = np.random.default_rng(0).normal(size=(80, 2)), sensor(reach=1.0)
    labs = [(sampled / 2, (sampled + delay) / 2, value, asset) for sampled, delay, value, asset in results]
    whole, cut = play(x, labs, task), play(x, labs, task, sorted(cuts))
    alone = play(x[:, 0], [lab for lab in labs if lab[3] == 0], task, range(1, 80))
    for name, values in whole.items():
        np.testing.assert_allclose(cut[name], values, atol=1e-6)
        np.testing.assert_allclose(alone[name], values[:, 0], atol=1e-6)


def test_a_model_without_a_lab_is_never_overdue_and_stays_in_its_range():
    task = sensor(details=Details(spread=1.0, range=(0, 30)))
    got = play([0.5, -3], task=task)
    assert [each.name for each in task.fields] == ["c", "c_low", "c_high"]
    assert [got[name].tolist() for name in ("c", "c_low", "c_high", "reason")] == [[0.5, 0], [0, 0], [1.5, 0], [0, 0]]


def test_the_interval_of_a_positive_target_passes_zero_only_with_the_estimate():
    got = play([0.5, 2, -3], task=sensor(details=Details(spread=1.0, positive=True)))
    assert got["c_low"].tolist() == [0, 1, -4]


def test_the_interval_widens_where_the_members_of_a_blend_disagree():
    stages = [Disagreement(np.array([2, np.nan])), Interval("c", np.ones(2), np.tile([-9, 9], (2, 1)), np.zeros(2))]
    apart = np.array([[0, 0], [2, 0], [2 * 7**0.5, 0], [1000, 0]])[..., None]
    given = {"values": {"c": np.zeros((4, 2))}, "notes": {DISAGREEMENT: apart}}
    block = Block(np.arange(4), np.zeros((4, 2, 1, 1)), np.ones((4, 2), bool), **given)
    np.testing.assert_allclose(Pipeline(stages, "m", "ab").play(block).values["c_high"].T, [[1, 1, 2, 3], [1] * 4])


def test_a_wrapped_model_gives_its_output_alone_and_refuses_lab_settings():
    assert play([1.5, 2], task=sensor(details={})).keys() == {"c", "reason", "blame"}
    with pytest.raises(UserError, match="takes no lab results"):
        sensor({"lab_max_age": "1d"}, details={})
