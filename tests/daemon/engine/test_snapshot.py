from plantwatch.engine.fields import Input
from tests.support.timeline import Sum, Timeline


def test_a_new_model_keeps_the_window_in_its_own_unit():
    signals = {"a": {"unit": "bar"}}
    old = Timeline(Sum([Input("a", "bar")], window=4), signals).play("1 2 3 4")
    new = Timeline(Sum([Input("a", "kPa")], window=3), signals, after=old).play("5", start=4)
    assert new.shown(field="f1") == "1200"


def test_a_longer_window_warms_up_only_for_the_difference():
    old = Timeline(Sum(window=3)).play("1 2 3")
    assert Timeline(Sum(window=5), after=old).play("4 5", start=3).shown(field="f1") == "warming_up 15"


def test_state_follows_the_asset_when_others_come_and_go():
    old = Timeline(Sum(window=2), assets=["gone", "x"]).play("1 2 3")
    new = Timeline(Sum(window=2), assets=["x", "new"], after=old).play("4", start=3)
    assert (new.shown(field="f1"), new.shown(field="f2"), new.shown(asset="new")) == ("7", "3", "warming_up")


def test_a_signal_pointed_at_another_tag_starts_afresh():
    old = Timeline(Sum(window=2), {"a": {"topic": "wrong"}}).play("1 2 3")
    assert Timeline(Sum(window=2), {"a": {"topic": "right"}}, after=old).play("4", start=3).shown() == "warming_up"


def test_a_new_period_starts_from_a_quiet_signals_value():
    old = Timeline(signals={"a": {"source": "change"}}).play("7 . .")
    new = Timeline(Sum(period=2), {"a": {"source": "change"}}, after=old)
    new.until(4.5)
    assert new.shown() == "7"


def test_the_latest_result_is_kept_as_a_repeat():
    new = Timeline(after=(old := Timeline().play("1 2")))
    latest = new.runner.latest
    assert latest.repeat
    assert latest.records() == old.results[-1:]
