from datetime import date

import ht
import numpy as np
import pytest

from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.monitors.calculators.exchanger.heat_transfer import lmtd
from plantwatch.monitors.calculators.exchanger.outlook import OUTLOOKS
from plantwatch.monitors.calculators.exchanger.task import HeatExchanger
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, HOUR
from tests.support.stages import Stages

FLOWS = {"hot_flow": "kg/s", "cold_flow": "kg/s"}
CLEAN = {"area": 25, "clean": {"ua": 50, "hot_flow": 10, "cold_flow": 20}, "fouling_limit": 0.2}


def run(rows, flows=FLOWS, block=10**6, **parameters):
    """`rows` are hot_in, hot_out, cold_in, cold_out and the flows, one every six hours from 1971-01-01."""
    monitor = Monitor(
        calculator="heat_exchanger", period=6 * HOUR, parameters={"hot": "water", "cold": "water"} | parameters
    )
    task = HeatExchanger(monitor, {name: Signal(unit=unit) for name, unit in flows.items()})
    rows, stages, parts = np.array(rows, float, ndmin=2), Stages(task, ["e"]), []
    for start in range(0, len(rows), block):
        windows = rows[start : start + block, None, None]
        times = 365 * DAY + (start + np.arange(len(windows))) * 6 * HOUR
        parts.append(stages.run(times, windows, np.ones((len(windows), 1), bool)))
    return {name: np.concatenate([part[name][:, 0] for part in parts]) for name in parts[0]}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ((80, 50, 25, 40.023, 10, 20), (1255.52, 31.9047, 39.352, 0.54545, 0.3876)),
        ((80, 65, 25, 55.076, 20, 10), (1256.72, 31.8699, 39.433, 0.54684, 0.4767)),
    ],
)
def test_worked_examples_with_either_side_the_smaller(row, expected):
    values = run(row)
    found = [values[name][0] for name in ("duty", "lmtd", "ua", "effectiveness", "exergy_efficiency")]
    assert found == pytest.approx(expected, rel=0.005)
    assert values["balance"][0] == pytest.approx(1, abs=0.001)
    assert "fouling" not in values


@pytest.mark.parametrize("ends", [(80, 50, 25, 40), (130, 110, 15, 85), (80, 60, 20, 40.0001)])
def test_mean_temperature_differences_agree_with_ht(ends):
    arrays = np.array(ends, float)
    assert lmtd(*arrays, "counterflow") == pytest.approx(ht.LMTD(*ends))
    assert lmtd(*arrays, "parallel") == pytest.approx(ht.LMTD(*ends, counterflow=False))
    assert lmtd(*arrays, "one_shell_pass") == pytest.approx(ht.LMTD(*ends) * ht.F_LMTD_Fakheri(*ends))


def test_equal_end_differences_give_that_difference():
    assert lmtd(*np.array([80.0, 60, 20, 40]), "counterflow") == 40


@pytest.mark.parametrize(
    ("row", "arrangement", "reason"),
    [
        ((80, 20, 25, 55, 10, 20), "counterflow", Reason.TEMPERATURE_CROSS),
        ((80, 40, 25, 45, 10, 20), "parallel", Reason.TEMPERATURE_CROSS),
        ((80, 30, 25, 75, 10, 10), "one_shell_pass", Reason.TEMPERATURE_CROSS),
        ((80, 50, 25, 40, 0, 20), "counterflow", Reason.NOT_APPLICABLE),
        ((80, 50, 25, 40, 10, 25), "counterflow", Reason.HEAT_IMBALANCE),
    ],
)
def test_impossible_readings_give_a_reason(row, arrangement, reason):
    assert run(row, arrangement=arrangement)["reason"][0] == reason


def test_one_volume_flow_is_enough_and_the_balance_is_said_to_be_unchecked():
    values = run((80, 50, 25, 40.023, 10 / 971.8), {"hot_flow": "m3/h"})
    assert (values["reason"][0], values["balance_check"][0]) == (Reason.GOOD, 1)
    assert values["ua"][0] == pytest.approx(39.352, rel=0.005)
    assert np.isnan([values["balance"][0], values["cold_duty"][0]]).all()
    with pytest.raises(UserError, match=r"hot_flow needs parameters\.hot\.density"):
        run([], {"hot_flow": "m3/h"}, hot={"cp": 2.1})


def fouled(fouling, load=1.0):
    """Rows from `ht` for an exchanger with this fouling, its films following the flows."""
    rows = []
    for resistance, share in np.broadcast(fouling, load):
        ua = 1 / ((0.9 / share**0.8 + 0.1) / 50 + resistance / 25)
        found = ht.effectiveness_NTU_method(10 * share, 20 * share, 4.188, 4.18, "counterflow", Thi=80, Tci=25, UA=ua)
        rows.append((80, found["Tho"], 25, found["Tco"], 10 * share, 20 * share))
    return rows


def test_a_load_change_does_not_look_like_fouling():
    assert run(fouled(0.1, [0.5, 1, 1.3]), **CLEAN)["fouling"] == pytest.approx(0.1, abs=0.002)


DAYS = np.arange(240) / 4


def test_steady_fouling_is_foreseen_however_the_ticks_are_cut():
    rows = fouled(0.2 * DAYS / 90, 1 + 0.2 * np.sin(DAYS / 3))
    values = run(rows, **CLEAN)
    assert [OUTLOOKS[values["cleaning"][tick]] for tick in (20, -1)] == ["learning", "foreseen"]
    assert values["days_to_cleaning"][-1] == pytest.approx(90 - DAYS[-1], abs=1.5)
    assert values["days_to_cleaning_low"][-1] <= values["days_to_cleaning"][-1] <= values["days_to_cleaning_high"][-1]
    np.testing.assert_allclose(run(rows, block=7, **CLEAN)["days_to_cleaning"], values["days_to_cleaning"], atol=0.01)


@pytest.mark.parametrize(("ceiling", "outlook"), [(0.12, "never"), (0.3, "due")])
def test_never_and_now_are_answers(ceiling, outlook):
    values = run(fouled(ceiling * (1 - np.exp(-DAYS / 15))), **CLEAN)
    assert OUTLOOKS[values["cleaning"][-1]] == outlook


@pytest.mark.parametrize(("removed", "cleaned"), [(0.12, {}), (0.03, {"e": date(1971, 2, 10)})], ids=["seen", "told"])
def test_a_cleaning_restarts_the_fit(removed, cleaned):
    values = run(fouled(0.003 * DAYS - removed * (DAYS >= 40)), cleaned=cleaned, **CLEAN)
    assert OUTLOOKS[values["cleaning"][4 * 42]] == "learning"
    assert values["days_to_cleaning"][-1] == pytest.approx((0.2 + removed) / 0.003 - DAYS[-1], rel=0.15)


def test_a_temperature_without_a_unit_is_refused():
    with pytest.raises(UserError, match="hot_in needs a unit"):
        run((176, 122, 77, 104, 10, 20), FLOWS | {"hot_in": None})
