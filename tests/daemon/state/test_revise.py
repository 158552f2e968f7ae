"""A reload or a restart keeps only the rows that the new config would have taken."""

import pytest

from plantwatch.config.daemon import Recording
from plantwatch.engine.core import Engine
from plantwatch.engine.fields import Input
from plantwatch.engine.log import Samples
from plantwatch.state.frames import Step
from plantwatch.state.journal import Journal
from plantwatch.state.recover import recover
from plantwatch.state.revise import revise
from plantwatch.values.errors import UserError
from tests.support.timeline import Sum, Timeline, ns

CHAIN = {"m": Sum(window=3), "next": Sum(["b"], window=3)}
OUTPUT = {"b": {"monitor": "m", "output": "now"}}


def reloaded(old, *arguments):
    new = Timeline(*arguments)
    new.engine = Engine(new.plan.circuit, old.engine.now, revise(old.engine.snapshot(), new.plan)[0])
    return new


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"max_age": "9s"}, "-7994 9 12"),
        ({"range": [-7999, 10]}, "-7994 9 12"),
        ({"sentinels": [-7999]}, "6?filled 9 12"),
        ({"range": [0, 10]}, "6?filled 9 12"),
        ({"source": "other"}, "warming_up warming_up 12"),
    ],
)
def test_rows_that_a_new_config_rules_out_are_dropped(edit, expected):
    old = Timeline(Sum(window=3)).play("1 -7999 2")
    assert reloaded(old, Sum(window=3), {"a": edit}).play("3 4 5", start=3).shown(field="f1") == expected


def test_a_sentinel_is_found_in_the_unit_and_precision_of_the_model():
    task = Sum([Input("a", "degC")], window=3)
    task.dtype = "float32"
    old = Timeline(task, {"a": {"unit": "degF"}}).play("32 -399.9 32")
    new = reloaded(old, task, {"a": {"unit": "degF", "sentinels": [-399.9]}})
    assert new.play("212", start=3).shown(field="f1") == "100?filled"


def test_a_held_value_is_judged_again_and_so_is_one_that_waits_for_its_tick():
    for sent in 1, 2.4:
        old = Timeline(signals={"a": {"source": "change"}})
        old.send(sent, -7999)
        old.until(2.6)
        new = reloaded(old, Sum(), {"a": {"source": "change", "sentinels": [-7999]}})
        new.until(4.5)
        assert new.shown() == "bad_input bad_input"


def test_means_start_afresh_under_other_limits():
    task = Sum([Input("a", aggregate="mean")], window=3)
    new = reloaded(Timeline(task).play("1 1 1 1 1"), task, {"a": {"sentinels": [-1]}})
    assert new.play("1", start=5).shown() == "warming_up"


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"source": "other"}, "warming_up"),
        ({"topic": "new"}, "warming_up"),
        ({"range": [0, 5]}, "warming_up"),
        ({"range": [0, 9]}, "18"),
    ],
)
def test_what_was_computed_from_dropped_rows_is_dropped_too(edit, expected):
    old = Timeline(CHAIN, OUTPUT).play("1 1 1 1 9 4")
    new = reloaded(old, CHAIN, OUTPUT | {"a": edit}).play("5", start=6)
    assert new.shown("next", field="f1") == expected


def test_a_restart_leaves_out_another_sources_samples_since_the_checkpoint(tmp_path):
    old, journal = Timeline(Sum(window=3)).play("1 1 1"), Journal(tmp_path, Recording())
    journal.checkpoint(old.plan, old.engine, [])
    for second in 3, 4, 5:
        journal.add(Step(ns(second + 0.5), Step.pack(Samples.of(0, ns(second), ns(second), 1, 0))))
    journal.close(10)
    for source, expected in ("poll", "4"), ("other", "warming_up"):
        new = Timeline(Sum(window=3), {"a": {"source": source}})
        new.engine, _ = recover(tmp_path, new.plan)
        assert new.play("2", start=6).shown(field="f1") == expected


def test_a_model_in_another_unit_is_refused_until_the_signal_has_one():
    old = Timeline(Sum([Input("a", "bar")])).play("2")
    with pytest.raises(UserError, match=r'x\.a has no unit; it was taken to be in "bar".* "kPa"'):
        reloaded(old, Sum([Input("a", "kPa")]))
    assert reloaded(old, Sum([Input("a", "kPa")]), {"a": {"unit": "bar"}}).play("2", start=1).shown() == "200"
