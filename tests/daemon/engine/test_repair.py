"""History repairs the past of a window. An unbroken run is the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plantwatch.engine.fields import Input
from plantwatch.engine.log import History, Samples, join, take
from plantwatch.engine.quality import Reason
from plantwatch.engine.repair.lacks import lacks
from plantwatch.values.quality import Status
from plantwatch.values.times import SECOND
from tests.support.timeline import Sum, Timeline, ns

WINDOW, END = 20, 60
SIGNALS = {
    "a": {},
    "b": {"max_age": "4s", "range": [0, 95]},
    "c": {"source": "change"},
    "d": {"max_step": 60, "frozen_after": "5s"},
}


def history(line, text, start=0, signal="a", *, complete=True, end=None):
    """A sample per second; a dot is none."""
    found = [(ns(second), float(word)) for second, word in enumerate(text.split(), start) if word != "."]
    times, values = zip(*found, strict=True)
    samples = Samples.of(np.full(len(times), line.channel["x", signal]), times, 0, values, Status.GOOD)
    return History.of([samples], ns(start), line.engine.now if end is None else ns(end), complete=complete)


def window(line, column=0):
    return " ".join("." if np.isnan(each) else f"{each:g}" for each in line.runner.ring.column(0, column))


def on_change(text, steps=8):
    """`-` is where the link goes down."""
    line = Timeline(Sum(window=steps), {"a": {"source": "change"}})
    for second, word in enumerate(text.split()):
        if word == "-":
            line.send(second, np.nan, status=Status.LINK_DOWN)
        elif word != ".":
            line.send(second, float(word))
    line.until(second + 0.5)
    return line


def test_a_first_start_is_good_at_its_next_tick():
    line = Timeline(Sum(window=5), start=10).play("10", start=10)
    (lack,) = lacks(line.runner)
    assert (lack.start, lack.end) == (ns(7), ns(9))
    line.engine.repair(history(line, "5 6 7 8 9 10", start=5))
    assert not lacks(line.runner)
    assert line.play("11", start=11).shown(field="f1") == "warming_up 45"


def test_history_is_never_the_present_value():
    line = Timeline(Sum(window=4)).play("1 1 1 1 . . . . .")
    line.engine.repair(history(line, "2 2 2 2 2 2 2 2", start=4, end=20))
    line.until(9.5)
    assert line.shown().split()[-1] == "stale"


def test_rows_that_were_held_before_the_gap_showed_are_replaced_and_heard_ones_are_not():
    line = Timeline(Sum(window=10)).play("1 2 3 . . . . . 9 10")
    assert window(line) == "1 2 3 3 3 3 . . 9 10"
    line.engine.repair(history(line, "1.5 2.5 3.5 4 5 6 7 8 9.5 10.5"))
    assert window(line) == "1 2 3 4 5 6 7 8 9 10"


def test_a_historian_that_leaves_out_bad_samples_does_not_hide_them():
    line = on_change("1 2 nan . . 6 7 8")
    line.engine.repair(history(line, "1 2 . . . 6 7 8"))
    assert window(line) == "1 2 . . . 6 7 8"


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ("1 . . 3", "1 1 1 3 . . 5 5"),  # more may be on their way
        ("1 . . 3 5", "1 1 1 3 5 5 5 5"),
        ("1", "1 1 . . . . 5 5"),
        (". . . 3 . 4", "1 1 . 3 3 4 5 5"),
    ],
)
def test_a_late_change_holds_only_as_far_as_something_shows(late, expected):
    line = on_change("1 . - . . . 5 .")
    line.engine.repair(history(line, late, complete=False))
    assert window(line) == expected


def test_a_late_change_does_not_outlast_what_was_heard_after_it():
    line = on_change("1 . 2 . - . . 4")
    line.engine.repair(history(line, ". 9 . . . . 3", complete=False))
    assert window(line) == "1 9 2 2 . . 3 4"


def test_a_running_job_keeps_its_windows():
    line = Timeline(Sum(window=3), start=5, live=True)
    line.send(5, 5)
    (job,) = line.engine.advance(ns(5.5))
    before = job.block.windows.copy()
    line.engine.repair(history(line, "3 4", start=3))
    assert window(line) == "3 4 5"
    np.testing.assert_array_equal(job.block.windows, before)


@pytest.mark.parametrize(("running", "reason"), [(1, "stuck"), (0, None)])
def test_an_input_that_stuck_during_the_gap_is_found_unless_the_machine_was_off(running, reason):
    task = Sum([Input("a", low=0, high=1000, mean=500, longest_still=60 * SECOND)], window=30, period=60)
    line = Timeline(task, {"on": {}}, monitors={"m": {"run_when": {"signal": "on", "above": 0.5}}}, start=1800)
    minutes = np.arange(31)
    parts = [
        Samples.of(np.full(31, line.channel["x", name]), ns(0) + minutes * 60 * SECOND, 0, values, Status.GOOD)
        for name, values in (("a", 500 + np.minimum(minutes, 15)), ("on", np.where(minutes > 15, running, 1)))
    ]
    for time in 1800, 1860:
        line.send(time, 515)
        line.send(time, 1, "on")
        line.until(time + 1)
        line.engine.repair(History.of(parts, ns(0), ns(1799), complete=True))
    assert line.results[-1].reason == reason


def random_log(seed, line):
    random, parts = np.random.default_rng(seed), []
    for channel in line.channel.values():
        every = random.choice([3, 10, 20])
        times = np.cumsum(random.integers(every - 1, every + 2, 10 * END))
        times = ns(0) + times[times < 10 * END] * SECOND // 10
        status = random.choice([Status.GOOD, Status.UNCERTAIN, Status.BAD], len(times), p=[0.98, 0.01, 0.01])
        parts.append(Samples.of(np.full(len(times), channel), times, times, random.random(len(times)) * 96, status))
    log = join(parts)
    return take(log, np.argsort(log.time, kind="stable"))


def plant(aggregate, **keys):
    task = Sum([Input(name, aggregate=aggregate) for name in SIGNALS], WINDOW)
    return Timeline(task, SIGNALS, assets=("x", "y"), **keys)


def play(line, log, start, end):
    line.engine.feed(take(log, (log.time > ns(start)) & (log.time <= ns(end))))
    line.until(end)


def as_history(log, end, *, complete=True):
    past = take(log._replace(arrival=0 * log.arrival), log.time <= ns(end))
    return History.of([past], ns(0), ns(end), complete=complete)


SEEDS, AGGREGATES = st.integers(0, 2**32), st.sampled_from(["last", "mean"])


@settings(max_examples=60)
@given(SEEDS, AGGREGATES, st.integers(15, 35), st.booleans())
def test_a_repaired_window_equals_an_unbroken_runs(seed, aggregate, lost_at, first_start):
    whole, broken = plant(aggregate), plant(aggregate, start=38 * first_start)
    log = random_log(seed, whole)
    play(whole, log, 0, 50.5)
    if not first_start:
        play(broken, log, 0, lost_at)
        broken.engine.feed(Samples.of(list(broken.channel.values()), 0, ns(lost_at), np.nan, Status.LINK_DOWN))
        broken.until(38)
    play(broken, log, 38, 50.5)
    assets = np.arange(2)
    _, heard = broken.runner.ring.window(assets)
    broken.engine.repair(as_history(log, 50.5))
    values, reasons = broken.runner.ring.window(assets)
    expected, expected_reasons = whole.runner.ring.window(assets)

    # What was heard to be bad stays so, even a mean that more samples would have saved.
    compared = heard != Reason.BAD_INPUT
    assert (reasons[~compared] == Reason.BAD_INPUT).all()
    # `max_step` goes by the last five samples, which after a gap are others than in an unbroken run.
    compared[7:, :, 3] = False
    np.testing.assert_array_equal((reasons >= 100)[compared], (expected_reasons >= 100)[compared])
    compared &= expected_reasons == 0
    np.testing.assert_array_equal(reasons[compared], 0)
    np.testing.assert_allclose(values[compared], expected[compared])


@settings(max_examples=40)
@given(SEEDS, AGGREGATES, st.booleans())
def test_history_of_what_was_heard_changes_no_result(seed, aggregate, complete):
    lines = plant(aggregate), plant(aggregate)
    log = random_log(seed, lines[0])
    for line in lines:
        play(line, log, 0, 40.5)
    lines[1].engine.repair(as_history(log, 40.5, complete=complete))
    for line in lines:
        play(line, log, 40.5, END)
    for own, theirs in zip(lines[0].results, lines[1].results, strict=True):
        assert (own.reason, own.signal) == (theirs.reason, theirs.signal)
        assert not own.values or own.values.f1 == pytest.approx(theirs.values.f1)


@settings(max_examples=40)
@given(SEEDS, SEEDS, AGGREGATES, st.booleans())
def test_no_history_changes_the_newest_row_or_survives_a_checkpoint_altered(seed, other, aggregate, complete):
    plain, repaired = plant(aggregate), plant(aggregate)
    log = random_log(seed, plain)
    log = take(log, (log.time < ns(25)) | (log.time > ns(38)))
    for line in plain, repaired:
        play(line, log, 0, 36.5)
    repaired.engine.repair(as_history(random_log(other, plain), END, complete=complete))
    restarted = plant(aggregate, after=repaired)
    rows = []
    for line in plain, repaired, restarted:
        line.engine.feed(take(log, log.time > ns(36.5)))
        rows += [job for job, _ in line.engine.run(ns(END))]
    for job in rows[1:]:
        np.testing.assert_array_equal(job.rows.verdicts, rows[0].rows.verdicts)
        np.testing.assert_array_equal(job.rows.values, rows[0].rows.values)
    np.testing.assert_array_equal(rows[1].block.windows, rows[2].block.windows)
    np.testing.assert_array_equal(rows[1].verdicts, rows[2].verdicts)


def long_run(held, *, bears_gaps=True, wild=(), cuts=(250,)):
    """The reasons of ticks 150 to 250, in a window of 100. Signal `a` is bad at `held`, and `b` far out at `wild`."""
    task = Sum([Input(name, low=0, high=1000) for name in "ab"], window=100)
    task.bears_gaps = bears_gaps
    line, seconds = Timeline(task), np.arange(251)
    times = ns(0) + seconds * SECOND
    line.engine.feed(Samples.of(0 * seconds, times, times, seconds, Status.BAD * np.isin(seconds, held)))
    line.engine.feed(Samples.of(0 * seconds + 1, times, times, seconds + 9000 * np.isin(seconds, wild), 0))
    for cut in cuts:
        line.until(cut + 0.5)
    return [each.reason for each in line.results[150:]]


@pytest.mark.parametrize("cuts", [(250,), range(251), (155, 162, 163, 250)])
def test_a_few_held_rows_do_not_count_once_they_are_old(cuts):
    assert long_run([149, 150], cuts=cuts) == ["bad_input"] + ["filled"] * 11 + [None] * 89


def test_held_rows_count_if_they_are_many_or_hide_another_doubt_or_the_task_does_not_bear_them():
    assert long_run([120, 149, 150])[12:71] == ["filled"] * 58 + [None]
    assert set(long_run([150], wild=[150])[1:100]) == {"filled"}
    assert None not in long_run([150], wild=[149])[:99]
    assert set(long_run([150], bears_gaps=False)[1:100]) == {"filled"}
