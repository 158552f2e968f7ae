"""The source's historian against servers that page, return nothing, refuse or hang."""

import asyncio
import math
from datetime import UTC, datetime

import numpy as np
import pytest
from asyncua import ua
from asyncua.server.internal_session import InternalSession
from asyncua.ua.ua_binary import struct_to_binary

from plantwatch.connectors.opcua.history import answers, backfill, calls, reader
from plantwatch.connectors.opcua.readings import _columns
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, SECOND, to_datetime
from tests.daemon.connectors.opcua.watch import Watch
from tests.support import until
from tests.support.historian import Standard, result
from tests.support.opcua import Plant, node_server

T0 = 1_700_000_000 * SECOND
NAMES = "abcdef"
PAST = {
    "a": [(T0 + n * SECOND, float(n)) for n in range(100)],
    "b": [(T0 - 30 * DAY, 1.0), (T0 - 20 * DAY, 7.0), (T0 + 200 * SECOND, 8.0)],  # a set point
    "c": [(T0 + n * SECOND // 4 + 1000, n) for n in range(400)],
    "d": [(T0 + 50 * SECOND + n // 3 * SECOND, float(n)) for n in range(90)],  # begins late, and repeats its times
    "e": [],
    "f": [(T0 + n * 7 * SECOND, n % 2 == 0) for n in range(14)],
}
START, END = T0 + 10 * SECOND, T0 + 90 * SECOND


def expected(samples):
    bound = [each for each in samples if each[0] <= START][-1:]
    return bound + [each for each in samples if START < each[0] <= END]


async def stored(plant, past=PAST):
    for name, samples in past.items():
        await plant.store(name, samples)


async def history(watch, start=START, end=END):
    """By signal, each sample's time and value, and its status unless that is good."""
    await until(lambda: watch.inbox.up)
    samples = await watch.inbox.historian.read(np.arange(watch.inbox.size), start, end)
    if samples is None:
        return None
    found = {name: [] for name in watch.samples}
    for row in np.argsort(samples.time, kind="stable"):
        status = [samples.status[row]] if samples.status[row] else []
        found[list(found)[samples.channel[row]]].append((samples.time[row], samples.value[row], *status))
    return found


def patient(folder, url, nodes=NAMES, **source):
    return Watch(folder, url, nodes, **{"timeout": "60s"} | source)


@pytest.mark.parametrize(
    ("most", "server"),
    [
        (10_000, None),
        (40, None),  # asyncua cuts a page at our limit, and gives no continuation point
        (10_000, {}),
        (10_000, {"page": 7}),
        (10_000, {"page": 7, "cuts_short": True}),
        (10_000, {"page": 7, "points": 1}),
        (10_000, {"page": 7, "bounds": False}),
        (10_000, {"nodes": 2, "values": 30}),
        (40, {}),
    ],
)
async def test_every_value_comes_once_with_the_one_before_the_start(tmp_path, monkeypatch, most, server):
    monkeypatch.setattr(calls, "MOST_VALUES", most)
    async with Plant(dict.fromkeys(NAMES, 0.0)) as plant, patient(tmp_path, plant.url) as watch:
        await stored(plant)
        standard = server is not None and Standard(plant, **server)
        assert await history(watch) == {name: expected(samples) for name, samples in PAST.items()}
        assert not (standard and standard.points)
        assert set(watch.inbox.counts) == {"connects"}


async def test_asyncuas_own_continuation_points_and_stated_limits(tmp_path):
    limits = {"OperationLimits_MaxNodesPerHistoryReadData": 2}
    async with Plant(dict.fromkeys(NAMES, 0.0), limits=limits) as plant, patient(tmp_path, plant.url, "abcef") as watch:
        await stored(plant)
        plant.server.iserver.history_manager.storage.max_history_data_response_size = 9
        assert await history(watch) == {name: expected(PAST[name]) for name in "abcef"}
        standard = Standard(plant)
        await history(watch)
        assert max(len(call.NodesToRead) for call in standard.calls) == 2


async def test_node_opcuas_history(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "MOST_VALUES", 50)
    with node_server(tmp_path) as server:
        server.order("fill", names=["a", "b"], start=T0 // 10**6 + 500, step=1000, count=100)
        server.order("fill", names=["c", "d", "e"], start=(T0 - DAY) // 10**6, step=1000, count=5)
        server.order("set", values={"f": 1})
        server.order("setMotor", name="motor", members={"speed": 3})
        server.order("keepHistory", name="motor")
        nodes = {name: f"nsu=urn:plant;s={name}" for name in NAMES}
        nodes["speed"] = {"node": "nsu=urn:plant;s=motor", "field": "Speed"}
        async with patient(tmp_path, server.url, nodes) as watch:
            dense = expected([(T0 + n * SECOND + SECOND // 2, n) for n in range(100)])
            quiet = [(T0 - DAY + 4 * SECOND, 4)]
            found = await history(watch)
            assert found == {"a": dense, "b": dense, "c": quiet, "d": quiet, "e": quiet, "f": [], "speed": []}
            assert [value for _, value in (await history(watch, T0, 2 * T0))["speed"]] == [3]


async def test_statuses_elements_members_and_text(tmp_path):
    bad, uncertain = ua.StatusCodes.BadSensorFailure, ua.StatusCodes.UncertainSubNormal
    past = {
        "a": [(START, 1.0), (START + 1000, 2.0, uncertain), (START + 2000, None, bad), (START + 3000, "41.5")],
        "b": [(START, [1.0, 2.0]), (START + 1000, [3.0])],
        "c": [(START, ua.Range(4.0, 5.0))],
    }
    nodes = {"a": "ns=2;s=a", "b1": {"node": "ns=2;s=b", "field": "1"}, "b0": {"node": "ns=2;s=b", "field": "0"}}
    nodes["high"] = {"node": "ns=2;s=c", "field": "High"}
    async with (
        Plant({"a": 0.0, "b": [0.0, 0.0], "c": ua.Range()}) as plant,
        patient(tmp_path, plant.url, nodes) as watch,
    ):
        await stored(plant, past)
        found = {name: [each[1:] for each in samples] for name, samples in (await history(watch)).items()}
        wanted = {"a": [(1,), (2, 1), (math.nan, 2), (41.5,)], "b1": [(2,), (math.nan, 2)], "b0": [(1,), (3,)]}
        np.testing.assert_equal(found, wanted | {"high": [(5,)]})
        assert not watch.inbox.problems  # the present values are sound


def test_an_answer_is_read_as_asyncua_reads_it():
    random, kinds = np.random.default_rng(1), [ua.VariantType(number) for number in range(1, 12)]
    variants = [ua.Variant(True if kind == kinds[0] else 100, kind) for kind in kinds]
    variants += [ua.Variant(-3, ua.VariantType.Int16), ua.Variant(), ua.Variant("7"), ua.Variant([1.0, 2.0])]
    times = [None, datetime(1601, 1, 1, tzinfo=UTC), datetime(2026, 3, 1, 1, 2, 3, 456789, UTC), datetime.now(UTC)]
    parts = variants, [ua.StatusCode(), ua.StatusCode("BadNoData")], times, times, [None], [None, 9]
    values = [ua.DataValue(*(each[random.integers(len(each))] for each in parts)) for _ in range(1000)]
    nodes = [result("Good", values[:600], b"on"), ua.HistoryReadResult(), result("Good"), result("Good", values[600:])]
    answer = answers.Answer(struct_to_binary(ua.HistoryReadResponse(Results=nodes)))
    np.testing.assert_equal(tuple(answer.columns), tuple(_columns(values)))
    assert [(len(each.rows), each.point) for each in answer.nodes] == [(600, b"on"), (0, None), (0, None), (400, None)]
    assert answer[700].Value.Value == values[700].Value.Value


async def test_a_server_without_history_is_asked_once_and_nothing_is_logged(tmp_path, caplog):
    async with Plant(dict.fromkeys(NAMES, 0.0)) as plant, patient(tmp_path, plant.url) as watch:
        standard = Standard(plant)
        assert await history(watch) == {name: [] for name in NAMES}
        assert (watch.inbox.historian, standard.calls, len(plant.sessions)) == (None, [], 1)
        assert not [each for each in caplog.records if each.name.startswith("plantwatch") and each.levelno > 20]


async def test_a_server_that_has_restarted_gets_time_to_open_its_archive(tmp_path):
    async with Plant({"a": 0.0}) as plant, Watch(tmp_path, plant.url, "a", timeout="10s") as watch:
        await plant.store("a", PAST["a"])
        assert await history(watch) == {"a": expected(PAST["a"])}
        await plant.stop()
        await plant.start({"a": 1.0})
        await watch.shows(a=1)
        assert await history(watch) is None
        await plant.store("a", PAST["a"])
        assert await history(watch) == {"a": expected(PAST["a"])}


async def test_history_can_be_switched_off(tmp_path):
    async with Plant({"a": 1.0}) as plant, patient(tmp_path, plant.url, "a", history=False) as watch:
        await watch.shows(a=1)
        assert watch.inbox.historian is None


@pytest.mark.parametrize(("status", "counted"), [("BadServiceUnsupported", 0), ("BadUserAccessDenied", 6)])
async def test_a_server_that_refuses_is_not_asked_again(tmp_path, status, counted):
    async def refuse(call):
        ua.StatusCode(status).check()

    async with Plant(dict.fromkeys(NAMES, 0.0)) as plant, patient(tmp_path, plant.url) as watch:
        await stored(plant)
        standard = Standard(plant)
        standard.before = refuse
        assert await history(watch) == await history(watch) == {name: [] for name in NAMES}
        assert (len(standard.calls), watch.inbox.counts["history_refused"]) == (1, counted)


async def test_a_history_that_breaks_off_is_left_out_whole(tmp_path):
    async def fail(call):
        (node, *others), details = call.NodesToRead, call.HistoryReadDetails
        if node.NodeId.Identifier == "a" and (node.ContinuationPoint or not details.ReturnBounds) and not others:
            return [result("BadDataUnavailable")]
        return None

    async with Plant(dict.fromkeys(NAMES, 0.0)) as plant, patient(tmp_path, plant.url, "ac") as watch:
        await stored(plant)
        Standard(plant, page=30).before = fail
        assert await history(watch) == {"a": [], "c": expected(PAST["c"])}
        assert watch.inbox.counts["history_failed"] == 1


async def test_pages_that_overlap_give_no_value_twice(tmp_path):
    async with Plant({"a": 0.0}) as plant, patient(tmp_path, plant.url, "a") as watch:
        await stored(plant, {"a": PAST["a"]})
        Standard(plant, page=7, overlap=1)
        assert await history(watch) == {"a": expected(PAST["a"])}


async def test_forgotten_continuation_points_lose_nothing(tmp_path):
    async def forget(call):
        if len(standard.calls) % 3 == 0:
            standard.points.clear()

    async with Plant(dict.fromkeys(NAMES, 0.0)) as plant, patient(tmp_path, plant.url) as watch:
        await stored(plant)
        standard = Standard(plant, page=20)
        standard.before = forget
        assert await history(watch) == {name: expected(samples) for name, samples in PAST.items()}


@pytest.mark.parametrize(("point", "time"), [(b"more", T0), (b"more", START), (None, T0)])
async def test_a_server_that_never_ends_is_given_up(tmp_path, monkeypatch, point, time):
    monkeypatch.setattr(reader, "PATIENCE", 0)
    monkeypatch.setattr(calls, "MOST_VALUES", 8)

    async def repeat(call):
        return [result("Good", [ua.DataValue(1.0, SourceTimestamp=to_datetime(time))] * 8, point)]

    async with Plant({"a": 0.0}) as plant, patient(tmp_path, plant.url, "a") as watch:
        await plant.store("a", [])
        Standard(plant).before = repeat
        assert await history(watch) is None
        assert watch.inbox.counts["history_failed"] == 1


async def test_live_values_go_on_while_history_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(backfill, "IDLE_SECONDS", 0.05)
    free = asyncio.Event()

    async def hang(call):
        await free.wait()

    async with Plant({"a": 0.0}) as plant, patient(tmp_path, plant.url, "a") as watch:
        await stored(plant, {"a": PAST["a"]})
        standard = Standard(plant)
        standard.before = hang
        reading = asyncio.create_task(history(watch))
        await until(lambda: standard.calls)
        await plant.set("a", 5.0)
        await watch.shows(a=5)
        assert watch.inbox.counts["connects"] == 1 and not reading.done()
        free.set()
        assert await reading == {"a": expected(PAST["a"])}
        await until(lambda: len(plant.sessions) == 1)


async def test_a_call_that_times_out_is_counted_and_can_be_made_again(tmp_path):
    free = asyncio.Event()

    async def hang(call):
        await free.wait()

    async with Plant({"a": 0.0}) as plant, Watch(tmp_path, plant.url, "a") as watch:
        await stored(plant, {"a": PAST["a"]})
        standard = Standard(plant)
        standard.before = hang
        while not standard.calls:
            assert await history(watch) is None
        assert watch.inbox.counts["history_failed"]
        free.set()
        while (found := await history(watch)) is None:
            await asyncio.sleep(0.02)
        assert found == {"a": expected(PAST["a"])}


@pytest.mark.parametrize(("longest", "sizes"), [(0, [1000] * 4), (1e6, [1000, 1000, 10_000])])
async def test_calls_grow_only_if_the_server_is_quick(tmp_path, monkeypatch, longest, sizes):
    monkeypatch.setattr(backfill, "LONGEST_CALL", longest)
    past = [(START + n * 1000, float(n)) for n in range(1500)]
    async with Plant({"a": 0.0, "b": 0.0}) as plant, patient(tmp_path, plant.url, "ab") as watch:
        await stored(plant, {"a": past, "b": past})
        standard = Standard(plant)
        assert await history(watch) == {"a": past, "b": past}
        assert [call.HistoryReadDetails.NumValuesPerNode for call in standard.calls] == sizes


async def test_a_server_with_one_session_gives_history_in_it(tmp_path, monkeypatch):
    async def full(*arguments, **options):
        raise ua.uaerrors.BadTooManySessions

    async with Plant({"a": 0.0}) as plant, patient(tmp_path, plant.url, "a") as watch:
        await stored(plant, {"a": PAST["a"]})
        await watch.shows(a=0)
        monkeypatch.setattr(InternalSession, "create_session", full)
        assert await history(watch) == {"a": expected(PAST["a"])}


async def test_a_separate_historian_with_its_own_names_and_units(tmp_path):
    nodes = {name: {"node": f"nsu=urn:plant;s={name}", "unit": "bar"} for name in "ac"}
    archive = Plant({"unit.a": 0.0, "unit.c": 0.0}, namespaces=["urn:archive"])
    keys = {"historian.url": archive.url, "historian.security": "none", "historian.timeout": "60s"}
    keys["historian.node"] = "nsu=urn:archive;s={asset}.{id}"
    async with Plant({"a": 0.0, "c": 0.0}) as plant, archive, patient(tmp_path, plant.url, nodes, **keys) as watch:
        await stored(archive, {"unit.a": PAST["a"], "unit.c": PAST["c"]})
        await archive.set_unit("unit.c", "kPa")
        assert await history(watch) == {"a": expected(PAST["a"]), "c": []}
        assert watch.inbox.counts["history_refused"] == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [({}, "may be another node on the historian"), ({"historian.node": "ns=2;s=x"}, "needs {id} or {signal}")],
)
def test_a_historians_nodes_must_be_beyond_doubt(tmp_path, keys, message):
    historian = {"historian.url": "opc.tcp://127.0.0.1:2", "historian.security": "none"}
    with pytest.raises(UserError, match=message):
        Watch(tmp_path, "opc.tcp://127.0.0.1:1", {"a": "ns=2;s=a"}, **historian | keys)
