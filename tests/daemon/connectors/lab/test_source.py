import asyncio
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing, suppress

import pytest

from plantwatch.config.bindings import Binding, bindings_by_source
from plantwatch.connectors.lab.message import read_record
from plantwatch.connectors.source import Inbox
from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import Signal
from plantwatch.runtime.setup import Setup
from plantwatch.state.lab import LabStore
from plantwatch.values.cells import Spelling
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError
from plantwatch.values.times import format_time
from tests.support import plantwatch, until
from tests.support.mosquitto import Mosquitto

MORNING, EVENING, NIGHT = "2026-03-02T07:00:00Z", "2026-03-02T19:00:00Z", "2026-03-02T23:00:00Z"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("plantwatch.connectors.lab.source.POLL", 0.02)


def configure(folder, source="", signal="", names='["unit1"]', unit="%"):
    (folder / "plant.toml").write_text(f"""
        [sources.lab]
        kind = "lab"
        {source}
        [[assets]]
        names = {names}
        signals.carbon = {{ source = "lab", unit = "{unit}" {signal} }}
        [assets.monitors.loss]
        calculator = "carbon_loss"
        period = "1s"
        parameters = {{ coal_ash = 20, heating_value = 20000 }}
    """)
    return folder / "plant.toml"


def on_broker(folder, broker, **options):
    return configure(folder, f'url = "{broker.url}"', ', topic = "lab/{asset}"', **options)


@asynccontextmanager
async def running(config, probe=False):
    setup = Setup.load(config)
    setup.state_dir.mkdir(exist_ok=True)
    settings, context = setup.config.sources["lab"], setup.context(Clock(), probe=probe)
    _, bindings = bindings_by_source(setup.plan())["lab"]
    inbox = Inbox("lab", settings, len(bindings), context)
    task = asyncio.create_task(settings.create(bindings, inbox, context).run())
    try:
        await until(lambda: inbox.detail != "connecting")
        yield inbox
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def heard(inbox, count):
    await until(lambda: len(inbox.labs) >= count)
    found = [(format_time(each.sample_time), each.value) for each in inbox.labs]
    inbox.labs.clear()
    return found


def test_mqtt_results_resends_corrections_and_bad_messages(tmp_path):
    async def scenario(broker):
        async with running(on_broker(tmp_path, broker, names='["unit1", "unit2"]')) as inbox:
            for payload in (
                {"sample_time": MORNING, "value": 1.2},
                {"sample_time": MORNING, "value": 1.2},
                "1.5",
                "[" * 100_000,
                {"value": 1.5},
                {"sample_time": "2026-03-02 07:00", "value": 1.5},
                {"sample_time": "2099-01-01T00:00Z", "value": 1.5},
                {"sample_time": EVENING, "value": True},
                {"sample_time": MORNING, "carbon": "1,3", "reported_time": "2098-01-01T00:00Z"},
                {"sample_time": MORNING, "value": 1.2, "reported_time": EVENING},  # older than the correction
                [{"time": 1772478000, "value": 2}, {"sample_time": MORNING, "value": None}],
            ):
                broker.publish("lab/unit2", payload)
            await until(lambda: len(inbox.labs) >= 4)
            assert {each.asset for each in inbox.labs} == {"unit2"}
            assert await heard(inbox, 4) == [(MORNING, 1.2), (MORNING, 1.3), (EVENING, 2), (MORNING, None)]
            assert inbox.counts["malformed"] == 6

    with Mosquitto(tmp_path) as broker:
        asyncio.run(scenario(broker))


@pytest.mark.parametrize(
    ("unit", "value", "expected"), [("degF", 68.0, 20), ("°C", "20", 20), ("unit1", 20, 20), ("degF", -9999, None)]
)
def test_a_message_may_state_its_unit(unit, value, expected):
    record, binding = {"time": MORNING, "value": value, "unit": unit}, Binding("x", "oil", Signal(unit="degC"))
    (found,) = read_record(record, [binding], Spelling(None, None), Clock().now())
    assert found[0].value == pytest.approx(expected) if expected else "not a measured value" in str(found)


def test_a_restart_loses_nothing_and_a_retained_result_counts_once(tmp_path):
    async def scenario(broker):
        config = on_broker(tmp_path, broker)
        async with running(config) as inbox:
            broker.publish("lab/unit1", {"sample_time": MORNING, "value": 12.0}, retain=True)
            broker.publish("lab/unit1", {"sample_time": MORNING, "value": 1.2})
            await heard(inbox, 2)
        broker.publish("lab/unit1", {"sample_time": EVENING, "value": 1.4})  # while we are away
        async with running(config) as inbox:
            broker.publish("lab/unit1", {"sample_time": NIGHT, "value": 1.5})
            assert await heard(inbox, 3) == [(MORNING, 1.2), (EVENING, 1.4), (NIGHT, 1.5)]

    with Mosquitto(tmp_path) as broker:
        asyncio.run(scenario(broker))


def test_a_result_that_could_not_be_stored_is_not_acknowledged(tmp_path):
    async def scenario(broker):
        config, store = on_broker(tmp_path, broker), tmp_path / "state" / "lab.sqlite"
        async with running(config) as inbox:
            store.write_bytes(b"not a database" * 100)
            await until(lambda: "is damaged" in inbox.detail)
            broker.publish("lab/unit1", {"sample_time": MORNING, "value": 1.2})
            broker.publish("lab/unit1", "a later message, so that we know the first was heard")
            await until(lambda: inbox.counts["malformed"] >= 2)
            assert not inbox.labs
        store.unlink()
        async with running(config) as inbox:
            assert await heard(inbox, 1) == [(MORNING, 1.2)]

    with Mosquitto(tmp_path) as broker:
        asyncio.run(scenario(broker))


def test_a_watched_file_counts_by_its_changes(tmp_path):
    config = configure(tmp_path, 'file = "lab.csv"')

    def save(*rows):
        (tmp_path / "lab.csv").write_text("\n".join(["sample_time,carbon", *(f"{t},{v}" for t, v in rows)]))

    async def scenario():
        async with running(config) as inbox:
            assert "lab.csv: No such file" in inbox.detail
            save((MORNING, 1.2), (EVENING, 14), ("2099-01-01T00:00Z", 1))
            assert await heard(inbox, 2) == [(MORNING, 1.2), (EVENING, 14)]
            await until(lambda: inbox.up)
            plantwatch("lab", "add", config, "carbon", "1.4", "--time", EVENING)
            assert await heard(inbox, 1) == [(EVENING, 1.4)]
        async with running(config) as inbox:
            await heard(inbox, 2)
            save((MORNING, 1.2), (EVENING, 14), (NIGHT, 1.5))  # does not undo the correction by hand
            assert await heard(inbox, 1) == [(NIGHT, 1.5)]
            save((MORNING, 1.2), (EVENING, 14))  # a row is deleted
            assert await heard(inbox, 1) == [(NIGHT, None)]
            save(("2026-04-01T07:00:00Z", 2))  # a new month's file withdraws nothing
            assert await heard(inbox, 1) == [("2026-04-01T07:00:00Z", 2)]
            save(("2026-04-01T07:00:00Z", ""))
            assert await heard(inbox, 1) == [("2026-04-01T07:00:00Z", None)]

    asyncio.run(scenario())


def test_a_probe_shows_the_file_and_stores_nothing(tmp_path):
    async def scenario():
        async with running(configure(tmp_path, 'file = "lab.csv"'), probe=True) as inbox:
            assert await heard(inbox, 1) == [(MORNING, 1.2)]

    (tmp_path / "lab.csv").write_text(f"sample_time,carbon\n{MORNING},1.2\n")
    asyncio.run(scenario())
    assert not list((tmp_path / "state").iterdir())


def test_the_command_adds_corrects_withdraws_and_lists(tmp_path, capsys):
    from plantwatch.cli import main

    config = configure(tmp_path, 'timezone = "Europe/Berlin"', names='["unit1", "=unit2"]')

    def lab(command, *arguments):
        with pytest.raises(SystemExit) as end:
            main(["lab", command, str(config), *arguments])
        return end.value.code or capsys.readouterr().out

    sample = "--time", "2026-03-02 08:00", "--asset", "=unit2"
    assert lab("add", "carbon", "-12", *sample) == f"=unit2 carbon at {MORNING}: -12\n"
    assert lab("add", "carbon", "1,2", *sample).endswith(": 1.2 (was -12.0)\n")
    assert lab("add", "carbon", "1.2", *sample).endswith(": unchanged\n")
    assert lab("list").splitlines()[1].endswith(",'=unit2,carbon,1.2,command")
    assert lab("withdraw", "carbon", *sample).endswith(": withdrawn (was 1.2)\n")
    assert len(lab("list").splitlines()) == 1
    assert [row.split(",")[4] for row in lab("list", "--all").splitlines()[1:]] == ["-12", "1.2", "withdrawn"]
    assert "say which" in lab("add", "carbon", "1", "--time", MORNING)
    assert 'did you mean "carbon"' in lab("add", "carbn", "1", *sample)
    assert "is not a number" in lab("add", "carbon", "nan", *sample)
    assert "there is no result" in lab("withdraw", "carbon", "--time", EVENING, "--asset", "unit1")
    assert "plantwatch reshard" in lab("add", "carbon", "3", *sample, "--shards", "3")
    shutil.rmtree(tmp_path / "state")
    lab("add", "carbon", "3", *sample, "--shards", "3")
    assert "--shards" in lab("list")
    assert len(list(tmp_path.glob("state/shard-*/lab.sqlite"))) == 1
    assert ",3,command" in lab("list", "--shards", "3")


def test_the_store_follows_a_change_of_unit_and_refuses_a_newer_version(tmp_path):
    def store(unit):
        _, bindings = bindings_by_source(Setup.load(configure(tmp_path, unit=unit)).plan())["lab"]
        return LabStore(tmp_path, bindings)

    store("%").add([(LabResult("unit1", "carbon", 1, 2, 1.2), "always")], "command")
    assert store("ppm").reports()[0].result.value == pytest.approx(12_000)
    with closing(sqlite3.connect(tmp_path / "lab.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="newer plantwatch"):
        store("%").reports()


@pytest.mark.parametrize("failure", [MemoryError, type("PanicException", (BaseException,), {})])
async def test_a_reader_that_dies_leaves_the_source_down(tmp_path, monkeypatch, failure):
    def read(*_, **__):
        raise failure

    monkeypatch.setattr("plantwatch.connectors.lab.source.read_lab_file", read)
    (tmp_path / "lab.csv").touch()
    async with running(configure(tmp_path, 'file = "lab.csv"')) as inbox:
        await until(lambda: "lab.csv: cannot be read" in inbox.detail)
        assert not inbox.up
