"""Seeding, and a recording as history."""

import time

import numpy as np
import pandas as pd
import pytest

from plantwatch.engine.core import Engine
from plantwatch.engine.fields import Input
from plantwatch.engine.log import Samples
from plantwatch.runtime.setup import Setup
from plantwatch.state.frames import Step
from plantwatch.state.journal import Journal, journal_files, write_checkpoint
from plantwatch.state.lock import locked
from plantwatch.state.recover import recover
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.times import HOUR, MINUTE
from plantwatch_export import read_frame, replay_frame
from plantwatch_export.history import ReadOptions
from plantwatch_export.playing.playback import Playback
from plantwatch_export.seed import live
from plantwatch_export.seed.command import seed, seed_command
from tests.support import plantwatch, wait_for
from tests.support.daemon import Daemon
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

T0 = pd.Timestamp("2024-03-14T00:00Z").value
CONFIG = """
[sources.broker]
kind = "mqtt"
url = "mqtt://127.0.0.1:1883"

[[assets]]
names = ["unit1"]
signals.a = { source = "broker", topic = "a" }
monitors.long.model = "long.onnx"
"""


@pytest.fixture
def setup(tmp_path):
    summing_model(tmp_path / "long.onnx", window=20, period=HOUR)
    (tmp_path / "plant.toml").write_text(CONFIG)
    return Setup.load(tmp_path / "plant.toml")


def hourly(first, last, value=1.0, start=T0):
    return pd.DataFrame({"time": pd.to_datetime(start + np.arange(first, last + 1) * HOUR, utc=True), "a": value})


def seed_at(setup, history, hour):
    return seed(setup, Playback(setup, history, ReadOptions()), T0 + hour * HOUR + MINUTE)


def tick(engine, hour, value=None):
    """The results of one hour, with or without a live sample."""
    if value is not None:
        engine.feed(Samples.of(0, T0 + hour * HOUR, T0 + hour * HOUR, value, Status.GOOD))
    records = [record for _, results in engine.run(T0 + hour * HOUR + MINUTE) for record in results.records()]
    return [(each.reason, each.values.f1 if each.values else None) for each in records]


def start(setup):
    return recover(setup.state_dir, setup.plan())[0]


def test_the_first_live_tick_has_a_full_window(setup):
    seed_at(setup, hourly(0, 30), 30)
    assert tick(start(setup), 31, 100) == [(None, 119)]


def test_an_hourly_mean_begun_in_the_history_is_finished_live(setup):
    summing_model(setup.path.with_name("long.onnx"), [Input("a", aggregate="mean")], window=20, period=HOUR)
    history = pd.DataFrame({"time": pd.to_datetime(T0 + np.arange(30 * 60 + 46) * MINUTE, utc=True), "a": 1.0})
    seed(setup, Playback(setup, history, ReadOptions()), T0 + 30 * HOUR + 45 * MINUTE)
    engine, times = start(setup), T0 + 30 * HOUR + np.arange(45, 60) * MINUTE
    engine.feed(Samples.of(0, times, times, 5, Status.GOOD))
    assert tick(engine, 31) == [(None, pytest.approx(19 + 0.75 * 1 + 0.25 * 5, abs=0.01))]


def test_history_is_never_the_present_value(setup):
    seed_at(setup, hourly(0, 30), 30)
    assert tick(start(setup), 31) == [("warming_up", None)]


@pytest.mark.parametrize(("last", "expected"), [(28, ("filled", 119)), (27, ("gap", None))])
def test_the_time_since_the_export_is_missing(setup, last, expected):
    seed_at(setup, hourly(0, last), 30)
    assert tick(start(setup), 31, 100) == [expected]


def test_rows_that_the_daemon_has_are_kept_and_no_tick_comes_again(setup):
    plan = setup.plan()
    live = Engine(plan.circuit, T0 + 25 * HOUR + MINUTE)
    for hour in range(26, 31):
        assert tick(live, hour, 10) == [("warming_up", None)]
    write_checkpoint(setup.state_dir, plan, live)
    seed_at(setup, hourly(0, 28), 28)  # the host's clock has been set back
    engine = start(setup)
    assert tick(engine, 30) == []
    assert tick(engine, 31, 100) == [(None, 14 * 1 + 5 * 10 + 100)]


@pytest.mark.parametrize(("history", "message"), [(hourly(0, 5), "up to the present"), (hourly(0, 32), "--timezone")])
def test_history_that_is_too_old_or_ahead_changes_nothing(setup, history, message):
    with pytest.raises(UserError, match=message):
        seed_at(setup, history, 30)
    assert not journal_files(setup.state_dir)


def test_the_command(setup, tmp_path, monkeypatch):
    hourly(-9, 0, start=time.time_ns() // HOUR * HOUR).to_csv(tmp_path / "history.csv", index=False)
    monkeypatch.setattr(live, "NOTICE_SECONDS", 0)
    with locked(setup.state_dir), pytest.raises(UserError, match="another plantwatch"):
        seed_command(config=setup.path, history=[tmp_path / "history.csv"])
    done = plantwatch("seed", setup.path, tmp_path / "history.csv")
    assert "of 20" in done.stdout
    assert "bad for" in done.stdout


def test_a_seeded_daemon_gives_values_from_its_first_samples(tmp_path):
    summing_model(tmp_path / "long.onnx", window=3000)
    with Mosquitto(tmp_path) as broker:
        sink = f'[sinks.results]\nkind = "mqtt"\nurl = "{broker.url}"\n'
        daemon = Daemon(tmp_path, sink + CONFIG.replace("mqtt://127.0.0.1:1883", broker.url))
        history = pd.DataFrame({"time": int(time.time()) - np.arange(4000), "a": 1})
        history.to_csv(tmp_path / "history.csv", index=False)
        seed_command(config=daemon.path, history=[tmp_path / "history.csv"])
        heard = broker.subscribe("plantwatch/#")

        def first_value():
            broker.publish("a", "101")
            return next((each for each in heard.results() if each["values"]), None)

        with daemon:
            assert wait_for(first_value)["values"] == {"now": 101, "total": 3100}


def test_a_running_daemon_is_seeded(tmp_path):
    summing_model(tmp_path / "long.onnx", window=3000)
    with Mosquitto(tmp_path) as broker:
        sink = f'[sinks.results]\nkind = "mqtt"\nurl = "{broker.url}"\n'
        heard = broker.subscribe("plantwatch/#")
        with Daemon(tmp_path, sink + CONFIG.replace("mqtt://127.0.0.1:1883", broker.url)) as daemon:
            history = pd.DataFrame({"time": int(time.time()) + 200 - np.arange(4000), "a": 1})
            history.to_csv(tmp_path / "history.csv", index=False)
            assert "The running daemon has put" in plantwatch("seed", daemon.path, tmp_path / "history.csv").stdout
            assert not any(each["values"] for each in heard.results())
            with broker.repeating(0.1, lambda _: {"a": "1"}):
                result = wait_for(lambda: next((each for each in heard.results() if each["values"]), None))
            assert result["values"] == {"now": 1, "total": 3000}
    assert not list((tmp_path / "state").glob("*.seed*"))


def test_where_a_file_is_silent_no_value_holds_in_a_running_daemon(setup):
    frame = hourly(0, 30).drop(range(18, 26))
    history = live.history_for(*Playback(setup, frame, ReadOptions()).samples(), T0 + 30 * HOUR)
    assert history.samples.time[history.samples.status == Status.BAD].tolist() == [T0 + 20 * HOUR + 1]
    assert live.history_for(*Playback(setup, frame, ReadOptions()).samples(), T0 + 60 * HOUR) is None


def test_a_recording_is_replayed_and_read(setup):
    plan = setup.plan()
    journal = Journal(setup.state_dir, None)
    journal.checkpoint(plan, Engine(plan.circuit, T0 - 1), [])
    for hour in range(0, 20, 2):
        times = T0 + np.array([hour, hour + 1]) * HOUR
        journal.add(Step(int(times[1]) + MINUTE, Step.pack(Samples.of(0, times, times, 2.0, Status.GOOD))))
    journal.close(30)
    for target in (setup.path, setup.path.with_name("long.onnx")):
        last = replay_frame(target, setup.state_dir).results.iloc[-1]
        assert (last["asset"], last["quality"], last["total"]) == ("unit1", "good", 40)
    assert read_frame(setup.state_dir)["unit1.a"].tolist() == [2] * 20


def test_times_without_a_zone_are_not_seeded_on_a_guess(setup, tmp_path):
    frame = hourly(-30, 0, start=time.time_ns() // HOUR * HOUR)
    frame.assign(time=frame.time.dt.tz_localize(None)).to_csv(tmp_path / "local.csv", index=False)
    with pytest.raises(UserError, match="give --timezone"):
        seed_command(config=setup.path, history=[tmp_path / "local.csv"])
    assert not journal_files(setup.state_dir)
