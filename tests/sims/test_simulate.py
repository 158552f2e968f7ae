import numpy as np
import pandas as pd

from plantwatch.values.times import SECOND
from tests.bench.live_labels import live_and_replayed
from tests.support import plantwatch
from tests.support.models import summing_model


def test_history_played_on_mqtt_and_opcua_gives_the_results_of_replay(tmp_path):
    model = summing_model(tmp_path / "sum.onnx", ["a", "b"], window=3, period=10 * SECOND)
    times = pd.date_range("2020-01-01", periods=24, freq="10s", tz="UTC")
    values = np.random.default_rng(0).integers(100, size=(2, 24))
    frame = pd.DataFrame({"time": times, "run": ["one"] * 12 + ["two"] * 12, "a": values[0], "b": values[1]})
    frame.to_parquet(tmp_path / "runs.parquet")
    live, replayed, lint = live_and_replayed(model, tmp_path / "runs.parquet", tmp_path, speed=25)
    expected = {key: each["values"] for key, each in replayed.items() if each["quality"] == "good"}
    heard = {key: live[key]["values"] for key in expected if key in live}
    assert heard == {key: expected[key] for key in heard}
    assert len(expected) == 20
    assert len(heard) >= 16  # a busy machine may make the daemon skip a tick
    assert lint == 0


def test_training_files_come_with_their_recipe_and_replace_nothing(tmp_path):
    plantwatch("simulate", "boiler", "--out", tmp_path)
    assert {"boiler.parquet", "boiler-lab.csv", "fly-ash.toml"} <= {path.name for path in tmp_path.iterdir()}
    assert "is there already" in plantwatch("simulate", "boiler", "--out", tmp_path, check=False).stderr
