"""What is plotted, and with what. It goes by a task's fields, never by its name."""

import numpy as np
import pytest

from plantwatch.engine.fields import Field
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.engine.trends import Column, Trend
from plantwatch.monitors.stages.curves import TIMES
from plantwatch.web.cards import most_telling
from plantwatch.web.charts import chart
from tests.support.timeline import Sum


@pytest.mark.parametrize(
    ("times", "alerted", "shown"),
    [
        ({}, None, "a"),
        ({"a_time_to_limit": 30, "b_time_to_limit": 20, "a_time_to_limit_low": 5}, None, "b"),
        ({"b_time_to_limit_low": 5}, None, "b"),
        ({"b_time_to_limit": 5}, "a_time_to_limit", "a"),
    ],
)
def test_a_card_plots_what_its_alert_is_about_or_else_the_nearest_limit(times, alerted, shown):
    task, ends = Sum(), [name + end for name in "ab" for end in TIMES]
    task.fields = [Field("a", steps=3), Field("b", steps=3), *(Field(name, optional=True) for name in ends)]
    values = {name: np.full((1, 1), times.get(name, np.nan)) for name in ends}
    results = Results(Batch.of(task, ["x"]), np.zeros(1, int), np.zeros((1, 1), np.int32), np.ones((1, 1)), values)
    assert most_telling(results, alerted).field.name == shown


def test_a_signal_is_drawn_with_what_is_expected_of_it_or_forecast_for_it():
    outputs = [Column("output", name) for name in ("a", "a_expected", "deviation", "b", "b_low", "b_high")]
    columns = [Column("quality", "quality"), *(Column("input", name) for name in "abc"), *outputs]
    numbers, times = np.arange(len(columns), dtype=np.float32)[None], np.zeros(1, int)
    panels = chart("m", Trend(columns, times, times, numbers, numbers), 1, {})["panels"]
    assert {each["name"]: {name: line["low"][0] for name, line in each["lines"].items()} for each in panels} == {
        "quality": {"value": 0},
        "deviation": {"value": 6},
        "b": {"value": 7, "low": 8, "high": 9, "measured": 2},
        "a": {"value": 1, "expected": 5},
        "c": {"value": 3},
    }
