"""A daemon's recording as history."""

import json
import shutil

import numpy as np
import pytest

from plantwatch.config.bindings import Binding
from plantwatch.config.daemon import Recording
from plantwatch.engine.fields import Input
from plantwatch.engine.log import History, LabResult, Samples
from plantwatch.engine.settings import RunWhen, Signal
from plantwatch.runtime.setup import Setup
from plantwatch.state.frames import Step
from plantwatch.state.journal import Journal, journal_files
from plantwatch.state.lab import LabStore
from plantwatch.state.rows.files import row_files
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.times import HOUR, MINUTE, SECOND, format_time
from plantwatch_export.history import ReadOptions, read_history, read_runs
from plantwatch_export.history.recorded import signals
from plantwatch_export.inspect.command import inspect_command
from plantwatch_export.playing.aligned import Feeds, align
from plantwatch_export.playing.needs import need_of_model
from plantwatch_export.playing.playback import Playback
from plantwatch_export.seed.command import seed
from tests.support.models import summing_model
from tests.support.recording import Recorded
from tests.support.timeline import Sum, Timeline, ns

NOW = 1_800_000_000 * SECOND
PLAIN = Feeds()


def runs_for(folder, period=1, inputs=("a",), feeds=PLAIN, **options):
    return read_runs(folder, None, ReadOptions(**options), need_of_model(feeds, round(period * SECOND), inputs))


def rows_of(folder, period=1, feeds=PLAIN, **options):
    """What training gets of signal `a`, by second. None is a bad row."""
    ((asset, run),) = runs_for(folder, period, feeds=feeds, **options).items()
    found = align(run, round(period * SECOND), ["a"], feeds, asset=asset)
    values = np.where(found.verdicts[:, 0] < 100 << 20, found.values[:, 0], None)
    return dict(zip(((found.times - ns(0)) / SECOND).tolist(), values.tolist(), strict=True))


def keep_only(kind, folder):
    for path in {"rows": journal_files, "samples": row_files, "both": lambda _: []}[kind](folder):
        path.unlink()


each_kind = pytest.mark.parametrize("kind", ["both", "rows", "samples"])


@each_kind
def test_what_was_stale_out_of_range_or_down_is_bad(tmp_path, kind):
    line = Timeline(signals={"a": {"range": [0, 50], "max_age": "2s"}})
    with Recorded(tmp_path, line) as made:
        made.play([0, 1, 6, 7, 8], a=[1, 2, 3, 99, 4])
        made.play([9], a=np.nan, status=Status.LINK_DOWN)
        made.play([11], a=5)
    keep_only(kind, tmp_path)
    assert list(rows_of(tmp_path).values()) == [1, 2, 2, 2, None, None, 3, None, 4, None, None, 5]


@each_kind
def test_a_value_that_is_sent_only_on_change_holds_as_it_did_live(tmp_path, kind):
    with Recorded(tmp_path, Timeline(signals={"a": {"source": "change"}})) as made:
        made.play([0, 1, 2, 3, 4, 5], a=[1, 2, 3, 4, 5, 6], until=50)
        made.checkpoint()
        made.play([], until=100.5)
    keep_only(kind, tmp_path)
    assert list(rows_of(tmp_path).values())[:101] == [1, 2, 3, 4, 5] + [6] * 96
    assert rows_of(tmp_path, since="2027-01-02T00:01")[60] == 6


@each_kind
def test_the_time_when_no_daemon_ran_is_bad(tmp_path, kind):
    for start in 0, 100:
        with Recorded(tmp_path, Timeline(signals={"a": {"source": "change"}}, start=start)) as made:
            made.play([start], a=7, until=start + 3.5)
    keep_only(kind, tmp_path)
    assert [time for time, value in rows_of(tmp_path).items() if value][:8] == [0, 1, 2, 3, 100, 101, 102, 103]


@pytest.mark.parametrize("period", [10, 1], ids=["rows", "samples"])
def test_a_stuck_signal_is_bad_from_when_it_last_moved(tmp_path, period):
    values = np.random.default_rng(0).normal(50, 1, 4000)
    values[2000:3000] = 50.5
    with Recorded(tmp_path, line := Timeline(Sum(period=10))) as made:
        made.play(range(4000), a=values)
    assert line.runner.latest.verdicts[230].item() and not line.runner.latest.verdicts[220].item()  # it took a while
    bad = [time for time, value in rows_of(tmp_path, period).items() if value is None]
    assert 1990 < bad[0] <= 2000 and bad == list(np.arange(bad[0], 3000, period))


@pytest.mark.parametrize("period", [10, 1], ids=["rows", "samples"])
def test_a_stopped_machine_is_bad_unless_the_reader_has_its_own_run_when(tmp_path, period):
    line = Timeline(Sum(period=10), {"speed": {}}, monitors={"m": {"run_when": {"signal": "speed", "above": 1}}})
    with Recorded(tmp_path, line) as made:
        made.play(range(101), a=np.arange(101), speed=[9] * 40 + [0] * 20 + [9] * 41)
    rows = rows_of(tmp_path, period)
    assert [rows[each] for each in (30, 40, 50, 60)] == [30, None, None, 60]
    assert None not in rows_of(tmp_path, period, Feeds(run_when=RunWhen(signal="speed", above=1))).values()


def test_rows_of_means_give_the_same_means(tmp_path):
    line = Timeline(Sum([Input("a", aggregate="mean")], period=10))
    with Recorded(tmp_path, line) as made:
        made.play(range(51), a=np.arange(51))
    keep_only("rows", tmp_path)
    for aggregate in "mean", "last":
        rows = rows_of(tmp_path, 10, Feeds(signals={"a": Signal(aggregate=aggregate, max_age=2 * SECOND, max_step=2)}))
        assert [rows[each] for each in (10, 20, 50)] == pytest.approx([4.5, 14.5, 44.5], abs=1e-4)


def test_samples_fill_what_a_kill_took_of_the_rows(tmp_path):
    with Recorded(tmp_path, line := Timeline()) as made:
        made.play(range(10), a=np.arange(10))
    (path,) = row_files(tmp_path)
    path.write_bytes(path.read_bytes()[:-80])
    with Recorded(tmp_path, Timeline(after=line)) as made:
        made.play(range(10, 20), a=np.arange(10, 20))
    assert list(rows_of(tmp_path).values()) == list(range(20))


def test_rows_reach_back_beyond_the_samples_and_inspect_says_so(tmp_path, capsys):
    with Recorded(tmp_path, Timeline(Sum(period=60), {"a": {"unit": "bar"}}), Recording(keep=1)) as made:
        for hour in range(10):
            made.checkpoint()
            made.play(np.arange(0, 3600, 20) + 3600 * hour, a=np.arange(180.0), until=3600 * hour + 3599)
    inspect_command(history=[tmp_path], as_json=True)
    shown = json.loads(capsys.readouterr().out)
    (rows,) = shown["recording"]["rows"]
    assert (rows["monitor"], rows["start"], rows["interval_s"]) == ("m", format_time(ns(0)), 60)
    assert shown["recording"]["samples"]["start"] == format_time(ns(8 * 3600 - 1))
    tag = shown["tags"]["x.a"]
    assert (tag["unit"], tag["good"], tag["coverage"], tag["gaps"]["count"]) == ("bar", 600, 1, 0)
    inspect_command(history=[tmp_path])
    assert "rows of m, every 1 min" in capsys.readouterr().out

    (finer,) = runs_for(tmp_path, 20).values()
    assert finer.start == ns(8 * 3600 - 1) and "a row only every 1min" in finer.notices[0]


def test_a_signal_whose_unit_changed_comes_in_the_last(tmp_path):
    for start, unit, value in (0, "degC", 5), (10, "bar", 2), (20, "kPa", 300):
        with Recorded(tmp_path, Timeline(signals={"a": {"unit": unit}}, start=start)) as made:
            made.play([start], a=value)
    (run,) = runs_for(tmp_path).values()
    tag = run.tags["a"]
    assert (tag.unit, tag.value[tag.status == 0].tolist()) == ("kPa", pytest.approx([200, 300]))
    assert 'when it was in "degC"' in run.notices[0]


@pytest.fixture
def fleet(tmp_path):
    """Two shards. The config gives its signal `amps` to the input `a`."""
    for shard, assets in enumerate(["pq", "r"]):
        line = Timeline(Sum(period=60), {"amps": {}}, assets=assets, monitors={"m": {"inputs": {"a": "amps"}}})
        with Recorded(tmp_path / f"shard-{shard}", line) as made:
            made.play(range(0, 6000, 60), amps=lambda asset: ord(asset) + np.arange(100) / 128)
    return tmp_path


def test_each_asset_of_every_shard_is_a_run_under_the_readers_own_headings(fleet):
    feeds = Feeds(signals={"a": Signal(column="FI-101.PV")})
    runs = runs_for(fleet, 60, feeds=feeds)
    assert {asset: run.tags["FI-101.PV"].value[0] for asset, run in runs.items()} == {"p": 112, "q": 113, "r": 114}
    assert list(runs_for(fleet, 60, ["p.amps", "r.amps"])[""].tags) == ["p.amps", "r.amps"]
    with pytest.raises(UserError, match=r'p lacks "ampz".*signals\.ampz\.column.*amps'):
        runs_for(fleet, 60, ["ampz"])


def test_one_asset_or_a_span_can_be_chosen(fleet):
    assert list(rows_of(fleet, 60, asset=["q"], since="3min")) == [5820, 5880, 5940]
    assert list(rows_of(fleet, 60, asset=["r"], since="2027-01-02T00:01", before="2027-01-02T00:03")) == [60, 120]
    with pytest.raises(UserError, match='no asset "z"'):
        runs_for(fleet, asset=["z"])
    with pytest.raises(UserError, match="no samples in the chosen time"):
        runs_for(fleet, 60, before="2020-01-01")


def test_too_much_for_the_memory_is_read_from_the_newest_with_a_notice(tmp_path, monkeypatch):
    with Recorded(tmp_path, Timeline(Sum(period=60)), Recording(keep=1, keep_rows=1000 * MINUTE)) as made:
        for start in range(0, 12_000, 1200):
            made.checkpoint()
            made.play(range(start, start + 1200, 60), a=1)
    monkeypatch.setattr(signals, "MOST_ROW_VALUES", 70)
    (run,) = runs_for(tmp_path, 60).values()
    assert (len(run.tags["a"].time), run.end) == (60, ns(11_940)) and "too large" in run.notices[0]


def test_lab_results_come_with_their_unit_corrections_and_reported_times(tmp_path):
    with Recorded(tmp_path, Timeline(signals={"ash": {"source": "lab"}})) as made:
        made.play(range(10), a=1)
    reports = [LabResult("x", "ash", ns(3), ns(5), 12.0), LabResult("x", "ash", ns(3), ns(8), 1.0)]
    LabStore(tmp_path, [Binding("x", "ash", Signal(unit="bar"))]).add([(each, "always") for each in reports], "mqtt")
    history = read_history(tmp_path)
    tag = history.tags["x.ash"]
    assert (tag.time.tolist(), tag.value.tolist(), tag.unit) == ([ns(3)], [1], "bar")
    found = history.lab_results("x", "ash", Signal(column="x.ash", unit="kPa"))
    assert [(each.reported_time, round(each.value)) for each in found] == [(ns(5), 1200), (ns(8), 100)]


def test_a_damaged_file_is_named_and_the_rest_is_read(tmp_path):
    with Recorded(tmp_path, Timeline()) as made:
        made.play(range(3), a=1)
    row_files(tmp_path)[0].write_bytes(bytes(100))
    (run,) = runs_for(tmp_path).values()
    assert run.tags["a"].value.tolist() == [1, 1, 1] and "is damaged" in run.notices[0]


def test_link_events_and_clocks_that_were_never_set_do_not_date_it_to_1970(tmp_path):
    heard = [(0, np.nan, Status.LINK_DOWN), (NOW + SECOND, 1, 0), (0, np.nan, Status.LINK_DOUBTED), (5 * SECOND, 9, 0)]
    line, journal = Timeline(Sum(window=3)), Journal(tmp_path, None)
    journal.checkpoint(line.plan, line.engine, [])
    for second, (time, value, status) in enumerate(heard):
        arrival = NOW + second * SECOND
        journal.add(Step(arrival, Step.pack(Samples.of(0, time, arrival, value, status))))
    journal.close(30)
    (tag,) = read_history(tmp_path).tags.values()
    assert (tag.time - NOW).tolist() == [SECOND, 2 * SECOND]
    assert tag.status.tolist() == [Status.GOOD, Status.BAD]


@each_kind
def test_history_that_repaired_a_window_is_history_here_too(tmp_path, kind):
    with Recorded(tmp_path, line := Timeline(Sum(window=30))) as made:
        made.play(range(5), a=np.arange(5))
        made.play([5], a=np.nan, status=Status.LINK_DOWN)
        made.play(range(15, 20), a=np.arange(15, 20))
        times = ns(0) + SECOND * np.arange(5, 15)
        history = History(Samples.of(0, times, times, np.arange(5, 15), 0), ns(5), ns(14), True)
        line.runner.watcher(line.engine.repair(history)[line.runner].taken)
        made.journal.add(Step.of_history(line.engine.now, history))
    keep_only(kind, tmp_path)
    assert list(rows_of(tmp_path).values())[:20] == list(range(20))


def test_rows_of_a_clock_that_was_years_ahead_are_not_read(tmp_path):
    for start in 3e8, 0:
        shutil.rmtree(tmp_path / "journal", ignore_errors=True)  # as the manual advises
        with Recorded(tmp_path, Timeline(start=start)) as made:
            made.play([start], a=1)
    assert list(rows_of(tmp_path)) == [0]


def test_the_rows_of_a_fast_monitor_seed_the_long_window_of_a_slow_one(tmp_path):
    with Recorded(tmp_path / "old", Timeline(Sum(period=600))) as made:
        made.play(range(0, 30 * 3600 + 1, 600), a=np.arange(181) // 6)
    keep_only("rows", tmp_path / "old")
    summing_model(tmp_path / "long.onnx", window=20, period=HOUR)
    signal = 'signals.a = { source = "s", topic = "a", column = "TT-1" }\nmonitors.long.model = "long.onnx"'
    source = 'sources.s = { kind = "mqtt", url = "mqtt://127.0.0.1:1" }'
    (tmp_path / "plant.toml").write_text(f'{source}\n[[assets]]\nnames = ["x"]\n{signal}')
    setup = Setup.load(tmp_path / "plant.toml")
    engine = seed(setup, Playback(setup, tmp_path / "old", ReadOptions(), run_column="asset"), ns(30 * 3600 + 60))
    (runner,) = engine.runners.values()
    assert runner.ring.save()[0].ravel().tolist() == list(range(11, 31))


def test_another_monitors_name_for_a_signal_does_not_count(tmp_path):
    tasks = {"m": Sum("ab"), "loss": Sum(["ash", "c", "d"])}
    line = Timeline(tasks, {"estimate": {}}, monitors={"loss": {"inputs": {"ash": "estimate"}}})
    with Recorded(tmp_path, line) as made:
        made.play(range(3), a=1, b=1, c=1, d=1, ash=5, estimate=7)
    assert runs_for(tmp_path, inputs=["a", "b", "ash"])["x"].tags["ash"].value[0] == 5
    assert runs_for(tmp_path, inputs=["ash", "c", "d"])["x"].tags["ash"].value[0] == 7
