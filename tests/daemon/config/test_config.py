import gc
import os
import weakref

import pytest

from plantwatch.config.shard import Shard
from plantwatch.engine.fields import Input
from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError
from plantwatch.values.units import conversion
from tests.support import plantwatch
from tests.support.models import summing_model

CONFIG = """
[sources.broker]
kind = "mqtt"
url = "mqtt://127.0.0.1:1"

[[assets]]
names = ["unit1", "unit2"]

[assets.signals]
pressure = { source = "broker", topic = "plant/{asset}", field = "p", unit = "kPa", max_age = "30s" }

[assets.monitors.sum]
model = "sum.onnx"
alerts = [{ output = "now", above = 3, for = "30s" }]
"""


@pytest.fixture
def path(tmp_path):
    summing_model(tmp_path / "sum.onnx", [Input("pressure", "bar")])
    return tmp_path / "plant.toml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_age", "maxage", 'assets[0].signals.pressure: unknown key "maxage"; did you mean "max_age"?'),
        ("[sources.", "[source.", 'unknown key "source"; did you mean "sources"?'),
        ('"kPa"', '"kilopascl"', '"kilopascl" is not known; units are written like'),
        ('"kPa"', '"degC"', 'signals.pressure: unit "degC" cannot be converted to "bar", which sum.onnx expects'),
        ('max_age = "30s"', "max_age = 30", "pressure.max_age: 30 is not a duration; write it in quotes with a unit"),
        ('"mqtt"', '"mqqt"', 'sources.broker: unknown kind "mqqt"; did you mean "mqtt"?'),
        ('source = "broker"', 'source = "brokr"', 'there is no source "brokr"; did you mean "broker"?'),
        ("pressure =", "presure =", "monitors.sum: needs these signals, which the asset lacks: pressure"),
        ('["unit1", "unit2"]', '"unit1"', "assets[0].names: expected a list, got text in quotes"),
        ('"unit2"', '"unit1"', 'asset "unit1" is listed twice'),
        ('"unit2"', '"a/#"', "'a/#' cannot be a name"),
        ("sum.onnx", "gone.onnx", "gone.onnx: No such file"),
        ('"sum.onnx"', '"plant.toml"', "is not a whole ONNX model"),
        ('"sum.onnx"', '"C:\\models\\sum.onnx"', "write Windows paths with /"),
        ('"sum.onnx"', '"models\\new.onnx"', "write Windows paths with /"),
        ('"sum.onnx"', '"~nobody-here/sum.onnx"', "No such file"),
        ("above = 3", "above = " + "9" * 5000, "is not valid TOML"),
        ("above = 3", "above =\u00a03", "holds a no-break space"),
        ("above = 3", "above = nan", "alerts[0].above: nan is not a number"),
        ('output = "now"', 'output = "nwo"', 'alerts[0]: there is no output "nwo"; did you mean "now"?'),
        ("above = 3", 'is = "x"', '"now" takes above or below'),
        ("above = 3", 'above = 3, severity = "critcal"', 'did you mean "critical"?'),
        ("[sources.", 'timezone = "Europe/Berln"\n[sources.', 'did you mean "Europe/Berlin"?'),
        ("[sources.", '[http]\nlisten = "9469"\n[sources.', "is not an address and port"),
        ("[sources.", "x = " + "[" * 5000 + "\n[sources.", "nested too deeply"),
    ],
    ids=lambda each: each[:30],
)
def test_a_mistake_is_named_with_its_file_and_remedy(path, old, new, message):
    path.write_text(CONFIG.replace(old, new))
    with pytest.raises(UserError) as error:
        Setup.load(path).plan()
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)


def test_check_accepts_a_file_saved_by_notepad_and_gives_one_line_for_a_wrong_one(path):
    path.write_text(CONFIG, encoding="utf-8-sig", newline="\r\n")
    assert "is valid" in plantwatch("check", path).stdout
    assert not (path.parent / "state").exists()
    path.write_text(CONFIG.replace('source = "broker", ', ""))
    done = plantwatch("check", path, check=False)
    assert (done.returncode, done.stderr) == (1, f'{path}: assets[0].signals.pressure: "source" is missing\n')


def test_unlike_assets_come_from_a_table_and_still_share_one_group(path):
    table = "Tag list\n\nAsset;Signal;Topic;Unit;Low;High\np1;pressure;a/1;;;\np2;pressure;b/7;MPa;0;1,5\n"
    (path.parent / "tags.csv").write_text(table)
    path.write_text(CONFIG.replace('names = ["unit1", "unit2"]', 'signal_table = "tags.csv"'))
    plan = Setup.load(path).plan()
    assert [(s.topic, s.field, s.range) for _, _, s in plan.channels()] == [("a/1", "p", None), ("b/7", "p", (0, 1.5))]
    (wiring,) = plan.circuit.wirings
    assert (wiring.batch.assets, wiring.scale.ravel().tolist()) == (["p1", "p2"], pytest.approx([0.01, 10]))


def test_an_empty_end_of_a_range_is_the_blocks(path):
    (path.parent / "tags.csv").write_text("asset,signal,low,high,remarks\np1,pressure,1,,new\np2,pressure,,5,\n")
    config = CONFIG.replace('names = ["unit1", "unit2"]', 'signal_table = "tags.csv"')
    path.write_text(config.replace('unit = "kPa"', "range = [0, 9]"))
    assert [signal.range for _, _, signal in Setup.load(path).plan().channels()] == [(1, 9), (0, 5)]


def test_shards_share_out_every_asset_once_and_a_new_one_moves_few():
    assets = [f"pump{number}" for number in range(2000)]
    three, four = ([[index for index in range(n) if Shard(index, n).owns(each)] for each in assets] for n in (3, 4))
    assert {len(owners) for owners in three + four} == {1}
    moved = [after for before, after in zip(three, four, strict=True) if before != after]
    assert 400 < len(moved) < 600
    assert {owners[0] for owners in moved} == {3}


@pytest.mark.parametrize(
    ("value", "unit", "target", "expected"),
    [
        (1, "barg", "MPa", 0.201325),
        (100, "°C", "F", 212),
        (212, "DEG F", "degC", 100),
        (9, "delta_degF", "K", 5),
        (3.6, "m3/h", "L/s", 1),
        (3.6, "t/h", "kg/s", 1),
        (3000, "rpm", "Hz", 50),
        (3000, "1/min", "rpm", 3000),
        (60, "rpm", "rad/s", 6.283185),
        (180, "degree", "rad", 3.141593),
        (1, "bbl/d", "L/d", 158.9873),
        (3600, "nm³/h", "Nm3/s", 1),
        (1, "m/s²", "mm*s^-2", 1000),
        (500, "ppb", "ppm", 0.5),
        (7, "Bar", "bar", 7),
        (7, "KPA", "bar", 0.07),
        (3.6, "T/H", "kg/s", 1),
        (3.6, "M3/H", "L/s", 1),
        (1, "MW", "kW", 1000),
    ],
)
def test_units_as_plants_write_them(value, unit, target, expected):
    scale, offset = conversion(unit, target)
    assert value * scale + offset == pytest.approx(expected)


@pytest.mark.parametrize(
    "pair",
    [
        "ton/h t/h",
        "mt/h t/h",
        "Mlb/h t/h",
        "MBtu/h MW",
        "nm³/h m3/h",
        "dBm mW",
        "% degree",
        "m**9**9**9 m",
        "9⁹⁹⁹⁹⁹⁹⁹⁹⁹ m",
    ],
)
def test_a_unit_that_pint_would_misread_or_choke_on_is_refused(pair):
    with pytest.raises(UserError, match="cannot be converted"):
        conversion(*pair.split())


def test_a_wrapped_model_takes_the_signals_aggregate(path):
    path.write_text(CONFIG.replace('max_age = "30s"', 'aggregate = "mean"'))
    assert [each.aggregate for each in Setup.load(path).plan().batches[0].common.inputs] == ["mean"]


def test_another_monitors_output_cannot_be_given_another_unit(path):
    signals = 'carbon = { monitor = "sum", output = "now" }\n'
    signals += 'loss = { monitor = "ash", output = "efficiency_loss", unit = "ppm" }'
    ash = 'calculator = "carbon_loss"\nperiod = "1s"\nparameters = { coal_ash = 20, heating_value = 20000 }'
    path.write_text(
        CONFIG.replace("[assets.monitors.sum]", f"{signals}\n[assets.monitors.ash]\n{ash}\n[assets.monitors.sum]")
    )
    with pytest.raises(UserError, match='"efficiency_loss" is in "%"'):
        Setup.load(path).plan()


@pytest.mark.parametrize(("name", "message"), [("m.onnx", "is not a config"), ("r.toml", "is a recipe, not a config")])
def test_another_kind_of_file_is_named_as_such(tmp_path, name, message):
    (tmp_path / name).write_text('task = "classify"')
    with pytest.raises(UserError, match=message):
        Setup.load(tmp_path / name)


def test_a_reload_loads_only_the_models_that_changed_and_frees_the_old(path):
    path.write_text(CONFIG + '[assets.monitors.other]\nmodel = "other.onnx"')
    summing_model(path.with_name("other.onnx"), [Input("pressure", "bar")], gain=2)
    first = Setup.load(path)
    kept, replaced = (batch.common for batch in first.plan().batches)
    stamp = path.with_name("other.onnx").stat()
    summing_model(path.with_name("other.onnx"), [Input("pressure", "bar")], gain=3)
    os.utime(path.with_name("other.onnx"), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    second = Setup.load(path, old=first.tasks)
    same, new = (batch.common for batch in second.plan().batches)
    assert same is kept and new.id != replaced.id

    gone = weakref.ref(replaced.bundle)
    del first, replaced
    gc.collect()
    assert gone() is None
