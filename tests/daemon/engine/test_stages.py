"""State belongs to what it means, and is whole at any moment."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import plantwatch_sims
from plantwatch.engine.fields import Field
from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.settings import Monitor
from plantwatch.engine.snapshot import Snapshot
from plantwatch.engine.stage import Block, Outcome
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks.classify import Classify
from plantwatch.values.times import SECOND
from plantwatch_sims import pwr
from tests.support.docs import blocks
from tests.support.stages import Stages
from tests.support.timeline import Sum, Summing, Timeline, ns

REACTOR = Path(plantwatch_sims.__file__).with_name("bundles") / "reactor.onnx"


def calls(line):
    (table,) = (each for each in line.engine.snapshot() if each.name == "stage/m/sum")
    return table.columns["calls"].item()


def test_a_snapshot_while_a_job_runs_has_the_state_from_before_it():
    line = Timeline(live=True).play("1 2")
    (job,) = line.engine.advance(ns(2.5))
    results = job.run()
    assert calls(line) == 2
    line.engine.finish(job, results)
    assert calls(line) == 3


def test_a_stage_cannot_change_its_state_in_place():
    class Careless(Summing):
        def run(self, block, state):
            state["calls"][:] += 1

    block = Block(np.zeros(1, int), np.zeros((1, 1, 1, 1)), np.ones((1, 1), bool))
    with pytest.raises(ValueError, match="read-only"):
        Pipeline([Careless()], "m", ["x"]).run(block)


@pytest.mark.parametrize(("state", "message"), [("other", "initial_state lacks"), ("calls", "to complex128")])
def test_state_that_would_not_come_back_is_refused_at_once(state, message):
    class Careless(Summing):
        def run(self, block, _):
            return Outcome(state={state: np.zeros(1, complex)})

    block = Block(np.zeros(1, int), np.zeros((1, 1, 1, 1)), np.ones((1, 1), bool))
    with pytest.raises(TypeError, match=message):
        Pipeline([Careless()], "m", ["x"]).run(block)


@pytest.mark.parametrize(("meaning", "expected"), [("", "4"), ("other labels", "1")])
def test_state_outlasts_a_new_model_unless_it_means_something_else(monkeypatch, meaning, expected):
    old = Timeline().play("1 2 3")
    monkeypatch.setattr(Sum, "id", "retrained")
    monkeypatch.setattr(Summing, "meaning", meaning)
    assert Timeline(after=old).play("4", start=3).shown(field="f2") == expected


def test_an_accident_keeps_its_label_when_its_model_comes_in_a_new_file():
    model = onnx.load(REACTOR)
    model.doc_string = "copied"
    old, new = (
        Classify(Bundle(data), Monitor(model=REACTOR)) for data in (REACTOR.read_bytes(), model.SerializeToString())
    )
    assert old.id != new.id
    rows = pwr.simulate(["loss_of_coolant"], seconds=400, onset=(30, 31))[[each.name for each in old.inputs]].to_numpy(
        np.float32
    )
    windows = np.lib.stride_tricks.sliding_window_view(rows, old.window, axis=0).transpose(0, 2, 1)[:, None]
    times = np.arange(len(windows)) * SECOND

    before, after = Stages(old), Stages(new)
    before.run(times[:300], windows[:300])
    after.pipeline.load(Snapshot(before.pipeline.save(0)))
    assert {new.fields[0].labels[each] for each in after.run(times[300:], windows[300:])["label"].flat} == {
        "loss_of_coolant"
    }


def test_the_stage_in_the_manual_works_on_a_task():
    exec(blocks("architecture", "python")[0], names := {})

    class Peaked(Sum):
        fields = (*Sum.fields, Field("peak"))

        @classmethod
        def stages(cls, batch):
            return [*super().stages(batch), names["Peak"]("now", batch.each(lambda task: 4))]

    assert Timeline(Peaked()).play("1 3 2 5 1").shown(field="f3") == "1 3 3 5?out_of_training_range 5"
