"""The engine against a plain reference that takes one sample at a time. Times are whole tenths of a second."""

import math
import statistics
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plantwatch.engine import align
from plantwatch.engine.core import Engine
from plantwatch.engine.fields import Input
from plantwatch.engine.log import FIRST, Samples
from plantwatch.values.quality import Status
from tests.support.timeline import Sum, Timeline, ns

PERIOD, LATENESS, WINDOW, END = 10, 5, 3, 400
SIGNALS = {"a": {}, "b": {"max_age": "4s"}, "c": {"source": "change"}}
MAX_AGE = {"a": None, "b": 40, "c": math.inf}
BAD = ["gap", "warming_up", "stale", "clock_skew", "bad_input", "link_down"]
WORSE = [None, "late", "uncertain_input", "filled", *BAD].index


class Entry(NamedTuple):
    arrival: int
    signal: str
    time: int
    value: float
    status: int


@st.composite
def logs(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    trouble, log = draw(st.sampled_from([0, 0.03, 0.2])), []
    for signal in SIGNALS:
        arrival, every = 1, random.choice([3, 10, 20])
        while (arrival := arrival + int(random.integers(0, 2 * every)) + 60 * (random.random() < trouble / 3)) < END:
            delay = random.choice([7, 25, 300, -30, -600]) if random.random() < 2 * trouble else random.integers(3)
            odd = [Status.UNCERTAIN, Status.BAD, Status.LINK_DOWN, Status.LINK_UP, FIRST]
            status = random.choice(odd) if random.random() < trouble else Status.GOOD
            log.append(Entry(int(arrival), signal, int(arrival - delay), float(random.integers(100)), int(status)))
    return sorted(log, key=lambda entry: entry.arrival)


def history_of(signal, log):
    """[(from when, value, reason, until when, reason after that)]"""
    last = (math.nan, "warming_up", 29, "stale")
    changes, newest, accepted, at, refusals, intervals, misses = (
        [(-math.inf, *last)],
        -math.inf,
        None,
        -math.inf,
        0,
        [10] * 5,
        [],
    )
    for arrival, _, time, value, status in (entry for entry in log if entry.signal == signal):
        timed = False
        if status in (Status.LINK_DOWN, Status.LINK_UP):
            if status == Status.LINK_DOWN and (MAX_AGE[signal] == math.inf or last[2] == math.inf):
                last = (*last[:2], -math.inf, "stale")
            state = (math.nan, "link_down", math.inf, None) if status == Status.LINK_DOWN else last
        else:
            time = min(time, arrival) if status == FIRST else time
            if status != FIRST and not newest <= time <= arrival + 50:
                refusals += 1
                if refusals < 3 and MAX_AGE[signal] != math.inf:
                    continue
                state = last = (math.nan, "clock_skew", math.inf, "stale")
            else:
                intervals += [time - accepted] if accepted is not None and time > accepted else []
                newest = accepted = time
                refusals, at, timed = 0, max(at, time), status != FIRST
                age = MAX_AGE[signal] or max(3 * statistics.median(intervals[-5:]), 30)
                reason = {Status.UNCERTAIN: "uncertain_input", Status.BAD: "bad_input"}.get(status)
                state = last = (value, reason, time + age, "stale")
        start = max(at, arrival - LATENESS)
        misses.append(timed and math.ceil(start / PERIOD) > math.ceil(at / PERIOD))
        if sum(misses[-5:]) >= 3:
            wears_off = (start + 30 * PERIOD, state[1]) if state[2] == math.inf else state[2:]
            state = (state[0], max(state[1], "late", key=WORSE), *wears_off)
        changes.append((start, *state))
    return changes


def state_at(changes, time):
    _, value, reason, until, after = [change for change in changes if change[0] <= time][-1]
    return value, reason if time <= until else after


def mean_at(changes, tick):
    states = [state_at(changes, time + 0.5) for time in range(tick - PERIOD, tick)]
    usable, now = [each for each in states if each[1] not in BAD], state_at(changes, tick)[1]
    if len(usable) < 5:
        return math.nan, now if now in BAD else "gap"
    sure = sum(reason != "uncertain_input" for _, reason in usable)
    reason = "filled" if len(usable) < 9 else "uncertain_input" if sure < 9 else "late" if now == "late" else None
    return statistics.mean(value for value, _ in usable), reason


def reference(log, aggregate):
    histories, rows, results = [history_of(signal, log) for signal in SIGNALS], [], []
    held = [math.nan] * len(SIGNALS)
    for tick in range(0, END, PERIOD):
        states = [(mean_at if aggregate == "mean" else state_at)(changes, tick) for changes in histories]
        held = [before if reason in BAD else value for before, (value, reason) in zip(held, states, strict=True)]
        rows.append((sum(held), max((reason for _, reason in states), key=WORSE)))
        window, reason = rows[-WINDOW:], rows[-1][1]
        total, missing = sum(value for value, _ in window), sum(each in BAD for _, each in window)
        if reason not in BAD:
            doubts = [each for _, each in window if each in ("uncertain_input", "filled")]
            reason = max(reason, *doubts[-1:], [None, "filled", "gap"][min(missing, 2)], key=WORSE)
        if len(window) < WINDOW or math.isnan(total):
            reason = max(reason, "warming_up", key=WORSE)
        results.append((reason, None if reason in BAD else pytest.approx(total, abs=1e-3)))
    return results


def run(log, aggregate, cuts, *, restart=False, signals=SIGNALS):
    """Feed the log in batches that end at these times."""
    line = Timeline(Sum([Input(name, aggregate=aggregate) for name in SIGNALS], WINDOW), signals)
    engine, results, before = line.engine, [], -1
    for cut in [*sorted(cuts), END + LATENESS - 1]:
        batch = [
            (line.channel["x", e.signal], ns(e.time / 10), ns(e.arrival / 10), *e[3:])
            for e in log
            if before < e.arrival <= cut
        ]
        if batch:
            engine.feed(Samples.of(*zip(*batch, strict=True)))
        results += [record for _, block in engine.run(ns(cut / 10)) for record in block.records()]
        if restart:
            engine = Engine(line.plan.circuit, engine.now, engine.snapshot())
        before = cut
    return [(each.reason, each.values.f1 if each.values else None) for each in results]


def close(results):
    return [(reason, value if value is None else pytest.approx(value, abs=1e-3)) for reason, value in results]


AGGREGATES, CUTS = st.sampled_from(["last", "mean"]), st.sets(st.integers(0, END), max_size=40)


@settings(max_examples=150)
@given(logs(), AGGREGATES, CUTS, st.sampled_from([4, align.MANY_CHANGES]))
def test_the_engine_agrees_with_the_reference(log, aggregate, cuts, many):
    with patch.object(align, "MANY_CHANGES", many):
        assert run(log, aggregate, cuts) == reference(log, aggregate)


@settings(max_examples=30)
@given(logs(), AGGREGATES, CUTS)
def test_results_depend_neither_on_batches_nor_on_checkpoints(log, aggregate, cuts):
    whole = close(run(log, aggregate, []))
    assert run(log, aggregate, range(0, END, 3)) == whole
    assert run(log, aggregate, cuts, restart=True) == whole


@settings(max_examples=30)
@given(logs(), AGGREGATES, CUTS)
def test_nor_do_they_with_a_long_lateness(log, aggregate, cuts):
    slow = SIGNALS | {"a": {"source": "slow"}}
    whole = close(run(log, aggregate, [], signals=slow))
    assert run(log, aggregate, range(0, END, 3), signals=slow) == whole
    assert run(log, aggregate, cuts, restart=True, signals=slow) == whole


@settings(max_examples=50)
@given(logs(), AGGREGATES, st.integers(0, END // PERIOD - 1))
def test_no_result_uses_a_later_sample(log, aggregate, tick):
    def later(entry):
        time = min(entry.time, entry.arrival) if entry.status == FIRST else entry.time
        return time > tick * PERIOD or entry.arrival > tick * PERIOD + LATENESS

    changed = [entry._replace(value=entry.value + 1000) if later(entry) else entry for entry in log]
    assert run(changed, aggregate, [])[: tick + 1] == close(run(log, aggregate, [])[: tick + 1])
