"""How often are all five cooling-water labels right, on five simulated towers that training never saw?

python -m tests.bench.cooling_water
"""

import re
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from plantwatch.monitors.bundle import Bundle
from plantwatch_sims import tower
from tests.support import plantwatch

NETWORKS = "auto", "indicator_cnn", "dense"
SEEDS = range(77, 82)


def main(folder):
    plantwatch("simulate", "tower", "--out", folder)
    recipe, model, test = folder / "cooling-water.toml", folder / "model.onnx", folder / "test.parquet"
    text = recipe.read_text()
    heads = tomllib.loads(text)["target"]
    truth = pd.concat(tower.simulate(4 * 365, seed).assign(asset=f"seed {seed}") for seed in SEEDS)
    truth.drop(columns=heads).to_parquet(test, index=False)
    truth = truth.set_index(["asset", "time"])
    table = {}
    for network in NETWORKS:
        recipe.write_text(re.sub(r"(?m)^network = .*", f'network = "{network}"', text))
        plantwatch("train", recipe, "--out", model)
        plantwatch("replay", model, test, "--run-column", "asset", "--out", folder / "out.parquet")
        said = pd.read_parquet(folder / "out.parquet").query("reason != 'warming_up'")
        true = truth.loc[list(zip(said["asset"], said["time"], strict=True)), heads]
        right = true == said[heads].to_numpy(object)
        scores = {"all five right": right.all(axis=1).mean(), **right.all(axis=1).groupby("asset").mean()}
        for head in heads:
            scores |= right[head].groupby((f"{head}: " + true[head]).to_numpy()).mean().to_dict()
        table[f"{network} ({Bundle.load(model).manifest.network})"] = scores
    print((100 * pd.DataFrame(table)).round(1).to_string())
    print(f"All five were clear in {(truth[heads] == 'clear').all(axis=1).mean():.1%} of the hours")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
