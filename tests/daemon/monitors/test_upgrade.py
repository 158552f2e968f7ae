import numpy as np
import pytest

from plantwatch.engine.fields import Input
from plantwatch.monitors.bundle import Bundle, Manifest, pack
from plantwatch.values.times import SECOND
from tests.support.models import linear_graph


@pytest.mark.parametrize(
    ("scores", "details"), [([2.0, -1.0], {"scores": "logits"}), ([0.2, 0.8], {}), ([-1.2e-7, 1.0], {})]
)
def test_the_self_test_of_format_1_shows_what_a_wrapped_classifier_gives(scores, details):
    inputs = Input("x"), Input("y")
    manifest = Manifest(format=1, task="classify", inputs=inputs, period=SECOND, window=1, labels=("a", "b"))
    assert Bundle(pack(linear_graph([np.eye(2)]), manifest, np.array([[scores]]))).manifest.details == details
