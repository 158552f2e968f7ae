import json
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from plantwatch.engine.fields import Input
from plantwatch.engine.log import LabResult
from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Block
from plantwatch.engine.task import Batch
from plantwatch.monitors.retraining import Wear
from plantwatch.monitors.stages.tracking import Tracker
from plantwatch.monitors.tasks.health import Health
from plantwatch.values.times import DAY, HOUR
from plantwatch_export import train
from tests.daemon.monitors.tasks.test_soft_sensor import START, sensor
from tests.daemon.runtime.test_service import PERIOD, config, sending
from tests.support import health, wait_for
from tests.support.browser import card, open_page
from tests.support.daemon import rigged
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto
from tests.support.stages import Stages

YES, NO = np.ones(1, bool), np.zeros(1, bool)
NOISE = np.random.default_rng(0).normal(0, 0.18, 2000)  # as in the sensor's training
STEP = 20  # hours; the patience is 200


def watch(x, errors, running=YES, alerted=NO):
    """A lab result every 4 hours. Gives the reasons at each step."""
    task, found = sensor(gain=0.3), []
    stages = Stages(task)
    wear = Wear(Batch.of(task, ["x"]), stages.pipeline)
    for hours in np.arange(len(x)).reshape(-1, STEP):
        times = START + HOUR * hours
        results = zip(times[::4].tolist(), (x + errors[: len(x)])[hours][::4], strict=True)
        labs = [(0, LabResult("x", "c", time, time + HOUR, value)) for time, value in results]
        stages.run(times, x[hours, None, None, None].astype(np.float32), labs=labs)
        wear.look(STEP * HOUR, running, alerted)
        found.append(wear.reasons(0))
    return found


def test_errors_against_the_lab_that_stay_large_make_it_due_until_they_have_long_been_small():
    hours = np.arange(2000)
    found = watch(np.zeros(2000), NOISE * np.where((hours > 400) & (hours < 1200), 4, 1))
    due = np.flatnonzero(list(map(bool, found))) * STEP
    assert 600 < due[0] < 800 and 1400 < due[-1] < 1600
    assert len(due) == (due[-1] - due[0]) // STEP + 1
    assert found[50]["lab"].startswith("it misses the lab by 4.")


@pytest.mark.parametrize(
    "errors",
    [NOISE + 1.0, NOISE * np.where(np.arange(2000) % 20, 1, 30), NOISE * np.where(np.arange(2000) % 400 < 80, 6, 1)],
    ids=["an offset that the lab corrects", "a wild result in five", "upsets of a few days"],
)
def test_what_retraining_would_not_mend_is_no_cause(errors):
    assert not any(watch(np.zeros(2000), errors))


@pytest.mark.parametrize(("running", "alerted", "due"), [(YES, NO, True), (NO, NO, False), (YES, YES, False)])
def test_drift_counts_while_the_monitor_runs_without_an_alert(running, alerted, due):
    expected = {"drift": "x is 5.0 standard deviations from its training mean"}
    assert watch(np.full(300, 5.0), NOISE, running, alerted)[-1] == (expected if due else {})


@pytest.mark.parametrize(("scale", "due"), [(1, False), (4, True)])
def test_a_forecast_is_due_when_what_follows_stays_outside_its_trained_interval(scale, due):
    pipeline = Pipeline([Tracker(HOUR, 4, [0], np.array([0.9]), "")], "m", ["x"])
    wear = Wear(Batch.of(sensor(), ["x"]), pipeline)
    notes = {"forecast": np.zeros((STEP, 1, 1, 4)), "margin": np.full((STEP, 1, 1, 4), 0.3)}
    for hours in np.arange(600).reshape(-1, STEP):
        measured = scale * NOISE[hours, None, None, None]
        pipeline.play(Block(START + HOUR * hours, measured, np.ones((STEP, 1), bool), notes=notes))
        wear.look(STEP * HOUR, YES, NO)
    assert list(wear.reasons(0)) == ["forecast"] * due


@pytest.mark.parametrize(("warmer", "due"), [(0, False), (60, True)])
def test_a_health_model_is_due_when_its_machine_stays_outside_what_it_has_seen(warmer, due):
    task = Health(train(health.RECIPE, history=health.machine(400)).bundle, Monitor(model=Path()))
    stages = Stages(task)
    wear = Wear(Batch.of(task, ["x"]), stages.pipeline)
    rows = health.machine(task.window, seed=1)[[*health.WATCHED, "ambient"]]
    rows[["bearing", "ambient"]] += warmer
    for day in range(4):
        stages.run([START + day * DAY], rows.to_numpy(np.float32)[None, None])
        wear.look(DAY, YES, NO)
    expected = {"drift": "ambient is outside the range that was learnt for this machine"}
    assert wear.reasons(0) == (expected if due else {})


HURRIED = """
from plantwatch.monitors import retraining
from plantwatch.monitors.stages import drift
from plantwatch.runtime import service
service.ADVISE_EVERY, drift.LEAST_TICKS = 1, 1
retraining.PATIENCE, retraining.PATIENCE_TICKS = int((folder / "patience").read_text()), 0
"""


def test_the_daemon_says_so_until_the_model_is_replaced(tmp_path):
    def write_model(mean):
        summing_model(tmp_path / "sum.onnx", [Input("a", mean=mean, std=1.0)], period=PERIOD)

    def due():
        return daemon.metric("plantwatch_retraining_due", asset="x", monitor="sum", cause="drift")

    write_model(mean=-3.0)
    (tmp_path / "patience").write_text("1")
    with Mosquitto(tmp_path) as broker, sending(broker), rigged(tmp_path, config(broker), HURRIED) as daemon:
        wait_for(due)
        with open_page() as page:
            page.goto(f"http://127.0.0.1:{daemon.port}/")
            page.get_by_role("link", name="Retraining due").click()
            expect(card(page, "x")).to_contain_text("Retraining is due: a is 5.0 standard deviations from its training")

        daemon.stop()
        (tmp_path / "patience").write_text(str(1000 * HOUR))
        daemon.start()
        assert due() == 1
        assert daemon.log.count("x sum: retraining is due: a is 5.0") == 1

        write_model(mean=2.0)
        wait_for(lambda: due() == 0)
        assert json.loads(daemon.get("/api?due=true")[1])["total"] == 0
