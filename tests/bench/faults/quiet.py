"""The parts of the plant that speak only when something changes, so that silence must not be taken for proof."""

import asyncio
import json
from collections import defaultdict

import paho.mqtt.client as paho

from plantwatch.values.times import DAY, NEVER, SECOND, format_time

SENTINEL = -7999


class Truth:
    """When each value was the right one, on the daemon's clock."""

    def __init__(self, rig):
        self._rig, self.value = rig, None
        self.spans = defaultdict(list)

    def begin(self, value):
        """The value before it stays right too, until `settle`."""
        self.value = value
        self.spans[value].append([self._rig.host_now() - SECOND, NEVER])

    def settle(self):
        now = self._rig.published_until()
        for value, spans in self.spans.items():
            for span in spans[:-1] if value == self.value else spans:
                span[1] = min(span[1], now)

    def set(self, value):
        self.begin(value)
        self.settle()

    def holds(self, value, time, grace):
        return any(start <= time <= end + grace for start, end in self.spans.get(value, ()))


class Gateway:
    """Publishes a retained value without a time when it changes, and a retained "online" with a last will."""

    def __init__(self, rig, broker, assets):
        self.truth, self.still = Truth(rig), False
        self._broker, self._assets, self._client, self._count = broker, assets, None, 0
        self.truth.set(0)

    def start(self):
        def announce(*_):
            self._publish()
            client.publish("field/status", "online", 1, retain=True)

        client = self._client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.will_set("field/status", "offline", 1, retain=True)
        client.on_connect = announce
        client.connect("127.0.0.1", self._broker.port)
        client.loop_start()

    def stop(self):
        client, self._client = self._client, None
        client.disconnect()
        client.loop_stop()

    def change(self, value=None):
        self._count += 1
        self.truth.set(value or self._count)
        self._publish()

    async def play(self, random):
        while True:
            await asyncio.sleep(random.choice([0.2, 0.5, 1, 4]))
            if not self.still:
                self.change()

    async def flood(self):
        """1,000 messages a second on another topic, large enough to fill the sockets' buffers at once."""
        payload = json.dumps({"value": 1, "text": "x" * 4000})
        while True:
            for _ in range(50):
                self._client.publish("field/noise", payload)
            await asyncio.sleep(0.05)

    def _publish(self):
        value = self.truth.value
        values = {asset: value if value == SENTINEL else base + value for asset, base in self._assets.items()}
        if self._client:
            self._client.publish("field/e", json.dumps(values), retain=True)


class LabSheet:
    """A lab's file, and the results that should stand by sample time. The newest of those is the truth."""

    def __init__(self, rig, assets):
        self.truth, self.path = Truth(rig), rig.folder / "sheet.csv"
        self.rows, self.standing = {}, {}
        self._assets, self._first, self._count = assets, rig.plant_now() - DAY, 0
        self.add()
        self.save()

    def fresh(self):
        self._count += 1
        return self._count

    def add(self):
        value = self.fresh()
        self.enter(self._first + value * SECOND, value)

    def enter(self, time, value):
        self.rows[time] = self.standing[time] = value

    def save(self, rows=None):
        lines = [
            f"{format_time(time)},{asset},{base + value}"
            for time, value in (self.rows if rows is None else rows).items()
            for asset, base in self._assets.items()
        ]
        self.truth.set(self.standing[max(self.standing)])
        self.path.write_text("\n".join(["sample_time,asset,f", *lines]))
