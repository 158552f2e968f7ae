"""An engine on a table top: signals and monitors as in a config, times in seconds."""

import numpy as np

from plantwatch.config.assets import Assets
from plantwatch.config.plan import make_plan
from plantwatch.config.wired_block import Traits
from plantwatch.engine.core import Engine
from plantwatch.engine.fields import Field, Input
from plantwatch.engine.log import LabResult, Samples
from plantwatch.engine.stage import Outcome, Stage
from plantwatch.engine.task import Task
from plantwatch.values.settings import convert
from plantwatch.values.times import SECOND

EPOCH = 1_798_848_000 * SECOND  # 2027-01-02
SOURCES = {
    "poll": Traits(SECOND // 2),
    "other": Traits(SECOND // 2, origin="another broker"),
    "slow": Traits(6 * SECOND),
    "change": Traits(SECOND // 2, on_change=True),
    "lab": Traits(lab=True),
}


def ns(seconds):
    return EPOCH + round(seconds * 1000) * 1_000_000


class Sum(Task):
    """`now` is the sum of the newest row, `total` of the window, and `calls` the usable ticks so far."""

    id = kind = "sum"
    fields = Field("now"), Field("total"), Field("calls")

    def __init__(self, inputs=("a",), window=1, period=1):
        self.inputs = [Input(each) if isinstance(each, str) else each for each in inputs]
        self.window, self.period = window, round(period * 1000) * 1_000_000

    @classmethod
    def stages(cls, batch):
        return [Summing()]


class Summing(Stage):
    name = "sum"

    def initial_state(self, assets):
        return {"calls": np.zeros(assets)}

    def run(self, block, state):
        assert np.isfinite(block.windows[block.usable]).all()
        calls = state["calls"] + block.usable.cumsum(axis=0)
        values = {"now": block.windows[:, :, -1].sum(2), "total": block.windows.sum((2, 3)), "calls": calls}
        return Outcome(values, state={"calls": calls[-1]})


class Timeline:
    def __init__(self, tasks=None, signals=None, *, assets=("x",), monitors=None, start=0, live=False, after=None):
        tasks = tasks if isinstance(tasks, dict) else {"m": tasks or Sum()}
        given = {each.name: {} for task in tasks.values() for each in task.inputs} | (signals or {})
        table = {
            "names": list(assets),
            "signals": {name: each if "monitor" in each else {"source": "poll"} | each for name, each in given.items()},
            "monitors": {name: {"model": name} | (monitors or {}).get(name, {}) for name in tasks},
        }
        self.plan = make_plan([convert(table, Assets)], SOURCES, lambda monitor, _: tasks[monitor.model.name])
        self.channel = {(asset, name): number for number, (asset, name, _) in enumerate(self.plan.channels())}
        self.troubles = []
        now, tables = (after.engine.now, after.engine.snapshot()) if after else (ns(start) - 1, [])
        self.engine = Engine(self.plan.circuit, now, tables, live=live, report=self._report)
        self.results = []

    @property
    def runner(self):
        (only,) = self.engine.runners.values()
        return only

    def _report(self, kind, channels):
        self.troubles += [kind] * len(channels)

    def send(self, time, value=0.0, signal="a", *, arrival=None, status=0, asset="x"):
        """Ticks that close before the sample arrives are run first."""
        arrival = ns(time if arrival is None else arrival)
        self._run(arrival - 1)
        self.engine.feed(Samples.of(self.channel[asset, signal], ns(time), arrival, value, status))

    def play(self, text, signal="a", start=0):
        """A sample per second; a dot is none."""
        for second, word in enumerate(text.split(), start):
            if word != ".":
                self.send(second, float(word), signal)
        self.until(second + 0.5)
        return self

    def lab(self, sampled, reported, value, signal="a"):
        self.engine.feed_labs([LabResult("x", signal, ns(sampled), ns(reported), value)])

    def until(self, seconds):
        self._run(ns(seconds))

    def _run(self, now):
        for job, results in self.engine.run(now):
            assert job.error is None or isinstance(job.error, ZeroDivisionError), job.error
            self.results += results.records()

    def of(self, monitor="m", asset="x"):
        return [each for each in self.results if (each.monitor, each.asset) == (monitor, asset)]

    def shown(self, monitor="m", asset="x", field="f0"):
        """A word per tick: the value if good, value?reason if uncertain, and else the reason."""

        def word(result):
            if result.quality == "bad":
                assert result.values == {}
                return result.reason
            return f"{getattr(result.values, field):g}" + (f"?{result.reason}" if result.reason else "")

        return " ".join(map(word, self.of(monitor, asset)))
