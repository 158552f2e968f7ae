import pytest

from plantwatch.engine.fields import Input
from plantwatch.engine.log import FIRST
from plantwatch.values.quality import Status
from plantwatch.values.times import format_time
from tests.support.timeline import EPOCH, Sum, Timeline, ns

YEAR, DAY = 365 * 86400, 86400
ON_CHANGE = {"a": {"source": "change"}}


def test_a_row_holds_the_last_value_until_max_age():
    line = Timeline(signals={"a": {"max_age": "2s"}}).play("10 . 12 . . .")
    assert line.shown() == "10 10 12 12 12 stale"
    assert line.results[-1].signal == "a"


def test_a_later_sample_is_not_used_though_it_came_before_the_close():
    line = Timeline()
    line.send(0, 1)
    line.send(0.2, 2)
    line.until(1.5)
    assert line.shown() == "1 2"


def test_a_sample_that_misses_its_tick_counts_from_the_next():
    line = Timeline()
    line.send(0, 1)
    line.send(1, 2, arrival=1.6)
    line.until(2.5)
    assert (line.shown(), line.troubles) == ("1 1 2", ["late"])


def test_an_input_that_keeps_missing_its_ticks_is_late_until_it_catches_up():
    line = Timeline()
    for second in range(10):
        line.send(second, second, arrival=second + (0.7 if 1 <= second <= 4 else 0.1))
    line.until(9.5)
    assert line.shown() == "0 0 1 2 3?late 5?late 6?late 7 8 9"


def test_late_wears_off_a_signal_that_has_stopped_changing():
    line = Timeline(signals=ON_CHANGE)
    for second in range(4):
        line.send(second, second, arrival=second + 0.7)
    line.until(60)
    assert line.shown().split()[4] == "3?late"
    assert line.shown().split()[-1] == "3"


def test_equal_source_times_with_different_delays_make_one_row():
    line = Timeline(Sum(["a", "b"]), {"b": {"source": "slow"}})
    log = [(t + 0.1, t, "a", t) for t in range(9)] + [(t + 4.3, t, "b", 10 * t) for t in range(9)]
    for arrival, time, signal, value in sorted(log):
        line.send(time, value, signal, arrival=arrival)
    line.until(14)
    assert line.shown().endswith("0 11 22 33 44 55 66 77 88")


@pytest.mark.parametrize("milliseconds", [100, 700, 1100])
def test_ticks_are_the_integer_multiples_of_the_period(milliseconds):
    line, period = Timeline(Sum(period=milliseconds / 1000), start=0.5), milliseconds * 1_000_000
    line.until(20.5)
    expected = range(-(-EPOCH // period) * period, ns(20) + 1, period)
    assert [each.time for each in line.results] == [format_time(time) for time in expected]


def test_one_sample_a_year_ahead_is_set_aside():
    line = Timeline()
    line.send(0, 1)
    line.send(YEAR, 99, arrival=0.6)
    assert (line.play("2 3", start=1).shown(), line.troubles) == ("1 2 3", ["ahead"])


def test_an_older_sample_never_replaces_a_newer_one():
    line = Timeline()
    line.send(0, 1)
    line.send(-1, 99, arrival=0.2)
    line.until(1.5)
    assert (line.shown(), line.troubles) == ("1 1", ["backdated"])


def test_a_source_clock_that_steps_back_turns_the_signal_bad():
    line = Timeline(signals={"a": {"max_age": "1h"}})
    for second in range(7):
        line.send(second - 600 * (second >= 2), second, arrival=second)
    line.until(6.5)
    assert line.shown() == "0 1 1 1 clock_skew clock_skew clock_skew"


@pytest.mark.parametrize("step", [-600, 600])
def test_one_refused_change_is_enough_for_a_signal_sent_on_change(step):
    line = Timeline(signals=ON_CHANGE)
    line.send(0, 1, status=FIRST)
    line.send(2 + step, 2, arrival=2)
    line.send(4, 3)
    line.until(4.5)
    assert line.shown() == "1 1 clock_skew clock_skew 3"


def test_a_first_value_thirty_days_old_is_good_while_the_link_lives():
    line = Timeline(signals=ON_CHANGE)
    line.send(-30 * DAY, 7, arrival=0, status=FIRST)
    line.send(1000, status=Status.LINK_DOWN)
    line.send(1001, status=Status.LINK_UP)
    line.send(-40 * DAY, 8, arrival=1002, status=FIRST)
    line.until(1002.5)
    assert line.shown() == "7 " * 1000 + "link_down stale 8"


@pytest.mark.parametrize("aggregate", ["last", "mean"])
def test_a_dead_link_shows_at_once_whatever_the_lateness(aggregate):
    def start(after=None):
        return Timeline(Sum([Input("a", aggregate=aggregate)]), {"a": {"source": "slow"}}, start=-6, after=after)

    line = start()  # its ticks close 6 s after their time
    for second in range(-7, 9):
        line.send(second, 1)
        if second == 7:
            line.send(7.2, status=Status.LINK_DOWN)
            line.send(7.9, status=Status.LINK_UP)
    line.send(8.5, status=Status.LINK_DOWN)
    line.until(12)
    assert line.shown().split()[-6:] == ["1"] * 4 + ["link_down"] * 2  # the ticks that closed at 7 to 12 s
    line = start(after=line)
    line.send(13.5, status=Status.LINK_UP)
    line.until(14)
    assert line.shown().split()[0] == "link_down"
    assert line.shown().split()[1] != "link_down"


def test_a_doubted_link_that_proves_alive_gives_its_values_back():
    line = Timeline(signals=ON_CHANGE)
    line.send(0, 7, status=FIRST)
    line.send(1, status=Status.LINK_DOUBTED)
    line.send(2, status=Status.LINK_UP)
    line.until(2.5)
    assert line.shown() == "7 link_down 7"


def test_a_value_within_its_max_age_counts_again_when_the_link_is_back():
    line = Timeline(signals={"a": {"max_age": "4s"}})
    line.send(0, 1)
    line.send(1.4, status=Status.LINK_DOWN)
    line.send(3, status=Status.LINK_UP)
    line.until(5.5)
    assert line.shown() == "1 link_down link_down 1 1 stale"


@pytest.mark.parametrize(("every", "held"), [(1, 3), (4, 12), (10, 15)])
def test_max_age_defaults_to_three_usual_intervals_within_a_bound(every, held):
    line = Timeline()
    for time in 0, *range(500, 500 + 6 * every, every):  # one outage does not stretch it
        line.send(time, 1)
    line.until(time + held + 1.5)
    assert line.shown().split()[-2:] == ["1", "stale"]


def test_until_samples_have_come_the_usual_interval_is_the_bundles():
    line = Timeline(Sum([Input("a", interval=2 * 10**9)])).play("5 . . . . . . .")
    assert line.shown() == "5 5 5 5 5 5 5 stale"


def test_a_signal_that_never_comes_turns_stale():
    assert Timeline().play(". . . . .").shown() == "warming_up warming_up warming_up stale stale"


def test_batches_from_a_gateway_fill_their_rows_when_lateness_allows():
    def shown(source):
        line = Timeline(signals={"a": {"source": source}})
        for time in range(30):
            line.send(time, time, arrival=time // 5 * 5 + 5)
        line.until(35)
        return [
            word for word, result in zip(line.shown().split(), line.results, strict=True) if result.quality == "good"
        ]

    assert shown("poll") == []
    assert shown("slow") == [str(time) for time in range(30)]


MEAN = [Input("a", aggregate="mean")]


def test_the_mean_is_weighted_by_time_over_the_period_before():
    line = Timeline(Sum(MEAN, period=10), {"a": {"max_age": "1min"}}, start=1)
    for time, value in (0, 10), (8, 20), (10, 1000):
        line.send(time, value, arrival=max(time, 0.5))
    line.until(20.5)
    assert [round(float(word)) for word in line.shown().split()] == [12, 1000]


@pytest.mark.parametrize(("bad_for", "expected"), [(1, "5"), (2, "5?filled"), (5, "5?filled"), (6, "gap")])
def test_the_mean_needs_coverage(bad_for, expected):
    line = Timeline(Sum(MEAN, period=10))
    for time in range(21):
        line.send(time, 5, status=Status.BAD if 1 <= time - 10 <= bad_for else Status.GOOD)
    line.until(20.5)
    assert line.shown().split()[-1] == expected


def test_after_a_stall_only_the_newest_tick_runs_on_an_up_to_date_window():
    line = Timeline(Sum(window=3), ON_CHANGE, live=True)
    line.play("1 2 3")
    line.until(3600.5)
    assert line.shown(field="f1") == "warming_up warming_up 6 9"
    assert line.engine.skipped == {"m": 3597}


def test_a_clock_that_goes_back_repeats_no_tick_and_fills_no_memory():
    line = Timeline(live=True).play("1 2 3")
    for second in range(300):
        line.send(second - 3600, 9)
    assert line.shown() == "1 2 3"
    held = next(table for table in line.engine.snapshot() if table.name.startswith("held"))
    assert len(held.columns["pending.at"]) <= 1
