"""`reshard` on state folders, with no daemon running."""

import asyncio
import os
import shutil
from itertools import count

import numpy as np
import pytest

from plantwatch.cli.reshard import reshard_command
from plantwatch.config.bindings import bindings_by_source
from plantwatch.config.shard import Shard
from plantwatch.engine.core import Engine
from plantwatch.engine.log import LabResult, Samples
from plantwatch.runtime.setup import Setup
from plantwatch.runtime.shards.layout import check_layout, claim
from plantwatch.state.journal import journal_files, write_checkpoint
from plantwatch.state.lab import LabStore
from plantwatch.state.lock import locked
from plantwatch.state.outbox import Outbox
from plantwatch.state.past.event_store import Filter
from plantwatch.state.past.past import Past
from plantwatch.state.recover import recover
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.times import HOUR, MINUTE
from tests.daemon.state.test_past import Rig
from tests.support.models import summing_model
from tests.support.stories import batch_of

T0 = 480_000 * HOUR
NAMES = [f"unit{n}" for n in range(7)]
CONFIG = f"""
sources.plant = {{ kind = "mqtt", url = "mqtt://127.0.0.1:1" }}
sources.lab = {{ kind = "lab" }}
[[assets]]
names = {NAMES}
signals.a = {{ source = "plant", topic = "{{asset}}" }}
signals.carbon = {{ source = "lab" }}
monitors.sum = {{ model = "sum.onnx" }}
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # thousands of them
    summing_model(tmp_path / "sum.onnx", window=3, period=HOUR)
    (tmp_path / "plant.toml").write_text(CONFIG)
    return tmp_path / "plant.toml"


def instances(config, shards):
    return [Setup.load(config, Shard(index, shards)) for index in range(shards)] or [Setup.load(config)]


def tick(engine, plan, hour):
    """Asset n reads 100 n + hour. Returns each asset's sum over its window."""
    heard = [(n, 100 * int(asset[4:]) + hour) for n, (asset, name, _) in enumerate(plan.channels()) if name == "a"]
    if heard:
        channels, values = np.array(heard).T
        engine.feed(Samples.of(channels, T0 + hour * HOUR, T0 + hour * HOUR, values, Status.GOOD))
    return totals(results for _, results in engine.run(T0 + hour * HOUR + MINUTE))


def totals(results):
    return {each.asset: each.values.f1 if each.values else each.reason for one in results for each in one.records()}


def lab_store(setup, plan):
    return LabStore(setup.state_dir, bindings_by_source(plan).get("lab", ([], []))[1])


async def use_outbox(setup, letters=(), retained=()):
    """Add to it, and return its letters and its retained topics."""
    outbox = Outbox(setup.state_dir / "outbox-mqtt-out.sqlite", 10**6)
    await outbox.open()
    outbox.add(letters)
    if retained:
        outbox.note("retained", "\n".join(retained).encode())
    batch = await outbox.oldest()
    await outbox.close()
    return batch.messages if batch else [], outbox.notes.get("retained", b"").decode().splitlines()


def status(setup):
    return f"p/status/{setup.shard.index}" if setup.shard else "p/status"


def serve(config, shards):
    """Leave what instances would after four hours."""
    for setup in instances(config, shards):
        claim(setup)
        plan, assets = setup.plan(), setup.blocks[0].names
        engine = Engine(plan.circuit, T0 + MINUTE)
        for hour in range(1, 5):
            tick(engine, plan, hour)
        write_checkpoint(setup.state_dir, plan, engine)
        store = lab_store(setup, plan)
        store.follow_file("lab.csv", {(asset, "carbon", T0): 1.0 for asset in assets}, T0)
        store.add([(LabResult(asset, "carbon", T0, T0 + 1, 2.0), "always") for asset in assets], "command")
        topics = [f"p/{asset}/sum" for asset in assets]
        asyncio.run(use_outbox(setup, [(t, n) for n in (b"1", b"2") for t in topics], [*topics, status(setup)]))


def assert_whole(config, shards):
    for setup in instances(config, shards):
        check_layout(setup)
        plan, assets = setup.plan(), setup.blocks[0].names
        engine, clean = recover(setup.state_dir, plan)
        assert clean
        assert totals(each.latest for each in engine.runners.values()) == {
            each: 300 * int(each[4:]) + 9 for each in assets
        }
        assert tick(engine, plan, 4) == {}
        assert tick(engine, plan, 5) == {each: 300 * int(each[4:]) + 12 for each in assets}

        store = lab_store(setup, plan)
        # The file has not changed, so it does not undo the corrections.
        assert not store.follow_file("lab.csv", {(asset, "carbon", T0): 1.0 for asset in assets}, T0 + 2)
        reports = LabStore(setup.state_dir, bindings_by_source(Setup.load(config).plan())["lab"][1]).reports()
        found = sorted(((each.result.asset, each.result.value) for each in reports), key=lambda each: each[0])
        assert found == [(asset, value) for asset in assets for value in (1, 2)]

        letters, retained = asyncio.run(use_outbox(setup))
        topics = [f"p/{asset}/sum" for asset in assets]
        assert sorted(letters, key=lambda each: each[0]) == [(t, n) for t in topics for n in (b"1", b"2")]
        assert [each for each in retained if "status" not in each] == topics
        assert not {status(other) for other in instances(config, shards) if other.shard != setup.shard} & {*retained}


def test_nothing_is_lost_on_the_way_up_and_down(config, capsys):
    serve(config, 0)
    for shards in 3, 3, 9, 2, 1, 0:  # of nine, some own no asset
        reshard_command(config, shards)
        assert_whole(config, shards)
    assert capsys.readouterr().out.count("moved here") == 3 + 9 + 2 + 1 + 1


@pytest.mark.parametrize("again", [3, 0])
def test_it_may_be_cut_short_at_any_write(config, monkeypatch, again):
    serve(config, 2)
    state, replace = config.with_name("state"), os.replace
    shutil.copytree(state, config.with_name("before"))
    for stop in count(again > 0, 2):  # between them, the two cases stop at every write
        writes = count()

        def failing(*paths, writes=writes, stop=stop):
            if next(writes) == stop:
                raise KeyboardInterrupt
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            try:
                reshard_command(config, 3)
                break
            except KeyboardInterrupt:
                pass
        if stop:
            with pytest.raises(UserError, match="reshard"):
                check_layout(instances(config, 3)[2])
        reshard_command(config, again)
        assert_whole(config, again)
        shutil.rmtree(state)
        shutil.copytree(config.with_name("before"), state)
    assert stop > 20


def test_another_number_is_refused_until_the_state_is_moved(config):
    serve(config, 2)
    for setup in *instances(config, 3), *instances(config, 1), *instances(config, 0):
        with pytest.raises(UserError, match=r"holds state for 2 shards.*plantwatch reshard"):
            claim(setup)
    reshard_command(config, 1)
    with pytest.raises(UserError, match="were moved to 1 shard;"):
        claim(instances(config, 2)[1])


def test_separate_volumes_and_a_shard_that_started_too_soon(config, tmp_path, caplog):
    serve(config, 2)
    state, boxes = tmp_path / "state", [tmp_path / "box1", tmp_path / "box2"]
    boxes[0].mkdir()
    (state / "shard-1").rename(boxes[0] / "shard-1")
    (tmp_path / "box2.toml").write_text(f'state_dir = "box2"\n{CONFIG}')
    early = instances(tmp_path / "box2.toml", 3)[2]
    caplog.clear()
    claim(early)
    assert "no windows and no lab results" in caplog.text
    write_checkpoint(early.state_dir, early.plan(), Engine(early.plan().circuit, T0 + 4 * HOUR + 2 * MINUTE))

    with pytest.raises(UserError, match="--state-dir 1=FOLDER"):
        reshard_command(config, 3)
    reshard_command(config, 3, [f"1={boxes[0]}", f"2={boxes[1]}"])
    for box in boxes:
        shutil.copytree(box, state, dirs_exist_ok=True)
    assert_whole(config, 3)


def test_a_lost_shard_can_be_given_up(config):
    serve(config, 2)
    shutil.rmtree(config.with_name("state") / "shard-1")
    reshard_command(config, 0, allow_missing=True)
    (setup,) = instances(config, 0)
    found = tick(recover(setup.state_dir, plan := setup.plan())[0], plan, 5)
    assert {asset for asset in NAMES if found[asset] != "warming_up"} == set(filter(Shard(0, 2).owns, NAMES))


def test_after_one_crash_no_instance_trusts_its_last_tick(config):
    serve(config, 2)
    (path,) = journal_files(instances(config, 2)[1].state_dir)
    path.write_bytes(path.read_bytes()[:-1])
    reshard_command(config, 3)
    assert [recover(each.state_dir, each.plan())[1] for each in instances(config, 3)] == [False] * 3


def test_mistakes_change_nothing(config):
    with pytest.raises(UserError, match="holds no state"):
        reshard_command(config, 3)
    serve(config, 2)
    folder = instances(config, 2)[1].state_dir
    with locked(folder), pytest.raises(UserError, match="another plantwatch"):
        reshard_command(config, 3)
    for text, message in ("one", "I=FOLDER"), (f"1={folder}/nowhere", "not a folder"):
        with pytest.raises(UserError, match=message):
            reshard_command(config, 3, [text])
    assert_whole(config, 2)
    for text, message in ('{"version": 2}', "newer"), ("{", "damaged"):
        (folder / "shards.json").write_text(text)
        with pytest.raises(UserError, match=message):
            reshard_command(config, 3)


async def test_events_and_trends_move_with_their_assets(config):
    await asyncio.to_thread(serve, config, 0)
    fleet = batch_of(70, period=3600)  # more than one group of the trend store
    rig = Rig(Setup.load(config).state_dir, fleet)
    rig.past.step(1, {("source", "dcs"): "refused"})
    before = await rig.play(*[f"{n % 4}919" for n in range(70)]).events()
    alerts = [each for each in before if each.kind == "alert"]
    trends = [await rig.past.trends.read(fleet, asset, 0, 9 * HOUR) for asset in range(70)]
    assert len(alerts) == 140

    for shards in 3, 2, 0:
        await asyncio.to_thread(reshard_command, config, shards)
        links = 0
        for setup in instances(config, shards):
            past = Past(setup.state_dir, rig, lambda _: None)
            own = [name for name in fleet.assets if not setup.shard or setup.shard.owns(name)]
            assert await past.events(Filter(kinds=["alert"]), 1000) == [each for each in alerts if each.asset in own]
            links += len(await past.events(Filter(kinds=["link"]), 10))
            for asset, name in enumerate(fleet.assets):
                trend = await past.trends.read(fleet, asset, 0, 9 * HOUR)
                assert trend.high.tolist() == (trends[asset].high.tolist() if name in own else [])
            assert (await past.event(next(each.id for each in alerts[::-1] if each.asset in own)))[1]
            past.close(10)
        assert links == 1
