import pandas as pd
import pytest

from plantwatch.values.errors import UserError
from plantwatch_export.history import read_history
from plantwatch_export.playing.player import Player
from tests.support.timeline import Sum, Timeline


def player(times, period):
    return Player(Timeline(Sum(period=period)).plan, read_history(pd.DataFrame({"time": times, "a": 1.0})))


@pytest.mark.parametrize("period", [1, 60])
def test_a_mistyped_year_is_refused_and_named(period):
    times = pd.to_datetime([*(f"2026-03-02T07:0{minute}Z" for minute in range(3)), "2036-03-02T07:03Z"])
    with pytest.raises(UserError, match="nothing lies between 2026-03-02T07:02:00Z and 2036-03-02T07:03:00Z"):
        player(times, period)


def test_a_period_far_shorter_than_the_samples_is_refused():
    times = pd.date_range("2026-03-02", periods=2880, freq="min", tz="UTC")
    with pytest.raises(UserError, match="ticks of 1ms, for only 2,880 samples of a signal; use a longer period"):
        player(times, 0.001)
    assert player(times, 1).end == times[-1].value
