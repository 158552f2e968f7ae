"""Series are told apart by what their columns do, and are never merged unasked."""

import numpy as np
import pandas as pd
import pytest

from plantwatch.values.errors import UserError
from plantwatch_export.history import ReadOptions, read_history, read_runs
from plantwatch_export.history.keys import SeveralRuns

RANDOM = np.random.default_rng(0)
START = pd.Timestamp("2026-03-14T10:00Z")
CLOCKS = {  # seconds of two series
    "same": (np.arange(60) * 10, np.arange(60) * 10),
    "offset": (np.arange(60) * 10, np.arange(60) * 10 + 3),
    "half way": (np.arange(60) * 10, np.arange(60) * 10 + 5),
    "two rates": (np.arange(60) * 10, np.arange(12) * 50 + 3.5),
    "on change": (RANDOM.uniform(1, 20, 60).cumsum(), RANDOM.uniform(1, 20, 60).cumsum()),
}


def two_series(clock, by_time, levels=(40, 80), **constants):
    parts = [
        pd.DataFrame({"when": START + pd.to_timedelta(seconds, "s").round("ms"), "wo": name, **constants}).assign(
            x=level + np.arange(len(seconds)) / 100
        )
        for name, seconds, level in zip(("P1", "P2"), CLOCKS[clock], levels, strict=True)
    ]
    frame = pd.concat(parts, ignore_index=True)
    return frame.sort_values("when", kind="stable") if by_time else frame


def key_of(frame):
    with pytest.raises(SeveralRuns) as refusal:
        read_history(frame)
    return refusal.value.column


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("clock", CLOCKS)
class TestWhateverTheTimes:
    def test_a_key_beside_one_value_names_tags(self, read, clock, by_time):
        tags = read(two_series(clock, by_time).to_csv(index=False)).tags
        assert {name: set(tag.value.astype(int)) for name, tag in tags.items()} == {"P1": {40}, "P2": {80}}

    def test_a_key_beside_tags_names_runs(self, clock, by_time):
        frame = two_series(clock, by_time, tag="temp").rename(columns={"x": "value"})
        assert key_of(frame) == "wo"
        assert set(read_runs(frame, "wo")["P2"].tags["temp"].value.astype(int)) == {80}
        assert sorted(read_history(frame, ReadOptions(tag_column="wo,tag")).tags) == ["P1.temp", "P2.temp"]
        assert len(read_runs(frame, "none")[""].tags["temp"].time) == len(frame)

    def test_a_key_beside_several_values_names_runs(self, clock, by_time):
        assert key_of(two_series(clock, by_time).assign(y=lambda frame: frame["x"] * 2)) == "wo"

    def test_a_key_may_be_a_number(self, clock, by_time):
        frame = two_series(clock, by_time, tag="temp").rename(columns={"x": "value"})
        assert key_of(frame.assign(wo=frame["wo"].map({"P1": 17, "P2": 23}))) == "wo"


def test_series_at_one_level_are_told_by_their_clocks():
    assert list(read_history(two_series("offset", by_time=True, levels=(40, 40))).tags) == ["P1", "P2"]


def test_the_key_that_names_a_series_is_preferred_to_its_number():
    frame = two_series("same", by_time=False, _field="temp", _measurement="pumps").rename(columns={"x": "_value"})
    frame.insert(0, "table", (frame["wo"] == "P2").astype(int))
    assert key_of(frame) == "wo"


def test_two_keys_may_be_needed_together():
    frame = pd.concat([two_series("same", by_time=True, werk=werk, y=0.5) for werk in ("north", "south")])
    assert key_of(frame) == "wo,werk"
    assert list(read_runs(frame, "wo,werk")) == ["P1.north", "P2.north", "P1.south", "P2.south"]


def test_keys_that_part_the_rows_differently_are_named():
    frame = two_series("same", by_time=True, y=0.5)
    frame["duty"] = np.where((frame["wo"] == "P1") == (frame["when"] < START + pd.Timedelta("5min")), "lead", "lag")
    with pytest.raises(UserError, match='any of "wo", "duty"'):
        read_history(frame)


@pytest.mark.parametrize("step", [0.1, 1])
def test_a_measurement_is_never_a_key(step):
    times = np.tile(pd.date_range(START, periods=300, freq="3min"), 3)
    flow = np.concatenate([RANDOM.permutation(300) + shift * 300 for shift in range(3)]) // 3 * step
    frame = pd.DataFrame({"time": times, "flow": flow, "level": RANDOM.normal(size=900)})
    assert key_of(frame.assign(trial=np.repeat([1, 2, 3], 300))) == "trial"
    assert list(read_history(frame).tags) == ["flow", "level"]


@pytest.mark.parametrize("irregular", [False, True])
@pytest.mark.parametrize("stay", [1, 20])
@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_a_label_is_no_key(irregular, stay, columns):
    seconds = RANDOM.uniform(5, 15, 200).cumsum() if irregular else np.arange(200) * 10
    state = RANDOM.integers(2, size=200 // stay).repeat(stay)
    level = np.sin(seconds / 99) if irregular and stay == 1 else state * 50 + RANDOM.normal(size=200)
    frame = pd.DataFrame({"time": START + pd.to_timedelta(seconds, "s"), **dict.fromkeys(columns, level)})
    frame["mode"] = np.array(["idle", "run"])[state]
    for rows in frame, frame.sort_values("mode", kind="stable")[: 200 if not irregular else 0]:
        assert rows.empty or list(read_history(rows).tags) == [*columns, "mode"]


def test_files_of_two_machines_with_their_own_clocks_are_not_merged(save):
    files = [
        save(rows[["when", "x"]].to_csv(index=False), f"{n}.csv")
        for n, rows in two_series("offset", True).groupby("wo")
    ]
    with pytest.raises(UserError, match="different machines"):
        read_history(files)


def test_a_second_key_may_show_only_within_the_first():
    frame = two_series("offset", by_time=False)
    other = frame.assign(when=frame["when"] + pd.Timedelta("1s"), x=frame["x"] + 500)
    both = pd.concat([frame.assign(was="p"), other.assign(was="t")]).sort_values("when")
    assert sorted(read_history(both).tags) == ["P1.p", "P1.t", "P2.p", "P2.t"]


def test_shifts_and_times_of_day_are_no_keys():
    times = pd.date_range(START, periods=90, freq="8h")
    late = pd.to_timedelta(RANDOM.integers(90, size=90), "min")
    shifts = pd.DataFrame({"time": times + late, "ash": RANDOM.normal(size=90), "shift": list("ABC") * 30})
    assert list(read_history(shifts).tags) == ["ash", "shift"]
    daily = pd.DataFrame({"time": times, "sun": times.hour * 10.5, "clock": times.strftime("%H:%M")})
    assert list(read_history(daily).tags) == ["sun", "clock"]


@pytest.mark.parametrize(
    ("heading", "upset_rows", "jitter_ms"),
    [("mode", [0], 0), ("mode", [0, 1], 0), ("label", [0], 400), ("label", range(0, 40, 2), 0)],
    ids=["rare", "rare and longer", "on an unsteady clock", "every other row"],
)
def test_short_spells_of_a_label_are_not_a_second_series(heading, upset_rows, jitter_ms):
    rows = np.arange(2000)
    upset = np.isin(rows % 40, upset_rows)
    time = START + pd.to_timedelta(rows * 1000 + np.random.default_rng(0).integers(0, jitter_ms + 1, len(rows)), "ms")
    frame = pd.DataFrame({"time": time, "a": 15.5 * upset + rows / 1e4, "b": np.sin(rows)})
    frame[heading] = np.where(upset, "upset", "normal")
    assert sorted(read_history(frame).tags[heading].labels) == ["normal", "upset"]
