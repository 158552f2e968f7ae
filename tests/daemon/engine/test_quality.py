import numpy as np
import pytest

from plantwatch.engine.fields import Input
from plantwatch.engine.stage import Outcome, Stage
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from tests.support.timeline import Sum, Timeline, ns


def test_warming_up_shows_progress():
    line = Timeline(Sum(window=4)).play("1 2 3 4")
    assert line.shown(field="f1") == "warming_up warming_up warming_up 10"
    assert [each.progress for each in line.results[:3]] == [0.25, 0.5, 0.75]


@pytest.mark.parametrize("value", ["nan", "inf", "-1", "101", "99.9", repr(float(np.float32(99.9))), "1e300"])
def test_a_bad_number_is_no_value_and_its_gap_shows_while_it_is_in_the_window(value):
    line = Timeline(Sum(window=3), {"a": {"range": [0, 100], "sentinels": [99.9]}}).play(f"1 1 2 {value} 3 3 3")
    assert line.shown(field="f1").split()[2:] == ["4", "bad_input", "7?filled", "8?filled", "9"]
    assert {each.signal for each in line.results[3:6]} == {"a"}


@pytest.mark.parametrize(("missing", "expected"), [(2, "uncertain"), (3, "bad")])
def test_more_than_a_tenth_of_the_window_missing_is_a_gap(missing, expected):
    line = Timeline(Sum(window=20)).play("1 " * 20 + "nan " * missing + "1")
    assert (line.results[-1].quality, line.results[-1].reason) == (expected, "gap" if missing == 3 else "filled")


def test_uncertain_input_taints_every_window_that_holds_it():
    line = Timeline(Sum(window=2)).play("1 1")
    line.send(2, 5, status=Status.UNCERTAIN)
    assert line.play("1 1", start=3).shown().split()[1:] == ["1", "5?uncertain_input", "1?uncertain_input", "1"]


def test_far_outside_the_training_range_is_uncertain():
    line = Timeline(Sum([Input("a", low=0, high=10)])).play("5 12 13 -3")
    assert line.shown() == "5 12 13?out_of_training_range -3?out_of_training_range"


def test_units_are_converted_and_ranges_are_in_the_signals_own():
    line = Timeline(Sum([Input("a", unit="degC")]), {"a": {"unit": "°F", "range": [0, 300]}}).play("212 32 301")
    assert line.shown().split()[::2] == ["100", "bad_input"]
    assert line.results[1].values.f0 == pytest.approx(0, abs=1e-6)


def test_frozen_is_opt_in():
    assert Timeline().play("1 1 1 1 2").shown() == "1 1 1 1 2"
    assert Timeline(signals={"a": {"frozen_after": "2s"}}).play("1 1 1 1 2").shown() == "1 1 1 frozen 2"


def test_a_spike_is_replaced_but_a_lasting_jump_is_not():
    line = Timeline(signals={"a": {"max_step": 5}}).play("50 50 50 50 51 900 50 50 50 50 50 0 0 0 0")
    assert line.shown() == "50 50 50 50 51 50 50 50 50 50 50 50 50 0 0"


def test_replacement_cannot_hide_a_sensor_that_dies_with_one_last_change():
    line = Timeline(signals={"a": {"source": "change", "max_step": 5}}).play("50 51 50 51 50 0 . . . .")
    assert line.shown().split()[-1] == "stale"


def test_run_when():
    line = Timeline(signals={"power": {}}, monitors={"m": {"run_when": {"signal": "power", "above": 100}}})
    for second, (power, value) in enumerate([(200, 1), (0, 2), (0, np.nan), (np.nan, 4), (200, 5)]):
        line.send(second, power, "power")
        line.send(second, value)
    line.until(4.5)
    assert line.shown() == "1 not_applicable not_applicable bad_input 5"
    assert [each.signal for each in line.results] == [None, "power", "power", "power", None]


class Dividing(Stage):
    name = "divide"

    def run(self, block, state):
        if (block.values["now"] == 13).any():
            raise ZeroDivisionError
        return Outcome({"now": 6 / block.values["now"]})


class Fragile(Sum):
    @classmethod
    def stages(cls, batch):
        return [*super().stages(batch), Dividing()]


def test_a_failing_model_stops_no_other():
    line = Timeline({"m": Fragile(), "other": Sum()}).play("2 0 13 3")
    assert (line.shown(), line.shown("other")) == ("3 model_error model_error 2", "2 0 13 3")


CHAIN = {"down": Sum(["b"]), "up": Sum(["a"])}, {"b": {"monitor": "up", "output": "now"}}


@pytest.mark.parametrize("live", [False, True])
def test_a_chained_monitor_runs_in_the_same_tick_and_names_the_root_signal(live):
    line = Timeline(*CHAIN, live=live).play("1 nan")
    line.send(2, 3, status=Status.UNCERTAIN)
    line.until(2.5)
    assert line.shown("down") == "1 bad_input 3?uncertain_input"
    assert [each.signal for each in line.of("down")] == [None, "a", "a"]


def test_a_hung_monitor_skips_ticks_and_holds_up_only_its_own_readers_and_not_for_ever():
    line = Timeline(CHAIN[0] | {"other": Sum()}, CHAIN[1] | {"a": {"max_age": "1h"}}, live=True).play("1")
    for second in range(1, 6):
        for job in line.engine.advance(ns(second + 0.5)):
            if job.batch.name != "up":
                line.engine.finish(job, results := job.run())
                line.results += results.records()
    assert (line.shown("other"), line.shown("down")) == ("1 1 1 1 1 1", "1 stale stale stale")
    assert line.engine.skipped == {"up": 4}


def test_a_circle_of_monitors_is_refused():
    with pytest.raises(UserError, match="circle: down -> up -> down"):
        Timeline(CHAIN[0], CHAIN[1] | {"a": {"monitor": "down", "output": "now"}})


def test_a_lab_input_counts_from_its_report_and_ages_from_its_sample():
    line = Timeline(signals={"a": {"source": "lab", "max_age": "7s"}}, start=1)
    line.lab(0, 2, 10)
    line.lab(3, 4, 20)
    line.lab(1, 5, 99)  # older than the one in use
    line.lab(3, 6, 21)  # corrected
    line.lab(3, 7, None)  # withdrawn
    line.until(9)
    assert line.shown() == "warming_up 10 10 20 20 21 99 99 stale"


def test_the_usual_failure_codes_and_impossible_temperatures_are_bad_unless_the_signal_says_otherwise():
    values = "-9999 -32768 -999.9 -9998"
    assert Timeline().play(values).shown() == "bad_input bad_input -999.9 -9998"
    assert Timeline(signals={"a": {"unit": "degC"}}).play("-999.9 -200").shown() == "bad_input -200"
    assert Timeline(signals={"a": {"range": [-1e5, 0]}}).play(values).shown() == values
