"""Servers and networks that fail as they do in plants."""

import asyncio
import gc
import re
from collections import Counter

import pytest
from asyncua import Client, ua
from asyncua.common.utils import ServiceError
from asyncua.server.monitored_item_service import MonitoredItemService
from asyncua.server.subscription_service import SubscriptionService

from plantwatch.connectors.opcua.feed import Feed
from tests.daemon.connectors.opcua.watch import Watch
from tests.support import until
from tests.support.opcua import Plant, Proxy

TEN = {f"n{index}": float(index) for index in range(10)}


async def test_the_server_is_down_when_we_start(tmp_path):
    plant = Plant({"a": 1.0})
    async with Watch(tmp_path, plant.url, "a") as watch:
        await watch.says(f"no connection to {plant.url}: Connection refused")
        await watch.shows(a="link_down")
        async with plant:
            await watch.shows(a=1)


async def test_a_restart_with_a_node_missing_that_comes_back_later(tmp_path):
    async with Plant(TEN) as plant, Watch(tmp_path, plant.url, list(TEN)) as watch:
        await watch.shows(**TEN)
        await plant.stop()
        nine = {name: value + 10 for name, value in TEN.items() if name != "n4"}
        await plant.start(nine)
        await watch.shows(**nine, n4="bad_input")
        await watch.says("1 of 10 nodes cannot be monitored, such as nsu=urn:plant;s=n4: BadNodeIdUnknown")
        assert watch.inbox.problems == {4: "BadNodeIdUnknown"}
        await plant.add("n4", 44.0)
        await watch.shows(**nine, n4=44)
        await until(lambda: watch.inbox.detail == "" and not watch.inbox.problems)


async def test_a_server_that_adds_its_namespace_and_nodes_after_it_accepts_sessions(tmp_path):
    async with Plant({}, namespaces=()) as plant, Watch(tmp_path, plant.url, list(TEN)) as watch:
        await watch.says('the server has no namespace "urn:plant"')
        plant.namespaces["urn:plant"] = await plant.server.register_namespace("urn:plant")
        await watch.says("BadNodeIdUnknown")
        for name, value in TEN.items():
            await plant.add(name, value)
        await watch.shows(**TEN)


async def test_a_restart_with_two_namespaces_swapped(tmp_path):
    nodes = {"by_uri": "nsu=urn:boiler;s=T", "by_index": "ns=2;s=T"}
    async with (
        Plant({("urn:boiler", "T"): 500.0, ("urn:yard", "T"): 5.0}, namespaces=("urn:boiler", "urn:yard")) as plant,
        Watch(tmp_path, plant.url, nodes) as watch,
    ):
        await watch.shows(by_uri=500, by_index=500)
        await plant.stop()
        await plant.start({("urn:boiler", "T"): 501.0, ("urn:yard", "T"): 6.0}, ("urn:yard", "urn:boiler"))
        await watch.shows(by_uri=501, by_index=501)
        assert all(not value < 500 for samples in watch.samples.values() for _, value, _ in samples)


async def test_namespaces_that_were_swapped_while_we_were_stopped(tmp_path):
    values, nodes = {("urn:boiler", "T"): 500.0, ("urn:yard", "T"): 5.0}, {"a": "ns=2;s=T", "b": "nsu=urn:yard;s=T"}
    async with Plant(values, namespaces=("urn:boiler", "urn:yard")) as plant:
        async with Watch(tmp_path, plant.url, nodes) as watch:
            await watch.shows(a=500, b=5)
        await plant.stop()
        await plant.start(values, ("urn:yard", "urn:boiler"))
        async with Watch(tmp_path, plant.url, nodes) as watch:
            await watch.shows(a="bad_input", b=5)
            old, new = re.search(r"in place of (\S+) write (\S+)", watch.inbox.problems[0]).groups()
        async with Watch(tmp_path, plant.url, nodes | {"a": nodes["a"].replace(old, new)}) as watch:
            await watch.shows(a=500, b=5)


@pytest.mark.parametrize("tells", [True, False], ids=["the server says so", "the server says nothing"])
async def test_nodes_deleted_and_made_again_under_a_live_session(tmp_path, tells):
    async with Plant({"a": 1.0, "b": 2.0}) as plant, Watch(tmp_path, plant.url, "ab") as watch:
        await watch.shows(a=1, b=2)
        for name in "ab":
            if not tells:
                plant.server.iserver.aspace[plant.node(name)].attributes[
                    ua.AttributeIds.Value
                ].datachange_callbacks = {}
            await plant.delete(name)
        await plant.add("a", 10.0)
        await watch.shows(a=10, b="bad_input")
        await plant.add("b", 20.0)
        await plant.set("a", 11.0)
        await watch.shows(a=11, b=20)
        frozen = watch.inbox.counts["frozen_items"]
        await plant.set("a", 12.0)
        await watch.shows(a=12)
        assert watch.inbox.counts["frozen_items"] == frozen  # by notification again, not by the audit


async def drop(plant):
    await plant.server.iserver.subscription_service.delete_subscriptions([plant.subscriptions[0].data.SubscriptionId])


async def silence(plant):
    plant.subscriptions[0]._task.cancel()


async def only_keep_alive(plant):
    await plant.subscriptions[0].set_publishing_mode(False)


async def lose_a_message(plant):
    subscription = plant.subscriptions[0]
    await plant.set("a", 2.0)
    subscription._pop_publish_result()


@pytest.mark.parametrize("fault", [drop, silence, only_keep_alive, lose_a_message])
async def test_a_subscription_that_fails_while_its_session_lives_is_rebuilt(tmp_path, fault):
    async with Plant({"a": 1.0}) as plant, Watch(tmp_path, plant.url, "a") as watch:
        await watch.shows(a=1)
        old = plant.subscriptions
        await fault(plant)
        await plant.set("a", 2.0)
        await until(lambda: watch.state()["a"] in ("link_down", "bad_input"))
        await until(lambda: plant.subscriptions and plant.subscriptions != old)
        await watch.shows(a=2)
        await until(lambda: len(plant.sessions) == len(plant.subscriptions) == 1)


async def test_a_lost_message_is_counted(tmp_path):
    async with Plant({"a": 1.0}) as plant, Watch(tmp_path, plant.url, "a", timeout="60s") as watch:
        await watch.shows(a=1)
        await lose_a_message(plant)
        await plant.set("a", 3.0)
        await until(lambda: watch.inbox.counts["gaps"] == 1)


async def test_a_queue_that_overflows_is_counted_even_if_the_server_does_not_say_so(tmp_path):
    async with Plant({"a": 0.0}) as plant, Watch(tmp_path, plant.url, "a", timeout="60s") as watch:
        await watch.shows(a=0)
        await plant.subscriptions[0].set_publishing_mode(False)
        for value in range(1, 16):
            await plant.set("a", float(value))
            await asyncio.sleep(0.02)  # the sampling interval
        await plant.subscriptions[0].set_publishing_mode(True)
        await watch.shows(a=15)
        assert [value for _, value, _ in watch.samples["a"][1:]] == [0, *range(6, 16)]
        assert watch.inbox.counts["overflows"] == 1


async def test_a_server_that_is_not_running_is_not_believed(tmp_path):
    async with Plant({"a": 1.0}) as plant, Watch(tmp_path, plant.url, "a") as watch:
        await watch.shows(a=1)
        state = plant.server.get_node(ua.ObjectIds.Server_ServerStatus_State)
        await state.write_value(ua.ServerState.CommunicationFault, ua.VariantType.Int32)
        await watch.says("CommunicationFault")
        await watch.shows(a="link_down")
        await state.write_value(ua.ServerState.Running, ua.VariantType.Int32)
        await watch.shows(a=1)


async def test_a_value_that_comes_while_a_failed_session_closes_is_ignored(tmp_path, monkeypatch):
    disconnect = Client.disconnect

    async def slowly(client):
        await plant.set("a", 2.0)
        await until(lambda: not any(each._triggered_datachanges for each in plant.subscriptions))
        await client.nodes.server_state.read_value()  # by its answer, the value has arrived
        await disconnect(client)

    async with Plant({"a": 1.0}) as plant, Watch(tmp_path, plant.url, "a") as watch:
        await watch.shows(a=1)
        monkeypatch.setattr(Client, "disconnect", slowly)
        state = plant.server.get_node(ua.ObjectIds.Server_ServerStatus_State)
        await state.write_value(ua.ServerState.Shutdown, ua.VariantType.Int32)
        await until(lambda: not plant.subscriptions)
        assert watch.state() == {"a": "link_down"}
        assert all(value != 2 for _, value, _ in watch.samples["a"])


async def test_a_proxy_that_stops_forwarding(tmp_path):
    async with (
        Plant({"a": 1.0}) as plant,
        Proxy(plant.port).running() as proxy,
        Watch(tmp_path, proxy.url, "a") as watch,
    ):
        await watch.shows(a=1)
        proxy.flowing.clear()
        await watch.shows(a="link_down")
        await watch.says("did not answer within 1 s")
        await plant.set("a", 2.0)
        proxy.flowing.set()
        await watch.shows(a=2)


async def test_a_short_pause_takes_the_link_down_but_keeps_the_session(tmp_path):
    async with (
        Plant({"a": 1.0, "b": 5.0}) as plant,
        Proxy(plant.port).running() as proxy,
        Watch(tmp_path, proxy.url, "ab", timeout="3s") as watch,
    ):
        await watch.shows(a=1, b=5)
        sessions = plant.sessions
        proxy.flowing.clear()
        await watch.shows(a="link_down", b="link_down")
        await plant.set("a", 2.0)
        proxy.flowing.set()
        await watch.shows(a=2, b=5)
        assert plant.sessions == sessions


@pytest.mark.parametrize("published", [True, False], ids=["the limit is published", "the limit is not"])
async def test_100_items_a_call_and_1000_in_all_when_we_ask_for_1200(tmp_path, monkeypatch, caplog, published):
    create, refused_calls = MonitoredItemService.create_monitored_items, []

    async def limited(self, params, denial):
        if (count := len(params.ItemsToCreate)) > 100:
            refused_calls.append(count)
            raise ServiceError(ua.StatusCodes.BadTooManyOperations)
        params.ItemsToCreate = params.ItemsToCreate[: 1000 - len(self._monitored_items)]
        full = ua.MonitoredItemCreateResult(ua.StatusCode("BadTooManyMonitoredItems"))
        return await create(self, params, denial) + [full] * (count - len(params.ItemsToCreate))

    monkeypatch.setattr(MonitoredItemService, "create_monitored_items", limited)
    values = {f"n{index}": 1.0 for index in range(1200)}
    async with (
        Plant(values, limits={"OperationLimits_MaxMonitoredItemsPerCall": 100 * published}) as plant,
        Watch(tmp_path, plant.url, list(values), timeout="10s") as watch,
    ):
        await until(lambda: Counter(watch.state().values()) == {1: 1000, "bad_input": 200})
        await watch.says("200 of 1,200 nodes cannot be monitored")
        named = re.findall(r"s=(n\d+)", caplog.text)
        assert sorted(named) == sorted(name for name, state in watch.state().items() if state != 1)
        assert bool(refused_calls) != published


async def test_items_are_spread_over_as_many_subscriptions_as_the_server_allows(tmp_path, monkeypatch):
    create = SubscriptionService.create_subscription

    async def at_most_three(self, *arguments, **options):
        self.iserver.max_subscriptions = 3
        return await create(self, *arguments, **options)

    monkeypatch.setattr(SubscriptionService, "create_subscription", at_most_three)
    async with (
        Plant(TEN, limits={"MaxMonitoredItemsPerSubscription": 3}) as plant,
        Watch(tmp_path, plant.url, list(TEN)) as watch,
    ):
        await watch.shows(**TEN | {"n9": "bad_input"})
        await watch.says("n9: BadTooManySubscriptions")
        assert [len(each.monitored_item_srv._monitored_items) for each in plant.subscriptions] == [3, 3, 3]


async def test_twenty_restarts_leave_nothing_behind(tmp_path, request):
    gc.freeze()  # the census then sees only what is made from here on, and is quick
    request.addfinalizer(gc.unfreeze)

    def census():
        gc.collect()
        tasks = [task for task in asyncio.all_tasks() if "/server/" not in task.get_coro().cr_code.co_filename]
        return sum(isinstance(each, Client | Feed) for each in gc.get_objects()), len(tasks)

    async with Plant({"a": 0.0}) as plant, Watch(tmp_path, plant.url, "a") as watch:
        await watch.shows(a=0)
        objects, tasks = census()
        for restart in range(1, 21):
            await plant.stop()
            await plant.start({"a": float(restart)})
            await watch.shows(a=restart)
        await until(lambda: len(plant.sessions) == len(plant.subscriptions) == 1)
        await until(lambda: (now := census())[0] <= objects and now[1] <= tasks, timeout=10)
