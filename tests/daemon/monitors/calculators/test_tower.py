"""A tower with online pH and conductivity, a weekly lab sheet and no labels, through `plantwatch replay`."""

import numpy as np
import pandas as pd
import pytest

from plantwatch.engine.alerts import Alerts
from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import Alert, Monitor, Signal
from plantwatch.engine.task import Batch
from plantwatch.monitors.calculators.water.task import CoolingWater
from plantwatch.values.errors import UserError
from plantwatch.values.times import HOUR, NEVER
from tests.support import plantwatch
from tests.support.stages import Stages

CONFIG = """
sources.plant = { kind = "mqtt", url = "mqtt://127.0.0.1:1" }
sources.lab = { kind = "lab" }
[[assets]]
names = ["tower"]
[assets.signals]
ph = { source = "plant", topic = "ph" }
temperature = { source = "plant", topic = "temperature", unit = "degC" }
conductivity = { source = "plant", topic = "conductivity", unit = "uS/cm" }
chlorine = { source = "plant", topic = "chlorine", max_age = "2h" }
calcium = { source = "lab", unit = "mg/L as CaCO3", max_age = "10d" }
alkalinity = { source = "lab", unit = "mg/L as CaCO3", max_age = "10d" }
chloride = { source = "lab", unit = "mg/L", max_age = "10d" }
sulfate = { source = "lab", unit = "mg/L", max_age = "10d" }
[assets.monitors.water]
calculator = "cooling_water"
period = "1h"
[assets.monitors.water.parameters]
makeup_conductivity = "0.4 mS/cm"
states.scaling.high_risk = { langelier = { above = 1.6 } }
states.scaling.scaling = { langelier = { above = 2.5 }, cycles = { above = 7 } }
states.biocide.poor_control = { chlorine = { below = 0.2 } }
"""
DAYS = np.arange(42 * 24) / 24
CYCLES = np.interp(DAYS, [0, 13, 20, 22], [4, 4, 7.5, 4])  # the blowdown sticks for a week
MAKEUP = {"calcium": 80, "alkalinity": 45, "chloride": 30, "sulfate": 40}
TIMES = pd.Timestamp("2026-06-01", tz="UTC") + pd.to_timedelta(np.arange(len(DAYS)), "h")


def langelier(cycles):
    solids = (np.log10(0.67 * 400 * cycles) - 1) / 10
    return 8.4 - (9.3 + solids + 34.55 - 13.12 * np.log10(313.15) + 0.4 - np.log10(80 * cycles * 45 * cycles))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Samples are reported two days late. Calcium is mistyped on day 28, and sulfate is not tested after day 21."""
    folder = tmp_path_factory.mktemp("tower")
    (folder / "plant.toml").write_text(CONFIG)
    online = {"time": TIMES, "ph": 8.4, "temperature": 40.0, "conductivity": 400 * CYCLES}
    chlorine = np.select([DAYS // 1 == 5, DAYS // 1 == 7], [0.1, np.nan], 0.5)
    pd.DataFrame(online | {"chlorine": chlorine}).to_parquet(folder / "history.parquet")
    sheet = [
        (TIMES[day * 24], TIMES[(day + 2) * 24], name, amount * CYCLES[day * 24] * (10 if mistyped else 1))
        for day in range(0, 42, 7)
        for name, amount in MAKEUP.items()
        for mistyped in [(name, day) == ("calcium", 28)]
        if name != "sulfate" or day <= 21
    ]
    lab = pd.DataFrame(sheet, columns=["sample_time", "reported_time", "signal", "value"])
    lab.assign(asset="tower").to_csv(folder / "lab.csv", index=False)
    files = [folder / name for name in ("plant.toml", "history.parquet")]
    plantwatch("replay", *files, "--lab", folder / "lab.csv", "--out", folder / "out.parquet")
    found = pd.read_parquet(folder / "out.parquet")
    return found.set_index((found.time - TIMES[0]) / pd.Timedelta(days=1))[2.0 : DAYS[-1]]


def test_indices_and_cycles_follow_the_water_between_samples(results):
    cycles = np.interp(results.index, DAYS, CYCLES)
    assert results.langelier.max() - results.langelier.min() > 0.5
    assert results.langelier.to_numpy() == pytest.approx(langelier(cycles), abs=0.001)
    assert results.cycles.to_numpy() == pytest.approx(cycles, abs=0.001)


def test_a_mistyped_result_is_held_back_and_named_until_the_next(results):
    doubted = results[results.quality != "good"]
    assert (doubted.index[0], doubted.index[-1]) == pytest.approx((30, 37), abs=0.05)
    assert set(zip(doubted.reason, doubted.signal, strict=True)) == {("lab_outlier", "calcium")}


def test_a_stale_optional_value_blanks_only_the_index_that_needs_it(results):
    assert results.larson_skold[:30.9].notna().all()
    assert results.larson_skold[31.1:].isna().all()


def test_states_follow_from_the_limits(results):
    shown = results[["scaling", "biocide", "compliant"]].astype(object).fillna("null")
    assert shown.loc[3.0].tolist() == ["clear", "clear", "yes"]
    assert shown.loc[5.5].tolist() == ["clear", "poor_control", "no"]
    assert shown.loc[7.5].tolist() == ["clear", "null", "null"]
    assert shown.loc[16.0].tolist() == ["high_risk", "clear", "no"]
    assert shown.loc[20.0].tolist() == ["scaling", "clear", "no"]


@pytest.mark.parametrize(("output", "test"), [("cycles", {"above": 5}), ("slime", {"is_": "slime"})])
def test_losing_an_optional_signal_ends_no_alert(output, test):
    limits = {"slime": {"slime": {"cycles": {"above": 5}}}}
    task = tower(makeup_conductivity=400, states=limits)
    task.alerts = [Alert(output=output, **test)]
    values = {"cycles": np.array([[6], [np.nan], [4]]), "slime": np.array([[1], [-1], [0]])}
    firing = Alerts(Batch.of(task, ["x"])).judge(np.arange(3) * HOUR, np.zeros((3, 1), np.int32), values)
    assert firing.fired[:, 0].tolist() == [0, 0, NEVER]


def tower(**parameters):
    units = {"ph": None, "temperature": "degC", "conductivity": "uS/cm"} | dict.fromkeys(
        ["calcium", "alkalinity"], "fH"
    )
    monitor = Monitor(calculator="cooling_water", period=HOUR, parameters=parameters)
    return CoolingWater(monitor, {name: Signal(unit=unit) for name, unit in units.items()})


def play(calcium, conductivity, labs=()):
    """A tick at a time. `labs` holds a signal, and the hours at which it was sampled and reported."""
    stages, found = Stages(tower()), []
    for hour, row in enumerate(np.broadcast(8.0, 30.0, calcium, 15.0, conductivity), start=1):
        due = [(0, LabResult("x", name, taken * HOUR, hour * HOUR, 1.0)) for name, taken, told in labs if told == hour]
        found.append(stages.run([hour * HOUR], np.array([[[row]]], float), labs=due))
    return {name: np.array([each[name].item() for each in found]) for name in found[0]}


def test_a_second_result_like_an_outlier_is_believed():
    values = play([30, 31, 120, 121], 1000)
    assert (values["reason"] > 0).tolist() == [False, False, True, False]
    assert values["langelier"] - values["langelier"][0] == pytest.approx(np.log10(np.array([30, 31, 31, 121]) / 30))


def test_nothing_follows_a_conductivity_that_comes_from_the_lab_too():
    labs = [(name, taken, taken + 1) for taken in (0, 2) for name in ("calcium", "conductivity")]
    values = play([30, 30, 60], [1000, 1000, 2000], labs)
    assert values["langelier"][2] - values["langelier"][0] == pytest.approx(0.9 * np.log10(2))


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ({"scale": {}}, 'unknown group "scale"'),
        ({"slime": {"clear": {}}}, 'unknown state "clear"'),
        ({"slime": {"slime": {"turbidity": {"above": 20}}}}, 'no index or signal "turbidity"'),
        ({"slime": {"slime": {"ph": {"above": 7, "below": 9}}}}, "every value is above 7 or below 9"),
    ],
)
def test_limits_that_cannot_be_meant_are_refused(states, message):
    with pytest.raises(UserError, match=message):
        tower(states=states)
