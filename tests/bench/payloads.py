"""The CPU time that an MQTT source takes to read a payload: usual ones with ten signals, and the largest ones.

python -m tests.bench.payloads
"""

import json
import time
from contextlib import suppress
from pathlib import Path

from paho.mqtt.client import MQTTMessage

from tests.daemon.connectors.mqtt.rigs import Heard

MS = 1_798_884_000_000
VALUES = {f"x{number}": number + 0.5 for number in range(10)}
FIELDS = [{"field": name} for name in VALUES]
TAGS = [{"tag": name} for name in VALUES]
RECORDS = [{"id": name, "v": value, "q": True, "t": MS} for name, value in VALUES.items()]

USUAL = {
    "flat": (VALUES | {"time": MS}, FIELDS),
    "flat, with a quality": (VALUES | {"time": MS, "quality": 192}, FIELDS),
    "numbers in quotes": ({name: str(value) for name, value in VALUES.items()}, FIELDS),
    "an object for each": ({name: {"value": v, "quality": 192, "time": MS} for name, v in VALUES.items()}, FIELDS),
    "Kepware": ({"timestamp": MS, "values": RECORDS}, TAGS),
}
LARGEST = {
    "70,000 Kepware records": ({"values": RECORDS * 7_000}, TAGS),
    "99,000 unlike records": ([{f"k{number}": 1} for number in range(99_000)], FIELDS),
    "49,000 keys": ({f"k{number}_a": 1 for number in range(49_000)} | VALUES, FIELDS),
    "a million empty lists": ([[]] * 1_000_000, FIELDS),
}


def seconds(payload, signals, repeats):
    named = {f"s{number}": {"topic": "t"} | keys for number, keys in enumerate(signals)}
    heard, message = Heard(Path(), {"url": "mqtt://127.0.0.1"}, **named), MQTTMessage(topic=b"t")
    message.payload = json.dumps(payload).encode()
    began = time.process_time()
    with suppress(ValueError):  # past a limit
        for _ in range(repeats):
            heard.source.on_message(message)
    return (time.process_time() - began) / repeats


if __name__ == "__main__":
    for name, case in USUAL.items():
        print(f"{name:24}{min(seconds(*case, 5_000) for _ in range(5)) * 1e6:8.1f} us")
    for name, case in LARGEST.items():
        print(f"{name:24}{seconds(*case, 1):8.2f} s")
