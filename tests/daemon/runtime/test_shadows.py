"""A candidate beside the running model: seen on the page and in the recording, and nowhere else."""

import json
import threading

import numpy as np
import pytest
from playwright.sync_api import expect

from plantwatch.config import tasks
from plantwatch.engine.fields import Input
from plantwatch.monitors.bundle import Bundle
from plantwatch.runtime.setup import Setup
from plantwatch.values.times import HOUR
from plantwatch_export import replay_frame
from tests.daemon.runtime.test_service import PERIOD, broker, config, good, next_result, sending  # noqa: F401
from tests.support import wait_for
from tests.support.browser import card, open_page
from tests.support.daemon import rigged
from tests.support.models import summing_model

MONITOR = '{ model = "sum.onnx", shadow = "new.onnx", alerts = [{ output = "now", above = 5 }] }'
HANGING = """
from plantwatch.engine.job import Job
run = Job.run
Job.run = lambda job: time.sleep(999) if job.batch.shadow_of and (folder / "hang").exists() else run(job)
"""


def test_a_shadow_is_shown_and_recorded_but_not_published(tmp_path, broker):  # noqa: F811
    heard = broker.subscribe("plantwatch/#")
    text = config(broker, top="recording = {}").replace('{ model = "sum.onnx" }', MONITOR)
    with rigged(tmp_path, text, HANGING) as daemon, sending(broker), open_page() as page:

        def shadow():
            return json.loads(daemon.get("/api")[1])["monitors"][0]["shadow"]

        page.goto(f"http://127.0.0.1:{daemon.port}/")
        expect(card(page, "x")).to_contain_text("The shadow does not run")
        assert "the shadow of sum does not run" in daemon.log
        next_result(heard, good)

        new = Bundle.load(summing_model(tmp_path / "new.onnx", window=3, period=PERIOD, gain=10))
        wait_for(lambda: shadow().get("values") == {"now": 20, "total": 60})  # which would fire the alert
        expect(card(page, "x").locator(".candidate")).to_contain_text(f"Shadow {new.id}20")
        expect(card(page, "x").locator("path.shadow")).not_to_have_attribute("d", "")
        assert [each["monitor"] for each in json.loads(daemon.get("/api/trends?asset=x")[1])["charts"]] == [
            "sum",
            "sum/shadow",
        ]

        (tmp_path / "hang").touch()
        wait_for(lambda: shadow()["reason"] == "expired")
        assert next_result(heard, good)["values"] == {"now": 2, "total": 6}
        events = daemon.get("/api/events")[1]
        assert not [each for each in json.loads(events)["events"] if each["kind"] in ("alert", "model")]
        everything = daemon.get("/metrics")[1] + events + repr([(each.topic, each.payload) for each in heard.messages])
        assert "shadow" not in everything and new.id not in everything
        assert daemon.stop() == 0

    results = replay_frame(daemon.path, tmp_path / "state").results
    assert set(results[results.quality == "good"].groupby("monitor").now.max().items()) == {
        ("sum", 2),
        ("sum/shadow", 20),
    }


def plan_of(folder, monitor=MONITOR):
    summing_model(folder / "sum.onnx", [Input("a", "bar", interval=HOUR)])
    text = f'[[assets]]\nnames = ["x"]\nsignals = {{ a = {{}}, b = {{}} }}\nmonitors.sum = {monitor}'
    (folder / "plant.toml").write_text(text)
    return Setup.load(folder / "plant.toml").plan()


@pytest.mark.parametrize(
    ("inputs", "problem"),
    [
        ([Input("a", "bar", aggregate="mean"), Input("b", "kg/s")], None),
        (["c"], "which the asset lacks: c"),
        ([Input("a", "degC")], 'one monitor would take it in "bar"'),
    ],
)
def test_a_shadow_has_no_say_in_how_the_monitors_signals_are_judged(tmp_path, inputs, problem):
    summing_model(tmp_path / "new.onnx", inputs)
    alone, beside = plan_of(tmp_path, '{ model = "sum.onnx" }'), plan_of(tmp_path)
    for part in "rules", "provenance":
        for without, with_shadow in zip(getattr(alone.circuit, part), getattr(beside.circuit, part), strict=True):
            np.testing.assert_array_equal(without[0], with_shadow[0])
    assert [batch.name for batch in beside.batches] == ["sum", "sum/shadow"][: 1 if problem else 2]
    assert problem in beside.shadow_notices[0] if problem else not beside.shadow_notices


def test_a_shadow_that_hangs_while_it_loads_is_left_out(tmp_path, monkeypatch):
    summing_model(tmp_path / "new.onnx")
    load, over = Bundle.load, threading.Event()
    monkeypatch.setattr(tasks, "SHADOW_SECONDS", 0.01)
    monkeypatch.setattr(Bundle, "load", lambda path, known: over.wait() if "new" in path.name else load(path, known))
    plan = plan_of(tmp_path)
    over.set()
    assert [batch.name for batch in plan.batches] == ["sum"]
    assert "the model may hang" in plan.shadow_notices[0]
