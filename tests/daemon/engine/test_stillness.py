"""Feeds that slow down, and transmitters that stick."""

import numpy as np
import pytest

from plantwatch.engine.fields import Input
from plantwatch.engine.intake import slow_interval
from plantwatch.engine.log import Samples
from plantwatch.engine.stillness import with_longest_still
from plantwatch.values.times import MINUTE, SECOND
from tests.support.timeline import Sum, Timeline, ns

RANDOM = np.random.default_rng(0)
LEVEL = Input("a", low=40, high=60, mean=50, longest_still=2 * MINUTE)  # stuck from its 17th minute
CURRENT = Input("b", low=0, high=60, mean=40, longest_still=MINUTE)


def moving(count):
    return 50 + RANDOM.normal(size=count)


def play(line, rows, start=0, step=1):
    """A row of samples each minute, fed `step` minutes at a time. Gives the reason of each result so far."""
    rows = np.reshape(rows, (len(rows), -1))
    for first in range(0, len(rows), step):
        some = rows[first : first + step]
        times = np.repeat([ns(60 * (start + first + number)) for number in range(len(some))], rows.shape[1])
        line.engine.feed(Samples.of(np.tile(np.arange(rows.shape[1]), len(some)), times, times, some.ravel(), 0))
        line.until(60 * (start + first + len(some) - 1) + 1)
    return [each.reason for each in line.results]


def flagged(reasons):
    return [minute for minute, reason in enumerate(reasons) if reason == "stuck"]


def test_a_stuck_transmitter_is_named_until_it_has_left_the_window():
    line = Timeline(Sum([LEVEL, CURRENT], window=3, period=60))
    rows = np.column_stack([np.r_[moving(10), np.full(30, 51.0), moving(10)], moving(50)])
    assert flagged(play(line, rows)) == list(range(26, 42))
    assert (line.results[30].quality, line.results[30].signal) == ("uncertain", "a")


def test_a_value_that_is_sent_only_when_it_changes_can_stick_too():
    line = Timeline(Sum([LEVEL], period=60), {"a": {"source": "change"}})
    line.send(0, 51.0)
    line.until(20 * 60)
    assert flagged(each.reason for each in line.results) == [16, 17, 18, 19]


def test_a_repair_does_not_hide_the_next_fault_but_longer_usual_spells_are_learnt():
    stuck = np.r_[moving(5), np.full(100, 51.0)]
    assert len(flagged(play(Timeline(Sum([LEVEL], period=60)), np.r_[stuck, stuck]))) == 2 * 84
    deadband = np.repeat(moving(4), [3, 12, 60, 200])
    assert not flagged(play(Timeline(Sum([LEVEL], period=60)), deadband))


@pytest.mark.parametrize(
    ("level", "current", "signals", "monitor"),
    [
        (45, 0.3, {}, {}),
        (45, 20, {}, {"run_when": {"signal": "b", "above": 30}}),
        (60, None, {}, {}),
        (500, None, {}, {}),
        (45, None, {"a": {"frozen_after": "never"}}, {}),
    ],
    ids=["stopped", "run_when", "at its end stop", "out of range", "switched off"],
)
def test_stillness_that_is_no_fault(level, current, signals, monitor):
    line = Timeline(Sum([LEVEL, CURRENT], period=60), signals, monitors={"m": monitor})
    rest = np.column_stack([np.full(100, level), moving(100) if current is None else np.full(100, current)])
    assert not flagged(play(line, np.vstack([moving((5, 2)), rest, moving((5, 2))]), step=10))


def test_an_input_without_training_data_is_learnt_live_and_a_setpoint_is_left_alone():
    rows = np.column_stack([np.r_[moving(120), np.full(30, 51.0)], np.repeat([1, 2, 3], [2, 2, 146])])
    line = Timeline(Sum(["a", "b"], period=60))
    assert flagged(play(line, rows)) == list(range(128, 150))
    assert {each.signal for each in line.results} == {None, "a"}


@pytest.mark.parametrize(
    ("before", "stuck"),
    [
        (moving(200), True),
        (np.linspace(42, 51, 200).round(2), False),
        (51 + 5 * np.cos(2 * np.arange(1500)) * np.exp(-np.arange(1500) / 80), False),
    ],
    ids=["noise", "a ramp", "a swing that dies away"],
)
@pytest.mark.parametrize("step", [1, 100])
def test_a_bundle_without_spells_calls_only_a_restless_signal_stuck(before, stuck, step):
    line = Timeline(Sum([Input("a", low=40, high=60, mean=50)], period=60))
    assert bool(flagged(play(line, np.r_[before, np.full(300, 51.0)], step=step))) == stuck


def test_a_zero_that_training_never_saw_is_a_stop_only_if_another_input_agrees():
    inputs = [Input(name, low=8, high=90, mean=50, longest_still=MINUTE) for name in "ab"]
    assert flagged(play(Timeline(Sum(inputs, period=60)), np.column_stack([np.zeros(20), moving(20)])))
    assert not flagged(play(Timeline(Sum(inputs, period=60)), np.zeros((20, 2))))


def test_a_stop_is_known_without_training_data_too():
    rows = np.vstack([moving((120, 2)), np.tile([21.5, -0.08], (100, 1))])
    assert not flagged(play(Timeline(Sum(["a", "b"], period=60)), rows, step=10))


@pytest.mark.parametrize(("seed", "ranges"), [(0, {}), (1, {}), (2, {"low": 40, "high": 60})])
def test_it_does_not_matter_where_blocks_are_cut_or_when_the_engine_is_replaced(seed, ranges):
    random, task = np.random.default_rng(seed), Sum([LEVEL, Input("b", **ranges)], window=2, period=60)
    spells = random.choice([1, 2, 5, 30, 400], (2, 400), p=[0.9, 0.04, 0.03, 0.02, 0.01])
    rows = np.column_stack([np.repeat(random.normal(50, 1, 400), each)[:700] for each in spells])
    rows[:40, 0] = 51
    rows[random.random(rows.shape) < 0.02] = np.nan
    whole = play(Timeline(task), rows, step=700)
    assert flagged(whole)
    first = Timeline(task)
    assert play(first, rows[:333]) + play(Timeline(task, after=first), rows[333:], start=333, step=7) == whole


def test_training_records_the_longest_spell_of_a_running_machine():
    level = np.r_[moving(150), np.full(4, 50.0), np.full(300, 41.0)]
    current = np.r_[moving(154), np.zeros(300)]
    rows = np.column_stack([level, current, np.repeat([1, 2], 227)])
    found = with_longest_still([LEVEL, CURRENT, Input("setpoint")], MINUTE, rows, np.ones(454, bool))
    assert [each.longest_still for each in found] == [4 * MINUTE, MINUTE, None]


@pytest.mark.parametrize(
    ("trained", "signal", "good_minutes"),
    [
        (Input("a"), {}, 5),
        (Input("a", interval=10 * SECOND), {}, 5),
        (Input("a", interval=10 * SECOND, slow_interval=4 * MINUTE), {}, 20),
        (Input("a"), {"max_age": "30min"}, 30),
    ],
)
def test_a_feed_that_slows_down_holds_no_longer_than_its_model_allows(trained, signal, good_minutes):
    line = Timeline(Sum([trained], period=60), {"a": signal})
    for second in [*range(0, 60, 10), *range(60, 7300, 1200)]:
        line.send(second, second)
    line.until(7260 + 3600)
    assert sum(each.quality == "good" for each in line.results if each.time > line.results[121].time) == good_minutes


def test_the_slow_interval_is_that_of_a_slow_stretch_and_not_of_an_outage():
    steady = np.arange(5000) * 10
    assert slow_interval(np.r_[steady, steady + 10**7]) == 10
    assert slow_interval(np.r_[steady, 50_000 + np.arange(30) * 600]) == 600
