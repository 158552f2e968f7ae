import re

import numpy as np
import onnx
import pandas as pd
import pytest
import torch

from plantwatch.cli import main
from plantwatch.monitors.bundle import Bundle
from plantwatch.values.errors import UserError
from plantwatch_export.fitting.export import export
from plantwatch_export.learners.base import Learner
from plantwatch_export.training.pipeline import train
from tests.export.training.plain import plant, recipe

RECIPE = 'task = "plain"\nhistory = "plant.csv"\nperiod = "1min"\nwindow = 4\nepochs = 2\n'


def test_the_command_writes_a_bundle_in_engineering_units_and_a_report(tmp_path, capsys):
    plant().to_csv(tmp_path / "plant.csv", index=False)
    (tmp_path / "r.toml").write_text(RECIPE + '[signals]\nflow = { column = "a", unit = "t/h" }\n')
    with pytest.raises(SystemExit) as ended:
        main(["train", str(tmp_path / "r.toml"), "--out", str(tmp_path / "models/m.onnx")])
    assert ended.value.code == 0
    assert "The simple baseline ridge wins" in capsys.readouterr().out
    assert sorted(each.name for each in (tmp_path / "models").iterdir()) == ["m.html", "m.onnx"]

    bundle = Bundle.load(tmp_path / "models/m.onnx")
    flow, *others = bundle.manifest.inputs
    assert (flow.name, flow.unit, flow.interval, [each.name for each in others]) == ("flow", "t/h", 60e9, ["b", "c"])
    assert (flow.mean, flow.std) == pytest.approx((500, 20), abs=1.5)
    fresh = plant(4, seed=9)
    assert bundle.run(fresh[["a", "b", "c"]].to_numpy()[None])["output"] == pytest.approx(fresh.y[3], abs=0.2)

    page = (tmp_path / "models/m.html").read_text()
    assert page.index("The simple baseline ridge wins") < page.index("Against the baselines")
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_names_stay_text_in_the_report():
    name = r"<script>$\nope{$ 温度"
    page = train(recipe(target=name), history=plant().rename(columns={"y": name, "a": "<b>a"})).report("<i>")
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<b>a|<i>", page)


@pytest.mark.parametrize("network", ["lstm", "gru", "rnn", "dense", "linear", "extra_trees", "boosted_trees"])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_every_network_learns_and_exports(network, classes):
    frame, options = plant(), {"trees": 30} if "trees" in network else {"epochs": 6, "learning_rate": 0.03}
    if classes:
        frame["y"] = pd.qcut(frame.a, classes, labels=False)
    keys = {"task": "plain_classes" if classes else "plain", "network": network, "networks": {network: options}}
    trained = train(recipe(batch_size=32, **keys), history=frame)
    scores, test = trained.bundle.manifest.scores, trained.contest.test
    assert scores["right"] > 0.8 if classes else scores["rmse"] < 0.6 * frame.y.std()
    expected = trained.contest.winner.model.predict(test)
    assert trained.bundle.run(test.x())["output"] == pytest.approx(expected, abs=1e-3)
    operators = [node.op_type for node in onnx.load_from_string(trained.data).graph.node]
    assert operators.count("LSTM") == (network == "lstm")


def test_a_class_that_training_lacks_is_never_given_by_boosted_trees():
    frame = plant()
    frame["y"] = np.where(frame.index > 450, 1, 2 * (frame.a > 500))
    keys = {"task": "plain_classes", "network": "boosted_trees", "networks": {"boosted_trees": {"trees": 10}}}
    trained = train(recipe(**keys), history=frame)
    assert set(trained.bundle.run(trained.contest.test.x())["output"].argmax(1)) == {0, 2}


def test_a_named_network_that_loses_is_exported_and_said_to_lose():
    trained = train(recipe(network="rnn", epochs=1), history=plant())
    assert (trained.bundle.manifest.network, trained.verdict.sound) == ("rnn", False)
    assert trained.verdict.headline == "rnn loses to the baseline ridge"


@pytest.mark.parametrize("seed", range(3))
def test_meaningless_labels_get_no_praise(seed):
    # Slow signals and long spells of each label: windows split at random would score nearly 100%.
    frame, random = plant(1500, seed), np.random.default_rng(seed)
    frame[["a", "b", "c"]] = frame[["a", "b", "c"]].rolling(30, min_periods=1).mean()
    frame["y"] = random.integers(0, 2, 50).repeat(30)
    keys = {"task": "plain_classes", "network": "extra_trees", "networks": {"extra_trees": {"trees": 20}}}
    assert not train(recipe(**keys), history=frame).verdict.sound


def test_a_seed_reproduces_the_graph_and_another_does_not():
    keys = {"network": "dense", "epochs": 2, "networks": {"dense": {"dropout": 0.2}}}
    first, again, other = (train(recipe(seed=seed, **keys), history=plant()).data for seed in (1, 1, 2))
    assert first == again != other


def test_training_stops_early_and_keeps_the_best_epoch():
    frame = plant().assign(y=np.random.default_rng(5).normal(size=600))
    entry = train(recipe(network="dense", epochs=100, patience=3), history=frame).contest.winner
    assert len(entry.curve) < 20
    assert entry.score == pytest.approx(min(epoch.score for epoch in entry.curve))
    assert entry.score < entry.curve[-1].score


def test_the_test_part_has_no_effect_on_the_model():
    frame, keys = plant(), recipe(network="auto", epochs=2, select={"rank": ["spearman"], "keep": 2})
    changed = frame.copy()
    changed.loc[490:, ["a", "c", "y"]] *= 50
    first, second = (train(keys, history=each) for each in (frame, changed))
    assert first.bundle.manifest.inputs == second.bundle.manifest.inputs
    assert onnx.load_from_string(first.data).graph == onnx.load_from_string(second.data).graph


@pytest.mark.parametrize("network", ["ridge", "dense", "boosted_trees"])
def test_a_refit_learns_from_all_the_data_after_the_judging(network):
    frame = plant()
    frame.loc[480:, ["c", "y"]] += 10
    options = {"boosted_trees": {"trees": 40}}
    keys = recipe(network=network, epochs=8, batch_size=32, networks=options)
    plain, refitted = (train(keys | {"refit": refit}, history=frame) for refit in (False, True))
    test = plain.contest.test
    errors = [np.abs(each.bundle.run(test.x())["output"] - test.y()).mean() for each in (plain, refitted)]
    assert errors[1] < errors[0] / 3
    assert refitted.bundle.manifest.scores == plain.bundle.manifest.scores
    assert refitted.bundle.manifest.inputs[2].high > 10 > plain.bundle.manifest.inputs[2].high


def test_a_calculator_feeds_training():
    frame = plant().assign(carbon=lambda f: 5 + f.c / 2, y=lambda f: f.c)
    parameters = {"coal_ash": 20, "heating_value": 20_000}
    monitors = {"boiler": {"calculator": "carbon_loss", "period": "1min", "parameters": parameters}}
    signals = {"loss": {"monitor": "boiler", "output": "efficiency_loss"}}
    manifest = train(recipe(inputs=["loss"], signals=signals, monitors=monitors), history=frame).bundle.manifest
    assert (manifest.inputs[0].unit, manifest.inputs[0].mean) == ("%", pytest.approx(33.727 * 5 / 95, rel=0.02))
    assert manifest.scores["rmse"] < 0.05
    assert manifest.wiring["monitors"]["boiler"]["parameters"] == parameters


def test_an_export_that_only_suits_the_traced_batch_is_refused():
    class Fixed(torch.nn.Module):
        def forward(self, windows):
            return {"output": windows[:, -1] / len(windows)}

    with pytest.raises(UserError, match="differs from torch's on a batch of 1"):
        export(Fixed(), np.arange(48, dtype=np.float32).reshape(8, 3, 2))


def _wobbling(frame):
    return 1e6 + 0.1 * np.sin(frame.index)


@pytest.mark.parametrize(
    ("keys", "columns", "message"),
    [
        ({}, {"y": 3.5}, r'target "y" is constant \(3.5\)'),
        ({}, {"y": lambda f: f.y.where(f.index > 500, 0)}, "constant .* in the training part"),
        ({}, {"c": _wobbling}, '"c" lies near 1,000,000 and varies by 0.2, which a model would lose'),
        ({}, {"y": _wobbling}, '"y" lies near 1,000,000'),
        ({"inputs": ["a", "y"]}, {}, '"y" is the target'),
        ({"inputs": ["x"], "signals": {"x": {"column": "y"}}}, {}, '"x" is the target'),
        ({"inputs": ["a", "a"]}, {}, "listed twice"),
        ({"inputs": ["aa"]}, {}, 'did you mean "a"'),
        ({"inputs": ["c"]}, {"c": "open"}, '"c" holds text'),
        ({"window": 5000}, {}, "too few for a window of 5000"),
        ({"window": 150}, {}, "validation part has no usable window"),
        ({"period": "1ms"}, {"time": lambda f: f.time + pd.to_timedelta(f.index, "D")}, "lengthen `period`"),
        ({"signals": {"c": {"range": [50, 60]}}}, {}, 'most often with bad_input for "c"'),
        ({"signals": {"c": {"aggregate": "mean"}}}, {}, "needs several samples a period"),
        ({"leave_out": [{"until": "9999-12-31"}]}, {}, "out of range"),
        ({"run_when": {"signal": "a", "above": 9000}}, {}, "check `run_when`"),
        ({"network": "lsmt"}, {}, 'did you mean "lstm"'),
        ({"networks": {"lstm": {"widht": 3}}}, {}, 'networks.lstm: unknown key "widht"; did you mean "width"'),
        ({"network": "lstm", "search": {"width": [0]}}, {}, "search.width: expected a whole number >= 1"),
        ({"search": {"width": [4]}}, {}, '"width" is not an option of ridge'),
        ({"network": "lstm", "search": {"width": [1] * 50, "dense": [1] * 50}}, {}, "limit of 2000"),
        ({"split": {"test_from": "1 March"}}, {}, 'split.test_from: "1 March" is not a date'),
        ({"split": {"test_from": "2030-01-01"}}, {}, "test part has no usable window"),
        ({"split": {"validation": 0.5, "test": 0.5}}, {}, "leave nothing to train on"),
        ({"timezone": "Europe/Berln"}, {}, 'did you mean "Europe/Berlin"'),
        ({"task": "clasify"}, {}, 'did you mean "classify"'),
    ],
)
def test_bad_recipes_and_data_get_one_message_and_no_file(keys, columns, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(recipe(**keys), history=plant().assign(**columns), out=tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_large_signal_that_float32_can_follow_is_learnt():
    frame = plant()
    assert train(recipe(), history=frame.assign(a=frame.a + 1e6)).bundle.manifest.scores["rmse"] < 0.07


def test_bad_options_are_refused_before_any_work(tmp_path):
    with pytest.raises(UserError, match=r"ends in \.onnx"):
        train(recipe(), out=tmp_path / "m.html")
    with pytest.raises(UserError, match='no device "cuda:99"'):
        train(recipe(), device="cuda:99")


def test_an_input_that_costs_most_of_the_history_is_named():
    frame = plant(2000)
    frame.loc[300:1700, "c"] = np.nan
    notices = train(recipe(), history=frame).contest.data.notices
    assert any(re.search(r'only 30% of the windows are usable.* for "c"', notice) for notice in notices)


def test_a_lead_that_does_not_hold_on_the_test_part_is_not_praised():
    # A bend that only the network can learn, and that is gone by the test part.
    frame = plant(1000)
    frame["y"] += 1.5 * (frame.c.abs() - 0.8) * (frame.index < 800)
    trained = train(recipe(network="auto", window=3, epochs=15, batch_size=32), history=frame)
    assert (trained.verdict.sound, trained.verdict.headline) == (
        False,
        "dense loses to the baseline ridge on test data",
    )


def test_a_handful_of_windows_proves_nothing():
    assert train(recipe(), history=plant(60)).verdict.headline == "Too little data to judge ridge"


def test_a_model_no_better_than_a_guess_does_not_replace_a_bundle(tmp_path):
    noise = plant().assign(y=lambda frame: np.random.default_rng(7).normal(size=len(frame)))
    good = train(recipe(network="ridge"), history=plant(), out=tmp_path / "m.onnx")
    with pytest.raises(UserError, match="was not replaced"):
        train(recipe(network="ridge"), history=noise, out=tmp_path / "m.onnx")
    assert Bundle.load(tmp_path / "m.onnx").id == good.bundle.id != Bundle.load(tmp_path / "m.rejected.onnx").id


@pytest.mark.parametrize(("right", "said"), [(99.7, "constant ties with it"), (99.0, "dense loses")])
def test_labels_a_hair_behind_a_baselines_are_a_tie(monkeypatch, right, said):
    def measure(learner, model, examples):
        return {"right": right if np.ptp(model.predict(examples), axis=0).any() else 99.9}

    monkeypatch.setattr(Learner, "measure", measure)
    frame = plant().assign(y=lambda frame: (frame.a > 500).astype(int))
    trained = train(recipe(task="plain_classes", network="dense", epochs=5, batch_size=32), history=frame)
    assert said in str(trained.verdict)
