"""A message gives the same samples by the shortcut as by a full reading."""

import json
import random
from contextlib import suppress
from copy import deepcopy

import numpy as np
import pytest
from paho.mqtt.client import MQTTMessage

from plantwatch.connectors.mqtt import source
from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.payloads.gateways import GATEWAYS, TIMES
from plantwatch.connectors.mqtt.payloads.reader import Reader
from plantwatch.engine.log import take
from tests.daemon.connectors.mqtt.rigs import Heard

MS = 1_798_884_000_000
FORMS = {  # a good message, and the fields that are read
    "flat": ({"a": 1.5, "b": 2, "note": "x"}, ["b", "a"]),
    "timed": ({"time": "2027-01-02T10:00:00Z", "a": 1.5, "quality": 192, "valid": True}, ["a"]),
    "nested": (
        {"ts": MS, "inner": {"a": 1.5, "b": 2.5, "status": "good"}, "c": 3, "errors": {}},
        ["inner.a", "c", "inner.b"],
    ),
    "beside": ({"timestamp": MS, "a": 1.5, "a_quality": "good", "b": 2}, ["a", "b"]),
    "unit": ({"value": 1.5, "unit": "bar", "ts": MS}, ["value"]),
}
ODD = [
    None,
    True,
    False,
    0,
    1,
    64,
    192,
    -2.5,
    2**70,
    MS + 5,
    "",
    "bad",
    "7",
    "psi",
    "1970-01-01T00:00:00Z",
    [],
    {"a": 3},
]
NEW_KEYS = ["error", "quality", "time", "a_quality", "stale", "other"]
KNOWN_KEYS = [(key, role) for rows in GATEWAYS.values() for role, keys in rows.items() for key in keys.split()]


def random_form(draw):
    """With some keys of any gateway, which speak of the whole message, of its inner object or of one field."""
    message = {"a": 1.5, "inner": {"b": 2.5}}
    for key, role in draw.sample(KNOWN_KEYS, draw.randint(1, 3)):
        holder, field = draw.choice([(message, "a"), (message["inner"], "b")])
        usual = [MS, "2027-01-02T10:00:00Z"] if role in TIMES else [True, False, 0, 192, "good", "bar", {"ts": MS}]
        holder[draw.choice([key, f"{field}_{key}"])] = draw.choice(usual)
    return message, ["a", "inner.b"]


def changed(good, draw):
    """Most often just in its numbers."""
    message = deepcopy(good)
    holder = draw.choice([message, message.get("inner", message)])
    for key, value in holder.items():
        holder[key] = draw.uniform(-9, 9) if type(value) is float else value
    key, what = draw.choice(list(holder)), draw.random()
    if what < 0.2:
        holder[key] = draw.choice(ODD)
    elif what < 0.25:
        holder[draw.choice(NEW_KEYS)] = draw.choice(ODD)
    elif what < 0.3:
        del holder[key]
    return json.dumps(message).encode()[: -1 if what > 0.98 else None]


def hear(folder, fields, payloads):
    """The samples, and the problems after each message."""
    signals = {f"s{n}": {"topic": "t", "field": each, "unit": "bar"} for n, each in enumerate(fields)}
    heard, problems = Heard(folder, {"url": "mqtt://host"}, **signals), []
    for payload in payloads:
        message = MQTTMessage(topic=b"t")
        message.payload = payload
        with suppress(Malformed):
            heard.source.on_message(message)
        problems.append(dict(heard.inbox.problems))
    samples = heard.inbox.drain()
    samples = take(samples, np.argsort(samples.channel, kind="stable"))
    own_times = np.where(np.abs(samples.time / 1e6 - MS) < 1e7, samples.time, 0)
    return samples.channel, samples.value, samples.status, own_times, problems, heard.counts


@pytest.mark.parametrize("form", FORMS)
def test_the_shortcut_changes_nothing(form, tmp_path, monkeypatch):
    good, fields = FORMS[form]
    draw, in_full, read = random.Random(0), [], Reader.read
    payloads = [changed(good, draw) for _ in range(2_000)]
    monkeypatch.setattr(source, "TRY_EVERY", 0)
    monkeypatch.setattr(Reader, "read", lambda *given: in_full.append(1) or read(*given))
    quick = hear(tmp_path, fields, payloads)
    assert len(in_full) < 1_300
    monkeypatch.setattr(Reader, "shortcut", lambda *_: None)
    np.testing.assert_equal(quick, hear(tmp_path, fields, payloads))


def test_it_changes_nothing_whatever_keys_a_gateway_adds(tmp_path, monkeypatch):
    draw = random.Random(0)
    forms = [random_form(draw) for _ in range(300)]
    cases = [(fields, [changed(good, draw) for _ in range(12)]) for good, fields in forms]
    monkeypatch.setattr(source, "TRY_EVERY", 0)
    quick = [hear(tmp_path, *case) for case in cases]
    monkeypatch.setattr(Reader, "shortcut", lambda *_: None)
    for case, heard in zip(cases, quick, strict=True):
        np.testing.assert_equal(heard, hear(tmp_path, *case), str(case))


@pytest.mark.parametrize("envelope", [{}, {"ts": MS + 60_000}])
def test_a_value_that_is_sent_again_keeps_its_own_old_time(envelope, tmp_path):
    payload = json.dumps(envelope | {"flow": 1.5, "flow_ts": MS}).encode()
    _, values, _, times, _, _ = hear(tmp_path, ["flow"], [payload] * 3)
    assert times[values == 1.5].tolist() == [MS * 10**6] * 3
