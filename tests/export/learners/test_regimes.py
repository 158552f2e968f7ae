from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.tasks.regimes import Regimes
from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError
from plantwatch_export import replay_frame
from plantwatch_export.history import ReadOptions
from plantwatch_export.playing.playback import Playback
from plantwatch_export.seed.command import seed as seed_state
from plantwatch_export.training.pipeline import train
from plantwatch_sims import pump

SIGNALS = ["current", "casing", "bearing_2", "winding_u", "motor_bearing_1", "pump_vibration_2"]
RECIPE = {"task": "regimes", "period": "30s", "window": 6, "epochs": 12, "batch_size": 64, "switch_cost": 60}
NAMES = ["stopped", "cooling", "warming", "running"]
SHIPPED = Path(pump.__file__).with_name("bundles") / "pump.onnx"


@cache
def history(seed, hours=40, **options):
    return pump.simulate(hours * 3600, seed=seed, **options)[::30].reset_index(drop=True)


def fit(frames, out=None, **keys):
    return train(RECIPE | {"inputs": SIGNALS} | keys, history=frames, out=out, jobs=1)


def results(model, frame, run=None):
    frame = frame.drop(columns=["regime", "fault"]).assign(**{"run": run} if run else {})
    return replay_frame(model, frame, run_column=run and "run").results.reset_index(drop=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Of two like machines, one with a hole in its history."""
    path = tmp_path_factory.mktemp("regimes") / "pump.onnx"
    fit({"a": history(0), "<b>": history(1, machine=2).drop(range(900, 1000))}, path, names=NAMES)
    return path


def test_the_regimes_of_an_unseen_history_get_their_names(model):
    unseen = history(2, 24)
    right = results(model, unseen, "a").label == unseen.regime
    assert right.mean() > 0.92
    assert right.groupby(unseen.regime).mean().min() > 0.8


def test_each_machine_has_its_own_bands(model):
    other = history(3, 4, machine=2, switches=())
    assert results(model, other, "<b>").deviation.median() < 1
    assert results(model, other, "a").deviation.median() > 1.2
    assert results(model, other, "c").deviation.isna().all()


def test_training_names_the_machines_that_get_no_bands():
    trained = fit({"a": history(0), "brief": history(1)[:9]}, epochs=1)
    assert any(each.startswith("brief cannot alarm in any regime") for each in trained.judgement.warnings)


def test_a_fault_in_the_history_is_pointed_out_and_widens_no_band(tmp_path):
    frame = history(0).copy()
    rows = frame.index[frame.regime == "running"][200:230]
    frame.loc[rows, "bearing_2"] += 12
    trained = fit(frame, tmp_path / "pump.onnx", names=NAMES)
    assert any("looks unhealthy" in each and '"bearing_2"' in each for each in trained.judgement.warnings)
    assert results(tmp_path / "pump.onnx", frame).deviation[rows].median() > 3


def test_the_report_tells_of_the_regimes(model):
    page = model.with_suffix(".html").read_text()
    for expected in ("The elbow", "The history by regime", "more rising", "more falling", "all signals steady and low"):
        assert expected in page
    assert "&lt;b&gt;" in page


def own_scores(trained):
    (table,) = next(each for each in trained.judgement.sections if each.title == "Against your own labels").blocks
    assert table.headings[2:] == ["k-means", "TICC", "multiscale_cnn"]
    return {name: [float(share.rstrip("%")) for share in shares] for name, _, *shares in table.rows}


def test_own_labels_score_the_three_methods_and_teach_nothing():
    frame = history(0)
    plain, scored = fit(frame, epochs=4), fit(frame, epochs=4, target="regime")
    assert scored.bundle.weights == plain.bundle.weights
    scores = own_scores(scored)
    assert set(NAMES) < set(scores)
    assert min(*scores["All labelled windows"], *scores["Those in the test part"]) > 60
    assert scores["All labelled windows"][1] > 90


def test_own_labels_may_be_a_few_coarse_intervals(tmp_path):
    frame = history(0)
    on = frame.regime.isin(["warming", "running"])
    stays = frame.assign(on=on).groupby((on != on.shift()).cumsum())
    table = pd.DataFrame({"start": stays.time.min(), "end": stays.time.max(), "label": stays.on.first()})
    table.replace({"label": {True: "on", False: "off"}})[-4:].to_csv(tmp_path / "log.csv", index=False)
    scores = own_scores(fit(frame, epochs=4, labels=str(tmp_path / "log.csv")))
    assert min(*scores["on"], *scores["off"]) > 85


def test_a_refit_keeps_the_previous_names_over_the_recipes(model, tmp_path):
    fit(history(4), tmp_path / "next.onnx", previous=str(model), names=NAMES[::-1])
    unseen = history(2, 24)
    assert np.mean(results(tmp_path / "next.onnx", unseen).label == unseen.regime) > 0.85  # reversed: near 0


def test_a_refit_with_fewer_regimes_says_which_are_gone(model):
    trained = fit(history(4), previous=str(model), clusters=2, epochs=1)
    assert trained.bundle.manifest.labels == ("running", "stopped")
    assert 'the previous bundle\'s "cooling" was not found again' in trained.contest.data.notices


def test_without_names_the_elbow_chooses_and_regimes_rise_in_order():
    level = np.tile(np.repeat([5.0, 1.0, 9.0], 100), 8)
    frame = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=len(level), freq="30s", tz="UTC"), "x": level})
    task = Regimes(fit(frame, inputs=["x"], epochs=10).bundle, Monitor(model=Path()))
    assert task.regimes == ("regime_1", "regime_2", "regime_3")
    assert task.normals.given("history").seen[..., 0].tolist() == [[1, 1], [5, 5], [9, 9]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"names": ["on", "On"]}, "names must differ"),
        ({"names": ["on", "unknown"]}, "is taken"),
        ({"names": NAMES, "clusters": 2}, "4 are given, but 2 regimes were found"),
        ({"clusters": 1}, 'task = "health"'),
        ({"normal": ["running"]}, "without labels"),
        ({"target": "absent"}, "target.*absent"),
        ({"otherwise": "running"}, "name that file"),
        ({"previous": "absent.onnx"}, "previous.*absent.onnx"),
        ({"previous": str(SHIPPED)}, "another period"),
        ({"switch_cost": 1e11, "clusters": 3}, "looks like one regime"),
    ],
)
def test_mistakes_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        fit(history(0, 20), **keys)


def test_a_past_baseline_is_learned_by_replay_and_by_seeding_a_daemon_that_has_run(tmp_path):
    signals = "".join(f'signals.{name} = {{ source = "broker", topic = "{name}" }}\n' for name in pump.UNITS)
    config = f"""sources.broker = {{ kind = "mqtt", url = "mqtt://127.0.0.1:1" }}
[[assets]]\nnames = ["new"]\n{signals}[assets.monitors.regime]\nmodel = '{SHIPPED}'\n"""
    baseline = "parameters.baselines = [{ from = 2026-01-05T00:00:00Z, until = 2026-01-05T01:20:00+01:00 }]"
    frame = pump.simulate(1500, machine=2, switches=())[["time", *pump.UNITS]]
    for text in (config, config + baseline):
        (tmp_path / "plant.toml").write_text(text)
        setup = Setup.load(tmp_path / "plant.toml")
        engine = seed_state(setup, Playback(setup, frame, ReadOptions()), frame.time.iloc[-1].value)
    (runner,) = engine.runners.values()
    taught = 1200 - 2 * 179  # a full window, then a steady one
    assert 0.9 * taught < runner.pipeline.states["normal"]["count"].sum() <= taught
    found = replay_frame(tmp_path / "plant.toml", frame).results
    assert found.bands.iloc[[1199, 1200]].tolist() == ["learning", "known"]
    assert found.deviation.max() < 1.5


def test_the_shipped_model_keeps_the_regime_under_faults_and_names_the_signal():
    show = pump.live(1)[:2500]
    found = results(SHIPPED, show)
    assert set(found.label[:2400].dropna()) == {"running"}
    assert found.deviation[:420].max() < 1
    assert (found.furthest[700], found.deviation[700] > 10) == ("pump_vibration_2", True)
    assert (found.reason[910], found.signal[910]) == ("bad_input", "winding_v")
    assert (found.furthest[2390], found.direction[2390], found.deviation[2390] > 3) == ("bearing_2", "high", True)
    assert set(found.label[2415:]) == {"cooling"}


def test_the_shipped_model_is_quiet_in_a_warmer_season_and_finds_a_hot_bearing_while_the_pump_warms():
    frame = pump.simulate(11_500, seed=101, switches=[500, 10_000])
    frame[[name for name, unit in pump.UNITS.items() if unit == "degC"]] += 6
    frame.loc[10_600:, "bearing_2"] += 5
    found = results(SHIPPED, frame)
    assert found.deviation[:10_600].max() < 1
    fault = found[10_650:]
    assert (set(fault.label), set(fault.furthest), fault.deviation.min() > 1) == ({"warming"}, {"bearing_2"}, True)


def test_one_steady_state_gets_no_green_verdict():
    """Its first hour is the warming up, and all the rest is one regime."""
    rows = np.random.default_rng(0).normal(size=(1500, len(SIGNALS)))
    rows[:120] -= 8
    frame = pd.DataFrame(rows, columns=SIGNALS).assign(time=pd.date_range("2026-01-01", periods=1500, freq="30s"))
    verdict = fit(frame, clusters=2, epochs=2).verdict
    assert not verdict.sound
    assert "constant" in str(verdict)
