"""After a swap, a soft sensor is corrected as if the new model had run all along."""

import msgspec
import numpy as np
import pytest

from plantwatch.engine.fields import Input
from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.monitors.stages.bias import Correction
from plantwatch.monitors.tasks.soft_sensor import Details, SoftSensor
from plantwatch.values.times import SECOND
from tests.support.models import linear_graph
from tests.support.timeline import Timeline

SIGNALS = dict(zip("abd", np.random.default_rng(0).normal(size=(3, 100)).round(2), strict=True))
TRUTH = SIGNALS["a"] - SIGNALS["b"] + np.linspace(1, 2, 100)
LABS = [(second + 0.2, second + 7, TRUTH[second]) for second in range(8, 92, 4)]  # some are on their way at the swap
SWAP = 70


def sensor(inputs="ab", window=3, seed=1, offset=0.0, **changes):
    seconds = {"memory": 30 * SECOND, "interval": 4 * SECOND, "max_age": 20 * SECOND, "keep": 40 * SECOND}
    correction = Correction(**{"gain": 0.7, "reach": None, "gate": 9, "limit": 9, "spread": 0.3} | seconds | changes)
    manifest = Manifest(
        task="soft_sensor",
        inputs=tuple(Input(name, mean=offset, std=1.0) for name in inputs),
        period=SECOND,
        window=window,
        outputs=("c",),
        details=msgspec.to_builtins(Details(spread=5.0, correction=correction)),
    )
    weights = np.random.default_rng(seed).normal(0, 0.3, (window, len(inputs), 1))
    return SoftSensor(Bundle(linear_graph(weights), manifest), Monitor(model="m.onnx"))


def play(task, start, end, after=None):
    """As the daemon does, it tells a new engine of all lab results again."""
    signals = {name: {} for name in SIGNALS} | {"c": {"source": "lab"}}
    timeline = Timeline(task, signals, after=after)
    for lab in LABS:
        timeline.lab(*lab, signal="c")
    for second in range(start, end):
        for name, values in SIGNALS.items():
            timeline.send(second, values[second], name)
    timeline.until(end - 0.4)
    return timeline


def column(timeline, name):
    return np.array([msgspec.to_builtins(each.values).get(name, np.nan) for each in timeline.results], float)


@pytest.mark.parametrize(
    "new",
    [
        {},
        {"inputs": "ba"},
        {"inputs": "b", "window": 1},
        {"reach": 1.0, "offset": 0.5},
        {"keep": 25 * SECOND, "max_age": 12 * SECOND},
        {"keep": 300 * SECOND, "max_age": 60 * SECOND},
    ],
)
def test_the_bias_is_worked_out_again(new):
    task = sensor(seed=2, **new)
    swapped, always = play(task, SWAP, 100, after=play(sensor(), 0, SWAP)), play(task, 0, 100)
    assert column(swapped, "c_bias") == pytest.approx(column(always, "c_bias")[SWAP:], abs=1e-4)
    assert np.abs(column(swapped, "c_bias")).mean() > 0.3
    assert np.isnan(column(swapped, "c_error")[0]) and column(swapped, "c_error")[-1] > 0


@pytest.mark.parametrize("inputs", ["ab", "abd"])
def test_going_back_finds_the_old_bias(inputs):
    away = play(sensor(inputs, window=3, seed=2), 50, SWAP, after=play(sensor(), 0, 50))
    back, always = play(sensor(), SWAP, 100, after=away), play(sensor(), 0, 100)
    assert column(back, "c_bias") == pytest.approx(column(always, "c_bias")[SWAP:], abs=1e-4)


def test_a_longer_window_is_corrected_by_the_samples_whose_rows_are_still_there():
    task = sensor(seed=2, window=5)
    swapped, always = play(task, SWAP, 100, after=play(sensor(), 0, SWAP)), play(task, 0, 100)
    assert column(swapped, "c_bias")[3:] == pytest.approx(column(always, "c_bias")[SWAP + 3 :], abs=0.3)


def test_a_model_with_an_input_that_was_not_kept_starts_uncorrected_and_says_so_by_its_interval():
    swapped = play(sensor("ad", window=1), SWAP, 80, after=play(sensor(), 0, SWAP))
    assert column(swapped, "c_bias")[1:9].tolist() == [0] * 8
    assert (column(swapped, "c_high") - column(swapped, "c"))[1:9] == pytest.approx([5] * 8, abs=1e-4)


@pytest.mark.parametrize(("spread", "least"), [(0.01, 1), (4.0, 4)])
def test_the_samples_from_before_a_swap_can_widen_the_interval_but_not_narrow_it(spread, least):
    swapped = play(sensor(seed=2, spread=spread), SWAP, SWAP + 1, after=play(sensor(), 0, SWAP))
    assert (column(swapped, "c_high") - column(swapped, "c")).item() >= least - 1e-4
