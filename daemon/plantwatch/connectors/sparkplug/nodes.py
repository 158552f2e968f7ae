"""What we know of each edge node, and our requests for its births."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage

from plantwatch.config.bindings import Binding
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.order import Order
from plantwatch.connectors.sparkplug.samples import Metrics
from plantwatch.engine.settings import for_asset


class Held(NamedTuple):
    """A message that came before its turn."""

    message: MQTTMessage
    timestamp: int  # the payload's, in ms
    sent: int  # by our clock, at the latest


@dataclass(slots=True)
class Device:
    """A device, or a node's own metrics."""

    wanted: dict[str, int] = field(default_factory=dict)  # metric -> its first signal
    indexes: list[int] = field(default_factory=list)
    table: Metrics | None = None  # from its birth
    dead: bool = False


@dataclass(slots=True, eq=False)
class Node:
    group: str
    name: str
    devices: dict[str, Device] = field(default_factory=dict)  # "" is the node itself
    order: Order[Held] = field(default_factory=Order)
    session: int | None = None  # bdSeq
    asked: float = -math.inf
    waiting: bool = False  # a packet of its own is yet to be read

    @property
    def indexes(self) -> list[int]:
        return [index for device in self.devices.values() for index in device.indexes]

    def rebirth_request(self, now: int) -> Outgoing:
        """`now` is in ms."""
        payload = spb.Payload(timestamp=now)
        payload.metrics.add(name=spb.REBIRTH, timestamp=now, datatype=spb.Type.BOOLEAN, boolean_value=True)
        return f"{spb.NAMESPACE}/{self.group}/NCMD/{self.name}", payload.SerializeToString(), 0, False


def find_nodes(bindings: Sequence[Binding]) -> tuple[dict[tuple[str, str], Node], list[int]]:
    """By group and name. Also, by signal, the next one that reads the same metric, or -1."""
    nodes: dict[tuple[str, str], Node] = {}
    twins = []
    for index, binding in enumerate(bindings):
        group, name, device_name = address(binding.signal.node or "", binding.asset)
        node = nodes.get((group, name)) or nodes.setdefault((group, name), Node(group, name))
        device = node.devices.get(device_name) or node.devices.setdefault(device_name, Device())
        metric = for_asset(binding.signal.metric or "", binding.asset)
        twins.append(device.wanted.get(metric, -1))
        device.wanted[metric] = index
        device.indexes.append(index)
    return nodes, twins


def address(template: str, asset: str) -> tuple[str, str, str]:
    group, node, device, *_ = *for_asset(template, asset).split("/"), ""
    return group, node, device
