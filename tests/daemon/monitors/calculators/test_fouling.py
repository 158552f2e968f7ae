"""Fouling and its outlook, on exchangers that the `ht` library works out."""

from datetime import date

import ht
import numpy as np
import pytest

from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.monitors.calculators.exchanger.fouling import CHANGES
from plantwatch.monitors.calculators.exchanger.outlook import OUTLOOKS
from plantwatch.monitors.calculators.exchanger.task import HeatExchanger
from plantwatch.values.errors import UserError
from plantwatch.values.times import HOUR
from tests.support.exchangers import OIL_COOLER, START, held
from tests.support.stages import Stages

LIMIT = OIL_COOLER.limit
FLOWS = {"hot_flow": "kg/s", "cold_flow": "kg/s"}
CLEAN_DAYS = {"first_day": date(2026, 1, 1), "last_day": date(2026, 1, 1)}
DAYS = np.arange(200 * 24) / 24
GROWTH = DAYS / 150  # as a share of the limit
CLEANED, SUDDEN_LOSS = CHANGES.index("cleaned"), CHANGES.index("sudden_loss")


def task(units=FLOWS, **parameters):
    monitor = Monitor(calculator="heat_exchanger", period=HOUR, parameters=OIL_COOLER.parameters() | parameters)
    return HeatExchanger(monitor, {name: Signal(unit=unit) for name, unit in units.items()})


def run(rows, units=FLOWS, block=10**6, **parameters):
    stages = Stages(task(units, **parameters))
    times = START.astype("M8[ns]").astype(np.int64) + np.arange(len(rows)) * HOUR
    cuts = [slice(start, start + block) for start in range(0, len(rows), block)]
    parts = [stages.run(times[cut], rows[cut, None, None]) for cut in cuts]
    return {name: np.concatenate([part[name][:, 0] for part in parts]) for name in parts[0]}


def measured(fouling, **conditions):
    rows, random = OIL_COOLER.rows(fouling * LIMIT, **conditions), np.random.default_rng(0)
    rows[:, :4] += random.normal(0, 0.03, (len(rows), 4))
    rows[:, 4:] *= random.normal(1, 0.003, (len(rows), 2))
    return rows


def swinging(seed=0):
    return held(np.random.default_rng(seed), len(DAYS), spread=0.2, days=4)


def days_left(values, day):
    return [values[f"days_to_cleaning{end}"][int(day * 24)] for end in ("_low", "", "_high")]


@pytest.mark.parametrize("clean", [{}, {"clean": CLEAN_DAYS}], ids=["design", "period"])
@pytest.mark.parametrize("seed", range(2))
def test_a_change_of_load_is_neither_a_cleaning_nor_fouling(clean, seed):
    values = run(measured(GROWTH, hot_load=swinging(seed)), **clean)
    good = values["reason"] == Reason.GOOD
    assert not values["change"].any()
    assert good[DAYS > 30].all()
    assert np.percentile(np.abs(values["fouling"] / LIMIT - GROWTH)[good], 99) < 0.05
    assert (values["cleaning"][DAYS > 155] == OUTLOOKS.index("due")).all()


def test_far_from_the_reference_flows_it_is_uncertain_until_it_has_seen_a_change_of_load():
    values = run(measured(GROWTH, hot_load=np.where(DAYS < 150, 0.7, 1.1)))
    assert (values["reason"][DAYS < 150] == Reason.NOT_LEARNT).all()
    assert (values["reason"][DAYS > 151] == Reason.GOOD).all()
    assert not values["change"].any()


def test_without_results_from_the_clean_period_there_is_no_fouling():
    values = run(measured(GROWTH), clean={"first_day": date(2025, 1, 1), "last_day": date(2025, 1, 9)})
    assert np.isnan(values["fouling"]).all()
    assert (values["reason"] == Reason.NOT_LEARNT).all()


def test_a_thermometer_that_reads_high_hardly_moves_the_date():
    rows = measured(GROWTH)
    rows[:, 3] += 0.3
    low, middle, high = days_left(run(rows), 120.5)
    assert low < 29.5 < high
    assert middle == pytest.approx(29.5, abs=7)


def test_a_bypass_left_open_is_neither_fouling_nor_followed_by_a_cleaning():
    is_open = (DAYS >= 25) & (DAYS < 32)
    values = run(measured(GROWTH, bypass=0.3 * is_open))
    assert (values["reason"][is_open] == Reason.SUDDEN_LOSS).all()
    assert (values["change"] == SUDDEN_LOSS * is_open).all()
    assert values["fouling"] / LIMIT == pytest.approx(GROWTH, abs=0.07)
    assert days_left(values, 60)[1] == pytest.approx(90, abs=10)


def test_a_measured_bypass_is_allowed_for():
    bypass = 0.3 * ((DAYS >= 25) & (DAYS < 32))
    rows = np.column_stack([measured(GROWTH, hot_load=swinging(), bypass=bypass), 100 * bypass])
    values = run(rows, FLOWS | {"hot_bypass": "%"})
    assert not values["change"].any()
    assert (values["fouling"] / LIMIT)[bypass > 0] == pytest.approx(GROWTH[bypass > 0], abs=0.1)


def test_stopped_time_does_not_count():
    running = (DAYS < 50) | (DAYS >= 64)
    rows = measured(np.cumsum(running) / 24 / 150)
    rows[~running, 4:] = 0
    values = run(rows)
    assert days_left(values, 65)[1] == pytest.approx(99, abs=8)
    assert days_left(values, 79)[1] == pytest.approx(85, abs=6)


def test_days_are_calendar_days_for_an_exchanger_that_rests_at_night():
    running = DAYS % 1 < 0.5
    rows = measured(np.cumsum(running) / 24 / 75)
    rows[~running, 4:] = 0
    assert days_left(run(rows), 100.1)[1] == pytest.approx(50, abs=4)


def test_an_undeclared_partial_cleaning_is_seen():
    values = run(measured(GROWTH - 0.2 * (DAYS >= 90), hot_load=swinging()))
    assert DAYS[values["change"] == CLEANED][[0, -1]] == pytest.approx([90.5, 91.5], abs=0.2)
    assert OUTLOOKS[values["cleaning"][95 * 24]] == "learning"
    assert days_left(values, 120)[1] == pytest.approx(60, abs=8)


def test_results_do_not_depend_on_how_the_ticks_are_cut():
    rows = measured(GROWTH - 0.2 * (DAYS >= 30), hot_load=swinging(), bypass=0.3 * (DAYS // 1 == 20))[: 45 * 24]
    whole, cut = run(rows, clean=CLEAN_DAYS), run(rows, block=5, clean=CLEAN_DAYS)
    for name, array in whole.items():
        np.testing.assert_allclose(cut[name], array, rtol=1e-4, atol=1e-6, err_msg=name)


def steam_heater(fouling):
    """The water's inlet, outlet and flow, under steam at 130 degC."""
    ua = 1 / (1 / 20 + fouling / 10)
    return [40, 40 + 90 * ht.effectiveness_from_NTU(ua / (4.19 * 8), 0, "condenser"), 8]


def test_a_condensing_side_is_computed_as_such():
    heater = {"hot": "condensing", "cold": "water", "area": 10, "clean": {"ua": 20, "cold_flow": 8}}
    values = run(np.array([[130, *steam_heater(0.119)]]), {"cold_flow": "kg/s"}, **heater)
    assert values["reason"][0] == Reason.GOOD
    assert values["fouling"][0] == pytest.approx(0.119, abs=0.002)
    assert values["effectiveness"][0] == pytest.approx((steam_heater(0.119)[1] - 40) / 90)


def test_a_boiling_side_is_computed_as_such():
    outlet = 180 - 60 * ht.effectiveness_from_NTU(7 / (2.0 * 5), 0, "boiler")
    values = run(np.array([[180, outlet, 120, 5]]), {"hot_flow": "kg/s"}, cold="boiling")
    assert (values["ua"][0], values["fouling"][0]) == pytest.approx((7, 0), abs=1e-6)


def test_steam_taken_for_water_implies_a_flow_that_cannot_be_and_is_not_good():
    heater = {"hot": "water", "cold": "water", "area": 10, "clean": {"ua": 20, "hot_flow": 0.6, "cold_flow": 8}}
    values = run(np.array([[130, 127, *steam_heater(0.119)]]), {"cold_flow": "kg/s"}, **heater)
    assert values["reason"][0] == Reason.HEAT_IMBALANCE


def test_parameters_take_units():
    imperial = {
        "hot": {"cp": "0.47769 Btu/(lb*degF)"},
        "ambient": "59 degF",
        "area": "215.278 ft2",
        "clean": {"ua": "13269.4 Btu/(h*degF)", "hot_flow": "18 t/h", "cold_flow": "95239.7 lb/h"},
        "fouling_limit": "0.00511044 h*ft2*degF/Btu",
    }
    rows = measured(GROWTH)[: 30 * 24]
    converted = run(rows, **imperial)
    for name, array in run(rows).items():
        np.testing.assert_allclose(converted[name], array, rtol=2e-3, atol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"area": "20 kg"}, r'parameters\.area: unit "kg" cannot be converted'),
        ({"clean": {"ua": 7, "hot_flow": 5}}, '"cold_flow" is missing'),
        ({"clean": {"ua": 7} | CLEAN_DAYS}, "give either"),
        ({"clean": {"first_day": date(2026, 1, 2), "last_day": date(2026, 1, 1)}}, "not before it"),
        ({"hot": "condensing", "cold": "boiling"}, "only one side"),
    ],
)
def test_parameters_that_cannot_be_meant_are_refused(parameters, message):
    with pytest.raises(UserError, match=message):
        task(**parameters)
