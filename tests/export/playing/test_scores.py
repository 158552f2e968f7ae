"""Ticks are written as letters: n is normal, a and b are faults, u is unknown, x was never taught, and - is bad."""

import numpy as np
import pytest

from plantwatch.values.times import SECOND
from plantwatch_export.playing.scores import Labelled, score_numbers

NAMES = "n", "a", "b", "unknown", "x"


def score(truth, label, run=None):
    truth, label = (np.array(["nabux".find(each) for each in text]) for text in (truth, label))
    run = np.array([*run]).astype(int) if run else np.zeros(len(truth), int)
    time = np.arange(len(truth)) * SECOND
    keys = {"names": NAMES, "normal": ["n"], "untaught": ["x"], "period": SECOND}
    return Labelled(run=run, time=time, truth=truth, label=label, **keys).score()


def test_found_missed_and_delay():
    found = score("nnaaaannbbnnaa", "nnnbaannaann--")
    assert (found.events, found.found, found.missed, found.median_delay) == (3, 1, 2, 2)
    assert [(each.label, each.right, each.taken_for) for each in found.labels[1:]] == [("a", 0.5, "n"), ("b", 0, "a")]


def test_one_long_false_alarm_shows_in_the_share():
    found = score("nnnnnnnnnn", "nnaabb-aua")
    assert (found.false_alarms, found.false_share) == (1, pytest.approx(7 / 9))
    assert found.false_alarms_per_day == pytest.approx(86_400 / 9)


def test_an_alarm_that_outlasts_its_event_is_not_a_new_one_but_each_run_stands_alone():
    assert score("aannnn", "aaaaaa").false_alarms == 0
    assert score("aannnn", "aaaaaa", run="000111").false_alarms == 1


def test_any_alarm_finds_an_event_that_was_never_taught():
    found = score("nxxnxx", "nnunnn")
    assert (found.found, found.missed, found.median_delay) == (1, 1, 1)


def test_numbers_are_scored_where_there_is_a_result():
    truth, value = np.array([1.0, 3, 100]), np.array([2.0, 2, np.nan])
    found = score_numbers(truth, value, (value - 1, value + 0.5))
    assert (found.samples, found.answered, found.rmse, found.bias, found.spread, found.coverage) == (3, 2, 1, 0, 1, 0.5)
