import numpy as np
import pytest

from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.monitors.calculators.carbon_loss import CarbonLoss
from plantwatch.values.errors import UserError
from plantwatch.values.times import MINUTE
from tests.support.stages import Stages


def run(parameters=None, **values):
    monitor = Monitor(calculator="carbon_loss", period=MINUTE, parameters=parameters or {})
    task = CarbonLoss(monitor, dict.fromkeys(values, Signal()))
    windows = np.array([values[each.name] for each in task.inputs], float).reshape(1, 1, 1, -1)
    found = Stages(task).run([0], windows)
    if found["reason"].item():
        return Reason(found["reason"].item()), task.inputs[found["blame"].item()].name
    return found["efficiency_loss"].item()


def test_the_loss_is_the_heat_in_the_unburnt_carbon():
    # 100 kg of coal hold 19.6 kg of ash. At 2% carbon the residue is 20 kg, with 0.4 kg of carbon, or 13,491 kJ.
    assert run(carbon=2, coal_ash=19.6, heating_value=20_000) == pytest.approx(100 * 13_491 / 2_000_000, rel=1e-4)


def test_bottom_ash_has_its_own_carbon_as_a_signal_or_a_constant():
    # Of 19 kg of ash, 1.9 kg fall to the bottom. At 5% carbon that is 2 kg, with 0.1 kg of carbon.
    expected = pytest.approx(100 * 3_372.7 / 2_000_000)
    assert run(carbon=0, coal_ash=19, heating_value=20_000, bottom_carbon=5) == expected
    assert run({"coal_ash": 19, "heating_value": 20_000, "bottom_carbon": 5}, carbon=0) == expected


@pytest.mark.parametrize(("name", "value"), [("heating_value", 20.5), ("heating_value", 0), ("carbon", 100)])
def test_an_impossible_input_gives_a_reason_and_not_a_number(name, value):
    assert run(**{"carbon": 2, "coal_ash": 20, "heating_value": 20_000, name: value}) == (Reason.BAD_INPUT, name)


def test_an_impossible_constant_is_refused():
    with pytest.raises(UserError, match=r"parameters\.heating_value: 20\.5 must be from 1000 to 50000 kJ/kg"):
        run({"heating_value": 20.5}, carbon=2, coal_ash=20)
