"""Results as a Sparkplug B edge node, with a device for each asset."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from paho.mqtt.client import MQTTMessage

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.backfill import Backfill
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.documents import find, parse
from plantwatch.connectors.mqtt.handler import Handler, Malformed
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSinkSettings
from plantwatch.connectors.source import SourceSettings
from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.spb import Type
from plantwatch.engine.results import Results, shorten
from plantwatch.engine.task import Batch
from plantwatch.state.outbox import Message
from plantwatch.values.times import MILLISECOND

_CODES = {
    "sparkplug": {"good": spb.GOOD, "uncertain": spb.STALE, "bad": spb.BAD},  # it has no code for uncertain
    "ignition": {"good": spb.GOOD, "uncertain": 0x40000100, "bad": 0x80000200},  # it goes by the top two bits
}
_ABOUT = {"quality": Type.STRING, "reason": Type.STRING, "signal": Type.STRING, "model": Type.STRING}
_ABOUT |= {"valid_until": Type.DATETIME}


class SparkplugSinkSettings(BrokerSinkSettings, frozen=True, kw_only=True):
    group: str
    node: str = "plantwatch"
    primary_host: str | None = None
    quality_codes: Literal["sparkplug", "ignition"] = "sparkplug"

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in "group", "node", "primary_host":
            if (text := getattr(self, key)) is not None:
                spb.check_id(key, text)

    def check_loop(self, batches: Sequence[Batch], source: SourceSettings, bindings: Sequence[Binding]) -> None:
        tails = [f"{kind}/{self.node}" for kind in ("NBIRTH", "NDEATH")]
        assets = {asset for batch in batches for asset in batch.assets}
        tails += [f"{kind}/{self.node}/{asset}" for kind in ("DBIRTH", "DDATA") for asset in assets]
        self.refuse_loop([f"{spb.NAMESPACE}/{self.group}/{tail}" for tail in tails], source, bindings, "node")

    def create(self, name: str, link: Link, context: Context) -> "SparkplugSink":
        return SparkplugSink(name, self, link, context)


class _Metric(NamedTuple):
    name: str
    type: Type
    unit: str | None = None


class _Row(NamedTuple):
    """One result."""

    time: int  # ms
    quality: int
    values: tuple[Any, ...]  # by metric


class SparkplugSink(Handler):
    leaves_with_will = True

    def __init__(self, name: str, settings: SparkplugSinkSettings, link: Link, context: Context) -> None:
        self._settings, self._clock = settings, context.clock
        self._codes = _CODES[settings.quality_codes]
        self._node = settings.node + ("" if context.shard is None else f"-{context.shard}")
        self._state = settings.primary_host and f"{spb.NAMESPACE}/STATE/{settings.primary_host}"
        filters = [self._topic("NCMD"), *filter(None, [self._state])]
        self._connection = Connection(settings, link, context, self, filters=filters, qos=1)
        self._backfill = Backfill(name, settings, link, context)
        self._metrics: dict[Batch, tuple[_Metric, ...]] = {}
        self._declared: dict[str, set[_Metric]] = {}  # by asset
        self._latest: dict[Batch, Sequence[_Row | None]] = {}  # by asset
        self._session = self._seq = self._host_time = 0
        self._born = self._host_online = False

    def configure(self, batches: Sequence[Batch]) -> None:
        kept = {
            (identity, self._metrics[batch]): row
            for batch, rows in self._latest.items()
            for identity, row in zip(batch.identities, rows, strict=True)
        }
        self._metrics = {batch: tuple(_describe(batch)) for batch in batches}
        self._latest = {
            batch: [kept.get((each, self._metrics[batch])) for each in batch.identities] for batch in batches
        }
        declared: dict[str, set[_Metric]] = defaultdict(set)
        for batch, metrics in self._metrics.items():
            for asset in batch.assets:
                declared[asset].update(metrics)
        if self._born and declared != self._declared:
            gone = self._declared.keys() - declared.keys()
            self._connection.send([self._message("DDEATH", self._payload(), asset) for asset in gone])
            self._born = False  # the next turn gives birth
            self._backfill.allowed.clear()
        self._declared = dict(declared)

    def publish(self, results: Results) -> None:
        batch = results.batch
        if not (metrics := self._metrics.get(batch)):
            return
        before = self._latest[batch]
        rows = list(_rows(results, len(metrics), self._clock.now(), self._codes))
        self._latest[batch] = rows
        unsent, messages = [], []
        for index, (asset, row) in enumerate(zip(batch.assets, rows, strict=True)):
            payload = self._payload()
            if self._born:
                _add(payload, metrics, row, before[index])
                if payload.metrics:
                    messages.append(self._message("DDATA", payload, asset))
            elif not results.repeat:
                _add(payload, metrics, row, None)
                unsent.append((asset, payload.SerializeToString()))
        self._connection.send(messages)
        self._backfill.keep(unsent)

    async def run(self) -> None:
        await self._backfill.run(self._connection, self._as_history)

    def will(self) -> Outgoing:
        self._session = (int(self._backfill.outbox.notes.get("bdSeq", b"-1")) + 1) % 256
        return self._death()

    def on_dialled(self) -> None:
        self._backfill.outbox.note("bdSeq", b"%d" % self._session)

    def farewell(self) -> list[Outgoing]:
        self._born = False
        return [self._death()]

    def on_turn(self) -> None:
        if not self._born and (self._host_online or not self._state):
            self._give_birth()

    def on_message(self, message: MQTTMessage) -> None:
        if message.topic == self._state:
            state = parse(message.payload)
            online, time = find(state, "online"), find(state, "timestamp")
            if not isinstance(online, bool) or not isinstance(time, int):
                raise Malformed('a Sparkplug 3.0 STATE has "online" and "timestamp"')
            if time >= self._host_time:  # else it is the will of a connection that has been replaced
                self._host_time, self._host_online = time, online
                if self._born and not online:
                    self._connection.drop(f'the primary host "{self._settings.primary_host}" went offline')
        elif self._born and not message.retain:
            metrics = spb.metrics_of(message.payload)
            if any(metric.name == spb.REBIRTH and metric.boolean_value for metric in metrics):
                self._born = False  # so that any number of requests in one read get one birth

    def on_down(self, unsettled: list[Outgoing]) -> None:
        self._born, self._host_online, self._host_time = False, False, 0
        self._backfill.allowed.clear()
        self._backfill.keep([(topic.split("/")[4], data) for topic, data, _, _ in unsettled if self._is_data(topic)])

    def _give_birth(self) -> None:
        self._born, self._seq = True, 0
        node = self._payload()
        node.metrics.add(name="bdSeq", timestamp=node.timestamp, datatype=Type.INT64, long_value=self._session)
        node.metrics.add(name=spb.REBIRTH, timestamp=node.timestamp, datatype=Type.BOOLEAN, boolean_value=False)
        devices = {asset: self._payload() for asset in self._declared}
        for batch, metrics in self._metrics.items():
            nothing = _Row(node.timestamp, self._codes["bad"], ("bad", "warming_up", *[None] * (len(metrics) - 2)))
            for asset, row in zip(batch.assets, self._latest[batch], strict=True):
                _add(devices[asset], metrics, row or nothing, None, units=True)
        messages = [self._message("NBIRTH", node)]
        self._connection.send(messages + [self._message("DBIRTH", each, asset) for asset, each in devices.items()])
        self._backfill.allowed.set()

    def _as_history(self, unsent: list[Message]) -> list[Outgoing]:
        """Leaves out what the births no longer declare, as a host would take that for a fault."""
        messages = []
        for asset, data in unsent:
            payload = self._payload()
            declared = {metric[:2] for metric in self._declared.get(asset, ())}
            payload.metrics.extend(m for m in spb.decode(data).metrics if (m.name, m.datatype) in declared)
            for metric in payload.metrics:
                metric.is_historical = True
            if payload.metrics:
                messages.append(self._message("DDATA", payload, asset))
        return messages

    def _death(self) -> Outgoing:
        payload = spb.Payload()
        payload.metrics.add(name="bdSeq", datatype=Type.INT64, long_value=self._session)
        return self._topic("NDEATH"), payload.SerializeToString(), 1, False

    def _payload(self) -> Any:
        return spb.Payload(timestamp=self._clock.now() // MILLISECOND)

    def _message(self, kind: str, payload: Any, device: str = "") -> Outgoing:
        payload.seq, self._seq = self._seq, (self._seq + 1) % 256
        return self._topic(kind) + (device and f"/{device}"), payload.SerializeToString(), 0, False

    def _topic(self, kind: str) -> str:
        return f"{spb.NAMESPACE}/{self._settings.group}/{kind}/{self._node}"

    def _is_data(self, topic: str) -> bool:
        return topic.startswith(self._topic("DDATA"))


def _describe(batch: Batch) -> Iterator[_Metric]:
    """The metrics of a monitor: `_ABOUT`, then the values."""
    yield from (_Metric(f"{batch.name}/{name}", kind) for name, kind in _ABOUT.items())
    for field in batch.fields:
        name = f"{batch.name}/values/{field.name}"
        kind = Type.STRING if field.labels else Type.DOUBLE_ARRAY if field.steps else Type.DOUBLE
        yield from (_Metric(each, kind, field.unit) for each in [f"{name}/{key}" for key in field.keys] or [name])


def _rows(results: Results, metrics: int, now: int, codes: Mapping[str, int]) -> Iterator[_Row]:
    """One tick's results, by asset."""
    batch = results.batch
    time = int(results.times[0]) or now
    columns: list[Any] = []
    for field in batch.fields if results.values else ():
        columns += shorten(results.values[field.name][0].T).tolist() if field.keys else [results.column(field)]
    verdicts = results.verdicts[0].tolist()
    explained = {verdict: results.explain(verdict) for verdict in set(verdicts)}
    valid_until = (time + batch.valid_for) // MILLISECOND
    nulls = [None] * (metrics - len(_ABOUT))
    for index, (verdict, model) in enumerate(zip(verdicts, results.models, strict=True)):
        about = explained[verdict]
        values = nulls if about[0] == "bad" else [column[index] for column in columns]
        yield _Row(time // MILLISECOND, codes[about[0]], (*about, model, valid_until, *values))


def _add(payload: Any, metrics: Sequence[_Metric], row: _Row, before: _Row | None, *, units: bool = False) -> None:
    """Add the metrics that differ from the row before, or all of them."""
    requalified = not before or before.quality != row.quality
    for index, ((name, kind, unit), value) in enumerate(zip(metrics, row.values, strict=True)):
        if before and not requalified and before.values[index] == value:
            continue
        metric = payload.metrics.add(name=name, timestamp=row.time, datatype=kind)
        if value is None or (isinstance(value, float) and math.isnan(value)):
            metric.is_null = True
        elif kind is Type.DOUBLE:
            metric.double_value = value
        elif kind is Type.STRING:
            metric.string_value = value if isinstance(value, str) else ", ".join(value)
        elif kind is Type.DATETIME:
            metric.long_value = value
        else:
            metric.bytes_value = struct.pack(f"<{len(value)}d", *value)
        # Good goes without saying, but a host that keeps properties must hear that it is back.
        quality = row.quality if index >= len(_ABOUT) and (requalified or row.quality != spb.GOOD) else None
        if properties := spb.write_properties(quality, unit if units else None):
            metric.properties = properties
