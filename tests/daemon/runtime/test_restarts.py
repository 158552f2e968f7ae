"""Hourly monitors across `kill -9`: the real ticker, journal and board, on a clock that the test moves."""

import asyncio
import errno
import itertools
import json
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from plantwatch.connectors import source as base
from plantwatch.connectors.link import Link
from plantwatch.connectors.links import RunningSink
from plantwatch.engine.fields import Input
from plantwatch.engine.log import LabResult
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Manifest
from plantwatch.monitors.stages.bias import Correction
from plantwatch.monitors.tasks.soft_sensor import Details
from plantwatch.runtime.service import Service
from plantwatch.runtime.setup import Setup
from plantwatch.runtime.ticker import Ticker
from plantwatch.state import journal
from plantwatch.state.journal import Journal
from plantwatch.values.clock import Clock
from plantwatch.values.times import DAY, HOUR, MINUTE, SECOND, format_time
from tests.support import until
from tests.support.models import linear_graph
from tests.support.timeline import EPOCH

UNITS = dict.fromkeys(["hot_in", "hot_out", "cold_in", "cold_out"], "degC") | {"hot_flow": "kg/s", "cold_flow": "kg/s"}
CONFIG = """
sources.plant = { kind = "mqtt", url = "mqtt://127.0.0.1:1" }
sources.lab = { kind = "lab" }
[[assets]]
names = ["x"]
monitors.state = { model = "state.onnx", parameters = { hold = 3 } }
monitors.ash = { model = "ash.onnx" }
[assets.monitors.exchanger]
calculator = "heat_exchanger"
period = "6h"
parameters.hot = "water"
parameters.cold = "water"
parameters.area = 25
parameters.clean = { ua = 50, hot_flow = 10, cold_flow = 20 }
parameters.fouling_limit = 0.4
[assets.signals]
carbon = { source = "lab" }
p = { source = "plant", topic = "p", max_age = "2h" }
""" + "".join(
    f'{name} = {{ source = "plant", topic = "{name}", unit = "{unit}", max_age = "2h" }}\n'
    for name, unit in UNITS.items()
)


class Box:
    """What a subscriber hears from one process after another. Nothing connects."""

    def __init__(self, folder, monkeypatch):
        folder.mkdir()
        (folder / "plant.toml").write_text(CONFIG)
        logits = {"scores": "logits"}
        labels = Manifest(
            task="classify", inputs=(Input("p"),), period=HOUR, window=1, labels=("off", "on"), details=logits
        )
        bundle.save(folder / "state.onnx", bundle.pack(linear_graph([[[-9, 9]]]), labels, np.ones((2, 1, 1))))
        correction = Correction(
            gain=0.5, memory=99 * DAY, reach=None, gate=9, limit=9, spread=1, interval=1, max_age=99 * DAY, keep=DAY
        )
        details = msgspec.to_builtins(Details(unit="%", spread=2.0, correction=correction))
        ash = Manifest(
            task="soft_sensor", inputs=(Input("p"),), period=HOUR, window=2, outputs=("carbon",), details=details
        )
        bundle.save(folder / "ash.onnx", bundle.pack(linear_graph([[[1]], [[1]]]), ash, np.ones((2, 2, 1))))
        self.setup, self.now, self.heard, self.labs = Setup.load(folder / "plant.toml"), EPOCH + MINUTE, [], []
        monkeypatch.setattr(Clock, "now", lambda _: self.now)
        self.start()

    def start(self):
        plan = self.setup.plan()
        links = self.setup.links(plan, Clock())
        links.sinks["test"] = RunningSink(None, Link("test"), SimpleNamespace(configure=id, publish=self._publish))
        self.ticker = Ticker(plan, links, Clock(), Journal(self.setup.state_dir, None))
        links.sources["plant"].link.set_up()
        links.sources["lab"].link.labs += self.labs

    def kill(self):
        self.ticker.journal.close(30)  # what was queued is written, and nothing marks the end

    def _publish(self, results):
        self.heard += [] if results.repeat else map(json.loads, results.payloads)

    async def at(self, time):
        self.now = EPOCH + time
        self.ticker.step(self.now)
        await self.ticker.workers.idle.wait()

    async def hour(self, hour, p=-1):
        """Samples of a fouling exchanger come a minute before the tick."""
        self.now, drop = EPOCH + hour * HOUR - MINUTE, 33 - hour / 100
        source = self.ticker.links.sources["plant"]
        values = dict(zip(UNITS, (80, 80 - drop, 25, 25 + drop / 2, 10, 20), strict=True), p=p)
        source.link.add(range(len(values)), [values[each.name] for each in source.definition[1]])
        await self.at(hour * HOUR + SECOND)

    def lab(self, value):
        self.labs.append(LabResult("x", "carbon", self.now // HOUR * HOUR, self.now, value))
        self.ticker.links.sources["lab"].link.labs.append(self.labs[-1])

    def of(self, monitor):
        return [each for each in self.heard if each["monitor"] == monitor]


@pytest.fixture
async def box(tmp_path, monkeypatch):
    return Box(tmp_path / "box", monkeypatch)


async def test_labels_fouling_fits_and_lab_bias_are_as_if_nothing_had_happened(tmp_path, monkeypatch):
    async def life(name, kills):
        box = Box(tmp_path / name, monkeypatch)
        for hour in range(1, 400):
            await box.hour(hour, p=1 if hour > 394 else -1)
            if hour == 5:
                box.lab(-1)
            if hour in kills:
                box.kill()
                box.now += 10 * MINUTE
                box.start()
        return box

    steady, killed = await life("steady", ()), await life("killed", (100, 390, 396))
    assert [each["values"]["label"] for each in killed.of("state")[-5:]] == ["off"] * 3 + ["on"] * 2
    assert killed.of("exchanger")[-1]["values"]["cleaning"] == "foreseen"
    assert killed.of("ash")[-1]["values"]["carbon_bias"] > 0.1
    for monitor in "state", "exchanger", "ash":
        assert killed.of(monitor) == steady.of(monitor)


async def test_a_restart_within_the_period_shows_the_last_result_and_sends_none_twice(box):
    await box.hour(1)
    box.kill()
    box.now += 20 * MINUTE
    box.start()
    await box.at(HOUR + 21 * MINUTE)
    shown = next(each for each in box.ticker.board.entries().values() if each.results.batch.name == "state")
    assert list(map(json.loads, shown.results.payloads)) == box.of("state")
    assert [each["quality"] for each in box.of("state")] == ["good"]


async def test_a_kill_just_before_the_hour_does_not_cost_its_result(box):
    await box.at(HOUR - 4 * SECOND)
    box.kill()
    box.now += 2 * SECOND
    box.start()
    box.ticker.links.sources["plant"].link.add(range(7), 1)
    await box.at(HOUR + SECOND)
    assert [(each["time"], each["quality"]) for each in box.of("state")] == [(format_time(EPOCH + HOUR), "good")]


@pytest.mark.parametrize("disk", ["fine", "full"])
async def test_a_step_forward_a_kill_and_a_step_back_repeat_no_time(box, monkeypatch, disk):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    await box.hour(1)
    await until(box.ticker.journal._queue.empty)
    with monkeypatch.context() as patch:
        if disk == "full":
            patch.setattr(journal, "write_frame", full)
            await box.at(HOUR + MINUTE)
            await until(lambda: box.ticker.journal.lost and box.ticker.journal._queue.empty())
        await box.hour(3)
        box.kill()
    box.now = EPOCH + HOUR + 2 * MINUTE
    box.start()
    assert not any(
        each.results.values for each in box.ticker.board.entries().values() if each.results.batch.name == "ash"
    )
    for hour in 2, 3, 4:
        await box.hour(hour)
    assert [each["time"] for each in box.of("state")] == [format_time(EPOCH + hour * HOUR) for hour in (1, 2, 3, 4)]
    assert box.of("state")[1]["reason"] == "expired"  # the step passed it over


async def test_expiry_behind_a_clock_that_went_back_does_not_take_the_next_ticks_place(box, monkeypatch):
    await box.hour(1)
    later = Clock().elapsed() + 2 * HOUR
    monkeypatch.setattr(Clock, "elapsed", lambda _: later)
    await box.at(HOUR + MINUTE)
    await box.hour(2)
    assert [each["reason"] for each in box.of("state")] == [None, "expired", None]


async def test_an_inbox_that_overflows_counts_its_loss_and_leaves_no_old_value_good(box, monkeypatch):
    monkeypatch.setattr(base, "MAX_WAITING", 100)
    await box.at(HOUR - SECOND)
    inbox = box.ticker.links.sources["plant"].link
    for value in range(100):
        inbox.add(range(7), value)
    await box.at(HOUR - SECOND)
    await box.at(HOUR + SECOND)
    await box.hour(2)
    assert inbox.counts["dropped"] == 85 * 7
    assert [each["reason"] for each in box.of("state")] == ["bad_input", None]


@pytest.mark.parametrize("readings", range(8))
async def test_a_stall_is_noticed_between_any_two_readings_of_the_clock(box, monkeypatch, readings):
    service, doubts, count = Service(box.setup.path, Clock()), [], itertools.count()
    service.ticker = box.ticker
    monkeypatch.setattr(box.ticker.links, "doubt", lambda held, since: doubts.append(since))
    monkeypatch.setattr(Clock, "now", lambda _: box.now + HOUR * (next(count) >= readings))
    ticking = asyncio.create_task(service._tick())
    await until(lambda: box.ticker.engine.now > box.now)
    ticking.cancel()
    await box.ticker.workers.idle.wait()
    assert doubts == [box.now]
