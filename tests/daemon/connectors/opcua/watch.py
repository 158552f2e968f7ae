"""The real source and the real engine, wired as the service wires them."""

import asyncio
import json
import time
from contextlib import suppress

import numpy as np

from plantwatch.config.bindings import bindings_by_source
from plantwatch.connectors.link import Context
from plantwatch.connectors.source import Inbox
from plantwatch.engine.core import Engine
from plantwatch.engine.quality import Reason, reason_of
from plantwatch.runtime.setup import Setup
from tests.support import until
from tests.support.models import summing_model

DCS = {"source": "dcs"}
QUICK = {"security": "none", "sampling": "20ms", "publishing": "20ms", "timeout": "1s"}


def toml_keys(table):
    return "\n".join(f"{key} = {json.dumps(value, default=str)}" for key, value in table.items())


class Watch:
    """`nodes` maps signals to node ids or to all their keys, or lists the names of nodes in urn:plant."""

    def __init__(self, folder, url, nodes, **source):
        nodes = nodes if isinstance(nodes, dict) else {name: f"nsu=urn:plant;s={name}" for name in nodes}
        summing_model(folder / "sum.onnx", inputs=list(nodes))
        tables = {name: {"node": node} if isinstance(node, str) else node for name, node in nodes.items()}
        signals = "\n".join(f"[assets.signals.{name}]\n{toml_keys(DCS | keys)}" for name, keys in tables.items())
        (folder / "plant.toml").write_text(
            f'[sources.dcs]\nkind = "opcua"\nurl = "{url}"\n{toml_keys(QUICK | source)}\n'
            f'[[assets]]\nnames = ["unit"]\n{signals}\n[assets.monitors.sum]\nmodel = "sum.onnx"'
        )
        setup = Setup.load(folder / "plant.toml")
        plan, settings = setup.plan(), setup.config.sources["dcs"]
        channels, bindings = bindings_by_source(plan)["dcs"]
        self._channels, self._names = np.array(channels), [each.name for each in bindings]
        self._engine = Engine(plan.circuit, time.time_ns())
        self.inbox = Inbox("dcs", settings, len(bindings), Context(folder))
        self._source = settings.create(bindings, self.inbox, Context(folder))
        self.samples = {name: [] for name in nodes}  # every (time, value, status) that the source gave

    async def __aenter__(self):
        self._task = asyncio.create_task(self._source.run())
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task

    def state(self):
        """Each signal's value if it is good, else the reason why not."""
        if (batch := self.inbox.drain()) is not None:
            for index, *sample in zip(batch.channel, batch.time, batch.value, batch.status, strict=True):
                self.samples[self._names[index]].append(sample)
            self._engine.feed(batch._replace(channel=self._channels[batch.channel]))
        now = self._engine.current()
        reasons = reason_of(np.where(now.expires < time.time_ns(), now.lapse, now.verdict))
        return {
            name: Reason(reasons[at]).text or now.value[at]
            for name, at in zip(self._names, self._channels, strict=True)
        }

    async def shows(self, **expected):
        with suppress(AssertionError):
            return await until(lambda: expected.items() <= self.state().items(), timeout=20)
        assert {name: self.state()[name] for name in expected} == expected, self.inbox.detail
        return None

    async def says(self, text):
        with suppress(AssertionError):
            return await until(lambda: text in self.inbox.detail, timeout=20)
        assert text in self.inbox.detail
        return None
