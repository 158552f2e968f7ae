"""Each piece of advice on timing is pasted into the config, beside healthy neighbours, and must then hold."""

import logging
import re
import tomllib

import pytest

from plantwatch.connectors.advice import config_lines
from plantwatch.engine.core import Engine
from plantwatch.runtime.setup import Setup
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND
from tests.support.models import summing_model
from tests.support.timeline import ns

ASSETS = ["p1", "p2", "pump 3.b"]
CONFIG = f"""
[[assets]]
names = {ASSETS}
signals.a = {{ source = "dcs", node = "s={{asset}}.a" }}
signals.b = {{ source = "dcs", node = "s={{asset}}.b" }}
monitors.sum.model = "sum.onnx"

[sources.dcs]
kind = "opcua"
url = "opc.tcp://plc.invalid"
security = "none"
"""


class SetClock(Clock):
    time = ns(0)

    def now(self):
        return SetClock.time


def on_time(second):
    """The samples that arrive just after this second, as (time, value)."""
    return [(second, second)]


def clock_out_by(seconds, since=0):
    return lambda second: [(second + seconds * (second >= since), second)]


def stuck(second):
    return [(-11900, second)]


def in_bursts(second):
    return [(each, each) for each in range(second - 9, second + 1)] if second % 10 == 0 else []


def quiet(_):
    return []


class Run:
    """The service's own inbox, engine and advice over a minute. Nothing connects: the test fills the inbox."""

    def __init__(self, folder, devices, pasted="", measured_offset=None, lag=0):
        """`devices` are by asset, or by asset and signal."""
        summing_model(folder / "sum.onnx", inputs=["a", "b"])
        (folder / "plant.toml").write_text(CONFIG + pasted.removeprefix("[sources.dcs]"))
        SetClock.time = ns(0)
        setup = Setup.load(folder / "plant.toml")
        plan = setup.plan()
        links = setup.links(plan, SetClock())
        engine = Engine(plan.circuit, ns(0), report=links.report)
        source = links.sources["dcs"]
        source.link.measured_offset, source.link.lag = measured_offset, lag
        self.latest = {}
        for second in range(1, 61):
            SetClock.time = ns(second + 0.05)
            for index, (asset, name, _) in enumerate(plan.channels()):
                for time, value in devices.get((asset, name), devices.get(asset, on_time))(second):
                    source.link.add(index, value, ns(time))
            if samples := links.drain()[0]:
                engine.feed(samples)
            for _, results in engine.run(ns(second + 0.99)):
                self.latest |= {record.asset: record for record in results.records()}
            if second % 10 == 0:
                links.advise(setup.lateness())
        self.inbox = source.link
        self.advice = source.timing.advice(setup.lateness()["dcs"])
        self.lines = "\n".join(config_lines(self.advice))
        self.lateness = {asset: batch.lateness / SECOND for batch in plan.batches for asset in batch.assets}


def own(asset, **keys):
    return {"assets": {asset: keys}}


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        ({"p2": clock_out_by(-600)}, own("p2", clock_offset="10min")),
        ({"pump 3.b": clock_out_by(3600)}, own("pump 3.b", clock_offset="-1h")),
        ({("p2", "b"): clock_out_by(-90)}, own("p2", signals={"b": {"clock_offset": "90s"}})),
        ({("p1", "a"): stuck}, own("p1", signals={"a": {"time": "arrival"}})),
        ({"p1": in_bursts}, own("p1", lateness="10.5s")),
        (
            {("p1", "a"): in_bursts, ("p1", "b"): stuck},
            own("p1", lateness="10.5s", signals={"b": {"time": "arrival"}}),
        ),
        (dict.fromkeys(ASSETS, clock_out_by(3600)), {"clock_offset": "-1h"}),
        (dict.fromkeys(ASSETS, in_bursts), {"lateness": "10.5s"}),
    ],
    ids=["slow", "ahead", "one signal", "stuck", "bursts", "two troubles", "all ahead", "all in bursts"],
)
def test_advice_mends_its_device_and_leaves_the_others(tmp_path, devices, expected):
    before = Run(tmp_path, devices)
    troubled = {key if key in ASSETS else key[0] for key in devices}
    assert {asset for asset, result in before.latest.items() if result.quality != "good"} == troubled
    assert tomllib.loads(before.lines) == {"sources": {"dcs": expected}}

    after = Run(tmp_path, devices, before.lines)
    assert not after.advice
    assert {result.quality for result in after.latest.values()} == {"good"}
    for asset in set(ASSETS) - troubled:
        assert (after.latest[asset], after.lateness[asset]) == (before.latest[asset], before.lateness[asset])


def test_the_other_way_that_a_caution_names_works_too(tmp_path):
    devices = {"p2": clock_out_by(-20)}
    (advice,) = Run(tmp_path, devices).advice
    after = Run(tmp_path, devices, "\n".join(re.search(r'(\[.+\]) (lateness = ".+")', advice.caution).groups()))
    assert {result.quality for result in after.latest.values()} == {"good"}
    assert after.lateness == {"p1": 0.7, "p2": 22.6, "pump 3.b": 0.7}


@pytest.mark.parametrize(("step", "offset"), [(-600, "10min"), (600, "-10min")])
def test_after_a_step_of_a_clock_the_advice_is_an_offset_and_is_logged_once(tmp_path, caplog, step, offset):
    with caplog.at_level(logging.WARNING):
        Run(tmp_path, {"p1": clock_out_by(step, since=25)})
    assert caplog.text.count(f'in [sources.dcs.assets.p1] set clock_offset = "{offset}"') == 1


def test_advice_is_taken_back_once_the_clock_is_set(tmp_path):
    run = Run(tmp_path, {"p1": lambda second: [(second - 600 * (second < 35), second)]})
    assert run.inbox.counts["late"] and not run.inbox.advice
    assert run.latest["p1"].quality == "good"


def test_our_own_backlog_is_not_taken_for_a_clock_that_is_out(tmp_path, caplog):
    delayed = dict.fromkeys(ASSETS, clock_out_by(-4))
    assert "clock_offset" in Run(tmp_path, delayed).lines
    caplog.clear()
    run = Run(tmp_path, delayed, lag=2.5)
    assert not run.advice and not run.inbox.advice
    assert "we are behind the broker" in caplog.text


def test_no_setting_is_advised_for_a_device_that_only_repeats_its_last_sample(tmp_path):
    run = Run(tmp_path, {"p1": lambda _: [(-600, 5)]})
    assert not run.lines
    assert "p1 repeats a sample" in run.advice[0].cause


def test_quiet_neighbours_are_taken_along_only_if_the_servers_own_clock_is_out(tmp_path):
    devices = {"p1": clock_out_by(3600), "p2": quiet, "pump 3.b": quiet}
    assert Run(tmp_path, devices, measured_offset=0).lines == '[sources.dcs.assets.p1]\nclock_offset = "-1h"'
    assert Run(tmp_path, devices, measured_offset=-3600 * SECOND).lines == '[sources.dcs]\nclock_offset = "-1h"'


@pytest.mark.parametrize("table", ["assets.p9", "assets.p1.signals.c"])
def test_a_misspelt_name_is_refused(tmp_path, table):
    with pytest.raises(UserError, match=r'no (asset "p9"|signal "c") reads this source'):
        Run(tmp_path, {}, f'[sources.dcs.{table}]\ntime = "arrival"')
