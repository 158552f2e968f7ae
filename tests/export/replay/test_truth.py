"""`replay --truth`, `--from` and `--until`, with the demo's bundles on their simulators."""

import json
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plantwatch.values.errors import UserError
from plantwatch_export import replay_frame
from plantwatch_sims import pump, pwr
from tests.support import plantwatch

BUNDLES = Path(str(files("plantwatch_sims"))) / "bundles"
REACTOR = BUNDLES / "reactor.onnx"
HISTORY = Path(__file__).parents[2] / "released" / "0.1.0" / "history"
RUNS = pwr.simulate(["steady", "pump_trip", "loss_of_feedwater"], seconds=120, onset=(60, 60), seed=5)
TRIP = RUNS[RUNS.run == "pump_trip-1"].drop(columns=["run", "label"])  # 00:02:00 to 00:03:59, tripped at 00:03:00


def events(*rows):
    rows = [(f"2026-01-01 00:{start}", f"2026-01-01 00:{end}", label) for start, end, label in rows]
    return pd.DataFrame(rows, columns=["Start", "End", "Label"])


def test_a_column_of_labels_scores_every_run():
    replayed = replay_frame(REACTOR, RUNS, run_column="run", truth=RUNS)
    (scored,) = replayed.summary.scores.labels
    good = replayed.results.merge(RUNS, on="time").dropna(subset="label_x")
    assert scored.score.right == (good.label_x == good.label_y).mean() > 0.9
    assert (scored.assets, scored.score.events, scored.score.found, scored.score.false_alarms) == (3, 2, 2, 0)
    assert scored.score.ticks - scored.score.answered == 3 * 14


def test_events_from_a_file_are_found_or_missed(tmp_path):
    TRIP.to_parquet(tmp_path / "trip.parquet")
    listed = events(("02:20", "02:30", "rod_drop"), ("03:00", "04:00", "Pump_Trip"), ("50:00", "51:00", "rod_drop"))
    listed.to_csv(tmp_path / "events.csv", index=False, sep=";")
    arguments = "replay", REACTOR, tmp_path / "trip.parquet", "--truth", tmp_path / "events.csv"
    summary = json.loads(plantwatch(*arguments, "--json").stdout)
    (scored,) = summary["scores"]["labels"]
    named = next(each["time"] for each in summary["changes"] if each["after"] == "pump_trip")
    assert scored["score"]["median_delay"] == pd.Timestamp(named).second
    assert scored["missed"] == [{"time": "2026-01-01T00:02:20Z", "asset": "history", "label": "rod_drop"}]
    assert any("during 1 event" in each for each in summary["notices"])
    assert "2 events: 1 found, 1 missed" in plantwatch(*arguments).stdout


def test_an_alarm_outside_the_events_is_false_and_one_inside_any_event_finds_it():
    (scored,) = replay_frame(REACTOR, TRIP, truth=events(("02:20", "02:30", None))).summary.scores.labels
    assert (scored.score.missed, [each.label for each in scored.false_alarms]) == (1, ["pump_trip"])
    (scored,) = replay_frame(REACTOR, TRIP, truth=events(("03:00", "04:00", "noise in the hall"))).summary.scores.labels
    assert (scored.score.found, scored.score.false_alarms, scored.untaught) == (1, 0, ["noise in the hall"])


def test_alerts_are_scored_with_their_wait(tmp_path):
    signals = "\n".join(f'{name} = {{ source = "plant", topic = "{name}" }}' for name in pwr.UNITS)
    (tmp_path / "plant.toml").write_text(f"""
        [sources.plant]
        kind = "mqtt"
        url = "mqtt://127.0.0.1:1"
        [[assets]]
        names = ["unit"]
        [assets.signals]
        {signals}
        [assets.monitors.m]
        model = {json.dumps(str(REACTOR))}
        alerts = [{{ output = "label", is = "pump_trip", for = "20s" }}]
        """)
    flags = TRIP[["time"]].assign(anomaly=np.repeat([0, 1], 60))
    label, alerts = replay_frame(tmp_path / "plant.toml", TRIP, truth=flags).summary.scores.labels
    assert (alerts.output, alerts.score.median_delay) == ("alerts", label.score.median_delay + 20)


def test_lab_values_are_held_against_the_estimate_at_their_sample_time():
    lab = HISTORY / "fly-ash-lab.csv"
    replayed = replay_frame(BUNDLES / "fly-ash.onnx", HISTORY / "fly-ash.parquet", lab=lab, truth=lab)
    (scored,) = replayed.summary.scores.numbers
    truth = pd.read_csv(lab).iloc[:, [0, -1]].set_axis(["time", "truth"], axis=1)
    truth["time"] = pd.to_datetime(truth.time, utc=True).astype(replayed.results.time.dtype)
    pairs = pd.merge_asof(truth, replayed.results, on="time").dropna(subset="carbon")
    assert scored.score.answered == len(pairs) > 0
    assert scored.score.bias == pytest.approx((pairs.carbon - pairs.truth).mean(), abs=1e-5)
    assert scored.score.coverage == pairs.truth.between(pairs.carbon_low, pairs.carbon_high).mean()


def test_a_forecast_is_held_against_what_came_later():
    history = HISTORY / "reactor-forecast.parquet"
    replayed = replay_frame(BUNDLES / "reactor-forecast.onnx", history, truth=history)
    scored = [each for each in replayed.summary.scores.numbers if each.output == "pressure"][1]
    made = replayed.results.dropna(subset="pressure")
    steps = round(scored.ahead / made.time.diff().iloc[1].total_seconds())
    came = pd.read_parquet(history).set_index("time").pressure.reindex(made.time + pd.Timedelta(seconds=scored.ahead))
    errors = np.stack(made.pressure)[:, steps - 1] - came.to_numpy()
    assert scored.score.rmse == pytest.approx(np.sqrt(np.nanmean(errors**2)), rel=1e-3)


def test_the_inputs_that_a_health_monitor_repeats_are_not_scored_as_estimates():
    history = pump.live(0)[:100].assign(anomaly=np.repeat([0, 1], 50))
    scores = replay_frame(BUNDLES / "pump-health.onnx", history, truth=history).summary.scores
    assert ([each.output for each in scores.labels], scores.numbers) == (["label"], [])


def test_from_and_until_show_a_part_of_the_same_results():
    whole = replay_frame(REACTOR, TRIP).results
    keys = {"start": "2026-01-01T01:03:02", "until": "2026-01-01T00:03:10Z", "timezone": "Europe/Berlin"}
    part = replay_frame(REACTOR, TRIP, **keys).results
    assert part.time.tolist() == whole.time[62:71].tolist()
    assert part.label.tolist() == whole.label[62:71].tolist()
    assert len(replay_frame(REACTOR, TRIP, until="2026-01-01").results) == len(whole)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"start": "yesterday"}, '--from: "yesterday" is not a date'),
        ({"start": "2026-01-02", "until": "2026-01-01"}, "must be before"),
        ({"start": "2026-02-01"}, "the history runs from 2026-01-01T00:02:00Z"),
        ({"until": "2025-01-01"}, "no tick lies between"),
        ({"truth": TRIP}, "no column named after an output"),
        ({"truth": events(("03:00", "02:00", "a"))}, "does not end after it starts"),
        ({"truth": events(("02:00", "03:00", "a"), ("02:00", "03:00", "a")).assign(asset=["p", "q"])}, "not played"),
    ],
)
def test_what_cannot_be_scored_or_shown_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        replay_frame(REACTOR, TRIP, **keys)
