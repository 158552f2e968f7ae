"""Water with two states that can coexist, and the output that sums them up."""

import numpy as np
import pandas as pd
import pytest
from torch import nn

from plantwatch.values.errors import UserError
from plantwatch_export import replay_frame
from plantwatch_export.training.pipeline import train

RECIPE = {
    "task": "classify",
    "target": ["scaling", "slime"],
    "all_normal": "compliant",
    "period": "1h",
    "window": 1,
    "hold": 0,
    "network": "logistic",
}


def water(hours=600):
    random = np.random.default_rng(0)
    hard, dirty = random.random((2, hours)) < 0.3
    return pd.DataFrame(
        {
            "time": pd.date_range("2026-01-01", periods=hours, freq="h", tz="UTC"),
            "calcium": random.normal(300 + 200 * hard, 10),
            "turbidity": random.normal(5 + 20 * dirty, 1),
            "scaling": np.where(hard, "scaling", "clear"),
            "slime": np.where(dirty, "slime", "clear"),
        }
    )


def test_yes_needs_every_head_normal_and_unknown_is_no_answer(tmp_path):
    train(RECIPE, history=water(), out=tmp_path / "water.onnx")
    rows = [(300, 5), (500, 5), (300, 25), (500, 25), (-900, -90), (300, 5)]
    frame = water(len(rows))
    frame[["calcium", "turbidity"]] = rows
    results = replay_frame(tmp_path / "water.onnx", frame).results
    assert results.scaling[4] == results.slime[4] == "unknown"
    assert results.compliant.astype(object).fillna("null").tolist() == ["yes", "no", "no", "no", "null", "yes"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"all_normal": "slime_confidence"}, "is an output already"), ({"normal": ["slime"]}, '"scaling" has no normal')],
)
def test_mistakes_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        train(RECIPE | keys, history=water())


def test_the_indicator_cnn_has_dropout_after_every_layer_but_the_last():
    trained = train(RECIPE | {"network": "indicator_cnn", "epochs": 1}, history=water())
    layers = [type(each) for each in trained.contest.winner.model.network.stack]
    kinds = [each for each in layers if each in (nn.Conv1d, nn.Linear, nn.Dropout)]
    assert kinds == [nn.Conv1d, nn.Dropout] * 3 + [nn.Linear, nn.Dropout, nn.Linear]
