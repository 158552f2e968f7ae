import numpy as np
import pytest

from plantwatch.engine.fields import Input
from plantwatch.engine.stage import Block
from plantwatch.monitors.stages.drift import Drift
from plantwatch.values.times import SECOND


def test_drift_names_the_input_that_moved_from_each_assets_own_training():
    mean, std = np.array([[10, 0], [16, 0]]), np.array([[2, 1], [2, 0.5]])
    drift = Drift(SECOND, [Input("a"), Input("b")], mean, std)
    block = Block(np.arange(40) * SECOND, np.broadcast_to([16.0, 1.0], (40, 2, 1, 2)), np.ones((40, 2), bool))
    distance, culprit = drift.furthest(drift.run(block, drift.initial_state(2)).state)
    assert (distance, culprit.tolist()) == (pytest.approx([3, 2]), [0, 1])
