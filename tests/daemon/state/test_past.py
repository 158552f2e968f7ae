"""Events and trends on disk."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from plantwatch.engine.alerts import Alerts
from plantwatch.engine.events.excerpts import join_excerpts
from plantwatch.engine.results import Results
from plantwatch.state.database import Unavailable
from plantwatch.state.past import event_store, trend_store
from plantwatch.state.past.event_store import Filter
from plantwatch.state.past.past import Past
from plantwatch.values.times import DAY, HOUR, SECOND
from tests.support.stories import batch_of, blocks


class Rig:
    """A `Past` as the daemon drives it. It is its own clock, which stands at the last tick."""

    speed = 1

    def __init__(self, folder, batch, second=0):
        self.second, self.told = second, []
        self.past = Past(folder, self, self.told.extend)
        self.switch(batch)

    def now(self):
        return self.second * SECOND

    elapsed = now

    def switch(self, batch):
        self.batch, self.alerts = batch, Alerts(batch)
        runner = SimpleNamespace(latest=Results.all_bad(batch, 0, np.int32(0)), alerts=self.alerts)
        self.past.switch([runner], self.now())

    def play(self, *lines, cut=1):
        for results in blocks(self.batch, lines, cut, self.alerts, self.second + self.batch.period // SECOND):
            self.second = results.times.item(-1) // SECOND
            self.past.publish(results)
            self.past.step(self.now(), {})
            self.past.trends.store.database.submit(lambda db: None).exception()  # we are quicker than any disk
        return self

    async def events(self, **wanted):
        self.past.close(10)
        return await self.past.events(Filter(**wanted), 1000)


def line_of(trend, name):
    place = [column.name for column in trend.columns].index(name)
    return trend.low[:, place], trend.high[:, place]


@pytest.mark.parametrize("cut", [1, 1000])
async def test_an_alert_keeps_its_ticks_from_before_and_after(tmp_path, cut):
    await Rig(tmp_path, batch_of(2)).play("1" * 600, "2" * 399 + "9b" + "8" * 199, cut=cut).events()
    past = Rig(tmp_path, batch_of(2), 600).past
    (alert,) = await past.events(Filter(kinds=["alert"]), 10)
    trend = join_excerpts((await past.event(alert.id))[1])
    assert (trend.first // SECOND).tolist() == list(range(220, 521))
    np.testing.assert_equal(line_of(trend, "now")[0][179:183], [2, 9, np.nan, 8])
    np.testing.assert_equal(line_of(trend, "b")[0][179:183], [4, 18, 18, 16])  # only `a` was stale


async def test_the_log_tells_when_an_alert_begins_and_ends(tmp_path, caplog):
    caplog.set_level("INFO", "plantwatch")
    await Rig(tmp_path, batch_of(2)).play("1111", "1991").events()
    assert caplog.messages == ["alert began on a1, m: now above 5 (b, a)", "alert ended on a1, m: now above 5"]


async def test_flapping_makes_few_messages_and_the_last_is_its_end(tmp_path):
    rig = Rig(tmp_path, batch_of(1)).play("19" * 100 + "1" * 31)
    told = [(each.end is None, each.count) for each in rig.told if each.kind == "alert"]
    assert told == [(True, 1), (False, 1)] * 3 + [(True, 2), (False, 98)]
    assert [each.count for each in await rig.events(kinds=["alert"])] == [98, 1, 1]


async def test_outages_and_new_models_are_events_also_across_a_restart(tmp_path):
    rig = Rig(tmp_path, batch_of(30))
    rig.past.step(1, {("source", "dcs"): None})
    rig.past.step(2, {("source", "dcs"): "refused"})
    await rig.events()
    (batch := batch_of(30)).common.id = "new"
    rig = Rig(tmp_path, batch, 5)
    rig.past.step(6 * SECOND, {("source", "dcs"): None})
    rig.past.step(7 * SECOND, {})
    model, link = await rig.events()
    assert (link.start, link.end, link.cause) == (2, 7 * SECOND, "source dcs is down: refused")
    assert (model.before, model.value, len(model.assets)) == ("sum", "new", 30)
    assert await rig.events(asset="a29") == [model]


async def test_a_week_of_trend_keeps_one_ticks_peak_through_restarts_and_new_neighbours(tmp_path):
    rig = Rig(tmp_path, batch_of(70, period=5)).play(*["1" * 1000] * 69, "2" * 500 + "9" + "2" * 499, cut=100)
    await rig.events()
    for days in 0.5, 3, 6.9:
        rig = Rig(tmp_path, batch_of(80, period=5), int(days * 86_400)).play(*["3" * 20] * 80)
        await rig.events()
        low, high = line_of((await rig.past.trends.read(rig.batch, 69, 0, 2 * HOUR)).thinned(DAY), "b")
        assert (low.tolist(), high.tolist()) == ([4], [18])
    assert len((await rig.past.trends.read(rig.batch, 69, 0, 2 * HOUR)).first) == 3  # half hours by now
    rig = Rig(tmp_path, rig.batch, 8 * 86_400).play(*["3" * 20] * 80)
    assert not len((await rig.past.trends.read(rig.batch, 69, 0, 2 * HOUR)).first)


async def test_the_last_ticks_outlast_a_reload_and_those_of_a_slow_monitor_a_restart(tmp_path):
    rig = Rig(tmp_path, batch_of(1, period=3600)).play("12b4")
    rig.switch(batch_of(2, period=3600))
    await rig.events()
    for each in rig, Rig(tmp_path, rig.batch, rig.second):
        np.testing.assert_equal(line_of(each.past.trends.recent[rig.batch].trend(0), "now")[0], [1, 2, np.nan, 4])


async def test_both_files_stay_within_their_bounds_and_alerts_go_last(tmp_path, monkeypatch):
    monkeypatch.setattr(event_store, "MOST_EVENTS", 150)
    monkeypatch.setattr(event_store, "MOST_BYTES", 300_000)
    monkeypatch.setattr(trend_store, "MOST_BYTES", 100_000)
    rig = Rig(tmp_path, batch_of(50, period=3600)).play(*["19" + ("1" * 11 + "0") * 8] * 50)
    kinds = [each.kind for each in await rig.events()]
    assert (len(kinds), kinds.count("alert")) == (150, 50)
    sizes = {path.stem: path.stat().st_size for path in (tmp_path / "past").iterdir()}
    assert sizes["events"] < 400_000 and sizes["trends"] < 120_000
    rig.second += 91 * 86_400
    assert {each.end for each in await rig.play(*["0"] * 50).events()} == {None}


def test_a_large_fleet_gets_wider_buckets():
    (wide := batch_of(10_000)).common.inputs *= 15
    assert trend_store.choose_widths([batch_of(100)])[0] == 10 * SECOND
    assert trend_store.choose_widths([wide])[0] == 300 * SECOND


@pytest.mark.parametrize("harm", ["damage", "delete"])
async def test_a_damaged_or_deleted_file_is_begun_anew(tmp_path, harm):
    rig = Rig(tmp_path, batch_of(1)).play("19")
    await rig.events()
    if harm == "damage":
        rig.past.close(10)
        (tmp_path / "past/events.sqlite").write_bytes(b"x" * 5000)
    else:
        shutil.rmtree(tmp_path / "past")
    rig.play("1").past.close(10)
    assert [each.end for each in await rig.events(kinds=["alert"])] == [3 * SECOND]


async def test_a_newer_file_is_left_alone(tmp_path):
    (tmp_path / "past").mkdir()
    with closing(sqlite3.connect(path := tmp_path / "past/events.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    before, rig = path.read_bytes(), Rig(tmp_path, batch_of(1)).play("19")
    with pytest.raises(Unavailable, match="newer plantwatch"):
        await rig.events()
    assert path.read_bytes() == before and len(rig.told) == 2
