"""Payloads as gateways write them, read with the address alone."""

import asyncio
import math
import re
import tomllib

import pytest

from plantwatch.connectors.mqtt.browse import browse_broker
from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND
from tests.daemon.connectors.mqtt.rigs import Payloads

MS = 1_798_884_000_000
ISO = "2027-01-02T10:00:00.0000001Z"
T = MS * 10**6
DAY = 86_400 * SECOND
FLOW = {"field": "flow"}
NO_LINK = {"Symbol": "BadNoCommunication", "Code": 0x80310000}


def kepware(ok):
    flow = {"id": "Line.Flow", "v": 41.5 if ok else 0, "q": ok, "t": MS}
    return {"timestamp": MS + 50, "values": [flow, {"id": "Line.Level", "v": 7, "q": True, "t": MS}]}


def siemens(ok):
    flow = {"id": "101", "val": 41.5 if ok else 0, "ts": ISO, "qc": 2 if ok else 0}
    return {"seq": 1, "vals": [flow, {"id": "102", "val": 7, "ts": ISO, "qc": 3}]}


def siemens_batches(ok):
    return {"seq": 1, "records": [{"rseq": 1, "ts": ISO, "vals": siemens(ok)["vals"]}]}


def neuron_tags(ok):
    flow = {"name": "Flow", "value": 41.5} if ok else {"name": "Flow", "error": 3002}
    return {"node": "plc", "group": "g", "timestamp": MS, "tags": [flow, {"name": "Level", "value": 7}]}


def neuron_values(ok):
    values, errors = ({"Flow": 41.5}, {}) if ok else ({}, {"Flow": 3002})
    return {"node": "plc", "timestamp": MS, "values": values | {"Level": 7}, "errors": errors, "metas": {}}


def data_values(ok):
    flow = {"Value": 41.5} if ok else {"StatusCode": NO_LINK}
    return {"Flow": flow | {"SourceTimestamp": ISO}, "Level": {"Value": 7, "SourceTimestamp": ISO}}


def pubsub(ok):
    messages = [
        {"DataSetWriterId": writer, "SequenceNumber": 5, "Payload": {"PV": value}}
        for writer, value in enumerate(data_values(ok).values(), 1)
    ]
    return {"MessageId": "1", "MessageType": "ua-data", "Messages": messages}


def opc_samples(ok):
    return [{"NodeId": f"nsu=urn:a;s={name}", "DisplayName": "PV", "Value": v} for name, v in data_values(ok).items()]


def chirpstack(ok):
    measured = {"flow": 41.5, "flowValid": ok, "level": 7}
    return {"time": ISO, "fCnt": 9, "data": "AQI=", "object": measured, "rxInfo": [{"gatewayId": "02", "rssi": -99}]}


def things_stack(ok):
    measured = {"flow": {"value": 41.5, "status": "OK" if ok else "Sensor fault"}, "level": 7}
    uplink = {"f_cnt": 9, "decoded_payload": measured, "rx_metadata": [{"rssi": -99}], "received_at": ISO}
    return {"end_device_ids": {"device_id": "tank"}, "received_at": ISO, "uplink_message": uplink}


def ifm(ok):
    flow = {"code": 200, "data": 41.5} if ok else {"code": 503}
    ports = {"/port[1]/flow": flow, "/port[2]/iolinkdevice/pdin": {"code": 200, "data": "0007"}}
    return {"code": "event", "cid": 1, "time": MS, "data": {"eventno": "1", "payload": ports}}


def two_lists(ok):
    inputs = [{"id": 1, "value": 41.5, "success": ok}]
    return {"ts": MS, "inputs": inputs, "outputs": [{"id": 1, "value": 7, "success": True}]}


def rows(ok):
    return [[MS, 41.5 if ok else None, 7]]


GATEWAYS = [kepware, siemens, siemens_batches, neuron_tags, neuron_values, pubsub, opc_samples]
GATEWAYS += [chirpstack, things_stack, ifm, two_lists, rows]


def test_the_lines_of_browse_give_each_value_with_its_time_and_no_good_one_at_a_fault(broker):
    for gateway in GATEWAYS:
        broker.publish(gateway.__name__, gateway(True), retain=True)
    lines = asyncio.run(browse_broker(BrokerSourceSettings(kind="mqtt", url=broker.url), seconds=0.5))
    pasted = tomllib.loads("\n".join(lines)).values()
    for gateway in GATEWAYS:
        payloads = Payloads(*(each for each in pasted if each["topic"] == gateway.__name__))
        healthy = payloads.states(gateway(True))
        assert sorted(healthy) == [7, 41.5], gateway.__name__
        assert {time for _, _, time, _ in payloads.read(gateway(True))} == {T}, gateway.__name__
        assert payloads.states(gateway(False)) == [each if each == 7 else "bad" for each in healthy], gateway.__name__
        assert len(payloads.inbox.problems) == (gateway is not rows)
        assert payloads.states(gateway(True)) == healthy and not payloads.inbox.problems


@pytest.mark.parametrize(
    "message",
    [
        lambda device, value: {"node": device, "tags": [{"name": "Flow", "value": value}]},
        lambda device, value: {"node": device, "values": {"Flow": value}, "errors": {}},
        lambda device, value: {"deviceId": device, "flow": value},
        lambda device, value: [{"deviceId": device, "flow": value}],
        lambda device, value: {"deviceId": device, "tagName": "Flow", "value": value},
        lambda device, value: {"deviceId": device, "readings": [{"flow": value, "ts": MS}]},
        lambda device, value: {"PublisherId": device, "Messages": [{"DataSetWriterId": 1, "Payload": {"F": value}}]},
    ],
)
async def test_devices_that_share_a_topic_are_kept_apart(broker, message):
    settings = BrokerSourceSettings(kind="mqtt", url=broker.url)
    browsing = asyncio.create_task(browse_broker(settings, seconds=0.3))
    while not browsing.done():
        broker.publish("all", message("a", 1))
        broker.publish("all", message("b", 2))
        await asyncio.sleep(0.02)
    payloads = Payloads(*tomllib.loads("\n".join(browsing.result())).values())
    assert [payloads.states(message("a", 1)), payloads.states(message("b", 2))] == [[1, None], [None, 2]]
    assert payloads.states({"node": "b", "error": "timeout"}) == [None, "bad"]


SAID = {
    "bad": [
        *({"q": False}, {"Quality": "Bad"}, {"QUALITY": 24}, {"quality_code": -2147483132}, {"qc": 0}, {"qx": 0x1000}),
        *({"StatusCode": 0x80310000}, {"statusCode": 500}, {"Status": NO_LINK}, {"status": "Timeout"}),
        *({"isValid": False}, {"valid": 0}, {"success": "false"}, {"stale": True}, {"error": "no answer"}),
        *({"err": 3}, {"error": {"message": "x"}}, {"errors": ["x"]}, {"state": "offline"}, {"code": 531}),
        *({"flow_quality": "bad"}, {"flowError": 1}, {"quality": {"flow": "bad", "level": "good"}}),
        *({"meta": {"quality": "bad"}}, {"status": {"online": False}}, {"quality": {"validity": "invalid"}}),
        *({"time": "1601-01-01T00:00:00Z"}, {"Time": 0}, {"ts": 86_000}, {"timestamp": "1970-01-01T00:00:05Z"}),
        *({"quality": 1}, {"q": "so-so"}, {"error": 0.25}, {"fault": "active"}, {"online": "off"}),
        {"DataSetWriterId": 1, "Status": 0x8031},
    ],
    "uncertain": [{"qc": 1}, {"qx": 0x44}, {"quality": 1073742085}, {"StatusCode": 0x40900000}, {"status": 3}],
    1.5: [
        *({"q": True}, {"quality": 192}, {"qc": 2}, {"qx": 0x3080}, {"StatusCode": 0}, {"StatusCode": {}}),
        *({"StatusCode": {"Code": 0, "Symbol": "Good"}}, {"status": "Running"}, {"state": "heating"}, {"state": 3}),
        *({"error": None}, {"error": 0}, {"error": "No error"}, {"errors": {"level": 1}}, {"code": "event"}),
        *({"t": 21.5}, {"date": "2020-01-01"}, {"flow_time": 12}, {"level_quality": "bad"}, {"time": None}),
        *({"quality": {"level": "bad"}}, {"status": {"battery": 3}}, {"DataSetWriterId": 1, "Status": 0}),
    ],
}


@pytest.mark.parametrize(("meaning", "said"), [(key, each) for key, many in SAID.items() for each in many], ids=str)
def test_what_is_said_beside_or_above_a_value_counts(meaning, said):
    flat = Payloads(FLOW)
    assert flat.states({"flow": 1.0}) == [1]  # the keys that it has learnt must not hide a new one
    assert flat.states({"flow": 1.5} | said) == [meaning]
    if not any("flow" in key for key in said):
        assert Payloads({"field": "a.flow"}).states({"a": {"flow": 1.5}} | said) == [meaning]


@pytest.mark.parametrize(
    "said",
    [
        *({key: MS - DAY // 10**6} for key in ("timestamp", "Time", "ts", "T", "@timestamp", "flow_ts", "last_seen")),
        {"time": MS, "lastUpdate": "2027-01-01T10:00:00Z"},
        {"ServerTimestamp": ISO, "SourceTimestamp": "2027-01-01T10:00:00Z"},
        {"header": {"ts": "2027-01-01T10:00:00Z"}},
    ],
    ids=str,
)
def test_an_old_time_is_the_time_of_the_sample(said):
    assert Payloads(FLOW).read({"flow": 1} | said) == [(0, 1, T - DAY, 0)]


def test_a_key_that_is_a_signal_is_no_time_or_quality_but_only_where_it_is_one():
    fields = [{"field": name} for name in ("flow", "q", "time", "a.flow")] + [{"field": "error", "time_field": "at"}]
    payload = {"flow": 1, "q": 0, "time": 5, "error": 7, "a": {"flow": 2, "q": False}}
    assert Payloads(*fields).states(payload) == [1, 0, 5, "bad", 7]
    tags = Payloads({"tag": "Line.Level", "field": "q"}, {"tag": "Line.Flow"})
    assert tags.states(kepware(False)) == [1, "bad"]


def test_a_fault_in_place_of_the_values_ends_those_of_its_own_publisher():
    payloads = Payloads({"tag": "A"}, {"tag": "B"})
    for tag in "AB":
        payloads.read({"values": [{"id": tag, "v": 1}]}, topic=tag)
    assert payloads.states({"error": "timeout"}, topic="A") == ["bad", None]
    assert payloads.states({"error": "timeout", "values": []}, topic="B") == [None, "bad"]
    assert payloads.states({"values": [{"id": "A"}]}) == ["bad", None]
    assert Payloads(FLOW).states({"error": "timeout"}) == ["bad"]
    assert Payloads({"field": "a.Value"}).states({"a": {"StatusCode": NO_LINK}}) == ["bad"]


def test_records_of_several_sensors_are_never_merged_into_a_signal_without_a_tag():
    with pytest.raises(Malformed, match='no field "v"'):
        Payloads({"field": "v"}).read(kepware(True))


@pytest.mark.parametrize("said", [{"status": 0}, {"quality": 0}, {"q": 1}, {"Status": "läuft"}, {"ts": 5}], ids=str)
def test_the_advice_for_what_is_unclear_settles_it_and_leaves_a_neighbour_alone(said):
    payload = {"a": {"value": 1} | said, "b": {"value": 2, "quality": 0}}
    payloads = Payloads({"field": "a"})
    assert payloads.states(payload)[0] in ("bad", "uncertain") and payloads.inbox.counts["unclear"]
    remedies = re.findall(r"give (?:the signal|it) ([^;]*)", payloads.inbox.problems[0])
    assert remedies
    for remedy in remedies:
        keys = tomllib.loads(f"a = {{ {remedy} }}")["a"]
        assert Payloads({"field": "a"} | keys, {"field": "b"}).states(payload) == [1, "bad"]


def test_own_quality_codes():
    payloads = Payloads(FLOW, quality_field="flag", quality_codes={"good": [0, "fine"], "uncertain": [2]})
    assert [payloads.states({"flow": 1, "flag": each})[0] for each in (0, "0", "Fine", 2, 192)] == [
        *(1, 1, 1),
        *("uncertain", "bad"),
    ]
    assert payloads.states({"flow": 1, "flag": 0, "q": 0}) == ["bad"]
    assert Payloads(FLOW, quality_codes="opc_ua").states({"flow": 1, "quality": 0}) == [1]


@pytest.mark.parametrize(
    ("keys", "sent", "value"),
    [
        ({"encoding": "hex"}, "03E8", 1000),
        ({"encoding": "hex"}, "0x410", 1040),
        ({"encoding": "hex", "signed": True}, "FFA9", -87),
        ({"encoding": "hex", "bits": [4, 15], "signed": True, "scale": 0.1}, "FA91", -8.7),
        ({"encoding": "hex", "bits": [16, 31]}, "0410", "bad"),
        ({"encoding": "hex"}, "41.5", "bad"),
        ({"encoding": "decimal"}, "0410", 410),
        ({"bits": [2, 2]}, 5, 1),
        ({"bits": [2, 2]}, 5.5, "bad"),
        ({"scale": 0.5, "offset": -4}, 100, 46),
    ],
)
def test_hex_bit_fields_and_scaling(keys, sent, value):
    assert Payloads(FLOW | keys).states({"flow": sent}) == [pytest.approx(value)]


def test_a_field_that_is_seen_to_be_hex_is_never_decimal():
    for first in "0410", "03E8", "1A00":
        payloads = Payloads(FLOW)
        assert [payloads.states({"flow": each}) for each in (first, "1234")] == [["bad"]] * 2
        assert 'encoding = "hex"' in payloads.inbox.problems[0]
    assert Payloads({"field": "port1/pdin"}).states({"port1/pdin": {"code": 200, "data": "1234"}}) == ["bad"]
    assert Payloads({}).states(b"3E80") == ["bad"]
    assert Payloads({"encoding": "hex"}).states(b"3E80") == [16_000]
    assert [Payloads(FLOW).states({"flow": each})[0] for each in ("1234", "1e3", "05", "0.5")] == [1234, 1000, 5, 0.5]


@pytest.mark.parametrize("keys", [{"bits": [3, 2]}, {"signed": True}, {"scale": 0.0}, {"offset": math.inf}])
def test_decoding_that_cannot_work_is_refused(keys):
    with pytest.raises(UserError, match=next(iter(keys))):
        Payloads(keys)


def test_a_unit_beside_the_value_may_contradict_the_config():
    payloads = Payloads({"unit": "degC"})
    payloads.read({"value": 68, "unit": "degF"})
    assert payloads.inbox.counts["wrong_unit"] == 1


def test_a_payload_that_would_hold_up_the_ticks_is_given_up(monkeypatch):
    monkeypatch.setattr("plantwatch.connectors.mqtt.payloads.records.MAX_SECONDS", 0.01)
    with pytest.raises(Malformed, match="smaller batches"):
        Payloads(FLOW).read([{"flow": 1, "time": "3 March 2026 06:00"}] * 50_000)
