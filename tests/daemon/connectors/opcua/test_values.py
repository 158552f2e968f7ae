"""What the source makes of values, statuses and times."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from asyncua import ua
from asyncua.server.uaprocessor import UaProcessor

from plantwatch.values.times import DAY, MILLISECOND, SECOND, from_datetime
from tests.daemon.connectors.opcua.watch import Watch
from tests.support import until
from tests.support.opcua import Plant

MONTH_AGO = datetime.now(UTC) - timedelta(days=30)
BAD = ua.StatusCodes.BadSensorFailure


def count_requests(monkeypatch):
    """The names of the requests that servers get from here on."""
    seen, process = [], UaProcessor._process_message

    async def spy(self, typeid, *rest):
        seen.append(ua.ObjectIdNames[typeid.Identifier].partition("Request_")[0])
        return await process(self, typeid, *rest)

    monkeypatch.setattr(UaProcessor, "_process_message", spy)
    return seen


async def test_a_month_old_value_is_good_while_the_link_lives(tmp_path, monkeypatch):
    requests = count_requests(monkeypatch)
    async with Plant({"a": 0.0}) as plant:
        await plant.set("a", 5.0, SourceTimestamp=MONTH_AGO)
        async with Watch(tmp_path, plant.url, "a") as watch:
            await watch.shows(a=5)
            assert watch.samples["a"][-1][0] == from_datetime(MONTH_AGO)
            await until(lambda: requests.count("Read") > 12)
            await watch.shows(a=5)
            assert not watch.inbox.counts["frozen_items"]
            await plant.stop()
            await watch.shows(a="link_down")


async def test_only_the_top_two_bits_of_a_status_count(tmp_path):
    codes = {"a": 0x000000C0, "b": 0x00960000, "c": 0x40900000, "d": 0xC0000000}
    async with Plant(dict.fromkeys(codes, 0.0)) as plant, Watch(tmp_path, plant.url, list(codes)) as watch:
        await watch.shows(a=0, b=0, c=0, d=0)
        for name, code in codes.items():
            await plant.set(name, 1.0, code)
        await watch.shows(a=1, b=1, c="uncertain_input", d="bad_input")


async def test_lost_values_and_changed_units_are_counted(tmp_path, caplog):
    async with Plant({"a": 0.0}) as plant, Watch(tmp_path, plant.url, "a") as watch:
        await watch.shows(a=0)
        for value, code in enumerate([0x0080, 0x0480, 0x4000], 1):  # the overflow bit needs the info type beside it
            await plant.set("a", float(value), code)
        await watch.shows(a=3)
        assert watch.inbox.counts["dropped"] == watch.inbox.counts["semantics_changed"] == 1
        assert "the unit or range of nsu=urn:plant;s=a has changed" in caplog.text


async def test_bad_with_null_between_good_values_counts_even_if_the_source_time_stands_still(tmp_path):
    async with Plant({"a": 1.0}) as plant, Watch(tmp_path, plant.url, "a") as watch:
        await watch.shows(a=1)
        await plant.set("a", None, BAD, SourceTimestamp=MONTH_AGO)
        await watch.shows(a="bad_input")
        await plant.set("a", None, BAD + 0x10000, ServerTimestamp=datetime.now(UTC))
        await plant.set("a", 2.0, SourceTimestamp=MONTH_AGO)
        await watch.shows(a=2)
        assert {value for _, value, _ in watch.samples["a"] if value == value} == {1, 2}


async def test_numbers_of_any_type_are_read_and_all_else_is_bad(tmp_path):
    values = {"flag": True, "whole": -87, "text": "on", "list": [1.0], "nan": float("nan"), "inf": float("inf")}
    async with Plant(values) as plant, Watch(tmp_path, plant.url, list(values)) as watch:
        await watch.shows(flag=1, whole=-87, **dict.fromkeys(["text", "list", "nan", "inf"], "bad_input"))


async def test_without_a_source_time_the_servers_counts_and_else_arrival(tmp_path):
    server_time, never = datetime.now(UTC) - timedelta(seconds=3), datetime(1601, 1, 1, tzinfo=UTC)
    async with Plant(dict.fromkeys("abcd", 0.0)) as plant:
        await plant.set("a", 1.0, ServerTimestamp=server_time)
        await plant.set("b", 1.0, SourceTimestamp=never, ServerTimestamp=server_time)
        await plant.set("c", 1.0, SourceTimestamp=None)
        await plant.set("d", 1.0, SourceTimestamp=never, ServerTimestamp=never)
        start = time.time_ns()
        async with Watch(tmp_path, plant.url, "abcd") as watch:
            await watch.shows(a=1, b=1, c=1, d=1)
            a, b, c, d = (watch.samples[name][-1][0] for name in "abcd")
            assert a == b == from_datetime(server_time)
            assert start < c <= d < time.time_ns()


@pytest.mark.parametrize("step", [timedelta(minutes=-10), timedelta(days=365), timedelta(days=365 * 7000)])
async def test_a_step_of_the_source_clock_never_leaves_the_old_value_good(tmp_path, step):
    async with Plant({"a": 1.0}) as plant, Watch(tmp_path, plant.url, "a") as watch:
        await watch.shows(a=1)
        await plant.set("a", 2.0, SourceTimestamp=datetime.now(UTC) + step)
        await watch.shows(a="clock_skew")
        await plant.set("a", 3.0)
        await watch.shows(a=3)


async def test_signals_that_share_a_node_share_an_item_and_get_every_change(tmp_path):
    nodes = {"a": "nsu=urn:plant;s=x", "b": "ns=2;s=y", "c": "nsu=urn:plant;s=x"}
    async with Plant({"x": 0.0, "y": -1.0}) as plant, Watch(tmp_path, plant.url, nodes, timeout="10s") as watch:
        await watch.shows(a=0, b=-1, c=0)
        for value in 1.0, 2.0, 3.0:
            await plant.set("x", value)
            await plant.set("y", -value - 1)
        await watch.shows(a=3, b=-4, c=3)
        assert [[value for _, value, _ in watch.samples[name][1:]] for name in "ac"] == [[0, 1, 2, 3]] * 2
        assert len(plant.subscriptions[0].monitored_item_srv._monitored_items) == 2


async def test_the_heartbeat_measures_the_servers_clock(tmp_path):
    async with Plant({"a": 1.0}) as plant:
        plant.server.iserver.set_attribute_value_callback(
            ua.NodeId(ua.ObjectIds.Server_ServerStatus_CurrentTime),
            lambda *_: ua.DataValue(datetime.now(UTC) + timedelta(days=1)),
        )
        async with Watch(tmp_path, plant.url, "a") as watch:
            await until(lambda: watch.inbox.measured_offset and 0 <= watch.inbox.measured_offset + DAY < SECOND)


async def test_slower_intervals_than_asked_for_raise_the_lateness(tmp_path):
    async with (
        Plant({"a": 1.0}) as plant,
        Watch(tmp_path, plant.url, "a", sampling="10ms", publishing="50ms") as watch,
    ):  # this server samples no faster than it publishes
        await watch.shows(a=1)
        assert watch.inbox.granted_lateness == (50 + 50 + 200) * MILLISECOND


async def test_the_server_sees_no_write_and_no_call(tmp_path, monkeypatch):
    requests = count_requests(monkeypatch)
    async with Plant({"a": 1.0}) as plant, Watch(tmp_path, plant.url, "ab") as watch:
        await watch.shows(a=1, b="bad_input")
        await plant.delete("a")
        await plant.add("a", 2.0)
        await watch.shows(a=2)
    assert set(requests) == {
        *("GetEndpoints", "CreateSession", "ActivateSession", "Read", "CreateSubscription", "CreateMonitoredItems"),
        *("DeleteMonitoredItems", "Publish", "CloseSession"),
    }
