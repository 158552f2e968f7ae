"""A wrapped model whose output is its newest row, so the rows here are the probabilities."""

import numpy as np
import pytest

from plantwatch.engine.fields import Input
from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle, Manifest, pack
from plantwatch.monitors.tasks.classify import Classify
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND
from tests.support.models import linear_graph
from tests.support.stages import Stages

A, B, LEANS_B, BAD = [0.999, 0.001], [0.001, 0.999], [0.2, 0.8], [np.nan, np.nan]


def classifier(example=A, labels=("a", "b"), details=None, **monitor):
    inputs = tuple(Input(f"x{index}") for index in range(len(example)))
    manifest = Manifest(task="classify", inputs=inputs, period=SECOND, window=1, labels=labels, details=details or {})
    data = pack(linear_graph([np.eye(len(example))]), manifest, np.array([[example]]))
    return Classify(Bundle(data), Monitor(model="m.onnx", **monitor))


def play(task, rows):
    windows = np.array(rows, np.float32)[:, None, None]
    found = Stages(task).run(np.arange(len(rows)) * SECOND, windows)
    return {name: values[:, 0] for name, values in found.items()}


def labels(rows, hold):
    return "".join("ab-"[each] for each in play(classifier(parameters={"hold": hold}), rows)["label"])


def test_a_wrapped_model_publishes_its_most_probable_label():
    task = classifier()
    values = play(task, [A, [0.4999, 0.5001], A, LEANS_B])
    assert [field.name for field in task.fields] == ["label", "confidence", "probabilities"]
    assert values["label"].tolist() == [0, 1, 0, 1]
    assert values["confidence"] == pytest.approx([0.999, 0.5001, 0.999, 0.8])


def test_logits_become_probabilities():
    values = play(classifier(details={"scores": "logits"}), [[np.log(3), 0], [0.25, 0.75]])
    assert values["probabilities"][:, 0] == pytest.approx([0.75, 1 / (1 + np.exp(0.5))])


def test_the_label_withstands_as_many_sure_ticks_as_its_hold():
    assert labels([A, B, B, A, A, B, B, B, B], hold=2) == "aaaaaaabb"


def test_weak_evidence_takes_longer():
    # Odds of 4 to 1 are 0.3 of a sure tick.
    assert labels([A] + [LEANS_B] * 8, hold=2) == "aaaaaaabb"


def test_after_a_gap_the_first_window_is_judged_on_its_own():
    assert labels([A, A, BAD, B, A], hold=2)[3:] == "bb"


def test_several_heads_have_their_own_values():
    heads = [{"name": "scaling", "labels": ["clear", "risk"]}, {"name": "slime", "labels": ["clear", "some", "much"]}]
    row = [0.1, 0.9, 0.2, 0.1, 0.7]
    values = play(classifier(example=row, labels=(), details={"heads": heads}), [row])
    assert (values["scaling"], values["slime"]) == (1, 2)
    assert values["slime_confidence"] == pytest.approx(0.7)
    assert values["scaling_probabilities"][0] == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize("wanted", [False, True])
def test_probabilities_are_metrics_only_on_request(wanted):
    assert classifier(probabilities=wanted).fields[2].metric is wanted


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels": ("a", "b", "c")}, "3 labels, but no output of that size"),
        ({"details": {"heads": [{"labels": 3}]}}, "damaged manifest"),
        ({"parameters": {"hold": -1}}, "hold must be from 0"),
    ],
)
def test_what_cannot_work_is_refused_on_load(keys, message):
    with pytest.raises(UserError, match=message):
        classifier(**keys)
