"""Servers that offer less than asyncua's: no subscriptions, small messages, slow devices."""

import asyncio
import tomllib

import pytest
from asyncua import ua
from asyncua.common.utils import ServiceError
from asyncua.server.internal_session import InternalSession
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.ua_binary import uatcp_to_binary

from plantwatch.cli.browse import browse_command
from tests.daemon.connectors.opcua.watch import Watch
from tests.support import until
from tests.support.opcua import Plant, Proxy


def refuse(monkeypatch, service, code):
    async def refusing(*_, **__):
        raise ServiceError(code)

    monkeypatch.setattr(InternalSession, service, refusing)


def spy_on_reads(monkeypatch, act):
    """Calls `act` with the parameters of each read of the plant's own nodes."""
    read = InternalSession.read

    async def spy(self, parameters):
        if parameters.NodesToRead[0].NodeId.NamespaceIndex:
            act(parameters)
        return await read(self, parameters)

    monkeypatch.setattr(InternalSession, "read", spy)


@pytest.mark.parametrize("service", ["create_subscription", "create_monitored_items"])
async def test_a_server_without_subscriptions_is_polled(tmp_path, monkeypatch, service):
    refuse(monkeypatch, service, ua.StatusCodes.BadServiceUnsupported)
    async with (
        Plant({"a": 1.0}) as plant,
        Proxy(plant.port).running() as proxy,
        Watch(tmp_path, proxy.url, "ab") as watch,
    ):
        await watch.shows(a=1, b="bad_input")
        await watch.says("s=b: BadNodeIdUnknown")
        await plant.add("b", 5.0)
        await plant.set("a", 2.0)
        await watch.shows(a=2, b=5)
        assert [value for _, value, _ in watch.samples["a"] if value == value] == [1, 2]
        await until(lambda: not watch.inbox.problems)
        proxy.flowing.clear()
        await watch.shows(a="link_down", b="link_down")
        proxy.flowing.set()
        await watch.shows(a=2, b=5)


async def test_a_server_with_no_subscription_to_spare_is_polled_as_advised(tmp_path, monkeypatch):
    refuse(monkeypatch, "create_subscription", ua.StatusCodes.BadTooManySubscriptions)
    async with Plant({"a": 1.0}) as plant:
        async with Watch(tmp_path, plant.url, "a") as watch:
            await watch.says("set poll = true")
        async with Watch(tmp_path, plant.url, "a", poll=True) as watch:
            await watch.shows(a=1)


async def test_a_server_that_is_slow_to_poll_stays_up_as_advised(tmp_path, monkeypatch):
    read, rounds = InternalSession.read, []

    async def slowly(self, parameters):
        if parameters.NodesToRead[0].NodeId.NamespaceIndex:
            await asyncio.sleep(0.8)
            rounds.append(parameters)
        return await read(self, parameters)

    monkeypatch.setattr(InternalSession, "read", slowly)
    async with Plant({"a": 1.0}) as plant:
        async with Watch(tmp_path, plant.url, "a", poll=True, timeout="2s") as watch:
            await watch.says('raise "sampling" or "timeout"')
        async with Watch(tmp_path, plant.url, "a", poll=True, timeout="20s") as watch:
            await watch.shows(a=1)
            rounds.clear()
            await until(lambda: len(rounds) > 2)
            assert watch.inbox.counts["connects"] == 1


@pytest.mark.parametrize("poll", [False, True], ids=["subscribed", "polled"])
async def test_a_read_that_times_out_at_the_device_keeps_the_session(tmp_path, monkeypatch, poll):
    failures = []

    def fail(_):
        if len(failures) < 30 and failing:
            failures.append(1)
            raise ServiceError(ua.StatusCodes.BadTimeout)

    failing = False
    spy_on_reads(monkeypatch, fail)
    async with Plant({"a": 1.0}) as plant, Watch(tmp_path, plant.url, "a", poll=poll, timeout="2s") as watch:
        await watch.shows(a=1)
        sessions, failing = plant.sessions, True
        await until(lambda: len(failures) > 2)
        await watch.shows(a="link_down" if poll else 1)  # when polled, nothing else vouches for the value
        await plant.set("a", 2.0)
        await watch.shows(a=2)
        assert plant.sessions == sessions


async def test_the_audit_accepts_what_the_subscription_has_cached(tmp_path, monkeypatch):
    ages = []
    spy_on_reads(monkeypatch, lambda parameters: ages.append(parameters.MaxAge))
    async with (
        Plant({"a": 1.0}) as plant,
        Watch(tmp_path, plant.url, "a", sampling="1ms", publishing="200ms"),
    ):  # this server samples no faster than it publishes
        await until(lambda: ages)
        assert min(ages) > 200


def hang_up_beyond(monkeypatch, size):
    """As a server does that gets more than it can take. Returns the sizes that it refused."""
    process, refused = UaProcessor._process_message, []

    async def limited(self, typeid, header, sequence, body):
        if len(body) <= size:
            return await process(self, typeid, header, sequence, body)
        refused.append(len(body))
        error = ua.ErrorMessage(ua.StatusCode(ua.StatusCodes.BadTcpMessageTooLarge))
        self._transport.write(uatcp_to_binary(ua.MessageType.Error, error))
        return False

    monkeypatch.setattr(UaProcessor, "_process_message", limited)
    return refused


@pytest.mark.parametrize(
    ("stated", "true", "count"),
    [(65535, 65535, 1200), (8192, 8192, 200), (None, 8192, 200)],
    ids=["64 kB", "8 kB", "a limit that is not stated"],
)
async def test_calls_fit_the_servers_messages(tmp_path, monkeypatch, capsys, stated, true, count):
    refused = hang_up_beyond(monkeypatch, true)
    values = {f"Line_4_Packaging_Station_Conveyor_Motor_Current_{index}": float(index) for index in range(count)}
    async with Plant(values, message_size=stated) as plant:
        async with Watch(tmp_path, plant.url, list(values), timeout="10s") as watch:
            await watch.shows(**values)
        await asyncio.to_thread(browse_command, plant.url)
    assert tomllib.loads(capsys.readouterr().out).keys() == values.keys()
    assert bool(refused) == (stated is None)
