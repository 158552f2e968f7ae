import numpy as np
import pytest

from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.monitors.calculators.water.task import CoolingWater
from plantwatch.values.errors import UserError
from plantwatch.values.times import HOUR
from tests.support.stages import Stages

# The worked example of UFC 3-240-13FN, appendix B.
WATER = {"ph": (8.2, None), "temperature": (48.9, "degC"), "tds": (1000, "mg/L")}
WATER |= {"calcium": (500, "mg/L as CaCO3"), "alkalinity": (100, "ppm CaCO3")}


def run(**changes):
    water = {name: each for name, each in (WATER | changes).items() if each}
    task = CoolingWater(
        Monitor(calculator="cooling_water", period=HOUR), {n: Signal(unit=u) for n, (_, u) in water.items()}
    )
    windows = np.array([[[[water[each.name][0] for each in task.inputs]]]], float)
    found = {name: each.item() for name, each in Stages(task).run([0], windows).items()}
    reason, blame = found.pop("reason"), found.pop("blame")
    return found, reason, task.inputs[blame].name


def test_the_published_example():
    values, reason, _ = run()
    assert reason == Reason.GOOD
    assert values["langelier"] == pytest.approx(1.43, abs=0.1)
    assert (values["ryznar"], values["puckorius"]) == pytest.approx((5.34, 6.07), abs=0.2)


@pytest.mark.parametrize(
    "change",
    [
        {"calcium": (200.2, "mg/l as Ca")},
        {"calcium": (4.995, "mmol/L")},
        {"calcium": (28.01, "°dH")},
        {"alkalinity": (1.998, "mmol/L")},
        {"alkalinity": (121.9, "mg/L as HCO3")},
        {"tds": None, "conductivity": (1492.5, "uS/cm")},
    ],
)
def test_the_units_that_labs_report_give_the_same_indices(change):
    assert run(**change)[0] == pytest.approx(run()[0], abs=0.002)


def test_larson_skold_is_a_ratio_of_equivalents():
    values = run(chloride=(2, "meq/L"), sulfate=(2, "mmol/L"), alkalinity=(3, "meq/L"))[0]
    assert values["larson_skold"] == pytest.approx((2 + 4) / 3)


def test_calcium_in_plain_mg_per_litre_is_ambiguous():
    with pytest.raises(UserError, match="mg/L as Ca,"):
        run(calcium=(200, "mg/L"))


def test_an_impossible_value_names_its_signal():
    assert run(alkalinity=(0, "meq/L"))[1:] == (Reason.BAD_INPUT, "alkalinity")
    assert run(ph=(82, None))[1:] == (Reason.BAD_INPUT, "ph")


@pytest.mark.parametrize("change", [{"temperature": (120, None)}, {"tds": None, "conductivity": (1.5, None)}])
def test_a_reading_without_a_unit_is_refused(change):
    with pytest.raises(UserError, match="needs a unit"):
        run(**change)
