"""History on its way to the live engine. The reference is a daemon that has missed nothing."""

import asyncio
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plantwatch.engine.fields import Input
from plantwatch.engine.job import Job
from plantwatch.engine.log import LabResult, join, take
from plantwatch.engine.repair.merge import LACKING
from plantwatch.runtime.repair import asking, mender, pieces
from plantwatch.runtime.workers import Workers
from plantwatch.state.recover import recover
from plantwatch.values.times import HOUR, SECOND, Duration
from tests.support import until
from tests.support.mending import Mending, Stored, between, plant_samples
from tests.support.recording import play_recording
from tests.support.timeline import Sum, Timeline, ns


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr(mender, "REST", 0)


def plain(source="change", window=20, period=1, aggregate="last", **keys):
    task = Sum([Input(name, aggregate=aggregate) for name in "ab"], window, period)
    return Timeline(task, {name: {"source": source} for name in "ab"}, **keys)


def chained(source, aggregate, upstream_window):
    """`m` reads `a`, and the results of `mid`, which reads those of `up`."""
    tasks = {
        "up": Sum([Input(name, aggregate=aggregate) for name in "ab"], upstream_window),
        "mid": Sum(["u"], upstream_window),
        "m": Sum([Input("a", aggregate=aggregate), Input("v")], 10, period=2),
    }
    signals = {name: {"source": source} for name in "ab"}
    signals |= {"u": {"monitor": "up", "output": "total"}, "v": {"monitor": "mid", "output": "total"}}
    return Timeline(tasks, signals, assets=("x", "y"), monitors={"up": {"run_when": {"signal": "b", "above": 0}}})


def unbroken(line, samples, tick):
    """The total of each asset at that tick."""
    heard = np.array([channel for (_, name), channel in line.channel.items() if name in "ab"])
    line.engine.feed(samples._replace(channel=heard[samples.channel]))
    line.until(tick + 0.5)
    return [(None, pytest.approx(line.of("m", asset)[-1].values.f1, rel=1e-9)) for asset in line.plan.assets]


@pytest.mark.parametrize("aggregate", ["last", "mean"])
@pytest.mark.parametrize("first_start", [True, False])
async def test_384_hours_are_whole_within_two_ticks_of_a_first_start_or_two_days_away(tmp_path, aggregate, first_start):
    line, samples = plain(window=384, period=3600, aggregate=aggregate), plant_samples(2, 450 * 3600, every=600)
    back = 440 * 3600 + 1800
    if not first_start:
        daemon = Mending(tmp_path, line.plan)
        daemon.send(between(samples, -1, back - 48 * 3600))
        await daemon.step(back - 48 * 3600)
        daemon.close()
    daemon = Mending(tmp_path, line.plan, back - 1, Stored(samples))
    await daemon.play(samples, back, 442 * 3600, every=600)
    assert [daemon.last()] == unbroken(line, samples, 442 * 3600)
    daemon.close()


@settings(max_examples=12)
@given(st.sampled_from(["poll", "change"]), st.sampled_from(["last", "mean"]), st.integers(1, 4), st.integers(0, 44))
def test_chained_monitors_are_repaired_and_the_recording_gives_the_live_results(source, aggregate, window, lost_at):
    async def run(folder):
        daemon = Mending(folder, line.plan, stored=Stored(samples))
        await daemon.play(samples, 1, lost_at)
        daemon.inbox.set_down("away")
        await daemon.play(take(samples, slice(0)), lost_at + 1, 50)
        daemon.inbox.set_up()
        await daemon.play(samples, 51, 54)
        daemon.close()
        return daemon

    line, samples = chained(source, aggregate, window), plant_samples(4, 60, every=0.25)
    with tempfile.TemporaryDirectory() as name:
        daemon = asyncio.run(run(Path(name)))
        replayed = [each for _, results in play_recording(line.plan, Path(name)) for each in results.records()]
        restarted, _ = recover(Path(name), line.plan)
    assert [daemon.last("m", asset) for asset in "xy"] == unbroken(line, samples, 54)
    assert sorted(map(repr, replayed)) == sorted(map(repr, daemon.results))
    for batch, runner in daemon.ticker.engine.runners.items():
        np.testing.assert_array_equal(restarted.runners[batch].ring.save()[0], runner.ring.save()[0])


async def test_a_reload_that_adds_a_monitor_fills_its_window(tmp_path):
    samples, longer = plant_samples(2, 110), plain(window=90)
    daemon = Mending(tmp_path, plain(window=3).plan, 90, Stored(samples))
    await daemon.play(samples, 91, 100)
    daemon.reload(longer.plan)
    await daemon.play(samples, 101, 102)
    assert [daemon.last()] == unbroken(longer, samples, 102)
    daemon.close()


async def test_much_history_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(asking, "PIECE", 300)
    line, samples = plain(window=200, aggregate="mean", assets=list("xyz")), plant_samples(6, 310, every=0.5)
    daemon = Mending(tmp_path, line.plan, 299, stored := Stored(samples))
    await daemon.play(samples, 300, 302)
    assert [daemon.last("m", asset) for asset in "xyz"] == unbroken(line, samples, 302)
    assert max(count * (end - start) / SECOND for count, start, end in stored.calls) < 400
    daemon.close()


async def test_the_sources_clock_offset_applies_to_its_history(tmp_path):
    line, samples = plain(), plant_samples(2, 60)
    early = samples._replace(time=samples.time - HOUR)
    daemon = Mending(tmp_path, line.plan, 49, Stored(early), clock_offset=Duration(HOUR))
    for tick in 50, 51:
        daemon.send(take(early, samples.time == ns(tick)), ns(tick))
        await daemon.step(tick + 0.5)
        await daemon.mend()
    assert [daemon.last()] == unbroken(line, samples, 51)
    daemon.close()


@pytest.mark.parametrize(("silent", "back"), [([0, 1], 250), ([0, 1], 299), ([1], 400)])
async def test_a_value_is_not_held_through_the_historians_own_outage(tmp_path, silent, back):
    samples = plant_samples(2, 310)
    lost = np.isin(samples.channel, silent) & (samples.time > ns(150)) & (samples.time < ns(back))
    daemon = Mending(tmp_path, plain(window=200).plan, 299, Stored(take(samples, ~lost)))
    await daemon.play(samples, 300, 302)
    assert daemon.last() == ("gap", None)
    daemon.close()


async def test_nor_where_it_lost_one_asset_and_went_on_with_another(tmp_path):
    line, samples = plain(window=200, assets=list("xy")), plant_samples(4, 310)
    lost = (samples.channel < 2) & (samples.time > ns(150)) & (samples.time < ns(250))
    daemon = Mending(tmp_path, line.plan, 299, Stored(take(samples, ~lost)))
    await daemon.play(samples, 300, 302)
    assert daemon.last(asset="x") == ("gap", None)
    assert daemon.last(asset="y") == unbroken(line, samples, 302)[1]
    daemon.close()


async def test_nor_through_a_restart_of_a_few_seconds(tmp_path):
    samples = plant_samples(2, 60)
    stored = Stored(join([between(samples, 0, 38), between(samples, 46, 60)]))
    daemon = Mending(tmp_path, plain().plan, 49, stored)
    await daemon.play(samples, 50, 52)
    assert daemon.last() == ("gap", None)
    daemon.close()


async def test_a_setpoint_without_samples_holds(tmp_path):
    samples = plant_samples(2, 310)
    samples.value[samples.channel == 1] = np.where(samples.time[1::2] < ns(200), 7, 8)
    changes = take(samples, (samples.channel == 0) | np.isin(samples.time, [ns(0), ns(200)]))
    line = plain(window=200)
    daemon = Mending(tmp_path, line.plan, 299, Stored(changes))
    await daemon.play(samples, 300, 301)
    assert [daemon.last()] == unbroken(line, samples, 301)
    daemon.close()


async def test_a_historian_that_is_away_or_behind_is_asked_again(tmp_path):
    line, samples = plain(), plant_samples(2, 60)
    daemon = Mending(tmp_path, line.plan, 49, stored := Stored(between(samples, 0, 44)))
    stored.away = True
    await daemon.play(samples, 50, 51)
    stored.away = False
    await daemon.play(samples, 52, 53)
    assert daemon.last() == ("gap", None)
    stored.samples = samples
    await daemon.play(samples, 54, 55)
    assert [daemon.last()] == unbroken(line, samples, 55)
    daemon.close()


async def test_what_no_historian_has_is_not_asked_for_for_ever(tmp_path):
    samples = plant_samples(2, 100)
    daemon = Mending(tmp_path, plain(window=200).plan, 49, stored := Stored(take(samples, slice(0))))
    await daemon.play(samples, 50, 75)
    stored.calls.clear()
    await daemon.play(samples, 76, 80)
    assert not stored.calls
    daemon.close()


async def test_what_the_historian_gets_only_later_is_asked_for_a_few_times_more(tmp_path):
    line, samples = plain(window=200, period=60), plant_samples(2, 330 * 60, every=60)
    late = (samples.time > ns(200 * 60)) & (samples.time < ns(220 * 60))
    never = samples.time < ns(125 * 60)
    daemon = Mending(tmp_path, line.plan, 240 * 60 - 1, stored := Stored(take(samples, ~late & ~never)))
    await daemon.play(samples, 240 * 60, 245 * 60, every=60)
    stored.samples = take(samples, ~never)
    await daemon.play(samples, 246 * 60, 315 * 60, every=60)
    assert daemon.last()[0] is not None
    stored.calls.clear()
    await daemon.play(samples, 316 * 60, 325 * 60, every=60)
    assert not stored.calls
    assert [daemon.last()] == unbroken(line, samples, 325 * 60)
    daemon.close()


async def test_an_asset_whose_history_always_fails_does_not_hold_up_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(asking, "PIECE", 60)

    class Failing(Stored):
        async def read(self, indexes, start, end):
            return None if 0 in indexes else await super().read(indexes, start, end)

    line, samples = plain(assets=list("xy")), plant_samples(4, 60)
    daemon = Mending(tmp_path, line.plan, 49, Failing(samples))
    await daemon.play(samples, 50, 53)
    assert daemon.last(asset="x")[0] is not None
    assert daemon.last(asset="y") == unbroken(line, samples, 53)[1]
    daemon.close()


async def test_history_waits_for_a_slow_monitor_upstream_so_that_a_replay_agrees(tmp_path, monkeypatch):
    line, samples = chained("poll", "last", 1), plant_samples(4, 60)
    daemon = Mending(tmp_path, line.plan, 49.5, Stored(samples))
    await daemon.play(samples, 50, 51, mend=False)
    daemon.send(between(samples, 51, 52))
    free, looks = threading.Event(), []
    monkeypatch.setattr(mender, "UPSTREAM_SECONDS", 60)
    monkeypatch.setattr(Workers, "has_slow_batches", property(lambda _: not looks.append(True)))
    with monkeypatch.context() as patch:
        patch.setattr(Job, "run", lambda job, run=Job.run: free.wait(60) and run(job))
        tick = asyncio.create_task(daemon.step(52.5))
        await until(lambda: daemon.ticker.engine.now == ns(52.5))
        looks.clear()
        asked = asyncio.create_task(daemon.mender.ask())
        await until(lambda: looks)
        free.set()
        await asyncio.gather(tick, asked)
    await daemon.play(samples, 53, 54)
    daemon.close()
    replayed = [each for _, results in play_recording(line.plan, tmp_path) for each in results.records()]
    assert daemon.last()[0] is None
    assert sorted(map(repr, replayed)) == sorted(map(repr, daemon.results))


async def test_a_tick_whose_job_is_given_up_in_a_reload_counts_as_skipped(tmp_path):
    daemon = Mending(tmp_path, plain().plan)
    daemon.ticker.step(ns(1.5))
    daemon.reload(plain().plan)
    assert daemon.ticker.skipped == {"m": 1}
    daemon.close()


async def test_late_samples_that_find_no_room_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("plantwatch.runtime.late.MAX_WAITING", 30)
    monkeypatch.setattr("plantwatch.connectors.source.MAX_WAITING", 60)
    samples = plant_samples(2, 50)
    daemon = Mending(tmp_path, plain(window=60).plan, 50.5)
    for first in range(0, 50, 10):
        part = between(samples, first, first + 10)
        daemon.inbox.add_history(part.channel, part.value, part.time, part.status)
    await daemon.step(51.5)
    kept = sum(len(part.channel) for part in daemon.ticker.late.take())
    assert (kept, daemon.inbox.counts["dropped"]) == (20, 80)
    daemon.close()


@settings(max_examples=15)
@given(st.sampled_from(["backlog first", "live first", "newest first"]), st.integers(1, 15), st.integers(1, 3))
def test_what_a_gateway_sends_late_fills_its_rows(order, lost, messages):
    async def run(folder):
        daemon = Mending(folder, line.plan)
        await daemon.play(samples, 1, 30)
        await daemon.play(take(samples, slice(0)), 31, 30 + lost)
        backlog = np.array_split(np.flatnonzero((samples.time > ns(30)) & (samples.time <= ns(30 + lost))), messages)
        tick = 31 + lost
        for part in backlog[:: -1 if order == "newest first" else 1]:
            late, live = take(samples, part), between(samples, tick - 1, tick)
            daemon.send(join([late, live] if order == "backlog first" else [live, late]), ns(tick + 0.1))
            await daemon.step(tick + 0.5)
            await daemon.mend()
            tick += 1
        await daemon.play(samples, tick, tick + 3)  # until the signals no longer count as `late`
        daemon.close()
        return daemon, tick + 3

    line, samples = chained("poll", "last", 1), plant_samples(4, 60)
    with tempfile.TemporaryDirectory() as name:
        daemon, tick = asyncio.run(run(Path(name)))
        replayed = [each for _, results in play_recording(line.plan, Path(name)) for each in results.records()]
    assert [daemon.last("m", asset) for asset in "xy"] == unbroken(line, samples, tick)
    assert sorted(map(repr, replayed)) == sorted(map(repr, daemon.results))


@pytest.mark.parametrize("reload", [False, True])
@pytest.mark.parametrize("changes_since", [0, 1, 4])
@pytest.mark.parametrize("marked", [False, True], ids=["late", "history"])
async def test_an_earlier_backlog_does_not_fill_the_start_of_a_later_gap(tmp_path, marked, changes_since, reload):
    def send_backlog(after, until):
        part = between(samples, after, until)
        if marked:
            daemon.inbox.add_history(part.channel, part.value, part.time, part.status)
        else:
            daemon.send(part, ns(until + 1.1))

    line, samples = plain(), plant_samples(2, 60)
    daemon = Mending(tmp_path, line.plan)
    await daemon.play(samples, 1, 3)
    await daemon.step(5.5)
    send_backlog(3, 5)
    await daemon.play(between(samples, 6, 6 + changes_since), 7, 10)
    if reload:
        daemon.reload(line.plan)
    daemon.inbox.set_down("away")
    await daemon.play(take(samples, slice(0)), 11, 41)
    daemon.inbox.set_up()
    send_backlog(35, 41)
    await daemon.play(samples, 42, 44)
    (runner,) = daemon.ticker.engine.runners.values()
    _, reasons = runner.ring.window(np.array([0]))
    assert LACKING[reasons[:, 0, 0]].tolist() == [True] * 11 + [False] * 9  # nothing is known up to 35
    assert daemon.last() == ("gap", None)
    daemon.close()


async def test_a_gateway_that_is_always_late_repairs_nothing(tmp_path):
    samples = plant_samples(2, 60)
    daemon = Mending(tmp_path, plain("poll").plan, 30)
    for tick in range(31, 40):
        daemon.send(between(samples, tick - 11, tick - 10), ns(tick))
        await daemon.step(tick + 0.5)
        await daemon.mend()
    (runner,) = daemon.ticker.engine.runners.values()
    assert np.isnan(runner.ring.column(0, 0)).all()
    daemon.close()


async def test_a_long_backlog_of_one_asset_is_cut_in_time(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 100)
    line, samples = plain("poll", window=100, period=2, aggregate="mean"), plant_samples(2, 310, every=0.25)
    daemon = Mending(tmp_path, line.plan, 299)
    daemon.send(between(samples, 0, 301), ns(301.1))  # it ends in the middle of a period
    await daemon.play(samples, 302, 304)
    assert [daemon.last()] == unbroken(line, samples, 304)
    daemon.close()


async def test_a_restart_with_another_source_keeps_nothing_of_the_old_ones_history(tmp_path):
    samples = plant_samples(4, 60)
    daemon = Mending(tmp_path, chained("poll", "last", 2).plan, 49.5, Stored(samples))
    await daemon.play(samples, 50, 53)
    daemon.close()
    assert daemon.last()[0] is None
    engine, _ = recover(tmp_path, chained("other", "last", 2).plan)
    assert all(np.isnan(runner.ring.save()[0]).all() for runner in engine.runners.values())


async def test_lab_results_fill_the_rows_that_hold_them(tmp_path):
    line = Timeline(Sum(["a", "assay"], 20), {"a": {"source": "change"}, "assay": {"source": "lab"}})
    samples, labs = plant_samples(1, 60), [LabResult("x", "assay", ns(t), ns(t + 4.5), t) for t in (5, 35)]
    daemon = Mending(tmp_path, line.plan, 49.5, Stored(samples))
    daemon.inboxes["lab"].labs += labs
    await daemon.play(samples, 50, 51)
    assert daemon.last() == (None, between(samples, 31, 51).value.sum() + 8 * 5 + 12 * 35)
    daemon.close()
