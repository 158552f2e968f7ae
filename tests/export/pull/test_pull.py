"""`plantwatch pull`, and what reads its file."""

import asyncio
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from asyncua import ua

from plantwatch.connectors.opcua.history import calls
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, HOUR, MINUTE, SECOND
from plantwatch_export.history import ReadOptions, read_history, read_runs
from plantwatch_export.playing.playback import Playback
from plantwatch_export.pull import fetch
from plantwatch_export.pull.command import pull_command
from tests.support import plantwatch
from tests.support.historian import Standard, result
from tests.support.models import summing_model
from tests.support.opcua import Plant, node_server

T0 = 1_772_323_200 * SECOND  # 2026-03-01
RAMP = [(T0 + n * MINUTE, n + 0.125) for n in range(200)]


def config(folder, url, signals, assets=("u1",), source="", top=""):
    tables = {name: f'node = "nsu=urn:plant;s={{asset}}.{name}"{keys}' for name, keys in signals.items()}
    lines = "\n".join(f'signals.{name} = {{ source = "dcs", {keys} }}' for name, keys in tables.items())
    (folder / "plant.toml").write_text(
        f'{top}\n[sources.dcs]\nkind = "opcua"\nurl = "{url}"\nsecurity = "none"\ntimeout = "60s"\n{source}\n'
        f"[[assets]]\nnames = {json.dumps(assets)}\n{lines}"
    )
    return folder / "plant.toml"


async def pull(path, out="past.parquet", start="2026-03-01", until=None):
    await asyncio.to_thread(pull_command, path, start, path.with_name(out), until)
    return path.with_name(out)


def samples(tag):
    return list(zip(tag.time.tolist(), tag.value.tolist(), strict=True))


def test_from_node_opcua_with_no_model_to_inspect_and_replay(tmp_path):
    with node_server(tmp_path) as server:
        server.order("fill", names=["u1.a", "u2.a"], start=T0 // 10**6, step=1000, count=12_000)
        path = config(tmp_path, server.url, {"a": ', unit = "bar"'}, ["u1", "u2"])
        done = plantwatch("pull", path, "--from", "2026-03-01", "--out", tmp_path / "past.parquet")
    assert "Wrote 24,000 values of 2 signals" in done.stdout
    found = json.loads(plantwatch("inspect", tmp_path / "past.parquet", "--json").stdout)
    assert (found["run_column"], found["tags"]["a"]["good"], found["tags"]["a"]["unit"]) == ("asset", 24_000, "bar")
    runs = read_runs(tmp_path / "past.parquet", "asset")
    np.testing.assert_equal(runs["u2"].tags["a"].value, np.arange(12_000) % 1000)

    summing_model(tmp_path / "sum.onnx")
    path.write_text(path.read_text() + '\nmonitors.sum = { model = "sum.onnx" }')
    replayed = Playback(path, tmp_path / "past.parquet", ReadOptions())
    assert sum(results.values["now"].sum() for results in replayed) == 24 * sum(range(1000))


@pytest.mark.parametrize("out", ["past.parquet", "past.csv"])
async def test_values_are_as_the_daemon_would_take_them(tmp_path, capsys, out):
    signals = {"a": ", range = [0, 100], sentinels = [70.125]", "b": ', field = "1", column = "Set point"'}
    signals |= {"c": ', unit = "degC"', "none": ""}
    async with Plant({f"u1.{name}": 0.0 for name in signals}) as plant:
        await plant.store("u1.a", RAMP)
        await plant.store("u1.b", [(T0 - 30 * DAY, [1.0, 2.0])])
        await plant.store("u1.c", [(T0 + HOUR, 1.0, 0x40000000), (T0 + HOUR + SECOND, None, 0x80000000)])
        await plant.set_unit("u1.a", "kPa")
        path = config(tmp_path, plant.url, signals, source='clock_offset = "10s"', top='timezone = "Europe/Berlin"')
        history = read_history(await pull(path, out, "2026-03-01T02:00", "2026-03-01T03:00:10"))
    a, b, c = (history.tags[name] for name in ("a", "Set point", "c"))
    assert a.time.tolist() == [T0 + HOUR, *(T0 + n * MINUTE + 10 * SECOND for n in range(60, 121))]
    np.testing.assert_equal(a.value, [n + 0.125 if n < 100 and n != 70 else np.nan for n in range(59, 121)])
    assert (samples(b), c.status.tolist()) == ([(T0 + HOUR, 2)], [1, 2])
    assert (a.unit, b.unit, c.unit, history.notices) == ("kPa", None, "degC", [])
    assert "history of none: the server gives none" in capsys.readouterr().err
    assert sorted(each.name for each in tmp_path.iterdir()) == [out, "plant.toml"]


async def test_it_goes_on_from_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "RETRY_SECONDS", [0])
    monkeypatch.setattr(calls, "MOST_VALUES", 30)

    async def break_down(call):
        if len(standard.calls) > 12:
            raise ua.uaerrors.BadInternalError

    async with Plant({"u1.a": 0.0, "u1.b": 0.0}) as plant:
        for name in "u1.a", "u1.b":
            await plant.store(name, RAMP)
        standard = Standard(plant)
        standard.before = break_down
        path = config(tmp_path, plant.url, {"a": "", "b": ""})
        with pytest.raises(UserError, match=r"BadInternalError.*run the same command again"):
            await pull(path)
        assert not (tmp_path / "past.parquet").exists()
        with pytest.raises(UserError, match="other signals or times"):
            await pull(path, start="2026-02-01")
        with (tmp_path / ".past.parquet.pull/rows").open("ab") as file:
            file.write(b"as a power cut leaves it")
        standard = Standard(plant)
        history = read_history(await pull(path))
    assert samples(history.tags["a"]) == samples(history.tags["b"]) == RAMP
    assert {each.NodeId.Identifier for call in standard.calls for each in call.NodesToRead} == {"u1.b"}
    assert len(standard.calls) < 7


async def test_a_node_that_fails_is_named_and_can_be_fetched_later(tmp_path, capsys):
    async def fail(call):
        return [result("BadDataUnavailable")] if call.NodesToRead[0].NodeId.Identifier == "u1.b" else None

    async with Plant({"u1.a": 0.0, "u1.b": 0.0}) as plant:
        for name in "u1.a", "u1.b":
            await plant.store(name, RAMP)
        Standard(plant).before = fail
        path = config(tmp_path, plant.url, {"a": "", "b": ""})
        with pytest.raises(UserError, match="1 signal broke off"):
            await pull(path)
        assert "history of b: the server failed to give it all (BadDataUnavailable)" in capsys.readouterr().err
        assert list(read_history(tmp_path / "past.parquet").tags) == ["a"]
        Standard(plant)
        history = read_history(await pull(path))
    assert samples(history.tags["a"]) == samples(history.tags["b"]) == RAMP


async def test_what_cannot_be_pulled_is_explained_and_leaves_nothing_behind(tmp_path):
    async with Plant({"u1.a": 0.0}) as plant:
        path = config(tmp_path, plant.url, {"a": ', unit = "degC"'})
        with pytest.raises(UserError, match=r"nothing was written.*historian"):
            await pull(path)
        with pytest.raises(UserError, match="in the past"):
            await pull(path, start="2100-01-01")
        with pytest.raises(UserError, match=r"ends in \.parquet or \.csv"):
            await pull(path, "plant.toml")
        await plant.store("u1.a", RAMP)
        with pytest.raises(UserError, match="no value in that time"):
            await pull(path, start="2025-01-01", until="2025-01-02")
        await plant.set_unit("u1.a", "degF")
        with pytest.raises(UserError, match='in "degF", where "degC" is expected'):
            await pull(path)
    with pytest.raises(UserError, match="no connection"):
        await pull(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("page", [4, 5, 6])
async def test_values_that_share_a_time_all_come_once_wherever_it_stops(tmp_path, monkeypatch, page):
    monkeypatch.setattr(fetch, "RETRY_SECONDS", [0])
    past = [(T0 + n // 3 * MINUTE, float(n)) for n in range(3, 30)]

    async def break_down(call):
        if len(standard.calls) % 4 == 0:
            raise ua.uaerrors.BadInternalError

    async with Plant({"u1.a": 0.0}) as plant:
        await plant.store("u1.a", past)
        standard = Standard(plant, page=page)
        standard.before = break_down
        out = await pull(config(tmp_path, plant.url, {"a": ""}))
    assert pq.read_table(out)["value"].to_pylist() == [value for _, value in past]


async def test_a_node_that_is_unknown_halfway_is_not_taken_to_be_finished(tmp_path):
    async def restart(call):
        return [result("BadNodeIdUnknown")] if len(standard.calls) > 3 else None

    async with Plant({"u1.a": 0.0}) as plant:
        await plant.store("u1.a", RAMP)
        standard = Standard(plant, page=30)
        standard.before = restart
        path = config(tmp_path, plant.url, {"a": ""})
        with pytest.raises(UserError, match="1 signal broke off"):
            await pull(path)
        standard.before = None
        assert samples(read_history(await pull(path)).tags["a"]) == RAMP
