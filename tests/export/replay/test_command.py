"""Replay as a user runs it: the files that it writes, and the operator's summary."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import plantwatch_export
from plantwatch.engine.fields import Input
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Manifest
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND
from plantwatch_export import read_frame, replay_frame
from plantwatch_export.playing import player as play
from plantwatch_export.replay import replay_command
from plantwatch_sims import boiler
from tests.support import plantwatch
from tests.support.models import linear_graph, summing_model

T0 = pd.Timestamp("2024-03-14T10:00Z")
CONFIG = """
{top}
[[assets]]
names = {names}
[assets.signals]
{signals}
[assets.monitors.watch]
model = "{model}"
{more}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summing_model(tmp_path / "sum.onnx", window=2)
    manifest = Manifest(
        task="classify",
        inputs=(Input("a"),),
        period=SECOND,
        window=1,
        labels=("low", "=high"),
        details={"scores": "logits"},
    )
    bundle.save(tmp_path / "sign.onnx", bundle.pack(linear_graph([[[-9, 9]]]), manifest, np.ones((2, 1, 1))))
    return tmp_path


def config(folder, model="sum.onnx", names=("unit1",), signals="a = {}", more="", top=""):
    text = CONFIG.format(model=model, names=list(names), signals=signals, more=more, top=top)
    (folder / "plant.toml").write_text(text)
    return folder / "plant.toml"


def history(**columns):
    """A row a second."""
    frame = pd.DataFrame(columns)
    return frame.assign(time=T0 + pd.to_timedelta(frame.index, "s"))


def second(text):
    return None if text is None else (pd.Timestamp(text) - T0).total_seconds()


def test_the_command_writes_the_payloads_and_the_summary(folder):
    history(a=[1, 2, "Bad Input", 4, 5]).to_csv("history.csv", index=False)
    done = plantwatch("replay", "sum.onnx", "history.csv", "--out", "results.jsonl")
    lines = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    assert lines[1] == {
        "asset": "history",
        "monitor": "sum",
        "time": "2024-03-14T10:00:01Z",
        "valid_until": "2024-03-14T10:00:06.500Z",
        "quality": "good",
        "reason": None,
        "signal": None,
        "model": bundle.Bundle.load(folder / "sum.onnx").id,
        "values": {"now": 2, "total": 3},
    }
    assert [line["reason"] for line in lines] == ["warming_up", None, "bad_input", "filled", None]
    assert ["history", "sum", "bad", "bad_input", "a", "1", "s", "20.00%"] in map(str.split, done.stdout.splitlines())
    assert "Bad Input" in done.stderr


def test_every_format_holds_the_same_results(folder, monkeypatch):
    monkeypatch.setattr(play, "BLOCK_SAMPLES", 1)
    path = config(folder, more='[assets.monitors.sign]\nmodel = "sign.onnx"')
    frame = history(a=np.where(np.arange(60) == 30, np.inf, np.arange(60) - 20.5))
    frame.to_parquet("history.parquet")
    for name in ("out.jsonl", "out.csv", "out.parquet"):
        replay_command(target=path, history=[folder / "history.parquet"], out=folder / name)
    lines = pd.json_normalize([json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()])
    lines = lines.rename(columns=lambda name: name.removeprefix("values."))
    csv = pd.read_csv("out.csv")
    assert set(csv["label"].dropna()) == {"low", "'=high"}  # not a formula
    csv["label"] = csv["label"].str.removeprefix("'")
    for table in (csv, pd.read_parquet("out.parquet"), replay_frame(path, frame).results):
        assert pd.to_datetime(table["time"]).tolist() == pd.to_datetime(lines["time"]).tolist()
        for name in ("asset", "monitor", "quality", "reason", "signal", "model", "label"):
            assert table[name].fillna("").tolist() == lines[name].fillna("").tolist()
        for name in ("now", "total", "confidence", "probabilities.low"):
            np.testing.assert_allclose(table[name], lines[name], rtol=1e-6, atol=1e-20)
        assert table.loc[table["quality"] == "bad", ["total", "label", "confidence"]].isna().all(axis=None)


@pytest.mark.parametrize("block", [1, 2**16])
def test_changes_of_label_and_alerts(folder, monkeypatch, block):
    monkeypatch.setattr(play, "BLOCK_SAMPLES", block)
    # second  0..12 low | 13..15 high, too short | 16 low | 17..22 high | 23 bad | 24..39 high
    values = [-1] * 13 + [1] * 3 + [-1] + [1] * 6 + [np.inf] + [1] * 16
    alerts = 'alerts = [{ output = "label", is_not = "low", for = "3s" }, { output = "confidence", below = 0.5 }]'
    summary = replay_frame(config(folder, "sign.onnx", more=alerts), history(a=values)).summary
    assert [(second(each.time), each.before, each.after) for each in summary.changes] == [
        (0, None, "low"),
        (13, "low", "=high"),
        (16, "=high", "low"),
        (17, "low", "=high"),
    ]
    assert [(second(each.time), second(each.until)) for each in summary.alerts] == [(20, None)]
    assert {(each.quality, each.seconds) for each in summary.quality} == {("good", 39), ("bad", 1)}
    assert "label is not low for 3s would have fired 1 time" in str(summary)
    assert "confidence below 0.5 would have fired 0 times" in str(summary)


def totals(replayed):
    good = replayed.results.query("quality == 'good'")
    return {asset: rows["total"].tolist() for asset, rows in good.groupby("asset")}


def test_no_window_crosses_a_run(folder):
    runs = {"unit1": history(a=[1, 2, 3]), "unit2": history(a=[10, 20])}
    stacked = pd.concat(frame.assign(run=name) for name, frame in runs.items())
    expected = {"unit1": [3, 5], "unit2": [30]}
    assert totals(replay_frame("sum.onnx", runs)) == expected
    assert totals(replay_frame("sum.onnx", stacked, run_column="run")) == expected
    assert totals(replay_frame(config(folder, names=["pump"]), stacked, run_column="run")) == expected
    replayed = replay_frame(config(folder, names=["unit1", "unit2", "unit3"]), stacked, run_column="run")
    assert totals(replayed) == expected
    assert "unit3" in replayed.summary.notices[0]
    with pytest.raises(UserError, match="--run-column"):
        replay_frame("sum.onnx", stacked)


def test_a_config_gives_columns_units_zone_and_chains(folder):
    summing_model(folder / "bar.onnx", inputs=[Input("a", "bar")])
    path = config(
        folder,
        "bar.onnx",
        names=["u1", "u2"],
        top='timezone = "Europe/Berlin"',
        signals='a = { column = "{asset}.PV", unit = "kPa" }\nb = { monitor = "watch", output = "now" }',
        more='[assets.monitors.second]\nmodel = "sum.onnx"\ninputs = { a = "b" }',
    )
    frame = pd.DataFrame(
        {"time": ["2024-03-14 11:00:00", "2024-03-14 11:00:01"], "u1.PV": [100, 200], "u2.PV": [0, 50]}
    )
    results = replay_frame(path, frame).results.query("monitor == 'second' and quality == 'good'")
    assert results["time"].tolist() == [T0 + pd.Timedelta("1s")] * 2
    assert results["total"].tolist() == pytest.approx([3, 0.5])


@pytest.mark.parametrize("bare", [True, False])
def test_a_lab_result_counts_from_when_it_was_reported(folder, bare):
    summing_model(folder / "two.onnx", inputs=["a", "ash"])
    signals = 'a = {}\nash = { source = "lab", max_age = "1h" }'
    target = "two.onnx" if bare else config(folder, "two.onnx", signals=signals, top='[sources.lab]\nkind = "lab"')
    lab = pd.DataFrame({"sample_time": [T0], "ash": [10]})
    results = replay_frame(target, history(a=[1, 2, 3, 4]), lab=lab, lab_delay="2s").results
    assert results["now"].fillna(0).tolist() == [0, 0, 13, 14]
    with pytest.raises(UserError, match="reported_time"):
        replay_frame(target, history(a=[1, 2]), lab=lab)


def test_a_mistake_leaves_the_old_output_and_the_history_alone(folder):
    history(b=[1, 2]).to_csv("history.csv", index=False)
    (folder / "out.csv").write_text("old")
    given = {"target": config(folder), "history": [folder / "history.csv"]}
    for out, message in (("out.csv", 'no column "a"'), ("history.csv", "is being read"), ("out.xlsx", "must end in")):
        with pytest.raises(UserError, match=message):
            replay_command(**given, out=folder / out)
    assert (folder / "out.csv").read_text() == "old"
    assert not list(folder.glob(".*"))


def test_read_frame():
    long = pd.DataFrame(
        {"tag": ["a", "b", "a"], "time": ["01/02/2024", "02/02/2024", "02/02/2024"], "value": [1, "on", 3]}
    )
    frame = read_frame(long, day_first=True, timezone="UTC")
    assert frame["time"].tolist() == [pd.Timestamp(f"2024-02-0{day}T00:00Z") for day in (1, 2)]
    assert frame["a"].tolist() == [1, 3]
    assert frame["b"].isna().tolist() == [True, False]
    with pytest.raises(UserError, match="day_first"):
        read_frame(long, dayfirst=True)


def test_the_package_is_light_until_used():
    code = (
        "import sys, plantwatch_export as p; assert 'pandas' not in sys.modules; p.replay_frame; "
        "assert not {'torch', 'scipy', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert {name for names in plantwatch_export._HOMES.values() for name in names} == set(plantwatch_export.__all__)


def test_a_column_is_found_by_the_live_name_and_converted_from_the_files_unit(folder):
    path = config(folder, signals='a = { field = "TI-101.PV", unit = "degC", sentinels = [-9999] }')
    replayed = replay_frame(path, history(**{"TI-101.PV [degF]": [212, 32, -9999]}))
    assert replayed.results.iloc[1, -1] == pytest.approx(100)
    assert replayed.results.reason[2] == "bad_input"


def test_files_with_and_without_a_zone_are_not_mixed_on_a_guess(folder):
    zoned = history(a=[1, 2])
    local = zoned.assign(time=(zoned.time + pd.Timedelta("1h2s")).dt.tz_localize(None))
    with pytest.raises(UserError, match="state the zone"):
        replay_frame(config(folder), [zoned, local])
    assert len(replay_frame(config(folder), [zoned, local], timezone="Europe/Berlin").results) == 4


def test_a_column_of_lab_values_corrects_a_soft_sensor_as_a_lab_file_does(folder):
    model = Path(boiler.__file__).parent / "bundles/fly-ash.onnx"
    means = {each.name: each.mean for each in bundle.Bundle.load(model).manifest.inputs}
    frame = pd.DataFrame({"time": pd.date_range(T0, periods=120, freq="1min"), **means})
    frame.loc[40, "carbon"] = 1.9
    lab = pd.DataFrame({"sample_time": [frame.time[40]], "carbon": [1.9]})
    filed = replay_frame(model, frame.drop(columns="carbon"), lab=lab, lab_delay="30min").results
    assert filed.carbon_bias[69] == 0 != filed.carbon_bias[70]
    plantwatch("inspect", model, "--config", "plant.toml")
    for target in model, "plant.toml":
        assert replay_frame(target, frame, lab_delay="30min").results.carbon.equals(filed.carbon)
        assert "--lab-delay" in replay_frame(target, frame).summary.notices[0]


@pytest.mark.parametrize(("unit", "expected"), [("bar", 2), ("kPa", 0.02), ("bara", 2 - 2 * 1.01325)])
def test_a_files_pressure_is_gauge_like_its_signals_unless_it_says_otherwise(folder, unit, expected):
    replayed = replay_frame(config(folder, signals='a = { unit = "barg" }'), history(**{f"a [{unit}]": [1, 1]}))
    assert replayed.results.iloc[1, -1] == pytest.approx(expected, abs=1e-6)


def test_a_first_lab_value_without_a_max_age_holds_for_days_not_ticks(folder):
    path = config(folder, top='sources.lab.kind = "lab"', signals='a = { source = "lab" }\nb = {}')
    path.write_text(path.read_text() + 'run_when = { signal = "b", above = 0 }')
    lab = pd.DataFrame({"sample_time": [T0 - pd.Timedelta("7h")], "a": [2]})
    assert replay_frame(path, history(b=[1] * 5), lab=lab, lab_delay="4h").results.quality.iloc[-1] == "good"
