import re

import numpy as np
import pandas as pd
import pytest

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.tasks.health import Health
from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError
from plantwatch_export import replay_frame, train
from plantwatch_export.history import ReadOptions
from plantwatch_export.playing.playback import Playback
from plantwatch_export.seed.command import seed
from plantwatch_sims import pump
from plantwatch_sims.noise import lag
from tests.support import plantwatch
from tests.support.health import RECIPE, WATCHED, machine

SIGNALS = ["time", *pump.UNITS]


def fit(history, folder, **keys):
    trained = train(RECIPE | keys, history=history)
    (folder / "m.onnx").write_bytes(trained.data)
    return trained, folder / "m.onnx"


def results(model, history, **options):
    return replay_frame(model, history, **options).results


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    return fit(machine(3000), tmp_path_factory.mktemp("health"))


def faulty(model, signal, change, rows=900):
    """The fault lasts from row 300 to 700."""
    history = machine(rows, seed=1)
    history.loc[300:699, signal] += change
    return results(model, history)


def test_a_healthy_machine_is_normal_and_reads_as_expected(learnt):
    found = results(learnt[1], machine(3000, seed=1))[29:]
    assert (set(found.label), set(found.quality), found.drivers.count()) == ({"normal"}, {"good"}, 0)
    assert (found.flow - found.flow_expected).std() < 0.1 * found.flow.std()


@pytest.mark.parametrize("signal", WATCHED)
@pytest.mark.parametrize("size", [1.5, -40])
def test_a_step_is_named_held_and_drags_nothing_along(learnt, signal, size):
    found, healthy = faulty(learnt[1], signal, size), faulty(learnt[1], signal, 0)
    during = found[315:700]
    assert (set(during.label), set(during.drivers), set(during.quality)) == ({"abnormal"}, {signal}, {"good"})
    assert set(found.label[29:300]) == set(found.label[735:]) == {"normal"}
    for each in WATCHED:
        assert abs((found[f"{each}_expected"] - healthy[f"{each}_expected"])[315:700].mean()) < 0.05


def test_two_faults_are_both_named_the_stronger_first(learnt):
    history = machine(400, seed=1)
    history.loc[300:, ["flow", "bearing"]] += [3, 9]
    last = results(learnt[1], history).iloc[-1]
    assert last.drivers == "bearing, flow"
    assert [last.flow - last.flow_expected, last.bearing - last.bearing_expected] == pytest.approx([3, 9], abs=0.5)


@pytest.mark.parametrize("change", [np.linspace(0, 2, 400), np.random.default_rng(0).normal(0, 0.6, 400)])
def test_drift_and_noise_are_found(learnt, change):
    assert faulty(learnt[1], "bearing", change).drivers[550:700].eq("bearing").mean() > 0.95


def test_a_broken_relation_is_found_though_each_signal_stays_in_range(learnt):
    history = machine(900, seed=1)
    history.loc[300:, "flow"] = 2 * history.flow.mean() - history.flow
    assert results(learnt[1], history).drivers[320:].eq("flow").mean() > 0.85


@pytest.mark.parametrize("load", [0, None], ids=["under a moving load", "in a steady state"])
def test_two_tags_of_one_measurement_do_not_hide_its_fault(tmp_path, load):
    def with_copy(history):
        return history.assign(fahrenheit=32 + 1.8 * history.bearing)

    _, model = fit(with_copy(machine(900, load=load)), tmp_path)
    healthy = machine(400, seed=1, load=load)
    hot = healthy.assign(bearing=healthy.bearing + 2 * (healthy.index >= 300))
    both, copy = with_copy(hot), with_copy(hot).assign(bearing=healthy.bearing)
    for history, culprit in (both, "bearing"), (copy, "fahrenheit"):
        found = results(model, history)
        assert (set(found.label[29:300]), set(found.drivers[330:].str.split(",").str[0])) == ({"normal"}, {culprit})


def test_a_signal_that_was_frozen_in_the_history_is_pointed_out():
    history = machine(3000)
    history.loc[1000:2500, "bearing"] = history.bearing.median()
    trained = train(RECIPE, history=history)
    assert not trained.verdict.sound
    said = " ".join(trained.judgement.warnings)
    assert re.search(r'"bearing".* stands still from \S+T00:16:40Z to \S+T00:41:40Z', said)


def test_an_unseen_condition_is_uncertain_and_not_abnormal(learnt):
    found = faulty(learnt[1], "ambient", 60)
    during = found[300:729]
    assert (set(during.label), set(during.reason), set(during.signal)) == (
        {"normal"},
        {"out_of_training_range"},
        {"ambient"},
    )
    assert during.deviation.isna().all()
    assert set(found.quality[729:]) == {"good"}


def test_signals_that_agree_at_an_unseen_level_are_not_good(learnt):
    assert set(results(learnt[1], machine(200, seed=1, load=4)).quality[29:]) == {"uncertain"}


def test_the_report_says_truly_what_would_be_caught(learnt):
    trained, model = learnt
    smallest = trained.judgement.scores["smallest_caught"]["history"]["bearing"]
    assert faulty(model, "bearing", smallest["drift"]).drivers[330:700].eq("bearing").mean() > 0.9
    assert faulty(model, "bearing", smallest["step"] / 3).label.eq("abnormal").mean() < 0.02
    assert trained.verdict.sound
    assert "smallest step" in trained.report()


@pytest.mark.parametrize(("first", "last", "size"), [(1000, 1200, 5), (2800, 2999, -5), (1500, 1500, -999)])
def test_an_unhealthy_stretch_is_pointed_out_and_blinds_nothing(tmp_path, first, last, size):
    history = machine(3000)
    history.loc[first:last, "bearing"] += size
    trained, model = fit(history, tmp_path)
    (warning,) = trained.judgement.warnings
    start, end = map(pd.Timestamp, re.search(r'from (\S+) to (\S+), where "bearing"', warning).groups())
    assert history.time[first - 120] < start <= history.time[first] <= history.time[last] <= end
    assert set(faulty(model, "bearing", 1.5).drivers[315:700]) == {"bearing"}


def test_a_temperature_that_still_settles_spends_no_alarm(tmp_path):
    history = machine(1500, load=None)
    history["casing"] = 40 - 10 * np.exp(-np.arange(1500) / 900) + np.random.default_rng(0).normal(0, 0.02, 1500)
    trained, model = fit(history[:400], tmp_path, conditions=[])
    history.loc[1300:, "flow"] += 1
    found = results(model, history)
    assert (set(found.label[29:1300]), set(found.drivers[1320:])) == ({"normal"}, {"flow"})
    assert any(re.match(r'"casing".* wanders', each) for each in trained.judgement.warnings)


def test_a_network_wins_where_signals_follow_a_curve(tmp_path, learnt):
    def curved(number):
        history = machine(3000, seed=number)
        return history.assign(bearing=history.bearing + 0.2 * (history.ambient - 15) ** 2)

    trained, model = fit(curved(0), tmp_path)
    assert (learnt[0].bundle.manifest.network, trained.bundle.manifest.network) == ("linear", "dense")
    history = curved(1)
    history.loc[2000:, "bearing"] += 2
    found = results(model, history)
    assert (set(found.label[29:2000]), set(found.drivers[2020:])) == ({"normal"}, {"bearing"})


def test_frequent_wild_samples_neither_alarm_nor_hide_a_small_drift(tmp_path, learnt):
    def spiky(number):
        random, history = np.random.default_rng(number), machine(4000, seed=number)
        history[WATCHED] += (random.random((4000, 5)) < 0.003) * random.choice([-20, 20], (4000, 5))
        return history

    trained, model = fit(spiky(0), tmp_path, network="linear")
    history = spiky(1)
    history.loc[3000:, "flow"] += 1.5
    found = results(model, history)
    assert found.label[29:3000].eq("abnormal").mean() < 0.01
    assert found.drivers[3030:].str.startswith("flow").mean() > 0.95
    assert ["wild samples" in str(each.verdict) for each in (trained, learnt[0])] == [True, False]
    new, old = (Health(each.bundle, Monitor(model=model)) for each in (trained, learnt[0]))
    assert new.meaning_of_baselines != old.meaning_of_baselines
    retrained = train(model, history=machine(900, seed=2))  # without wild samples, yet its baselines must carry over
    assert Health(retrained.bundle, Monitor(model=model)).meaning_of_baselines == new.meaning_of_baselines


def test_a_longer_window_wins_where_a_signal_lags_far_behind_a_condition(tmp_path):
    def lagging(number):
        random, history = np.random.default_rng(number), machine(12_000, seed=number)
        duty = random.uniform(0, 10, 120).repeat(100)
        return history.assign(duty=duty, casing=30 + lag(duty, 60) + random.normal(0, 0.05, 12_000))

    trained, model = fit(lagging(0), tmp_path, conditions=["ambient", "duty"], network="linear")
    assert trained.bundle.manifest.window > 30
    history = lagging(1)[:3000]
    history.loc[2000:, "casing"] += 2
    found = results(model, history)
    assert (set(found.label[500:2000]), set(found.drivers[2020:])) == ({"normal"}, {"casing"})


@pytest.fixture(scope="module")
def pump_model(tmp_path_factory):
    return fit(pump.simulate(90_000, seed=1)[SIGNALS], tmp_path_factory.mktemp("pump"), conditions=[])[1]


def test_a_pump_that_starts_and_stops(pump_model):
    faults = [pump.Fault("imbalance", 14_000, 60, 14_600), pump.Fault("bearing", 16_000, 3600)]
    found = results(pump_model, pump.simulate(18_000, seed=2, switches=[1000, 8000], faults=faults)[SIGNALS])
    assert set(found.label[29:14_000]) == {"normal"}
    assert found.drivers[14_060:14_600].str.fullmatch(r"(\w+_vibration_\d(, )?){3}").all()
    assert set(found.drivers[16_900:].str[:9]) == {"bearing_2"}


def test_an_imbalance_in_the_history_is_pointed_out_and_a_rare_state_is_not():
    shaken = pump.simulate(90_000, faults=[pump.Fault("imbalance", 500, 60, 3000)])[SIGNALS][::3]
    seldom_on = pump.simulate(20_000, seed=7)[SIGNALS][::3]
    trained = train({"task": "health", "period": "3s"}, history={"shaken": shaken, "seldom on": seldom_on})
    (warning,) = (each for each in trained.judgement.warnings if "unhealthy" in each)
    assert re.match(r'"shaken" looks unhealthy from \S+T00:0\S+ to \S+T0(0:5|1:0)', warning)


def test_a_summer_that_was_never_seen_is_uncertain_and_not_abnormal(pump_model):
    summer = pump.simulate(20_000, seed=3, switches=[1000, 8000])[SIGNALS]
    summer[[name for name, unit in pump.UNITS.items() if unit == "degC"]] += 15
    found = results(pump_model, summer)[29:]
    assert (set(found.label), set(found.reason[-5000:])) == ({"normal"}, {"out_of_training_range"})


def test_each_machine_of_a_fleet_has_its_own_normal_and_ranges(tmp_path):
    fleet = {"a": machine(600), "<b>": machine(600, build=1), "short": machine(100)}
    trained, model = fit(fleet, tmp_path)
    assert trained.verdict.headline == "1 of 3 machines cannot alarm"
    assert "<b>" not in trained.report().split("</header>")[1]
    played = {"a": machine(200, seed=1, build=1), "<b>": machine(200, seed=1, build=1), "short": machine(200)}
    last = results(model, played).groupby("asset").tail(1).set_index("asset")
    assert last.label.fillna("").to_dict() == {"a": "abnormal", "<b>": "normal", "short": ""}
    assert last.reason.fillna("").to_dict() == {"a": "", "<b>": "", "short": "no_baseline"}


def test_a_constant_signal_is_watched_and_gaps_are_skipped(tmp_path):
    history = machine(900).assign(leak=0.0).drop(range(400, 500))
    trained, model = fit(history, tmp_path)
    assert '"leak" is constant' in trained.judgement.warnings[0]
    found = results(model, machine(200, seed=1).assign(leak=np.arange(200) // 100 * 0.1))
    assert (set(found.label[29:100]), set(found.drivers[100:])) == ({"normal"}, {"leak"})


@pytest.mark.parametrize(
    ("history", "keys", "message"),
    [
        (machine(100), {}, r"71 usable windows, and a normal needs 150.*more history"),
        (machine(900).assign(flow=np.nan), {"inputs": WATCHED}, '"flow"'),
        (machine(900), {"inputs": ["ambient"]}, "nothing is left to watch"),
        (machine(900).assign(label=1.0), {}, '"label" is also the name of a value'),
        (machine(900), {"conditions": ["ambiant"]}, "ambient"),
        (machine(900), {"network": "lstm"}, 'no network "lstm"'),
        (machine(900), {"network": "dense", "conditions": []}, "name some"),
    ],
)
def test_refusals(history, keys, message):
    with pytest.raises(UserError, match=message):
        train(RECIPE | keys, history=history)


def test_a_new_machine_is_listed_by_check_and_learns_a_past_baseline_from_seed(learnt, tmp_path):
    signals = "".join(f'signals.{name} = {{ source = "b", topic = "{name}" }}\n' for name in [*WATCHED, "ambient"])
    baseline = "parameters.baselines = [{ from = 1970-01-02T00:00:00Z, until = 1970-01-02T00:10:00Z }]"
    config = tmp_path / "plant.toml"
    config.write_text(f"""sources.b = {{ kind = "mqtt", url = "mqtt://127.0.0.1:1" }}
[[assets]]\nnames = ["new"]\n{signals}[assets.monitors.health]\nmodel = '{learnt[1]}'\n{baseline}""")
    assert re.search("health cannot alarm yet on new: .*plantwatch seed", plantwatch("check", config).stdout)
    history, setup = machine(700, build=1), Setup.load(config)
    for heard in history[650:690], history:  # a daemon that has run, and then its past
        engine = seed(setup, Playback(setup, heard, ReadOptions()), heard.time.iloc[-1].value)
    (runner,) = engine.runners.values()
    assert runner.pipeline.states["normal"]["centre"][0, 0, 0, :2] == pytest.approx([70, 50], abs=1)
