import numpy as np
import pandas as pd
import pytest

from plantwatch_export.training.correlations import correlations
from plantwatch_export.training.pipeline import train

RECIPE = {"task": "soft_sensor", "target": "y", "period": "1h", "window": 1, "network": "ridge", "refit": False}


def history(inputs):
    values = np.random.default_rng(0).normal(size=(400, inputs))
    frame = pd.DataFrame(values, columns=[f"x{number}" for number in range(inputs)])
    time = pd.date_range("2026-01-01", periods=len(frame), freq="h", tz="UTC")
    return frame.assign(time=time, y=frame.x0, mirror=-frame.x0, still=1.0)


@pytest.mark.parametrize("inputs", [4, 300])
def test_the_report_shows_the_matrix_with_dropped_inputs_and_stays_small(inputs):
    frame = history(inputs)
    frame.loc[300:, "mirror"] = frame.x1  # after the training part
    trained = train(RECIPE | {"select": {"redundancy": 0.99}}, history=frame, jobs=1)
    (section,) = correlations(trained.contest)
    assert "mirror" in trained.selection.dropped
    assert section.blocks[1].rows[0] == ["x0", "mirror", "-1.0000"]
    page = trained.report()
    assert f"The correlation matrix of {inputs + 1} inputs" in page
    assert len(page) < 1e6


def test_one_varying_input_has_no_matrix():
    assert not correlations(train(RECIPE | {"inputs": ["x0", "still"]}, history=history(1), jobs=1).contest)
