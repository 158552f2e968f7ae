import zlib

import pytest
from paho.mqtt.client import MQTTMessage

from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.sparkplug import spb
from plantwatch.engine.log import FIRST, join
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.times import MILLISECOND
from tests.daemon.connectors.mqtt.rigs import Heard, npm_peer, source
from tests.support import until

T = 1_700_000_000_000  # ms


def signals(*names):
    return {name: {"node": "Plant/Gateway/{asset}", "metric": name.replace("_", "/")} for name in names}


@pytest.fixture
def settings(broker):
    return {"kind": "sparkplug", "url": broker.url}


@pytest.fixture
def say(broker):
    """Publish what npm's client would not: chosen sequence numbers and encodings."""

    def publish(kind, seq, *metrics, device="unit1", retain=False):
        topic = f"spBv1.0/Plant/{kind}/Gateway" + (f"/{device}" if kind[0] == "D" else "")
        broker.publish(topic, spb.Payload(timestamp=T, seq=seq, metrics=metrics).SerializeToString(), retain=retain)

    return publish


def session(number):
    return {"name": "bdSeq", "datatype": 4, "long_value": number}


def double(value, **identity):
    return identity | {"double_value": value}


async def test_the_life_of_an_npm_edge_node(tmp_path, broker, settings):
    wanted = signals("flow", "trim", "count", "on", "motor_amps") | {
        "volts": {"node": "Plant/Gateway", "metric": "volts"}
    }
    motor = {
        "isDefinition": False,
        "templateRef": "Motor",
        "metrics": [{"name": "amps", "type": "Float", "value": 7.5}],
    }
    metrics = [
        {"name": "flow", "alias": 0, "type": "Double", "value": 1.5, "timestamp": T - 5},
        {"name": "trim", "alias": 1, "type": "Int16", "value": -87},
        {"name": "count", "alias": 2, "type": "UInt32", "value": 4_000_000_000},
        {"name": "on", "alias": 3, "type": "Boolean", "value": True},
        {"name": "motor", "alias": 4, "type": "Template", "value": motor},
    ]
    with npm_peer("sparkplug-node.js", broker.url) as node:

        def data(*metrics, **options):
            node.tell("publishDeviceData", "unit1", {"timestamp": T + 1, "metrics": metrics}, options)

        async with source(tmp_path, settings | {"rebirth": True}, **wanted) as heard:
            await until(lambda: [["Node Control/Rebirth", True]] in node.lines)
            node.tell(
                "publishNodeBirth", {"timestamp": T, "metrics": [{"name": "volts", "type": "Int64", "value": -24}]}
            )
            node.tell("publishDeviceBirth", "unit1", {"timestamp": T, "metrics": metrics})
            await heard.shows(volts=-24, flow=1.5, trim=-87, count=4e9, on=1, motor_amps=7.5)
            assert heard.samples("flow")[0][1::2] == ((T - 5) * MILLISECOND, FIRST)

            flow = {"alias": 0, "type": "Double"}
            data(flow | {"value": 2})
            data(flow | {"value": 99, "isHistorical": True})
            data(flow | {"value": None})
            for quality in 0, 500, 192:
                data(flow | {"value": 3, "properties": {"Quality": {"type": "Int32", "value": quality}}})
            data(flow | {"value": 4}, compress=True)
            data(flow | {"value": 5}, compress=True, algorithm="GZIP")
            for value in range(300):  # through the end of the sequence
                data({"alias": 1, "type": "Int16", "value": -value})
            await heard.shows(trim=-299)
            assert heard.values("flow") == [1.5, 2, None, None, None, 3, 4, 5]
            assert heard.samples("flow")[1][1::2] == ((T + 1) * MILLISECOND, Status.GOOD)

            node.tell("publishDeviceDeath", "unit1", {"timestamp": T})
            await heard.shows(flow="down", volts=-24)
            node.kill()
            await heard.shows(volts="down")
            assert heard.counts == {"connects": 1}


async def test_the_field_cases(tmp_path, settings, say):
    async with source(tmp_path, settings, **signals("short", "wide", "count")) as heard:
        say("NBIRTH", 200, session(5))
        say(
            "DBIRTH",
            201,
            {"name": "short", "alias": 1, "datatype": 2, "int_value": 0xFFA9},
            {"name": "wide", "datatype": 2, "int_value": 0xFFFFFFA9},
            {"name": "count", "datatype": 7, "long_value": 4_000_000_000},
        )
        say("NDEATH", None, session(4))
        say("DDATA", 202, {"alias": 1, "int_value": 0xFFA8})  # only the birth gave its type
        await heard.shows(short=-88, wide=-87, count=4e9)
        assert heard.values("short") == [-87, -88]
        assert heard.counts == {"connects": 1, "stale_deaths": 1}

        say("NDEATH", None, session(5))
        say("DDATA", 203, {"name": "count", "datatype": 7, "int_value": 1})  # the dead stay dead until a birth
        await until(lambda: heard.counts["unborn"])
        await heard.shows(short="down", wide="down", count="down")


async def test_after_lost_messages_no_held_value_is_trusted(tmp_path, broker, settings, say, caplog):
    commands = broker.subscribe("spBv1.0/+/NCMD/#")
    async with source(tmp_path, settings, **signals("a", "b")) as heard:
        say("NBIRTH", 0, session(0))
        say("DBIRTH", 1, double(1, name="a", alias=1), double(2, name="b", alias=2))
        say("DBIRTH", 2, double(9, name="a", alias=3), device="other")
        say("DDATA", 3, double(3, alias=1))
        await heard.shows(a=3, b=2)
        say("DDATA", 9, double(4, alias=1))
        await heard.shows(a=4, b="down")
        say("DDATA", 2, double(5, alias=1))  # a birth was missed, so alias 1 may be another sensor now
        await heard.shows(a="down")
        assert heard.values("a") == [1, 3, 4]
    commands.sync()
    assert not commands.messages and "set rebirth = true" in caplog.text


async def test_without_a_birth_only_what_explains_itself_is_read(tmp_path, settings, say):
    say("DBIRTH", 1, double(1, name="a", alias=1), retain=True)
    async with source(tmp_path, settings, **signals("a", "b", "c", "motor_amps")) as heard:
        say("DDATA", 50, double(2, alias=1), {"name": "b", "int_value": 0xFFA9}, double(3, name="c"))
        say("DDATA", 51, {"name": "motor", "template_value": {"metrics": [double(4, name="amps")]}})
        say("DDATA", 52, {"name": "c", "datatype": 1, "int_value": 0xFF}, {"name": "c", "int_value": 5})
        await heard.shows(c=5, a="down", b="down", motor_amps=4)
        assert heard.values("c") == [3, -1, 5]


async def test_a_name_overrules_an_alias_of_zero(tmp_path, settings, say):
    async with source(tmp_path, settings, **signals("a", "b", "m_x", "n_x")) as heard:

        def template(name, value):
            return {"name": name, "alias": 0, "template_value": {"metrics": [double(value, name="x", alias=0)]}}

        say("DBIRTH", 1, double(1, name="a", alias=0), double(2, name="b", alias=0), template("m", 3), template("n", 4))
        say("DDATA", 2, double(10, name="a", alias=0), double(999, name="other", alias=0), template("m", 30))
        await heard.shows(a=10, m_x=30)
        assert [heard.values(name) for name in ("a", "b", "m_x", "n_x")] == [[1, 10], [2], [3, 30], [4]]


async def test_members_keep_their_order_among_plain_metrics_and_a_definition_is_no_sample(tmp_path, settings, say):
    async with source(tmp_path, settings, **signals("m_x")) as heard:
        say("DDATA", 1, {"name": "m", "template_value": {"metrics": [double(1, name="x")]}})
        say("DDATA", 2, double(2, name="m/x"))
        say("DDATA", 3, {"name": "m", "template_value": {"metrics": [double(42, name="x")], "is_definition": True}})
        await until(lambda: heard.counts["unborn"] == 3)
        assert heard.values("m_x") == [1, 2]


async def test_a_rebirth_may_swap_aliases_and_drop_a_metric(tmp_path, settings, say, caplog):
    async with source(tmp_path, settings, **signals("a", "b", "level")) as heard:
        say("DBIRTH", 1, double(1, name="a", alias=1), double(2, name="b", alias=2), double(3, name="level"))
        say("DBIRTH", 2, double(1, name="a", alias=2), double(2, name="b", alias=1), double(3, name="Level"))
        say("DDATA", 3, double(10, alias=2), double(20, alias=1))
        await heard.shows(a=10, b=20, level="down")
    assert 'no metric "level"; did you mean "Level"?' in caplog.text


async def test_values_outlast_a_stall_but_not_an_unreadable_message(tmp_path, broker, settings, say, quick_probes):
    async with source(tmp_path, settings, **signals("a")) as heard:
        say("DBIRTH", 1, double(1, name="a"))
        await heard.shows(a=1)
        with broker.frozen():
            await heard.shows(a="down")
        await heard.shows(a=1)
        broker.publish("spBv1.0/Plant/DDATA/Gateway/unit1", b"\xff")
        await heard.shows(a="down")
        assert heard.counts["malformed"] == 1


async def test_a_payload_with_a_torn_metric_spoils_only_its_own_node(tmp_path, broker, settings, say):
    wanted = signals("a", "b") | {"c": {"node": "Plant/Other", "metric": "c"}}
    torn = spb.Envelope(metrics=[spb.Payload().metrics.add(**double(7, name="a")).SerializeToString()[:-3]])
    async with source(tmp_path, settings, **wanted) as heard:
        say("DBIRTH", 1, double(1, name="a"), double(2, name="b"))
        broker.publish("spBv1.0/Plant/NDATA/Other", spb.Payload(metrics=[double(5, name="c")]).SerializeToString())
        broker.publish("spBv1.0/Plant/DDATA/Gateway/unit1", torn.SerializeToString())
        say("DDATA", 2, double(3, name="a"))
        broker.publish("spBv1.0/Plant/NDATA/Other", spb.Payload(metrics=[double(6, name="c")]).SerializeToString())
        await until(lambda: heard.counts["unborn"] == 2)  # nothing is drained yet, so all five are read together
        await heard.shows(a=3, b="down", c=6)
        assert (heard.values("a"), heard.values("c"), heard.counts["malformed"]) == ([1, 3], [5, 6], 1)


async def test_what_came_before_a_lost_connection_does_not_outlive_it(tmp_path, broker, settings, say):
    async with source(tmp_path, settings, **signals("a")) as heard:
        say("DDATA", 1, double(1, name="a"))
        await until(lambda: heard.counts["unborn"])
        broker.stop()
        await until(lambda: not heard.inbox.up)
        assert (heard.values("a"), heard.state("a")) == ([1], "down")


def test_limits_of_size_and_nesting():
    bomb = spb.Payload(uuid="SPBV1.0_COMPRESSED", body=zlib.compress(bytes(spb.MAX_BYTES + 1), 1))
    deep = inner = spb.Payload()
    for _ in range(60):
        inner = inner.metrics.add().template_value
    for payload, message in (bomb, "limit of 16 MB"), (deep, "not Sparkplug B"):
        with pytest.raises(Malformed, match=message):
            spb.decode(payload.SerializeToString())


@pytest.mark.parametrize("signal", [{"node": "G/N"}, {"node": "G", "metric": "m"}, {"node": "G/+", "metric": "m"}])
def test_a_signal_needs_a_node_and_a_metric(tmp_path, signal):
    with pytest.raises(UserError, match="node"):
        Heard(tmp_path, {"kind": "sparkplug", "url": "mqtt://host"}, a=signal)


async def test_messages_out_of_order_are_put_in_order(tmp_path, settings, say):
    async with source(tmp_path, settings | {"reorder_timeout": "20s"}, **signals("a", "b")) as heard:
        say("NBIRTH", 0, session(0))
        say("DBIRTH", 1, double(1, name="a", alias=1), double(1, name="b", alias=2))
        await heard.shows(a=1, b=1)
        say("DDATA", 3, double(3, alias=1))
        await heard.shows(a="down", b="down")  # the missing one may be a change
        say("DDATA", 2, double(2, alias=1))
        say("DDATA", 4, double(4, alias=1))
        await heard.shows(a=4, b=1)
        say("NDEATH", None, session(0))
        say("DBIRTH", 1, double(5, name="a", alias=2), double(6, name="b", alias=1))
        say("NBIRTH", 0, session(1))
        await heard.shows(a=5, b=6)
        assert heard.values("a") == [1, 2, 3, 4, 5] and heard.counts == {"connects": 1}


async def test_a_message_that_comes_after_its_timeout_costs_no_aliases(tmp_path, settings, say):
    async with source(tmp_path, settings | {"reorder_timeout": "0s"}, **signals("a")) as heard:
        say("DBIRTH", 1, double(1, name="a", alias=1))
        for seq in 3, 2, 4:
            say("DDATA", seq, double(seq, alias=1))
        await heard.shows(a=4)
        assert heard.values("a") == [1, 3, 4] and heard.counts["gaps"] == 1


async def test_a_rebirth_is_asked_for_until_one_comes(tmp_path, broker, settings, say, quick_probes, monkeypatch):
    monkeypatch.setattr("plantwatch.connectors.sparkplug.source.REBIRTH_INTERVAL", 0.3)
    commands = broker.subscribe("spBv1.0/+/NCMD/#")
    async with source(tmp_path, settings | {"rebirth": True, "reorder_timeout": "0s"}, **signals("a")) as heard:
        await until(lambda: len(commands.messages) >= 2)
        say("NBIRTH", 0, session(0))
        say("DBIRTH", 1, double(1, name="a"))
        await heard.shows(a=1)
        assert not heard.source._unborn
        asked = len(commands.messages)
        say("DDATA", 5)
        await until(lambda: len(commands.messages) >= asked + 2)


async def test_after_an_overflow_a_node_is_in_doubt_until_its_next_message(tmp_path, settings, say):
    async with source(tmp_path, settings, **signals("a")) as heard:
        say("DBIRTH", 1, double(1, name="a"))
        await heard.shows(a=1)
        heard.source.on_overflow()
        await heard.shows(a="down")
        say("DDATA", 2)
        await heard.shows(a=1)


@pytest.mark.parametrize("time", ["source", "arrival"])
async def test_newer_history_puts_a_value_in_doubt(tmp_path, settings, say, time):
    def history(value, name, at):
        return double(value, name=name, timestamp=at, is_historical=True)

    async with source(tmp_path, settings | {"time": time}, **signals("a", "b", "c")) as heard:
        say("DBIRTH", 1, *(double(50, name=name, timestamp=T - 10) for name in "abc"))
        say("DDATA", 2, history(80, "a", T - 5), history(80, "b", T - 20), history(50, "c", T - 5))
        await until(lambda: len(heard.samples("a")) == 2)
        await heard.shows(a=50, b=50, c=50)
        assert [heard.samples(name)[-1].status & ~FIRST for name in "abc"] == [Status.UNCERTAIN, 0, 0]
        say("DDATA", 3, double(81, name="a"))
        await heard.shows(a=81)
        assert heard.samples("a")[-1].status == Status.GOOD


@pytest.mark.parametrize("missed", [False, True])
async def test_history_is_handed_on_with_what_held_when_the_node_left(tmp_path, settings, say, missed):
    async with source(tmp_path, settings | {"reorder_timeout": "0s"}, **signals("a", "b")) as heard:
        say("NBIRTH", 0, session(1))
        say("DBIRTH", 1, double(1, name="a", timestamp=T - 30), double(7, name="b", timestamp=T - 30))
        if missed:
            say("DDATA", 3)
        say("NDEATH", 0, session(1))
        say("NBIRTH", 0, session(2))
        say("DBIRTH", 1, double(3, name="a"), double(7, name="b"))
        say("DDATA", 2, double(2, name="a", timestamp=T - 20, is_historical=True), double(4, name="a"))
        await heard.shows(a=4, b=7)
        history = join(heard.inbox.drain_history())
    found = list(zip(history.channel, history.time // MILLISECOND - T, history.value, history.status, strict=True))
    assert found == [(0, -30, 1, 0), (1, -30, 7, 0)] * (not missed) + [(0, -20, 2, 0)]


async def test_history_revives_no_signal_and_does_not_hold_across_a_lost_message(tmp_path, settings, say):
    async with source(tmp_path, settings | {"reorder_timeout": "0s"}, **signals("a", "b")) as heard:
        say("DBIRTH", 1, double(1, name="a", timestamp=T - 15), double(1, name="b"))
        say("DDATA", 2, double(2, name="a", timestamp=T - 30, is_historical=True))
        say("DDATA", 4, double(4, name="a", timestamp=T - 10, is_historical=True), double(5, name="b"))
        await until(lambda: heard.counts["gaps"])
        await heard.shows(b=5, a="down")
        history = join(heard.inbox.drain_history())
    found = list(zip(history.time // MILLISECOND - T, history.status, strict=True))
    assert found == [(-30, Status.GOOD), (-30, Status.BAD), (-10, Status.GOOD)]


@pytest.mark.parametrize("lost", [1, 99, 100, 155, 156, 200, 254])
async def test_a_loss_in_a_quick_stream_is_counted_and_the_rest_keeps_its_order(tmp_path, settings, lost):
    heard = Heard(tmp_path, settings, **signals("a"))
    sent = [*range(10), *range(10 + lost, 1000)]
    for number in sent:
        message = MQTTMessage(topic=b"spBv1.0/Plant/%s/Gateway/unit1" % (b"DDATA" if number else b"DBIRTH"))
        message.payload = spb.Payload(seq=number % 256, metrics=[double(number, name="a")]).SerializeToString()
        heard.source.on_message(message)
    assert (heard.values("a"), heard.counts["gaps"]) == (sent, 1)


@pytest.mark.parametrize("end", ["NBIRTH", "NDEATH", "the connection"])
async def test_a_gap_is_counted_even_if_the_session_ends_before_its_timeout(tmp_path, broker, settings, say, end):
    async with source(tmp_path, settings | {"reorder_timeout": "1min"}, **signals("a")) as heard:
        say("DBIRTH", 1, double(1, name="a"))
        await heard.shows(a=1)
        say("DDATA", 5, double(2, name="a"))
        await until(lambda: heard.source._disordered)
        if end == "the connection":
            broker.stop()
        else:
            say(end, 0, session(0))
        await until(lambda: heard.counts["gaps"] == 1)


@pytest.mark.parametrize("members", [None, ["x"]])
@pytest.mark.parametrize("fault", [{"is_null": True}, {"properties": spb.write_properties(spb.BAD, None)}])
async def test_a_template_that_is_bad_makes_all_its_members_bad(tmp_path, settings, say, fault, members):
    def holding(*metrics):
        return {"template_value": {"metrics": metrics}}

    async with source(tmp_path, settings, **signals("m_x", "m_n_y", "z")) as heard:
        inner = {"name": "n"} | holding(double(2, name="y"))
        say("DBIRTH", 1, {"name": "m", "alias": 1} | holding(double(1, name="x"), inner), double(3, name="z"))
        await heard.shows(m_x=1, m_n_y=2, z=3)
        say("DDATA", 2, {"alias": 1} | fault | (holding(double(9, name="x")) if members else {}))
        await heard.shows(m_x=None, m_n_y=None, z=3)


async def test_a_birth_in_another_unit_gives_no_good_value(tmp_path, settings, say):
    async with source(tmp_path, settings, a=signals("a")["a"] | {"unit": "degC"}) as heard:
        for seq, (value, unit, state) in enumerate([(20, "°C", 20), (68, "degF", None), (21, "degC", 21)]):
            say("DBIRTH", seq, double(value, name="a", properties=spb.write_properties(None, unit)))
            await heard.shows(a=state)
            assert ("degF" in heard.inbox.problems.get(0, "")) == (state is None)
