import numpy as np
import pytest

from plantwatch.config.bindings import Binding, bindings_by_source
from plantwatch.connectors.link import Context
from plantwatch.connectors.source import Inbox, SourceSettings
from plantwatch.engine.fields import Input
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.units import contradicts
from tests.support.timeline import Sum, Timeline

WRONG = (
    "degF degC|°F degC|K degC|degrees Fahrenheit °C|Fahrenheit degC|kPa bar|Bar kPa|PSI barg|bara barg|mA bar|"
    "l/min m3/h|degF delta_degC|Hz rpm|kW MW"
)
SAME = (
    "°C degC|Deg C degC|Celsius degC|degree Celsius degC|bar barg|PSIG psi|m³/h m3/h|t/h tph|1/min rpm|% percent|"
    "K delta_degC|°C delta_degC|mg/l ppm|KW kW|Grad degC|- bar|counts/rev? bar|pH pH|µS/cm uS/cm|none bar"
)


@pytest.mark.parametrize(("pairs", "expected"), [(WRONG, True), (SAME, False)])
def test_which_units_contradict(pairs, expected):
    assert [pair for pair in pairs.split("|") if contradicts(*pair.rsplit(" ", 1)) != expected] == []


def values(inbox):
    samples = inbox.drain()
    heard = samples.status != Status.LINK_DOWN
    return [
        (int(index), None if np.isnan(value) else value)
        for index, value in zip(samples.channel[heard], samples.value[heard], strict=True)
    ]


def test_values_are_bad_while_the_announced_unit_contradicts_the_config(tmp_path):
    inbox = Inbox("dcs", SourceSettings(kind="opcua"), 2, Context(tmp_path))
    binding = Binding("pump", "oil", Signal(unit="degC"))
    inbox.add([0, 1], [20, 1])
    inbox.announce_unit(0, binding, "degF")
    inbox.add([0, 1], [68, 2])
    inbox.problems.clear()
    assert values(inbox) == [(0, 20), (1, 1), (0, None), (0, None), (1, 2)]
    assert 'pump.oil in "degF", where "degC" is expected; set unit = "degF"' in inbox.problems[0]

    inbox.add(0, 70)
    inbox.announce_unit(0, binding, "°C")
    inbox.add(0, 21)
    assert values(inbox) == [(0, None), (0, 21)]
    assert not inbox.problems


@pytest.mark.parametrize("advised", [{"unit": "degF"}, {"unit": "degC", "ignore_unit": "degF"}])
def test_either_advice_settles_it(tmp_path, advised):
    inbox = Inbox("dcs", SourceSettings(kind="opcua"), 1, Context(tmp_path))
    inbox.announce_unit(0, Binding("pump", "oil", Signal(**advised)), "degF")
    inbox.add(0, 68)
    assert values(inbox) == [(0, 68)]


def test_a_signal_without_a_unit_is_held_to_its_models():
    _, bindings = bindings_by_source(Timeline(Sum([Input("a", "bar")])).plan)["poll"]
    assert bindings[0].signal.unit == "bar"


def test_two_models_cannot_take_one_bare_signal_in_two_units():
    tasks = {"old": Sum([Input("a", "bar")]), "new": Sum([Input("a", "kPa")])}
    with pytest.raises(UserError, match='take it in "bar" and another in "kPa"'):
        Timeline(tasks)
    assert Timeline(tasks, {"a": {"unit": "bar"}}).play("2").shown("new") == "200"
