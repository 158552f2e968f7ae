"""A recipe that `inspect` writes trains as it stands, and the config for that model is valid."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError
from plantwatch_export.inspect import inspect_command
from plantwatch_export.training import pipeline
from tests.export.history.test_files import EXPORTS, SAME

ROWS = 600
RANDOM = np.random.default_rng(0)
TIME = pd.date_range("2026-03-10", periods=ROWS, freq="10min")
STEP = np.arange(ROWS)
PLANT = pd.DataFrame({"time": TIME, "flow [t/h]": 50 + np.sin(STEP / 9), "temp": RANDOM.normal(20, 1, ROWS)})
MODES = np.array(["idle", "run"])[STEP // 25 % 2]
HISTORIES = {
    "plain": PLANT,
    "a date as a number": PLANT.assign(day=TIME.strftime("%Y%m%d"), total=10**9 + STEP),
    "a column that begins late": PLANT.assign(new=PLANT["temp"].where(STEP > 580)),
    "columns that take turns": PLANT.assign(a=PLANT["temp"].where(STEP < 300), b=PLANT["temp"].where(STEP >= 300)),
    "a switch that moves late": PLANT.assign(valve=(STEP > 590) * 1, state=np.where(STEP > 590, "trip", "run")),
    "many gaps": PLANT.assign(temp=PLANT["temp"].astype(object).where(STEP % 9 > 0, "Bad Input")),
    "names that tasks use": PLANT.assign(temp_low=STEP % 7, temp_expected=STEP % 5, deviation=STEP % 3),
    "labels": PLANT.assign(mode=MODES),
    "a lab": PLANT.assign(ash=PLANT["temp"][::12]),
    "three lab results": PLANT.assign(ash=PLANT["temp"][::250]),
    "two runs": pd.concat([PLANT.assign(pump=name, mode=MODES) for name in ("P1", "P2")]),
    "a run for each label": pd.concat([PLANT.assign(run=name, fault=name) for name in "abcd"]),
    "marks in names": pd.concat([PLANT.assign(asset=name, **{r"\\PI\T#1/a": STEP % 7}) for name in ("a/P#1", "P2")]),
    "weekly": PLANT.assign(time=pd.date_range("2010-01-01", periods=ROWS, freq="7D")),
    "long": PLANT.melt("time", var_name="point", value_name="x"),
    "short": PLANT[:25],
}
# Public data sets are not part of the project, so they join only where PLANTWATCH_DATA names their folder.
DATA = sorted(Path(os.environ["PLANTWATCH_DATA"]).glob("*/*.[cpx]*")) if "PLANTWATCH_DATA" in os.environ else []


class Prepared(Exception):
    pass


@pytest.fixture
def trains(tmp_path, monkeypatch):
    """Whether a recipe was written. Training goes up to the fitting of networks; a health model needs none."""

    def stop(*arguments):
        raise Prepared

    def trains(history, **options):
        try:
            inspect_command(history=[history], recipe=tmp_path / "recipe.toml", **options)
        except UserError:
            assert not (tmp_path / "recipe.toml").exists()
            return False
        with suppress(Prepared):
            (tmp_path / "model.onnx").write_bytes(pipeline.train(tmp_path / "recipe.toml").data)
            inspect_command(history=[tmp_path / "model.onnx"], config=tmp_path / "plant.toml")
            assert Setup.load(tmp_path / "plant.toml").plan().batches
        return True

    monkeypatch.setattr(pipeline, "fit_all", stop)
    return trains


@pytest.mark.parametrize("task", [None, "forecast"])
@pytest.mark.parametrize("name", HISTORIES)
def test_awkward_histories(trains, tmp_path, name, task):
    HISTORIES[name].to_csv(tmp_path / "history.csv", index=False)
    assert trains(tmp_path / "history.csv", task=task)


@pytest.mark.parametrize("source", ["logs", "logs/*.csv"])
def test_daily_files_with_an_offset_for_their_zone(trains, tmp_path, source):
    (tmp_path / "logs").mkdir()
    for day, rows in PLANT.groupby(TIME.date):
        rows.to_csv(tmp_path / "logs" / f"{day}.csv", index=False)
    assert trains(tmp_path / source, timezone="+01:00")
    assert f'history = "{source}"' in (tmp_path / "recipe.toml").read_text()


@pytest.mark.parametrize("content", (SAME | EXPORTS).values(), ids=SAME | EXPORTS)
def test_a_few_rows_get_no_recipe(trains, tmp_path, content):
    (tmp_path / "history.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    assert not trains(tmp_path / "history.csv")


if DATA:

    @pytest.mark.parametrize("path", DATA, ids=lambda path: f"{path.parent.name}/{path.name}")
    def test_public_data(trains, path):
        assert trains(path) or path.name in ("labels.csv", "wincc-long.csv")  # no times; nothing varies
