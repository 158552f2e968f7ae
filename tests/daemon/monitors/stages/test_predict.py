import numpy as np

from plantwatch.engine.stage import Block
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages import predict
from plantwatch.monitors.stages.predict import Model, Models
from tests.support.models import summing_model


def test_each_window_goes_to_its_own_model_in_chunks_and_unusable_ones_to_none(tmp_path, monkeypatch):
    monkeypatch.setattr(predict, "CHUNK_VALUES", 12)
    bundles = [Bundle.load(summing_model(tmp_path / "sum.onnx", ["a", "b"], window=2, gain=gain)) for gain in (1, 10)]
    models = Models([Model(bundle, ["y"]) for bundle in (*bundles, bundles[0])], np.array([1, 0, 2]))
    windows = np.arange(5 * 3 * 4.0).reshape(5, 3, 2, 2)
    usable = windows[..., 0, 0] % 8 == 0
    (output,) = models.run_block(Block(np.arange(5), windows, usable))
    np.testing.assert_array_equal(output[..., 1], np.where(usable, windows.sum((2, 3)) * [10, 1, 1], np.nan))
